//! Skills in the Agent Skills format: finding them, telling a model of them, and checking them.
//!
//! A [`Scanner`] turns an agent's [`Sources`] into [`HostSkills`], whose mounts go into the sandbox, and that sandbox
//! completes them to a [`Catalog`]. A bad skill costs a warning and nothing else. Every skill's `path` can be read in
//! the sandbox, and a catalog holds no host path.

mod bundled;
mod cache;
mod check;
mod front_matter;
mod host;
mod links;
mod placeholders;
mod policy;
mod prompt;
mod seen;
mod sources;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::BTreeMap;
use std::path::PathBuf;

pub use bundled::Bundled;
pub use check::{Verdict, check};
pub use front_matter::MAX_FILE_BYTES;
pub use host::mount_point;
pub use placeholders::{Placeholders, Resolved};
pub use prompt::json_line;
use serde::Serialize;
pub use sources::{HostSkills, PERSONAL, Scanner, Sources, personal_folder};
use utoipa::ToSchema;

/// Where the agent sees the sources.
const ROOT: &str = "/holdfast/skills";
/// A folder that holds one of these is another tool's plugin.
const PLUGIN_MANIFESTS: [&str; 4] = [".claude-plugin", ".codex-plugin", ".cursor-plugin", "gemini-extension.json"];

/// A host folder or file that the agent sees below `/holdfast/skills`.
#[derive(Clone, Debug, PartialEq)]
pub struct SkillMount {
    pub at: String,
    /// Canonical.
    pub host: PathBuf,
    pub writable: bool,
}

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
    /// Whether the model may use it only when a person asks for it by name.
    pub disable_model_invocation: bool,
    /// The skills of this name in earlier sources, the latest first.
    pub overrides: Vec<Overridden>,
}

/// A skill that has given way to one of a later source.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = OverriddenSkill)]
pub struct Overridden {
    /// The label of its source.
    pub source: String,
    pub path: String,
}

/// Something to fix in a skill or a source.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = SkillWarning)]
pub struct Warning {
    /// The file or folder, as the agent sees it.
    pub path: String,
    pub message: String,
}

impl Warning {
    fn new(path: &str, message: String) -> Self {
        Self { path: path.into(), message }
    }
}

#[derive(Clone, Debug, PartialEq)]
struct Source {
    label: String,
    /// As the agent sees it.
    path: String,
    writable: bool,
}

/// An agent's skills at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalog {
    /// Those of later sources first, then by name. No name occurs twice.
    pub skills: Vec<Skill>,
    pub warnings: Vec<Warning>,
    sources: Vec<Source>,
}
