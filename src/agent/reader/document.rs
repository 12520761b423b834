//! A whole YAML document that describes an agent, and the error that says where in the document a problem lies.

use std::fmt;
use std::path::PathBuf;

use super::field::{FieldError, FieldResult, YamlField};
use crate::extension::AgentExtensions;
use crate::text::settings;
use crate::text::yaml::{self, YamlKind, YamlNode};

/// The line number of a value that was set in code.
pub const NO_LINE: usize = 0;

/// Why an agent cannot be loaded. It is displayed as `file:line: key: cause; fix`.
#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    file: PathBuf,
    error: FieldError,
}

impl ConfigError {
    pub fn new(file: PathBuf, error: FieldError) -> Self {
        Self { file, error }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let FieldError { key, line, message } = &self.error;
        write!(formatter, "{}", self.file.display())?;
        if let Some(line) = line.filter(|&line| line != NO_LINE) {
            write!(formatter, ":{line}")?;
        }
        if !key.is_empty() {
            write!(formatter, ": {key}")?;
        }
        write!(formatter, ": {message}")
    }
}

/// The keys and the code of an agent that a program describes. The keys are parsed, but not yet validated.
#[derive(Debug)]
pub struct ParsedAgent {
    /// The name that error messages use for the agent.
    pub label: PathBuf,
    pub file: Option<PathBuf>,
    /// The folder that relative paths start from.
    pub base: PathBuf,
    pub root: YamlNode,
    pub code: AgentExtensions,
    pub subagents: Vec<Self>,
}

impl ParsedAgent {
    pub fn field(&self) -> YamlField<'_> {
        YamlField::root(&self.root)
    }

    /// Adds this agent's label to an error in one of its keys.
    pub fn config_error(&self, error: FieldError) -> ConfigError {
        ConfigError::new(self.label.clone(), error)
    }

    /// Turns an error in this subagent into an error in the `subagents` key of its parent.
    pub fn error_in_parent(&self, error: FieldError) -> FieldError {
        FieldError { key: "subagents".into(), line: None, message: self.config_error(error).to_string() }
    }
}

/// Like [`parse_yaml`], but first looks for the mistakes that come from typing and pasting.
pub fn parse_user_yaml(text: &str) -> FieldResult<YamlNode> {
    parse_yaml(&settings::check_yaml(text)?)
}

/// Parses a document, which must not be empty.
pub fn parse_yaml(text: &str) -> FieldResult<YamlNode> {
    let root = yaml::parse(text)?;
    if matches!(root.kind, YamlKind::Null) {
        let message = "the file is empty; it needs at least a `name` and a `model`";
        return Err(FieldError::without_key(None, message.into()));
    }
    Ok(root)
}
