//! The plain types that describe an agent's skills, their sources and their mounts.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;
use utoipa::ToSchema;

/// The agent path below which the host sources are mounted.
pub const SKILLS_ROOT: &str = "/holdfast/skills";

/// A host folder or file that the agent sees below `/holdfast/skills`.
#[derive(Clone, Debug, PartialEq)]
pub struct SkillMount {
    /// The path that the agent sees.
    pub agent_path: String,
    /// The canonical path on the host.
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
    pub overrides: Vec<OverriddenSkill>,
}

/// A skill that has given way to one of a later source.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = OverriddenSkill)]
pub struct OverriddenSkill {
    /// The label of its source.
    pub source: String,
    pub path: String,
}

/// Something to fix in a skill or a source.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[schema(as = SkillWarning)]
pub struct SkillWarning {
    /// The file or folder, as the agent sees it.
    pub path: String,
    pub message: String,
}

impl SkillWarning {
    pub(super) fn new(path: &str, message: String) -> Self {
        Self { path: path.into(), message }
    }
}

/// A source of skills, as the prompt describes it to the model.
#[derive(Clone, Debug, PartialEq)]
pub struct SkillSourceInfo {
    pub label: String,
    /// The path that the agent sees.
    pub path: String,
    pub writable: bool,
}

/// An agent's skills at one moment.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SkillCatalog {
    /// The skills of later sources come first, and each source's skills are sorted by name. No name occurs twice.
    pub skills: Vec<Skill>,
    pub warnings: Vec<SkillWarning>,
    pub(super) sources: Vec<SkillSourceInfo>,
}
