//! Readers and transactions, and how a statement reaches the database through them.
//!
//! A transaction begins only with its first statement that needs an answer. One that has nothing but
//! [deferred](Conn::defer) writes takes a single round trip.

use std::mem::take;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use sqlx::{AssertSqlSafe, Executor, PgConnection, Postgres, SqlSafeStr, SqlStr, Sqlite, SqliteConnection};

use super::batch::Batch;
use super::pooler::SharedSessions;
use super::shelf::{Shelf, Taken};
use super::silence::Watchdog;
use super::sql::{Param, Row, Sql};
use super::{Db, DbError, group};

/// The most rows of an insert that are deferred. Each count makes statements of its own to prepare.
const FEW_ROWS: usize = 4;

pub(super) enum Pools {
    Sqlite { readers: Arc<Shelf<Sqlite>>, writer: group::Writer },
    Postgres { shelf: Arc<Shelf<Postgres>>, watchdog: Watchdog, shared_sessions: Option<SharedSessions> },
}

/// A connection that sees what has been committed.
pub struct Reader(Channel);

/// Hold one only across its own queries: on SQLite, all other writers wait for it.
pub struct Transaction(Channel);

/// A connection, in a transaction or not. The modules beside this one give it its queries.
pub struct Conn<'c>(&'c mut Channel);

struct Channel {
    link: Link,
    deferred: Batch,
    watchdog: Option<Watchdog>,
    shared_sessions: Option<SharedSessions>,
}

enum Link {
    SqliteReader(Taken<Sqlite>),
    SqliteWriter(group::Writer, Option<group::Loan>),
    PostgresReader(Taken<Postgres>),
    PostgresWriter(Taken<Postgres>),
}

enum Native<'c> {
    Sqlite(&'c mut SqliteConnection),
    Postgres(&'c mut PgConnection),
}

impl Db {
    pub async fn read(&self) -> Result<Reader, DbError> {
        Ok(Reader(self.channel(match &self.0 {
            Pools::Sqlite { readers, .. } => Link::SqliteReader(boxed(readers.take()).await?),
            Pools::Postgres { shelf, .. } => Link::PostgresReader(boxed(shelf.take()).await?),
        })))
    }

    pub async fn begin(&self) -> Result<Transaction, DbError> {
        Ok(Transaction(self.channel(match &self.0 {
            Pools::Sqlite { writer, .. } => Link::SqliteWriter(writer.clone(), None),
            // PostgreSQL groups concurrent commits by itself.
            Pools::Postgres { shelf, .. } => Link::PostgresWriter(boxed(shelf.take()).await?),
        })))
    }

    fn channel(&self, link: Link) -> Channel {
        let (watchdog, shared_sessions) = match &self.0 {
            Pools::Postgres { watchdog, shared_sessions, .. } => (Some(watchdog.clone()), shared_sessions.clone()),
            Pools::Sqlite { .. } => (None, None),
        };
        Channel { link, deferred: Batch::default(), watchdog, shared_sessions }
    }
}

type Answer<'a, T> = BoxFuture<'a, Result<T, DbError>>;

fn watched<'a, T: Send + 'a>(
    watchdog: Option<Watchdog>,
    work: impl Future<Output = Result<T, DbError>> + Send + 'a,
) -> Answer<'a, T> {
    let work = boxed(work);
    let Some(watchdog) = watchdog else { return work };
    boxed(async move {
        tokio::select! {
            biased;
            answer = work => answer,
            error = watchdog.give_up() => Err(error),
        }
    })
}

/// Keeps sqlx's large futures out of those of all callers.
fn boxed<'a, T>(work: impl Future<Output = T> + Send + 'a) -> BoxFuture<'a, T> {
    Box::pin(work)
}

impl Reader {
    pub fn conn(&mut self) -> Conn<'_> {
        Conn(&mut self.0)
    }
}

