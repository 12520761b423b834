//! `workspace` and `mounts`.

use std::collections::BTreeMap;
use std::path::Path;

use super::field::{Field, Result};
use super::{Backing, ContextSchema, MountConfig, Namespace, paths};

const WORKSPACE: &str = "/workspace";
const MAX_MOUNTS: usize = 64;
/// The top-level folders that Holdfast, or a command's programs, need as they are.
const RESERVED: [&str; 11] = ["holdfast", "bin", "dev", "etc", "lib", "lib32", "lib64", "proc", "sbin", "sys", "usr"];

pub fn default() -> BTreeMap<String, MountConfig> {
    [(WORKSPACE.into(), MountConfig { backing: Backing::State, writable: true })].into()
}

pub fn read(
    workspace: Option<&Field>,
    others: Option<&Field>,
    base: &Path,
    schema: Option<&ContextSchema>,
) -> Result<BTreeMap<String, MountConfig>> {
    let mut mounts = default();
    if let Some(field) = workspace {
        let config = match field.is_map() {
            true => mount(field, base, schema)?,
            false => MountConfig { backing: Backing::Host(paths::folder(field, base)?), writable: true },
        };
        mounts.insert(WORKSPACE.into(), config);
    }
    for (written, field) in others.map(Field::entries).transpose()?.unwrap_or_default() {
        let at = mount_point(written).map_err(|message| field.fault(message))?;
        if mounts.len() > MAX_MOUNTS {
            return Err(field.fault(format!("more than {MAX_MOUNTS} mounts; mount a folder that holds some of them")));
        }
        if mounts.insert(at.clone(), mount(&field, base, schema)?).is_some() {
            return Err(field.fault(format!("{at} is mounted twice; remove one")));
        }
    }
    Ok(mounts)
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

fn mount(field: &Field, base: &Path, schema: Option<&ContextSchema>) -> Result<MountConfig> {
    const FORMS: &str = "one of {state: true}, {store: [namespace, ...]} and {dir: FOLDER}";
    if !field.is_map() {
        return Err(field.expected(FORMS));
    }
    let table = field.table(&["state", "store", "dir", "writable"])?;
    let backing = match (table.read("state", Field::flag)?.unwrap_or_default(), table.get("store"), table.get("dir")) {
        (true, None, None) => Backing::State,
        (false, Some(store), None) => Backing::Store(Namespace::read(store, schema)?),
        (false, None, Some(dir)) => Backing::Host(paths::folder(dir, base)?),
        _ => return Err(field.fault(format!("expected exactly {FORMS}"))),
    };
    let writable = table.read("writable", Field::flag)?.unwrap_or(!matches!(backing, Backing::Host(_)));
    Ok(MountConfig { backing, writable })
}
