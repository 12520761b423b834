//! Maps each entry of the journal to the event that subscribers are sent.

use crate::core::journal::{ExecutionOutcome, JournalFact, PendingInterrupt, RecordedEntry, StagingFact};
use crate::core::protocol::{AssistantReply, EventBody, Message, ResultStatus, Timestamp, join_text_blocks};

/// Returns `None` for an entry that has no event.
///
/// The entry that starts a tool call holds only the call's id, so the name and the arguments come from `last_reply`.
pub(super) fn event_body(recorded: &RecordedEntry, last_reply: Option<&AssistantReply>) -> Option<EventBody> {
    Some(match &recorded.entry.fact {
        JournalFact::Started { .. } => EventBody::ExecutionStarted,
        JournalFact::Decided { decisions, by, expired } => EventBody::ExecutionResumed {
            expired: *expired,
            decided_by: by.clone(),
            decisions: decisions.iter().map(|(call, decision)| (call.clone(), decision.kind())).collect(),
        },
        JournalFact::Paused { pending, .. } => {
            EventBody::ExecutionInterrupted { interrupts: pending.iter().map(PendingInterrupt::to_interrupt).collect() }
        }
        JournalFact::Ended(ExecutionOutcome::Completed { output, structured }) => {
            EventBody::ExecutionCompleted { output: output.clone(), structured_output: structured.clone() }
        }
        JournalFact::Ended(ExecutionOutcome::Failed { error }) => EventBody::ExecutionFailed { error: error.clone() },
        JournalFact::Ended(ExecutionOutcome::Cancelled {}) => EventBody::ExecutionCancelled,
        JournalFact::ModelReplied { message_id, reply, .. } => {
            EventBody::MessageCompleted { message: Message::from_reply(message_id, reply) }
        }
        JournalFact::ModelStopped { message_id, text, .. } if !text.is_empty() => {
            EventBody::MessageCompleted { message: Message::from_reply(message_id, &AssistantReply::from_text(text)) }
        }
        JournalFact::ModelFailed { message, retry: Some(retry), .. } => {
            let retry_at = Timestamp(recorded.at.0.saturating_add_unsigned(retry.delay_ms)).into();
            EventBody::ModelRetry { reason: message.clone(), delay_ms: retry.delay_ms, retry_at }
        }
        JournalFact::CallStarted { call_id, edited, approval, .. } => {
            let call = last_reply?.calls().find(|call| call.id == *call_id)?;
            let args = edited.as_ref().unwrap_or(&call.args).clone();
            EventBody::ToolCallStarted {
                tool_call_id: call_id.clone(),
                name: call.name.clone(),
                args,
                approval_id: approval.clone(),
            }
        }
        JournalFact::CallFinished { result } => EventBody::ToolCallCompleted {
            tool_call_id: result.call_id.clone(),
            name: result.name.clone(),
            status: ResultStatus::of(result),
            content: join_text_blocks(&result.content),
            error: result.error,
        },
        JournalFact::TodosUpdated { todos } => EventBody::TodosUpdated { todos: todos.clone() },
        JournalFact::Compacted { summary, .. } => EventBody::ContextCompacted { summary: summary.clone() },
        JournalFact::Warned { message } | JournalFact::CheckFailed { text: message, .. } => {
            EventBody::Warning { message: message.clone() }
        }
        JournalFact::Staging(StagingFact::Written { paths, files, .. }) => {
            EventBody::ChangesWritten { paths: paths.clone(), files: *files }
        }
        JournalFact::Staging(StagingFact::NotWritten { message, conflicts, .. }) => {
            EventBody::ChangesNotWritten { message: message.clone(), conflicts: conflicts.clone() }
        }
        JournalFact::Requested(_)
        | JournalFact::ModelStopped { .. }
        | JournalFact::ModelFailed { retry: None, .. }
        | JournalFact::ModelCut { .. }
        | JournalFact::LoopDetected { .. }
        | JournalFact::CheckPassed {}
        | JournalFact::Staging(_)
        | JournalFact::ChangesReturned { .. }
        | JournalFact::Uploaded { .. }
        | JournalFact::Reverted(_)
        | JournalFact::ApprovalEnded { .. }
        | JournalFact::PreviewOutdated { .. }
        | JournalFact::CallStopped { .. }
        | JournalFact::UserAsked { .. }
        | JournalFact::PreviewsAdvanced { .. }
        | JournalFact::Steered { .. }
        | JournalFact::ClientDeclared(_)
        | JournalFact::InputTaken { .. }
        | JournalFact::Delegated { .. }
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
        | JournalFact::CancelRequested {}
        | JournalFact::Aborted { .. }
        | JournalFact::FilesChanged {}
        | JournalFact::StoreSeen { .. }
        | JournalFact::Seeded { .. }
        | JournalFact::Rewound { .. }
        | JournalFact::Recovered { .. } => return None,
    })
}
