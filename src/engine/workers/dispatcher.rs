//! Brings worker calls together with the claims that want them, and their outcomes with whoever waits for those.

use std::collections::HashSet;
use std::sync::{Arc, Once};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::claimed_calls::ClaimedCalls;
use super::node_signals::{NodeSignals, WorkerSignal};
use super::outcome_watch::{OutcomeWatch, WatchedCalls};
use super::parked_claims::{ClaimInterest, ClaimSignal, ParkedClaims};
use crate::config::ThreadRunner;
use crate::core::protocol::{CallId, ExecutionId, Metadata, ToolArgs, WorkerCall, WorkerCallKind, WorkerCallOutcome};
use crate::db::{Db, DbError, NewWorkerCall, NodeId, TransactionEnd, WorkerClaim};
use crate::extension::Scope;
use crate::task::{PeriodicTask, Shutdown, join_task};

/// How soon another node's calls and results are noticed without a signal. This node's own need no polling.
const POLL_PERIOD: Duration = Duration::from_millis(250);
/// A claim waits this long after it has found that another request is taking the calls which it saw.
const CONTENTION_DELAY: Duration = Duration::from_millis(5);
/// An embedding program that has just started gets this long to make its router.
const ROUTES_TIMEOUT: Duration = Duration::from_secs(2);

/// One node's view of the worker calls.
pub struct WorkerDispatcher {
    pub db: Arc<Db>,
    /// How long a claim lasts without a heartbeat.
    pub lease: Duration,
    claims: ParkedClaims,
    watched: Arc<WatchedCalls>,
    signals: Option<Arc<NodeSignals>>,
    /// A node that never meets a worker neither polls nor listens.
    following: Once,
    poll_now: Arc<Notify>,
    is_server: bool,
    has_routes: watch::Sender<bool>,
    shutdown: Shutdown,
}

/// A call that is about to be committed. If the commit takes effect, pass this to [`WorkerDispatcher::publish`].
pub struct CallOffer {
    queue: String,
    /// The claim that waits for the call, and what it is handed.
    taker: Option<(oneshot::Sender<ClaimSignal>, ClaimedCalls)>,
}

impl WorkerDispatcher {
    pub fn new(db: Arc<Db>, node: &NodeId, runner: &ThreadRunner, lease: Duration, shutdown: &Shutdown) -> Arc<Self> {
        Arc::new(Self {
            signals: NodeSignals::of(&db, node),
            db,
            lease,
            claims: ParkedClaims::default(),
            watched: Arc::default(),
            following: Once::new(),
            poll_now: Arc::default(),
            is_server: runner.is_server(),
            has_routes: watch::Sender::new(runner.is_server()),
            shutdown: shutdown.clone(),
        })
    }

    /// Says whether this server has the routes by which workers connect.
    pub fn set_has_routes(&self, has_routes: bool) {
        self.has_routes.send_replace(has_routes);
    }

    pub fn has_routes(&self) -> bool {
        *self.has_routes.borrow()
    }