impl Transaction {
    pub fn conn(&mut self) -> Conn<'_> {
        Conn(&mut self.0)
    }

    /// After an error, the transaction may or may not have been committed.
    pub fn commit(self) -> BoxFuture<'static, Result<(), DbError>> {
        let Channel { link, deferred, watchdog, shared_sessions } = self.0;
        watched(watchdog, async move {
            match link {
                Link::SqliteWriter(_, Some(loan)) => loan.commit(deferred).await,
                Link::SqliteWriter(writer, None) => writer.commit(deferred).await,
                Link::PostgresWriter(mut taken) => {
                    taken.unsettled = true;
                    if shared_sessions.is_some() && !deferred.is_empty() {
                        begin(&mut taken, shared_sessions.as_ref()).await?;
                    }
                    deferred.run_on_postgres(taken.conn(), shared_sessions.is_none()).await?;
                    if taken.in_transaction {
                        taken.conn().execute("COMMIT").await?;
                    }
                    (taken.unsettled, taken.in_transaction) = (false, false);
                    Ok(())
                }
                Link::SqliteReader(_) | Link::PostgresReader(_) => unreachable!("a transaction has a writer"),
            }
        })
    }
}

/// Does nothing inside a transaction.
async fn begin(taken: &mut Taken<Postgres>, shared_sessions: Option<&SharedSessions>) -> Result<(), DbError> {
    if !std::mem::replace(&mut taken.in_transaction, true) {
        match shared_sessions {
            Some(shared) => taken.conn().execute(AssertSqlSafe(shared.begin.clone())).await?,
            None => taken.conn().execute("BEGIN").await?,
        };
    }
    Ok(())
}

impl Channel {
    /// Begins the transaction, if there is to be one, and sends what was deferred. [`Self::settle`] must follow.
    async fn open(&mut self) -> Result<Native<'_>, DbError> {
        let deferred = take(&mut self.deferred);
        Ok(match &mut self.link {
            Link::SqliteReader(taken) => {
                taken.unsettled = true;
                Native::Sqlite(taken.conn())
            }
            Link::PostgresReader(taken) => {
                taken.unsettled = true;
                if self.shared_sessions.is_some() {
                    begin(taken, self.shared_sessions.as_ref()).await?;
                }
                Native::Postgres(taken.conn())
            }
            Link::SqliteWriter(writer, loan) => {
                let loan = match loan {
                    Some(loan) => loan,
                    none => none.insert(writer.begin().await?),
                };
                deferred.run_on_sqlite(loan.conn(), "", "").await?;
                Native::Sqlite(loan.conn())
            }
            Link::PostgresWriter(taken) => {
                taken.unsettled = true;
                begin(taken, self.shared_sessions.as_ref()).await?;
                deferred.run_on_postgres(taken.conn(), self.shared_sessions.is_none()).await?;
                Native::Postgres(taken.conn())
            }
        })
    }

    async fn settle<T>(&mut self, answer: T) -> Result<T, DbError> {
        // A reader gives its shared session back after each statement.
        if let Link::PostgresReader(taken) = &mut self.link
            && taken.in_transaction
        {
            taken.conn().execute("COMMIT").await?;
            taken.in_transaction = false;
        }
        match &mut self.link {
            Link::SqliteReader(taken) => taken.unsettled = false,
            Link::PostgresReader(taken) | Link::PostgresWriter(taken) => taken.unsettled = false,
            Link::SqliteWriter(..) => {}
        }
        Ok(answer)
    }

    fn is_postgres(&self) -> bool {
        matches!(self.link, Link::PostgresReader(_) | Link::PostgresWriter(_))
    }

    fn text_of(&self, sql: Sql) -> &'static str {
        if self.is_postgres() { sql.postgres } else { sql.sqlite }
    }
}

macro_rules! bound {
    ($text:expr, $params:expr) => {
        $params.iter().fold(sqlx::query($text), |query, param| match param {
            Param::Int(value) => query.bind(*value),
            Param::Text(value) => query.bind(*value),
            Param::Bytes(value) => query.bind(*value),
            Param::List(json) => query.bind(json.as_str()),
        })
    };
}

