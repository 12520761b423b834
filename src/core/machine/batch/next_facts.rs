//! What follows from the state of a reply's calls: which call starts next, and how calls end that will not run.

use super::{CallBatch, CallStage};
use crate::core::journal::{ExecutionOutcome, JournalFact, ToolCallAccess};
use crate::core::machine::budget_meter::budget_cause;
use crate::core::machine::driver_interface::DriverStatus;
use crate::core::protocol::{ToolErrorCode, ToolResult};

/// The most calls of one reply that run at the same time.
const MAX_CONCURRENT_CALLS: usize = 16;

/// The most subagents of one reply that run at the same time.
const MAX_CONCURRENT_SUBAGENTS: usize = 8;

impl CallBatch {
    /// Returns the next `CallStarted` or `CallFinished` fact that needs no effect. Unless the execution `can_widen`, a
    /// call starts only when the calls before it have finished.
    pub fn decide(&self, driver: DriverStatus, can_widen: bool) -> Option<JournalFact> {
        if self.slots.iter().any(|slot| matches!(slot.stage, CallStage::Undecided { .. } | CallStage::AwaitingClient)) {
            return None;
        }
        let mut subagents = 0;
        for (running_before, slot) in self.open_slots().take(MAX_CONCURRENT_CALLS).enumerate() {
            subagents += usize::from(slot.access == ToolCallAccess::Delegates);
            let may_join = can_widen && slot.may_overlap() && subagents <= MAX_CONCURRENT_SUBAGENTS;
            let has_room = running_before == 0 || may_join;
            match &slot.stage {
                CallStage::Running if slot.may_overlap() => {}
                CallStage::Settled { text, error } => return Some(slot.finished_fact(text, *error)),
                CallStage::Ready if has_room && !driver.leaving => {
                    let undoable = driver.undoable && slot.access == ToolCallAccess::Writes;
                    let call_id = slot.call.id.clone();
                    let edited = (slot.call.edited || slot.call.converted).then(|| slot.call.args.clone());
                    let approval = slot.call.standing_approval.clone();
                    return Some(JournalFact::CallStarted {
                        reply: slot.call.reply,
                        call_id,
                        edited,
                        undoable,
                        approval,
                    });
                }
                _ => break,
            }
        }
        None
    }

    /// Returns a result for the first open call, when the execution is ending and no call is running.
    pub fn close_next_call(&self, outcome: &ExecutionOutcome) -> Option<JournalFact> {
        let slot = self.open_slots().next()?;
        if let CallStage::Settled { text, error } = &slot.stage {
            return Some(slot.finished_fact(text, *error));
        }
        if slot.stage == CallStage::Running && slot.access == ToolCallAccess::Repeatable {
            let text =
                "The execution ended while this call ran, so it may have taken effect. Check before you repeat it.";
            return Some(slot.finished_fact(text, Some(ToolErrorCode::OutcomeUnknown.into())));
        }
        let what = if slot.call.child.is_some() {
            "The subagent was stopped half-way"
        } else if slot.call.user_request.as_ref().is_some_and(|request| !request.is_sign_in()) {
            "This call was stopped at its server's question, and may have done part of its work"
        } else if slot.stage == CallStage::AwaitingClient || slot.call.client_result.is_some() {
            "The app may have run this call, but it has no result"
        } else {
            "This call did not run"
        };
        let (why, code) = match (budget_cause(outcome), outcome) {
            (Some(cause), _) => (cause.into(), ToolErrorCode::LimitExceeded),
            // The error's message is for the operator, and may name host paths.
            (_, ExecutionOutcome::Failed { error }) => {
                (format!("failed with {}", serde_json::json!(error.code)), ToolErrorCode::Cancelled)
            }
            _ => ("was cancelled".into(), ToolErrorCode::Cancelled),
        };
        Some(slot.finished_fact(&format!("{what}, because the execution {why}."), Some(code.into())))
    }

    /// Returns a result for each open call, for a rewind to this point.
    pub fn rewind_results(&self) -> impl Iterator<Item = ToolResult> {
        self.open_slots().map(|slot| match &slot.stage {
            CallStage::Settled { text, error } => slot.result(text, *error),
            // The call may have run after this point, or may still be running in the thread that this one is a fork of.
            _ if !matches!(slot.access, ToolCallAccess::Reads | ToolCallAccess::Writes) => slot.result(
                "The thread was taken back to before this call finished. That undoes nothing outside the thread, so \
                 the call may have taken effect. Check before you repeat it.",
                Some(ToolErrorCode::Cancelled.into()),
            ),
            _ => slot.result(
                "The thread was taken back to before this call finished. Make it again if it is still needed.",
                Some(ToolErrorCode::Cancelled.into()),
            ),
        })
    }
}
