//! A stored agent is one that was made over the API. Its definition is derived from that of its template, which is an
//! agent that the operator serves, so it inherits whatever it does not set.

use std::path::Path;

use serde_json::Value;

use super::definition::{AgentDefinition, BadSetting};
use super::draft::json_to_yaml;
use super::reader::field::YamlField;
use super::reader::{stored, values};

impl AgentDefinition {
    /// Returns the stored agent `name` that has these keys of `agent.yaml`, with this agent as its template.
    /// `uploads_folder` is where this node puts uploaded skills. This function reads nothing from the host.
    pub fn derive(&self, name: &str, keys: &Value, uploads_folder: &Path) -> Result<Self, BadSetting> {
        let root = json_to_yaml(keys);
        stored::read(self, name, &YamlField::root(&root), uploads_folder)
            .map_err(|error| BadSetting::new(error.key, error.message))
    }
}

/// Checks that an agent may have exactly this name. The error says which names there can be.
pub fn check_agent_name(name: &str) -> Result<(), String> {
    let node = json_to_yaml(&name.into());
    match values::agent_name(&YamlField::root(&node)) {
        Ok(trimmed) if trimmed == name => Ok(()),
        Ok(_) => Err("it begins or ends with a space; remove that".into()),
        Err(error) => Err(error.message),
    }
}
