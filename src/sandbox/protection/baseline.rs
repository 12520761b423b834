//! The protected paths of a host folder, as they were before any of the commands that are running there began.

use std::collections::{BTreeMap, BTreeSet};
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

/// Tells a folder that was moved from one that was made anew.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) struct Identity {
    device: u64,
    inode: u64,
    /// The number of an inode is used again. Not every file system has this time.
    born: Option<SystemTime>,
}

impl Identity {
    pub fn of(folder: &Path) -> Option<Self> {
        let found = folder.symlink_metadata().ok().filter(|found| found.is_dir())?;
        let born = found.created().ok().filter(|born| *born > SystemTime::UNIX_EPOCH);
        Some(Self { device: found.dev(), inode: found.ino(), born })
    }

    /// Whether both are certainly the same folder.
    pub fn is_certainly(self, other: Self) -> bool {
        self == other && self.born.is_some()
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
    /// The paths that are read-only for all of its commands. A change to one was a person's, and stays.
    pub read_only: BTreeSet<HostPath>,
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
            read_only: BTreeSet::new(),
            git_dirs: BTreeMap::new(),
            checkouts: BTreeSet::new(),
            pointers: BTreeMap::new(),
        };
        baseline.save_references(baseline.server_files.references(roots), disk)?;
        baseline.save_references(roots.targets(&baseline.fixed_git_paths), disk)?;
        let can_be_mounted = |saved: &Saved| matches!(saved, Saved::File { .. } | Saved::Folder { .. });
        let existing = baseline.saved.iter().filter(|(_, saved)| can_be_mounted(saved));
        baseline.read_only = existing.map(|(path, _)| path.clone()).collect();

        for pointer in found.pointers() {
            baseline.save(&pointer, disk)?;
            let Some(target) = pointer_target(&pointer, roots) else { continue };
            // Git obeys the folder that a pointer leads to, even one that has lost its `HEAD`.
            found.git_dirs.extend(roots.covers(&target.real).then(|| target.real.clone()));
            baseline.pointers.insert(pointer.into(), target.real.into());
        }
        for git_dir in &found.git_dirs {
            let Some(identity) = Identity::of(git_dir) else { continue };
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
