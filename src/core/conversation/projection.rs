//! Turns the journal's entries into changes to the conversation.

use std::collections::HashMap;

use super::call_outcomes::CallOutcomes;
use super::change::{ConversationChange, ConversationEntry};
use crate::core::journal::{ExecutionOutcome, InputTurn, JournalFact, PendingInterrupt, RecordedEntry};
use crate::core::protocol::{
    AssistantReply, Content, ExecutionId, FrameId, JournalPosition, Message, Role, ToolResult,
};

/// Takes entries in the journal's order, from any position on.
#[derive(Default)]
pub struct ConversationProjection {
    /// Input that has not joined the conversation yet, by the position of the entry that brought it.
    queued: HashMap<JournalPosition, QueuedInput>,
    /// What has happened to the main agent's open calls.
    outcomes: CallOutcomes,
}

struct QueuedInput {
    execution: Option<ExecutionId>,
    input: Vec<InputTurn>,
}

impl ConversationProjection {
    /// Returns the position of an earlier entry that must be applied before this one, if the projection has not seen it.
    /// That happens when a reader begins between a request and its start.
    pub fn missing_entry(&self, recorded: &RecordedEntry) -> Option<JournalPosition> {
        let (JournalFact::Started { request: queued_at, .. } | JournalFact::InputTaken { steered: queued_at }) =
            recorded.entry.fact
        else {
            return None;
        };
        (!self.queued.contains_key(&queued_at)).then_some(queued_at)
    }

    /// Returns the ids of the messages that wait to join the conversation.
    pub fn queued_message_ids(&self) -> impl Iterator<Item = &str> {
        self.queued.values().flat_map(|queued| &queued.input).map(|message| message.id.as_str())
    }

    pub fn has_queued_input(&self) -> bool {
        !self.queued.is_empty()
    }

    /// Returns what the entry changes in the conversation, if it changes anything.
    pub fn apply(&mut self, recorded: &RecordedEntry) -> Option<ConversationEntry> {
        let RecordedEntry { position, at, entry } = recorded;
        let is_main = entry.frame == FrameId::MAIN;
        let mut messages = Vec::new();
        let change = match &entry.fact {
            JournalFact::Requested(request) => return self.queue(recorded, &request.input),
            JournalFact::Steered { input } => return self.queue(recorded, input),
            JournalFact::Started { request: queued_at, .. } | JournalFact::InputTaken { steered: queued_at } => {
                let input = self.queued.remove(queued_at).map(|queued| queued.input).unwrap_or_default();
                messages.extend(input.iter().map(|message| Message::from_turn(&message.id, &message.turn)));
                ConversationChange::InputAdded
            }
            JournalFact::CheckFailed { message_id, text } | JournalFact::ChangesReturned { message_id, text } => {
                messages.push(Message::new(message_id.clone(), Role::User, Content::Text(text.clone())));
                ConversationChange::InputAdded
            }
            JournalFact::ModelReplied { message_id, reply, .. } => {
                if is_main {
                    self.outcomes.clear();
                }
                messages.push(Message::from_reply(message_id, reply));
                ConversationChange::Replied { message_id: message_id.clone() }
            }
            JournalFact::ModelStopped { message_id, text, .. } => {
                if !text.is_empty() {
                    messages.push(Message::from_reply(message_id, &AssistantReply::from_text(text)));
                }
                ConversationChange::Replied { message_id: message_id.clone() }
            }
            JournalFact::CallStarted { call_id, edited, approval, .. } => {
                if is_main {
                    self.outcomes.note_start(call_id, edited.as_ref(), approval.as_deref());
                }
                return None;
            }
            JournalFact::CallFinished { result } => {
                messages.push(self.result_message(result, is_main));
                ConversationChange::CallFinished
            }
            JournalFact::Delegated { call_id, agent, .. } => {
                ConversationChange::Delegated { call_id: call_id.clone(), subagent_name: agent.last().cloned() }
            }
            JournalFact::TodosUpdated { todos } => ConversationChange::TodosUpdated(todos.clone()),
            JournalFact::OutputCaptured { name, value } => {
                ConversationChange::OutputCaptured { name: name.clone(), value: value.clone() }
            }
            JournalFact::FilesChanged {} => ConversationChange::FilesChanged,
            JournalFact::Paused { pending, .. } => {
                for call in pending {
                    match call.request {
                        Some(_) => self.outcomes.note_user_request(&call.call_id),
                        None => self.outcomes.note_pause(&call.call_id),
                    }
                }
                ConversationChange::Paused { interrupts: pending.iter().map(PendingInterrupt::to_interrupt).collect() }
            }
            JournalFact::Decided { decisions, by, expired } => {
                for (call_id, decision) in decisions {
                    self.outcomes.note_decision(call_id, decision, by.as_deref(), *expired);
                }
                ConversationChange::Decided
            }
            JournalFact::Ended(outcome) => {
                self.queued.retain(|_, queued| queued.execution != entry.execution);
                ended(outcome)
            }
            JournalFact::Rewound { to, results, .. } => {
                // A rewind ends every execution.
                self.queued.clear();
                messages.extend(results.iter().map(|result| self.result_message(result, is_main)));
                ConversationChange::Rewound { to: *to }
            }
            JournalFact::ClientDeclared(_)
            | JournalFact::ModelCut { .. }
            | JournalFact::LoopDetected { .. }
            | JournalFact::CheckPassed {}
            | JournalFact::Staging(_)
            | JournalFact::ModelFailed { .. }
            | JournalFact::Compacted { .. }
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
            | JournalFact::Uploaded { .. }
            | JournalFact::Reverted(_)
            | JournalFact::ApprovalEnded { .. }
            | JournalFact::StoreSeen { .. }
            | JournalFact::Seeded { .. }
            | JournalFact::Warned { .. }
            | JournalFact::CancelRequested {}
            | JournalFact::Aborted { .. }
            | JournalFact::Recovered { .. } => return None,
        };
        for message in &mut messages {
            message.execution_id = entry.execution.map(|id| id.to_string());
            message.checkpoint_id = Some(position.checkpoint_id());
        }
        let execution = entry.execution;
        Some(ConversationEntry { position: *position, at: *at, execution, frame: entry.frame, messages, change })
    }

    /// Queued input changes nothing that a client sees until it joins the conversation, so this returns `None`.
    fn queue(&mut self, recorded: &RecordedEntry, input: &[InputTurn]) -> Option<ConversationEntry> {
        let queued = QueuedInput { execution: recorded.entry.execution, input: input.to_vec() };
        self.queued.insert(recorded.position, queued);
        None
    }

    fn result_message(&mut self, result: &ToolResult, is_main: bool) -> Message {
        let outcome = is_main.then(|| Box::new(self.outcomes.finish(result)));
        Message { outcome, ..Message::from_result(result) }
    }
}

fn ended(outcome: &ExecutionOutcome) -> ConversationChange {
    match outcome {
        ExecutionOutcome::Completed { structured, .. } => {
            ConversationChange::Ended { error: None, structured_output: structured.clone() }
        }
        ExecutionOutcome::Failed { error } => {
            ConversationChange::Ended { error: Some(error.clone()), structured_output: None }
        }
        ExecutionOutcome::Cancelled {} => ConversationChange::Ended { error: None, structured_output: None },
    }
}
