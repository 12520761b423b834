//! Finds and reads an agent's file, and says where in it a fault lies.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use super::field::{Fault, Field};
use super::{Definition, Registries, paths, tree};
use crate::text::{read_text, yaml};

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
pub fn load(path: &Path) -> Result<Definition, ConfigError> {
    let shown = find(path)?;
    let definition = read(&shown)
        .and_then(|(file, base, root)| tree::read(&Field::root(&root), &file, &base, Registries::bundled()));
    definition.map_err(|fault| ConfigError { file: shown, fault })
}

/// An agent's file, the folder at which its paths start, and its keys.
pub(super) fn open(path: &Path) -> Result<(PathBuf, PathBuf, yaml::Node), ConfigError> {
    let file = find(path)?;
    read(&file).map_err(|fault| ConfigError { file, fault })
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

fn read(file: &Path) -> Result<(PathBuf, PathBuf, yaml::Node), Fault> {
    let unreadable = |error: io::Error| keyless(None, format!("cannot read the file: {error}"));
    let text = read_text(file, MAX_FILE_BYTES).map_err(unreadable)?;
    let root = parse(&text)?;
    // Where the file is a link, its paths start at the link, which is where its user sees it.
    let base = folder_of(file).canonicalize().map_err(unreadable)?;
    let file = base.join(file.file_name().unwrap_or_default());
    Ok((file, base, root))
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
