//! Options that do more than replace a key: those that an entry's settings stand in for, and its switches.

use super::AgentEntry;
use crate::agent::field::{Field, Result, Table};
use crate::text::yaml::{Kind, Node};

/// `{$option: NAME, default: VALUE}` stands for that option.
const PLACEHOLDER: &str = "$option";

impl AgentEntry {
    /// Its settings under these options, and the options that are still to be laid over them.
    pub(in crate::agent) fn configure<'a>(&self, options: Table<'a>) -> Result<(Node, Table<'a>)> {
        let mut used = Vec::new();
        let mut settings = fill(&self.settings, &options, &mut used);
        for (name, keys) in &self.switches {
            if options.read(name, Field::flag)? == Some(true) {
                add(&mut settings, fill(keys, &options, &mut used));
            }
        }
        Ok((settings, options.without(&used)))
    }
}

fn fill<'a>(node: &'a Node, options: &Table, used: &mut Vec<&'a str>) -> Node {
    let kind = match &node.kind {
        Kind::List(items) => Kind::List(items.iter().map(|item| fill(item, options, used)).collect()),
        Kind::Map(entries) => {
            let get = |wanted: &str| entries.iter().find(|(key, _)| key == wanted).map(|(_, value)| value);
            if let Some(name) = get(PLACEHOLDER).and_then(Node::text) {
                used.push(name);
                let default = get("default").map(|default| fill(default, options, used));
                let value = options.get(name).map(|given| given.node.clone()).or(default);
                return value.unwrap_or(Node { line: node.line, kind: Kind::Null });
            }
            Kind::Map(entries.iter().map(|(key, value)| (key.clone(), fill(value, options, used))).collect())
        }
        other => other.clone(),
    };
    Node { line: node.line, kind }
}

/// A list grows, the prompt gains a paragraph, and any other key is set.
fn add(settings: &mut Node, more: Node) {
    let (Kind::Map(settings), Kind::Map(more)) = (&mut settings.kind, more.kind) else { return };
    for (key, value) in more {
        let Some((_, own)) = settings.iter_mut().find(|(known, _)| *known == key) else {
            settings.push((key, value));
            continue;
        };
        match (&mut own.kind, value.kind) {
            (Kind::List(items), Kind::List(more)) => items.extend(more),
            (Kind::Scalar { text, .. }, Kind::Scalar { text: more, .. }) if key == "system_prompt" => {
                *text = format!("{}\n\n{more}", text.trim_end());
            }
            (own, kind) => *own = kind,
        }
    }
}
