//! The options that do more than replace a key: placeholders in an entry's settings, and switches.

use super::agents::AgentEntry;
use crate::agent::reader::field::{FieldResult, YamlField, YamlTable};
use crate::text::yaml::{YamlKind, YamlNode};

/// `{$option: NAME, default: VALUE}` stands for that option.
const PLACEHOLDER: &str = "$option";

impl AgentEntry {
    /// Returns the entry's settings with these options filled in, and the options that still have to override those
    /// settings.
    pub(in crate::agent) fn configure<'a>(&self, options: YamlTable<'a>) -> FieldResult<(YamlNode, YamlTable<'a>)> {
        let mut used = Vec::new();
        let mut settings = fill_placeholders(&self.settings, &options, &mut used);
        for (name, keys) in &self.switches {
            if options.read(name, YamlField::boolean)? == Some(true) {
                merge_switch(&mut settings, fill_placeholders(keys, &options, &mut used));
            }
        }
        Ok((settings, options.without(&used)))
    }
}

/// Returns a copy of `node` in which each placeholder is replaced by its option. Adds the names of those options to
/// `used`.
fn fill_placeholders<'a>(node: &'a YamlNode, options: &YamlTable, used: &mut Vec<&'a str>) -> YamlNode {
    let kind = match &node.kind {
        YamlKind::List(items) => {
            YamlKind::List(items.iter().map(|item| fill_placeholders(item, options, used)).collect())
        }
        YamlKind::Map(entries) => {
            let get = |wanted: &str| entries.iter().find(|(key, _)| key == wanted).map(|(_, value)| value);
            if let Some(name) = get(PLACEHOLDER).and_then(YamlNode::text) {
                used.push(name);
                let default = get("default").map(|default| fill_placeholders(default, options, used));
                let value = options.get(name).map(|given| given.node.clone()).or(default);
                return value.unwrap_or(YamlNode { line: node.line, kind: YamlKind::Null });
            }
            YamlKind::Map(
                entries.iter().map(|(key, value)| (key.clone(), fill_placeholders(value, options, used))).collect(),
            )
        }
        other => other.clone(),
    };
    YamlNode { line: node.line, kind }
}

/// Merges a switch's keys into `settings`: a list is extended, the prompt gains a paragraph, and any other key is
/// replaced.
fn merge_switch(settings: &mut YamlNode, more: YamlNode) {
    let YamlKind::Map(settings) = &mut settings.kind else { return };
    let YamlKind::Map(more) = more.kind else { return };
    for (key, value) in more {
        let Some((_, own)) = settings.iter_mut().find(|(known, _)| *known == key) else {
            settings.push((key, value));
            continue;
        };
        match (&mut own.kind, value.kind) {
            (YamlKind::List(items), YamlKind::List(more)) => items.extend(more),
            (YamlKind::Scalar { text, .. }, YamlKind::Scalar { text: more, .. }) if key == "system_prompt" => {
                *text = format!("{}\n\n{more}", text.trim_end());
            }
            (own, kind) => *own = kind,
        }
    }
}
