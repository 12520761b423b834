//! Adds a stored agent's approvals to those that it inherits. Whatever asks a person in the template still does.

use std::time::Duration;

use crate::agent::approvals::{ASK_HUMAN, EXECUTE, default_policy, is_built_in_tool};
use crate::agent::definition::AgentDefinition;
use crate::agent::reader::approvals::InterruptRule;
use crate::agent::remote_agent::REMOTE_TOOLS;
use crate::agent::review_mode::ReviewMode;
use crate::agent::tool_definition::ToolApproval;
use crate::agent::web::{WEB_FETCH, WEB_SEARCH};
use crate::core::protocol::DecisionKind;

/// Returns the decisions that a person may make about a call of the tool, or none if its calls do not ask. A tool that
/// is not known yet, such as an MCP server's, is taken to ask.
pub fn decisions_for(agent: &AgentDefinition, name: &str) -> Vec<DecisionKind> {
    if let Some(reviewers) = agent.reviewers.get(name) {
        return reviewers.allowed_among(agent.approvals.get(name).map(Vec::as_slice));
    }
    if agent.auto_approve {
        return Vec::new();
    }
    if let Some(decisions) = agent.approvals.get(name) {
        return decisions.clone();
    }
    let is_attached = agent.tools.iter().any(|tool| tool.spec.name == name);
    let declared = agent.tools.iter().chain(&agent.catalog).find(|tool| tool.spec.name == name);
    let has_execute_rule = agent.approvals.contains_key(EXECUTE) || agent.reviewers.contains_key(EXECUTE);
    let asks_unlike_execute =
        !has_execute_rule && declared.is_some_and(|tool| tool.asks_although_commands_do_not(agent.review));
    let asks = match declared.map(|tool| tool.approval) {
        Some(ToolApproval::Never) => false,
        Some(ToolApproval::Always) => true,
        Some(ToolApproval::OnDemand) => !is_attached && agent.review == ReviewMode::Calls,
        Some(ToolApproval::AsExecute) if asks_unlike_execute => true,
        Some(ToolApproval::AsExecute) => return decisions_for(agent, EXECUTE),
        None if name == WEB_FETCH => agent.web.fetch_asks,
        None => match agent.code.tools.iter().find(|tool| tool.spec.name == name) {
            Some(tool) => tool.needs_approval,
            None => !is_built_in_tool(name) && name != WEB_SEARCH,
        },
    };
    if asks { DecisionKind::all() } else { Vec::new() }
}

/// Returns the decisions for the tool of this name in the agent, or else in one of its subagents, if such a tool asks.
/// A bundled tool in a catalog does not count, because it gives way to any other tool of its name.
pub fn decisions_for_namesake(agent: &AgentDefinition, name: &str) -> Option<Vec<DecisionKind>> {
    let mut tools = agent.tools.iter().chain(agent.catalog.iter().filter(|tool| !tool.is_bundled()));
    let has_namesake = tools.any(|tool| tool.spec.name == name) || agent.approvals.contains_key(name);
    let own = has_namesake.then(|| decisions_for(agent, name)).filter(|decisions| !decisions.is_empty());
    own.or_else(|| agent.subagents.iter().find_map(|subagent| decisions_for_namesake(subagent, name)))
}

/// Returns whether no standing approval covers the tool of this name in the agent, or in one of its subagents.
pub fn namesake_asks_every_time(agent: &AgentDefinition, name: &str) -> bool {
    let mut tools = agent.tools.iter().chain(&agent.catalog);
    let asks_as_execute = tools.any(|tool| tool.spec.name == name && tool.approval == ToolApproval::AsExecute);
    agent.asks_every_time.contains(name)
        || (asks_as_execute && agent.asks_every_time.contains(EXECUTE))
        || agent.subagents.iter().any(|subagent| namesake_asks_every_time(subagent, name))
}

/// Makes a tool that is picked from the template ask as it does there. The rule that a subagent inherits under the tool's
/// name may have been made for a worker tool of that name.
pub fn bind_picked_tool(agent: &mut AgentDefinition, template: &AgentDefinition, name: &str) {
    let bound = decisions_for(template, name);
    let Some(rule) = agent.approvals.get_mut(name).filter(|_| !bound.is_empty()) else { return };
    rule.retain(|kind| bound.contains(kind));
    if rule.is_empty() {
        *rule = bound;
    }
}

/// Turns `auto_approve` off, so that the stored agent's own approvals take effect. With `asks_by_default`, the tools ask
/// as they do in any agent. Otherwise the built-in and declared tools that it has so far still run unasked.
pub fn end_auto_approve(agent: &mut AgentDefinition, asks_by_default: bool) {
    if !std::mem::take(&mut agent.auto_approve) {
        return;
    }
    if asks_by_default {
        agent.approvals = if agent.review == ReviewMode::Calls { default_policy() } else { Default::default() };
        return;
    }
    let names = agent.added_tool_names().chain([WEB_FETCH]).chain(REMOTE_TOOLS);
    agent.approvals = names.map(|name| (name.to_owned(), Vec::new())).collect();
}

/// Makes the tool ask, with only those of the rule's decisions that are allowed already, and no longer a wait.
pub fn tighten(agent: &mut AgentDefinition, tool: &str, rule: &InterruptRule) -> Result<(), String> {
    if let Some(timeout) = rule.timeout {
        let timeout = shorter(agent.approval_timeouts.for_tool(tool), timeout);
        agent.approval_timeouts.by_tool.insert(tool.into(), timeout);
    }
    if rule.allowed.is_empty() || tool == ASK_HUMAN {
        return Ok(());
    }
    if rule.asks_every_time {
        agent.asks_every_time.insert(tool.into());
    }
    let bound = decisions_for(agent, tool);
    let allowed: Vec<_> =
        rule.allowed.iter().copied().filter(|kind| bound.is_empty() || bound.contains(kind)).collect();
    if allowed.is_empty() {
        let bound = Vec::from_iter(bound.iter().map(|kind| kind.as_str())).join(", ");
        return Err(format!("for `{tool}`, the template allows only {bound}; list one of those"));
    }
    agent.approvals.insert(tool.into(), allowed);
    Ok(())
}

/// A timeout of `None` never ends.
pub fn shorter(first: Option<Duration>, second: Option<Duration>) -> Option<Duration> {
    first.into_iter().chain(second).min()
}
