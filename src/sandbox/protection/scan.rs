//! Finds the git repositories in a host folder, at any depth.
//!
//! A repeated scan looks only at the folders in which the kernel has reported a change. Where the kernel cannot tell,
//! it costs one `stat` for each folder. A folder is then listed again only if its change time differs, and no command
//! can set that time.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::Metadata;
use std::ops::Bound;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::disk::HostFolderEditor;
use super::paths::WritableRoots;
use super::repository::{GitCheckout, is_git_dir};
use crate::core::protocol::Timestamp;
use crate::folder_watch::{FolderChanges, FolderWatch, FolderWatcher, WatchInterest, open_to_watch};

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
    roots: BTreeMap<PathBuf, RootScanner>,
    last: Option<FoundRepositories>,
}

/// Scans one of the writable roots.
struct RootScanner {
    root: PathBuf,
    watch: Option<FolderWatch>,
    listings: BTreeMap<PathBuf, ScannedFolder>,
    found: FoundRepositories,
    /// How many folders all scans have looked at.
    visited: usize,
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
        self.roots.retain(|known, _| roots.iter().any(|root| root == known));
        let mut found = FoundRepositories::default();
        for root in roots.iter() {
            let scanner = self.roots.entry(root.to_owned()).or_insert_with(|| RootScanner::new(root));
            scanner.scan(disk);
            found.git_dirs.extend(scanner.found.git_dirs.iter().cloned());
            found.worktrees.extend(scanner.found.worktrees.iter().cloned());
        }
        self.last = Some(found.clone());
        found
    }

    /// Returns the result of the last scan, or scans now if there has been no scan.
    pub fn last_or_scan(&mut self, roots: &WritableRoots, state: &Path) -> FoundRepositories {
        self.last.clone().unwrap_or_else(|| self.scan(roots, &mut HostFolderEditor::new(roots, state, None)))
    }
}

impl RootScanner {
    fn new(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
            watch: FolderWatcher::shared().map(|watcher| FolderWatch::new(watcher, WatchInterest::Names)),
            listings: BTreeMap::new(),
            found: FoundRepositories::default(),
            visited: 0,
        }
    }

    fn scan(&mut self, disk: &mut HostFolderEditor<'_>) {
        let changes = self.watch.as_ref().map(|watch| {
            match open_to_watch(&self.root)
                .filter(|_| self.root.symlink_metadata().is_ok_and(|root| is_listable(&root)))
            {
                Some(root) => watch.check_root(&root),
                None => watch.require_scan(),
            }
            watch.take_changes()
        });
        match changes {
            Some(changes) if !changes.needs_scan => self.scan_changes(&changes, disk),
            _ => {
                let earlier = std::mem::take(&mut self.listings);
                self.found = FoundRepositories::default();
                self.scan_below(self.root.clone(), earlier, disk);
            }
        }
        self.watch.iter().for_each(FolderWatch::release_unused);
    }

    fn scan_changes(&mut self, changes: &FolderChanges, disk: &mut HostFolderEditor<'_>) {
        let mut subtrees = Vec::new();
        let mut parents = BTreeSet::new();
        for (path, change) in &changes.paths {
            let path = self.root.join(path);
            let is_locked = || path.symlink_metadata().is_ok_and(|metadata| !is_listable(&metadata));
            if change.is_replaced {
                parents.extend(path.parent().map(Path::to_owned));
                subtrees.push(path);
            } else if self.listings.contains_key(&path) && is_locked() {
                subtrees.push(path);
            }
        }
        subtrees.sort();
        subtrees.dedup_by(|inner, outer| inner.starts_with(outer));
        subtrees.iter().for_each(|subtree| self.remove_below(subtree));
        // A folder that has no listing has been replaced, now or before the last scan, and perhaps by a link.
        parents.retain(|parent| self.listings.contains_key(parent));
        subtrees.retain(|subtree| subtree.parent().is_some_and(|parent| self.listings.contains_key(parent)));
        subtrees.into_iter().for_each(|subtree| self.scan_below(subtree, BTreeMap::new(), disk));
        for parent in parents {
            self.scan_folder(&parent, None, disk);
        }
    }

    fn remove_below(&mut self, subtree: &Path) {
        let following = self.listings.range::<Path, _>((Bound::Included(subtree), Bound::Unbounded));
        let below: Vec<_> =
            following.map(|(path, _)| path).take_while(|path| path.starts_with(subtree)).cloned().collect();
        for folder in below {
            self.listings.remove(&folder);
            self.found.git_dirs.remove(&folder);
            self.found.worktrees.remove(&folder);
        }
    }

    fn scan_below(
        &mut self,
        top: PathBuf,
        mut earlier: BTreeMap<PathBuf, ScannedFolder>,
        disk: &mut HostFolderEditor<'_>,
    ) {
        let mut pending = vec![top];
        while let Some(folder) = pending.pop() {
            let listing = self.scan_folder(&folder, earlier.remove(&folder), disk);
            pending.extend(listing.into_iter().flat_map(|listing| &listing.subfolders).map(|name| folder.join(name)));
        }
    }

    /// Returns `None` if there is no such folder.
    fn scan_folder(
        &mut self,
        folder: &Path,
        earlier: Option<ScannedFolder>,
        disk: &mut HostFolderEditor<'_>,
    ) -> Option<&ScannedFolder> {
        self.visited += 1;
        let mut metadata = folder.symlink_metadata().ok().filter(Metadata::is_dir)?;
        // A command can remove the right to list a folder in which it has put something. That right is given back only
        // for a moment, so every scan has to come this way.
        if !is_listable(&metadata) {
            let _ = disk.open_folder(folder);
            self.watch.iter().for_each(FolderWatch::require_scan);
        }
        if let Some(watch) = self.watch.as_ref().filter(|watch| !watch.is_paused()) {
            match open_to_watch(folder).zip(folder.strip_prefix(&self.root).ok()) {
                Some((handle, path)) => watch.add_folder(path, &handle),
                None => watch.pause(),
            }
            // Only a change time from after the watch began shows that nothing was missed.
            metadata = folder.symlink_metadata().ok().filter(Metadata::is_dir)?;
        }
        let version = FolderVersion {
            inode: metadata.ino(),
            changed_seconds: metadata.ctime(),
            changed_nanoseconds: metadata.ctime_nsec(),
        };
        let unchanged = earlier.filter(|listing| listing.version == Some(version));
        let listing = unchanged.unwrap_or_else(|| ScannedFolder::read(folder, version));
        let FoundRepositories { git_dirs, worktrees } = &mut self.found;
        for (folders, belongs) in [(git_dirs, listing.is_git_dir), (worktrees, listing.is_worktree)] {
            _ = if belongs { folders.insert(folder.to_owned()) } else { folders.remove(folder) };
        }
        Some(self.listings.entry(folder.to_owned()).insert_entry(listing).into_mut())
    }
}

