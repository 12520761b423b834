//! Reads `limits`: how far an execution may go, and how long it waits for a person.

use std::time::Duration;

use super::field::{FieldResult, YamlField};
use crate::agent::definition::AgentDefinition;
use crate::core::journal::ExecutionBudget;
use crate::core::protocol::Usd;
use crate::text::parse_boolean;

const SECONDS: &str = "a number of seconds";

pub fn read(agent: &mut AgentDefinition, limits: &YamlField) -> FieldResult<()> {
    let table = limits.table(&["max_steps", "max_tokens", "max_seconds", "max_cost", "approval_timeout"])?;
    agent.max_steps = table.read("max_steps", |field| field.integer(1..=10_000_000))?.unwrap_or(agent.max_steps);
    agent.approval_timeouts.default =
        table.read("approval_timeout", timeout)?.unwrap_or(agent.approval_timeouts.default);
    if agent.is_subagent
        && let Some(field) = table.get("max_tokens").or(table.get("max_seconds")).or(table.get("max_cost"))
    {
        return Err(field.error("this limit is the whole execution's, subagents included; set it on the main agent"));
    }
    agent.budget = ExecutionBudget {
        max_tokens: table.read("max_tokens", |field| field.integer(ExecutionBudget::TOKENS_RANGE))?,
        max_ms: table
            .read("max_seconds", |field| field.number(ExecutionBudget::SECONDS_RANGE, SECONDS))?
            .map(ExecutionBudget::seconds_to_ms),
        max_cost: table
            .read("max_cost", |field| field.number(Usd::BUDGET_RANGE, "US dollars"))?
            .map(|dollars| Usd::from(dollars).nanos()),
        max_replies: None,
    };
    Ok(())
}

/// Reads an approval timeout: a number of seconds, or `false` to wait for ever.
pub fn timeout(field: &YamlField) -> FieldResult<Option<Duration>> {
    if field.node.text().and_then(parse_boolean) == Some(false) {
        return Ok(None);
    }
    let seconds = field.number(ExecutionBudget::SECONDS_RANGE, &format!("false, or {SECONDS}"))?;
    Ok(Some(Duration::from_secs_f64(seconds)))
}
