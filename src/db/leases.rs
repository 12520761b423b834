//! Who runs a thread.
//!
//! A lease runs out by the database's clock. Each claim raises the thread's epoch, and a holder's every write names
//! its own, so a node that wakes late changes nothing.
//!
//! For a thread with work and no holder, `lease_until` is when it began to wait.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::sql::{Param, Row, Sql, params, sql};
use super::threads::thread_id;
use super::{Conn, DbError, ThreadKey};
use crate::core::protocol::{Position, ThreadId};

macro_rules! claims_at_once {
    () => {
        " LIMIT 64"
    };
}

macro_rules! front_of_lane {
    () => {
        concat!(
            " FROM holdfast_threads w
             WHERE w.due = served.due AND w.runner = $3 AND w.owner = served.owner AND w.lease_node IS NULL
             ORDER BY w.lease_until, w.key",
            claims_at_once!()
        )
    };
}

/// A lane is the threads of one user that wait for one agent. This steps through the index from lane to lane, and ranks
/// only their `$fronts` with the threads that are held or closing, so a long queue costs no more than a short one.
///
/// The walk begins from one row and the limits are literal. Otherwise PostgreSQL's estimate is so high that it compiles
/// the statement, for seconds, each time.
macro_rules! queue {
    ($($fronts:tt)+) => {
        sql!(
            "WITH RECURSIVE lanes (key) AS (
                SELECT (SELECT key FROM holdfast_threads WHERE due > '' AND runner = $3 AND lease_node IS NULL
                        ORDER BY due, owner LIMIT 1)
                WHERE $1 <> '[]'
                UNION ALL
                SELECT COALESCE(
                    (SELECT w.key FROM holdfast_threads w
                     WHERE w.due = t.due AND w.runner = $3 AND w.owner > t.owner AND w.lease_node IS NULL
                     ORDER BY w.owner LIMIT 1),
                    (SELECT w.key FROM holdfast_threads w WHERE w.due > t.due AND w.runner = $3 AND w.lease_node IS NULL
                     ORDER BY w.due, w.owner LIMIT 1))
                FROM lanes CROSS JOIN holdfast_threads t WHERE t.key = lanes.key
             ), served AS (
                SELECT t.due, t.owner FROM lanes CROSS JOIN holdfast_threads t
                WHERE t.key = lanes.key AND t.due IN " (TEXTS "$1") "
             ), held AS MATERIALIZED (
                SELECT key, owner, due, lease_until, lease_node, runner FROM holdfast_threads WHERE lease_node IS NOT NULL
             ), due AS (
                SELECT key, owner, due, lease_until, lease_node FROM held
                WHERE (due = '' OR due IN " (TEXTS "$1") ") AND (runner = $3 OR (due = '' AND $3 = ''))
                UNION ALL
                SELECT key, owner, due, lease_until, lease_node FROM holdfast_threads
                WHERE due = '' AND lease_node IS NULL AND $3 IN (runner, '')
                UNION ALL " $($fronts)+ "
             ), placed AS (
                SELECT *, row_number() OVER (PARTITION BY owner ORDER BY lease_node IS NULL, lease_until, key) AS place
                FROM due
             )
             SELECT key, owner, CASE WHEN due = '' THEN -1 WHEN lease_node IS NOT NULL THEN 0 ELSE place END AS share
             FROM placed
             WHERE (lease_node IS NULL OR ($4 = 1 AND lease_until < " NOW ")) AND key NOT IN " (NUMBERS "$2") "
             ORDER BY share, lease_until, key" (claims_at_once!)
        )
    };
}

/// One run of one process.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeId(pub String);

/// A lease that was taken.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub thread: ThreadKey,
    pub thread_id: ThreadId,
    pub folder: String,
    pub owner: String,
    pub epoch: i64,
    /// The journal's, as the lease was taken.
    pub head: Position,
    /// Whether the last holder stopped without letting go.
    pub taken_over: bool,
    /// Whether it is another runner's, so that this holder may only close its executions.
    pub foreign: bool,
}

/// A thread with work and no live holder.
#[derive(Clone, Debug, PartialEq)]
pub struct Waiting {
    pub thread: ThreadKey,
    pub owner: String,
    /// How many threads its owner would have running, on all nodes, once this one and those before it do. It is 0 for
    /// one whose holder stopped, and -1 where there is only an execution to close.
    pub share: i64,
}

/// A lease that is still this node's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Renewed {
    pub thread: ThreadKey,
    pub epoch: i64,
}

pub(super) fn milliseconds(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

fn keys(threads: &[ThreadKey]) -> Param<'static> {
    Param::list(threads.iter().map(|key| key.0))
}

