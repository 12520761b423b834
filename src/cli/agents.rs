//! Loads the agents that the settings ask for, from files or from the registry.

use std::path::{Path, PathBuf};

use super::CliResult;
use super::settings::{CliSettings, SettingsPurpose};
use super::settings_trust::DiscoveredSettingsFile;
use crate::agent::{self, AgentDefinition, AgentFile, AgentRegistries, ModelConfig, ProviderKind, WORKSPACE_AGENT};

pub const HOW_TO_SET_A_MODEL: &str =
    "set ANTHROPIC_API_KEY, OPENAI_API_KEY, another provider's key or OPENAI_BASE_URL, or pass --model PROVIDER:NAME";

/// Why the agents could not be loaded. Each variant holds a message for the user.
pub enum AgentLoadError {
    Invalid(String),
    Untrusted(String),
}

impl From<String> for AgentLoadError {
    fn from(message: String) -> Self {
        Self::Invalid(message)
    }
}

impl From<AgentLoadError> for String {
    fn from(error: AgentLoadError) -> Self {
        match error {
            AgentLoadError::Invalid(message) | AgentLoadError::Untrusted(message) => message,
        }
    }
}

/// Loads an agent from its file or its folder. With `needs_trust`, this may ask the user whether to trust the file.
pub fn load(
    path: &Path,
    default_model: Option<&ModelConfig>,
    needs_trust: bool,
) -> Result<AgentDefinition, AgentLoadError> {
    load_opened(&AgentFile::open(path).map_err(|error| error.to_string())?, default_model, needs_trust)
}

/// Like [`load`], for a file that has been read.
pub fn load_opened(
    file: &AgentFile,
    default_model: Option<&ModelConfig>,
    needs_trust: bool,
) -> Result<AgentDefinition, AgentLoadError> {
    let definition = file.definition(default_model).map_err(|error| error.to_string())?;
    if needs_trust {
        let found = DiscoveredSettingsFile {
            path: &file.path,
            text: &file.text,
            risky: &file.risky_settings(),
            flag: "--agent",
        };
        found.require_trust().map_err(AgentLoadError::Untrusted)?;
    }
    Ok(definition)
}

/// Whether the agents' files need the user's trust, because they were discovered rather than named. A folder that has
/// the name of an agent in the registry counts as discovered, since the user may have meant the registry's agent.
pub fn files_need_trust(settings: &CliSettings) -> bool {
    let hides_an_entry = |path: &Path| {
        single_word(path, settings).is_some_and(|name| AgentRegistries::bundled().agents.get(name).is_ok())
            && path.exists()
    };
    let are_named = settings.agents_were_named && !settings.agents.iter().any(|path| hides_an_entry(path));
    settings.purpose != SettingsPurpose::Serve && !are_named
}

/// Parses the value of `--model`. The path of a script starts at `base`.
pub fn parse_model_flag(text: &str, base: &Path) -> CliResult<ModelConfig> {
    agent::parse_model(text, base).map_err(|setting| format!("--model: {}", setting.message))
}

/// Loads the agents that the settings ask for. Returns `None` if neither an agent nor a model is configured.
pub fn load_configured(settings: &CliSettings) -> Result<Option<Vec<AgentDefinition>>, AgentLoadError> {
    with_default_model(settings, agent::model_from_env())
}

/// Like [`load_configured`], for a command that calls no model and so works without one.
pub fn load_without_model(settings: &CliSettings) -> CliResult<Vec<AgentDefinition>> {
    Ok(with_default_model(settings, Some(scripted_model()))?.unwrap_or_default())
}

/// `default_model` is for an agent from the registry, which has no model of its own.
fn with_default_model(
    settings: &CliSettings,
    default_model: Option<ModelConfig>,
) -> Result<Option<Vec<AgentDefinition>>, AgentLoadError> {
    let registries = AgentRegistries::bundled();
    let model = settings.model.as_ref().map(|model| parse_model_flag(&model.text, &model.base)).transpose()?;
    let default_model = model.clone().or(default_model);
    let working_dir = working_dir(settings);
    let paths = match &settings.agents[..] {
        [] if agent::has_agent_file(&working_dir) => std::slice::from_ref(&working_dir),
        [] => {
            let entry = registries.agents.get(WORKSPACE_AGENT)?;
            return default_model.map(|model| Ok(vec![entry.standalone(model, registries)?])).transpose();
        }
        paths => paths,
    };
    let mut definitions: Vec<AgentDefinition> = Vec::new();
    for path in paths {
        let mut definition = match registry_name(path, settings).map(|name| registries.agents.get(name)) {
            Some(Ok(entry)) => {
                let no_model = || format!("the agent `{}` needs a model; {HOW_TO_SET_A_MODEL}", entry.name);
                entry.standalone(default_model.clone().ok_or_else(no_model)?, registries)?
            }
            Some(Err(reason)) if path.extension().is_none() => {
                return Err(format!("{}: no such file or folder, and {reason}", path.display()).into());
            }
            _ => load(path, default_model.as_ref(), files_need_trust(settings))?,
        };
        if let Some(model) = &model {
            definition.set_model(model);
        }
        match definitions.iter().find(|other| other.name == definition.name) {
            None => definitions.push(definition),
            Some(other) if other.file == definition.file => {}
            Some(other) => {
                return Err(format!("{}: name: another agent is also called `{}`", path.display(), other.name).into());
            }
        }
    }
    Ok(Some(definitions))
}

