//! Reads `workspace` and `mounts`.

use std::path::{Path, PathBuf};

use super::field::{FieldResult, YamlField, YamlTable};
use super::seed::SOURCE_KEYS;
use super::{context, paths};
use crate::agent::definition::{AgentDefinition, MountBacking, MountConfig, WORKSPACE_MOUNT};

const MAX_MOUNTS: usize = 64;
/// The top-level folders that Holdfast, or the programs of a command, need unchanged.
const RESERVED: [&str; 11] = ["holdfast", "bin", "dev", "etc", "lib", "lib32", "lib64", "proc", "sbin", "sys", "usr"];

/// Adds to the agent's default mounts. The agent's `context_schema` must have been read already.
pub fn read(
    agent: &mut AgentDefinition,
    workspace: Option<&YamlField>,
    others: Option<&YamlField>,
    base: &Path,
) -> FieldResult<()> {
    if let Some(field) = workspace {
        let config = if field.is_map() {
            read_mount(field, &SOURCE_KEYS, base, agent)?
        } else {
            MountConfig { backing: MountBacking::Host(paths::folder(field, base)?), writable: true }
        };
        agent.mounts.insert(WORKSPACE_MOUNT.into(), config);
    }
    for (written, field) in others.map(YamlField::entries).transpose()?.unwrap_or_default() {
        let path = check_mount_point(written).map_err(|message| field.error(message))?;
        if agent.mounts.len() > MAX_MOUNTS {
            return Err(field.error(format!("more than {MAX_MOUNTS} mounts; mount a folder that holds some of them")));
        }
        let config = read_mount(&field, &[], base, agent)?;
        if agent.mounts.insert(path.clone(), config).is_some() {
            return Err(field.error(format!("{path} is mounted twice; remove one")));
        }
    }
    Ok(())
}

/// Returns the host folder of a mount or of a source of skills, if its table says `shared: true`.
pub fn shared_folder(table: &YamlTable, folder: Option<&PathBuf>) -> FieldResult<Option<PathBuf>> {
    match table.get("shared") {
        Some(shared) if folder.is_none() => Err(shared.error("only a host folder (`dir`) takes this; remove the key")),
        Some(shared) if shared.boolean()? => Ok(folder.cloned()),
        _ => Ok(None),
    }
}

fn check_mount_point(written: &str) -> Result<String, String> {
    let path = paths::normalize_agent_path(written.trim())?;
    let top = path.split('/').nth(1).unwrap_or_default();
    match path.as_str() {
        WORKSPACE_MOUNT => Err("set the workspace with the `workspace` key".into()),
        "/" | "/tmp" => Err(format!("{path} is reserved; choose a path such as /data")),
        _ if RESERVED.contains(&top) => {
            Err(format!("/{top} and all below it is reserved; choose a path such as /data"))
        }
        _ => Ok(path),
    }
}

/// A mount that has any of the `source_keys` is the thread's own.
fn read_mount(
    field: &YamlField,
    source_keys: &[&str],
    base: &Path,
    agent: &mut AgentDefinition,
) -> FieldResult<MountConfig> {
    const FORMS: &str = "one of {state: true}, {store: [namespace, ...]} and {dir: FOLDER}";
    if !field.is_map() {
        return Err(field.expected(FORMS));
    }
    let table = field.table(&[&["state", "store", "dir", "writable", "shared"], source_keys].concat())?;
    let has_source = source_keys.iter().any(|key| table.get(key).is_some());
    let is_state = table.read("state", YamlField::boolean)?.unwrap_or(has_source);
    let backing = match (is_state, table.get("store"), table.get("dir")) {
        (true, None, None) => MountBacking::State,
        _ if has_source => {
            return Err(field.error("a copy or a clone is the thread's own; remove `state`, `store` and `dir`"));
        }
        (false, Some(store), None) => MountBacking::Store(context::namespace(store, agent.context_schema.as_ref())?),
        (false, None, Some(dir)) => MountBacking::Host(paths::folder(dir, base)?),
        _ => return Err(field.error(format!("expected exactly {FORMS}"))),
    };
    let writable = table.read("writable", YamlField::boolean)?.unwrap_or(!matches!(backing, MountBacking::Host(_)));
    let folder = if let MountBacking::Host(folder) = &backing { Some(folder) } else { None };
    agent.shared_folders.extend(shared_folder(&table, folder)?);
    Ok(MountConfig { backing, writable })
}