impl Conn<'_> {
    /// The first threads with work for one of `agents`, apart from those that this node is `running`. They are in the
    /// order of their shares, and then of their waiting. A terminal is a `runner`, and is given its own alone.
    /// `takes_over` is as in [`Self::claim`].
    pub async fn claimable(
        &mut self,
        (runner, agents): (&str, &[&str]),
        running: &[ThreadKey],
        takes_over: bool,
    ) -> Result<Vec<Waiting>, DbError> {
        let select = Sql {
            sqlite: queue!("SELECT t.key, t.owner, t.due, t.lease_until, t.lease_node
                            FROM served CROSS JOIN holdfast_threads t WHERE t.key IN (SELECT key" (front_of_lane!) ")")
            .sqlite,
            postgres: queue!("SELECT t.* FROM served,
                              LATERAL (SELECT key, owner, due, lease_until, lease_node" (front_of_lane!) ") t")
            .postgres,
        };
        let values = params![Param::list(agents.iter().copied()), keys(running), runner, i64::from(takes_over)];
        let read = |row: &Row| Ok(Waiting { thread: ThreadKey(row.get(0)?), owner: row.get(1)?, share: row.get(2)? });
        self.all(select, values, read).await
    }

    /// Takes the lease if the thread has work for one of `agents`, and no holder. One whose lease has run out counts
    /// as none only if this node `takes_over`.
    pub async fn claim(
        &mut self,
        thread: ThreadKey,
        node: &NodeId,
        (runner, agents): (&str, &[&str]),
        takes_over: bool,
        lease: Duration,
    ) -> Result<Option<Claim>, DbError> {
        let select = sql!(
            "SELECT id, folder, lease_epoch, lease_node, owner, runner, head FROM holdfast_threads
             WHERE key = $1 AND (due = '' OR (runner = $4 AND due IN " (TEXTS "$2") "))
                AND (lease_node IS NULL OR ($3 = 1 AND lease_until < " NOW "))" LOCK_OR_SKIP
        );
        let read = |row: &Row| {
            let epoch = row.get::<i64>(2)? + 1;
            let taken_over = row.get::<Option<&str>>(3)?.is_some();
            let thread_id = thread_id(row, 0)?;
            let folder = row.get(1)?;
            let owner = row.get(4)?;
            let foreign = row.get::<&str>(5)? != runner;
            let head = Position(row.get(6)?);
            Ok(Claim { thread, thread_id, folder, owner, epoch, head, taken_over, foreign })
        };
        let values = params![thread.0, Param::list(agents.iter().copied()), i64::from(takes_over), runner];
        let Some(claim) = self.one(select, values, read).await? else { return Ok(None) };
        let update = sql!("UPDATE holdfast_threads SET lease_node = $2, lease_epoch = $3, lease_until = " NOW " + $4 WHERE key = $1");
        self.defer(update, params![thread.0, &*node.0, claim.epoch, milliseconds(lease)]).await?;
        Ok(Some(claim))
    }

    /// Extends those of the leases that are still the node's, apart from any whose row is locked.
    pub async fn renew(
        &mut self,
        node: &NodeId,
        threads: &[ThreadKey],
        lease: Duration,
    ) -> Result<Vec<Renewed>, DbError> {
        let update = sql!(
            "UPDATE holdfast_threads SET lease_until = " NOW " + $3
             WHERE key IN (SELECT key FROM holdfast_threads
                           WHERE lease_node = $1 AND key IN " (NUMBERS "$2") LOCK_OR_SKIP ")
             RETURNING key, lease_epoch"
        );
        let read = |row: &Row| Ok(Renewed { thread: ThreadKey(row.get(0)?), epoch: row.get(1)? });
        self.all(update, params![&*node.0, keys(threads), milliseconds(lease)], read).await
    }

    /// Extends a lease once its row is free. Gives false where it has been lost, or given up.
    pub async fn renew_one(&mut self, thread: ThreadKey, epoch: i64, lease: Duration) -> Result<bool, DbError> {
        // The clock is read after the wait, which a plain `UPDATE` would not do.
        let update = sql!(
            "UPDATE holdfast_threads SET lease_until = " NOW " + $3
             WHERE key IN (SELECT key FROM holdfast_threads
                           WHERE key = $1 AND lease_epoch = $2 AND lease_node IS NOT NULL" LOCK ")"
        );
        Ok(self.execute(update, params![thread.0, epoch, milliseconds(lease)]).await? == 1)
    }

    /// Whether the lease is still held.
    pub async fn holds(&mut self, claim: &Claim) -> Result<bool, DbError> {
        let select =
            sql!("SELECT key FROM holdfast_threads WHERE key = $1 AND lease_epoch = $2 AND lease_node IS NOT NULL");
        Ok(!self.rows(select, params![claim.thread.0, claim.epoch]).await?.is_empty())
    }

    /// Ends the leases of a node that is known to have stopped, so that nobody waits for them to run out.
    pub async fn expire(&mut self, node: &NodeId) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_threads SET lease_until = 0 WHERE due IS NOT NULL AND lease_node = $1");
        self.execute(update, params![&*node.0]).await.map(drop)
    }
}
