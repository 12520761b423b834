//! Keeps an agent from changing, in a writable host folder, what the host will later run or obey: the server's own
//! files, and git's hooks and configuration.
//!
//! The file tools ask [`Protection::forbids`] before they write. For a command, a `baseline` of the protected paths is
//! recorded first. Bubblewrap mounts the most important ones read-only. When the command has ended, and before its result
//! is recorded, `repair` puts back whatever else has changed. Everything here blocks.

mod baseline;
mod disk;
mod git_config;
mod guard;
mod paths;
mod repair;
mod repository;
mod scan;

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

pub(super) use self::guard::Guard;
use self::paths::{HostPath, Reference, ReferenceKind, Roots, is_within};
use self::repository::{Checkout, GIT_FILES, GitSettings, has_git_layout, is_git_dir};
use self::scan::Scanner;
use super::{AgentPath, Mount, Result, Sandbox, SandboxError};

/// The files that the commands of the CLI find in a folder, in any letter case.
const SETTINGS_NAMES: [&str; 3] = ["agent.yaml", "agent.yml", "holdfast.toml"];

fn is_settings_name(name: &OsStr) -> bool {
    SETTINGS_NAMES.iter().any(|known| name.eq_ignore_ascii_case(known))
}

/// The paths that the server reads or runs, now or at its next start. They are absolute, and need not exist.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ServerFiles {
    files: BTreeSet<HostPath>,
    folders: BTreeSet<HostPath>,
    settings_folders: BTreeSet<HostPath>,
}

impl ServerFiles {
    /// Protects a file, or a folder with all that is in it, and the links that lead to it.
    pub fn add_file(&mut self, path: &Path) {
        self.files.extend(std::path::absolute(path).map(HostPath::from));
    }

    /// Keeps the path of a folder from being redirected by a link. What is in the folder can change.
    pub fn add_folder(&mut self, path: &Path) {
        self.folders.extend(std::path::absolute(path).map(HostPath::from));
    }

    /// Protects the settings files that could be found in a folder.
    pub fn add_settings_folder(&mut self, path: &Path) {
        self.settings_folders.extend(std::path::absolute(path).map(HostPath::from));
    }

    fn extend(&mut self, other: Self) {
        self.files.extend(other.files);
        self.folders.extend(other.folders);
        self.settings_folders.extend(other.settings_folders);
    }

    /// What these paths lead to and through within `roots`, as the disk is now.
    fn references(&self, roots: &Roots) -> Vec<Reference> {
        let mut references = Vec::new();
        for folder in &self.folders {
            references.extend(roots.references(folder, ReferenceKind::Folder));
        }
        for file in &self.files {
            references.extend(roots.references(file, ReferenceKind::Target));
        }
        for folder in &self.settings_folders {
            let mut names: BTreeSet<OsString> = SETTINGS_NAMES.iter().map(Into::into).collect();
            let existing = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
            names.extend(existing.filter(|name| is_settings_name(name)));
            for name in names {
                references.extend(roots.references(&folder.join(name), ReferenceKind::Target));
            }
        }
        references
    }
}

/// What all agents of one server share. Each is kept from the files of the others too.
pub struct Protector {
    /// A folder of the server's own, for baselines and for what is set aside.
    state: PathBuf,
    server_files: RwLock<ServerFiles>,
    /// By host folder.
    scanners: Mutex<HashMap<PathBuf, Arc<Mutex<Scanner>>>>,
}

impl Protector {
    pub fn new(state: PathBuf) -> Arc<Self> {
        Arc::new(Self { state, server_files: RwLock::default(), scanners: Mutex::default() })
    }

    pub fn add(&self, files: ServerFiles) {
        self.server_files.write().extend(files);
    }

