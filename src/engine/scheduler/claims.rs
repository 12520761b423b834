//! How a node comes to run a thread: it takes a slot and the lease, and gives both back when the driver ends.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

use super::assignment::{SchedulerTurn, ThreadAssignment};
use super::clock::DatabaseClock;
use super::identity::NodeIdentity;
use super::renewal::LeaseRenewer;
use super::running::{DriverHandle, RunningThreads};
use super::slots::{ThreadSlot, ThreadSlots};
use crate::config::ThreadRunner;
use crate::core::journal::RecordedEntry;
use crate::core::protocol::{JournalPosition, Timestamp};
use crate::db::{ClaimPriority, ClaimableThread, Db, DbConnection, DbError, NodeId, ThreadClaim, ThreadKey};
use crate::task::{PeriodicTask, Shutdown};

/// How soon work that another node has queued is noticed. This node's own work needs no polling.
const POLL_PERIOD: Duration = Duration::from_millis(250);
/// Expiring an approval takes no slot, so this bounds the number of drivers when a great many expire together.
const MAX_WAKES_AT_ONCE: usize = 64;
/// The time limit for the last write of a drain, which only saves the next lease holder some waiting.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

type RunThreadFn = Box<dyn Fn(ThreadAssignment) -> BoxFuture<'static, ()> + Send + Sync>;

pub struct SchedulerOptions {
    pub identity: NodeIdentity,
    pub runner: ThreadRunner,
    /// The names of this node's configured agents. The threads of a stored agent wait under the name of its template.
    pub agents: RwLock<Vec<String>>,
    pub lease: Duration,
    pub max_running: usize,
    /// How many of one user's threads this node runs at once.
    pub user_max_running: Option<usize>,
}

/// Claims threads that are due, and starts a driver for each claimed thread.
pub struct Scheduler {
    options: SchedulerOptions,
    db: Arc<Db>,
    clock: Arc<DatabaseClock>,
    shutdown: Shutdown,
    slots: Arc<ThreadSlots>,
    running: Arc<RunningThreads>,
    run_thread: RunThreadFn,
}

/// The result of trying to claim a thread, which takes effect once its transaction is committed.
pub struct ClaimAttempt {
    thread: ThreadKey,
    /// The user whom the slot counts for. Where users have no limit, this may be empty.
    owner: String,
    claim: Option<ThreadClaim>,
    /// Without a slot, a thread is claimed only to close its executions.
    slot: Option<ThreadSlot>,
    journal: Option<Vec<RecordedEntry>>,
}

impl ClaimAttempt {
    /// `entries` are appended by the claim's transaction. If they are the thread's first, the driver need read none.
    pub fn with_entries(self, entries: &[RecordedEntry]) -> Self {
        let are_all = entries.first().is_some_and(|first| first.position == JournalPosition(1));
        Self { journal: are_all.then(|| entries.to_vec()), ..self }
    }

    /// Returns the name of the thread's folder, if the thread is new and is about to run on this node.
    pub fn new_folder(&self) -> Option<&str> {
        let claim = self.claim.as_ref()?;
        (self.slot.is_some() && self.journal.is_some()).then_some(&claim.folder)
    }

    /// Whether the thread is left in the queue because this node has no slot for it. Another node may then run it.
    pub fn is_queued(&self) -> bool {
        self.claim.is_none() && self.slot.is_none()
    }
}

impl Scheduler {
    /// Begins to claim whatever is due. `run_thread` runs one thread until it needs nothing more of this node.
    pub async fn start(
        options: SchedulerOptions,
        db: Arc<Db>,
        clock: Arc<DatabaseClock>,
        shutdown: &Shutdown,
        run_thread: impl Fn(ThreadAssignment) -> BoxFuture<'static, ()> + Send + Sync + 'static,
    ) -> Result<Arc<Self>, DbError> {
        if let Some(predecessor) = &options.identity.predecessor {
            expire_leases(&db, predecessor).await?;
        }
        let running = Arc::new(RunningThreads::default());
        LeaseRenewer::start(db.clone(), options.identity.id.clone(), options.lease, running.clone(), shutdown);
        let slots = Arc::new(ThreadSlots::new(options.max_running, options.user_max_running));
        let poll = PeriodicTask::new("look for work", POLL_PERIOD).woken_by(slots.wake.clone());
        let run_thread = Box::new(run_thread);
        let scheduler = Arc::new(Self { options, db, clock, shutdown: shutdown.clone(), slots, running, run_thread });
        poll.spawn(shutdown, &scheduler, Self::claim_due_threads);
        Ok(scheduler)
    }

