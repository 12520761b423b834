//! An agent that a program describes. Its settings become keys of `agent.yaml`, so the same reader validates both kinds
//! of agent.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::definition::AgentDefinition;
use super::file::AgentFile;
use super::model_config::ModelConfig;
use super::reader::document::{self, ConfigError, NO_LINE, ParsedAgent};
use super::reader::field::{FieldError, FieldResult};
use super::reader::tree;
use super::registry::AgentRegistries;
use crate::extension::AgentExtensions;
use crate::text::decode_text;
use crate::text::yaml::{YamlKind, YamlNode};

/// Where the keys of an [`AgentDraft`] come from.
#[derive(Clone)]
pub(crate) enum AgentDraftSource {
    /// The agent starts with nothing but this name.
    Name(String),
    /// The text of an `agent.yaml`.
    Text(String),
    File(PathBuf),
}

/// An agent as a program has described it so far. Nothing has been read or validated yet.
#[derive(Clone)]
pub(crate) struct AgentDraft {
    pub source: AgentDraftSource,
    /// Each setting replaces the same key of the source.
    pub settings: Vec<(String, Value)>,
    pub code: AgentExtensions,
    pub subagents: Vec<Self>,
}

impl AgentDraft {
    /// Reads and validates the agent. This function blocks.
    pub fn build(self, registries: &AgentRegistries) -> Result<AgentDefinition, ConfigError> {
        self.build_with_default_model(None, registries)
    }

    /// Like [`Self::build`], but an agent that names no model gets `default_model`.
    pub fn build_with_default_model(
        self,
        default_model: Option<&ModelConfig>,
        registries: &AgentRegistries,
    ) -> Result<AgentDefinition, ConfigError> {
        let parsed = self.parse()?;
        tree::read_parsed(&parsed, default_model, registries).map_err(|error| parsed.config_error(error))
    }

    /// Parses the source, and applies the settings to it. This function blocks.
    pub(super) fn parse(self) -> Result<ParsedAgent, ConfigError> {
        let mut parsed = parse_source(self.source)?;
        // A root that is not a map is left for the reader to refuse.
        if let YamlKind::Map(entries) = &mut parsed.root.kind {
            parsed.root.line = NO_LINE;
            for (key, value) in self.settings {
                entries.retain(|(other, _)| *other != key);
                entries.push((key, json_to_yaml(&value)));
            }
        }
        let subagents = self.subagents.into_iter().map(Self::parse).collect::<Result<_, _>>()?;
        Ok(ParsedAgent { code: self.code, subagents, ..parsed })
    }
}

fn parse_source(source: AgentDraftSource) -> Result<ParsedAgent, ConfigError> {
    match source {
        AgentDraftSource::Name(name) => {
            let root = json_to_yaml(&serde_json::json!({"name": name}));
            agent_without_file(format!("agent `{name}`").into(), Ok(root))
        }
        AgentDraftSource::Text(text) => agent_without_file("the agent's YAML".into(), parse_string(&text)),
        AgentDraftSource::File(path) => {
            let AgentFile { path, base, root, .. } = AgentFile::open(&path)?;
            Ok(ParsedAgent {
                label: path.clone(),
                file: Some(path),
                base,
                root,
                code: AgentExtensions::default(),
                subagents: Vec::new(),
            })
        }
    }
}

/// The string is decoded like a file, because a string that comes from `include_str!` may begin with a byte-order mark.
fn parse_string(text: &str) -> FieldResult<YamlNode> {
    let text = decode_text(text.as_bytes()).map_err(|message| FieldError::without_key(None, message))?;
    document::parse_user_yaml(&text)
}

/// Returns an agent whose relative paths start at the working directory.
fn agent_without_file(label: PathBuf, root: FieldResult<YamlNode>) -> Result<ParsedAgent, ConfigError> {
    let root = root.map_err(|error| ConfigError::new(label.clone(), error))?;
    let base = Path::new(".").canonicalize().map_err(|error| {
        let message = format!("cannot use the working directory: {error}");
        ConfigError::new(label.clone(), FieldError::without_key(None, message))
    })?;
    Ok(ParsedAgent { label, file: None, base, root, code: AgentExtensions::default(), subagents: Vec::new() })
}

pub(super) fn json_to_yaml(value: &Value) -> YamlNode {
    let kind = match value {
        Value::Null => YamlKind::Null,
        Value::String(text) => YamlKind::Scalar { text: text.clone(), plain: false },
        Value::Bool(_) | Value::Number(_) => YamlKind::Scalar { text: value.to_string(), plain: true },
        Value::Array(items) => YamlKind::List(items.iter().map(json_to_yaml).collect()),
        Value::Object(entries) => {
            YamlKind::Map(entries.iter().map(|(key, value)| (key.clone(), json_to_yaml(value))).collect())
        }
    };
    YamlNode { line: NO_LINE, kind }
}
