//! Scans a source in a host folder. Each skill gets a path that the agent can read, and the mounts that this path
//! needs.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::cache::{CachingSkillReader, SkillScanCache};
use super::catalog::{SKILLS_ROOT, SkillMount, SkillSourceInfo};
use super::front_matter::SkillParseResult;
use super::links::{SkillLinkPolicy, works_within};
use super::walk::{self, ScannedSkillSource, SkillCandidate, SkillFolderEntry, SkillFolderTree, SkillLoader};
use crate::sandbox::DirEntryKind;

/// The number of mounts is limited, because every command that the agent runs has to set up each mount.
const MAX_MOUNTS: usize = 1024;

/// The mounts of skills, by the path that the agent sees.
pub type SkillMountTable = BTreeMap<String, SkillMount>;
/// Checks whether a canonical host path may be mounted. The error says why not.
pub type MountCheck<'a> = &'a dyn Fn(&Path) -> Result<(), String>;

struct PlannedMount {
    agent_path: String,
    /// The canonical host folder or file.
    host: PathBuf,
}

/// Where the agent sees a skill's folder, and the mounts that the skill needs in addition to its source's mount.
struct SkillMountPlan {
    folder: String,
    mounts: Vec<PlannedMount>,
}

/// Scans the canonical folder `root`, and adds its mounts to `mounts`. `check_mount` is called for the mounts that
/// links need.
pub fn scan(
    root: &Path,
    source: SkillSourceInfo,
    cache: &SkillScanCache,
    check_mount: MountCheck,
    mounts: &mut SkillMountTable,
) -> io::Result<ScannedSkillSource> {
    let reader = cache.begin_scan(root, SystemTime::now())?;
    let mut loader =
        HostSkillLoader { source: source.clone(), reader, links: SkillLinkPolicy::of(root), check_mount, mounts };
    let entries = loader.list(root)?;
    // A source that is itself a skill is mounted later, as that skill needs.
    if walk::skill_file(&entries).is_none() {
        loader.mount(PlannedMount { agent_path: source.path.clone(), host: root.into() });
    }
    let scanned = walk::scan(&mut loader, root.into(), source)?;
    cache.finish_scan(loader.reader);
    Ok(scanned)
}

/// Returns the agent path at which a host folder of skills is mounted. The path is short and readable, and stays the
/// same as long as the folder is not moved.
pub fn mount_point(folder: &Path) -> String {
    let name = folder.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let slug = if words.is_empty() { "skills".into() } else { words.join("-") };
    format!("{SKILLS_ROOT}/{slug:.32}-{:.8}", blake3::hash(folder.as_os_str().as_bytes()).to_hex().as_str())
}

struct HostSkillLoader<'a> {
    source: SkillSourceInfo,
    reader: CachingSkillReader,
    links: SkillLinkPolicy,
    check_mount: MountCheck<'a>,
    mounts: &'a mut SkillMountTable,
}

impl SkillFolderTree for HostSkillLoader<'_> {
    fn list(&mut self, folder: &Path) -> io::Result<Arc<Vec<SkillFolderEntry>>> {
        self.reader.folder(folder)
    }

    fn resolve_link(&self, link: &Path) -> Result<Option<PathBuf>, String> {
        let folder = self.links.linked_folder(link)?;
        if let Some(folder) = &folder
            && !folder.starts_with(&self.links.source)
        {
            (self.check_mount)(folder)?;
        }
        Ok(folder)
    }
}

impl SkillLoader for HostSkillLoader<'_> {
    fn read(&mut self, file: &Path) -> io::Result<Arc<SkillParseResult>> {
        self.reader.skill(file)
    }

    fn read_policy(&mut self, file: &Path) -> io::Result<Option<bool>> {
        self.reader.policy(file)
    }

    fn expose(&mut self, candidate: &SkillCandidate, name: &str, warnings: &mut Vec<String>) -> Result<String, String> {
        let SkillMountPlan { folder, mounts } = self.plan_mounts(candidate, name, warnings)?;
        let extra: Vec<_> = mounts.iter().filter(|mount| mount.agent_path != self.source.path).collect();
        if !extra.is_empty() && self.mounts.len() + mounts.len() > MAX_MOUNTS {
            return Err(format!("links need more than {MAX_MOUNTS} mounts; list the folder that they lead to"));
        }
        for mount in extra {
            (self.check_mount)(&mount.host)?;
        }
        for mount in mounts {
            self.mount(mount);
        }
        Ok(folder)
    }
}

