//! Reads `interrupt_on`, which overrides the default policy on which tools ask a person for approval.

use std::collections::BTreeMap;
use std::time::Duration;

use super::field::{FieldResult, YamlField};
use super::limits;
use crate::agent::approvals::{
    ASK_HUMAN, EXECUTE, PROCESS, built_in_tool_names, canonical_tool_name, is_in_default_policy,
};
use crate::agent::definition::AgentDefinition;
use crate::agent::remote_agent::REMOTE_TOOLS;
use crate::agent::review_mode::ReviewMode;
use crate::agent::tool_definition::ToolApproval;
use crate::core::protocol::{DecisionKind, WRITE_CHANGES, check_group_name};

/// Each of these groups gets a row in the database at every pause.
const MAX_REVIEWER_GROUPS: usize = 32;

/// The entries of `interrupt_on`, by the canonical name of the tool.
pub type InterruptRules = BTreeMap<String, InterruptRule>;

#[derive(Clone)]
pub struct InterruptRule {
    /// A tool with no allowed decision does not ask.
    pub(super) allowed: Vec<DecisionKind>,
    /// Whether `allowed_decisions` is written out without `approve_always`.
    pub(super) asks_every_time: bool,
    /// If set, this replaces `limits.approval_timeout`. An inner `None` means that the call waits for ever.
    pub(super) timeout: Option<Option<Duration>>,
    /// The groups that decide, sorted. If there are none, the thread's owner decides.
    pub(super) reviewers: Vec<String>,
}

pub fn read(interrupt_on: &YamlField) -> FieldResult<InterruptRules> {
    let mut rules = InterruptRules::new();
    for (name, field) in interrupt_on.entries()? {
        let tool = canonical_tool_name(name);
        let rule = read_rule(&field)?;
        let lists_decisions = || field.entries().is_ok_and(|keys| keys.iter().any(|(key, _)| *key != "timeout"));
        if tool == ASK_HUMAN && (rule.allowed.is_empty() || lists_decisions()) {
            return Err(
                field.error("a question always waits for its answer; remove the key, or set only its `timeout`")
            );
        }
        if rules.insert(tool.into(), rule).is_some() {
            return Err(field.error(format!("`{tool}` is set under both of its names; keep one")));
        }
    }
    Ok(rules)
}

/// Gives the agent the default approvals of its `review`, and overrides them and their timeouts with `rules`.
pub fn apply(agent: &mut AgentDefinition, rules: &InterruptRules) {
    if agent.review == ReviewMode::Effects {
        agent.approvals.clear();
    }
    for (tool, rule) in rules {
        if let Some(timeout) = rule.timeout {
            agent.approval_timeouts.by_tool.insert(tool.clone(), timeout);
        }
        if rule.asks_every_time {
            agent.asks_every_time.insert(tool.clone());
        }
        if tool != ASK_HUMAN {
            agent.approvals.insert(tool.clone(), rule.allowed.clone());
        }
    }
    // An added tool keeps its empty list, because that list overrides the tool's own `approval`. Under `review: effects` a
    // file tool does too, because it would otherwise ask before it writes to a store mount.
    if agent.review == ReviewMode::Calls {
        agent.approvals.retain(|tool, allowed| !allowed.is_empty() || !is_in_default_policy(tool));
    }
}

/// Gives the approval timeout of `execute` to the tools that ask whenever `execute` does.
pub fn share_execute_timeout(agent: &mut AgentDefinition) {
    let Some(&timeout) = agent.approval_timeouts.by_tool.get(EXECUTE) else { return };
    agent.approval_timeouts.by_tool.entry(PROCESS.into()).or_insert(timeout);
    for tool in agent.tools.iter().chain(&agent.catalog).filter(|tool| tool.approval == ToolApproval::AsExecute) {
        agent.approval_timeouts.by_tool.entry(tool.spec.name.clone()).or_insert(timeout);
    }
}

/// The names of the tools of an agent, and of its subagents at any depth.
pub struct KnownToolNames<'a> {
    pub names: Vec<&'a str>,
    /// The tools of an MCP server are not known yet, but their names begin with that of the server.
    servers: Vec<&'a str>,
}

