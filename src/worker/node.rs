//! This process among those that share a database: which threads it runs, and the timers that keep that true.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use super::claims::Running;
use super::feed::{Feed, Feeds};
use super::identity::Identity;
use super::relay::Relay;
use super::renewal::{self, Clock, Stragglers};
use super::slots::Slots;
use super::webhooks::{self, Outbox};
use super::{Agent, Layout, ScheduleLimits, Storage, Unattended};
use crate::db::{Db, DbError, ThreadKey};
use crate::files::snapshot;
use crate::telemetry::Telemetry;

/// How soon other processes' work is noticed. This process's own needs no polling.
const POLL: Duration = Duration::from_millis(250);
const TIDY: Duration = Duration::from_secs(60);
/// A chore is dropped after this, so that one connection that hangs does not end it for good.
pub(super) const CHORE_PATIENCE: Duration = Duration::from_secs(30);
const CHORE_RETRY: Duration = Duration::from_secs(5);
/// What is left of a folder after so many races is for the sweep.
const REMOVAL_TRIES: usize = 5;
/// For the last write of a drain, which only saves the next holder some waiting.
const FAREWELL: Duration = Duration::from_secs(2);

/// What a node is made of.
pub struct Parts {
    pub db: Db,
    pub storage: Storage,
    pub layout: Arc<Layout>,
    pub agents: Vec<Agent>,
    pub lease: Duration,
    pub max_running: usize,
    pub unattended: Unattended,
}

pub struct Node {
    pub db: Db,
    pub storage: Storage,
    pub layout: Arc<Layout>,
    pub agents: BTreeMap<String, Arc<Agent>>,
    pub telemetry: Arc<Telemetry>,
    pub outbox: Outbox,
    pub clock: Clock,
    pub schedule_limits: ScheduleLimits,
    /// Empty for a server. A terminal has a name, and runs only the threads that bear it.
    pub runner: String,
    /// A drain has begun: nothing new is claimed or started.
    pub leaving: CancellationToken,
    /// The drain is over.
    pub left: CancellationToken,
    pub(super) slots: Slots,
    pub(super) relay: Option<Arc<Relay>>,
    pub(super) identity: Identity,
    pub(super) lease: Duration,
    pub(super) stragglers: Stragglers,
    feeds: Feeds,
    pub(super) running: Mutex<HashMap<ThreadKey, Running>>,
    pub(super) drivers: TaskTracker,
    pub(super) stop_drivers: CancellationToken,
}

impl Node {
    /// Starts to claim and run whatever is due.
    pub async fn start(parts: Parts, telemetry: Telemetry, runner: String) -> Result<Arc<Self>, String> {
        let Parts { db, storage, layout, agents, lease, max_running, unattended } = parts;
        let identity = Identity::take(&layout.nodes())
            .map_err(|error| format!("cannot lock a file in {}: {error}", layout.nodes().display()))?;
        let node = Arc::new(Self {
            slots: Slots::new(max_running),
            relay: db.signals().map(|signals| Arc::new(Relay::new(signals, identity.id.clone()))),
            db,
            storage,
            layout,
            agents: agents.into_iter().map(|agent| (agent.definition.name.clone(), Arc::new(agent))).collect(),
            telemetry: Arc::new(telemetry),
            outbox: Outbox::new(unattended.webhooks),
            clock: Clock::default(),
            schedule_limits: unattended.schedules,
            runner,
            leaving: CancellationToken::new(),
            left: CancellationToken::new(),
            identity,
            lease,
            stragglers: Stragglers::default(),
            feeds: Feeds::default(),
            running: Mutex::default(),
            drivers: TaskTracker::new(),
            stop_drivers: CancellationToken::new(),
        });
        if let Some(predecessor) = &node.identity.predecessor {
            node.expire(predecessor).await.map_err(|error| error.to_string())?;
        }
        if let Some((relay, node)) = node.relay.clone().zip(Some(node.clone())) {
            let left = node.left.clone();
            tokio::spawn(
                left.run_until_cancelled_owned(async move { tokio::join!(relay.ask(&node), relay.listen(&node)) }),
            );
        }
        node.every_or_when(
            POLL,
            node.slots.wake.clone(),
            "look for work",
            |node| async move { node.claim_due().await },
        );
        node.every(POLL, "follow other nodes", |node| async move { node.follow_heads().await });
        node.every(lease / 4, "renew leases", renewal::renew);
        node.every(lease / 4, "read the clock", |node| async move { node.check_clock().await });
        node.every(TIDY, "empty the trash", |node| async move { node.empty_trash().await });
        node.every(TIDY, "remove expired items", |node| async move { node.purge_expired().await });
        // A terminal's settings must not decide what becomes of other threads.
        if node.runner.is_empty() {
            super::storage::schedule(&node);
            webhooks::schedule(&node);
        }
        Ok(node)
    }

