//! Leases, which decide the node that runs a thread, and the queue of threads that wait for a node.
//!
//! A lease runs out by the database's clock. Each claim raises the thread's epoch, and every write of a lease holder
//! names the epoch that it claimed. So a node that wakes late changes nothing.
//!
//! For a thread that has work and no lease holder, `lease_until` is when the thread began to wait.

#[cfg(test)]
mod tests;

use std::time::Duration;

use super::columns::{milliseconds, runner_column};
use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{DialectSql, SqlParam, params, sql};
use super::threads::{ThreadKey, thread_key_list};
use crate::config::ThreadRunner;
use crate::core::protocol::{JournalPosition, ThreadId};

macro_rules! claim_limit {
    () => {
        " LIMIT 64"
    };
}

/// For this long after a thread has become due, only the node that has its background processes may claim it. There is
/// a limit so that a node which is full cannot hold the thread up.
const FIRST_CLAIM_TIME: Duration = Duration::from_secs(10);

macro_rules! front_of_queue {
    () => {
        concat!(
            " FROM holdfast_threads w
             WHERE w.due = served.due AND w.runner = $3 AND w.owner = served.owner AND w.lease_node IS NULL
             ORDER BY w.lease_until, w.key",
            claim_limit!()
        )
    };
}

/// The threads of one user that wait for one agent form a queue. This statement steps through the index from queue to
/// queue, and ranks only the `$fronts` of the queues, together with the threads that are leased or closing. So a long
/// queue costs no more than a short queue.
///
/// The walk begins from one row, and the limits are literals. Otherwise PostgreSQL's estimate of the cost is so high
/// that it compiles the statement each time, which takes seconds.
macro_rules! select_claimable {
    ($($fronts:tt)+) => {
        sql!(
            "WITH RECURSIVE queues (key) AS (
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
                FROM queues CROSS JOIN holdfast_threads t WHERE t.key = queues.key
             ), served AS (
                SELECT t.due, t.owner FROM queues CROSS JOIN holdfast_threads t
                WHERE t.key = queues.key AND t.due IN " (TEXTS "$1") " AND t.owner NOT IN " (TEXTS "$5") "
             ), held AS MATERIALIZED (
                SELECT key, owner, due, lease_until, lease_node, runner FROM holdfast_threads WHERE lease_node IS NOT NULL
             ), due AS (
                SELECT key, owner, due, lease_until, lease_node FROM held
                WHERE (due = '' OR (due IN " (TEXTS "$1") " AND owner NOT IN " (TEXTS "$5") "))
                    AND (runner = $3 OR (due = '' AND $3 = ''))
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
             ORDER BY share, lease_until, key" (claim_limit!)
        )
    };
}

/// Identifies one run of one process.
#[derive(Clone, Debug, PartialEq)]
pub struct NodeId(pub String);

/// A lease that this node has taken on a thread.
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadClaim {
    pub thread: ThreadKey,
    pub thread_id: ThreadId,
    pub folder: String,
    pub owner: String,
    pub epoch: i64,
    /// The head of the journal when the lease was taken.
    pub head: JournalPosition,
    /// Whether the last lease holder stopped without giving up the lease.
    pub taken_over: bool,
    /// Whether the thread belongs to another runner, so that this lease holder may only close its executions.
    pub foreign: bool,
}

/// A thread that has work and no live lease holder.
#[derive(Clone, Debug, PartialEq)]
pub struct ClaimableThread {
    pub thread: ThreadKey,
    pub owner: String,
    pub priority: ClaimPriority,
}

/// Why a thread can be claimed. Threads get their turns in the order of these values, lowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ClaimPriority {
    /// The thread only has an execution to close, which needs no slot.
    CloseOnly,
    /// The thread's lease has run out.
    Takeover,
    /// The thread waits in the queue. The number is how many threads its owner would have running, on all nodes, once
    /// this thread and the threads before it run.
    Queued(i64),
}

