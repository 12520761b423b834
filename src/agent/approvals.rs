//! Which tools ask a person: the default policy, and `interrupt_on` laid over it.

use std::collections::{BTreeMap, BTreeSet};

use super::field::{Field, Result};
use crate::protocol::DecisionKind;

type Policy = BTreeMap<String, Vec<DecisionKind>>;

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
    ("execute", Some("shell_execute"), true),
    ("write_todos", None, false),
];

pub fn default_policy() -> Policy {
    TOOLS.iter().filter(|(.., asks)| *asks).map(|&(name, ..)| (name.into(), DecisionKind::ALL.into())).collect()
}

pub fn lay_over(policy: &mut Policy, interrupt_on: &Field) -> Result<()> {
    let names: Vec<&str> = TOOLS.iter().flat_map(|&(name, other, _)| [Some(name), other]).flatten().collect();
    let mut seen = BTreeSet::new();
    for (written, rule) in interrupt_on.table(&names)?.iter() {
        let tool = TOOLS.iter().find(|(_, other, _)| *other == Some(written)).map_or(written, |(name, ..)| name);
        if !seen.insert(tool) {
            return Err(rule.fault(format!("`{tool}` is set under both of its names; keep one")));
        }
        match decisions(rule)? {
            Some(allowed) => policy.insert(tool.into(), allowed),
            None => policy.remove(tool),
        };
    }
    Ok(())
}

/// `None` for a tool that does not ask.
fn decisions(rule: &Field) -> Result<Option<Vec<DecisionKind>>> {
    if !rule.is_map() {
        let asks = rule.flag().map_err(|_| rule.expected("true, false or {allowed_decisions: [...]}"))?;
        return Ok(asks.then(|| DecisionKind::ALL.into()));
    }
    let table = rule.table(&["allowed_decisions"])?;
    let list = table.require("allowed_decisions", "[approve, reject]")?;
    let choices = DecisionKind::ALL.map(|kind| (kind.as_str(), kind));
    let chosen = list.items()?.iter().map(|item| item.choice(&choices)).collect::<Result<Vec<_>>>()?;
    if chosen.is_empty() {
        return Err(list.fault("nobody could answer; list a decision, or set the tool to false"));
    }
    Ok(Some(DecisionKind::ALL.into_iter().filter(|kind| chosen.contains(kind)).collect()))
}