    pub fn every<F>(
        self: &Arc<Self>,
        period: Duration,
        chore: &'static str,
        run: impl Fn(Arc<Self>) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<(), DbError>> + Send + 'static,
    {
        self.every_or_when(period, Arc::default(), chore, run);
    }

    pub fn every_or_when<F>(
        self: &Arc<Self>,
        period: Duration,
        woken: Arc<Notify>,
        chore: &'static str,
        run: impl Fn(Arc<Self>) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<(), DbError>> + Send + 'static,
    {
        let node = self.clone();
        tokio::spawn(self.left.clone().run_until_cancelled_owned(async move {
            let mut ticks = interval(period);
            let mut failing = false;
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            loop {
                tokio::select! {
                    _ = ticks.tick() => {}
                    () = woken.notified() => {}
                }
                let outcome =
                    timeout(CHORE_PATIENCE, run(node.clone())).await.unwrap_or_else(|_| Err(DbError::silent()));
                if let (Err(error), false) = (&outcome, failing) {
                    warn!(%error, "cannot {chore}; will keep trying");
                }
                failing = outcome.is_err();
                if failing {
                    ticks.reset_after(period.min(CHORE_RETRY));
                }
            }
        }));
    }

    pub fn feed(&self, thread: ThreadKey) -> Arc<Feed> {
        self.feeds.of(thread)
    }

    pub fn threads_running(&self) -> usize {
        self.running.lock().len()
    }

    pub(super) fn watched_feed(&self, thread: ThreadKey) -> Option<Arc<Feed>> {
        self.feeds.get(thread).filter(|feed| feed.is_watched())
    }

    /// The threads that have subscribers here, and do not run here.
    pub(super) fn watched_elsewhere(&self) -> Vec<ThreadKey> {
        let watched = self.feeds.held().into_iter().filter(|(_, feed)| feed.is_watched());
        watched.map(|(thread, _)| thread).filter(|thread| !self.running.lock().contains_key(thread)).collect()
    }

    /// Has whichever other node runs the thread send its live texts here.
    pub fn ask_for_texts(&self, thread: ThreadKey) {
        if let Some(relay) = self.relay.as_ref().filter(|_| !self.running.lock().contains_key(&thread)) {
            relay.ask_afresh(thread);
        }
    }

    /// Ends all that this node does for a thread that has been deleted, and removes its folder and its chunks.
    pub async fn forget(&self, thread: ThreadKey, folder: String) -> Result<(), DbError> {
        self.feed(thread).delete();
        let running = self.running.lock().get(&thread).cloned();
        if let Some(running) = running {
            running.stop.cancel();
            running.stopped.cancelled().await;
        }
        self.discard(thread, folder).await
    }

    /// Lets work under way finish for up to `grace`, and leaves the rest to the next holder.
    pub async fn drain(&self, grace: Duration) {
        self.leaving.cancel();
        self.drivers.close();
        if timeout(grace, self.drivers.wait()).await.is_err() {
            info!(threads = self.drivers.len(), "stopping work that did not finish in time");
        }
        self.stop_drivers.cancel();
        self.drivers.wait().await;
        let _ = timeout(FAREWELL, self.expire(&self.identity.id)).await;
        self.left.cancel();
    }

    async fn expire(&self, node: &crate::db::NodeId) -> Result<(), DbError> {
        let mut transaction = self.db.begin().await?;
        transaction.conn().expire(node).await?;
        transaction.commit().await
    }

    async fn follow_heads(&self) -> Result<(), DbError> {
        let feeds = self.feeds.held();
        if feeds.is_empty() {
            return Ok(());
        }
        let threads: Vec<_> = feeds.iter().map(|(thread, _)| *thread).collect();
        let mut reader = self.db.read().await?;
        // The heads are read last, so that they include all that came before a failure.
        let failed = reader.conn().threads_with_unrecorded_failures(&threads).await?;
        let heads: HashMap<_, _> = reader.conn().heads(&threads).await?.into_iter().collect();
        for (thread, feed) in feeds {
            match heads.get(&thread) {
                Some(&head) => feed.advance(head),
                None => feed.delete(),
            }
            feed.note_unrecorded_failure(failed.contains(&thread));
        }
        Ok(())
    }

    /// For what a crash left behind, between a thread's deletion and that of its folder and chunks.
    async fn empty_trash(&self) -> Result<(), DbError> {
        let trash = self.db.read().await?.conn().trash().await?;
        for (thread, folder) in trash {
            self.discard(thread, folder).await?;
        }
        Ok(())
    }

    async fn discard(&self, thread: ThreadKey, folder: String) -> Result<(), DbError> {
        let on_disk = self.layout.thread(&folder);
        // A sweep, or another process on this host, may be removing it too.
        let remove = move || {
            let mut tries = (0..REMOVAL_TRIES).map(|_| snapshot::remove_all(on_disk.path()));
            tries.find(|removed| !removed.as_ref().is_err_and(snapshot::was_replaced)).unwrap_or(Ok(()))
        };
        let removed = super::blocking(remove).await;
        if let Err(error) = &removed {
            warn!(%error, folder, "cannot remove a deleted thread's folder; will try again");
        }
        loop {
            let mut transaction = self.db.begin().await?;
            let more = transaction.conn().collect_chunks(thread).await?;
            if !more && removed.is_ok() {
                transaction.conn().forget_trash(thread).await?;
            }
            transaction.commit().await?;
            if !more {
                return Ok(());
            }
        }
    }

    async fn purge_expired(&self) -> Result<(), DbError> {
        if !self.trusts_ages().await? {
            return Ok(());
        }
        loop {
            let mut transaction = self.db.begin().await?;
            if transaction.conn().purge_expired().await? == 0 {
                return Ok(());
            }
            transaction.commit().await?;
        }
    }
}
