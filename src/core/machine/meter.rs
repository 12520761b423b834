//! What an execution has spent of its budget.
//!
//! All measures are folds over the journal, of the entries' model calls and of their times, so every holder comes to
//! the same figures.

use serde::{Deserialize, Serialize};

use crate::core::journal::{Budget, Milliseconds, Outcome};
use crate::core::protocol::{
    Block, ExecutionError, ExecutionErrorCode, ModelCall, Timestamp, ToolErrorCode, ToolResult,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Meter {
    budget: Budget,
    tokens: u64,
    /// The main agent's, since the start or the last resume.
    replies: u64,
    /// When it started, moved on by the length of each pause.
    #[serde(with = "Milliseconds")]
    origin: Timestamp,
    #[serde(with = "Milliseconds")]
    paused_at: Timestamp,
}

impl Meter {
    pub fn start(budget: Budget, now: Timestamp) -> Self {
        Self { budget, origin: now, ..Self::default() }
    }

    pub fn pause(&mut self, now: Timestamp) {
        self.paused_at = now;
    }

    pub fn resume(&mut self, now: Timestamp) {
        // The two entries may be stamped by different clocks.
        self.origin.0 = self.origin.0.saturating_add(now.0.saturating_sub(self.paused_at.0).max(0));
        self.replies = 0;
    }

    pub fn count_reply(&mut self) {
        self.replies += 1;
    }

    /// Why the main agent may not ask its model again.
    pub fn out_of_replies(&self) -> Option<ExecutionError> {
        let most = self.budget.max_replies.filter(|most| self.replies >= *most)?;
        let message = format!(
            "the run made {most} model calls without finishing; raise recursion_limit, or send another message to go on"
        );
        Some(ExecutionError::lasting(ExecutionErrorCode::StepLimit, message))
    }

    pub fn charge(&mut self, call: &ModelCall) {
        self.tokens = self.tokens.saturating_add(call.charged_tokens());
    }

    /// `None` where the budget does not limit them.
    pub fn tokens_left(&self) -> Option<u64> {
        self.budget.max_tokens.map(|most| most.saturating_sub(self.tokens))
    }

    /// When its time is up, unless it pauses first.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.budget.max_ms.map(|most| Timestamp(self.origin.0.saturating_add_unsigned(most)))
    }

    /// Why it may not go on.
    pub fn exhausted(&self, now: Timestamp) -> Option<ExecutionError> {
        let error = |code, what: String, key: &str| {
            ExecutionError::lasting(code, format!("{what}; raise limits.{key}, or send another message to go on"))
        };
        if let Some(most) = self.budget.max_tokens.filter(|most| self.tokens >= *most) {
            let what = format!("the execution used {} tokens without finishing, and its limit is {most}", self.tokens);
            return Some(error(ExecutionErrorCode::TokenLimit, what, "max_tokens"));
        }
        let most = self.budget.max_ms.filter(|_| self.deadline().is_some_and(|deadline| now >= deadline))?;
        let what = format!("the execution did not finish within its limit of {} s", most as f64 / 1000.0);
        Some(error(ExecutionErrorCode::TimeLimit, what, "max_seconds"))
    }
}

/// Completes "the execution ...", for one that ends because of its budget.
pub(super) fn cause(outcome: &Outcome) -> Option<&'static str> {
    match outcome {
        Outcome::Failed { error } if error.code == ExecutionErrorCode::TokenLimit => Some("reached its token limit"),
        Outcome::Failed { error } if error.code == ExecutionErrorCode::TimeLimit => Some("reached its time limit"),
        _ => None,
    }
}

/// A tool that is stopped takes it for a cancel. Where it was the budget, its result is made to say so.
pub(super) fn name_cause(result: &mut ToolResult, outcome: &Outcome) {
    let was_stopped = result.error.is_some_and(|error| error.code == ToolErrorCode::Cancelled);
    if let Some(cause) = cause(outcome).filter(|_| was_stopped) {
        result.content.push(Block::Text(format!("It was stopped because the execution {cause}.")));
        result.error = Some(ToolErrorCode::LimitExceeded.into());
    }
}
