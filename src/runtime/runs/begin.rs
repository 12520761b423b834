//! Beginning a run: with input, from an earlier checkpoint, with decisions, or to give up a pause.

use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;

use super::chronicle::Next;
use crate::core::journal::{Change, Entry, Fact};
use crate::core::protocol::{
    Decision, Error, ErrorCode, ExecutionId, ExecutionStatus, Interrupt, Metadata, Owner, Position, Role, Run, ThreadId,
};
use crate::db::{Conn, RunNote, ThreadKey, ThreadRow, Unfinished};
use crate::runtime::body::typed;
use crate::runtime::executions::Riders;
use crate::runtime::known::Resent;
use crate::runtime::{Runtime, StartRequest, input, users};

/// What a run does about those of its thread that are pending or running. A pause is among them only if the run's
/// client cannot have seen it. Any other is dropped by new input.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Multitask {
    Reject,
    #[default]
    Enqueue,
    Interrupt,
    /// Cancels them, and takes the thread back to before them.
    Rollback,
}

pub struct NewRun {
    pub thread_id: ThreadId,
    /// Whether to make the thread where there is none.
    pub creates: bool,
    /// The fields of a [`StartRequest`] but for `thread_id` and `on_busy`. `input` is a list, which may be empty, and
    /// may hold messages of any role that the thread has already.
    pub request: Metadata,
    /// Where to go on from. The thread's last checkpoint is the same as none.
    pub checkpoint: Option<String>,
    pub multitask: Multitask,
    /// Added to the thread's.
    pub thread_metadata: Metadata,
    pub note: RunNote,
}

/// What is committed with the request of a run.
pub(in crate::runtime) struct RunStart {
    pub note: RunNote,
    thread_metadata: Metadata,
    /// The head that it was worked out at, the entry, and what takes the files back.
    rewind: Option<(Position, Entry, Vec<Change>)>,
    /// Whether a client asks for it now. A schedule's firing has seen no pause, and so drops none.
    has_client: bool,
    /// The checkpoint that its client says it stands at.
    seen: Option<Position>,
    /// Whether an execution ahead of it is cancelled if that pauses later. [`Self::prepare`] works it out.
    pub drops_later_pauses: bool,
}

impl RunStart {
    /// For a schedule's firing, which goes on from where the thread stands.
    pub fn scheduled(note: RunNote, thread_metadata: Metadata) -> Self {
        Self { note, thread_metadata, rewind: None, has_client: false, seen: None, drops_later_pauses: false }
    }

    /// With the thread locked. Gives the entries that come first, and takes a pause that they cancel off `before`.
    pub async fn prepare(
        &mut self,
        conn: &mut Conn<'_>,
        (owner, thread): (&Owner, &mut ThreadRow),
        before: &mut [Unfinished],
    ) -> Result<Vec<Entry>, Error> {
        let labelled = &mut thread.thread.metadata;
        if self.thread_metadata.iter().any(|(name, value)| labelled.get(name) != Some(value)) {
            labelled.append(&mut self.thread_metadata);
            conn.update_thread(thread).await?;
        }
        if let Some((head, entry, changes)) = self.rewind.take() {
            if head != thread.head || !before.is_empty() {
                return Err(busy(&thread.thread.id, "it changed while it was being taken back; try again"));
            }
            conn.insert_changes(thread.key, head.plus(1), &changes).await?;
            return Ok(vec![entry]);
        }
        let Some(active) = before.first_mut().filter(|_| self.has_client) else { return Ok(Vec::new()) };
        let followed = followed_as_runs(conn, thread.key).await?;
        let mut entries = Vec::new();
        if let Some(row) = conn.execution(owner, active.id).await?
            && row.execution.status == ExecutionStatus::Interrupted
            && (followed.contains(&active.id) || self.seen.is_some_and(|seen| seen >= row.changed_at))
        {
            active.cancelling = true;
            entries.push(Entry::main(active.id, Fact::CancelRequested {}));
        }
        self.drops_later_pauses = before.iter().all(|ahead| ahead.cancelling || followed.contains(&ahead.id));
        Ok(entries)
    }
}

/// The thread's recent executions that were last started or resumed by a client of runs. Such a client is shown their
/// pauses, and need not know of any other.
async fn followed_as_runs(conn: &mut Conn<'_>, thread: ThreadKey) -> Result<Vec<ExecutionId>, Error> {
    /// Twice as many as a thread can have unfinished executions.
    const RECENT_RUNS: i64 = 200;

    let mut met = HashSet::new();
    let newest_first = conn.runs(thread, None, (0, RECENT_RUNS)).await?.into_iter().map(|row| row.run);
    // Only a client of runs gives a run labels.
    Ok(newest_first
        .filter(|run| met.insert(run.execution.0) && !run.labels.is_empty())
        .map(|run| run.execution)
        .collect())
}

