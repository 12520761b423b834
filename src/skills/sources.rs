//! An agent's sources in their order: bundled, personal, project, then the listed ones. The last wins a name.
//!
//! Host folders come first, because the sandbox needs their mounts. The rest is then read through that sandbox.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::host::{self, MountTable};
use super::walk::Scanned;
use super::{Bundled, Catalog, Overridden, SkillMount, Source, Warning, bundled, cache, seen};
use crate::agent::{Backing, BadSetting, Definition, RuleMode, SkillPlace};
use crate::sandbox::{AgentPath, Sandbox};

/// Where the agent sees the personal skills. In a topology it stands for their folder, which a thread keeps.
pub const PERSONAL: &str = "/holdfast/skills/personal";
pub(super) const PROJECT: &str = "/workspace/.agents/skills";
/// Stands for the veto's own words in a warning, since those hold host paths and the model reads warnings.
const VETOED: &str = "it holds the server's data or lies among the threads' folders; move it away from them";

/// It need not exist. `None` where the agent does not look for personal skills.
pub fn personal_folder(definition: &Definition) -> Option<PathBuf> {
    // An agent whose files are elsewhere is shown nothing of this machine that it does not name.
    let home = || std::env::home_dir().filter(|home| home.is_absolute() && definition.code.backend.is_none());
    let usual = || Some(home()?.join(".holdfast/skills"));
    definition.user_skills_dir.clone().or_else(usual).filter(|_| definition.discover_skills && definition.deep_agent)
}

/// Where to look for an agent's skills.
pub struct Sources<'a> {
    pub definition: &'a Definition,
    pub bundled: &'a Bundled,
    pub personal: Option<&'a Path>,
    /// The sandbox's veto on a canonical host path.
    pub admit: &'a dyn Fn(&Path) -> Result<(), String>,
}

/// Finds skills, and reads again only what has changed since it last looked.
#[derive(Default)]
pub struct Scanner {
    memory: cache::Memory,
}

/// The skills in host folders, and the sources that are still to be read.
#[derive(Debug, Default)]
pub struct HostSkills {
    /// The last source first.
    slots: Vec<Slot>,
    mounts: Vec<SkillMount>,
}

#[derive(Debug)]
enum Slot {
    Host(Arc<Scanned>),
    Seen(Seen),
    /// An optional source that cannot be used.
    Refused(Warning),
}

#[derive(Debug)]
struct Seen {
    source: Source,
    /// Its key in `agent.yaml`. An optional source has none.
    key: Option<String>,
    /// Whether it is on a state or store mount.
    is_stored: bool,
}

impl Scanner {
    /// This blocks.
    pub fn scan_host(&self, sources: &Sources) -> Result<HostSkills, BadSetting> {
        let Sources { definition, bundled, personal, admit } = *sources;
        if !definition.deep_agent {
            return Ok(HostSkills::default());
        }
        let mut scan =
            Scan { sources, memory: &self.memory, slots: Vec::new(), roots: Vec::new(), mounts: MountTable::new() };
        // Backwards, so that a folder that is named twice, and the limit on mounts, go to the later source.
        for (position, listed) in definition.skills.iter().enumerate().rev() {
            let key = format!("skills[{position}]");
            let label = |path: &Path| {
                listed.label.clone().unwrap_or_else(|| path.file_name().unwrap_or_default().to_string_lossy().into())
            };
            match &listed.place {
                SkillPlace::Seen(path) => scan.seen(path, label(path.as_ref()), Some(key)),
                SkillPlace::Host { dir, writable } => {
                    let unreadable =
                        |error| BadSetting::new(&key, format!("cannot read the folder {}: {error}", dir.display()));
                    let root = dir.canonicalize().map_err(unreadable)?;
                    admit(&root).map_err(|why| BadSetting::new(&key, why))?;
                    let source = Source { label: label(&root), path: host::mount_point(&root), writable: *writable };
                    let scanned = scan.host(root, source).map_err(unreadable)?;
                    scan.slots.extend(scanned.map(|scanned| Slot::Host(scanned.warn_if_empty().into())));
                }
            }
        }
        if definition.discover_skills {
            scan.seen(PROJECT, "project".into(), None);
        }
        if let Some(folder) = personal {
            let slot = scan.personal(folder).map(|scanned| scanned.map(|scanned| Slot::Host(scanned.into())));
            scan.slots.extend(slot.unwrap_or_else(|cause| Some(Slot::Refused(skipped(PERSONAL, cause)))));
        }
        let mut mounts = Vec::new();
        if definition.bundled_skills {
            let (scanned, mount) = bundled.skills().map_err(|why| BadSetting::new("skills", why))?;
            scan.slots.push(Slot::Host(scanned));
            mounts.push(mount);
        }
        mounts.extend(scan.mounts.into_values());
        Ok(HostSkills { slots: scan.slots, mounts })
    }
}

