//! `limits`: how far an execution may go, and how long it waits for a person.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Definition;
use super::field::{Field, Result, boolean};
use crate::core::journal::Budget;

/// How long calls wait for a decision. `None` is for ever.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Patience {
    default: Option<Duration>,
    pub(super) by_tool: BTreeMap<String, Option<Duration>>,
}

impl Patience {
    pub fn of(&self, tool: &str) -> Option<Duration> {
        self.by_tool.get(tool).copied().unwrap_or(self.default)
    }

    /// What a subagent starts with. The tools' own come to it with `interrupt_on`.
    pub(super) fn inherited(&self) -> Self {
        Self { default: self.default, by_tool: BTreeMap::new() }
    }
}

pub fn read(agent: &mut Definition, limits: &Field) -> Result<()> {
    let table = limits.table(&["max_steps", "max_tokens", "max_seconds", "approval_timeout"])?;
    agent.max_steps = table.read("max_steps", |field| field.integer(1..=10_000_000))?.unwrap_or(agent.max_steps);
    agent.patience.default = table.read("approval_timeout", timeout)?.unwrap_or(agent.patience.default);
    if let Some(field) = table.get("max_tokens").or(table.get("max_seconds")).filter(|_| agent.is_subagent) {
        return Err(field.fault("this limit is the whole execution's, subagents included; set it on the main agent"));
    }
    agent.budget = Budget {
        max_tokens: table.read("max_tokens", |field| field.integer(Budget::TOKENS))?,
        max_ms: table.read("max_seconds", |field| field.number(Budget::SECONDS, SECONDS))?.map(Budget::milliseconds),
        max_replies: None,
    };
    Ok(())
}

const SECONDS: &str = "a number of seconds";

/// Seconds, or `false` to wait for ever.
pub fn timeout(field: &Field) -> Result<Option<Duration>> {
    if field.node.text().and_then(boolean) == Some(false) {
        return Ok(None);
    }
    field.number(Budget::SECONDS, &format!("false, or {SECONDS}")).map(Duration::from_secs_f64).map(Some)
}
