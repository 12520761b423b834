//! Pairs the entry that ends a piece of work with the entry that began it, whichever node wrote that entry.
//!
//! [`OpenTracedWork`] is stored in state snapshots, whose version includes a digest of this file. So every type that it
//! holds must be defined here.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::core::journal::{ExecutionOutcome, JournalFact, RecordedEntry, TimestampAsMillis, map_as_pairs};
use crate::core::protocol::{ExecutionId, FrameId, ModelCall, Timestamp, ToolErrorCode, ToolResult};

/// The most milestones that one execution's trace has. Later milestones are left out.
const MAX_MILESTONES: usize = 128;
/// The error code of work that a cancel stopped.
pub(super) const CANCELLED: &str = "cancelled";

/// An agent's run, a model call or a tool call that has ended.
pub(super) struct FinishedTracedWork<'a> {
    pub execution: ExecutionId,
    /// Identifies the work within its execution. This is an agent's frame id, or a position in the journal for a call.
    pub id: i64,
    /// The id of the work that this work is part of. The main agent's run has no parent.
    pub parent_id: Option<i64>,
    pub began: Timestamp,
    pub ended: Timestamp,
    pub error_code: Option<&'static str>,
    pub kind: TracedWorkKind<'a>,
}

/// The kind of a piece of work, with the details that only this kind has.
pub(super) enum TracedWorkKind<'a> {
    Agent(TracedAgent),
    Model(&'a ModelCall),
    Tool { name: &'a str, call_id: &'a str, ran: bool },
}

/// What is gathered about the main agent or a subagent while it runs.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct TracedAgent {
    pub name: String,
    /// The last model that the agent asked.
    pub model: Option<String>,
    pub milestones: Vec<TraceMilestone>,
    #[serde(with = "TimestampAsMillis")]
    began: Timestamp,
}

/// A pause, a resume or a takeover. Each becomes an event of the execution's span.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct TraceMilestone {
    pub name: String,
    #[serde(with = "TimestampAsMillis")]
    pub at: Timestamp,
}

/// A tool call that has started.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct TracedToolCall {
    work_id: i64,
    #[serde(with = "TimestampAsMillis")]
    began: Timestamp,
    /// The frame of the subagent that the call began.
    child: Option<FrameId>,
}

/// The agents and tool calls of one thread that have begun and not ended.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct OpenTracedWork {
    #[serde(with = "map_as_pairs")]
    agents: HashMap<(ExecutionId, FrameId), TracedAgent>,
    /// The tool calls, by call id.
    calls: HashMap<String, TracedToolCall>,
}

