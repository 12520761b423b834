//! Reads `skills`.

use std::path::{Path, PathBuf};

use super::field::{FieldResult, YamlField};
use super::{mounts, paths};
use crate::agent::definition::{AgentDefinition, SkillSource, SkillSourceLocation};

const MAX_SKILL_SOURCES: usize = 256;

/// Sets the agent's sources of skills, and adds the folders that are marked `shared` to its shared folders.
pub fn read(
    agent: &mut AgentDefinition,
    field: &YamlField,
    base: &Path,
    parent: Option<&AgentDefinition>,
) -> FieldResult<()> {
    let items = field.items()?;
    if items.len() > MAX_SKILL_SOURCES {
        return Err(field.error(format!("more than {MAX_SKILL_SOURCES} sources; list the folder that holds them")));
    }
    agent.skills =
        items.iter().map(|item| read_source(item, base, &mut agent.shared_folders)).collect::<FieldResult<_>>()?;
    if !agent.deep_agent && !agent.skills.is_empty() {
        return Err(field.error("skills are read with the file tools; remove them, or `features.deep_agent: false`"));
    }
    if agent.supervisor && !agent.skills.is_empty() {
        return Err(field.error("a supervisor reads only what its workers hand back; give the skills to a worker"));
    }
    if let Some(parent) = parent {
        check_within_parent(&items, &agent.skills, parent)?;
    }
    Ok(())
}

fn read_source(item: &YamlField, base: &Path, shared_folders: &mut Vec<PathBuf>) -> FieldResult<SkillSource> {
    if !item.is_map() {
        return Ok(SkillSource {
            location: SkillSourceLocation::Host { dir: paths::folder(item, base)?, writable: false },
            label: None,
        });
    }
    let table = item.table(&["dir", "path", "label", "writable", "shared"])?;
    let place = match (table.get("dir"), table.get("path"), table.get("writable")) {
        (Some(dir), None, writable) => {
            let writable = writable.map(YamlField::boolean).transpose()?.unwrap_or_default();
            SkillSourceLocation::Host { dir: paths::folder(dir, base)?, writable }
        }
        (None, Some(path), None) => SkillSourceLocation::AgentPath(paths::agent_path(path)?),
        (None, Some(_), Some(writable)) => {
            return Err(writable.error("a `path` is as writable as its mount; set this on the mount"));
        }
        _ => return Err(item.error("needs one of `dir` (a host folder) and `path` (a path that the agent sees)")),
    };
    let folder = if let SkillSourceLocation::Host { dir, .. } = &place { Some(dir) } else { None };
    shared_folders.extend(mounts::shared_folder(&table, folder)?);
    Ok(SkillSource { location: place, label: table.read("label", YamlField::trimmed_text)?.map(String::from) })
}

/// A writable source is a writable mount, so a subagent's writable sources must lie where its parent can write.
fn check_within_parent(items: &[YamlField], sources: &[SkillSource], parent: &AgentDefinition) -> FieldResult<()> {
    for (item, source) in items.iter().zip(sources) {
        if let Some(folder) = source.writable_host_folder()
            && !parent.writable_host_folders().any(|allowed| folder.starts_with(allowed))
        {
            return Err(item.error("the parent cannot write there; remove `writable`, or give the parent this source"));
        }
    }
    Ok(())
}