struct Scan<'a> {
    sources: &'a Sources<'a>,
    memory: &'a cache::Memory,
    slots: Vec<Slot>,
    roots: Vec<PathBuf>,
    mounts: MountTable,
}

impl Scan<'_> {
    /// `None` where a later source has this folder.
    fn host(&mut self, root: PathBuf, source: Source) -> std::io::Result<Option<Scanned>> {
        if self.roots.contains(&root) {
            return Ok(None);
        }
        // A link's target is mounted under a path that no rule foresees, so the agent must not get to choose one.
        let Sources { definition, admit, .. } = self.sources;
        let mut rules = definition.inherited_permissions.iter().flatten().chain(&definition.permissions);
        let guards_reads = rules.any(|rule| rule.read && rule.mode != RuleMode::Allow);
        let bars_links = guards_reads && (source.writable || may_write_in(definition, &root));
        let veto = |target: &Path| match bars_links {
            true => Err("a link in a source that the agent can write could get round `permissions`; list the folder \
                         that it leads to"
                .into()),
            false => admit(target).map_err(|_| VETOED.into()),
        };
        let scanned = host::scan(&root, source, self.memory, &veto, &mut self.mounts)?;
        self.roots.push(root);
        Ok(Some(scanned))
    }

    fn personal(&mut self, folder: &Path) -> Result<Option<Scanned>, String> {
        let unreadable = |error| format!("cannot read the folder: {error}");
        let root = match folder.canonicalize() {
            Err(error) if error.kind() == ErrorKind::NotFound && !folder.is_symlink() => return Ok(None),
            root => root.map_err(unreadable)?,
        };
        (self.sources.admit)(&root).map_err(|_| VETOED)?;
        self.host(root, Source { label: "personal".into(), path: PERSONAL.into(), writable: false }).map_err(unreadable)
    }

    fn seen(&mut self, path: &str, label: String, key: Option<String>) {
        if self.slots.iter().any(|slot| matches!(slot, Slot::Seen(later) if later.source.path == path)) {
            return;
        }
        // Sorted by path, so the last that holds it is the longest.
        let mount = self.sources.definition.mounts.iter().rfind(|(at, _)| Path::new(path).starts_with(at));
        let is_stored = mount.is_some_and(|(_, mount)| !matches!(mount.backing, Backing::Host(_)));
        let writable = mount.is_some_and(|(_, mount)| mount.writable);
        self.slots.push(Slot::Seen(Seen { source: Source { label, path: path.into(), writable }, key, is_stored }));
    }
}

/// Whether a writable mount or source reaches any part of the host folder `root`.
fn may_write_in(definition: &Definition, root: &Path) -> bool {
    let mounts = definition.mounts.values().filter_map(|mount| match &mount.backing {
        Backing::Host(dir) if mount.writable => Some(dir),
        _ => None,
    });
    let sources = definition.skills.iter().filter_map(|source| match &source.place {
        SkillPlace::Host { dir, writable: true } => Some(dir),
        _ => None,
    });
    mounts.chain(sources).any(|dir| root.starts_with(dir) || dir.starts_with(root))
}

fn skipped(path: &str, cause: impl std::fmt::Display) -> Warning {
    Warning::new(path, format!("skipped: {cause}"))
}

