//! One query text over the native connections of both databases.

use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{AssertSqlSafe, Decode, PgConnection, Postgres, Row as _, Sqlite, SqliteConnection, Type};

use super::DbError;

/// A statement in both dialects.
#[derive(Clone, Copy)]
pub(super) struct Sql {
    pub sqlite: &'static str,
    pub postgres: &'static str,
}

/// Joins string literals into a [`Sql`]. Between them may stand:
///
/// - `NOW`: the database's clock, in milliseconds.
/// - `BYTEWISE`: after a text that is sorted by, so that no locale has a say.
/// - `LOCK`, `LOCK_OR_SKIP`: locks the selected rows. SQLite's one writer holds everything already.
/// - `(NUMBERS "$n")`, `(TEXTS "$n")`, `(BLOBS "$n")` from hex: the members of a parameter made by [`Param::list`], as a subquery.
macro_rules! sql {
    ($($piece:tt)+) => {
        $crate::db::sql::Sql {
            sqlite: concat!($($crate::db::sql::piece!(sqlite $piece)),+),
            postgres: concat!($($crate::db::sql::piece!(postgres $piece)),+),
        }
    };
}

macro_rules! piece {
    (sqlite NOW) => {
        "CAST(unixepoch('subsec') * 1000 AS INTEGER)"
    };
    (postgres NOW) => {
        "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
    };
    (sqlite BYTEWISE) => {
        ""
    };
    (postgres BYTEWISE) => {
        " COLLATE \"C\""
    };
    (sqlite LOCK) => {
        ""
    };
    (postgres LOCK) => {
        " FOR UPDATE"
    };
    (sqlite LOCK_OR_SKIP) => {
        ""
    };
    (postgres LOCK_OR_SKIP) => {
        " FOR UPDATE SKIP LOCKED"
    };
    (sqlite (NUMBERS $n:literal)) => {
        concat!("(SELECT value FROM json_each(", $n, "))")
    };
    (postgres (NUMBERS $n:literal)) => {
        concat!("(SELECT json_array_elements_text(", $n, "::json)::bigint)")
    };
    (sqlite (TEXTS $n:literal)) => {
        concat!("(SELECT value FROM json_each(", $n, "))")
    };
    (postgres (TEXTS $n:literal)) => {
        concat!("(SELECT json_array_elements_text(", $n, "::json))")
    };
    (sqlite (BLOBS $n:literal)) => {
        concat!("(SELECT unhex(value) FROM json_each(", $n, "))")
    };
    (postgres (BLOBS $n:literal)) => {
        concat!("(SELECT decode(json_array_elements_text(", $n, "::json), 'hex'))")
    };
    ($dialect:ident ($name:ident !)) => {
        $name!()
    };
    ($dialect:ident $text:literal) => {
        $text
    };
}

/// The parameters of a statement.
macro_rules! params {
    ($($value:expr),* $(,)?) => { &[$($crate::db::sql::Param::from($value)),*] };
}

pub(super) use {params, piece, sql};

pub(super) enum Param<'a> {
    Int(i64),
    Text(Option<&'a str>),
    Bytes(Option<&'a [u8]>),
    List(String),
}

impl Param<'_> {
    pub fn list<T: Into<serde_json::Value>>(members: impl IntoIterator<Item = T>) -> Self {
        Self::List(serde_json::Value::from_iter(members).to_string())
    }
}

impl From<i64> for Param<'_> {
    fn from(value: i64) -> Self {
        Self::Int(value)
    }
}

impl<'a> From<&'a str> for Param<'a> {
    fn from(value: &'a str) -> Self {
        Self::Text(Some(value))
    }
}

impl<'a> From<Option<&'a str>> for Param<'a> {
    fn from(value: Option<&'a str>) -> Self {
        Self::Text(value)
    }
}

impl<'a> From<&'a [u8]> for Param<'a> {
    fn from(value: &'a [u8]) -> Self {
        Self::Bytes(Some(value))
    }
}

pub(super) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Row {
    pub fn get<'r, T>(&'r self, column: usize) -> Result<T, DbError>
    where
        T: Decode<'r, Sqlite> + Type<Sqlite> + Decode<'r, Postgres> + Type<Postgres>,
    {
        Ok(match self {
            Self::Sqlite(row) => row.try_get(column)?,
            Self::Postgres(row) => row.try_get(column)?,
        })
    }
}

/// A connection, in a transaction or not. The modules beside this one give it its queries.
pub struct Conn<'c>(pub(super) Native<'c>);

pub(super) enum Native<'c> {
    Sqlite(&'c mut SqliteConnection),
    Postgres(&'c mut PgConnection),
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
    pub(super) async fn execute(&mut self, sql: Sql, params: &[Param<'_>]) -> Result<u64, DbError> {
        Ok(match &mut self.0 {
            Native::Sqlite(conn) => bound!(sql.sqlite, params).execute(&mut **conn).await?.rows_affected(),
            Native::Postgres(conn) => bound!(sql.postgres, params).execute(&mut **conn).await?.rows_affected(),
        })
    }

    /// Inserts many rows in few statements. `into` names the table and its columns.
    pub(super) async fn insert<'p, const WIDTH: usize>(
        &mut self,
        into: &'static str,
        rows: impl Iterator<Item = [Param<'p>; WIDTH]>,
        on_conflict: &'static str,
    ) -> Result<(), DbError> {
        let params: Vec<_> = rows.flatten().collect();
        let mut rest = &params[..];
        // Only a few sizes, so that the statements stay prepared.
        for count in [128, 16, 4, 1] {
            while let Some((params, after)) = rest.split_at_checked(count * WIDTH) {
                let row =
                    |row| (1..=WIDTH).map(|column| format!("${}", row * WIDTH + column)).collect::<Vec<_>>().join(",");
                let values = (0..count).map(row).collect::<Vec<_>>().join("),(");
                let text = AssertSqlSafe(format!("INSERT INTO {into} VALUES ({values}) {on_conflict}"));
                match &mut self.0 {
                    Native::Sqlite(conn) => _ = bound!(text, params).execute(&mut **conn).await?,
                    Native::Postgres(conn) => _ = bound!(text, params).execute(&mut **conn).await?,
                }
                rest = after;
            }
        }
        Ok(())
    }

    pub(super) async fn rows(&mut self, sql: Sql, params: &[Param<'_>]) -> Result<Vec<Row>, DbError> {
        Ok(match &mut self.0 {
            Native::Sqlite(conn) => {
                bound!(sql.sqlite, params).fetch_all(&mut **conn).await?.into_iter().map(Row::Sqlite).collect()
            }
            Native::Postgres(conn) => {
                bound!(sql.postgres, params).fetch_all(&mut **conn).await?.into_iter().map(Row::Postgres).collect()
            }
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
