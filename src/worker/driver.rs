//! The holder of one thread's lease. It moves data between the machine, the database and the effects, and decides
//! nothing.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::effects::Run;
use super::{Feed, Node};
use crate::db::{Append, Claim, DbError, patiently};
use crate::journal::{Entry, Fact, Outcome, Recorded};
use crate::machine::{Circumstances, Due, Effect, Mismatch, State};
use crate::protocol::{Position, Timestamp};

const PAGE: i64 = 512;

/// Why a driver stops before its work is done.
#[derive(Debug, thiserror::Error)]
enum Halt {
    #[error("another holder has the thread, or it was deleted")]
    LeaseLost,
    #[error(transparent)]
    Unreadable(#[from] DbError),
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
}

pub(super) struct Driver {
    node: Arc<Node>,
    claim: Claim,
    feed: Arc<Feed>,
    state: State,
    /// What the current execution's effects share.
    run: Option<Arc<Run>>,
    under_way: HashSet<Effect>,
    tasks: JoinSet<(Effect, Vec<Entry>)>,
}

impl Driver {
    pub fn new(node: Arc<Node>, claim: Claim) -> Self {
        let feed = node.feed(claim.thread);
        Self { node, claim, feed, state: State::default(), run: None, under_way: HashSet::new(), tasks: JoinSet::new() }
    }

    /// Until the thread needs nothing more of this node, or `stop`. No effect outlives the call.
    pub async fn drive(mut self, stop: &CancellationToken) {
        match stop.run_until_cancelled(self.turn_over()).await {
            None | Some(Ok(())) => {}
            Some(Err(halt @ Halt::LeaseLost)) => info!("{halt}"),
            // The lease runs out, and a node that can read the journal may take over.
            Some(Err(halt)) => error!(error = %halt, "cannot run this thread"),
        }
        self.tasks.shutdown().await;
    }

    async fn turn_over(&mut self) -> Result<(), Halt> {
        self.catch_up().await?;
        let mut outcomes = Vec::from_iter(self.state.recovery().filter(|_| self.claim.taken_over));
        while self.commit(outcomes).await? {
            self.start_effects();
            outcomes = self.wait().await?;
        }
        Ok(())
    }

    async fn catch_up(&mut self) -> Result<(), Halt> {
        loop {
            let (node, thread, after) = (&self.node, self.claim.thread, self.state.head());
            let page =
                patiently(|| async move { node.db.read().await?.conn().entries(thread, after, PAGE).await }).await?;
            for recorded in &page {
                self.state.apply(&recorded.entry)?;
            }
            if page.len() < PAGE as usize {
                return Ok(());
            }
        }
    }

    /// Records the outcomes and all that follows from them. Gives whether the lease is kept.
    async fn commit(&mut self, mut outcomes: Vec<Entry>) -> Result<bool, Halt> {
        loop {
            let (after, given) = (self.state.head(), outcomes.len());
            let (entries, release) = self.extend(outcomes)?;
            if entries.is_empty() && !release {
                return Ok(true);
            }
            if self.append(after, &entries, release).await? {
                entries.iter().for_each(log);
                self.feed.publish(entries);
                return Ok(!release);
            }
            // Someone appended first, a cancel perhaps. What happened still stands; what follows from it may not.
            outcomes = entries.into_iter().take(given).map(|recorded| recorded.entry).collect();
            self.state = State::default();
            self.catch_up().await?;
        }
    }

    /// Applies the outcomes and what the machine makes of them. Also gives whether to let go of the thread.
    fn extend(&mut self, outcomes: Vec<Entry>) -> Result<(Vec<Recorded>, bool), Mismatch> {
        let (at, idle, draining) = (Timestamp::now(), self.under_way.is_empty(), self.node.leaving.is_cancelled());
        let (mut outcomes, mut entries) = (outcomes.into_iter(), Vec::new());
        loop {
            let served = self.state.current().is_none_or(|it| self.node.agents.contains_key(&it.request.agent));
            let leaving = draining || !served;
            let Some(entry) = outcomes.next().or_else(|| self.state.decide(Circumstances { idle, leaving })) else {
                return Ok((entries, idle && (leaving || self.state.due() == Due::Nobody)));
            };
            self.state.apply(&entry)?;
            entries.push(Recorded { position: self.state.head(), at, entry });
        }
    }

