//! Which agents the settings ask for.

use std::path::Path;

use super::Outcome;
use super::settings::Settings;
use crate::agent::{self, Definition, ModelConfig, Provider};

pub const HOW_TO_SET_A_MODEL: &str =
    "set ANTHROPIC_API_KEY, OPENAI_API_KEY or OPENAI_BASE_URL, or pass --model PROVIDER:NAME";

/// The model that `--model` names.
pub fn named_model(text: &str, base: &Path) -> Outcome<ModelConfig> {
    agent::parse_model(text, base).map_err(|setting| format!("--model: {}", setting.message))
}

/// `None` where there is neither an agent nor a model.
pub fn configured(settings: &Settings) -> Outcome<Option<Vec<Definition>>> {
    let model = settings.model.as_ref().map(|(text, base)| named_model(text, base)).transpose()?;
    let here = settings.runtime.paths.agent_workdir.clone().unwrap_or_else(|| ".".into());
    let paths = match &settings.agents[..] {
        [] if agent::exists_in(&here) => std::slice::from_ref(&here),
        [] => {
            return Ok(model
                .or_else(agent::model_from_env)
                .map(|model| vec![Definition::built_in("deep_agent", model)]));
        }
        paths => paths,
    };
    let mut definitions: Vec<Definition> = Vec::new();
    for path in paths {
        let mut definition = agent::load(path).map_err(|error| error.to_string())?;
        definition.model = model.clone().unwrap_or(definition.model);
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

/// What `serve` offers with no model.
pub fn scripted_demo() -> Definition {
    let model = ModelConfig::new(Provider::Scripted(include_str!("demo/no-model.yaml").into()), "demo");
    Definition {
        description: Some("Scripted replies, for trying the API.".into()),
        ..Definition::built_in("demo", model)
    }
}
