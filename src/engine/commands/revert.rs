//! Takes back the file changes of one step, and keeps those of later steps. The conversation stays as it is.

use super::context::{NewJournalEntries, refuse};
use super::{Command, CommandContext};
use crate::core::journal::{JournalEntry, JournalFact, JournalLineage, JournalRange, RevertedStep};
use crate::core::machine::{DueWork, OpenToolCall};
use crate::core::protocol::{CheckpointKind, ErrorCode, JournalPosition, Owner, RequestError, RevertOutcome, ThreadId};
use crate::db::{DbConnection, ThreadKey, ThreadRow};
use crate::engine::owner_files::revert::{PreparedRevert, RevertSource, prepare_revert};
use crate::engine::owner_files::steps::{ThreadStep, describe_steps};
use crate::engine::owner_files::view::OwnerFileView;
use crate::engine::queries::no_such_thread;
use crate::engine::replay::replay;

/// A revert starts again if an upload has come between its reading and its writing.
const MAX_TRIES: usize = 20;
/// The most paths in each list of the answer.
const MAX_LISTED_PATHS: usize = 1000;
/// The most paths that the journal keeps for telling the model.
const MAX_TOLD_PATHS: usize = 20;

/// Takes back all of a step's changes or none, as one new checkpoint. The thread must have no unfinished execution.
pub struct Revert {
    pub owner: Owner,
    pub thread_id: ThreadId,
    pub checkpoint_id: String,
}

impl Command for Revert {
    type Output = RevertOutcome;

    async fn execute(self, context: &CommandContext) -> Result<RevertOutcome, RequestError> {
        let Self { owner, thread_id, checkpoint_id } = self;
        let threads = &context.queries.threads;
        let past = threads.row_at(&owner, &thread_id, Some(&checkpoint_id)).await?;
        let step = find_step(context, past.key, past.head).await?;
        let source = find_source(context, past.key, &step).await?;
        for _ in 0..MAX_TRIES {
            let now = threads.row(&owner, &thread_id).await?;
            if now.key != past.key {
                return Err(no_such_thread(&thread_id));
            }
            let prepared = prepare(context, &owner, &now, past.head, source.clone()).await?;
            let Some(root) = &prepared.root else {
                let latest = context.db.read().await?.conn().last_checkpoint(now.key, now.head).await?;
                return Ok(outcome(prepared, latest));
            };
            let _reservation = context.user_quota.admit(owner.as_str(), root.stored_bytes()).await?;

            let mut transaction = context.db.begin().await?;
            let mut conn = transaction.conn();
            match conn.lock_thread(&owner, &thread_id).await?.filter(|locked| locked.key == now.key) {
                None => return refuse(transaction, no_such_thread(&thread_id)).await,
                // An execution begins with an entry, so the thread is still idle if it has no new one.
                Some(locked) if locked.head != now.head => {
                    transaction.commit().await?;
                    continue;
                }
                Some(_) => {}
            }
            let reverted = RevertedStep {
                step: past.head,
                tool: step.call.as_ref().map(|call| call.name.clone()),
                paths: prepared.paths.iter().take(MAX_TOLD_PATHS).cloned().collect(),
                path_count: prepared.paths.len(),
            };
            let facts = [JournalFact::Reverted(reverted), JournalFact::FilesChanged {}];
            let position = now.head.plus(facts.len());
            root.record(&mut conn, now.key, position).await?;
            let entries = facts.map(JournalEntry::without_execution).into();
            let entries = NewJournalEntries { thread: now.key, head: now.head, entries, due: DueWork::Nothing };
            context.commit(transaction, entries).await?;
            return Ok(outcome(prepared, position));
        }
        Err(RequestError::new(ErrorCode::ThreadBusy, format!("thread {thread_id} keeps changing; try again")))
    }
}

async fn find_step(
    context: &CommandContext,
    thread: ThreadKey,
    position: JournalPosition,
) -> Result<ThreadStep, RequestError> {
    let mut reader = context.db.read().await?;
    let mut conn = reader.conn();
    let previous = conn.last_checkpoint(thread, position.previous()).await?;
    let checkpoints = conn.checkpoints(thread, JournalRange { after: previous, until: position }, 1).await?;
    describe_steps(&mut conn, thread, previous, checkpoints).await?.pop().ok_or_else(|| changed_nothing(position))
}

