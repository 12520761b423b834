//! Gathers what happens to each of the main agent's calls between the model's reply and the call's result.

use std::collections::{HashMap, HashSet};

use crate::core::protocol::{CallOutcome, Decision, ToolArgs, ToolResult};

/// The outcomes so far of the current step's calls, by call id.
#[derive(Default)]
pub(super) struct CallOutcomes {
    by_call: HashMap<String, CallOutcome>,
    /// The calls whose MCP servers have asked the user something. The answer is no decision on the call itself.
    asking_user: HashSet<String>,
}

impl CallOutcomes {
    pub fn clear(&mut self) {
        self.by_call.clear();
        self.asking_user.clear();
    }

    pub fn note_user_request(&mut self, call_id: &str) {
        self.asking_user.insert(call_id.to_owned());
    }

    /// When a call is put to a person again, the earlier decision no longer holds.
    pub fn note_pause(&mut self, call_id: &str) {
        let outcome = self.outcome_of(call_id);
        *outcome = CallOutcome { args: outcome.args.take(), ..CallOutcome::default() };
    }

    pub fn note_decision(&mut self, call_id: &str, decision: &Decision, decided_by: Option<&str>, expired: bool) {
        if self.asking_user.remove(call_id) {
            return;
        }
        let outcome = self.outcome_of(call_id);
        outcome.decision = Some(decision.kind());
        outcome.decided_by = decided_by.map(str::to_owned);
        outcome.expired = expired;
        if let Decision::Edit { args } = decision {
            outcome.args = Some(args.clone());
        }
    }

    pub fn note_start(&mut self, call_id: &str, edited_args: Option<&ToolArgs>, approval_id: Option<&str>) {
        let outcome = self.outcome_of(call_id);
        outcome.started = true;
        outcome.approval_id = approval_id.map(str::to_owned);
        outcome.args = edited_args.cloned();
    }

    /// Returns the whole outcome of the call that has this result.
    pub fn finish(&mut self, result: &ToolResult) -> CallOutcome {
        CallOutcome { error: result.error, ..self.by_call.remove(&result.call_id).unwrap_or_default() }
    }

    fn outcome_of(&mut self, call_id: &str) -> &mut CallOutcome {
        self.by_call.entry(call_id.to_owned()).or_default()
    }
}
