//! `permissions`.

use super::field::{Field, Result};
use super::{Rule, RuleMode, paths};

const MAX_PATTERNS: usize = 1000;
const MODES: &[(&str, RuleMode)] =
    &[("allow", RuleMode::Allow), ("deny", RuleMode::Deny), ("interrupt", RuleMode::Interrupt)];

pub fn read(field: &Field) -> Result<Vec<Rule>> {
    let rules: Vec<Rule> = field.items()?.iter().map(rule).collect::<Result<_>>()?;
    match rules.iter().map(|rule| rule.paths.len()).sum() {
        ..=MAX_PATTERNS => Ok(rules),
        _ => Err(field.fault(format!("more than {MAX_PATTERNS} paths; use globs"))),
    }
}

fn rule(field: &Field) -> Result<Rule> {
    let table = field.table(&["operations", "paths", "mode", "shell"])?;
    let operations = some_items(table.require("operations", "[read, write]")?)?;
    let is_write = |item: &Field| item.choice(&[("read", false), ("write", true)]);
    let writes: Vec<bool> = operations.iter().map(is_write).collect::<Result<_>>()?;
    Ok(Rule {
        read: writes.contains(&false),
        write: writes.contains(&true),
        paths: some_items(table.require("paths", "[/workspace/secrets/**]")?)?
            .iter()
            .map(pattern)
            .collect::<Result<_>>()?,
        mode: table.require("mode", "deny")?.choice(MODES)?,
        shell: table.read("shell", Field::flag)?.unwrap_or(true),
    })
}

/// An empty list would make a rule that looks as if it protects something.
fn some_items<'a>(field: &Field<'a>) -> Result<Vec<Field<'a>>> {
    Some(field.items()?)
        .filter(|items| !items.is_empty())
        .ok_or_else(|| field.fault("is empty, so the rule would do nothing"))
}

fn pattern(field: &Field) -> Result<String> {
    let written = field.word()?;
    let anywhere = if written.starts_with("**") { format!("/{written}") } else { written.into() };
    let pattern = paths::normal(&anywhere).map_err(|message| field.fault(message))?;
    globset::Glob::new(&pattern).map_err(|error| field.fault(format!("is not a glob: {}", error.kind())))?;
    Ok(pattern)
}
