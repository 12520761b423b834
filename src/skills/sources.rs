//! Scans and merges an agent's sources. Their order is bundled, personal, project, and then the listed sources. If two
//! sources have a skill of the same name, the later source wins.
//!
//! Host folders are scanned first, because the sandbox needs their mounts. The other sources are then read through that
//! sandbox.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::bundled::{BUNDLED_PATH, BundledSkills};
use super::cache::SkillScanCache;
use super::catalog::{OverriddenSkill, SkillCatalog, SkillMount, SkillSourceInfo, SkillWarning};
use super::host::{self, MountCheck, SkillMountTable};
use super::sandboxed;
use super::walk::ScannedSkillSource;
use crate::agent::{AgentDefinition, BadSetting, MountBacking, PermissionMode, SkillSource, SkillSourceLocation};
use crate::sandbox::{AgentPath, Sandbox};

/// The agent path of the personal skills. In a topology it stands for their host folder, which a thread keeps.
pub const PERSONAL_SKILLS_PATH: &str = "/holdfast/skills/personal";
/// The path is the same on every node, because a prompt that names it may be used on another.
const UPLOADED_SKILLS_PATH: &str = "/holdfast/skills/uploaded";
pub(super) const PROJECT_SKILLS_PATH: &str = "/workspace/.agents/skills";
/// Replaces the mount check's own message in a warning, because that message holds host paths and the model reads
/// warnings.
const MOUNT_REFUSED: &str = "it holds the server's data or lies among the threads' folders; move it away from them";
const LINK_FORBIDDEN: &str =
    "a link in a source that the agent can write could get round `permissions`; list the folder that it leads to";

/// Returns the host folder of the personal skills, which need not exist. Returns `None` if the agent does not look for
/// personal skills.
pub fn personal_folder(definition: &AgentDefinition) -> Option<PathBuf> {
    if !definition.discover_skills || !definition.deep_agent {
        return None;
    }
    // An agent whose files are in a custom backend is shown nothing of this machine that it does not name.
    let home = || std::env::home_dir().filter(|home| home.is_absolute() && definition.code.backend.is_none());
    definition.user_skills_dir.clone().or_else(|| Some(home()?.join(".holdfast/skills")))
}

/// Where to look for an agent's skills.
pub struct SkillScanRequest<'a> {
    pub definition: &'a AgentDefinition,
    pub bundled: &'a BundledSkills,
    pub personal: Option<&'a Path>,
    /// The sandbox's check of whether a canonical host path may be mounted.
    pub check_mount: MountCheck<'a>,
}

/// Finds skills, and reads again only what has changed since the last scan.
#[derive(Default)]
pub struct SkillScanner {
    cache: SkillScanCache,
}

/// The skills in host folders, and the sources that are still to be read.
#[derive(Debug, Default)]
pub struct HostSkills {
    /// The sources in reverse order, so the source that wins comes first.
    sources: Vec<SkillSourceState>,
    mounts: Vec<SkillMount>,
}

/// The state of one source after the host folders have been scanned.
#[derive(Debug)]
enum SkillSourceState {
    Scanned(Arc<ScannedSkillSource>),
    /// The source still has to be read through the sandbox.
    Pending(PendingSkillSource),
    /// The source is optional, and cannot be used.
    Skipped(SkillWarning),
}

/// A source at an agent path, which can be read only once the sandbox exists.
#[derive(Debug)]
struct PendingSkillSource {
    source: SkillSourceInfo,
    /// The source's key in `agent.yaml`. An optional source has no key.
    key: Option<String>,
    /// Whether the source is on a state or store mount.
    is_stored: bool,
}

impl SkillScanner {
    /// Scans the sources that are host folders. This function blocks.
    pub fn scan_host(&self, request: &SkillScanRequest) -> Result<HostSkills, BadSetting> {
        let definition = request.definition;
        if !definition.deep_agent {
            return Ok(HostSkills::default());
        }
        let mut scan = HostSkillScan {
            request,
            cache: &self.cache,
            sources: Vec::new(),
            roots: Vec::new(),
            mounts: SkillMountTable::new(),
        };
        // The sources are scanned backwards, so that the later source gets a folder that is named twice, and has the
        // first claim on the limited number of mounts.
        for (position, listed) in definition.skills.iter().enumerate().rev() {
            scan.add_listed(listed, format!("skills[{position}]"))?;
        }
        if definition.discover_skills {
            scan.add_pending(PROJECT_SKILLS_PATH, "project".into(), None);
        }
        if let Some(folder) = request.personal {
            match scan.scan_personal(folder) {
                Ok(Some(scanned)) => scan.sources.push(SkillSourceState::Scanned(scanned.into())),
                Ok(None) => {}
                Err(cause) => scan.sources.push(SkillSourceState::Skipped(skipped(PERSONAL_SKILLS_PATH, cause))),
            }
        }
        let mut mounts = Vec::new();
        if definition.bundled_skills {
            let (scanned, mount) = request.bundled.skills().map_err(|message| BadSetting::new("skills", message))?;
            scan.sources.push(SkillSourceState::Scanned(scanned));
            mounts.push(mount);
        }
        mounts.extend(scan.mounts.into_values());
        Ok(HostSkills { sources: scan.sources, mounts })
    }
}

