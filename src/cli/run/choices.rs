//! What a terminal has chosen for a thread, in a form that means the same from any folder.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::agent::{self, Definition, Overrides, Registries, UnusedFlag};
use crate::cli::settings::Settings;
use crate::cli::{Outcome, agents};

/// These are stored with a thread, so their JSON may only gain fields.
#[derive(Clone, Serialize, Deserialize)]
pub struct Choices {
    pub agent: Source,
    /// Whether the person named the agent's file. One that was found has to be trusted each time that it is loaded.
    #[serde(default)]
    pub agent_was_named: bool,
    /// In place of the agent's own.
    pub model: Option<String>,
    #[serde(flatten)]
    pub overrides: Overrides,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    File(PathBuf),
    Registry(String),
}

impl Source {
    /// The agent that the settings ask for. `name` only picks among them, since any client may have set it.
    pub fn configured(settings: &Settings, name: Option<&str>) -> Outcome<Self> {
        let mut found = agents::described(settings)?;
        let names = found.iter().map(|it| format!("`{}`", it.name)).collect::<Vec<_>>().join(", ");
        found.retain(|it| name.is_none_or(|name| name == it.name));
        match (&found[..], name) {
            ([Definition { file: Some(file), .. }], _) => Ok(Self::File(file.clone())),
            ([only], _) => Ok(Self::Registry(only.name.clone())),
            (_, Some(name)) => {
                Err(format!("the thread's agent is `{name}`, and not {names}; pass --agent or --server"))
            }
            (_, None) => Err(format!("the settings name the agents {names}; choose one with --agent")),
        }
    }
}

/// The same model, with the absolute path of any script.
pub fn anchored_model(text: &str, base: &Path) -> Outcome<String> {
    let model = agents::named_model(text, base)?;
    let name = text.split_once(':').unwrap_or_default().1.trim();
    if !matches!(model.provider, agent::Provider::Scripted(_)) || name.starts_with("~/") {
        return Ok(text.into());
    }
    let script = std::path::absolute(base.join(name)).map_err(|error| format!("--model: {error}"))?;
    Ok(format!("scripted:{}", script.display()))
}

impl Choices {
    pub fn stored(&self) -> Outcome<String> {
        serde_json::to_string(self).map_err(|error| format!("cannot keep the flags: {error}"))
    }

    /// The agent, and the flags that it cannot follow.
    pub fn define(&mut self) -> Outcome<(Definition, Vec<UnusedFlag>)> {
        let model = self.model.as_ref().map(|text| agents::named_model(text, Path::new(""))).transpose()?;
        let mut definition = match &self.agent {
            Source::File(file) => agents::load(file, !self.agent_was_named)?,
            Source::Registry(name) => {
                let model = model.clone().or_else(agent::model_from_env);
                let model = model.ok_or_else(|| format!("no model is set; {}", agents::HOW_TO_SET_A_MODEL))?;
                Registries::bundled().agents.get(name)?.standalone(model, Registries::bundled())?
            }
        };
        if let Some(model) = &model {
            definition.set_model(model);
        }
        self.overrides.anchor()?;
        let unused = self.overrides.apply(&mut definition);
        Ok((definition, unused))
    }
}
