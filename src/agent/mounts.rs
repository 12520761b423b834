//! `workspace` and `mounts`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::field::{Field, Result, Table};
use super::{Backing, Definition, MountConfig, Namespace, paths};

const WORKSPACE: &str = "/workspace";
const MAX_MOUNTS: usize = 64;
/// The top-level folders that Holdfast, or a command's programs, need as they are.
const RESERVED: [&str; 11] = ["holdfast", "bin", "dev", "etc", "lib", "lib32", "lib64", "proc", "sbin", "sys", "usr"];

pub fn default() -> BTreeMap<String, MountConfig> {
    [(WORKSPACE.into(), MountConfig { backing: Backing::State, writable: true })].into()
}

/// Fills in the agent's mounts. Its `context_schema` must have been read.
pub fn read(agent: &mut Definition, workspace: Option<&Field>, others: Option<&Field>, base: &Path) -> Result<()> {
    let mut mounts = default();
    if let Some(field) = workspace {
        let config = match field.is_map() {
            true => mount(field, base, agent)?,
            false => MountConfig { backing: Backing::Host(paths::folder(field, base)?), writable: true },
        };
        mounts.insert(WORKSPACE.into(), config);
    }
    for (written, field) in others.map(Field::entries).transpose()?.unwrap_or_default() {
        let at = mount_point(written).map_err(|message| field.fault(message))?;
        if mounts.len() > MAX_MOUNTS {
            return Err(field.fault(format!("more than {MAX_MOUNTS} mounts; mount a folder that holds some of them")));
        }
        if mounts.insert(at.clone(), mount(&field, base, agent)?).is_some() {
            return Err(field.fault(format!("{at} is mounted twice; remove one")));
        }
    }
    agent.mounts = mounts;
    Ok(())
}

/// The host folder of a mount or of a source of skills, if its table says `shared: true`.
pub fn shared_folder(table: &Table, folder: Option<&PathBuf>) -> Result<Option<PathBuf>> {
    match table.get("shared") {
        Some(shared) if folder.is_none() => Err(shared.fault("only a host folder (`dir`) takes this; remove the key")),
        Some(shared) if shared.flag()? => Ok(folder.cloned()),
        _ => Ok(None),
    }
}

fn mount_point(written: &str) -> std::result::Result<String, String> {
    let at = paths::normal(written.trim())?;
    let top = at.split('/').nth(1).unwrap_or_default();
    match at.as_str() {
        WORKSPACE => Err("set the workspace with the `workspace` key".into()),
        "/" | "/tmp" => Err(format!("{at} is reserved; choose a path such as /data")),
        _ if RESERVED.contains(&top) => {
            Err(format!("/{top} and all below it is reserved; choose a path such as /data"))
        }
        _ => Ok(at),
    }
}

fn mount(field: &Field, base: &Path, agent: &mut Definition) -> Result<MountConfig> {
    const FORMS: &str = "one of {state: true}, {store: [namespace, ...]} and {dir: FOLDER}";
    if !field.is_map() {
        return Err(field.expected(FORMS));
    }
    let table = field.table(&["state", "store", "dir", "writable", "shared"])?;
    let backing = match (table.read("state", Field::flag)?.unwrap_or_default(), table.get("store"), table.get("dir")) {
        (true, None, None) => Backing::State,
        (false, Some(store), None) => Backing::Store(Namespace::read(store, agent.context_schema.as_ref())?),
        (false, None, Some(dir)) => Backing::Host(paths::folder(dir, base)?),
        _ => return Err(field.fault(format!("expected exactly {FORMS}"))),
    };
    let writable = table.read("writable", Field::flag)?.unwrap_or(!matches!(backing, Backing::Host(_)));
    let folder = if let Backing::Host(folder) = &backing { Some(folder) } else { None };
    agent.shared_folders.extend(shared_folder(&table, folder)?);
    Ok(MountConfig { backing, writable })
}
