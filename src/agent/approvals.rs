//! Which tools ask a person: the default policy, and `interrupt_on` laid over it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::field::{Field, Result};
use super::{Approval, Definition, REMOTE_TOOLS, limits};
use crate::core::protocol::DecisionKind;

type Policy = BTreeMap<String, Vec<DecisionKind>>;
/// What `interrupt_on` says.
pub type Overrides = BTreeMap<String, Rule>;

#[derive(Clone)]
pub struct Rule {
    /// A tool with none does not ask.
    allowed: Vec<DecisionKind>,
    /// In place of `limits.approval_timeout`.
    timeout: Option<Option<Duration>>,
}

const EXECUTE: &str = "execute";
pub const ASK_HUMAN: &str = "ask_human";
/// The built-in tools that have no other name and no place in the default policy.
const OTHER_TOOLS: [&str; 4] = ["task", "search_tools", "load_tools", ASK_HUMAN];

/// Each tool's name, its other name in configuration, and whether it asks by default.
const TOOLS: &[(&str, Option<&str>, bool)] = &[
    ("ls", Some("filesystem_ls"), false),
    ("read_file", Some("filesystem_read"), false),
    ("write_file", Some("filesystem_write"), true),
    ("edit_file", Some("filesystem_edit"), true),
    ("delete", Some("filesystem_delete"), true),
    ("glob", Some("filesystem_glob"), false),
    ("grep", Some("filesystem_grep"), false),
    ("download_files", Some("filesystem_download"), false),
    (EXECUTE, Some("shell_execute"), true),
    ("write_todos", None, false),
];

pub fn default_policy() -> Policy {
    TOOLS.iter().filter(|(.., asks)| *asks).map(|&(name, ..)| (name.into(), DecisionKind::ALL.into())).collect()
}

/// With their other names.
pub fn built_in_names<'a>() -> impl Iterator<Item = &'a str> {
    let names = TOOLS.iter().flat_map(|&(name, other, _)| [Some(name), other]).flatten();
    names.chain(OTHER_TOOLS).map(|name| -> &'a str { name })
}

pub fn is_built_in(name: &str) -> bool {
    built_in_names().any(|built_in| built_in == name)
}

/// The name that the model sees, for a tool that has another in configuration.
pub fn canonical_name(written: &str) -> &str {
    TOOLS.iter().find(|(_, other, _)| *other == Some(written)).map_or(written, |(name, ..)| name)
}

pub fn read(interrupt_on: &Field) -> Result<Overrides> {
    let mut overrides = Overrides::new();
    for (written, field) in interrupt_on.entries()? {
        let tool = canonical_name(written);
        let rule = rule(&field)?;
        let lists_decisions = || field.entries().is_ok_and(|keys| keys.iter().any(|(key, _)| *key != "timeout"));
        if tool == ASK_HUMAN && (rule.allowed.is_empty() || lists_decisions()) {
            return Err(
                field.fault("a question always waits for its answer; remove the key, or set only its `timeout`")
            );
        }
        if overrides.insert(tool.into(), rule).is_some() {
            return Err(field.fault(format!("`{tool}` is set under both of its names; keep one")));
        }
    }
    Ok(overrides)
}

/// An added tool keeps its empty list, which outranks its own `approval`.
pub fn lay_over(agent: &mut Definition, overrides: &Overrides) {
    agent.patience.by_tool.extend(overrides.iter().filter_map(|(tool, rule)| Some((tool.clone(), rule.timeout?))));
    let approvals = overrides.iter().filter(|(tool, _)| *tool != ASK_HUMAN);
    agent.approvals.extend(approvals.map(|(tool, rule)| (tool.clone(), rule.allowed.clone())));
    agent.approvals.retain(|tool, allowed| !allowed.is_empty() || !TOOLS.iter().any(|(name, ..)| name == tool));
}

/// A tool that is reviewed as `execute` is also waits as long.
pub fn share_patience(agent: &mut Definition) {
    let Some(&timeout) = agent.patience.by_tool.get(EXECUTE) else { return };
    for tool in agent.tools.iter().chain(&agent.catalog).filter(|tool| tool.approval == Approval::AsExecute) {
        agent.patience.by_tool.entry(tool.spec.name.clone()).or_insert(timeout);
    }
}

/// Each name must be that of a tool of `agent`, or of an agent below it, which may inherit the entry.
pub fn check_names(interrupt_on: &Field, agent: &Definition) -> Result<()> {
    let (mut names, mut servers): (Vec<&str>, Vec<&str>) = (built_in_names().collect(), Vec::new());
    let mut agents = vec![agent];
    while let Some(agent) = agents.pop() {
        names.extend(agent.tools.iter().chain(&agent.catalog).map(|tool| tool.spec.name.as_str()));
        names.extend(agent.code.tools.iter().map(|tool| tool.spec.name.as_str()));
        servers.extend(agent.mcp_servers.iter().map(|server| server.name.as_str()));
        names.extend(REMOTE_TOOLS.into_iter().filter(|_| !agent.remotes.is_empty()));
        agents.extend(&agent.subagents);
    }
    names.sort_unstable();
    names.dedup();
    for (name, rule) in interrupt_on.entries()? {
        let is_served = servers.iter().any(|server| name.strip_prefix(server).is_some_and(|it| it.starts_with('_')));
        if !is_served && !names.contains(&name) {
            return Err(rule.fault(interrupt_on.unknown(name, &names)));
        }
    }
    Ok(())
}

fn rule(field: &Field) -> Result<Rule> {
    if !field.is_map() {
        let asks = field.flag().map_err(|_| field.expected("true, false or {allowed_decisions: [...]}"))?;
        return Ok(Rule { allowed: if asks { DecisionKind::ALL.into() } else { Vec::new() }, timeout: None });
    }
    let table = field.table(&["allowed_decisions", "timeout"])?;
    let timeout = table.read("timeout", limits::timeout)?;
    if timeout.is_some() && table.get("allowed_decisions").is_none() {
        return Ok(Rule { allowed: DecisionKind::ALL.into(), timeout });
    }
    let list = table.require("allowed_decisions", "[approve, reject]")?;
    let choices = DecisionKind::ALL.map(|kind| (kind.as_str(), kind));
    let chosen = list.items()?.iter().map(|item| item.choice(&choices)).collect::<Result<Vec<_>>>()?;
    if chosen.is_empty() {
        return Err(list.fault("nobody could answer; list a decision, or set the tool to false"));
    }
    Ok(Rule { allowed: DecisionKind::ALL.into_iter().filter(|kind| chosen.contains(kind)).collect(), timeout })
}
