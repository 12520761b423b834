//! Finds the git repositories in a host folder, at any depth.
//!
//! A folder is listed again only if its change time differs, which no command can set. So a scan costs one `stat` for
//! each folder, and none for a file.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::disk::Disk;
use super::paths::Roots;
use super::repository::{Checkout, is_git_dir};
use crate::core::protocol::Timestamp;

/// A folder that changed within this many seconds may change again with no new time, on a file system with a coarse clock.
const CLOCK_TICK_SECONDS: i64 = 2;

#[derive(Clone, Default)]
pub(super) struct Repositories {
    pub git_dirs: BTreeSet<PathBuf>,
    /// The folders that hold a `.git` of any kind.
    pub worktrees: BTreeSet<PathBuf>,
}

impl Repositories {
    pub fn checkouts(&self, roots: &Roots) -> BTreeSet<Checkout> {
        let with_worktree = self.worktrees.iter().filter_map(|folder| Checkout::at(folder, roots));
        with_worktree.chain(self.git_dirs.iter().map(|git_dir| Checkout::bare(git_dir))).collect()
    }

    /// The files and links that send git to another folder.
    pub fn pointers(&self) -> Vec<PathBuf> {
        let dot_gits = self.worktrees.iter().map(|folder| folder.join(".git"));
        let common_dirs = self.git_dirs.iter().map(|git_dir| git_dir.join("commondir"));
        dot_gits.chain(common_dirs).filter(|path| path.symlink_metadata().is_ok_and(|found| !found.is_dir())).collect()
    }
}

#[derive(Default)]
pub(super) struct Scanner {
    listings: HashMap<PathBuf, Listing>,
    last: Option<Repositories>,
}

/// A folder's inode and change time.
type Stamp = (u64, i64, i64);

struct Listing {
    /// `None` if the folder had only just changed.
    stamp: Option<Stamp>,
    subfolders: Vec<OsString>,
    is_git_dir: bool,
    is_worktree: bool,
}

impl Scanner {
    pub fn scan(&mut self, roots: &Roots, disk: &mut Disk<'_>) -> Repositories {
        let mut earlier = std::mem::take(&mut self.listings);
        let mut found = Repositories::default();
        let mut pending: Vec<PathBuf> = roots.iter().map(Path::to_owned).collect();
        while let Some(folder) = pending.pop() {
            let Some(metadata) = folder.symlink_metadata().ok().filter(Metadata::is_dir) else { continue };
            // A command can take away the right to list a folder that it has put something in.
            if metadata.mode() & 0o500 != 0o500 {
                let _ = disk.open_folder(&folder);
            }
            let stamp = (metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
            let unchanged = earlier.remove(&folder).filter(|listing| listing.stamp == Some(stamp));
            let listing = unchanged.unwrap_or_else(|| Listing::read(&folder, stamp));
            pending.extend(listing.subfolders.iter().map(|name| folder.join(name)));
            found.git_dirs.extend(listing.is_git_dir.then(|| folder.clone()));
            found.worktrees.extend(listing.is_worktree.then(|| folder.clone()));
            self.listings.insert(folder, listing);
        }
        self.last = Some(found.clone());
        found
    }

    /// What the last scan found, if there has been one.
    pub fn last_or_new(&mut self, roots: &Roots, state: &Path) -> Repositories {
        self.last.clone().unwrap_or_else(|| self.scan(roots, &mut Disk::new(roots, state, None)))
    }
}

impl Listing {
    fn read(folder: &Path, stamp: Stamp) -> Self {
        let entries = folder.read_dir();
        let is_settled = entries.is_ok() && stamp.1 + CLOCK_TICK_SECONDS < Timestamp::now().0 / 1000;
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
            stamp: is_settled.then_some(stamp),
            subfolders,
            is_git_dir: may_be_git_dir && is_git_dir(folder),
            is_worktree: may_be_worktree && folder.join(".git").symlink_metadata().is_ok(),
        }
    }
}