impl ClaimPriority {
    /// Decodes the `share` that `select_claimable!` computes.
    fn of_share(share: i64) -> Self {
        match share {
            ..0 => Self::CloseOnly,
            0 => Self::Takeover,
            1.. => Self::Queued(share),
        }
    }
}

/// A lease that this node still holds, and has extended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RenewedLease {
    pub thread: ThreadKey,
    pub epoch: i64,
}

impl DbConnection<'_> {
    /// Returns the first threads that have work for one of `agents`, except the threads that this node is `running`.
    /// They are ordered by priority, and then by how long they have waited.
    ///
    /// A terminal gets only its own threads. `takes_over` is as in [`Self::claim`]. Of the threads of `full_users`, only
    /// those that need no slot are returned, and their queues are not read.
    pub async fn claimable_threads(
        &mut self,
        runner: &ThreadRunner,
        agents: &[&str],
        running: &[ThreadKey],
        full_users: &[String],
        takes_over: bool,
    ) -> Result<Vec<ClaimableThread>, DbError> {
        let runner = runner_column(runner);
        let select = DialectSql {
            sqlite: select_claimable!("SELECT t.key, t.owner, t.due, t.lease_until, t.lease_node
                            FROM served CROSS JOIN holdfast_threads t WHERE t.key IN (SELECT key" (front_of_queue!) ")")
            .sqlite,
            postgres: select_claimable!("SELECT t.* FROM served,
                              LATERAL (SELECT key, owner, due, lease_until, lease_node" (front_of_queue!) ") t")
            .postgres,
        };
        let agents = SqlParam::list(agents.iter().copied());
        let full_users = SqlParam::list(full_users.iter().map(String::as_str));
        let values = params![agents, thread_key_list(running), runner, i64::from(takes_over), full_users];
        let read_row = |row: &DbRow| {
            Ok(ClaimableThread {
                thread: ThreadKey(row.get(0)?),
                owner: row.get(1)?,
                priority: ClaimPriority::of_share(row.get(2)?),
            })
        };
        self.fetch_all(select, values, read_row).await
    }

    /// Takes the lease if the thread has work for one of `agents` and has no lease holder. If `takes_over` is set, this
    /// also takes a lease that has run out. A thread that is [left to another node](Self::left_to_other_nodes) is not taken.
    pub async fn claim(
        &mut self,
        thread: ThreadKey,
        node: &NodeId,
        runner: &ThreadRunner,
        agents: &[&str],
        takes_over: bool,
        lease: Duration,
    ) -> Result<Option<ThreadClaim>, DbError> {
        let runner = runner_column(runner);
        // `RETURNING` cannot show who held the lease before. So the statement first asks for a thread without a lease
        // holder, which is the usual case, and only then for a thread whose lease has run out.
        let update = sql!(
            "UPDATE holdfast_threads SET lease_node = $5, lease_epoch = lease_epoch + 1, lease_until = " NOW " + $6,
                is_growing = 1
             WHERE key IN (SELECT key FROM holdfast_threads
                           WHERE key = $1 AND (due = '' OR (runner = $4 AND due IN " (TEXTS "$2") "))
                              AND CASE WHEN $3 = 1 THEN lease_node IS NOT NULL AND lease_until < " NOW "
                                       ELSE lease_node IS NULL AND (lease_until + $7 < " NOW " OR NOT EXISTS (
                                           SELECT 1 FROM holdfast_processes
                                           WHERE thread = $1 AND status = 'running' AND node <> $5
                                              AND alive_until > " NOW ")) END" LOCK_OR_SKIP ")
             RETURNING id, folder, owner, lease_epoch, head, runner"
        );
        for taken_over in [false, true] {
            if taken_over && !takes_over {
                break;
            }
            let read_row = |row: &DbRow| {
                Ok(ThreadClaim {
                    thread,
                    thread_id: row.thread_id(0)?,
                    folder: row.get(1)?,
                    owner: row.get(2)?,
                    epoch: row.get(3)?,
                    head: JournalPosition(row.get(4)?),
                    taken_over,
                    foreign: row.get::<&str>(5)? != runner,
                })
            };
            let agents = SqlParam::list(agents.iter().copied());
            let first_claim = milliseconds(FIRST_CLAIM_TIME);
            let values =
                params![thread.0, agents, i64::from(taken_over), runner, &*node.0, milliseconds(lease), first_claim];
            if let Some(claim) = self.fetch_optional(update, values, read_row).await? {
                return Ok(Some(claim));
            }
        }
        Ok(None)
    }

    /// Returns those of the waiting `threads` on which another node has the first claim, because it has their background
    /// processes.
    pub async fn left_to_other_nodes(
        &mut self,
        node: &NodeId,
        threads: &[ThreadKey],
    ) -> Result<Vec<ThreadKey>, DbError> {
        let select = sql!(
            "SELECT DISTINCT t.key FROM holdfast_processes p JOIN holdfast_threads t ON t.key = p.thread
             WHERE p.thread IN " (NUMBERS "$2") " AND p.status = 'running' AND p.node <> $1 AND p.alive_until > " NOW "
                AND t.lease_node IS NULL AND t.lease_until + $3 >= " NOW
        );
        let values = params![&*node.0, thread_key_list(threads), milliseconds(FIRST_CLAIM_TIME)];
        self.fetch_all(select, values, |row| row.get(0).map(ThreadKey)).await
    }

    /// Extends the leases that the node still holds on `threads`. Skips any thread whose row is locked.
    pub async fn renew_leases(
        &mut self,
        node: &NodeId,
        threads: &[ThreadKey],
        lease: Duration,
    ) -> Result<Vec<RenewedLease>, DbError> {
        let update = sql!(
            "UPDATE holdfast_threads SET lease_until = " NOW " + $3
             WHERE key IN (SELECT key FROM holdfast_threads
                           WHERE lease_node = $1 AND key IN " (NUMBERS "$2") LOCK_OR_SKIP ")
             RETURNING key, lease_epoch"
        );
        let read_row = |row: &DbRow| Ok(RenewedLease { thread: ThreadKey(row.get(0)?), epoch: row.get(1)? });
        self.fetch_all(update, params![&*node.0, thread_key_list(threads), milliseconds(lease)], read_row).await
    }

    /// Waits for the lock on the thread's row, and extends the lease. Returns `false` if the lease has been lost or
    /// given up.
    pub async fn renew_lease(&mut self, thread: ThreadKey, epoch: i64, lease: Duration) -> Result<bool, DbError> {
        // The subquery makes PostgreSQL read the clock after the wait for the lock. A plain `UPDATE` would read it before.
        let update = sql!(
            "UPDATE holdfast_threads SET lease_until = " NOW " + $3
             WHERE key IN (SELECT key FROM holdfast_threads
                           WHERE key = $1 AND lease_epoch = $2 AND lease_node IS NOT NULL" LOCK ")"
        );
        Ok(self.execute(update, params![thread.0, epoch, milliseconds(lease)]).await? == 1)
    }

    /// Returns whether the lease is still held.
    pub async fn holds_lease(&mut self, claim: &ThreadClaim) -> Result<bool, DbError> {
        let select =
            sql!("SELECT key FROM holdfast_threads WHERE key = $1 AND lease_epoch = $2 AND lease_node IS NOT NULL");
        self.exists(select, params![claim.thread.0, claim.epoch]).await
    }

    /// Ends the leases of a node that is known to have stopped, so that nobody waits for them to run out.
    pub async fn expire_leases(&mut self, node: &NodeId) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_threads SET lease_until = 0 WHERE due IS NOT NULL AND lease_node = $1");
        self.execute(update, params![&*node.0]).await?;
        Ok(())
    }
}