impl<'a> KnownToolNames<'a> {
    pub fn of(agent: &'a AgentDefinition) -> Self {
        let mut names: Vec<&str> = built_in_tool_names().chain([WRITE_CHANGES]).collect();
        let mut servers: Vec<&str> = Vec::new();
        let mut agents = vec![agent];
        while let Some(agent) = agents.pop() {
            names.extend(agent.added_tool_names());
            names.extend(agent.web.tool_names().map(|name| name as &str));
            servers.extend(agent.mcp_servers.iter().map(|server| server.name.as_str()));
            if !agent.remotes.is_empty() {
                names.extend(REMOTE_TOOLS);
            }
            agents.extend(&agent.subagents);
        }
        names.sort_unstable();
        names.dedup();
        Self { names, servers }
    }

    pub fn contains(&self, name: &str) -> bool {
        let is_mcp_tool =
            self.servers.iter().any(|server| name.strip_prefix(server).is_some_and(|rest| rest.starts_with('_')));
        is_mcp_tool || self.names.contains(&name)
    }
}

/// Checks that each key names a tool of `agent`, or a tool of a subagent at any depth, which may inherit the rule.
pub fn check_names(interrupt_on: &YamlField, agent: &AgentDefinition) -> FieldResult<()> {
    let known = KnownToolNames::of(agent);
    for (name, rule) in interrupt_on.entries()? {
        if !known.contains(name) {
            return Err(rule.error(interrupt_on.unknown_key_message(name, &known.names)));
        }
    }
    Ok(())
}

fn read_rule(field: &YamlField) -> FieldResult<InterruptRule> {
    if !field.is_map() {
        let asks = field.boolean().map_err(|_| field.expected("true, false or {allowed_decisions: [...]}"))?;
        let allowed = if asks { DecisionKind::all() } else { Vec::new() };
        return Ok(InterruptRule { allowed, asks_every_time: false, timeout: None, reviewers: Vec::new() });
    }
    let table = field.table(&["allowed_decisions", "timeout", "reviewers"])?;
    let timeout = table.read("timeout", limits::timeout)?;
    let reviewers = table.read("reviewers", read_reviewers)?.unwrap_or_default();
    if (timeout.is_some() || !reviewers.is_empty()) && table.get("allowed_decisions").is_none() {
        return Ok(InterruptRule { allowed: DecisionKind::all(), asks_every_time: false, timeout, reviewers });
    }
    let list = table.require("allowed_decisions", "[approve, reject]")?;
    // `approve_always` is a form of `approve`, and has no kind of its own.
    let kinds = DecisionKind::all().into_iter().map(|kind| (kind.as_str(), Some(kind)));
    let choices = Vec::from_iter(kinds.chain([("approve_always", None)]));
    let chosen = list.items()?.iter().map(|item| item.choice(&choices)).collect::<FieldResult<Vec<_>>>()?;
    if chosen.is_empty() {
        return Err(list.error("nobody could answer; list a decision, or set the tool to false"));
    }
    let asks_every_time = !chosen.contains(&None);
    if !asks_every_time && !chosen.contains(&Some(DecisionKind::Approve)) {
        return Err(list.error("`approve_always` also approves the call, so list `approve` too"));
    }
    if !asks_every_time && !reviewers.is_empty() {
        return Err(list.error("reviewers decide on each call, so remove `approve_always`"));
    }
    Ok(InterruptRule {
        allowed: DecisionKind::all().into_iter().filter(|kind| chosen.contains(&Some(*kind))).collect(),
        asks_every_time,
        timeout,
        reviewers,
    })
}

fn read_reviewers(list: &YamlField) -> FieldResult<Vec<String>> {
    let mut groups = list.text_list()?;
    groups.iter().try_for_each(|group| check_group_name(group)).map_err(|cause| list.error(cause))?;
    groups.sort_unstable();
    groups.dedup();
    match groups.len() {
        0 => Err(list.error("nobody could decide; list a group, or remove the key")),
        1..=MAX_REVIEWER_GROUPS => Ok(groups),
        _ => Err(list.error(format!("a tool has at most {MAX_REVIEWER_GROUPS} groups of reviewers"))),
    }
}