impl HostSkills {
    /// What the sandbox needs for every skill's `path` to be read.
    pub fn mounts(&self) -> &[SkillMount] {
        &self.mounts
    }

    /// Reads the other sources, and merges all. Without a thread, `sandbox` has host mounts alone, and sources among a
    /// thread's files are passed over. This blocks.
    pub fn complete(&self, sandbox: &Sandbox, with_thread: bool) -> Result<Catalog, BadSetting> {
        let mut merge = Merge { sandbox, catalog: Catalog::default(), positions: HashMap::new() };
        for slot in &self.slots {
            match slot {
                Slot::Host(scanned) => merge.add(scanned),
                Slot::Refused(warning) => merge.catalog.warnings.push(warning.clone()),
                Slot::Seen(seen) if !with_thread && seen.needs_thread(sandbox) => {}
                Slot::Seen(seen) => match (seen.scan(sandbox), &seen.key) {
                    (Ok(scanned), _) => scanned.iter().for_each(|scanned| merge.add(scanned)),
                    (Err(cause), None) => merge.catalog.warnings.push(skipped(&seen.source.path, cause)),
                    (Err(cause), Some(key)) => {
                        return Err(BadSetting::new(key, format!("cannot use {}: {cause}", seen.source.path)));
                    }
                },
            }
        }
        merge.catalog.sources.reverse();
        Ok(merge.catalog)
    }
}

impl Seen {
    fn needs_thread(&self, sandbox: &Sandbox) -> bool {
        let in_tmp =
            |path: AgentPath| path.below(&AgentPath::tmp()).is_some() && sandbox.mounts().find(&path).is_none();
        self.is_stored || AgentPath::parse(&self.source.path).is_ok_and(in_tmp)
    }

    fn scan(&self, sandbox: &Sandbox) -> Result<Option<Scanned>, String> {
        let scanned = seen::scan(sandbox, &self.source).map_err(|error| error.to_string())?;
        let has_no_files = || {
            let files = AgentPath::parse(&self.source.path).and_then(|path| sandbox.list_files(&path, 1));
            files.is_ok_and(|files| files.is_empty())
        };
        match scanned {
            _ if self.key.is_none() => Ok(scanned),
            None => Err("it does not exist; put skills there, or correct the path".into()),
            Some(scanned) if self.is_stored && scanned.skills.is_empty() && has_no_files() => {
                Err("it has no files; put skills there, as with a request's `files`".into())
            }
            Some(scanned) => Ok(Some(scanned.warn_if_empty())),
        }
    }
}

struct Merge<'a> {
    sandbox: &'a Sandbox,
    catalog: Catalog,
    /// In the catalog's skills, by name.
    positions: HashMap<String, usize>,
}

impl Merge<'_> {
    /// Adds a source that comes before all so far. What the agent may not read, it is not told of.
    fn add(&mut self, Scanned { source, skills, warnings }: &Scanned) {
        // A source that is one bad skill has a warning and no mount.
        let is_open =
            |path: AgentPath| self.sandbox.check_read(&path).is_ok() || self.sandbox.mounts().find(&path).is_none();
        let may_read = |path: &str| AgentPath::parse(path).is_ok_and(is_open);
        let catalog = &mut self.catalog;
        let readable: Vec<_> = skills.iter().filter(|skill| may_read(&skill.path)).collect();
        if readable.is_empty() && !skills.is_empty() {
            // Denying the bundled skills is the way to do without them.
            let warning = skipped(&source.path, "`permissions` do not let the agent read any of its skills");
            return catalog.warnings.extend((source.path != bundled::AT).then_some(warning));
        }
        for skill in readable {
            let position = *self.positions.entry(skill.name.clone()).or_insert(catalog.skills.len());
            match catalog.skills.get_mut(position) {
                Some(later) => {
                    later.overrides.push(Overridden { source: skill.source.clone(), path: skill.path.clone() })
                }
                None => catalog.skills.push(skill.clone()),
            }
        }
        catalog.warnings.extend(warnings.iter().filter(|warning| may_read(&warning.path)).cloned());
        catalog.sources.push(source.clone());
    }
}