fn is_listable(folder: &Metadata) -> bool {
    folder.mode() & 0o500 == 0o500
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

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs;

    use super::*;

    fn scan(scanner: &mut RepositoryScanner, host: &Path) -> [BTreeSet<PathBuf>; 2] {
        let roots = WritableRoots::new("/workspace".into(), host.to_owned(), None);
        let found = scanner.scan(&roots, &mut HostFolderEditor::new(&roots, Path::new("unused"), None));
        [found.git_dirs, found.worktrees]
    }

    #[test]
    fn a_repeated_scan_looks_only_at_the_folders_that_changed() {
        let host = tempfile::tempdir().unwrap();
        (0..200).for_each(|number| fs::create_dir_all(host.path().join(format!("{number}/in"))).unwrap());
        let mut scanner = RepositoryScanner::default();
        scan(&mut scanner, host.path());
        let visited_before = scanner.roots[host.path()].visited;
        fs::create_dir(host.path().join("7/in/.git")).unwrap();
        let [_, worktrees] = scan(&mut scanner, host.path());
        assert_eq!(worktrees, BTreeSet::from([host.path().join("7/in")]));
        assert_eq!(scanner.roots[host.path()].visited - visited_before, 2);
    }

    /// A watch reports a path a second time if it was replaced while the changes were being taken.
    #[test]
    fn a_late_report_does_not_lead_through_a_link() {
        let scratch = tempfile::tempdir().unwrap();
        let host = scratch.path().join("host");
        fs::create_dir_all(host.join("a")).unwrap();
        let mut scanner = RootScanner::new(&host);
        let roots = WritableRoots::new("/workspace".into(), host.clone(), None);
        let disk = &mut HostFolderEditor::new(&roots, Path::new("unused"), None);
        scanner.scan(disk);
        fs::create_dir(host.join("a/.git")).unwrap();
        let late = scanner.watch.as_ref().unwrap().take_changes();
        fs::rename(host.join("a"), scratch.path().join("outside")).unwrap();
        std::os::unix::fs::symlink("../outside", host.join("a")).unwrap();
        scanner.scan(disk);
        scanner.scan_changes(&late, disk);
        assert_eq!(scanner.found.git_dirs, BTreeSet::new());
    }

    #[test]
    fn a_repeated_scan_finds_what_a_first_scan_finds() {
        for seed in 0..40 {
            let random = &mut fastrand::Rng::with_seed(seed);
            let scratch = tempfile::tempdir().unwrap();
            let host = scratch.path().join("host");
            fs::create_dir(&host).unwrap();
            let mut scanner = RepositoryScanner::default();
            for step in 0..150 {
                let mut any_path = || {
                    let folders = (0..random.usize(..3)).map(|_| ["a", "b"][random.usize(..2)]).collect::<PathBuf>();
                    host.join(folders).join(["a", "b", ".git", "HEAD", "commondir"][random.usize(..5)])
                };
                let path = any_path();
                let other = any_path();
                let _ = match random.u8(..41) {
                    0..12 => fs::create_dir_all(path),
                    12..22 => fs::write(path, ""),
                    22..27 => fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)),
                    27..37 => fs::rename(path, other),
                    37..40 => std::os::unix::fs::symlink(other, path),
                    _ => fs::rename(&host, scratch.path().join(step.to_string())).and_then(|()| fs::create_dir(&host)),
                };
                if random.u8(..4) == 0 {
                    let expected = scan(&mut RepositoryScanner::default(), &host);
                    assert_eq!(scan(&mut scanner, &host), expected, "seed {seed}, step {step}");
                }
            }
        }
    }
}
