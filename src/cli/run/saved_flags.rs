//! The flags that are saved with a thread, so that a later `holdfast run` continues it with the same agent and model.
//! Their paths are absolute, so they mean the same from any folder.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::agent::{self, AgentDefinition, AgentFile, AgentOverrides, AgentRegistries, UnusedFlag};
use crate::cli::settings::CliSettings;
use crate::cli::{CliResult, agents};

/// The agent, model and overrides that a terminal chose for a thread. This is stored as JSON, so it may only gain
/// fields.
#[derive(Clone, Serialize, Deserialize)]
pub struct SavedThreadFlags {
    pub agent: AgentSelection,
    /// Whether the user named the agent's file. A file that was discovered must be trusted each time that it is loaded.
    #[serde(default)]
    pub agent_was_named: bool,
    /// The model that replaces the agent's own.
    pub model: Option<String>,
    #[serde(flatten)]
    pub overrides: AgentOverrides,
}

/// Where an agent is loaded from: a file, or the registry's entry of that name.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AgentSelection {
    File(PathBuf),
    Registry(String),
}

impl AgentSelection {
    /// Returns the agent that the settings ask for. `name` can only choose among the configured agents, because any
    /// client may have set it.
    pub fn from_settings(settings: &CliSettings, name: Option<&str>) -> CliResult<Self> {
        let mut definitions = agents::load_without_model(settings)?;
        let names =
            definitions.iter().map(|definition| format!("`{}`", definition.name)).collect::<Vec<_>>().join(", ");
        definitions.retain(|definition| name.is_none_or(|name| name == definition.name));
        match (&definitions[..], name) {
            ([AgentDefinition { file: Some(file), .. }], _) => Ok(Self::File(file.clone())),
            ([only], _) => Ok(Self::Registry(only.name.clone())),
            (_, Some(name)) => {
                Err(format!("the thread's agent is `{name}`, and not {names}; pass --agent or --server"))
            }
            (_, None) => Err(format!("the settings name the agents {names}; choose one with --agent")),
        }
    }
}

/// Checks a `provider:name` model, and makes the path absolute if the model is a script.
pub fn with_absolute_script_path(text: &str, base: &Path) -> CliResult<String> {
    let model = agents::parse_model_flag(text, base)?;
    let name = text.split_once(':').unwrap_or_default().1.trim();
    if !matches!(model.provider, agent::ProviderKind::Scripted(_)) || name.starts_with("~/") {
        return Ok(text.into());
    }
    let script = std::path::absolute(base.join(name)).map_err(|error| format!("--model: {error}"))?;
    Ok(format!("scripted:{}", script.display()))
}

impl SavedThreadFlags {
    pub fn to_json(&self) -> CliResult<String> {
        serde_json::to_string(self).map_err(|error| format!("cannot keep the flags: {error}"))
    }

    /// Loads the agent with these flags applied. Also returns the flags that do not apply to that agent.
    pub fn load_agent(&mut self) -> CliResult<(AgentDefinition, Vec<UnusedFlag>)> {
        let model = self.model.as_ref().map(|text| agents::parse_model_flag(text, Path::new(""))).transpose()?;
        let default_model = model.clone().or_else(agent::model_from_env);
        let review = self.overrides.review;
        let mut definition = match &self.agent {
            AgentSelection::File(path) => {
                let file = AgentFile::open(path).map_err(|error| error.to_string())?.with_review(review);
                agents::load_opened(&file, default_model.as_ref(), !self.agent_was_named)?
            }
            AgentSelection::Registry(name) => {
                let model = default_model.ok_or_else(|| format!("no model is set; {}", agents::HOW_TO_SET_A_MODEL))?;
                let registries = AgentRegistries::bundled();
                registries.agents.get(name)?.standalone_with_review(model, review, registries)?
            }
        };
        if let Some(model) = &model {
            definition.set_model(model);
        }
        self.overrides.canonicalize_folders()?;
        let unused = self.overrides.apply(&mut definition);
        Ok((definition, unused))
    }
}
