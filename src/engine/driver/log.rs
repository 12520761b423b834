//! Writes committed entries to the server's log.

use tracing::{debug, info, warn};

use crate::core::journal::{ExecutionOutcome, JournalFact, RecordedEntry, StagingFact};

/// Logs what happened, but never the content of the conversation.
pub(super) fn log_entry(recorded: &RecordedEntry) {
    let execution_id = recorded.entry.execution.map(tracing::field::display);
    match &recorded.entry.fact {
        JournalFact::Started { .. } => info!(execution_id, "execution started"),
        JournalFact::Recovered { .. } => info!(execution_id, "execution taken over"),
        JournalFact::Paused { pending, .. } => info!(execution_id, pending = pending.len(), "execution interrupted"),
        JournalFact::Decided { decisions, expired: true, .. } => {
            info!(execution_id, calls = decisions.len(), "approval expired")
        }
        JournalFact::Ended(ExecutionOutcome::Completed { .. }) => info!(execution_id, "execution completed"),
        JournalFact::Ended(ExecutionOutcome::Cancelled {}) => info!(execution_id, "execution cancelled"),
        JournalFact::Ended(ExecutionOutcome::Failed { error }) => {
            warn!(execution_id, code = ?error.code, error = ?error.message, "execution failed");
        }
        JournalFact::ModelFailed { message, retry: Some(retry), .. } => {
            warn!(execution_id, error = ?message, delay_ms = retry.delay_ms, "asking the model again")
        }
        JournalFact::ModelReplied { call, .. } => debug!(
            execution_id,
            model = call.model,
            input_tokens = call.usage.input_tokens,
            output_tokens = call.usage.output_tokens,
            duration_ms = call.duration_ms,
            "model replied"
        ),
        JournalFact::Staging(StagingFact::Written { files, .. }) => info!(execution_id, files, "changes written"),
        JournalFact::Staging(StagingFact::NotWritten { .. }) => info!(execution_id, "changes not written"),
        JournalFact::CheckFailed { .. } => info!(execution_id, "check failed"),
        JournalFact::CallFinished { result } => {
            debug!(execution_id, tool = ?result.name, error = ?result.error.map(|error| error.code), "call finished");
        }
        JournalFact::Requested(_)
        | JournalFact::ClientDeclared(_)
        | JournalFact::Steered { .. }
        | JournalFact::InputTaken { .. }
        | JournalFact::ModelCut { .. }
        | JournalFact::LoopDetected { .. }
        | JournalFact::CheckPassed {}
        | JournalFact::Staging(_)
        | JournalFact::ChangesReturned { .. }
        | JournalFact::ModelFailed { retry: None, .. }
        | JournalFact::Compacted { .. }
        | JournalFact::ModelStopped { .. }
        | JournalFact::CallStarted { .. }
        | JournalFact::PreviewOutdated { .. }
        | JournalFact::CallStopped { .. }
        | JournalFact::UserAsked { .. }
        | JournalFact::PreviewsAdvanced { .. }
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
        | JournalFact::FilesChanged {}
        | JournalFact::Uploaded { .. }
        | JournalFact::Reverted(_)
        | JournalFact::ApprovalEnded { .. }
        | JournalFact::StoreSeen { .. }
        | JournalFact::Seeded { .. }
        | JournalFact::TodosUpdated { .. }
        | JournalFact::Warned { .. }
        | JournalFact::Decided { expired: false, .. }
        | JournalFact::CancelRequested {}
        | JournalFact::Aborted { .. }
        | JournalFact::Rewound { .. } => {}
    }
}
