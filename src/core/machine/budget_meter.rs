//! Measures what an execution has spent of its budget.
//!
//! Every measure is computed from the model calls and the times of the journal's entries, so every lease holder arrives
//! at the same figures.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::core::journal::{ExecutionBudget, ExecutionOutcome, TimestampAsMillis};
use crate::core::protocol::{
    ExecutionError, ExecutionErrorCode, ModelCall, Timestamp, ToolErrorCode, ToolResult, TurnBlock, Usd,
};

/// An execution's budget, with the tokens, money, replies and time that the execution has spent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct BudgetMeter {
    budget: ExecutionBudget,
    tokens: u64,
    /// In billionths of a US dollar.
    cost: u64,
    /// The models that have been called.
    models: BTreeSet<String>,
    /// The main agent's replies since the start or the last resume.
    replies: u64,
    /// When the execution started, moved forward by the length of each pause.
    #[serde(with = "TimestampAsMillis")]
    started_at: Timestamp,
    #[serde(with = "TimestampAsMillis")]
    paused_at: Timestamp,
}

impl BudgetMeter {
    pub fn start(budget: ExecutionBudget, now: Timestamp) -> Self {
        Self { budget, started_at: now, ..Self::default() }
    }

    pub fn pause(&mut self, now: Timestamp) {
        self.paused_at = now;
    }

    pub fn resume(&mut self, now: Timestamp) {
        // The pause and the resume may have been stamped by different nodes' clocks.
        let paused_ms = now.0.saturating_sub(self.paused_at.0).max(0);
        self.started_at.0 = self.started_at.0.saturating_add(paused_ms);
        self.replies = 0;
    }

    pub fn count_reply(&mut self) {
        self.replies += 1;
    }

    /// Returns an error if the main agent may not ask its model again.
    pub fn reply_limit_error(&self) -> Option<ExecutionError> {
        let limit = self.budget.max_replies.filter(|limit| self.replies >= *limit)?;
        let message = format!(
            "the run made {limit} model calls without finishing; raise recursion_limit, or send another message to go on"
        );
        Some(ExecutionError::permanent(ExecutionErrorCode::StepLimit, message))
    }

    pub fn charge(&mut self, call: &ModelCall) {
        self.tokens = self.tokens.saturating_add(call.charged_tokens());
        self.cost = self.cost.saturating_add(call.charged_cost().nanos());
        if !self.has_called(&call.model) {
            self.models.insert(call.model.clone());
        }
    }

    pub fn has_called(&self, model: &str) -> bool {
        self.models.contains(model)
    }

    /// Returns how much money is left, or `None` if the budget does not limit cost.
    pub fn cost_left(&self) -> Option<Usd> {
        self.budget.max_cost.map(|limit| Usd::from_nanos(limit.saturating_sub(self.cost)))
    }

    /// Returns how many tokens are left, or `None` if the budget does not limit tokens.
    pub fn tokens_left(&self) -> Option<u64> {
        self.budget.max_tokens.map(|limit| limit.saturating_sub(self.tokens))
    }

    /// Returns when the execution's time runs out, unless it pauses first.
    pub fn deadline(&self) -> Option<Timestamp> {
        self.budget.max_ms.map(|limit| Timestamp(self.started_at.0.saturating_add_unsigned(limit)))
    }

    /// Returns an error if the execution has used up its tokens, its money or its time.
    pub fn spent_budget_error(&self, now: Timestamp) -> Option<ExecutionError> {
        if let Some(limit) = self.budget.max_tokens.filter(|limit| self.tokens >= *limit) {
            let what = format!("the execution used {} tokens without finishing, and its limit is {limit}", self.tokens);
            return Some(limit_error(ExecutionErrorCode::TokenLimit, what, "max_tokens"));
        }
        if let Some(limit) = self.budget.max_cost.filter(|limit| self.cost >= *limit).map(Usd::from_nanos) {
            let spent = Usd::from_nanos(self.cost);
            let what = format!("the execution spent {spent} without finishing, and its limit is {limit}");
            return Some(limit_error(ExecutionErrorCode::CostLimit, what, "max_cost"));
        }
        self.time_limit_error(now)
    }

    /// Returns an error if the execution has used up its time.
    pub fn time_limit_error(&self, now: Timestamp) -> Option<ExecutionError> {
        if now < self.deadline()? {
            return None;
        }
        let limit = self.budget.max_ms?;
        let what = format!("the execution did not finish within its limit of {} s", limit as f64 / 1000.0);
        Some(limit_error(ExecutionErrorCode::TimeLimit, what, "max_seconds"))
    }
}

fn limit_error(code: ExecutionErrorCode, what: String, key: &str) -> ExecutionError {
    ExecutionError::permanent(code, format!("{what}; raise limits.{key}, or send another message to go on"))
}

/// Returns the words that complete "the execution ...", if the execution ends because of its budget.
pub(super) fn budget_cause(outcome: &ExecutionOutcome) -> Option<&'static str> {
    match outcome {
        ExecutionOutcome::Failed { error } if error.code == ExecutionErrorCode::TokenLimit => {
            Some("reached its token limit")
        }
        ExecutionOutcome::Failed { error } if error.code == ExecutionErrorCode::TimeLimit => {
            Some("reached its time limit")
        }
        ExecutionOutcome::Failed { error } if error.code == ExecutionErrorCode::CostLimit => {
            Some("reached its cost limit")
        }
        _ => None,
    }
}

/// A tool that is stopped reports a cancel. If the budget stopped the tool, this changes its result to say so.
pub(super) fn attribute_stop_to_budget(result: &mut ToolResult, outcome: &ExecutionOutcome) {
    let was_stopped = result.error.is_some_and(|error| error.code == ToolErrorCode::Cancelled);
    if was_stopped && let Some(cause) = budget_cause(outcome) {
        result.content.push(TurnBlock::Text(format!("It was stopped because the execution {cause}.")));
        result.error = Some(ToolErrorCode::LimitExceeded.into());
    }
}