/// Returns the folder whose `agent.yaml` is served if no agent is named.
fn working_dir(settings: &CliSettings) -> PathBuf {
    settings.node.paths.agent_workdir.clone().unwrap_or_else(|| ".".into())
}

/// The files of a server's agents, as they were found at its start. So a file that is gone later is an error, and no
/// reason to serve the built-in agent in its place.
#[derive(Clone)]
pub struct AgentFiles {
    paths: Vec<PathBuf>,
    /// The text of `--model`, with the folder that the path of a script starts from.
    model_flag: Option<(String, PathBuf)>,
    /// The names of the agents that come from the registry, which no file may take.
    registry_names: Vec<String>,
}

impl AgentFiles {
    pub fn of(settings: &CliSettings) -> Self {
        let mut paths = Vec::new();
        let mut registry_names = Vec::new();
        for path in &settings.agents {
            match registry_name(path, settings).and_then(|name| AgentRegistries::bundled().agents.get(name).ok()) {
                Some(entry) => registry_names.push(entry.name.clone()),
                None => paths.push(path.clone()),
            }
        }
        if settings.agents.is_empty() {
            paths.extend(Some(working_dir(settings)).filter(|folder| agent::has_agent_file(folder)));
        }
        let model_flag = settings.model.as_ref().map(|model| (model.text.clone(), model.base.clone()));
        Self { paths, model_flag, registry_names }
    }

    /// Returns each file's agent, or why the file cannot be used. This function blocks.
    pub fn read_again(&self) -> Vec<CliResult<AgentDefinition>> {
        let read: Vec<_> = self.paths.iter().map(|path| self.read(path)).collect();
        let names: Vec<_> = read.iter().flatten().map(|agent| (agent.name.clone(), agent.file.clone())).collect();
        // It cannot be told which of two files with the same name is right, so neither is used.
        let refuse_shared_name = |(read, path): (CliResult<AgentDefinition>, &PathBuf)| {
            let agent = read?;
            let is_shared = names.iter().any(|(name, file)| *name == agent.name && *file != agent.file);
            if is_shared || self.registry_names.contains(&agent.name) {
                return Err(format!("{}: name: another agent is also called `{}`", path.display(), agent.name));
            }
            Ok(agent)
        };
        read.into_iter().zip(&self.paths).map(refuse_shared_name).collect()
    }

    fn read(&self, path: &Path) -> CliResult<AgentDefinition> {
        let model = self.model_flag.as_ref().map(|(text, base)| parse_model_flag(text, base)).transpose()?;
        let mut definition = load(path, model.clone().or_else(agent::model_from_env).as_ref(), false)?;
        if let Some(model) = &model {
            definition.set_model(model);
        }
        Ok(definition)
    }
}

/// Returns the name to look up in the registry, if `path` was given as a single word and does not exist.
fn registry_name<'a>(path: &'a Path, settings: &CliSettings) -> Option<&'a str> {
    if path.exists() { None } else { single_word(path, settings) }
}

/// Returns the word that the user gave for `path`, if the user gave a single word with no folder.
fn single_word<'a>(path: &'a Path, settings: &CliSettings) -> Option<&'a str> {
    let is_bare = settings.agent_bases.iter().any(|base| path.parent() == Some(base));
    if is_bare { path.file_name()?.to_str() } else { None }
}

pub fn scripted_model() -> ModelConfig {
    ModelConfig::new(ProviderKind::Scripted(include_str!("demo/no-model.yaml").into()), "demo")
}

/// Returns the agent that `serve` offers if no model is set.
pub fn scripted_demo_agent() -> AgentDefinition {
    AgentDefinition {
        description: Some("Scripted replies, for trying the API.".into()),
        ..AgentDefinition::built_in("demo", scripted_model())
    }
}
