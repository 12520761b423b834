//! Which agents the settings ask for.

use std::path::Path;

use super::Outcome;
use super::settings::Settings;
use crate::agent::{self, Definition, ModelConfig, Provider, Registries, WORKSPACE_AGENT};

pub const HOW_TO_SET_A_MODEL: &str =
    "set ANTHROPIC_API_KEY, OPENAI_API_KEY, another provider's key or OPENAI_BASE_URL, or pass --model PROVIDER:NAME";

/// The model that `--model` names.
pub fn named_model(text: &str, base: &Path) -> Outcome<ModelConfig> {
    agent::parse_model(text, base).map_err(|setting| format!("--model: {}", setting.message))
}

/// `None` where there is neither an agent nor a model.
pub fn configured(settings: &Settings) -> Outcome<Option<Vec<Definition>>> {
    with_default_model(settings, agent::model_from_env())
}

/// The same agents, for a command that calls no model.
pub fn described(settings: &Settings) -> Outcome<Vec<Definition>> {
    Ok(with_default_model(settings, Some(scripted_model()))?.unwrap_or_default())
}

/// `default` is for an agent from the registry, which has no model of its own.
fn with_default_model(settings: &Settings, default: Option<ModelConfig>) -> Outcome<Option<Vec<Definition>>> {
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
                return Err(format!("{}: no such file or folder, and {why}", path.display()));
            }
            _ => agent::load(path).map_err(|error| error.to_string())?,
        };
        if let Some(model) = &model {
            definition.set_model(model);
        }
        match definitions.iter().find(|other| other.name == definition.name) {
            None => definitions.push(definition),
            Some(other) if other.file == definition.file => {}
            Some(other) => {
                return Err(format!("{}: name: another agent is also called `{}`", path.display(), other.name));
            }
        }
    }
    Ok(Some(definitions))
}

/// The one word that was given for `path`, where no such path exists.
fn bare_name<'a>(path: &'a Path, settings: &Settings) -> Option<&'a str> {
    let is_bare = settings.agent_bases.iter().any(|base| path.parent() == Some(base));
    path.file_name()?.to_str().filter(|_| is_bare && !path.exists())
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
