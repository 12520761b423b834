//! Finds and reads an agent's file, and says where in it a fault lies.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use super::field::{Fault, Field};
use super::{Definition, Registries, RiskySetting, paths, tree, trust};
use crate::text::{read_text, settings, yaml};

const MAX_FILE_BYTES: u64 = 1024 * 1024;
/// The line of a value that was set in code.
pub(super) const NO_LINE: usize = 0;

/// Why an agent cannot be loaded. It reads `file:line: key: cause; fix`.
#[derive(Debug, thiserror::Error)]
pub struct ConfigError {
    file: PathBuf,
    fault: Fault,
}

impl ConfigError {
    pub(super) fn new(file: PathBuf, fault: Fault) -> Self {
        Self { file, fault }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Fault { key, line, message } = &self.fault;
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

/// Loads an agent from its file, or from the folder that holds its `agent.yaml`.
#[cfg(test)]
pub fn load(path: &Path) -> Result<Definition, ConfigError> {
    AgentFile::open(path)?.definition()
}

/// An agent's file, read once, so that what a person is asked to trust is what is obeyed.
pub struct AgentFile {
    /// What errors call it.
    shown: PathBuf,
    /// Its path in `base`.
    pub path: PathBuf,
    /// The canonical folder at which its paths start.
    pub(super) base: PathBuf,
    pub text: String,
    pub(super) root: yaml::Node,
}

impl AgentFile {
    /// `path` is the file, or the folder that holds it.
    pub fn open(path: &Path) -> Result<Self, ConfigError> {
        let file = find(path)?;
        read(&file).map_err(|fault| ConfigError { file, fault })
    }

    pub fn definition(&self) -> Result<Definition, ConfigError> {
        let definition = tree::read(&Field::root(&self.root), &self.path, &self.base, Registries::bundled());
        definition.map_err(|fault| ConfigError { file: self.shown.clone(), fault })
    }

    /// The settings that reach outside the sandbox, or turn approvals off.
    pub fn risky_settings(&self) -> Vec<RiskySetting> {
        trust::risky_settings(&Field::root(&self.root), &self.base)
    }
}

fn find(path: &Path) -> Result<PathBuf, ConfigError> {
    locate(path).map_err(|message| ConfigError { file: path.into(), fault: keyless(None, message) })
}

/// Whether `folder` holds an `agent.yaml`, under any spelling that [`load`] accepts.
pub fn exists_in(folder: &Path) -> bool {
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
        [one, other, ..] => Err(format!("both {} and {} exist; name one of them", one.display(), other.display())),
    }
}

fn read(file: &Path) -> Result<AgentFile, Fault> {
    let unreadable = |error: io::Error| keyless(None, format!("cannot read the file: {error}"));
    let text = read_text(file, MAX_FILE_BYTES).map_err(unreadable)?;
    let root = parse_checked(&text)?;
    // Where the file is a link, its paths start at the link, which is where its user sees it.
    let base = folder_of(file).canonicalize().map_err(unreadable)?;
    let path = base.join(file.file_name().unwrap_or_default());
    Ok(AgentFile { shown: file.into(), path, base, text, root })
}

/// As [`parse`], for what a user typed or pasted.
pub(super) fn parse_checked(text: &str) -> Result<yaml::Node, Fault> {
    parse(&settings::check_yaml(text).map_err(|error| keyless(Some(error.line), error.message))?)
}

pub(super) fn parse(text: &str) -> Result<yaml::Node, Fault> {
    let root = yaml::parse(text.trim_start_matches('\u{feff}'));
    let root = root.map_err(|error| keyless(Some(error.line), error.message))?;
    if matches!(root.kind, yaml::Kind::Null) {
        return Err(keyless(None, "the file is empty; it needs at least a `name` and a `model`".into()));
    }
    Ok(root)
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

pub(super) fn keyless(line: Option<usize>, message: String) -> Fault {
    Fault { key: String::new(), line, message }
}