    /// Fails if no worker can connect to this node. The error is a clause that says why, and what to do.
    pub async fn check_reachable(&self) -> Result<(), &'static str> {
        if !self.is_server {
            return Err("no worker can connect to a terminal; serve the agent with `holdfast serve`");
        }
        let mut has_routes = self.has_routes.subscribe();
        match timeout(ROUTES_TIMEOUT, has_routes.wait_for(|has_routes| *has_routes)).await {
            Ok(_) => Ok(()),
            Err(_) => Err("no worker can connect to this program, because it does not serve Holdfast's `router()`"),
        }
    }

    /// Returns a new call as its first worker gets it from this node.
    pub fn describe_call(
        &self,
        id: CallId,
        kind: WorkerCallKind,
        name: &str,
        args: ToolArgs,
        execution_id: ExecutionId,
        scope: &Scope,
    ) -> WorkerCall {
        WorkerCall {
            id,
            kind,
            name: name.into(),
            args,
            user: scope.user.clone(),
            thread_id: scope.thread_id.clone(),
            execution_id,
            context: Metadata::clone(&scope.context),
            lease_seconds: self.lease.as_secs_f64(),
            attempt: 1,
            subagent_name: scope.subagent_name.clone(),
        }
    }

    /// Claims a call for a request that is waiting on this node, if there is one, so that one commit queues and claims it.
    pub fn offer(&self, new: &mut NewWorkerCall) -> CallOffer {
        let queue = new.queue();
        let taker = self.claims.reserve(&queue).map(|listing| {
            let claim = WorkerClaim::new(listing.interest.key.clone(), self.lease);
            (listing.signal, ClaimedCalls { db: self.db.clone(), claim, calls: vec![new.call.clone()] })
        });
        new.claim = taker.as_ref().map(|(_, claimed)| claimed.claim.clone());
        CallOffer { queue, taker }
    }

    pub fn publish(&self, offer: CallOffer) {
        match offer.taker {
            // If the request has gone meanwhile, the calls are dropped here, which undoes the claim.
            Some((request, claimed)) => drop(request.send(ClaimSignal::HandedOver(claimed))),
            None => self.announce_waiting_call(offer.queue),
        }
    }

    /// Call this after the commit that has put a call in a queue.
    pub fn announce_waiting_call(&self, queue: String) {
        if !self.claims.wake_one(&queue)
            && let Some(signals) = &self.signals
        {
            signals.send(&WorkerSignal::CallWaits { queue });
        }
    }

    /// Call this after the commit that has ended a call whose thread has a lease holder.
    pub fn announce_outcome(&self, id: CallId, outcome: WorkerCallOutcome) {
        if !self.watched.deliver(id, outcome)
            && let Some(signals) = &self.signals
        {
            signals.send(&WorkerSignal::CallEnded { id });
        }
    }

    pub fn watch_outcomes(self: &Arc<Self>) -> OutcomeWatch {
        self.follow_other_nodes();
        OutcomeWatch::new(self.watched.clone())
    }

    /// Claims up to `limit` calls from the `queues`, and waits up to `wait` for the first. `key` is a digest of the
    /// request's `Idempotency-Key`. Dropping the future leaves no call claimed.
    pub async fn claim(
        self: &Arc<Self>,
        queues: HashSet<String>,
        key: Option<String>,
        limit: usize,
        wait: Duration,
    ) -> Result<Vec<WorkerCall>, DbError> {
        self.follow_other_nodes();
        let deadline = Instant::now() + wait;
        let interest = Arc::new(ClaimInterest { queues, key });
        let names: Vec<_> = interest.names().collect();
        loop {
            // The claim is parked before it looks, so that it misses no call that is queued in between.
            let mut parked = self.claims.park(&interest);
            let ready = self.db.read().await?.conn().ready_worker_queues(&names).await?;
            if !ready.is_empty() {
                drop(parked);
                let calls = self.claim_stored_calls(ready, &interest, limit).await?;
                if !calls.is_empty() {
                    return Ok(calls);
                }
                sleep(CONTENTION_DELAY).await;
                if Instant::now() >= deadline {
                    return Ok(Vec::new());
                }
                continue;
            }
            parked.take_hand_overs();
            let signal = tokio::select! {
                biased;
                signal = parked.signal() => signal,
                _ = self.shutdown.unless_finished(sleep_until(deadline)) => {
                    if parked.leave() {
                        return Ok(Vec::new());
                    }
                    parked.signal().await
                }
            };
            match signal {
                Some(ClaimSignal::HandedOver(claimed)) => return Ok(claimed.deliver()),
                Some(ClaimSignal::Superseded) => return Ok(Vec::new()),
                None => {}
            }
        }
    }

    /// `ready` has the queues that hold a call, and the claim's key if an earlier request has claimed calls under it.
    async fn claim_stored_calls(
        &self,
        ready: Vec<String>,
        interest: &ClaimInterest,
        limit: usize,
    ) -> Result<Vec<WorkerCall>, DbError> {
        let claim = WorkerClaim::new(interest.key.clone(), self.lease);
        if interest.key.as_ref().is_some_and(|key| ready.contains(key)) {
            // These calls are never put back, because the worker may have had the first response after all.
            let repeat = self.db.transact(move |mut conn| {
                async move { conn.repeat_worker_claim(&claim).await.map(TransactionEnd::Commit) }.boxed()
            });
            return repeat.await;
        }
        // The commit has a task of its own. If the request is dropped meanwhile, the task's output is dropped too.
        let commit = tokio::spawn(claim_from_queues(self.db.clone(), ready.clone(), claim, limit));
        let claimed = join_task(commit).await?;
        // A poll wakes one claim for each queue. That claim wakes the next, for as long as they find calls.
        if !claimed.calls.is_empty() {
            for queue in &ready {
                self.claims.wake_one(queue);
            }
        }
        Ok(claimed.deliver())
    }

    fn follow_other_nodes(self: &Arc<Self>) {
        self.following.call_once(|| {
            let poll = PeriodicTask::new("look for worker calls", POLL_PERIOD).woken_by(self.poll_now.clone());
            poll.spawn(&self.shutdown, self, Self::poll);
            let Some(signals) = self.signals.clone() else { return };
            let dispatcher = self.clone();
            let receive = async move { signals.receive(|signal| dispatcher.handle_signal(signal)).await };
            tokio::spawn(self.shutdown.finished().clone().run_until_cancelled_owned(receive));
        });
    }

    fn handle_signal(&self, signal: WorkerSignal) {
        match signal {
            WorkerSignal::CallWaits { queue } => _ = self.claims.wake_one(&queue),
            WorkerSignal::CallEnded { id } if self.watched.contains(id) => self.poll_now.notify_one(),
            WorkerSignal::CallEnded { .. } => {}
        }
    }

    /// Takes two queries at most, however many claims and calls wait on this node.
    async fn poll(self: Arc<Self>) -> Result<(), DbError> {
        let watched = self.watched.ids();
        if !watched.is_empty() {
            let outcomes = self.db.read().await?.conn().worker_call_outcomes(&watched).await?;
            for (id, outcome) in outcomes {
                self.watched.deliver(id, outcome);
            }
        }
        let interests = self.claims.interests();
        let names: HashSet<_> = interests.iter().flat_map(|interest| interest.names()).collect();
        if !names.is_empty() {
            let ready = self.db.read().await?.conn().ready_worker_queues(&Vec::from_iter(names)).await?;
            for name in ready {
                self.claims.wake_one(&name);
            }
        }
        Ok(())
    }
}

async fn claim_from_queues(
    db: Arc<Db>,
    queues: Vec<String>,
    claim: WorkerClaim,
    limit: usize,
) -> Result<ClaimedCalls, DbError> {
    let stored_claim = claim.clone();
    let commit = db.transact(move |mut conn| {
        async move {
            let mut calls = Vec::new();
            for queue in &queues {
                if calls.len() < limit {
                    calls.extend(conn.claim_worker_calls(queue, &stored_claim, limit - calls.len()).await?);
                }
            }
            Ok(TransactionEnd::Commit(calls))
        }
        .boxed()
    });
    let calls = commit.await?;
    Ok(ClaimedCalls { db, claim, calls })
}
