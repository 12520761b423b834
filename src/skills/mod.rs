//! Skills in the Agent Skills format: finding them in host folders, and telling a model of them.
//!
//! A [`Scanner`] turns an agent's sources into a [`Catalog`]. A bad skill costs a warning and nothing else. Every
//! skill's `path` can be read through the catalog's mounts, and only the mounts hold host paths.

mod cache;
mod front_matter;
mod links;
mod prompt;
mod scan;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;
use utoipa::ToSchema;

use crate::agent::{BadSetting, SkillSource};

/// Where the agent sees the sources.
const ROOT: &str = "/holdfast/skills";

/// A path that the agent sees, and the canonical host folder or file behind it.
type Mount = (String, PathBuf);

/// A skill that an agent can use.
#[derive(Clone, Debug, Default, PartialEq, Serialize, ToSchema)]
pub struct Skill {
    pub name: String,
    pub description: String,
    /// Its SKILL.md, as the agent sees it.
    pub path: String,
    /// The label of its source.
    pub source: String,
    pub license: Option<String>,
    pub compatibility: Option<String>,
    pub metadata: BTreeMap<String, String>,
    /// The author's advice. It grants nothing.
    pub allowed_tools: Vec<String>,
}

/// Something to fix in a skill or a source.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = SkillWarning)]
pub struct Warning {
    /// The file or folder, as the agent sees it.
    pub path: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Source {
    label: String,
    path: String,
}

/// An agent's skills at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    /// Those of later sources first, then by name. No name occurs twice.
    pub skills: Vec<Skill>,
    pub warnings: Vec<Warning>,
    /// To be mounted read-only. None lies inside another.
    pub mounts: Vec<Mount>,
    sources: Vec<Source>,
}

/// Finds skills, and reads again only what has changed since it last looked.
#[derive(Default)]
pub struct Scanner {
    memory: cache::Memory,
}

impl Scanner {
    /// Of two skills with one name, that of the later source stays. This blocks.
    pub fn discover(&self, sources: &[SkillSource]) -> Result<Catalog, BadSetting> {
        let mut catalog = Catalog::default();
        let mut found = scan::Found::default();
        // Backwards, so that the first skill under a name is the one to keep.
        for (position, source) in sources.iter().enumerate().rev() {
            if sources.iter().skip(position + 1).any(|later| later.place == source.place) {
                continue;
            }
            let scanned = scan::scan(source, &self.memory, &mut found).map_err(|error| {
                let message = format!("cannot read the folder {}: {error}", scan::dir(source).display());
                BadSetting::new(format!("skills[{position}]"), message)
            })?;
            catalog.sources.insert(0, scanned);
        }
        Ok(Catalog {
            skills: found.skills,
            warnings: found.warnings,
            mounts: found.mounts.into_iter().collect(),
            ..catalog
        })
    }
}
