//! `memory`: the files that are always in the prompt.

use std::io::ErrorKind;
use std::path::{Component, Path, PathBuf};

use super::field::{Field, Result, Table};
use super::{Definition, paths};

const MAX_FILES: usize = 32;

/// A memory file on the host, such as one beside `agent.yaml`.
#[derive(Clone, Debug, PartialEq)]
pub struct HostMemory {
    /// As it is written in `memory`.
    pub name: String,
    /// The workspace file that the same name means. A name that leaves the agent's folder means none.
    pub agent_path: Option<String>,
    /// Its absolute path, with no link followed.
    pub path: PathBuf,
    /// Its canonical path at the start. `None` if there was no such file.
    pub target: Option<PathBuf>,
}

/// A relative name means that file of the workspace, and also the one beside `agent.yaml` if there is one.
pub fn read(agent: &mut Definition, table: &Table, base: &Path) -> Result<()> {
    let items = table.read("memory", Field::items)?;
    let is_turned_off = items.as_ref().is_some_and(Vec::is_empty);
    agent.discover_memory =
        table.read("discover_memory", Field::flag)?.unwrap_or(agent.discover_memory && !is_turned_off);
    for (position, item) in items.unwrap_or_default().iter().enumerate() {
        if position == MAX_FILES {
            return Err(item.fault(format!("more than {MAX_FILES} files; merge some")));
        }
        let name = item.word()?;
        let is_host_only = name.starts_with("~/") || name.starts_with("../");
        let agent_path = if is_host_only { None } else { Some(paths::agent_path(item)?) };
        if let Some(path) = agent_path.as_ref().filter(|path| !agent.memory.contains(path)) {
            agent.memory.push(path.clone());
        }
        // An agent that has no file has no folder for a file to be beside.
        if is_host_only || (agent.file.is_some() && !name.starts_with('/')) {
            let path = without_dots(&paths::resolve(name.as_ref(), base).map_err(|message| item.fault(message))?);
            let target = existing_file(&path, is_host_only).map_err(|message| item.fault(message))?;
            if let Some(twin) = target.is_none().then(|| in_other_case(&path)).flatten() {
                return Err(item.fault(format!("there is no such file beside agent.yaml; did you mean `{twin}`?")));
            }
            // `./NAME` looks like a host path, so it is kept in order to warn if the file is in neither place.
            let is_new = !agent.host_memory.iter().any(|earlier| earlier.path == path);
            if is_new && (target.is_some() || name.starts_with("./")) {
                agent.host_memory.push(HostMemory { name: name.into(), agent_path, path, target });
            }
        }
    }
    Ok(())
}

/// The name of a file that differs from the one at `path` only in letter case.
fn in_other_case(path: &Path) -> Option<String> {
    let wanted = path.file_name()?;
    let mut names = path.parent()?.read_dir().ok()?.flatten().map(|entry| entry.file_name());
    names.find(|name| name != wanted && name.eq_ignore_ascii_case(wanted))?.into_string().ok()
}

/// The same path with each `.` and `..` worked out, without a look at the disk.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}

/// The canonical path of a file that can be read. `None` if nothing is there, and nothing has to be.
fn existing_file(path: &Path, is_required: bool) -> std::result::Result<Option<PathBuf>, String> {
    let unreadable = |error| format!("cannot read {}: {error}; correct the path, or the file", path.display());
    let target = match path.canonicalize() {
        Err(error) if !is_required && !path.is_symlink() && is_absent(error.kind()) => return Ok(None),
        target => target.map_err(unreadable)?,
    };
    if !target.is_file() {
        return Err(format!("{} is not a file; name each file by itself", path.display()));
    }
    std::fs::File::open(&target).map_err(unreadable)?;
    Ok(Some(target))
}

fn is_absent(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::NotFound | ErrorKind::NotADirectory)
}