/// One scan of an agent's host folders, while it is in progress.
struct HostSkillScan<'a> {
    request: &'a SkillScanRequest<'a>,
    cache: &'a SkillScanCache,
    sources: Vec<SkillSourceState>,
    /// The canonical folders that have been scanned.
    roots: Vec<PathBuf>,
    mounts: SkillMountTable,
}

impl HostSkillScan<'_> {
    /// Adds the entry of `skills` that has the configuration key `key`.
    fn add_listed(&mut self, listed: &SkillSource, key: String) -> Result<(), BadSetting> {
        let label = |path: &Path| {
            listed.label.clone().unwrap_or_else(|| path.file_name().unwrap_or_default().to_string_lossy().into())
        };
        match &listed.location {
            SkillSourceLocation::AgentPath(path) => self.add_pending(path, label(path.as_ref()), Some(key)),
            SkillSourceLocation::Uploaded(uploaded) => {
                let source =
                    SkillSourceInfo { label: "uploaded".into(), path: UPLOADED_SKILLS_PATH.into(), writable: false };
                let unreadable = |error| BadSetting::new("skills", format!("cannot read the uploaded skills: {error}"));
                let scanned = self.scan_folder(uploaded.dir.clone(), source).map_err(unreadable)?;
                self.sources.extend(scanned.map(|scanned| SkillSourceState::Scanned(scanned.into())));
            }
            SkillSourceLocation::Host { dir, writable } => {
                let unreadable =
                    |error| BadSetting::new(&key, format!("cannot read the folder {}: {error}", dir.display()));
                let root = dir.canonicalize().map_err(unreadable)?;
                (self.request.check_mount)(&root).map_err(|message| BadSetting::new(&key, message))?;
                let source =
                    SkillSourceInfo { label: label(&root), path: host::mount_point(&root), writable: *writable };
                if let Some(scanned) = self.scan_folder(root, source).map_err(unreadable)? {
                    self.sources.push(SkillSourceState::Scanned(scanned.warn_if_empty().into()));
                }
            }
        }
        Ok(())
    }

    /// Returns `None` if a later source has the same folder.
    fn scan_folder(&mut self, root: PathBuf, source: SkillSourceInfo) -> std::io::Result<Option<ScannedSkillSource>> {
        if self.roots.contains(&root) {
            return Ok(None);
        }
        let request = self.request;
        let definition = request.definition;
        // A link's target is mounted under a path that no permission rule foresees, so the agent must not be able to
        // choose a target.
        let mut rules = definition.inherited_permissions.iter().flatten().chain(&definition.permissions);
        let restricts_reads = rules.any(|rule| rule.read && rule.mode != PermissionMode::Allow);
        let forbids_links = restricts_reads && (source.writable || may_write_in(definition, &root));
        let check_mount = |target: &Path| -> Result<(), String> {
            if forbids_links {
                return Err(LINK_FORBIDDEN.into());
            }
            (request.check_mount)(target).map_err(|_| MOUNT_REFUSED.into())
        };
        let scanned = host::scan(&root, source, self.cache, &check_mount, &mut self.mounts)?;
        self.roots.push(root);
        Ok(Some(scanned))
    }

    fn scan_personal(&mut self, folder: &Path) -> Result<Option<ScannedSkillSource>, String> {
        let unreadable = |error| format!("cannot read the folder: {error}");
        let root = match folder.canonicalize() {
            Err(error) if error.kind() == ErrorKind::NotFound && !folder.is_symlink() => return Ok(None),
            root => root.map_err(unreadable)?,
        };
        (self.request.check_mount)(&root).map_err(|_| MOUNT_REFUSED)?;
        self.scan_folder(
            root,
            SkillSourceInfo { label: "personal".into(), path: PERSONAL_SKILLS_PATH.into(), writable: false },
        )
        .map_err(unreadable)
    }

    fn add_pending(&mut self, path: &str, label: String, key: Option<String>) {
        if self
            .sources
            .iter()
            .any(|state| matches!(state, SkillSourceState::Pending(later) if later.source.path == path))
        {
            return;
        }
        // The mounts are sorted by path, so the last mount that holds the source is the innermost.
        let mount =
            self.request.definition.mounts.iter().rfind(|(mount_path, _)| Path::new(path).starts_with(mount_path));
        let is_stored = mount.is_some_and(|(_, mount)| !matches!(mount.backing, MountBacking::Host(_)));
        let writable = mount.is_some_and(|(_, mount)| mount.writable);
        let source = SkillSourceInfo { label, path: path.into(), writable };
        self.sources.push(SkillSourceState::Pending(PendingSkillSource { source, key, is_stored }));
    }
}

