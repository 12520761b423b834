//! Starts a run: with new input or without, at the thread's head or from an earlier checkpoint.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::cancel::{cancel_before_rewind, thread_busy};
use crate::api::langgraph::history::{NextAgentAction, ThreadStateReader};
use crate::api::langgraph::input::{GraphInput, engine_messages};
use crate::core::protocol::{
    ExecutionRun, JournalPosition, Metadata, OnBusy, Owner, RequestError, Role, StartRequest, TextOr, ThreadId,
    check_metadata_size,
};
use crate::engine::Engine;
use crate::engine::commands::{CheckStart, DeleteRuns, EarlierPausePolicy, Start, StartOptions};
use crate::engine::queries::{RunRecord, ThreadPosition};

/// What a new run does about the runs of its thread that are pending or running.
///
/// A pause counts as such a run only if the new run's client cannot have seen the pause. New input drops any other pause.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum MultitaskStrategy {
    Reject,
    #[default]
    Enqueue,
    Interrupt,
    /// Cancels those runs, and takes the thread back to its state before them.
    Rollback,
}

impl MultitaskStrategy {
    pub fn on_busy(self) -> OnBusy {
        match self {
            Self::Reject => OnBusy::Reject,
            Self::Enqueue => OnBusy::Enqueue,
            Self::Interrupt | Self::Rollback => OnBusy::Interrupt,
        }
    }
}

/// A run that a client wants started.
pub struct NewRun {
    pub thread_id: ThreadId,
    /// Whether the thread is made if it does not exist.
    pub creates_thread: bool,
    /// Whether the thread is deleted after the run.
    pub temporary_thread: bool,
    /// These fields are added to the thread's metadata.
    pub thread_metadata: Metadata,
    pub agent: String,
    /// The input may be empty, and may repeat messages of any role that the thread already has.
    pub input: GraphInput,
    pub context: Option<Metadata>,
    pub metadata: Metadata,
    pub webhook: Option<String>,
    /// The checkpoint to go on from. Naming the thread's last checkpoint is the same as naming none.
    pub checkpoint: Option<String>,
    pub multitask: MultitaskStrategy,
    pub labels: Metadata,
    pub max_replies: Option<u64>,
}

/// Where in an existing thread a new run begins.
#[derive(Default)]
struct RunStartingPoint {
    rewind_to: Option<ThreadPosition>,
    /// The unfinished runs that the `rollback` strategy undoes.
    rolled_back: Vec<RunRecord>,
    /// Whether the conversation there ends in something that the agent can answer without new input.
    awaits_answer: bool,
}