    pub fn runner(&self) -> &ThreadRunner {
        &self.options.runner
    }

    /// Claims the threads of these agents from now on.
    pub fn set_agents(&self, names: Vec<String>) {
        *self.options.agents.write() = names;
    }

    pub fn threads_running(&self) -> usize {
        self.running.count()
    }

    /// Takes the thread's lease within the caller's transaction, if the thread has work for this node and no other
    /// thread waits. After the commit, pass the result to [`Self::run`].
    pub async fn claim(&self, conn: &mut DbConnection<'_>, thread: ThreadKey) -> Result<ClaimAttempt, DbError> {
        let owner = if self.slots.users.has_limit() { conn.thread_owner(thread).await? } else { String::new() };
        let slot = if self.slots.has_backlog_for(&owner) { None } else { self.slots.take(&owner) };
        self.claim_with_slot(conn, thread, owner, slot).await
    }

    /// Starts a driver if the thread was claimed.
    pub fn run(&self, attempt: ClaimAttempt) {
        if attempt.is_queued() {
            self.slots.note_queued(&attempt.owner);
        }
        let ClaimAttempt { thread, owner, claim, slot, journal } = attempt;
        let Some(claim) = claim else {
            // The slot was not needed, but it may have kept one of the user's other threads waiting.
            if slot.is_some() && self.slots.users.has_backlog(&owner) {
                drop(slot);
                self.slots.wake.notify_one();
            }
            return;
        };
        self.slots.note_served(&claim.owner);
        let handle = DriverHandle {
            epoch: claim.epoch,
            stop: self.shutdown.stopping().child_token(),
            stopped: CancellationToken::new(),
            has_slot: slot.is_some(),
        };
        let Ok(earlier_driver) = self.running.insert(thread, handle.clone()) else { return };
        let span = info_span!(parent: None, "thread", thread_id = %claim.thread_id);
        let turn = SchedulerTurn {
            has_ended: slot.is_none() || claim.foreign,
            owner: owner.clone(),
            slots: self.slots.clone(),
            shutdown: self.shutdown.clone(),
        };
        let stop = handle.stop.clone();
        let exit = DriverExit { running: self.running.clone(), slots: self.slots.clone(), thread, owner, handle, slot };
        let driver = span.in_scope(|| (self.run_thread)(ThreadAssignment { claim, journal, stop, turn }));
        let drive = async move {
            let _exit = exit;
            if let Some(earlier_driver) = earlier_driver {
                // A driver that gave up its lease is about to end anyway. One whose lease ran out must not share the
                // workspace with the new driver.
                earlier_driver.stop_and_wait().await;
            }
            driver.await;
        };
        self.shutdown.spawn_work(drive.instrument(span));
    }

    /// Stops the thread's driver if it runs on this node, and waits until it has stopped.
    pub async fn stop_thread(&self, thread: ThreadKey) {
        if let Some(driver) = self.running.get(thread) {
            driver.stop_and_wait().await;
        }
    }

    /// Ends this node's leases after all its drivers have stopped, so that no other node waits for them to run out.
    pub async fn release_leases(&self) {
        let _ = tokio::time::timeout(RELEASE_TIMEOUT, expire_leases(&self.db, &self.options.identity.id)).await;
    }

    async fn claim_with_slot(
        &self,
        conn: &mut DbConnection<'_>,
        thread: ThreadKey,
        owner: String,
        slot: Option<ThreadSlot>,
    ) -> Result<ClaimAttempt, DbError> {
        // A node that still runs the thread has not lost it by renewing late. It claims the thread again only after its
        // driver has given up the lease.
        let takes_over = self.running.get(thread).is_none() && self.clock.trusts_leases();
        let agents = if slot.is_some() { self.claimable_agents() } else { Vec::new() };
        let agents: Vec<_> = agents.iter().map(String::as_str).collect();
        let SchedulerOptions { identity, runner, lease, .. } = &self.options;
        let claim = conn.claim(thread, &identity.id, runner, &agents, takes_over, *lease).await?;
        Ok(ClaimAttempt { thread, owner, claim, slot, journal: None })
    }

    /// Returns no agents during a drain, when threads are claimed only to close their executions.
    fn claimable_agents(&self) -> Vec<String> {
        if self.shutdown.is_draining() {
            return Vec::new();
        }
        self.options.agents.read().clone()
    }

