//! Reads `permissions`.

use super::field::{FieldResult, YamlField};
use super::paths;
use crate::agent::definition::PermissionRule;

const MAX_PATTERNS: usize = 1000;

pub fn read(field: &YamlField) -> FieldResult<Vec<PermissionRule>> {
    let rules: Vec<PermissionRule> = field.items()?.iter().map(read_rule).collect::<FieldResult<_>>()?;
    if rules.iter().map(|rule| rule.paths.len()).sum::<usize>() > MAX_PATTERNS {
        return Err(field.error(format!("more than {MAX_PATTERNS} paths; use globs")));
    }
    Ok(rules)
}

fn read_rule(field: &YamlField) -> FieldResult<PermissionRule> {
    let table = field.table(&["operations", "paths", "mode", "shell"])?;
    let operations = non_empty_items(table.require("operations", "[read, write]")?)?;
    let is_write = |item: &YamlField| item.choice(&[("read", false), ("write", true)]);
    let writes: Vec<bool> = operations.iter().map(is_write).collect::<FieldResult<_>>()?;
    let patterns = non_empty_items(table.require("paths", "[/workspace/secrets/**]")?)?;
    Ok(PermissionRule {
        read: writes.contains(&false),
        write: writes.contains(&true),
        paths: patterns.iter().map(read_pattern).collect::<FieldResult<_>>()?,
        mode: table.require("mode", "deny")?.variant()?,
        shell: table.read("shell", YamlField::boolean)?.unwrap_or(true),
        may_open_secrets: true,
    })
}

/// An empty list is refused, because the rule would only look as if it protected something.
fn non_empty_items<'a>(field: &YamlField<'a>) -> FieldResult<Vec<YamlField<'a>>> {
    let items = field.items()?;
    if items.is_empty() {
        return Err(field.error("is empty, so the rule would do nothing"));
    }
    Ok(items)
}

fn read_pattern(field: &YamlField) -> FieldResult<String> {
    let written = field.trimmed_text()?;
    let absolute = if written.starts_with("**") { format!("/{written}") } else { written.into() };
    let pattern = paths::normalize_agent_path(&absolute).map_err(|message| field.error(message))?;
    globset::Glob::new(&pattern).map_err(|error| field.error(format!("is not a glob: {}", error.kind())))?;
    Ok(pattern)
}