/// Starts a run. Without new input, the agent goes on from the conversation as it is.
///
/// A request that is refused changes nothing, unless it loses a race after it has cancelled what was in its way.
pub async fn start_run(engine: &Engine, owner: &Owner, mut run: NewRun) -> Result<ExecutionRun, RequestError> {
    check_metadata_size("metadata", &run.labels)?;
    let thread = if run.creates_thread && run.checkpoint.is_none() {
        engine.threads().head(owner, &run.thread_id).await?
    } else {
        Some(engine.threads().locate(owner, &run.thread_id, None).await?)
    };
    let may_rewind = run.checkpoint.is_some() || run.multitask == MultitaskStrategy::Rollback;
    let is_all_new = !run.input.messages.is_empty() && run.input.messages.iter().all(|message| message.id.is_none());
    // The usual run only adds new messages at the head, and so needs nothing from the thread's history.
    let start = if thread.is_some() && (may_rewind || !is_all_new) {
        find_starting_point(engine, owner, &mut run).await?
    } else {
        RunStartingPoint::default()
    };
    if run.input.messages.is_empty() && !start.awaits_answer {
        return Err(RequestError::invalid(
            "input has no new message, and the conversation has nothing to answer there",
        ));
    }

    let on_busy = run.multitask.on_busy();
    let request = StartRequest {
        agent: Some(run.agent),
        thread_id: Some(run.thread_id.clone()),
        files: Some(run.input.files),
        context: run.context,
        metadata: Some(run.metadata),
        on_busy: Some(on_busy),
        webhook: run.webhook,
        ..StartRequest::new(TextOr::Other(engine_messages(run.input.messages)?))
    };
    if let Some(target) = start.rewind_to {
        // Nothing may be cancelled for a request that will be refused.
        engine.execute(CheckStart { owner: owner.clone(), request: request.clone(), allow_empty_input: true }).await?;
        cancel_before_rewind(engine, owner, &run.thread_id, target, on_busy == OnBusy::Interrupt).await?;
    }
    // A client that sends a request again may find that its first request is queued, or is still being committed.
    let expect_new_messages = if may_rewind || is_all_new {
        None
    } else {
        Some(engine.conversations().known_messages(owner, &run.thread_id).await?)
    };
    let seen_checkpoint = run.checkpoint.as_deref().and_then(JournalPosition::from_checkpoint_id);
    let options = StartOptions {
        allow_empty_input: true,
        expect_new_messages,
        rewind_to: start.rewind_to,
        pauses_ahead: EarlierPausePolicy::CancelIfSeen { checkpoint: seen_checkpoint },
        labels: run.labels,
        temporary_thread: run.temporary_thread,
        thread_metadata: run.thread_metadata,
        max_replies: run.max_replies,
        ..StartOptions::default()
    };
    let execution = engine.execute(Start { owner: owner.clone(), request, options }).await?.execution;
    if !start.rolled_back.is_empty() {
        engine.execute(DeleteRuns(start.rolled_back)).await?;
    }
    // An execution's first run has the execution's id.
    Ok(engine.runs().get(owner, execution.0).await?.into_run())
}

/// Works out where the run begins, and removes from its input the messages that the conversation has at that point.
async fn find_starting_point(
    engine: &Engine,
    owner: &Owner,
    run: &mut NewRun,
) -> Result<RunStartingPoint, RequestError> {
    let id = &run.thread_id;
    // The runs are read before the history, so that the history holds everything that came before them.
    let rolled_back = if run.multitask == MultitaskStrategy::Rollback {
        engine.runs().unfinished(owner, Some(id)).await?
    } else {
        Vec::new()
    };
    let head = engine.threads().locate(owner, id, None).await?;
    let reader = ThreadStateReader::load(engine, owner, id, head).await?;
    let history = &reader.history.main;
    let last_step = history.head().position;

    let mut target = None;
    if let Some(checkpoint) = &run.checkpoint {
        let named = engine.threads().locate(owner, id, Some(checkpoint)).await?;
        target = Some(history.step_at(named.position()).position).filter(|position| *position != last_step);
    }
    if target.is_none()
        && let Some(first) = rolled_back.first()
    {
        // A run that has taken no step may still take some before it is cancelled.
        target = history.position_before_run(first.run().execution, first.began_at()).or(Some(last_step));
    }

    let step = history.step_at(target.unwrap_or(last_step));
    let messages = history.messages_at(step);
    let known_ids: HashSet<_> = messages.iter().map(|message| message.id.as_str()).collect();
    run.input.messages.retain(|message| message.id.as_deref().is_none_or(|id| !known_ids.contains(id)));
    if run.input.messages.is_empty() && target.is_none() && step.next != NextAgentAction::Nothing {
        let why = if step.interrupts.is_empty() {
            "a run without new input needs it to be at rest"
        } else {
            "it waits for decisions, so resume it or send new input"
        };
        return Err(thread_busy(id, why));
    }
    let awaits_answer = messages.last().is_some_and(|last| last.role != Role::Assistant || !last.tool_calls.is_empty());
    Ok(RunStartingPoint { rewind_to: target.map(|position| head.at(position)), rolled_back, awaits_answer })
}
