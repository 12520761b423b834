//! Finding an owner's threads by status, id and metadata.

use serde::{Deserialize, Serialize};

use super::{ThreadKey, ThreadRow, read};
use crate::core::protocol::Owner;
use crate::db::sql::{Param, params, sql};
use crate::db::{Conn, DbError};

/// A thread's status, where one at rest also tells whether its last execution failed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Idle,
    Busy,
    Interrupted,
    Error,
}

impl Standing {
    const ALL: [Self; 4] = [Self::Idle, Self::Busy, Self::Interrupted, Self::Error];

    fn as_str(self) -> &'static str {
        match self {
            Self::Idle => "idle",
            Self::Busy => "busy",
            Self::Interrupted => "interrupted",
            Self::Error => "error",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ThreadOrder {
    #[default]
    CreatedAt,
    #[serde(alias = "state_updated_at")]
    UpdatedAt,
    ThreadId,
    Status,
}

/// What the database can check by itself.
pub struct ThreadSieve<'a> {
    pub owner: &'a Owner,
    pub standing: Option<Standing>,
    pub ids: Option<&'a [String]>,
    /// A piece of the metadata's JSON. Both databases can look for that, whatever text it holds.
    pub excerpt: Option<String>,
}

macro_rules! standing {
    () => {
        "COALESCE(
            (SELECT CASE status WHEN 'interrupted' THEN 'interrupted' ELSE 'busy' END FROM holdfast_executions
             WHERE thread = holdfast_threads.key AND status IN ('queued', 'running', 'interrupted')
             ORDER BY key LIMIT 1),
            (SELECT CASE status WHEN 'failed' THEN 'error' END FROM holdfast_executions
             WHERE thread = holdfast_threads.key ORDER BY key DESC LIMIT 1),
            'idle')"
    };
}

/// Follows `FROM`. Takes the parameters of [`ThreadSieve::params`], but for the ids.
macro_rules! sifted {
    () => {
        concat!(
            " holdfast_threads WHERE owner = $1 AND ($2 = '' OR $2 = ",
            standing!(),
            ") AND ($3 = '' OR replace(metadata, $3, '') <> metadata) "
        )
    };
}

/// Among all of the owner's threads.
macro_rules! wide {
    ($columns:literal $($rest:tt)*) => {
        sql!("SELECT " $columns " FROM" (sifted!) $($rest)*)
    };
}

/// Among those with the ids or, without ids, those with an execution that moves. No other thread is read.
macro_rules! narrow {
    ($columns:literal $($rest:tt)*) => {
        sql!(
            "WITH ids (id) AS " (TEXTS "$5") ", chosen AS MATERIALIZED (
                SELECT key, owner, id, metadata, updated_at FROM holdfast_threads WHERE key IN (
                    SELECT (SELECT t.key FROM holdfast_threads t WHERE t.owner = $1 AND t.id = ids.id) FROM ids
                    UNION ALL
                    SELECT thread FROM holdfast_executions WHERE $4 = 0 AND owner = $1 AND status IN ('queued', 'running'))
             )
             SELECT " $columns " FROM chosen" (sifted!) $($rest)*
        )
    };
}

/// Threads at rest are indexed by their last update, and the rest are few.
macro_rules! by_update {
    ($direction:literal) => {
        sql!(
            "SELECT key FROM (
                SELECT * FROM (SELECT key, rested_at AS at FROM" (sifted!) "AND rested_at IS NOT NULL
                               ORDER BY rested_at " $direction ", key " $direction " LIMIT $6) resting
                UNION ALL
                SELECT key, updated_at FROM" (sifted!) "
                    AND key IN (SELECT key FROM holdfast_threads WHERE lease_node IS NOT NULL)
             ) found ORDER BY at " $direction ", key " $direction " LIMIT $6"
        )
    };
}

macro_rules! ordered {
    ($among:ident, $order:expr) => {
        match $order {
            (ThreadOrder::CreatedAt, true) => $among!("key" "ORDER BY key LIMIT $6"),
            (ThreadOrder::CreatedAt, false) => $among!("key" "ORDER BY key DESC LIMIT $6"),
            (ThreadOrder::UpdatedAt, true) => $among!("key" "ORDER BY updated_at, key LIMIT $6"),
            (ThreadOrder::UpdatedAt, false) => $among!("key" "ORDER BY updated_at DESC, key DESC LIMIT $6"),
            (ThreadOrder::ThreadId, true) => $among!("key" "ORDER BY id" BYTEWISE " LIMIT $6"),
            (ThreadOrder::ThreadId, false) => $among!("key" "ORDER BY id" BYTEWISE " DESC LIMIT $6"),
            (ThreadOrder::Status, true) => $among!("key" "ORDER BY " (standing!) ", key LIMIT $6"),
            (ThreadOrder::Status, false) => $among!("key" "ORDER BY " (standing!) " DESC, key DESC LIMIT $6"),
        }
    };
}

impl ThreadSieve<'_> {
    fn is_narrow(&self) -> bool {
        self.ids.is_some() || self.standing == Some(Standing::Busy)
    }

    fn params(&self) -> Vec<Param<'_>> {
        vec![
            self.owner.as_str().into(),
            self.standing.map_or("", Standing::as_str).into(),
            self.excerpt.as_deref().unwrap_or_default().into(),
            i64::from(self.ids.is_some()).into(),
            Param::list(self.ids.unwrap_or_default().iter().map(String::as_str)),
        ]
    }
}

impl Conn<'_> {
    pub async fn sift_threads(
        &mut self,
        sieve: &ThreadSieve<'_>,
        (order, ascends): (ThreadOrder, bool),
        limit: i64,
    ) -> Result<Vec<ThreadKey>, DbError> {
        let select = match (order, ascends) {
            order if sieve.is_narrow() => ordered!(narrow, order),
            (ThreadOrder::UpdatedAt, true) => by_update!("ASC"),
            (ThreadOrder::UpdatedAt, false) => by_update!("DESC"),
            order => ordered!(wide, order),
        };
        let mut values = sieve.params();
        values.push(limit.into());
        self.all(select, &values, |row| row.get(0).map(ThreadKey)).await
    }

    pub async fn count_threads(&mut self, sieve: &ThreadSieve<'_>) -> Result<i64, DbError> {
        let select = if sieve.is_narrow() { narrow!("COUNT(*)") } else { wide!("COUNT(*)") };
        Ok(self.one(select, &sieve.params(), |row| row.get(0)).await?.unwrap_or_default())
    }

    /// Those that still exist, in the order of `keys`.
    pub async fn threads_of(&mut self, keys: &[ThreadKey]) -> Result<Vec<ThreadRow>, DbError> {
        let select = sql!((select_threads!) "WHERE key IN " (NUMBERS "$1"));
        let mut rows = self.all(select, &[Param::list(keys.iter().map(|key| key.0))], read).await?;
        rows.sort_by_cached_key(|row| keys.iter().position(|key| *key == row.key));
        Ok(rows)
    }

    pub async fn standing(&mut self, thread: ThreadKey) -> Result<Option<Standing>, DbError> {
        let select = sql!("SELECT " (standing!) " FROM holdfast_threads WHERE key = $1");
        let name = self.one(select, params![thread.0], |row| row.get::<String>(0)).await?;
        Ok(Standing::ALL.into_iter().find(|it| Some(it.as_str()) == name.as_deref()))
    }
}