    /// Gives a writable host folder its protection. Call it once the mount has its `git`.
    pub fn protect(self: &Arc<Self>, mount: &mut Mount) {
        if !mount.writable || mount.own {
            return;
        }
        let linked_git_dir = mount.git.as_ref().map(|link| link.git_dir.clone());
        let roots = Roots::new(mount.at.to_string(), mount.host.clone(), linked_git_dir);
        let scanner = self.scanners.lock().entry(mount.host.clone()).or_default().clone();
        mount.protection = Some(Arc::new(Protection { protector: self.clone(), roots, scanner }));
    }

    /// Puts back what commands changed before a crash ended them. The error is for the operator.
    pub fn recover(&self) -> Result<(), String> {
        guard::recover_all(&self.state)
    }
}

/// The protection of one writable host folder.
pub struct Protection {
    protector: Arc<Protector>,
    roots: Roots,
    scanner: Arc<Mutex<Scanner>>,
}

impl Protection {
    fn server_files(&self) -> ServerFiles {
        let mut files = self.protector.server_files.read().clone();
        files.add_settings_folder(self.roots.folder());
        files
    }

    /// Whether a file tool must not write, or delete, the host path `path`, which holds no link before its last name.
    fn forbids(&self, path: &Path, is_deletion: bool) -> bool {
        if self.is_git_file(path, is_deletion) {
            return true;
        }
        let is_touched = |reference: &Reference| {
            let is_inside = reference.kind != ReferenceKind::Folder && is_within(path, &reference.path);
            let holds_it = reference.kind != ReferenceKind::Folder && is_within(&reference.path, path);
            is_inside || is_deletion && holds_it && reference.path.symlink_metadata().is_ok()
        };
        if self.server_files().references(&self.roots).iter().any(is_touched) {
            return true;
        }

        let global = GitSettings::global();
        let mut named = repository::fixed_paths(&self.roots, &global);
        let found = self.scanner.lock().last_or_new(&self.roots, &self.protector.state);
        let mut checkouts = found.checkouts(&self.roots);
        checkouts.extend(path.ancestors().skip(1).filter_map(|folder| Checkout::at(folder, &self.roots)));
        // A nested repository can be deleted as a whole.
        checkouts.retain(|checkout| !is_deletion || !checkout.worktree.starts_with(path));
        named.extend(checkouts.iter().flat_map(|checkout| checkout.configured_paths(&global)));
        self.roots.targets(&named).iter().any(is_touched)
    }

    /// Whether `path` is a `.git`, is among a repository's own settings and hooks, or would make a folder a repository.
    fn is_git_file(&self, path: &Path, is_deletion: bool) -> bool {
        path.ancestors().take_while(|entry| self.roots.holds(entry)).any(|entry| {
            let Some((folder, name)) = entry.parent().zip(entry.file_name()) else { return false };
            if name.eq_ignore_ascii_case(".git") {
                return entry == path || !entry.is_dir();
            }
            if is_git_dir(folder) {
                return GIT_FILES.iter().any(|known| name.eq_ignore_ascii_case(known));
            }
            let would_have = |wanted: &str| name.eq_ignore_ascii_case(wanted) || folder.join(wanted).exists();
            !is_deletion && has_git_layout(would_have)
        })
    }
}

impl PartialEq for Protection {
    fn eq(&self, other: &Self) -> bool {
        self.roots == other.roots
    }
}

impl fmt::Debug for Protection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Protection").field(&self.roots).finish()
    }
}

impl Sandbox {
    /// Refuses a write or a delete of a protected path. `found` is where the path that was `asked` for leads.
    pub(super) fn check_protection(&self, asked: &AgentPath, found: &AgentPath, is_deletion: bool) -> Result<()> {
        let Some((mount, rest)) = self.mounts.find(found) else { return Ok(()) };
        if !mount.protection.as_ref().is_some_and(|protection| protection.forbids(&mount.host.join(rest), is_deletion))
        {
            return Ok(());
        }
        Err(SandboxError::denied(format!(
            "{asked} is protected, or holds something that is: the host runs or obeys the server's own files, and git's \
             hooks and configuration. If it has to change, ask the user to change it."
        )))
    }
}
