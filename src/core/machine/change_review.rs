//! The rules for the changes to staged folders. They are reviewed between the main agent's answer and the execution's end.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::Value;

use super::driver_interface::TransitionResult;
use super::execution::{ExecutionStage, MAX_RECOVERIES};
use super::staging_state::ReviewStep;
use super::state::MachineState;
use crate::core::journal::{ExecutionOutcome, JournalFact, ModelReminder, StagingFact};
use crate::core::protocol::{ConversationTurn, Decision, FrameId, TurnBlock};

const NO_EXECUTION: &str = "there is no execution";
const REJECTED: &str = "Your changes were rejected, so nothing was written to the user's folder.";
const AFTER_REJECTION: &str = "The changes are still in your copy. Revise them, undo them, or leave them and answer. \
    Unrevised, they are offered in a later turn only if you touch one of their files then.";
const EXPIRED: &str = "Nobody decided on your changes in time, so nothing was written to the user's folder. They are \
    still in your copy, and are offered at the end of the following turn. Tell the user so.";

impl MachineState {
    /// Returns what is left to do about the changes, if the main agent has its answer and that is anything.
    pub(super) fn review_step(&self) -> Option<&ReviewStep> {
        let current = self.current_execution().filter(|current| current.stage == ExecutionStage::Running)?;
        let main = self.frames.get(FrameId::MAIN)?;
        let has_answer = matches!(main.outcome(), Some(ExecutionOutcome::Completed { .. }));
        let is_due = has_answer && main.setup.topology.staged_mounts().next().is_some();
        Some(&current.review.step).filter(|step| is_due && **step != ReviewStep::Settled)
    }

    /// Returns whether a write to the host may have begun. Even a cancel waits for its outcome.
    pub(super) fn has_unfinished_write(&self) -> bool {
        self.current_execution().is_some_and(|current| {
            matches!(current.review.step, ReviewStep::Writing(_)) && current.recoveries < MAX_RECOVERIES
        })
    }

    /// Returns the fact that follows from a step without any effect.
    pub(super) fn next_review_fact(&self, step: &ReviewStep) -> Option<JournalFact> {
        let ReviewStep::Rejected { text } = step else { return None };
        Some(JournalFact::ChangesReturned {
            message_id: format!("holdfast_changes_{}", self.head.0),
            text: text.clone(),
        })
    }

    pub(super) fn apply_staging(&mut self, fact: &StagingFact) -> TransitionResult {
        let current = self.executions.front_mut().ok_or(NO_EXECUTION)?;
        match fact {
            StagingFact::TakenIn { .. } => current.review.has_taken_in = true,
            StagingFact::NothingOffered {} => current.review.step = ReviewStep::Settled,
            // The cancel came while the write was being planned, so it never begins.
            StagingFact::WriteBegun(_) if current.is_closing() => current.review.step = ReviewStep::Settled,
            StagingFact::WriteBegun(write) => current.review.step = ReviewStep::Writing(write.clone()),
            StagingFact::Written { .. } => {
                current.review.step = ReviewStep::Settled;
                self.staging.rejected = None;
            }
            StagingFact::NotWritten { digest, conflicts, .. } => {
                current.review.step = ReviewStep::Conflicted(conflicts.clone());
                current.review.refused_digest = Some(digest.clone());
            }
        }
        current.recoveries = 0;
        if let StagingFact::TakenIn { base, note } | StagingFact::Written { base, note, .. } = fact {
            self.staging.base = Some(*base);
            self.staging.recorded_at = self.head;
            let reminder = ModelReminder { text: note.clone().unwrap_or_default(), ..ModelReminder::default() };
            self.frames.get_mut(FrameId::MAIN)?.history.add_reminder(&reminder);
        }
        Ok(())
    }

    /// Applies the decision on the `changes` interrupt, if that is among the pending ones.
    pub(super) fn apply_decision_on_changes(&mut self, decisions: &BTreeMap<String, Decision>, expired: bool) {
        let Some(current) = self.executions.front_mut() else { return };
        for interrupt in &current.pending_interrupts {
            let Some((offer, decision)) = interrupt.offer.clone().zip(decisions.get(&interrupt.call_id)) else {
                continue;
            };
            current.review.step = match decision {
                Decision::Approve {} => ReviewStep::Approved { offer, paths: None },
                Decision::Edit { args } => {
                    let paths = args.get("paths").and_then(Value::as_array).into_iter().flatten();
                    let paths = paths.filter_map(Value::as_str).map(String::from).collect();
                    ReviewStep::Approved { offer, paths: Some(paths) }
                }
                _ if expired => {
                    current.review.refused_digest = Some(offer.digest.clone());
                    ReviewStep::Rejected { text: EXPIRED.into() }
                }
                refusal => {
                    current.review.refused_digest = Some(offer.digest.clone());
                    self.staging.rejected = Some(offer);
                    ReviewStep::Rejected { text: rejection_text(refusal) }
                }
            };
        }
    }

    /// Sends the main agent back to work. Its next answer is reviewed afresh.
    pub(super) fn return_changes(&mut self, text: &str) -> TransitionResult {
        self.executions.front_mut().ok_or(NO_EXECUTION)?.review.step = ReviewStep::Offering;
        let turn = ConversationTurn::User(vec![TurnBlock::Text(text.into())]);
        self.frames.get_mut(FrameId::MAIN)?.add_input(std::iter::once(Arc::new(turn)))
    }
}

fn rejection_text(decision: &Decision) -> String {
    match decision {
        Decision::Reject { message: Some(message) } if !message.trim().is_empty() => {
            format!("{REJECTED} The reason given:\n{message}\n\n{AFTER_REJECTION}")
        }
        _ => format!("{REJECTED} {AFTER_REJECTION}"),
    }
}