pub(super) fn busy(thread: &ThreadId, why: &str) -> Error {
    Error::new(ErrorCode::ThreadBusy, format!("thread {thread} is busy: {why}"))
}

fn check_note(note: &RunNote) -> Result<(), Error> {
    input::check_size("metadata", &note.labels)
}

impl Runtime {
    /// Without new input, the agent goes on from the conversation as it is. A request that is refused changes nothing,
    /// unless it lost a race after it had cancelled what was in its way.
    pub async fn start_run(&self, owner: &Owner, new: NewRun) -> Result<Run, Error> {
        let NewRun { thread_id: id, creates, mut request, checkpoint, multitask, thread_metadata, note } = new;
        check_note(&note)?;
        let row = match self.thread_row(owner, &id).await {
            Err(error) if error.code == ErrorCode::NotFound && creates && checkpoint.is_none() => None,
            row => Some(row?),
        };
        let Some(Value::Array(given)) = request.get_mut("input") else {
            return Err(Error::invalid("input must be a list of messages"));
        };
        let is_plain = checkpoint.is_none() && multitask != Multitask::Rollback;
        let is_fresh = !given.is_empty() && given.iter().all(|message| message["id"].is_null());
        let mut target = None;
        let mut undone = Vec::new();
        let mut can_go_on = false;
        if let Some(row) = row.as_ref().filter(|_| !(is_plain && is_fresh)) {
            // Before the journal is read, so that all which came before these runs is in it.
            if multitask == Multitask::Rollback {
                undone = self.moving_runs(owner, Some(row.key)).await?;
            }
            let past = self.past(&self.thread_row(owner, &id).await?).await?;
            let trail = &past.chronicle.main;
            let at = self.thread_at(owner, &id, checkpoint.as_deref()).await?.head;
            target = Some(trail.at(at).position).filter(|at| *at != trail.head().position);
            if let Some(first) = undone.first() {
                // One that has taken no step may still take some before it is cancelled.
                target = target.or(trail.before(first.run.execution, first.began_at)).or(Some(trail.head().position));
            }
            let step = target.map_or(trail.head(), |at| trail.at(at));
            let messages = trail.messages(step);
            let known: HashSet<_> = messages.iter().map(|message| message.id.as_str()).collect();
            given.retain(|message| !message["id"].as_str().is_some_and(|id| known.contains(id)));
            if given.is_empty() && target.is_none() && step.next != Next::Nothing {
                return Err(match step.interrupts.is_empty() {
                    true => busy(&id, "a run without new input needs it to be at rest"),
                    false => busy(&id, "it waits for decisions, so resume it or send new input"),
                });
            }
            can_go_on = messages.last().is_some_and(|last| last.role != Role::Assistant || !last.tool_calls.is_empty());
        }
        if given.is_empty() && !can_go_on {
            return Err(Error::invalid("input has no new message, and the conversation has nothing to answer there"));
        }

        let on_busy = match multitask {
            Multitask::Reject => "reject",
            Multitask::Enqueue => "enqueue",
            Multitask::Interrupt | Multitask::Rollback => "interrupt",
        };
        request.extend([("thread_id".into(), id.as_str().into()), ("on_busy".into(), on_busy.into())]);
        let request: StartRequest = typed(request)?;
        let checked = self.check_run(owner, request, row.as_ref()).await?;

        let mut rewind = None;
        if let Some((row, target)) = row.zip(target) {
            self.clear(owner, &row, matches!(multitask, Multitask::Interrupt | Multitask::Rollback)).await?;
            rewind = Some(self.way_back(owner, ThreadRow { head: target, ..row }).await?);
        }
        // A client that sends a request again may find its first one queued, or still being admitted.
        let mut resent = None;
        if is_plain && !is_fresh {
            resent = Some(Resent { known: self.known(owner, &id).await?, again: false, client: None });
        }
        let seen = checkpoint.as_deref().and_then(Position::of_checkpoint);
        let run = RunStart { note, thread_metadata, rewind, has_client: true, seen, drops_later_pauses: false };
        let execution = self.admit_run(owner.clone(), checked, run, resent).await?;
        self.forget_runs(&undone).await?;
        self.run(owner, execution.0).await
    }

