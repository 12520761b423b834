//! Checks the limits that a request sets for its execution.

use crate::agent::AgentDefinition;
use crate::core::journal::ExecutionBudget;
use crate::core::protocol::{Limits, RequestError, Usd};

/// Returns the limits in their stored form, if they are within range.
pub(super) fn budget_of(limits: Limits) -> Result<ExecutionBudget, RequestError> {
    if limits.max_tokens.is_some_and(|tokens| !ExecutionBudget::TOKENS_RANGE.contains(&tokens)) {
        let (least, most) = ExecutionBudget::TOKENS_RANGE.into_inner();
        return Err(RequestError::invalid(format!("limits.max_tokens: expected {least} to {most}")));
    }
    if limits.max_seconds.is_some_and(|seconds| !ExecutionBudget::SECONDS_RANGE.contains(&seconds)) {
        let (least, most) = ExecutionBudget::SECONDS_RANGE.into_inner();
        return Err(RequestError::invalid(format!("limits.max_seconds: expected {least} to {most}")));
    }
    let max_cost = limits.max_cost.map(Usd::budget).transpose();
    let max_cost = max_cost.map_err(|why| RequestError::invalid(format!("limits.max_cost: {why}")))?;
    Ok(ExecutionBudget {
        max_tokens: limits.max_tokens,
        max_ms: limits.max_seconds.map(ExecutionBudget::seconds_to_ms),
        max_cost: max_cost.map(Usd::nanos),
        max_replies: None,
    })
}

/// Refuses a limit that the agent's own limit would overrule, so that no caller counts on more than it gets.
pub(super) fn check_within_agent_limits(asked: ExecutionBudget, agent: &AgentDefinition) -> Result<(), RequestError> {
    let check = |key: &str, asked: Option<u64>, allowed: Option<u64>, unit: f64| match asked.zip(allowed) {
        Some((asked, allowed)) if asked > allowed => Err(RequestError::invalid(format!(
            "limits.{key}: `{}` allows {}, which a request can only lower",
            agent.name,
            allowed as f64 / unit
        ))),
        _ => Ok(()),
    };
    check("max_tokens", asked.max_tokens, agent.budget.max_tokens, 1.0)?;
    check("max_cost", asked.max_cost, agent.budget.max_cost, 1e9)?;
    check("max_seconds", asked.max_ms, agent.budget.max_ms, 1000.0)
}
