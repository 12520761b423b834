//! Compares a folder with what a caller expects of it, and works out what has to be removed, replaced and added. It
//! changes nothing, and looks only at the changed paths and the folders above them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use rustix::fs::{self, Stat};
use rustix::io::Errno;

use super::change::{FileContents, PathChange, PathState, UnexpectedCause, UnexpectedPath};
use super::disk::{self, Entry, Fingerprint, kind_of, mode_of};
use super::error::{FolderWriteError, Result, at_path};
use super::journal::EntryOwner;
use super::names::check_path;

pub(super) struct WritePlan<'a, C> {
    /// If there are any, the plan must not be carried out.
    pub unexpected: BTreeSet<UnexpectedPath>,
    pub removed_files: Vec<RemovedFile<'a>>,
    /// Inner folders come first.
    pub removed_folders: Vec<RemovedFolder<'a>>,
    /// These are keyed by the outermost path that is new.
    pub new_entries: BTreeMap<PathBuf, NewEntry<'a, C>>,
}

/// A file or a link to remove.
pub(super) struct RemovedFile<'a> {
    pub path: &'a Path,
    pub old: Fingerprint,
}

pub(super) struct RemovedFolder<'a> {
    pub path: &'a Path,
    pub status: Stat,
}

/// A file, a link or a whole folder that one rename will put in place.
pub(super) struct NewEntry<'a, C> {
    /// The file or link that it takes the place of.
    pub replaces: Option<Fingerprint>,
    pub owner: EntryOwner,
    /// The changes at and below its path, with folders before their contents.
    pub changes: Vec<&'a PathChange<C>>,
}

impl<C> WritePlan<'_, C> {
    pub fn is_empty(&self) -> bool {
        self.removed_files.is_empty() && self.removed_folders.is_empty() && self.new_entries.is_empty()
    }
}

/// Returns the changes in the order of their paths. Refuses changes that no folder could take.
pub(super) fn sort_changes<C>(changes: &[PathChange<C>]) -> Result<Vec<&PathChange<C>>> {
    let invalid = |path: &Path, reason| FolderWriteError::InvalidPath { path: path.to_owned(), reason };
    let mut by_path = BTreeMap::new();
    for change in changes {
        check_path(&change.path)?;
        if by_path.insert(change.path.as_path(), change).is_some() {
            return Err(invalid(&change.path, "it is changed twice"));
        }
    }
    for change in changes.iter().filter(|change| !matches!(change.new, PathState::Absent)) {
        let mut above = change.path.ancestors().skip(1).filter_map(|folder| by_path.get(folder));
        if above.any(|outer| is_file_or_link(&outer.new)) {
            return Err(invalid(&change.path, "it lies below a new file or link"));
        }
    }
    Ok(by_path.into_values().collect())
}

/// `changes` come from [`sort_changes`].
pub(super) fn plan<'a, C>(
    root: &File,
    changes: &[&'a PathChange<C>],
    contents: &dyn FileContents<C>,
) -> Result<WritePlan<'a, C>> {
    let kept = changes.iter().copied().filter(|change| !matches!(change.new, PathState::Absent));
    let mut planner = WritePlanner {
        root,
        root_status: fs::fstat(root).map_err(at_path("."))?,
        contents,
        needed_folders: kept.clone().flat_map(|change| change.path.ancestors().skip(1)).collect(),
        vacated_paths: HashSet::new(),
        vacated_inodes: HashSet::new(),
        plan: WritePlan {
            unexpected: BTreeSet::new(),
            removed_files: Vec::new(),
            removed_folders: Vec::new(),
            new_entries: BTreeMap::new(),
        },
    };
    // A folder comes after its contents here, since they decide whether it will be empty.
    for change in changes.iter().copied().rev().filter(|change| !matches!(change.expected, PathState::Absent)) {
        planner.plan_old_entry(change).map_err(at_path(&change.path))?;
    }
    for change in kept {
        if matches!(change.expected, PathState::Absent) || planner.vacated_paths.contains(change.path.as_path()) {
            planner.plan_addition(change).map_err(at_path(&change.path))?;
        }
    }
    Ok(planner.plan)
}

struct WritePlanner<'a, 'b, C> {
    root: &'b File,
    root_status: Stat,
    contents: &'b dyn FileContents<C>,
    /// The folders that have a new entry below them.
    needed_folders: HashSet<&'a Path>,
    /// The paths that will be free before anything is added.
    vacated_paths: HashSet<&'a Path>,
    /// The entries at those paths. Where letter case is ignored, a new name may lead to one of them.
    vacated_inodes: HashSet<i128>,
    plan: WritePlan<'a, C>,
}