    /// Claims and starts waiting threads, until no thread waits or no slot is free.
    pub(super) async fn claim_due_threads(self: Arc<Self>) -> Result<(), DbError> {
        self.wake_threads_with_expired_waits().await?;
        loop {
            // Until a slot is free, there is nothing more to learn about the threads that wait for one.
            let is_blocked = self.slots.is_full() && self.slots.has_backlog();
            let full_users = self.slots.users.full_users();
            let queue = self.read_queue(is_blocked, &full_users).await?;
            let has_waiting = !queue.is_empty();
            if !is_blocked && !has_waiting {
                self.slots.users.clear_backlogs(&full_users);
            }
            let mut chosen = Vec::new();
            for ClaimableThread { thread, owner, priority } in queue {
                let needs_slot = priority != ClaimPriority::CloseOnly;
                let slot = if needs_slot { self.slots.take(&owner) } else { None };
                if !needs_slot || slot.is_some() {
                    chosen.push((thread, owner, slot));
                } else if self.slots.is_full() {
                    break;
                }
            }
            if chosen.is_empty() || self.shutdown.stopping().is_cancelled() {
                self.slots.set_backlog(is_blocked || has_waiting);
                return Ok(());
            }
            let mut transaction = self.db.begin().await?;
            let mut attempts = Vec::new();
            for (thread, owner, slot) in chosen {
                attempts.push(self.claim_with_slot(&mut transaction.conn(), thread, owner, slot).await?);
            }
            attempts.retain(|attempt| attempt.claim.is_some());
            if attempts.is_empty() {
                return Ok(());
            }
            transaction.commit().await?;
            attempts.into_iter().for_each(|attempt| self.run(attempt));
        }
    }

    /// Returns the first threads in the queue, in the order in which they get their turns.
    async fn read_queue(&self, only_closing: bool, full_users: &[String]) -> Result<Vec<ClaimableThread>, DbError> {
        loop {
            let agents = if only_closing { Vec::new() } else { self.claimable_agents() };
            let agents: Vec<_> = agents.iter().map(String::as_str).collect();
            let runner = &self.options.runner;
            let running = self.running.threads();
            let takes_over = self.clock.trusts_leases();
            let mut queue = self
                .db
                .read()
                .await?
                .conn()
                .claimable_threads(runner, &agents, &running, full_users, takes_over)
                .await?;
            if queue.iter().any(|waiting| waiting.priority == ClaimPriority::Takeover) {
                // The clock may have jumped just now, in which case these lease holders are alive after all.
                self.clock.check().await?;
                if !self.clock.trusts_leases() {
                    continue;
                }
            }
            if !queue.is_empty() {
                let waiting: Vec<_> = queue.iter().map(|waiting| waiting.thread).collect();
                let left =
                    self.db.read().await?.conn().left_to_other_nodes(&self.options.identity.id, &waiting).await?;
                queue.retain(|waiting| !left.contains(&waiting.thread));
            }
            self.slots.sort(&mut queue);
            return Ok(queue);
        }
    }

    /// Makes the threads due again whose wait for a person or for a model has come to its end.
    async fn wake_threads_with_expired_waits(&self) -> Result<(), DbError> {
        let room = MAX_WAKES_AT_ONCE.saturating_sub(self.running.count_without_slot());
        let runner = &self.options.runner;
        let now = Timestamp::now();
        if room == 0 || !self.db.read().await?.conn().any_to_wake(now, runner).await? {
            return Ok(());
        }
        let mut transaction = self.db.begin().await?;
        transaction.conn().wake(now, runner, room as i64).await?;
        transaction.commit().await
    }
}

async fn expire_leases(db: &Db, node: &NodeId) -> Result<(), DbError> {
    let mut transaction = db.begin().await?;
    transaction.conn().expire_leases(node).await?;
    transaction.commit().await
}

/// Takes a driver off the list however it ends, so that its lease is not renewed for ever, and frees its slot.
struct DriverExit {
    running: Arc<RunningThreads>,
    slots: Arc<ThreadSlots>,
    thread: ThreadKey,
    owner: String,
    handle: DriverHandle,
    slot: Option<ThreadSlot>,
}

impl Drop for DriverExit {
    fn drop(&mut self) {
        self.running.remove(self.thread, self.handle.epoch);
        self.handle.stopped.cancel();
        // A driver without a slot may have left its thread waiting for one.
        if self.slot.take().is_none() || self.slots.has_backlog_for(&self.owner) {
            self.slots.wake.notify_one();
        }
    }
}
