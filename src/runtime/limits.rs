//! The limits that a request sets for its execution.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::agent::Definition;
use crate::core::journal::Budget;
use crate::core::protocol::Error;

/// Limits for one execution, its subagents included. Each may be below the agent's, and not above it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Limits {
    /// Input and output, over all its model calls.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1)]
    max_tokens: Option<u64>,
    /// From its start, less the time that it waits for a person.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0.001)]
    max_seconds: Option<f64>,
}

impl Limits {
    pub(super) fn check(self) -> Result<Budget, Error> {
        if self.max_tokens.is_some_and(|tokens| !Budget::TOKENS.contains(&tokens)) {
            let (least, most) = Budget::TOKENS.into_inner();
            return Err(Error::invalid(format!("limits.max_tokens: expected {least} to {most}")));
        }
        if self.max_seconds.is_some_and(|seconds| !Budget::SECONDS.contains(&seconds)) {
            let (least, most) = Budget::SECONDS.into_inner();
            return Err(Error::invalid(format!("limits.max_seconds: expected {least} to {most}")));
        }
        Ok(Budget {
            max_tokens: self.max_tokens,
            max_ms: self.max_seconds.map(Budget::milliseconds),
            max_replies: None,
        })
    }
}

/// Refuses what the agent's own limits would overrule, so that no caller counts on more than it gets.
pub(super) fn admit(asked: Budget, agent: &Definition) -> Result<(), Error> {
    let limits = [
        ("max_tokens", asked.max_tokens, agent.budget.max_tokens, 1.0),
        ("max_seconds", asked.max_ms, agent.budget.max_ms, 1000.0),
    ];
    for (key, asked, own, unit) in limits {
        if let Some((_, own)) = asked.zip(own).filter(|(asked, own)| asked > own) {
            let name = &agent.name;
            let own = own as f64 / unit;
            return Err(Error::invalid(format!("limits.{key}: `{name}` allows {own}, which a request can only lower")));
        }
    }
    Ok(())
}