impl<'a, C> WritePlanner<'a, '_, C> {
    fn plan_old_entry(&mut self, change: &'a PathChange<C>) -> io::Result<()> {
        let path = change.path.as_path();
        let Some(parent) = disk::open_parent(self.root, path)? else {
            return self.refuse(UnexpectedCause::Changed, path);
        };
        self.check_file_system(&parent)?;
        let entry = Entry::last_of(&parent, path);
        let Some(status) = entry.status()? else { return self.refuse(UnexpectedCause::Changed, path) };
        let found = match &change.expected {
            PathState::File { content, mode } if kind_of(&status).is_file() => {
                self.match_file(entry, content, *mode)?
            }
            PathState::Link(target) => {
                let found = entry.read_link()?.filter(|found| found.as_os_str() == target.as_os_str());
                found.map(|target| Fingerprint::of_link(&target))
            }
            PathState::Folder { .. } if kind_of(&status).is_dir() => {
                return self.plan_old_folder(change, entry, status);
            }
            _ => None,
        };
        let Some(old) = found else { return self.refuse(UnexpectedCause::Changed, path) };
        if is_file_or_link(&change.new) {
            let new_entry = NewEntry { replaces: Some(old), owner: owner_of(&status), changes: vec![change] };
            self.plan.new_entries.insert(path.to_owned(), new_entry);
        } else {
            self.plan.removed_files.push(RemovedFile { path, old });
            self.vacate(path, &status);
        }
        Ok(())
    }

    fn plan_old_folder(&mut self, change: &'a PathChange<C>, entry: Entry<'_>, status: Stat) -> io::Result<()> {
        let path = change.path.as_path();
        if matches!(change.new, PathState::Folder { .. }) || self.needed_folders.contains(path) {
            return Ok(());
        }
        let Some(folder) = entry.open_folder()? else { return self.refuse(UnexpectedCause::Changed, path) };
        if disk::list(&folder)?.iter().all(|name| self.vacated_paths.contains(path.join(name).as_path())) {
            self.check_file_system(&folder)?;
            self.vacate(path, &status);
            self.plan.removed_folders.push(RemovedFolder { path, status });
        } else if is_file_or_link(&change.new) {
            return self.refuse(UnexpectedCause::FolderNotEmpty, path);
        }
        Ok(())
    }

    /// Finds the outermost part of the path that is free, and makes the change a part of the entry that goes there.
    fn plan_addition(&mut self, change: &'a PathChange<C>) -> io::Result<()> {
        let mut parent = self.root.try_clone()?;
        let mut reached = PathBuf::new();
        for name in &change.path {
            reached.push(name);
            let entry = Entry::new(&parent, name);
            if entry.status()?.is_none_or(|status| self.vacated_inodes.contains(&i128::from(status.st_ino))) {
                self.check_file_system(&parent)?;
                let owner = owner_within(&fs::fstat(&parent)?);
                let new_entry = NewEntry { replaces: None, owner, changes: Vec::new() };
                self.plan.new_entries.entry(reached).or_insert(new_entry).changes.push(change);
                return Ok(());
            }
            let is_last = reached == change.path;
            match entry.open_folder()? {
                Some(folder) if !is_last || !is_file_or_link(&change.new) => parent = folder,
                Some(_) => return self.refuse(UnexpectedCause::FolderNotEmpty, &reached),
                None if is_last => return self.refuse(UnexpectedCause::Occupied, &reached),
                None => return self.refuse(UnexpectedCause::NotAFolder, &reached),
            }
        }
        Ok(())
    }

    /// Returns the fingerprint of the very bytes that were compared, if the file is as expected.
    fn match_file(&self, entry: Entry<'_>, content: &C, mode: u32) -> io::Result<Option<Fingerprint>> {
        let Some(file) = entry.open_file()? else { return Ok(None) };
        let status = fs::fstat(&file)?;
        if mode_of(&status) != mode & 0o777 || status.st_size.unsigned_abs() != self.contents.size(content) {
            return Ok(None);
        }
        let mut reader = HashingReader { file, hasher: blake3::Hasher::new() };
        let is_same = self.contents.matches(content, &mut reader)?;
        Ok(is_same.then(|| Fingerprint::of_file(mode_of(&status), reader.hasher.finalize())))
    }

    /// A bind mount of the same file system passes this. The rename then fails, and the write is taken back.
    fn check_file_system(&self, folder: &File) -> io::Result<()> {
        if fs::fstat(folder)?.st_dev == self.root_status.st_dev { Ok(()) } else { Err(Errno::XDEV.into()) }
    }

    fn vacate(&mut self, path: &'a Path, status: &Stat) {
        self.vacated_paths.insert(path);
        self.vacated_inodes.insert(i128::from(status.st_ino));
    }

    fn refuse(&mut self, cause: UnexpectedCause, path: &Path) -> io::Result<()> {
        self.plan.unexpected.insert(cause.at(path));
        Ok(())
    }
}

struct HashingReader {
    file: File,
    hasher: blake3::Hasher,
}

impl Read for HashingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.hasher.update(&buffer[..length]);
        Ok(length)
    }
}

fn is_file_or_link<C>(state: &PathState<C>) -> bool {
    matches!(state, PathState::File { .. } | PathState::Link(_))
}

pub(super) fn owner_of(status: &Stat) -> EntryOwner {
    EntryOwner { user: Some(status.st_uid), group: Some(status.st_gid) }
}

/// Returns the owner of a new entry in a folder. Root must not leave files there that the person cannot change.
fn owner_within(folder: &Stat) -> EntryOwner {
    if rustix::process::geteuid().is_root() {
        return owner_of(folder);
    }
    let passes_group_on = folder.st_mode & 0o2000 != 0;
    EntryOwner { user: None, group: passes_group_on.then_some(folder.st_gid) }
}
