//! `holdfast skills`.

use std::path::{Path, PathBuf};

use clap::Subcommand;
use serde_json::json;

use super::screen::{one_line, say_json};
use super::settings::{Flags, Settings};
use super::{Outcome, agents, say};
use crate::runtime::skill_catalogs;
use crate::skills::{self, Catalog};
use crate::text::count;

#[derive(Subcommand)]
pub enum Command {
    /// List each agent's skills, with their sources, what they override, and warnings
    List {
        #[command(flatten)]
        flags: Flags,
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

pub fn run(command: Command) -> Outcome {
    match command {
        Command::List { flags, json } => list(flags, json),
        Command::Check { dir, json } => check(&dir, json),
    }
}

fn list(flags: Flags, json: bool) -> Outcome {
    let settings = Settings::load_without_access(flags)?;
    let definitions = agents::configured(&settings)?.unwrap_or_else(|| vec![agents::scripted_demo()]);
    let catalogs = skill_catalogs(&settings.runtime, definitions)?;
    if json {
        let agent = |(name, it): &(_, Catalog)| json!({"name": name, "skills": it.skills, "warnings": it.warnings});
        say_json(json!({"agents": catalogs.iter().map(agent).collect::<Vec<_>>()}));
    } else {
        say(catalogs.iter().map(|(name, catalog)| table(name, catalog)).collect::<Vec<_>>().join("\n\n"));
    }
    Ok(())
}

fn table(agent: &str, catalog: &Catalog) -> String {
    /// A longer cell pushes its own row along, and not every row.
    const MAX_COLUMN_CHARS: usize = 64;

    let mut rows = vec![["NAME", "SOURCE", "OVERRIDES"].map(String::from)];
    rows.extend(catalog.skills.iter().map(|skill| {
        let overrides: Vec<_> = skill.overrides.iter().map(|earlier| earlier.source.as_str()).collect();
        [skill.name.as_str(), &skill.source, &overrides.join(", ")].map(one_line)
    }));
    let [names, sources] = [0, 1].map(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or_default().min(MAX_COLUMN_CHARS)
    });
    let mut lines = vec![format!("{agent}: {}", count(catalog.skills.len(), "skill"))];
    for [name, source, overrides] in rows.iter().filter(|_| !catalog.skills.is_empty()) {
        lines.push(format!("  {name:names$}  {source:sources$}  {overrides}").trim_end().into());
    }
    lines.extend(catalog.warnings.iter().map(|it| one_line(&format!("  warning: {}: {}", it.path, it.message))));
    lines.join("\n")
}

fn check(dir: &Path, json: bool) -> Outcome {
    let verdicts = skills::check(dir);
    let faults: usize = verdicts.iter().map(|verdict| verdict.faults.len()).sum();
    if json {
        say_json(json!({"valid": faults == 0, "items": verdicts}));
    } else {
        for skills::Verdict { path, faults } in &verdicts {
            say(format_args!("{:<6} {}", if faults.is_empty() { "ok" } else { "FAULT" }, one_line(path)));
            faults.iter().for_each(|fault| say(format_args!("         {}", one_line(fault))));
        }
    }
    if faults == 0 { Ok(()) } else { Err(format!("found {}", count(faults, "fault"))) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::skills::{Overridden, Skill, Warning};

    #[test]
    fn a_table_has_one_row_for_each_skill_and_warning() {
        let mut catalog = Catalog::default();
        assert_eq!(table("a", &catalog), "a: 0 skills");
        let overrides = ["project", "bundled"].map(|source| Overridden { source: source.into(), path: "p".into() });
        catalog.skills = vec![
            Skill { name: "pbs-hpc".into(), source: "Site".into(), overrides: overrides.into(), ..Skill::default() },
            Skill { name: "x\ny".into(), source: "personal".into(), ..Skill::default() },
        ];
        catalog.warnings = vec![Warning { path: "/p".into(), message: "fix it".into() }];
        let lines = [
            "a: 2 skills",
            "  NAME     SOURCE    OVERRIDES",
            "  pbs-hpc  Site      project, bundled",
            "  x y      personal",
            "  warning: /p: fix it",
        ];
        assert_eq!(table("a", &catalog), lines.join("\n"));
    }
}
