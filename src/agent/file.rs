//! Finds and reads an agent's file.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fs, io};

use super::definition::AgentDefinition;
use super::model_config::ModelConfig;
use super::reader::document::{self, ConfigError};
use super::reader::field::{FieldError, YamlField};
use super::reader::{paths, tree};
use super::registry::AgentRegistries;
use super::review_mode::ReviewMode;
use super::trust::{self, RiskySetting};
use crate::text::read_text;
use crate::text::yaml::YamlNode;

const MAX_FILE_BYTES: u64 = 1024 * 1024;

/// Loads an agent from its file, or from the folder that holds its `agent.yaml`.
#[cfg(test)]
pub fn load(path: &Path) -> Result<AgentDefinition, ConfigError> {
    AgentFile::open(path)?.definition(None)
}

/// An agent's file. It is read only once, so the settings that a person is asked to trust are the settings that take
/// effect.
pub struct AgentFile {
    /// The path that error messages show.
    display_path: PathBuf,
    /// The file's path below `base`.
    pub path: PathBuf,
    /// The canonical folder that the file's relative paths start from.
    pub(super) base: PathBuf,
    pub text: String,
    pub(super) root: YamlNode,
    /// A flag's value, which takes the place of the file's `review`.
    review: Option<ReviewMode>,
}

impl AgentFile {
    /// Reads the file at `path`, or the `agent.yaml` in the folder at `path`.
    pub fn open(path: &Path) -> Result<Self, ConfigError> {
        let file =
            locate(path).map_err(|message| ConfigError::new(path.into(), FieldError::without_key(None, message)))?;
        read(&file).map_err(|error| ConfigError::new(file, error))
    }

    pub fn with_review(self, review: Option<ReviewMode>) -> Self {
        Self { review, ..self }
    }

    /// Validates the settings, and builds the agent from them. `default_model` is for an agent of the registry.
    pub fn definition(&self, default_model: Option<&ModelConfig>) -> Result<AgentDefinition, ConfigError> {
        let root = YamlField::root(&self.root);
        let definition =
            tree::read(&root, &self.path, &self.base, default_model, self.review, AgentRegistries::bundled());
        definition.map_err(|error| ConfigError::new(self.display_path.clone(), error))
    }

    /// Returns the settings that reach outside the sandbox or turn approvals off.
    pub fn risky_settings(&self) -> Vec<RiskySetting> {
        trust::risky_settings(&YamlField::root(&self.root), &self.base)
    }
}

/// Whether `folder` holds an `agent.yaml`, under any spelling that [`AgentFile::open`] accepts.
pub fn has_agent_file(folder: &Path) -> bool {
    agent_files(folder).is_ok_and(|files| !files.is_empty())
}

fn locate(path: &Path) -> Result<PathBuf, String> {
    let path = paths::resolve(path, Path::new(""))?;
    let folder = if path.is_dir() {
        &path
    } else if !path.exists() && path.file_name().is_some_and(is_agent_file) {
        folder_of(&path)
    } else {
        return Ok(path);
    };
    match agent_files(folder).map_err(|error| format!("cannot read the folder: {error}"))?.as_slice() {
        [] => Err("no agent.yaml is there; `holdfast init` writes one".into()),
        [file] => Ok(file.clone()),
        [first, second, ..] => {
            Err(format!("both {} and {} exist; name one of them", first.display(), second.display()))
        }
    }
}

fn read(file: &Path) -> Result<AgentFile, FieldError> {
    let unreadable = |error: io::Error| FieldError::without_key(None, format!("cannot read the file: {error}"));
    let text = read_text(file, MAX_FILE_BYTES).map_err(unreadable)?;
    let root = document::parse_user_yaml(&text)?;
    // If the file is a link, relative paths start at the link, because that is where the user sees the file.
    let base = folder_of(file).canonicalize().map_err(unreadable)?;
    let path = base.join(file.file_name().unwrap_or_default());
    Ok(AgentFile { display_path: file.into(), path, base, text, root, review: None })
}

fn agent_files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.flatten();
    let mut files: Vec<_> =
        entries.filter(|entry| is_agent_file(&entry.file_name())).map(|entry| entry.path()).collect();
    files.sort();
    Ok(files)
}

fn is_agent_file(name: &OsStr) -> bool {
    name.eq_ignore_ascii_case("agent.yaml") || name.eq_ignore_ascii_case("agent.yml")
}

fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
