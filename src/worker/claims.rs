//! How a node comes to run a thread: it takes a slot and the lease, and starts a driver that gives both back.

use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

use super::driver::Driver;
use super::slots::Slot;
use super::{Node, blocking};
use crate::core::journal::Recorded;
use crate::core::protocol::{Position, Timestamp};
use crate::db::{Claim, Conn, DbError, ThreadKey, Waiting};

/// Expiring an approval takes no slot, so this bounds the drivers where a great many expire together.
const WAKES_AT_ONCE: usize = 64;

#[derive(Clone)]
pub(super) struct Running {
    pub epoch: i64,
    pub stop: CancellationToken,
    pub stopped: CancellationToken,
    has_slot: bool,
}

/// What came of asking for a thread.
pub struct Turn {
    thread: ThreadKey,
    claim: Option<Claim>,
    /// Without one, a thread is claimed only to close its executions.
    slot: Option<Slot>,
    /// The whole journal, where that is at hand.
    journal: Option<Vec<Recorded>>,
}

impl Turn {
    /// `entries` are those that the claim's transaction appends. If they are the first, the driver reads none.
    pub fn after(self, entries: &[Recorded]) -> Self {
        let are_all = entries.first().is_some_and(|first| first.position == Position(1));
        Self { journal: are_all.then(|| entries.to_vec()), ..self }
    }
}

impl Node {
    /// Takes the thread's lease within a transaction, if it has work for this node and no other waits. After the
    /// commit, [`Self::run`] the turn.
    pub async fn claim(&self, conn: &mut Conn<'_>, thread: ThreadKey) -> Result<Turn, DbError> {
        self.claim_with(conn, thread, self.slots.take().filter(|_| !self.slots.has_backlog())).await
    }

    async fn claim_with(&self, conn: &mut Conn<'_>, thread: ThreadKey, slot: Option<Slot>) -> Result<Turn, DbError> {
        // A node that still runs the thread has not lost it by renewing late, and claims it only once it has let go.
        let takes_over = !self.running.lock().contains_key(&thread) && self.trusts_leases();
        let agents = if slot.is_some() { self.agent_names() } else { Vec::new() };
        let claim = conn.claim(thread, &self.identity.id, (&self.runner, &agents), takes_over, self.lease).await?;
        Ok(Turn { thread, claim, slot, journal: None })
    }

    /// Makes a new thread's folders, which takes about as long as the commit that it can overlap.
    pub async fn get_ready(&self, turn: &Turn) {
        if let (Some(claim), Some(_), Some(_)) = (&turn.claim, &turn.slot, &turn.journal) {
            let folder = self.layout.thread(&claim.folder);
            // Where this fails, the driver tries again and says why.
            let _ = blocking(move || folder.create()).await;
        }
    }

    pub fn run(self: &Arc<Self>, Turn { thread, claim, slot, journal }: Turn) {
        let Some(claim) = claim else {
            if slot.is_none() {
                self.slots.set_backlog(true);
                self.slots.wake.notify_one();
                self.ask_for_texts(thread);
            }
            return;
        };
        self.slots.note_served(&claim.owner);
        let node = self.clone();
        let yielding = slot.is_none() || claim.foreign;
        let this = Running {
            epoch: claim.epoch,
            stop: self.stop_drivers.child_token(),
            stopped: CancellationToken::new(),
            has_slot: slot.is_some(),
        };
        let mut running = self.running.lock();
        if running.get(&thread).is_some_and(|other| other.epoch > this.epoch) {
            return;
        }
        let before = running.insert(thread, this.clone());
        drop(running);
        let span = info_span!(parent: None, "thread", thread_id = %claim.thread_id);
        if let Some(relay) = self.relay.clone() {
            let feed = self.feed(thread);
            let stopped = this.stopped.clone();
            tokio::spawn(async move { relay.speak(thread, feed, stopped).await });
        }
        let drive = async move {
            let _leaves = Leaves { node: node.clone(), thread, this: this.clone(), slot };
            if let Some(before) = before {
                // One that let go is about to end anyway. One whose lease ran out must not share the workspace.
                before.stop.cancel();
                before.stopped.cancelled().await;
            }
            Driver::new(node, claim, this.stop, yielding).drive(journal).await;
        };
        self.drivers.spawn(drive.instrument(span));
    }

    /// During a drain there are none, and all that is claimed is the closing of executions.
    fn agent_names(&self) -> Vec<&str> {
        self.agents.keys().map(String::as_str).filter(|_| !self.leaving.is_cancelled()).collect()
    }

    async fn wake_expired(&self) -> Result<(), DbError> {
        let room = WAKES_AT_ONCE.saturating_sub(self.running.lock().values().filter(|it| !it.has_slot).count());
        let now = Timestamp::now();
        if room == 0 || !self.db.read().await?.conn().any_to_wake(now, &self.runner).await? {
            return Ok(());
        }
        let mut transaction = self.db.begin().await?;
        transaction.conn().wake(now, &self.runner, room as i64).await?;
        transaction.commit().await
    }

    pub(super) async fn claim_due(self: &Arc<Self>) -> Result<(), DbError> {
        self.wake_expired().await?;
        loop {
            let running: Vec<_> = self.running.lock().keys().copied().collect();
            // Until a slot is free, there is nothing more to learn of those that wait for one.
            let is_stuck = self.slots.is_full() && self.slots.has_backlog();
            let agents = if is_stuck { Vec::new() } else { self.agent_names() };
            let serving = (&*self.runner, &*agents);
            let takes_over = self.trusts_leases();
            let mut queue = self.db.read().await?.conn().claimable(serving, &running, takes_over).await?;
            if queue.iter().any(|it| it.share == 0) {
                // The clock may have jumped just now, and their holders be alive after all.
                self.check_clock().await?;
                if !self.trusts_leases() {
                    continue;
                }
            }
            self.slots.sort(&mut queue);
            let waiting = queue.len();
            let mut chosen = Vec::new();
            for Waiting { thread, share, .. } in queue {
                match self.slots.take().filter(|_| share >= 0) {
                    None if share >= 0 => break,
                    slot => chosen.push((thread, slot)),
                }
            }
            if chosen.is_empty() || self.stop_drivers.is_cancelled() {
                self.slots.set_backlog(is_stuck || waiting > 0);
                return Ok(());
            }
            let mut transaction = self.db.begin().await?;
            let mut turns = Vec::new();
            for (thread, slot) in chosen {
                turns.push(self.claim_with(&mut transaction.conn(), thread, slot).await?);
            }
            turns.retain(|turn| turn.claim.is_some());
            if turns.is_empty() {
                return Ok(());
            }
            transaction.commit().await?;
            turns.into_iter().for_each(|turn| self.run(turn));
        }
    }
}

/// Takes a driver off the node's list however it ends, so that its lease is not renewed for ever.
struct Leaves {
    node: Arc<Node>,
    thread: ThreadKey,
    this: Running,
    slot: Option<Slot>,
}

impl Drop for Leaves {
    fn drop(&mut self) {
        let mut running = self.node.running.lock();
        if running.get(&self.thread).is_some_and(|listed| listed.epoch == self.this.epoch) {
            running.remove(&self.thread);
        }
        self.this.stopped.cancel();
        // One without a slot may have left its thread waiting for one.
        if self.slot.take().is_none() || self.node.slots.has_backlog() {
            self.node.slots.wake.notify_one();
        }
    }
}
