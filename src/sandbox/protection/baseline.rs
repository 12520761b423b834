//! Records the protected paths of a host folder, as they were before any of the commands now running there began.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::disk::{HostFolderEditor, SavedPathState};
use super::paths::{HostPath, ProtectedEntry, ProtectedEntryKind, WritableRoots};
use super::repository::{self, GIT_FILES, GitCheckout, GitConfigPaths, pointer_target};
use super::scan::RepositoryScanner;
use super::server_files::ServerFiles;

/// Identifies a file or folder, so that one that was moved can be told from one that was created anew.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(in crate::sandbox) struct FileIdentity {
    device: u64,
    inode: u64,
    /// The creation time, which is needed because inode numbers are reused. Not every file system records it.
    born: Option<SystemTime>,
}

impl FileIdentity {
    /// Returns `None` for anything but a folder.
    pub fn of_folder(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().filter(Metadata::is_dir).as_ref().map(Self::from)
    }

    pub fn of(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::from)
    }

    /// Whether both identities certainly belong to the same file or folder.
    pub fn is_certainly(self, other: Self) -> bool {
        self == other && self.born.is_some()
    }
}

impl From<&Metadata> for FileIdentity {
    fn from(found: &Metadata) -> Self {
        let born = found.created().ok().filter(|born| *born > SystemTime::UNIX_EPOCH);
        Self { device: found.dev(), inode: found.ino(), born }
    }
}

/// The saved state of a host folder's protected paths. It is stored as JSON while commands run.
#[derive(Serialize, Deserialize)]
pub(super) struct ProtectionBaseline {
    pub roots: WritableRoots,
    /// The time by which all commands that share this baseline have ended, in seconds since 1970.
    pub deadline: i64,
    pub server_files: ServerFiles,
    /// See [`repository::fixed_paths`].
    pub fixed_git_paths: Vec<HostPath>,
    /// What was at each protected path. The paths have no link before their last component.
    pub saved: BTreeMap<HostPath, SavedPathState>,
    /// The paths that are mounted read-only for all commands that share this baseline. A change within such a path was
    /// made by a person, and is kept. But a file that is replaced from outside, which is how git and many editors save,
    /// loses its mount and can then be written by the command.
    pub read_only: BTreeMap<HostPath, FileIdentity>,
    pub git_dirs: BTreeMap<HostPath, FileIdentity>,
    pub checkouts: BTreeSet<GitCheckout>,
    /// The target of each `.git` file or link, and of each `commondir` file.
    pub pointers: BTreeMap<HostPath, HostPath>,
}

impl ProtectionBaseline {
    /// Saves the protected paths as they are now. Copies of files go into the folder `state`.
    pub fn record(
        roots: &WritableRoots,
        server_files: ServerFiles,
        scanner: &mut RepositoryScanner,
        state: &Path,
    ) -> io::Result<Self> {
        let disk = &mut HostFolderEditor::new(roots, state, None);
        let mut found = scanner.scan(roots, disk);
        let global = GitConfigPaths::global();
        let enclosing_checkouts = repository::enclosing_checkouts(roots);
        let mut baseline = Self {
            roots: roots.clone(),
            deadline: 0,
            server_files,
            fixed_git_paths: repository::fixed_paths(&enclosing_checkouts, &global),
            saved: BTreeMap::new(),
            read_only: BTreeMap::new(),
            git_dirs: BTreeMap::new(),
            checkouts: BTreeSet::new(),
            pointers: BTreeMap::new(),
        };
        baseline.save_entries(baseline.server_files.protected_entries(roots), disk)?;
        baseline.save_entries(roots.targets(&baseline.fixed_git_paths), disk)?;
        let can_be_mounted =
            |saved: &SavedPathState| matches!(saved, SavedPathState::File { .. } | SavedPathState::Folder { .. });
        let existing = baseline.saved.iter().filter(|(_, saved)| can_be_mounted(saved));
        baseline.read_only = existing.filter_map(|(path, _)| Some((path.clone(), FileIdentity::of(path)?))).collect();

        for pointer in found.pointers() {
            baseline.save(&pointer, disk)?;
            let Some(target) = pointer_target(&pointer, roots) else { continue };
            // Git obeys the folder that a pointer leads to, even if that folder has lost its `HEAD`.
            if roots.contains(&target.real) {
                found.git_dirs.insert(target.real.clone());
            }
            baseline.pointers.insert(pointer.into(), target.real.into());
        }
        for git_dir in &found.git_dirs {
            let Some(identity) = FileIdentity::of_folder(git_dir) else { continue };
            baseline.git_dirs.insert(git_dir.clone().into(), identity);
            GIT_FILES.iter().try_for_each(|name| baseline.save(&git_dir.join(name), disk))?;
        }
        for checkout in found.checkouts(roots) {
            // The configured paths of an enclosing checkout are among the fixed paths, which were saved above.
            if !enclosing_checkouts.contains(&checkout) {
                baseline.save_entries(roots.targets(&checkout.configured_paths(&global)), disk)?;
            }
            baseline.checkouts.insert(checkout);
        }
        Ok(baseline)
    }

    /// Extends the baseline for a command that joins the running commands, perhaps from a server with other files.
    pub fn add_server_files(&mut self, server_files: ServerFiles, state: &Path) -> io::Result<()> {
        let roots = self.roots.clone();
        let mut added = server_files.clone();
        added.files.retain(|path| !self.server_files.files.contains(path));
        added.folders.retain(|path| !self.server_files.folders.contains(path));
        added.settings_folders.retain(|path| !self.server_files.settings_folders.contains(path));
        self.server_files.extend(server_files);
        self.save_entries(added.protected_entries(&roots), &mut HostFolderEditor::new(&roots, state, None))
    }

    fn save_entries(
        &mut self,
        protected_entries: Vec<ProtectedEntry>,
        disk: &mut HostFolderEditor<'_>,
    ) -> io::Result<()> {
        let mut protected = protected_entries.iter().filter(|protected| protected.kind != ProtectedEntryKind::Folder);
        protected.try_for_each(|protected| self.save(&protected.path, disk))
    }

    fn save(&mut self, path: &Path, disk: &mut HostFolderEditor<'_>) -> io::Result<()> {
        if !self.saved.contains_key(path) {
            self.saved.insert(path.to_owned().into(), disk.save(path)?);
        }
        Ok(())
    }

    /// Returns the hashes of the files that this baseline has copies of.
    pub fn hashes(&self) -> BTreeSet<&str> {
        let mut hashes = BTreeSet::new();
        let mut pending: Vec<&SavedPathState> = self.saved.values().collect();
        while let Some(saved) = pending.pop() {
            match saved {
                SavedPathState::File { hash, .. } => _ = hashes.insert(hash.as_str()),
                SavedPathState::Folder { entries, .. } => pending.extend(entries.values()),
                _ => {}
            }
        }
        hashes
    }
}
