//! Gathers what happened to each of the main agent's calls, from the entries between its reply and its result.

use std::collections::HashMap;

use crate::core::journal::Fact;
use crate::core::protocol::{CallOutcome, Decision, ToolResult};

/// The outcomes of the current step's calls, by call id.
#[derive(Default)]
pub(super) struct CallOutcomes(HashMap<String, CallOutcome>);

impl CallOutcomes {
    /// Takes the main frame's entries in their order.
    pub fn apply(&mut self, fact: &Fact) {
        match fact {
            Fact::ModelReplied { .. } => self.0.clear(),
            // When a call is put to a person again, the earlier decision no longer holds.
            Fact::Paused { pending, .. } => {
                for call in pending {
                    let outcome = self.of(&call.call_id);
                    *outcome = CallOutcome { args: outcome.args.take(), ..CallOutcome::default() };
                }
            }
            Fact::Decided { decisions, by, expired } => {
                for (call_id, decision) in decisions {
                    let outcome = self.of(call_id);
                    outcome.decision = Some(decision.kind());
                    outcome.decided_by.clone_from(by);
                    outcome.expired = *expired;
                    if let Decision::Edit { args } = decision {
                        outcome.args = Some(args.clone());
                    }
                }
            }
            Fact::CallStarted { call_id, edited, .. } => {
                let outcome = self.of(call_id);
                outcome.started = true;
                outcome.args.clone_from(edited);
            }
            Fact::CallFinished { result } => self.finish(result),
            Fact::Rewound { results, .. } => results.iter().for_each(|result| self.finish(result)),
            _ => {}
        }
    }

    /// Gives nothing for a result that came with a request's input, since that call was made elsewhere.
    pub fn take(&mut self, call_id: &str) -> Option<CallOutcome> {
        self.0.remove(call_id)
    }

    fn finish(&mut self, result: &ToolResult) {
        self.of(&result.call_id).error = result.error;
    }

    fn of(&mut self, call_id: &str) -> &mut CallOutcome {
        self.0.entry(call_id.to_owned()).or_default()
    }
}
