//! `holdfast skills`, which lists the agents' skills or checks skills against the specification.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use serde_json::json;

use super::screen::{one_line, print_json, print_line};
use super::settings::{CliSettings, SettingsFlags};
use super::{CliResult, agents};
use crate::node::skill_catalogs;
use crate::skills::{self, SkillCatalog};
use crate::text::pluralize;

#[derive(Subcommand)]
pub enum SkillsCommand {
    /// List each agent's skills, with their sources, what they override, and warnings
    List {
        #[command(flatten)]
        flags: SettingsFlags,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check skills against the Agent Skills specification, strictly
    Check {
        /// A skill's folder, or a folder of skills
        dir: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

pub fn run(command: SkillsCommand) -> CliResult {
    match command {
        SkillsCommand::List { flags, json } => list(flags, json),
        SkillsCommand::Check { dir, json } => check(&dir, json),
    }
}

fn list(flags: SettingsFlags, json: bool) -> CliResult {
    let settings = CliSettings::load_without_access(flags)?;
    let definitions = agents::load_configured(&settings)?.unwrap_or_else(|| vec![agents::scripted_demo_agent()]);
    let catalogs = skill_catalogs(&settings.node, definitions)?;
    if json {
        let agents = catalogs
            .iter()
            .map(|(name, catalog)| json!({"name": name, "skills": catalog.skills, "warnings": catalog.warnings}));
        print_json(json!({"agents": agents.collect::<Vec<_>>()}));
    } else {
        print_line(catalogs.iter().map(|(name, catalog)| format_table(name, catalog)).collect::<Vec<_>>().join("\n\n"));
    }
    Ok(())
}

fn format_table(agent: &str, catalog: &SkillCatalog) -> String {
    /// A cell that is longer than this shifts only its own row, and does not widen the whole column.
    const MAX_COLUMN_CHARS: usize = 64;

    let mut rows = vec![["NAME", "SOURCE", "OVERRIDES"].map(String::from)];
    rows.extend(catalog.skills.iter().map(|skill| {
        let overrides: Vec<_> = skill.overrides.iter().map(|earlier| earlier.source.as_str()).collect();
        [skill.name.as_str(), &skill.source, &overrides.join(", ")].map(one_line)
    }));
    let column_width = |column: usize| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default().min(MAX_COLUMN_CHARS)
    };
    let name_width = column_width(0);
    let source_width = column_width(1);
    let mut lines = vec![format!("{agent}: {}", pluralize(catalog.skills.len(), "skill"))];
    if !catalog.skills.is_empty() {
        for [name, source, overrides] in &rows {
            lines.push(format!("  {name:name_width$}  {source:source_width$}  {overrides}").trim_end().into());
        }
    }
    for warning in &catalog.warnings {
        lines.push(one_line(&format!("  warning: {}: {}", warning.path, warning.message)));
    }
    lines.join("\n")
}

fn check(dir: &Path, json: bool) -> CliResult {
    let reports = skills::check(dir);
    let faults: usize = reports.iter().map(|report| report.faults.len()).sum();
    if json {
        print_json(json!({"valid": faults == 0, "items": reports}));
    } else {
        for skills::SkillCheckReport { path, faults } in &reports {
            print_line(format_args!("{:<6} {}", if faults.is_empty() { "ok" } else { "FAULT" }, one_line(path)));
            faults.iter().for_each(|fault| print_line(format_args!("         {}", one_line(fault))));
        }
    }
    if faults == 0 { Ok(()) } else { Err(format!("found {}", pluralize(faults, "fault"))) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::skills::{OverriddenSkill, Skill, SkillWarning};

    #[test]
    fn a_table_has_one_row_for_each_skill_and_warning() {
        let mut catalog = SkillCatalog::default();
        assert_eq!(format_table("a", &catalog), "a: 0 skills");
        let overrides =
            ["project", "bundled"].map(|source| OverriddenSkill { source: source.into(), path: "p".into() });
        catalog.skills = vec![
            Skill { name: "pbs-hpc".into(), source: "Site".into(), overrides: overrides.into(), ..Skill::default() },
            Skill { name: "x\ny".into(), source: "personal".into(), ..Skill::default() },
        ];
        catalog.warnings = vec![SkillWarning { path: "/p".into(), message: "fix it".into() }];
        let lines = [
            "a: 2 skills",
            "  NAME     SOURCE    OVERRIDES",
            "  pbs-hpc  Site      project, bundled",
            "  x y      personal",
            "  warning: /p: fix it",
        ];
        assert_eq!(format_table("a", &catalog), lines.join("\n"));
    }
}
