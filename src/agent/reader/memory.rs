//! Reads `memory`: the files that are always in the prompt.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::field::{FieldResult, YamlField, YamlTable};
use super::paths;
use crate::agent::definition::{AgentDefinition, HostMemoryFile};

const MAX_FILES: usize = 32;

/// Reads `memory` and `discover_memory`.
pub fn read(agent: &mut AgentDefinition, table: &YamlTable, base: &Path) -> FieldResult<()> {
    let items = table.read("memory", YamlField::items)?;
    let is_turned_off = items.as_ref().is_some_and(Vec::is_empty);
    agent.discover_memory =
        table.read("discover_memory", YamlField::boolean)?.unwrap_or(agent.discover_memory && !is_turned_off);
    for (position, item) in items.unwrap_or_default().iter().enumerate() {
        if position == MAX_FILES {
            return Err(item.error(format!("more than {MAX_FILES} files; merge some")));
        }
        add_file(agent, item, base)?;
    }
    Ok(())
}

/// A relative name refers to that file of the workspace, and also to the file beside `agent.yaml` if there is one.
fn add_file(agent: &mut AgentDefinition, item: &YamlField, base: &Path) -> FieldResult<()> {
    let name = item.trimmed_text()?;
    let is_host_only = name.starts_with("~/") || name.starts_with("../");
    let agent_path = if is_host_only { None } else { Some(paths::agent_path(item)?) };
    if let Some(path) = &agent_path
        && !agent.memory.contains(path)
    {
        agent.memory.push(path.clone());
    }
    // An agent without a file of its own has no folder in which to look.
    let may_be_on_host = is_host_only || (agent.file.is_some() && !name.starts_with('/'));
    if !may_be_on_host {
        return Ok(());
    }
    let path = paths::resolve(name.as_ref(), base).map_err(|message| item.error(message))?;
    let path = paths::normalize_lexically(&path);
    let target = existing_file(&path, is_host_only).map_err(|message| item.error(message))?;
    if target.is_none()
        && let Some(similar) = name_in_other_case(&path)
    {
        return Err(item.error(format!("there is no such file beside agent.yaml; did you mean `{similar}`?")));
    }
    // `./NAME` looks like a host path, so it is kept in order to warn if the file is in neither place.
    let is_new = !agent.host_memory.iter().any(|earlier| earlier.path == path);
    if is_new && (target.is_some() || name.starts_with("./")) {
        agent.host_memory.push(HostMemoryFile { name: name.into(), agent_path, path, target });
    }
    Ok(())
}

/// Returns the name of a file that differs from the file at `path` only in letter case.
fn name_in_other_case(path: &Path) -> Option<String> {
    let wanted = path.file_name()?;
    let mut names = path.parent()?.read_dir().ok()?.flatten().map(|entry| entry.file_name());
    names.find(|name| name != wanted && name.eq_ignore_ascii_case(wanted))?.into_string().ok()
}

/// Returns the canonical path of a readable file, or `None` if the file is absent and not required.
fn existing_file(path: &Path, is_required: bool) -> Result<Option<PathBuf>, String> {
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
