//! Finds the git repositories in a host folder, at any depth.
//!
//! A folder is listed again only if its change time differs, and no command can set that time. So a repeated scan costs
//! one `stat` for each folder, and none for a file.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::disk::HostFolderEditor;
use super::paths::WritableRoots;
use super::repository::{GitCheckout, is_git_dir};
use crate::core::protocol::Timestamp;

/// On a file system with a coarse clock, a folder that changed within this many seconds may change again without
/// getting a new change time.
const CLOCK_TICK_SECONDS: i64 = 2;

/// The git directories and worktrees that a scan found.
#[derive(Clone, Default)]
pub(super) struct FoundRepositories {
    pub git_dirs: BTreeSet<PathBuf>,
    /// The folders that hold a `.git` of any kind.
    pub worktrees: BTreeSet<PathBuf>,
}

impl FoundRepositories {
    pub fn checkouts(&self, roots: &WritableRoots) -> BTreeSet<GitCheckout> {
        let with_worktree = self.worktrees.iter().filter_map(|folder| GitCheckout::at(folder, roots));
        with_worktree.chain(self.git_dirs.iter().map(|git_dir| GitCheckout::bare(git_dir))).collect()
    }

    /// Returns the files and links that send git to another folder.
    pub fn pointers(&self) -> Vec<PathBuf> {
        let dot_gits = self.worktrees.iter().map(|folder| folder.join(".git"));
        let common_dirs = self.git_dirs.iter().map(|git_dir| git_dir.join("commondir"));
        dot_gits
            .chain(common_dirs)
            .filter(|path| path.symlink_metadata().is_ok_and(|metadata| !metadata.is_dir()))
            .collect()
    }
}

/// Scans one host folder for repositories, and caches each subfolder's listing between scans.
#[derive(Default)]
pub(super) struct RepositoryScanner {
    listings: HashMap<PathBuf, ScannedFolder>,
    last: Option<FoundRepositories>,
}

/// The values that change whenever the entries of a folder change.
#[derive(Clone, Copy, PartialEq)]
struct FolderVersion {
    inode: u64,
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

struct ScannedFolder {
    /// This is `None` if the folder had only just changed, so that the listing cannot be reused.
    version: Option<FolderVersion>,
    subfolders: Vec<OsString>,
    is_git_dir: bool,
    is_worktree: bool,
}

impl RepositoryScanner {
    pub fn scan(&mut self, roots: &WritableRoots, disk: &mut HostFolderEditor<'_>) -> FoundRepositories {
        let mut earlier = std::mem::take(&mut self.listings);
        let mut found = FoundRepositories::default();
        let mut pending: Vec<PathBuf> = roots.iter().map(Path::to_owned).collect();
        while let Some(folder) = pending.pop() {
            let Some(metadata) = folder.symlink_metadata().ok().filter(Metadata::is_dir) else { continue };
            // A command can remove the right to list a folder in which it has put something.
            if metadata.mode() & 0o500 != 0o500 {
                let _ = disk.open_folder(&folder);
            }
            let version = FolderVersion {
                inode: metadata.ino(),
                changed_seconds: metadata.ctime(),
                changed_nanoseconds: metadata.ctime_nsec(),
            };
            let unchanged = earlier.remove(&folder).filter(|listing| listing.version == Some(version));
            let listing = unchanged.unwrap_or_else(|| ScannedFolder::read(&folder, version));
            pending.extend(listing.subfolders.iter().map(|name| folder.join(name)));
            if listing.is_git_dir {
                found.git_dirs.insert(folder.clone());
            }
            if listing.is_worktree {
                found.worktrees.insert(folder.clone());
            }
            self.listings.insert(folder, listing);
        }
        self.last = Some(found.clone());
        found
    }

    /// Returns the result of the last scan, or scans now if there has been no scan.
    pub fn last_or_scan(&mut self, roots: &WritableRoots, state: &Path) -> FoundRepositories {
        self.last.clone().unwrap_or_else(|| self.scan(roots, &mut HostFolderEditor::new(roots, state, None)))
    }
}

impl ScannedFolder {
    fn read(folder: &Path, version: FolderVersion) -> Self {
        let entries = folder.read_dir();
        let is_settled = entries.is_ok() && version.changed_seconds + CLOCK_TICK_SECONDS < Timestamp::now().0 / 1000;
        let mut subfolders = Vec::new();
        let mut may_be_worktree = false;
        let mut may_be_git_dir = folder.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"));
        for entry in entries.into_iter().flatten().flatten() {
            let name = entry.file_name();
            may_be_worktree |= name.eq_ignore_ascii_case(".git");
            may_be_git_dir |= name.eq_ignore_ascii_case("HEAD");
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                subfolders.push(name);
            }
        }
        Self {
            version: is_settled.then_some(version),
            subfolders,
            is_git_dir: may_be_git_dir && is_git_dir(folder),
            is_worktree: may_be_worktree && folder.join(".git").symlink_metadata().is_ok(),
        }
    }
}