/// Whether a writable mount or source reaches any part of the host folder `root`.
fn may_write_in(definition: &AgentDefinition, root: &Path) -> bool {
    definition.writable_host_folders().any(|folder| root.starts_with(folder) || folder.starts_with(root))
}

fn skipped(path: &str, cause: impl std::fmt::Display) -> SkillWarning {
    SkillWarning::new(path, format!("skipped: {cause}"))
}

impl HostSkills {
    /// Returns the mounts that the sandbox needs so that every skill's `path` can be read.
    pub fn mounts(&self) -> &[SkillMount] {
        &self.mounts
    }

    /// Reads the remaining sources through the sandbox, and merges all sources. Without a thread, `sandbox` has only
    /// host mounts, and the sources among a thread's files are skipped. This function blocks.
    pub fn build_catalog(&self, sandbox: &Sandbox, with_thread: bool) -> Result<SkillCatalog, BadSetting> {
        let mut builder = SkillCatalogBuilder { sandbox, catalog: SkillCatalog::default(), positions: HashMap::new() };
        for state in &self.sources {
            match state {
                SkillSourceState::Scanned(scanned) => builder.add(scanned),
                SkillSourceState::Skipped(warning) => builder.catalog.warnings.push(warning.clone()),
                SkillSourceState::Pending(pending) if !with_thread && pending.needs_thread(sandbox) => {}
                SkillSourceState::Pending(pending) => match (pending.scan(sandbox), &pending.key) {
                    (Ok(Some(scanned)), _) => builder.add(&scanned),
                    (Ok(None), _) => {}
                    (Err(cause), None) => builder.catalog.warnings.push(skipped(&pending.source.path, cause)),
                    (Err(cause), Some(key)) => {
                        return Err(BadSetting::new(key, format!("cannot use {}: {cause}", pending.source.path)));
                    }
                },
            }
        }
        builder.catalog.sources.reverse();
        Ok(builder.catalog)
    }
}

impl PendingSkillSource {
    fn needs_thread(&self, sandbox: &Sandbox) -> bool {
        let in_tmp =
            |path: AgentPath| path.below(&AgentPath::tmp()).is_some() && sandbox.mounts().find(&path).is_none();
        self.is_stored || AgentPath::parse(&self.source.path).is_ok_and(in_tmp)
    }

    /// A listed source must exist. Only an optional source yields `None`.
    fn scan(&self, sandbox: &Sandbox) -> Result<Option<ScannedSkillSource>, String> {
        let scanned = sandboxed::scan(sandbox, &self.source).map_err(|error| error.to_string())?;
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

struct SkillCatalogBuilder<'a> {
    sandbox: &'a Sandbox,
    catalog: SkillCatalog,
    /// The position of each skill in the catalog, by name.
    positions: HashMap<String, usize>,
}

impl SkillCatalogBuilder<'_> {
    /// Adds a source that ranks below all sources so far. The agent is not told about a skill that it may not read.
    fn add(&mut self, scanned: &ScannedSkillSource) {
        let ScannedSkillSource { source, skills, warnings } = scanned;
        // A path outside all mounts counts as readable, because a source that is a single bad skill has a warning but
        // no mount.
        let is_readable =
            |path: AgentPath| self.sandbox.check_read(&path).is_ok() || self.sandbox.mounts().find(&path).is_none();
        let may_read = |path: &str| AgentPath::parse(path).is_ok_and(is_readable);
        let catalog = &mut self.catalog;
        let readable: Vec<_> = skills.iter().filter(|skill| may_read(&skill.path)).collect();
        if readable.is_empty() && !skills.is_empty() {
            // Denying the bundled skills is the way to do without them, so that deserves no warning.
            if source.path != BUNDLED_PATH {
                let cause = "`permissions` do not let the agent read any of its skills";
                catalog.warnings.push(skipped(&source.path, cause));
            }
            return;
        }
        for skill in readable {
            let position = *self.positions.entry(skill.name.clone()).or_insert(catalog.skills.len());
            match catalog.skills.get_mut(position) {
                Some(later) => {
                    later.overrides.push(OverriddenSkill { source: skill.source.clone(), path: skill.path.clone() })
                }
                None => catalog.skills.push(skill.clone()),
            }
        }
        catalog.warnings.extend(warnings.iter().filter(|warning| may_read(&warning.path)).cloned());
        catalog.sources.push(source.clone());
    }
}
