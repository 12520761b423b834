//! The protected paths of a host folder, as they were before any of the commands that are running there began.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::ServerFiles;
use super::disk::{Disk, Saved};
use super::paths::{HostPath, Reference, ReferenceKind, Roots};
use super::repository::{self, Checkout, GIT_FILES, GitSettings, pointer_target};
use super::scan::Scanner;

/// Tells a file or folder that was moved from one that was made anew.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Identity {
    device: u64,
    inode: u64,
    /// The number of an inode is used again. Not every file system has this time.
    born: Option<SystemTime>,
}

impl Identity {
    /// `None` for anything but a folder.
    pub fn of_folder(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().filter(Metadata::is_dir).as_ref().map(Self::from)
    }

    pub fn of(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::from)
    }

    /// Whether both are certainly the same file or folder.
    pub fn is_certainly(self, other: Self) -> bool {
        self == other && self.born.is_some()
    }
}

impl From<&Metadata> for Identity {
    fn from(found: &Metadata) -> Self {
        let born = found.created().ok().filter(|born| *born > SystemTime::UNIX_EPOCH);
        Self { device: found.dev(), inode: found.ino(), born }
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Baseline {
    pub roots: Roots,
    /// The time by which all of its commands have ended, in seconds since 1970.
    pub deadline: i64,
    pub server_files: ServerFiles,
    /// See [`repository::fixed_paths`].
    pub fixed_git_paths: Vec<HostPath>,
    /// By a path that has no link before its last name.
    pub saved: BTreeMap<HostPath, Saved>,
    /// The paths that are read-only for all of its commands. A change within one was a person's, and stays. But a
    /// file that is replaced from outside, as git and many editors save, loses its mount and can then be written.
    pub read_only: BTreeMap<HostPath, Identity>,
    pub git_dirs: BTreeMap<HostPath, Identity>,
    pub checkouts: BTreeSet<Checkout>,
    /// Where each `.git` file or link, and each `commondir`, led.
    pub pointers: BTreeMap<HostPath, HostPath>,
}

impl Baseline {
    pub fn record(roots: &Roots, server_files: ServerFiles, scanner: &mut Scanner, state: &Path) -> io::Result<Self> {
        let disk = &mut Disk::new(roots, state, None);
        let mut found = scanner.scan(roots, disk);
        let global = GitSettings::global();
        let mut baseline = Self {
            roots: roots.clone(),
            deadline: 0,
            server_files,
            fixed_git_paths: repository::fixed_paths(roots, &global),
            saved: BTreeMap::new(),
            read_only: BTreeMap::new(),
            git_dirs: BTreeMap::new(),
            checkouts: BTreeSet::new(),
            pointers: BTreeMap::new(),
        };
        baseline.save_references(baseline.server_files.references(roots), disk)?;
        baseline.save_references(roots.targets(&baseline.fixed_git_paths), disk)?;
        let can_be_mounted = |saved: &Saved| matches!(saved, Saved::File { .. } | Saved::Folder { .. });
        let existing = baseline.saved.iter().filter(|(_, saved)| can_be_mounted(saved));
        baseline.read_only = existing.filter_map(|(path, _)| Some((path.clone(), Identity::of(path)?))).collect();

        for pointer in found.pointers() {
            baseline.save(&pointer, disk)?;
            let Some(target) = pointer_target(&pointer, roots) else { continue };
            // Git obeys the folder that a pointer leads to, even one that has lost its `HEAD`.
            found.git_dirs.extend(roots.covers(&target.real).then(|| target.real.clone()));
            baseline.pointers.insert(pointer.into(), target.real.into());
        }
        for git_dir in &found.git_dirs {
            let Some(identity) = Identity::of_folder(git_dir) else { continue };
            baseline.git_dirs.insert(git_dir.clone().into(), identity);
            GIT_FILES.iter().try_for_each(|name| baseline.save(&git_dir.join(name), disk))?;
        }
        for checkout in found.checkouts(roots) {
            baseline.save_references(roots.targets(&checkout.configured_paths(&global)), disk)?;
            baseline.checkouts.insert(checkout);
        }
        Ok(baseline)
    }

    /// For a command that joins those that are running, perhaps from a server with other files.
    pub fn add_server_files(&mut self, server_files: ServerFiles, state: &Path) -> io::Result<()> {
        let roots = self.roots.clone();
        let mut added = server_files.clone();
        added.files.retain(|path| !self.server_files.files.contains(path));
        added.folders.retain(|path| !self.server_files.folders.contains(path));
        added.settings_folders.retain(|path| !self.server_files.settings_folders.contains(path));
        self.server_files.extend(server_files);
        self.save_references(added.references(&roots), &mut Disk::new(&roots, state, None))
    }

    fn save_references(&mut self, references: Vec<Reference>, disk: &mut Disk<'_>) -> io::Result<()> {
        let mut protected = references.iter().filter(|reference| reference.kind != ReferenceKind::Folder);
        protected.try_for_each(|reference| self.save(&reference.path, disk))
    }

    fn save(&mut self, path: &Path, disk: &mut Disk<'_>) -> io::Result<()> {
        if !self.saved.contains_key(path) {
            self.saved.insert(path.to_owned().into(), disk.save(path)?);
        }
        Ok(())
    }

    /// The hashes of the files that it has copies of.
    pub fn hashes(&self) -> BTreeSet<&str> {
        let mut hashes = BTreeSet::new();
        let mut pending: Vec<&Saved> = self.saved.values().collect();
        while let Some(saved) = pending.pop() {
            match saved {
                Saved::File { hash, .. } => _ = hashes.insert(hash.as_str()),
                Saved::Folder { entries, .. } => pending.extend(entries.values()),
                _ => {}
            }
        }
        hashes
    }
}