    /// Gives false where another entry took the place of the first.
    async fn append(&self, after: Position, entries: &[Recorded], release: bool) -> Result<bool, Halt> {
        let due = self.state.due();
        let due = match &due {
            Due::Nobody => None,
            Due::Anyone => Some(""),
            Due::Agent(name) => Some(name.as_str()),
        };
        let (db, claim) = (&self.node.db, &self.claim);
        let appended = patiently(|| async move {
            let mut transaction = db.begin().await?;
            let mut conn = transaction.conn();
            if conn.append_as_holder(Append { claim, after, entries, due, release }).await? {
                return transaction.commit().await.map(|()| Some(true));
            }
            if !conn.holds(claim).await? {
                return Ok(None);
            }
            // An earlier try may have been committed although its answer never came.
            let found = conn.entry(claim.thread, after.plus(1)).await?;
            let place = |it: &Recorded| (it.at, it.entry.execution, it.entry.fact.kind());
            Ok(Some(found.is_some() && found.as_ref().map(place) == entries.first().map(place)))
        });
        appended.await?.ok_or(Halt::LeaseLost)
    }

    fn start_effects(&mut self) {
        let Some(current) = self.state.current() else { return };
        if self.run.as_ref().is_none_or(|run| run.execution != current.id) {
            self.run = Run::new(&self.node, &self.claim, &self.feed, current);
        }
        let Some(run) = &self.run else { return };
        if current.is_closing() {
            run.cancel.cancel();
        }
        for effect in self.state.effects() {
            if self.under_way.insert(effect.clone()) {
                let outcomes = run.perform(&effect, &self.state);
                self.tasks.spawn(async move { (effect, outcomes.await) });
            }
        }
    }

    /// Until an effect ends or someone else appends. Gives the outcomes of all effects that have ended.
    async fn wait(&mut self) -> Result<Vec<Entry>, Halt> {
        let mut ended = tokio::select! {
            biased;
            () = self.feed.passes(self.state.head()) => None,
            Some(ended) = self.tasks.join_next() => Some(ended),
        };
        if ended.is_none() {
            let before = self.state.head();
            self.catch_up().await?;
            if self.state.head() == before {
                return Err(Halt::LeaseLost);
            }
        }
        let mut outcomes = Vec::new();
        // Effects catch their own panics and only `drive` aborts them, so a task fails only as the process exits.
        while let Some(Ok((effect, entries))) = ended.take().or_else(|| self.tasks.try_join_next()) {
            self.under_way.remove(&effect);
            outcomes.extend(entries);
        }
        Ok(outcomes)
    }
}

/// Says what happened, but none of what was said.
fn log(recorded: &Recorded) {
    let execution_id = tracing::field::display(recorded.entry.execution);
    match &recorded.entry.fact {
        Fact::Started { .. } => info!(execution_id, "execution started"),
        Fact::Recovered {} => info!(execution_id, "execution taken over"),
        Fact::Paused { pending, .. } => info!(execution_id, pending = pending.len(), "execution interrupted"),
        Fact::Ended(Outcome::Completed { .. }) => info!(execution_id, "execution completed"),
        Fact::Ended(Outcome::Cancelled {}) => info!(execution_id, "execution cancelled"),
        Fact::Ended(Outcome::Failed { error }) => {
            warn!(execution_id, code = ?error.code, error = ?error.message, "execution failed");
        }
        Fact::ModelFailed { message, retry: Some(_), .. } => {
            warn!(execution_id, error = ?message, "asking the model again")
        }
        Fact::ModelReplied { call, .. } => tracing::debug!(
            execution_id,
            model = call.model,
            input_tokens = call.usage.input_tokens,
            output_tokens = call.usage.output_tokens,
            duration_ms = call.duration_ms,
            "model replied"
        ),
        Fact::CallFinished { result } => {
            tracing::debug!(execution_id, tool = ?result.name, error = ?result.error.map(|it| it.code), "call finished");
        }
        _ => {}
    }
}