    /// Waits until the thread has no unfinished execution. It cancels a run's pause, and the rest only by `force`.
    pub(super) async fn clear(&self, owner: &Owner, row: &ThreadRow, force: bool) -> Result<(), Error> {
        let unfinished = self.node.db.read().await?.conn().unfinished(row.key).await?;
        for Unfinished { id, .. } in unfinished.iter().filter(|unfinished| !force && !unfinished.cancelling) {
            if self.execution_row(owner, *id).await?.execution.status.is_moving() {
                return Err(busy(&row.thread.id, "cancel its run before going back to an earlier checkpoint"));
            }
            if !followed_as_runs(&mut self.node.db.read().await?.conn(), row.key).await?.contains(id) {
                return Err(busy(&row.thread.id, "it was paused through another API; answer or cancel that first"));
            }
        }
        // The last first, so that none starts as the one before it ends.
        for Unfinished { id, .. } in unfinished.iter().rev() {
            self.cancel(owner.clone(), *id).await?;
        }
        for Unfinished { id, .. } in unfinished {
            self.await_cancel(owner, id).await?;
        }
        Ok(())
    }

    /// The thread's paused execution, with its interrupts. A checkpoint must be that of the pause, or a later one.
    pub async fn pause(
        &self,
        owner: &Owner,
        thread: &ThreadId,
        checkpoint: Option<&str>,
    ) -> Result<(ExecutionId, Vec<Interrupt>), Error> {
        let row = self.thread_at(owner, thread, checkpoint).await?;
        let not_paused = |why: &str| Error::new(ErrorCode::NotInterrupted, format!("thread {thread} {why}"));
        let active = self.node.db.read().await?.conn().unfinished(row.key).await?.first().copied();
        let active = self.execution_row(owner, active.ok_or_else(|| not_paused("is not paused"))?.id).await?;
        match active.execution.status {
            ExecutionStatus::Interrupted if checkpoint.is_none() || row.head >= active.changed_at => {
                Ok((active.execution.id, active.execution.interrupts))
            }
            ExecutionStatus::Interrupted => Err(not_paused("has paused anew since that checkpoint")),
            _ => Err(not_paused("is not paused")),
        }
    }

    /// `decisions` go with the ids of the interrupts. `context` may only repeat the execution's.
    pub async fn resume_run(
        &self,
        owner: &Owner,
        execution: ExecutionId,
        decisions: impl IntoIterator<Item = (String, Decision)>,
        (context, note): (Metadata, RunNote),
        webhook: Option<String>,
    ) -> Result<Run, Error> {
        check_note(&note)?;
        let thread = self.execution_row(owner, execution).await?.execution.thread_id;
        let fixed = users::stamp(owner, self.thread_row(owner, &thread).await?.context);
        let differs = |(name, value): &(String, Value)| fixed.get(name).is_some_and(|it| it != value);
        if let Some((name, _)) = users::stamp(owner, context).into_iter().find(differs) {
            return Err(Error::invalid(format!("context.{name:.100} cannot change as an execution is resumed")));
        }
        let decisions = decisions.into_iter().collect();
        let riders = Riders { from_client: None, webhook };
        let id =
            Run::later_id(execution, self.decide(owner.clone(), execution, decisions, riders).await?.watch.upcoming());
        let mut transaction = self.node.db.begin().await?;
        transaction.conn().label_run(id, &note.labels).await?;
        transaction.commit().await?;
        self.run(owner, id).await
    }

    /// Cancels a paused execution, as a run of its own.
    pub async fn abandon_pause(
        &self,
        owner: &Owner,
        execution: ExecutionId,
        note: RunNote,
        webhook: Option<String>,
    ) -> Result<Run, Error> {
        check_note(&note)?;
        let caller = owner.clone();
        let abandon = |this: Self| async move {
            let mut transaction = this.node.db.begin().await?;
            let row = transaction.conn().lock_execution(&caller, execution).await?;
            let row = row.filter(|row| row.execution.status == ExecutionStatus::Interrupted).ok_or_else(|| {
                Error::new(ErrorCode::NotInterrupted, format!("execution {execution} is no longer paused"))
            })?;
            this.name_webhook(&mut transaction.conn(), &row.execution, webhook).await?;
            let id = Run::later_id(execution, row.head.plus(1));
            transaction.conn().create_run((row.thread, row.head.plus(1)), (id, execution), &note).await?;
            let cancel = vec![Entry::main(execution, Fact::CancelRequested {})];
            this.submit(transaction, (row.thread, row.head), cancel, Some("")).await.map(|_| id)
        };
        self.run(owner, self.detached(abandon).await?).await
    }

    /// Of settings that may be meant for others too, those that the agent can take as context.
    pub fn context_among(&self, agent: &str, mut settings: Metadata) -> Result<Metadata, Error> {
        if let Some(schema) = &self.served(agent)?.definition.context_schema {
            settings.retain(|name, _| schema.has(name));
        }
        Ok(settings)
    }
}