impl OpenTracedWork {
    /// Applies an entry of an execution, and returns the work that the entry ends.
    pub(super) fn apply<'a>(
        &mut self,
        execution: ExecutionId,
        recorded: &'a RecordedEntry,
    ) -> Vec<FinishedTracedWork<'a>> {
        let RecordedEntry { position, at, ref entry } = *recorded;
        match &entry.fact {
            JournalFact::Requested(request) => self.begin_agent(execution, entry.frame, &request.agent, at),
            JournalFact::Paused { .. } => self.add_milestone(execution, "holdfast.interrupted", at),
            JournalFact::Decided { .. } => self.add_milestone(execution, "holdfast.resumed", at),
            JournalFact::Recovered { .. } => self.add_milestone(execution, "holdfast.taken_over", at),
            JournalFact::CallStarted { call_id, .. } => {
                self.calls.insert(call_id.clone(), TracedToolCall { work_id: position.0, began: at, child: None });
            }
            JournalFact::Delegated { call_id, agent, .. } => {
                let child = FrameId(position.0);
                if let Some(call) = self.calls.get_mut(call_id) {
                    call.child = Some(child);
                }
                self.begin_agent(execution, child, agent.last().map_or("", String::as_str), at);
            }
            JournalFact::CallFinished { result } => return self.finish_tool_call(execution, recorded, result),
            JournalFact::Ended(outcome) => {
                let error_code = match outcome {
                    ExecutionOutcome::Completed { .. } => None,
                    ExecutionOutcome::Failed { error } => Some(error.code.into()),
                    ExecutionOutcome::Cancelled {} => Some(CANCELLED),
                };
                return Vec::from_iter(self.finish_agent(execution, entry.frame, at, error_code));
            }
            JournalFact::ModelReplied { call, .. }
            | JournalFact::ModelCut { call }
            | JournalFact::Compacted { call, .. } => {
                return vec![self.finish_model_call(execution, recorded, call, None)];
            }
            JournalFact::ModelFailed { call: Some(call), .. } => {
                return vec![self.finish_model_call(execution, recorded, call, Some("model_error"))];
            }
            JournalFact::ModelStopped { call, .. } => {
                return vec![self.finish_model_call(execution, recorded, call, Some(CANCELLED))];
            }
            JournalFact::ModelFailed { call: None, .. }
            | JournalFact::ClientDeclared(_)
            | JournalFact::Started { .. }
            | JournalFact::Steered { .. }
            | JournalFact::InputTaken { .. }
            | JournalFact::LoopDetected { .. }
            | JournalFact::CheckPassed {}
            | JournalFact::Staging(_)
            | JournalFact::ChangesReturned { .. }
            | JournalFact::CheckFailed { .. }
            | JournalFact::PreviewOutdated { .. }
            | JournalFact::CallStopped { .. }
            | JournalFact::UserAsked { .. }
            | JournalFact::PreviewsAdvanced { .. }
            | JournalFact::RemoteTaskOpened(_)
            | JournalFact::NetworkUsed { .. }
            | JournalFact::WorkerCallQueued { .. }
            | JournalFact::ProcessStarted { .. }
            | JournalFact::ProcessEnded { .. }
            | JournalFact::ToolsLoaded { .. }
            | JournalFact::FilesHanded { .. }
            | JournalFact::ForkChanged { .. }
            | JournalFact::ForkSetAside { .. }
            | JournalFact::OutputCaptured { .. }
            | JournalFact::FilesChanged {}
            | JournalFact::Uploaded { .. }
            | JournalFact::Reverted(_)
            | JournalFact::ApprovalEnded { .. }
            | JournalFact::StoreSeen { .. }
            | JournalFact::Seeded { .. }
            | JournalFact::TodosUpdated { .. }
            | JournalFact::Warned { .. }
            | JournalFact::CancelRequested {}
            | JournalFact::Aborted { .. }
            | JournalFact::Rewound { .. } => {}
        }
        Vec::new()
    }

    fn begin_agent(&mut self, execution: ExecutionId, frame: FrameId, name: &str, began: Timestamp) {
        let agent = TracedAgent { name: name.into(), model: None, milestones: Vec::new(), began };
        self.agents.insert((execution, frame), agent);
    }

    fn add_milestone(&mut self, execution: ExecutionId, name: &str, at: Timestamp) {
        if let Some(agent) = self.agents.get_mut(&(execution, FrameId::MAIN))
            && agent.milestones.len() < MAX_MILESTONES
        {
            agent.milestones.push(TraceMilestone { name: name.into(), at });
        }
    }

    /// Returns an agent's run, as work without a parent.
    fn finish_agent<'a>(
        &mut self,
        execution: ExecutionId,
        frame: FrameId,
        ended: Timestamp,
        error_code: Option<&'static str>,
    ) -> Option<FinishedTracedWork<'a>> {
        let agent = self.agents.remove(&(execution, frame))?;
        let began = agent.began;
        let kind = TracedWorkKind::Agent(agent);
        Some(FinishedTracedWork { execution, id: frame.0, parent_id: None, began, ended, error_code, kind })
    }

    /// Returns the run of the call's subagent, if it has one, and then the call itself.
    fn finish_tool_call<'a>(
        &mut self,
        execution: ExecutionId,
        recorded: &RecordedEntry,
        result: &'a ToolResult,
    ) -> Vec<FinishedTracedWork<'a>> {
        let started = self.calls.remove(&result.call_id);
        let kind = TracedWorkKind::Tool { name: tool_name(result), call_id: &result.call_id, ran: started.is_some() };
        let call = started.unwrap_or(TracedToolCall { work_id: recorded.position.0, began: recorded.at, child: None });
        let error_code = result.error.map(|error| error.code.into());
        let mut finished = Vec::new();
        if let Some(child) = call.child
            && let Some(subagent) = self.finish_agent(execution, child, recorded.at, error_code)
        {
            finished.push(FinishedTracedWork { parent_id: Some(call.work_id), ..subagent });
        }
        finished.push(FinishedTracedWork {
            execution,
            id: call.work_id,
            parent_id: Some(recorded.entry.frame.0),
            began: call.began,
            ended: recorded.at,
            error_code,
            kind,
        });
        finished
    }

    fn finish_model_call<'a>(
        &mut self,
        execution: ExecutionId,
        recorded: &RecordedEntry,
        call: &'a ModelCall,
        error_code: Option<&'static str>,
    ) -> FinishedTracedWork<'a> {
        let frame = recorded.entry.frame;
        if let Some(agent) = self.agents.get_mut(&(execution, frame)) {
            agent.model = Some(call.model.clone());
        }
        FinishedTracedWork {
            execution,
            id: recorded.position.0,
            parent_id: Some(frame.0),
            began: Timestamp(recorded.at.0.saturating_sub_unsigned(call.duration_ms)),
            ended: recorded.at,
            error_code,
            kind: TracedWorkKind::Model(call),
        }
    }
}

/// Returns the tool's name, unless the model made the name up. The tool boundary looks a tool up before it checks
/// anything else, so any result other than `unknown_tool` proves that the tool exists.
fn tool_name(result: &ToolResult) -> &str {
    if result.error.is_some_and(|error| error.code == ToolErrorCode::UnknownTool) { "(unknown)" } else { &result.name }
}