impl HostSkillLoader<'_> {
    fn mount(&mut self, planned: PlannedMount) {
        let PlannedMount { agent_path, host } = planned;
        // The sandbox mounts a single file only for reading.
        let writable = self.source.writable && host.starts_with(&self.links.source) && host.is_dir();
        // The mount may exist already, because one source may link to a folder that another source names.
        let mount = self.mounts.entry(agent_path.clone()).or_insert(SkillMount { agent_path, host, writable });
        mount.writable |= writable;
    }

    fn plan_mounts(
        &self,
        candidate: &SkillCandidate,
        name: &str,
        warnings: &mut Vec<String>,
    ) -> Result<SkillMountPlan, String> {
        let host = &candidate.folder.real_path;
        let is_whole_source = candidate.folder.depth == 0;
        let path_in_source = if is_whole_source { None } else { host.strip_prefix(&self.links.source).ok() };
        if path_in_source.is_none() && !self.links.is_skill_folder(host, name) {
            return Err("the linked folder may hold more than a skill; give it the skill's name".into());
        }
        let mounted_folder = if path_in_source.is_some() { &self.links.source } else { host };

        // A link that would dangle in the sandbox means that each entry of the skill needs a mount of its own.
        let mut targets = self.link_targets(candidate, name, warnings)?;
        let needs_mount_per_entry =
            targets.iter().any(|(link, target)| !works_within(mounted_folder, &host.join(link), target));

        if !needs_mount_per_entry && let Some(path) = path_in_source.and_then(|path| printable(path.as_os_str())) {
            return Ok(SkillMountPlan { folder: format!("{}/{path}", self.source.path), mounts: Vec::new() });
        }
        let folder = if is_whole_source { self.source.path.clone() } else { mount_point(host) };
        let mount_entry = |entry: &SkillFolderEntry| {
            let is_plain = matches!(entry.kind, DirEntryKind::File | DirEntryKind::Folder);
            let target = if is_plain { host.join(&entry.name) } else { targets.remove(entry.name.as_os_str())? };
            Some(PlannedMount { agent_path: format!("{folder}/{}", printable(&entry.name)?), host: target })
        };
        let mounts = if needs_mount_per_entry {
            candidate.entries.iter().filter_map(mount_entry).collect()
        } else {
            vec![PlannedMount { agent_path: folder.clone(), host: host.clone() }]
        };
        Ok(SkillMountPlan { folder, mounts })
    }

    /// Returns the canonical target of each link in the skill's folder that may be followed, by the link's name. Any
    /// other link gets a warning.
    fn link_targets<'a>(
        &self,
        candidate: &'a SkillCandidate,
        name: &str,
        warnings: &mut Vec<String>,
    ) -> Result<HashMap<&'a OsStr, PathBuf>, String> {
        let host = &candidate.folder.real_path;
        let mut targets = HashMap::new();
        for entry in candidate.entries.iter().filter(|entry| entry.kind == DirEntryKind::Link) {
            let shown = entry.name.display();
            let real_file =
                host.join(&candidate.file).canonicalize().map_err(|error| format!("cannot read it: {error}"))?;
            match host.join(&entry.name).canonicalize() {
                Ok(target) if self.links.allows_target(&target, name, host, &real_file) => {
                    targets.insert(entry.name.as_os_str(), target);
                }
                Ok(_) => warnings.push(format!(
                    "the link `{shown}` leads out of the skill and its source, so it is not followed; copy its target \
                     into either"
                )),
                Err(_) => warnings.push(format!("the link `{shown}` leads nowhere; correct or remove it")),
            }
        }
        Ok(targets)
    }
}

/// Returns the name if a model can write it back: it is valid UTF-8, with no control characters.
fn printable(name: &OsStr) -> Option<&str> {
    name.to_str().filter(|name| !name.contains(char::is_control))
}
