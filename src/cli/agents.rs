//! Which agents the settings ask for.

use std::path::Path;

use super::Outcome;
use super::settings::{Purpose, Settings};
use super::trust::FoundFile;
use crate::agent::{self, AgentFile, Definition, ModelConfig, Provider, Registries, WORKSPACE_AGENT};

pub const HOW_TO_SET_A_MODEL: &str =
    "set ANTHROPIC_API_KEY, OPENAI_API_KEY, another provider's key or OPENAI_BASE_URL, or pass --model PROVIDER:NAME";

/// Why there are no agents. Each holds a sentence for the person at the terminal.
pub enum LoadError {
    Invalid(String),
    Untrusted(String),
}

impl From<String> for LoadError {
    fn from(message: String) -> Self {
        Self::Invalid(message)
    }
}

impl From<LoadError> for String {
    fn from((LoadError::Invalid(message) | LoadError::Untrusted(message)): LoadError) -> Self {
        message
    }
}

/// Loads an agent's file, or that of a folder. With `needs_trust`, it may ask the person at the terminal.
pub fn load(path: &Path, needs_trust: bool) -> Result<Definition, LoadError> {
    let file = AgentFile::open(path).map_err(|error| error.to_string())?;
    let definition = file.definition().map_err(|error| error.to_string())?;
    if needs_trust {
        let found = FoundFile { path: &file.path, text: &file.text, risky: &file.risky_settings(), flag: "--agent" };
        found.require_trust().map_err(LoadError::Untrusted)?;
    }
    Ok(definition)
}

/// Whether the agents' files were found rather than named. A folder that bears the name of an agent in the registry
/// counts as found, since the person may have meant that agent.
pub fn need_trust(settings: &Settings) -> bool {
    let hides_an_entry = |path: &Path| {
        one_word(path, settings).is_some_and(|name| Registries::bundled().agents.get(name).is_ok()) && path.exists()
    };
    let are_named = settings.names_agents && !settings.agents.iter().any(|path| hides_an_entry(path));
    settings.purpose != Purpose::Serve && !are_named
}

/// The model that `--model` names.
pub fn named_model(text: &str, base: &Path) -> Outcome<ModelConfig> {
    agent::parse_model(text, base).map_err(|setting| format!("--model: {}", setting.message))
}

/// `None` where there is neither an agent nor a model.
pub fn configured(settings: &Settings) -> Result<Option<Vec<Definition>>, LoadError> {
    with_default_model(settings, agent::model_from_env())
}

/// The same agents, for a command that calls no model.
pub fn described(settings: &Settings) -> Outcome<Vec<Definition>> {
    Ok(with_default_model(settings, Some(scripted_model()))?.unwrap_or_default())
}

/// `default` is for an agent from the registry, which has no model of its own.
fn with_default_model(settings: &Settings, default: Option<ModelConfig>) -> Result<Option<Vec<Definition>>, LoadError> {
    let registries = Registries::bundled();
    let model = settings.model.as_ref().map(|(text, base)| named_model(text, base)).transpose()?;
    let default = model.clone().or(default);
    let here = settings.runtime.paths.agent_workdir.clone().unwrap_or_else(|| ".".into());
    let paths = match &settings.agents[..] {
        [] if agent::exists_in(&here) => std::slice::from_ref(&here),
        [] => {
            let entry = registries.agents.get(WORKSPACE_AGENT)?;
            return default.map(|model| Ok(vec![entry.standalone(model, registries)?])).transpose();
        }
        paths => paths,
    };
    let mut definitions: Vec<Definition> = Vec::new();
    for path in paths {
        let mut definition = match bare_name(path, settings).map(|name| registries.agents.get(name)) {
            Some(Ok(entry)) => {
                let no_model = || format!("the agent `{}` needs a model; {HOW_TO_SET_A_MODEL}", entry.name);
                entry.standalone(default.clone().ok_or_else(no_model)?, registries)?
            }
            Some(Err(why)) if path.extension().is_none() => {
                return Err(format!("{}: no such file or folder, and {why}", path.display()).into());
            }
            _ => load(path, need_trust(settings))?,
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

/// The one word that was given for `path`, where no such path exists.
fn bare_name<'a>(path: &'a Path, settings: &Settings) -> Option<&'a str> {
    one_word(path, settings).filter(|_| !path.exists())
}

/// The word that was given for `path`, if it was given as one word.
fn one_word<'a>(path: &'a Path, settings: &Settings) -> Option<&'a str> {
    let is_bare = settings.agent_bases.iter().any(|base| path.parent() == Some(base));
    path.file_name()?.to_str().filter(|_| is_bare)
}

fn scripted_model() -> ModelConfig {
    ModelConfig::new(Provider::Scripted(include_str!("demo/no-model.yaml").into()), "demo")
}

/// What `serve` offers with no model.
pub fn scripted_demo() -> Definition {
    Definition {
        description: Some("Scripted replies, for trying the API.".into()),
        ..Definition::built_in("demo", scripted_model())
    }
}
