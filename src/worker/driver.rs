//! The holder of one thread's lease. It moves data between the machine, the database and the effects, and decides
//! nothing.

#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{error, info, warn};

use super::backend::Backend;
use super::checkpoint::{Checkpoints, Outcomes, failure};
use super::effects::{Done, Run};
use super::file_fold::Churn;
use super::last_resort;
use super::replay::{Folded, footing};
use super::workspace::{Haul, Workspace};
use super::{Agent, Feed, Node, Vault};
use crate::core::journal::{Change, Entry, Fact, Outcome, Recorded};
use crate::core::machine::{Circumstances, Due, Effect, Execution, Mismatch, State};
use crate::core::protocol::{ExecutionError, ExecutionErrorCode, Position, Timestamp, ToolErrorCode};
use crate::db::{Append, Claim, CommitId, CommitOutcome, DbError, patiently};
use crate::sandbox::AgentPath;
use crate::telemetry::Trail;

const PAGE: i64 = 256;
/// How long a stop waits for the answer to the commit that lets go of the thread.
const PARTING_PATIENCE: Duration = Duration::from_secs(1);
/// If an execution cannot be failed in this time, the lease runs out, and the next holder tries again.
const GIVING_UP_TIMEOUT: Duration = Duration::from_secs(15);

/// Why a driver stops before its work is done.
#[derive(Debug, thiserror::Error)]
enum Halt {
    #[error("another holder has the thread, or it was deleted")]
    LeaseLost,
    #[error(transparent)]
    Database(#[from] DbError),
    #[error(transparent)]
    Mismatch(#[from] Mismatch),
}

enum Appended {
    Yes,
    /// Another entry took the place of the first.
    Overtaken,
    /// These of the haul's writes met a changed item.
    Conflicts(Vec<usize>),
}

pub(super) struct Driver {
    node: Arc<Node>,
    claim: Claim,
    feed: Arc<Feed>,
    stop: CancellationToken,
    /// Held during the commit that lets go of the thread.
    parting: Arc<Mutex<()>>,
    state: State,
    trail: Trail,
    /// The position of the last fold that was read or kept.
    folded: Position,
    /// What the current execution's effects share, and its files.
    run: Option<(Arc<Run>, Checkpoints)>,
    /// The last entry that changed files and was read rather than written.
    uploads_until: Position,
    /// Changes that were committed, and that the workspace is yet to be told of.
    committed: Option<(Position, Vec<Change>)>,
    /// Whether to let go as soon as nothing is under way, so that the thread waits for its turn.
    yielding: bool,
    /// Whether it was yielding, or the node was draining, at the last commit.
    draining: bool,
    under_way: HashSet<Effect>,
    tasks: JoinSet<(Effect, Done)>,
    blocking: TaskTracker,
}

impl Driver {
    /// One that is `yielding` only closes executions and expires their approvals.
    pub fn new(node: Arc<Node>, claim: Claim, stop: CancellationToken, yielding: bool) -> Self {
        let feed = node.feed(claim.thread);
        let trail = Trail::new(node.telemetry.clone(), claim.thread_id.clone());
        let (state, run, uploads_until, committed, draining, under_way, tasks, blocking) = Default::default();
        Self {
            node,
            claim,
            feed,
            stop,
            parting: Arc::default(),
            state,
            trail,
            folded: Position::default(),
            run,
            uploads_until,
            committed,
            yielding,
            draining,
            under_way,
            tasks,
            blocking,
        }
    }

    /// Until the thread needs nothing more of this node, or it is stopped. No effect outlives the call.
    /// Without the `journal`, it is read.
    pub async fn drive(mut self, journal: Option<Vec<Recorded>>) {
        // The next claim stops this driver, and may hear of its last commit before it does. Nobody else would log,
        // count or announce those entries.
        let stop = self.stop.clone();
        let parting = self.parting.clone();
        let stopped = async move {
            stop.cancelled().await;
            let _ = tokio::time::timeout(PARTING_PATIENCE, parting.lock()).await;
        };
        // The stop comes first, so that no effect is recorded as cancelled because of it.
        let ended = tokio::select! {
            biased;
            () = stopped => Ok(()),
            ended = self.turn_over(journal) => ended,
        };
        // Aborting the effects would leave their blocking work running in the workspace.
        self.stop.cancel();
        while self.tasks.join_next().await.is_some() {}
        self.blocking.close();
        self.blocking.wait().await;
        match ended {
            Ok(()) => {}
            Err(halt @ Halt::LeaseLost) => info!("{halt}"),
            Err(halt) => {
                error!(error = %halt, "cannot run this thread");
                let _ = tokio::time::timeout(GIVING_UP_TIMEOUT, self.give_up(&halt)).await;
            }
        }
    }

    /// Fails the execution, since no later holder would do better. Every effect has stopped.
    async fn give_up(&mut self, halt: &Halt) {
        let is_unreadable = !matches!(halt, Halt::Database(DbError::Refused(_)));
        let advice = if is_unreadable { "; rewind or fork the thread to an earlier checkpoint" } else { "" };
        let message = format!("{:.1000}{advice}", halt.to_string());
        let error = ExecutionError::lasting(ExecutionErrorCode::InternalError, message);
        let is_over = |closed| matches!(closed, Ok(()) | Err(Halt::LeaseLost));
        if !is_unreadable
            && (is_over(self.close_as_after_a_crash(error.clone()).await)
                || is_over(self.force_end(error.clone()).await))
        {
            return;
        }
        if let Err(error) = last_resort::fail(&self.node, &self.claim, &error, is_unreadable).await {
            error!(%error, "cannot fail the thread's execution");
        }
    }

    /// What the refused commit held is lost, so each call that may have run gets an unknown outcome.
    async fn close_as_after_a_crash(&mut self, error: ExecutionError) -> Result<(), Halt> {
        self.under_way.clear();
        self.yielding = true;
        self.load().await?;
        let recovery = Vec::from_iter(self.state.recovery(false));
        let outcomes = self.abort(error, recovery.into());
        self.commit(outcomes).await.map(drop)
    }

    /// Ends the execution with its calls still open, for a database that refuses any result of theirs.
    async fn force_end(&mut self, error: ExecutionError) -> Result<(), Halt> {
        self.load().await?;
        let entries = self.state.current().map(|current| self.state.forced_end(current.id, error));
        self.commit(entries.unwrap_or_default().into()).await.map(drop)
    }

    /// The ends of executions that were failed while the database refused to record that. Either a later request has made
    /// the thread due, or its last holder could not let go of it.
    async fn unrecorded_ends(&self) -> Result<Vec<Entry>, Halt> {
        if !self.claim.taken_over && self.state.unfinished().nth(1).is_none() {
            return Ok(Vec::new());
        }
        let db = &self.node.db;
        let thread = self.claim.thread;
        let failed = patiently(|| async move { db.read().await?.conn().unrecorded_failures(thread).await }).await?;
        Ok(failed.into_iter().flat_map(|(id, error)| self.state.forced_end(id, error)).collect())
    }

    async fn turn_over(&mut self, journal: Option<Vec<Recorded>>) -> Result<(), Halt> {
        match journal {
            Some(entries) => self.follow(&entries)?,
            None => self.load().await?,
        }
        let undoable = self.agent().is_some_and(|agent| agent.undoable);
        let mut opening = self.unrecorded_ends().await?;
        if opening.is_empty() && self.claim.taken_over {
            opening.extend(self.state.recovery(undoable));
        }
        let mut outcomes = opening.into();
        while self.commit(outcomes).await? {
            outcomes = match self.start_effects().await {
                Ok(()) => {
                    self.keep_fold().await;
                    self.wait().await?
                }
                Err(error) => self.abort(error, Outcomes::default()),
            };
        }
        self.keep_fold().await;
        Ok(())
    }

    /// After a commit. Without the fold, the next holder merely reads more.
    async fn keep_fold(&mut self) {
        if !Folded::is_due(&self.state, self.folded) {
            return;
        }
        self.folded = self.state.head();
        let folded = Folded { state: self.state.clone(), open: self.trail.open_work().clone() };
        if let Err(error) = folded.keep(&self.node.db, self.claim.thread).await {
            warn!(%error, "cannot keep a fold of the journal");
        }
    }

    /// That of the current execution, if this node serves it.
    fn agent(&self) -> Option<&Arc<Agent>> {
        self.node.agents.get(&self.state.current()?.request.agent)
    }

    /// Reads the journal afresh. No rewind can follow, since the thread has an unfinished execution.
    async fn load(&mut self) -> Result<(), Halt> {
        let db = &self.node.db;
        let thread = self.claim.thread;
        let head = self.claim.head.max(self.folded);
        let (Folded { state, open }, folded) = patiently(|| footing(db, thread, head)).await?;
        self.trail.skip_to(state.head(), open);
        (self.state, self.folded) = (state, folded.max(self.folded));
        self.catch_up().await
    }

    async fn catch_up(&mut self) -> Result<(), Halt> {
        loop {
            let db = &self.node.db;
            let claim = &self.claim;
            let after = self.state.head();
            let read = patiently(|| async move {
                let mut reader = db.read().await?;
                let page = reader.conn().entries(claim.thread, after, PAGE).await?;
                // Asked afterwards, this proves that no call among them was started by a later holder.
                Ok(reader.conn().holds(claim).await?.then_some(page))
            });
            let page = read.await?.ok_or(Halt::LeaseLost)?;
            self.follow(&page)?;
            if page.len() < PAGE as usize {
                return Ok(());
            }
        }
    }

    /// For entries that another wrote.
    fn follow(&mut self, entries: &[Recorded]) -> Result<(), Mismatch> {
        entries.iter().try_for_each(|recorded| self.state.follow(recorded))?;
        entries.iter().for_each(|recorded| self.trail.recall(recorded));
        self.uploads_until = self.state.files_changed_at();
        Ok(())
    }

    /// Records the outcomes and all that follows from them. Gives whether the lease is kept.
    async fn commit(&mut self, mut outcomes: Outcomes) -> Result<bool, Halt> {
        loop {
            if self.state.current().is_some_and(Execution::is_closing) {
                // Nobody could answer it.
                outcomes.entries.retain(|entry| !matches!(entry.fact, Fact::Paused { .. }));
            }
            let after = self.state.head();
            let given = outcomes.entries.len();
            let (entries, release) = self.extend(std::mem::take(&mut outcomes.entries))?;
            if entries.is_empty() && !release {
                return Ok(true);
            }
            let _parting = release.then(|| self.parting.clone().try_lock_owned());
            let conflicts = match self.append(after, &entries, &outcomes.haul, release).await? {
                Appended::Yes => {
                    self.committed =
                        (!outcomes.haul.is_empty()).then_some((self.state.files_changed_at(), outcomes.haul.changes));
                    entries.iter().for_each(log);
                    entries.iter().for_each(|recorded| self.trail.report(recorded));
                    self.feed.publish(entries);
                    return Ok(!release);
                }
                Appended::Overtaken => Vec::new(),
                Appended::Conflicts(conflicts) => conflicts,
            };
            // What happened still stands. What follows from it may not, after a cancel, say.
            outcomes.entries = entries.into_iter().take(given).map(|recorded| recorded.entry).collect();
            outcomes.set_aside(&conflicts);
            self.load().await?;
        }
    }

    /// Applies the outcomes and what the machine makes of them. Also gives whether to let go of the thread.
    fn extend(&mut self, outcomes: Vec<Entry>) -> Result<(Vec<Recorded>, bool), Mismatch> {
        let at = Timestamp::now();
        let idle = self.under_way.is_empty();
        self.state.set_clock(at);
        self.draining = self.yielding || self.node.leaving.is_cancelled();
        let mut outcomes = outcomes.into_iter();
        let mut entries = Vec::new();
        loop {
            let (leaving, undoable) = self.agent().map_or((true, false), |agent| (self.draining, agent.undoable));
            let Some(mut entry) =
                outcomes.next().or_else(|| self.state.decide(Circumstances { idle, leaving, undoable }))
            else {
                return Ok((entries, idle && (leaving || self.state.due() == Due::Nobody)));
            };
            self.state.admit(&mut entry);
            self.state.apply(&entry)?;
            // A thread with executions enqueued would otherwise keep its slot for them all.
            if matches!(entry.fact, Fact::Ended(_))
                && self.state.current().is_some_and(|next| !next.has_started())
                && self.node.slots.has_backlog()
            {
                (self.yielding, self.draining) = (true, true);
            }
            entries.push(Recorded { position: self.state.head(), at, entry });
        }
    }

    async fn append(
        &self,
        after: Position,
        entries: &[Recorded],
        haul: &Haul,
        release: bool,
    ) -> Result<Appended, Halt> {
        let due = self.state.due();
        let due = match &due {
            Due::Nobody => None,
            Due::Anyone => Some(""),
            Due::Agent(name) => Some(name.as_str()),
        };
        // While it has work, its holder keeps the time.
        let wake_at = self.state.alarm().filter(|_| due.is_none());
        let db = &self.node.db;
        let claim = &self.claim;
        let files_changed_at = self.state.files_changed_at();
        let outbox = &self.node.outbox;
        let id = CommitId::random();
        let attempt = || async move {
            #[cfg(test)]
            tests::cue(tests::Moment::BeforeCommit, &self.node, claim, entries).await?;
            let mut transaction = db.begin().await?;
            let mut conn = transaction.conn();
            conn.append_as_holder(Append { id, claim, after, entries, due, wake_at, release }).await?;
            let conflicts = haul.record(&mut conn, claim.thread, files_changed_at).await?;
            if !conflicts.is_empty() {
                return Ok(Appended::Conflicts(conflicts));
            }
            let has_webhooks = outbox.fill(&mut conn, claim, entries).await?;
            transaction.commit().await?;
            #[cfg(test)]
            tests::cue(tests::Moment::AfterCommit, &self.node, claim, entries).await?;
            if has_webhooks {
                outbox.wake();
            }
            Ok::<_, DbError>(Appended::Yes)
        };
        let appended = patiently(|| async move {
            let error = match attempt().await {
                Ok(appended) => return Ok(Some(appended)),
                Err(error) => error,
            };
            // Through a transaction, so as to see what is being committed with others.
            let mut transaction = db.begin().await?;
            let outcome = transaction.conn().outcome_of_commit(id, claim, after).await?;
            // What was read is not known to last until that group has been committed.
            transaction.commit().await?;
            match outcome {
                CommitOutcome::Committed => Ok(Some(Appended::Yes)),
                CommitOutcome::LostRace => Ok(Some(Appended::Overtaken)),
                CommitOutcome::LeaseLost => Ok(None),
                CommitOutcome::Failed => Err(error),
            }
        });
        let began = Instant::now();
        let appended = appended.await?;
        self.node.telemetry.metrics.count_commit(began.elapsed());
        appended.ok_or(Halt::LeaseLost)
    }

    async fn start_effects(&mut self) -> Result<(), ExecutionError> {
        let Some(current) = self.state.current() else { return Ok(()) };
        self.run.take_if(|(run, _)| run.execution != current.id);
        let committed = self.committed.take();
        if let Some((run, files)) = &self.run {
            run.steered.store(current.is_steered(), Ordering::Relaxed);
            if current.is_closing() {
                run.cancel.cancel();
            }
            files.advance(self.uploads_until, committed).await.map_err(|error| failure("update", &error))?;
        }
        let mut effects = self.state.effects();
        let is_call = |effect: &Effect| matches!(effect, Effect::RunCall { .. });
        // A call that has been announced must run. All else can wait for the next holder.
        effects.retain(|effect| !self.under_way.contains(effect) && (is_call(effect) || !self.draining));
        if let Some(agent) = self.agent().filter(|_| self.run.is_none() && !effects.is_empty()) {
            self.run = Some(self.open(agent.clone(), current).await?);
        }
        let Some((run, files)) = &self.run else { return Ok(()) };
        if effects.iter().any(|effect| !matches!(effect, Effect::AskModel { .. })) {
            // A call under way may have changed a file that the refresh would replace.
            let busy = self.under_way.iter().any(is_call);
            if !busy {
                files.refresh_stores().await.map_err(|error| failure("fetch", &error))?;
            }
            files.refresh_backend(busy).await.map_err(|error| failure("fetch", &error))?;
        }
        for effect in effects {
            let done = run.perform(&effect, &self.state, files);
            self.under_way.insert(effect.clone());
            self.tasks.spawn(async move { (effect, done.await) });
        }
        Ok(())
    }

    async fn open(&self, agent: Arc<Agent>, current: &Execution) -> Result<(Arc<Run>, Checkpoints), ExecutionError> {
        let definition = agent.definition.clone();
        let backend = Backend::of(&definition, Run::scope_of(&self.claim, current), self.stop.clone());
        let writable = move |at: &AgentPath| definition.mounts.get(at.as_str()).is_some_and(|mount| mount.writable);
        let run = Arc::new(Run::new(
            &self.node,
            &self.claim,
            agent,
            self.stop.child_token(),
            current,
            self.state.setup(&[]),
        )?);
        let folder = self.node.layout.thread(&self.claim.folder);
        let topology = run.topology.clone();
        let vault = Vault::new(&self.node, self.claim.thread, Some(self.stop.clone()));
        let until = self.state.files_changed_at();
        let churn = Churn::new(&self.node, self.claim.thread);
        let files = Checkpoints::open(&self.blocking, move || {
            Workspace::open(&folder, &topology, writable, (vault, churn), backend, until)
        })
        .await;
        Ok((run, files.map_err(|error| failure("restore", &error))?))
    }

    /// Until an effect ends, someone else appends or time is up. Gives the outcomes of all effects that have ended.
    async fn wait(&mut self) -> Result<Outcomes, Halt> {
        let mut ended = tokio::select! {
            biased;
            () = self.feed.passes(self.state.head()) => None,
            Some(ended) = self.tasks.join_next() => Some(ended),
            () = ring(self.state.alarm()) => return Ok(Outcomes::default()),
        };
        if ended.is_none() {
            let before = self.state.head();
            self.catch_up().await?;
            if self.state.head() == before {
                return Err(Halt::LeaseLost);
            }
        }
        let mut done = Done::default();
        // Effects catch their own panics and nothing aborts them, so a task fails only as the process exits.
        while let Some(Ok((effect, more))) = ended.take().or_else(|| self.tasks.try_join_next()) {
            self.under_way.remove(&effect);
            done.merge(more);
        }
        let unsaved = || vec!["What this call changed in the thread's files could not be saved.".into()];
        let Some((_, files)) = &self.run else {
            // These were under way as the execution was aborted.
            let mut outcomes = Outcomes { writers: done.writers, ..done.entries.into() };
            if !outcomes.writers.is_empty() {
                outcomes.tell(ToolErrorCode::IoError, unsaved());
            }
            return Ok(outcomes);
        };
        let mut outcomes = Outcomes::default();
        let Err(error) = files.gather(done, &self.state, &mut outcomes).await else { return Ok(outcomes) };
        outcomes.tell(ToolErrorCode::IoError, unsaved());
        Ok(self.abort(failure("save", &error), outcomes))
    }

    /// Ends the execution. Its workspace cannot be trusted any more, and the next one restores it.
    fn abort(&mut self, error: ExecutionError, mut outcomes: Outcomes) -> Outcomes {
        if let Some((run, _)) = self.run.take() {
            run.cancel.cancel();
        }
        outcomes.entries.extend(self.state.current().map(|current| Entry::main(current.id, Fact::Aborted { error })));
        outcomes
    }
}

async fn ring(alarm: Option<Timestamp>) {
    let Some(alarm) = alarm else { return std::future::pending().await };
    let left = u64::try_from(alarm.0.saturating_sub(Timestamp::now().0)).unwrap_or_default();
    tokio::time::sleep(Duration::from_millis(left)).await;
}

/// Says what happened, but none of what was said.
fn log(recorded: &Recorded) {
    let execution_id = recorded.entry.execution.map(tracing::field::display);
    match &recorded.entry.fact {
        Fact::Started { .. } => info!(execution_id, "execution started"),
        Fact::Recovered { .. } => info!(execution_id, "execution taken over"),
        Fact::Paused { pending, .. } => info!(execution_id, pending = pending.len(), "execution interrupted"),
        Fact::Decided { decisions, expired: true, .. } => {
            info!(execution_id, calls = decisions.len(), "approval expired")
        }
        Fact::Ended(Outcome::Completed { .. }) => info!(execution_id, "execution completed"),
        Fact::Ended(Outcome::Cancelled {}) => info!(execution_id, "execution cancelled"),
        Fact::Ended(Outcome::Failed { error }) => {
            warn!(execution_id, code = ?error.code, error = ?error.message, "execution failed");
        }
        Fact::ModelFailed { message, retry: Some(retry), .. } => {
            warn!(execution_id, error = ?message, delay_ms = retry.delay_ms, "asking the model again")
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