/// Refuses a step that has no changes of its own.
async fn find_source(
    context: &CommandContext,
    thread: ThreadKey,
    step: &ThreadStep,
) -> Result<RevertSource, RequestError> {
    let position = step.checkpoint.position;
    if step.checkpoint.kind == CheckpointKind::Rewind {
        let id = position.checkpoint_id();
        return Err(RequestError::invalid(format!("checkpoint {id} is a rewind; rewind again to undo it")));
    }
    let mut only_paths = None;
    if step.checkpoint.execution.is_some() {
        let recorded = context.db.read().await?.conn().entry(thread, position).await?;
        let entry = recorded.ok_or_else(|| RequestError::not_found("the thread has been deleted"))?.entry;
        if let JournalFact::Started { request, .. } = entry.fact {
            let request = context.db.read().await?.conn().execution_request(thread, request).await?;
            only_paths = Some(request.iter().flat_map(|request| request.files.keys().cloned()).collect());
        } else {
            refuse_overlap(context, thread, step, &entry).await?;
        }
    }
    let first_change = step.first_change.ok_or_else(|| changed_nothing(position))?;
    Ok(RevertSource { before: first_change.previous(), only_paths })
}

/// Files are recorded for the whole workspace at once. So where calls overlapped, a step may hold another call's work, and
/// part of its own may be in another step.
async fn refuse_overlap(
    context: &CommandContext,
    thread: ThreadKey,
    step: &ThreadStep,
    entry: &JournalEntry,
) -> Result<(), RequestError> {
    let position = step.checkpoint.position;
    let state = replay(&context.db, thread, position.previous()).await?;
    let own_call = step.call.as_ref().and_then(|call| state.open_call(entry.frame, &call.call_id));
    let is_another = |call: &&OpenToolCall| own_call.is_none_or(|own| own.id != call.id);
    let other_call = state.writing_calls().find(is_another).filter(|_| step.first_change.is_some());
    let other = match other_call {
        Some(call) => format!("the call {} of {}", call.id, call.name),
        None if own_call.is_some_and(|call| call.has_overlapped) => "another subagent's call".into(),
        None => return Ok(()),
    };
    Err(RequestError::invalid(format!(
        "the step at checkpoint {} ran beside {other}, and their changes to files cannot be told apart; rewind to before \
         both, or change the files through the files API",
        position.checkpoint_id()
    )))
}

/// Works out the revert of the step at `position` for the thread as it is `now`.
async fn prepare(
    context: &CommandContext,
    owner: &Owner,
    now: &ThreadRow,
    position: JournalPosition,
    source: RevertSource,
) -> Result<PreparedRevert, RequestError> {
    let mut reader = context.db.read().await?;
    if !is_still_in_effect(&mut reader.conn(), now, position).await? {
        return Ok(PreparedRevert::default());
    }
    drop(reader);
    let head = now.head;
    let work = move |view: &mut OwnerFileView| prepare_revert(view, &source, head);
    let prepared = context.files.with_files(owner, ThreadRow { head: position, ..now.clone() }, work).await?;
    if prepared.step_has_changes { Ok(prepared) } else { Err(changed_nothing(position)) }
}

/// Returns false if the step has been taken back. Merging it again could take back a later step that made the same change.
/// Refuses a busy thread, and a step that a rewind has left.
async fn is_still_in_effect(
    conn: &mut DbConnection<'_>,
    thread: &ThreadRow,
    position: JournalPosition,
) -> Result<bool, RequestError> {
    if let Some(active) = conn.unfinished_executions(thread.key).await?.first() {
        let detail =
            format!("thread {} is busy with execution {}; let it end, or cancel it", thread.thread.id, active.id);
        return Err(RequestError::new(ErrorCode::ThreadBusy, detail));
    }
    let lineage = JournalLineage::of(thread.head, &conn.rewinds(thread.key).await?);
    if !lineage.contains(position) {
        return Err(RequestError::invalid(format!(
            "checkpoint {} was abandoned by a rewind, so the thread's files no longer have its changes",
            position.checkpoint_id()
        )));
    }
    Ok(!conn.reverted_steps(thread.key, &lineage, position).await?.contains(&position))
}

fn changed_nothing(position: JournalPosition) -> RequestError {
    RequestError::invalid(format!(
        "the step at checkpoint {} changed no files of the thread's own, and host and store mounts have no checkpoints; \
         choose a checkpoint that has `changed_files`",
        position.checkpoint_id()
    ))
}

fn outcome(prepared: PreparedRevert, checkpoint: JournalPosition) -> RevertOutcome {
    let PreparedRevert { mut paths, mut skipped_paths, unchanged_mounts, .. } = prepared;
    let more_paths = paths.len().checked_sub(MAX_LISTED_PATHS).filter(|more| *more > 0);
    paths.truncate(MAX_LISTED_PATHS);
    skipped_paths.truncate(MAX_LISTED_PATHS);
    RevertOutcome { checkpoint_id: checkpoint.checkpoint_id(), paths, more_paths, skipped_paths, unchanged_mounts }
}
