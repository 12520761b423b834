//! A source in a host folder: gives each skill in it a path that the agent can read, and the mounts that this takes.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::cache::{Memory, Reader};
use super::front_matter::Parsed;
use super::links::{Reach, works_within};
use super::walk::{self, Entry, Folder, Scanned, Shelf, Sighting, Tree};
use super::{ROOT, SkillMount, Source};
use crate::sandbox::EntryKind;

/// Every command that the agent runs has to set each one up.
const MAX_MOUNTS: usize = 1024;

/// By the path that the agent sees.
pub type MountTable = BTreeMap<String, SkillMount>;
/// A path that the agent sees, and the canonical host folder or file behind it.
type Mount = (String, PathBuf);
/// Says why a host path may not be mounted.
pub type Veto<'a> = &'a dyn Fn(&Path) -> Result<(), String>;

/// Scans the canonical folder `root`, and adds its mounts. `veto` is asked about those that links call for.
pub fn scan(root: &Path, source: Source, memory: &Memory, veto: Veto, mounts: &mut MountTable) -> io::Result<Scanned> {
    let reader = memory.recall(root, SystemTime::now())?;
    let mut host = Host { source: source.clone(), reader, reach: Reach::of(root), veto, mounts };
    let entries = host.list(root)?;
    // A source that is itself a skill is mounted as that skill needs.
    if walk::skill_file(&entries).is_none() {
        host.mount((source.path.clone(), root.into()));
    }
    let scanned = walk::scan(&mut host, root.into(), source)?;
    memory.keep(host.reader);
    Ok(scanned)
}

/// Short, readable, and the same for as long as the folder stays where it is.
pub fn mount_point(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let slug = if words.is_empty() { "skills".into() } else { words.join("-") };
    format!("{ROOT}/{slug:.32}-{:.8}", blake3::hash(folder.as_os_str().as_bytes()).to_hex().as_str())
}

struct Host<'a> {
    source: Source,
    reader: Reader,
    reach: Reach,
    veto: Veto<'a>,
    mounts: &'a mut MountTable,
}

impl Tree for Host<'_> {
    fn list(&mut self, folder: &Path) -> io::Result<Arc<Vec<Entry>>> {
        self.reader.folder(folder)
    }

    fn follow(&self, link: &Path) -> Result<Option<PathBuf>, String> {
        let folder = self.reach.linked_folder(link)?;
        folder.as_deref().filter(|folder| !folder.starts_with(&self.reach.source)).map(self.veto).transpose()?;
        Ok(folder)
    }
}

impl Shelf for Host<'_> {
    fn read(&mut self, file: &Path) -> io::Result<Arc<Parsed>> {
        self.reader.skill(file)
    }

    fn read_policy(&mut self, file: &Path) -> io::Result<Option<bool>> {
        self.reader.policy(file)
    }

    fn place(&mut self, sighting: &Sighting, name: &str, notes: &mut Vec<String>) -> Result<String, String> {
        let (at, mounts) = self.plan(sighting, name, notes)?;
        let mut extra = mounts.iter().filter(|(at, _)| *at != self.source.path).peekable();
        if extra.peek().is_some() && self.mounts.len() + mounts.len() > MAX_MOUNTS {
            return Err(format!("links need more than {MAX_MOUNTS} mounts; list the folder that they lead to"));
        }
        extra.try_for_each(|(_, host)| (self.veto)(host))?;
        mounts.into_iter().for_each(|mount| self.mount(mount));
        Ok(at)
    }
}

impl Host<'_> {
    fn mount(&mut self, (at, host): Mount) {
        // The sandbox mounts a single file only to be read.
        let writable = self.source.writable && host.starts_with(&self.reach.source) && host.is_dir();
        // One source may link to a folder that another names.
        self.mounts.entry(at.clone()).or_insert(SkillMount { at, host, writable }).writable |= writable;
    }

    /// Where the agent sees the skill's folder, and the mounts that this takes beside the source's.
    fn plan(&self, sighting: &Sighting, name: &str, notes: &mut Vec<String>) -> Result<(String, Vec<Mount>), String> {
        let Sighting { folder: Folder { real: host, depth, .. }, entries, file } = sighting;
        let below = host.strip_prefix(&self.reach.source).ok().filter(|_| *depth > 0);
        if below.is_none() && !self.reach.is_skill_folder(host, name) {
            return Err("the linked folder may hold more than a skill; give it the skill's name".into());
        }
        let mount = if below.is_some() { &self.reach.source } else { host };

        let mut targets = HashMap::new();
        let mut needs_parts = false;
        for entry in entries.iter().filter(|entry| entry.kind == EntryKind::Link) {
            let link = host.join(&entry.name);
            let shown = entry.name.display();
            let real_file = host.join(file).canonicalize().map_err(|error| format!("cannot read it: {error}"))?;
            match link.canonicalize() {
                Ok(target) if self.reach.admits(&target, name, host, &real_file) => {
                    needs_parts |= !works_within(mount, &link, &target);
                    targets.insert(entry.name.as_os_str(), target);
                }
                Ok(_) => notes.push(format!(
                    "the link `{shown}` leads out of the skill and its source, so it is not followed; copy its target \
                     into either"
                )),
                Err(_) => notes.push(format!("the link `{shown}` leads nowhere; correct or remove it")),
            }
        }

        if let Some(below) = below.and_then(|below| printable(below.as_os_str())).filter(|_| !needs_parts) {
            return Ok((format!("{}/{below}", self.source.path), Vec::new()));
        }
        let at = if *depth == 0 { self.source.path.clone() } else { mount_point(host) };
        let part = |entry: &Entry| {
            let is_plain = matches!(entry.kind, EntryKind::File | EntryKind::Folder);
            let target = if is_plain { host.join(&entry.name) } else { targets.remove(entry.name.as_os_str())? };
            Some((format!("{at}/{}", printable(&entry.name)?), target))
        };
        let mounts =
            if needs_parts { entries.iter().filter_map(part).collect() } else { vec![(at.clone(), host.clone())] };
        Ok((at, mounts))
    }
}

/// A name that a model can write back.
fn printable(name: &OsStr) -> Option<&str> {
    name.to_str().filter(|name| !name.contains(char::is_control))
}