impl Conn<'_> {
    /// Gives the number of rows that were changed.
    pub(super) fn execute<'a>(&'a mut self, sql: Sql, params: &'a [Param<'a>]) -> Answer<'a, u64> {
        self.execute_text(self.0.text_of(sql).into_sql_str(), params)
    }

    fn execute_text<'a>(&'a mut self, text: SqlStr, params: &'a [Param<'a>]) -> Answer<'a, u64> {
        watched(self.0.watchdog.clone(), async move {
            let stays_prepared = self.0.shared_sessions.is_none();
            let changed = match self.0.open().await? {
                Native::Sqlite(conn) => bound!(text, params).execute(conn).await?.rows_affected(),
                Native::Postgres(conn) => {
                    bound!(text, params).persistent(stays_prepared).execute(conn).await?.rows_affected()
                }
            };
            self.0.settle(changed).await
        })
    }

    /// For a write to one table that reads no other. It is sent before the next statement that needs an answer, or
    /// with the commit, and its error is theirs.
    pub(super) fn defer<'a>(&'a mut self, sql: Sql, params: &'a [Param<'a>]) -> Answer<'a, ()> {
        self.defer_text(self.0.text_of(sql), params)
    }

    fn defer_text<'a>(&'a mut self, text: &'a str, params: &'a [Param<'a>]) -> Answer<'a, ()> {
        assert!(matches!(self.0.link, Link::SqliteWriter(..) | Link::PostgresWriter(_)), "a reader cannot write");
        watched(self.0.watchdog.clone(), async move {
            if self.0.deferred.is_full() || (self.0.is_postgres() && self.0.deferred.writes_table_of(text)) {
                self.0.open().await?;
                self.0.settle(()).await?;
            }
            self.0.deferred.push(text, params);
            Ok(())
        })
    }

    /// Inserts many rows in few statements, the last of which may be deferred. `into` names the table and its columns.
    pub(super) async fn insert<'p, const WIDTH: usize>(
        &mut self,
        into: &'static str,
        rows: impl Iterator<Item = [Param<'p>; WIDTH]>,
        on_conflict: &'static str,
    ) -> Result<(), DbError> {
        let params: Vec<_> = rows.flatten().collect();
        let mut rest = &params[..];
        while !rest.is_empty() {
            // Only a few sizes, so that the statements stay prepared.
            let left = rest.len() / WIDTH;
            let count = [128, 16, FEW_ROWS].into_iter().find(|&count| count <= left).unwrap_or(left);
            let row =
                |row| (1..=WIDTH).map(|column| format!("${}", row * WIDTH + column)).collect::<Vec<_>>().join(",");
            let values = (0..count).map(row).collect::<Vec<_>>().join("),(");
            let text = format!("INSERT INTO {into} VALUES ({values}) {on_conflict}");
            let these;
            (these, rest) = rest.split_at(count * WIDTH);
            if left <= FEW_ROWS {
                self.defer_text(&text, these).await?;
            } else {
                self.execute_text(AssertSqlSafe(text).into_sql_str(), these).await?;
            }
        }
        Ok(())
    }

    pub(super) fn rows<'a>(&'a mut self, sql: Sql, params: &'a [Param<'a>]) -> Answer<'a, Vec<Row>> {
        watched(self.0.watchdog.clone(), async move {
            let stays_prepared = self.0.shared_sessions.is_none();
            let rows = match self.0.open().await? {
                Native::Sqlite(conn) => {
                    bound!(sql.sqlite, params).fetch_all(conn).await?.into_iter().map(Row::Sqlite).collect()
                }
                Native::Postgres(conn) => bound!(sql.postgres, params)
                    .persistent(stays_prepared)
                    .fetch_all(conn)
                    .await?
                    .into_iter()
                    .map(Row::Postgres)
                    .collect(),
            };
            self.0.settle(rows).await
        })
    }

    /// Reads each row with `read`.
    pub(super) async fn all<T>(
        &mut self,
        sql: Sql,
        params: &[Param<'_>],
        read: impl Fn(&Row) -> Result<T, DbError>,
    ) -> Result<Vec<T>, DbError> {
        self.rows(sql, params).await?.iter().map(read).collect()
    }

    /// Reads the only row with `read`, if there is one.
    pub(super) async fn one<T>(
        &mut self,
        sql: Sql,
        params: &[Param<'_>],
        read: impl Fn(&Row) -> Result<T, DbError>,
    ) -> Result<Option<T>, DbError> {
        self.rows(sql, params).await?.first().map(read).transpose()
    }
}
