//! Finds the entries below one planned folder that the patterns in the rules hide or expose.
//!
//! The first search walks the folders in which a pattern could match, and watches them. A later search looks only at
//! the names that the kernel has reported. Whenever the watch cannot tell, the search walks everything again.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::fs::Access;

use super::plan::{AccessPlan, CommandAccess, PlannedPath};
use crate::folder_watch::{FolderChanges, FolderWatch, FolderWatcher, WatchInterest, open_to_watch};
use crate::sandbox::shell::error::CommandFailure;

/// How many entries may be compared with the rules' patterns for one command.
const MAX_COMPARED: usize = 500_000;
/// Each match becomes a mount, and bubblewrap's time grows with the square of the number of mounts.
const MAX_MATCHES: usize = 500;

/// An entry that a command must not see as it sees the folder around it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum PatternFinding {
    File,
    Folder,
    DeniedLink,
    /// A folder that the server's user cannot list, and that may hold a match.
    UnlistableFolder,
}

/// The findings, by their paths below the folder at which the search starts.
pub(super) type PatternFindings = BTreeMap<PathBuf, PatternFinding>;

/// What all the searches for one command have taken so far.
#[derive(Default)]
pub(super) struct PatternSearchCost {
    compared: usize,
    matches: usize,
}

/// A search that can be repeated, always with the same rules and from the same folder.
pub(super) struct PatternSearch {
    watch: Option<FolderWatch>,
    findings: PatternFindings,
}

impl PatternSearch {
    pub fn new(watcher: Option<Arc<FolderWatcher>>) -> Self {
        let watch = watcher.map(|watcher| FolderWatch::new(watcher, WatchInterest::Names));
        Self { watch, findings: PatternFindings::new() }
    }

    /// Returns the findings for the files as they are now.
    pub fn update<'a>(
        &mut self,
        plan: &AccessPlan<'a>,
        start: &PlannedPath<'a>,
        cost: &mut PatternSearchCost,
    ) -> Result<PatternFindings, CommandFailure> {
        let watch = self.watch.as_ref();
        let mut walk = PatternWalk { plan, start, watch, findings: &mut self.findings, cost, pending: Vec::new() };
        let outcome = walk.run();
        if let Some(watch) = watch {
            if outcome.is_err() {
                watch.require_scan();
            }
            watch.release_unused();
        }
        outcome?;
        cost.matches += self.findings.len();
        Ok(self.findings.clone())
    }
}

/// One update of a [`PatternSearch`].
struct PatternWalk<'w, 'a> {
    plan: &'w AccessPlan<'a>,
    start: &'w PlannedPath<'a>,
    watch: Option<&'w FolderWatch>,
    findings: &'w mut PatternFindings,
    cost: &'w mut PatternSearchCost,
    /// The folders that have yet to be listed.
    pending: Vec<PlannedPath<'a>>,
}

impl<'a> PatternWalk<'_, 'a> {
    fn run(&mut self) -> Result<(), CommandFailure> {
        let has_followed_changes = self.watch.is_some_and(|watch| {
            match open_to_watch(&self.start.host).filter(|_| !is_locked(&self.start.host)) {
                Some(root) => watch.check_root(&root),
                None => watch.require_scan(),
            }
            let changes = watch.take_changes();
            !changes.needs_scan && self.follow_changes(watch, &changes).inspect_err(|_| watch.require_scan()).is_ok()
        });
        if !has_followed_changes {
            self.findings.clear();
            self.pending = vec![self.start.clone()];
        }
        loop {
            self.check_limits()?;
            let Some(folder) = self.pending.pop() else { return Ok(()) };
            self.visit_folder(&folder)?;
        }
    }

    /// Forgets what was found at and below each changed path, and visits the entry that is there now.
    fn follow_changes(&mut self, watch: &FolderWatch, changes: &FolderChanges) -> io::Result<()> {
        let mut subtrees = Vec::new();
        for (rest, change) in &changes.paths {
            let was_unlistable = self.findings.get(rest) == Some(&PatternFinding::UnlistableFolder);
            if change.is_replaced || was_unlistable || watch.covers(rest) && is_locked(&self.start.host.join(rest)) {
                subtrees.push(rest.as_path());
            }
        }
        subtrees.sort();
        subtrees.dedup_by(|inner, outer| inner.starts_with(outer));
        self.findings.retain(|rest, _| !rest.ancestors().any(|above| subtrees.binary_search(&above).is_ok()));
        for rest in subtrees {
            watch.forget(rest);
            // A folder without a watch is no longer part of the search, and a link may have taken its place.
            let Some(parent) = rest.parent().filter(|parent| watch.covers(parent)) else { continue };
            let kind = match self.start.host.join(rest).symlink_metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                metadata => metadata?.file_type(),
            };
            let entry = self.plan.evaluate_below(self.start, rest, kind.is_dir());
            self.visit_entry(&self.plan.evaluate_below(self.start, parent, true), entry, kind);
        }
        Ok(())
    }

    fn visit_folder(&mut self, folder: &PlannedPath<'a>) -> io::Result<()> {
        let handle = self.watch.and_then(|watch| {
            open_to_watch(&folder.host).inspect(|handle| watch.add_folder(self.rest_of(folder), handle))
        });
        let entries = match list(&folder.host, MAX_COMPARED - self.cost.compared + 1) {
            Ok(entries) => entries,
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            Err(error) if error.kind() != ErrorKind::PermissionDenied => return Err(error),
            Err(_) => {
                self.findings.insert(self.rest_of(folder).to_owned(), PatternFinding::UnlistableFolder);
                return Ok(());
            }
        };
        // The subfolders of a locked folder become listable without an event of their own.
        if let Some(watch) = self.watch.filter(|_| handle.is_none() || is_locked(&folder.host)) {
            watch.require_scan();
        }
        for (name, kind) in entries {
            self.visit_entry(folder, self.plan.evaluate_below(folder, Path::new(&name), kind.is_dir()), kind);
        }
        Ok(())
    }

    fn visit_entry(&mut self, folder: &PlannedPath<'a>, entry: PlannedPath<'a>, kind: fs::FileType) {
        self.cost.compared += 1;
        let is_hidden = entry.access == CommandAccess::Hidden;
        let differs = is_hidden != (folder.access == CommandAccess::Hidden);
        if !differs && !entry.folder
            || self.plan.by_path.contains_key(&entry.at())
            || self.plan.is_private(entry.mount, &entry.host)
        {
            return;
        }
        if differs && (is_hidden || !kind.is_symlink()) {
            let finding = match kind {
                _ if kind.is_symlink() => PatternFinding::DeniedLink,
                _ if kind.is_dir() => PatternFinding::Folder,
                _ => PatternFinding::File,
            };
            self.findings.insert(self.rest_of(&entry).to_owned(), finding);
        }
        // Nothing is opened inside a hidden match, because an overlapping command may be free to change its contents.
        let is_hidden_match = differs && is_hidden;
        if !is_hidden_match && self.plan.is_worth_a_search(&entry) {
            self.pending.push(entry);
        }
    }

    fn rest_of<'p>(&self, entry: &'p PlannedPath<'_>) -> &'p Path {
        entry.host.strip_prefix(&self.start.host).unwrap_or(&entry.host)
    }

    fn check_limits(&self) -> Result<(), CommandFailure> {
        let excess = if self.cost.compared > MAX_COMPARED {
            format!("have to be tried on more than {MAX_COMPARED} files")
        } else if self.cost.matches + self.findings.len() > MAX_MATCHES {
            format!("match more than {MAX_MATCHES} files")
        } else {
            return Ok(());
        };
        Err(CommandFailure::Refused(format!(
            "the command did not run, because the patterns in `permissions` {excess}; delete some files, or have the \
             rules name folders"
        )))
    }
}

/// Whether the server's user lacks the right to list a folder, or the right to reach its entries.
fn is_locked(folder: &Path) -> bool {
    rustix::fs::access(folder, Access::READ_OK | Access::EXEC_OK).is_err()
}

/// Returns the first `limit` entries of a folder.
fn list(folder: &Path, limit: usize) -> io::Result<Vec<(OsString, fs::FileType)>> {
    let describe = |entry: fs::DirEntry| Ok((entry.file_name(), entry.file_type()?));
    let entries = fs::read_dir(folder)?.take(limit).map(|entry| entry.and_then(describe));
    // An entry that has just been deleted does not affect the other entries.
    entries.filter(|entry| !entry.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound)).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use rustix::fs::{CWD, RenameFlags};

    use super::*;
    use crate::sandbox::fixture::permissions;
    use crate::sandbox::shell::host::HostEnvironment;
    use crate::sandbox::shell::host_view::HostView;
    use crate::sandbox::{AgentPath, Mount, Mounts, Permissions};

    /// A workspace with rules.
    struct SearchedWorkspace {
        scratch: tempfile::TempDir,
        host: PathBuf,
        permissions: Arc<Permissions>,
        view: HostView,
    }

    impl SearchedWorkspace {
        fn new(rules: &[&str]) -> Self {
            let scratch = tempfile::tempdir().unwrap();
            let host = scratch.path().join("host");
            fs::create_dir(&host).unwrap();
            let view = HostView::of_system(&HostEnvironment::current(), &[]);
            Self { scratch, host, permissions: permissions(rules), view }
        }

        /// Returns the findings, and how many entries were compared with the patterns.
        fn search(&self, search: &mut PatternSearch) -> (Option<PatternFindings>, usize) {
            let mounts = Mounts::new(vec![Mount::read_only(AgentPath::workspace(), self.host.clone())]);
            let plan = AccessPlan::new(&mounts, &self.permissions, &self.view);
            let mut cost = PatternSearchCost::default();
            (search.update(&plan, plan.planned_paths().next().unwrap(), &mut cost).ok(), cost.compared)
        }
    }

    impl Drop for SearchedWorkspace {
        fn drop(&mut self) {
            std::process::Command::new("chmod").args(["-R", "u+rwx"]).arg(self.scratch.path()).status().unwrap();
        }
    }

    /// A watcher of its own keeps other tests' overflows from causing scans.
    fn watched_search(folder_budget: usize) -> PatternSearch {
        PatternSearch::new(Some(FolderWatcher::open(folder_budget, 0).unwrap()))
    }

    #[test]
    fn a_repeated_search_looks_only_at_the_names_that_changed() {
        let workspace = SearchedWorkspace::new(&["deny rw /workspace/**/.env"]);
        (0..200).for_each(|number| fs::create_dir_all(workspace.host.join(format!("{number}/in"))).unwrap());
        let search = &mut watched_search(1000);
        assert_eq!(workspace.search(search).1, 400);
        assert_eq!(workspace.search(search), (Some([].into()), 0));
        fs::write(workspace.host.join("7/in/.env"), "").unwrap();
        assert_eq!(workspace.search(search), (Some([("7/in/.env".into(), PatternFinding::File)].into()), 1));
        fs::rename(workspace.host.join("7"), workspace.host.join("moved")).unwrap();
        assert_eq!(workspace.search(search), (Some([("moved/in/.env".into(), PatternFinding::File)].into()), 3));
    }

    #[test]
    fn a_search_that_was_refused_halfway_misses_nothing_later() {
        let workspace = SearchedWorkspace::new(&["deny rw /workspace/**/*.key"]);
        let search = &mut watched_search(1000);
        workspace.search(search);
        for folder in ["a", "many", "z"].map(|name| workspace.host.join(name)) {
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("one.key"), "").unwrap();
        }
        (0..MAX_MATCHES).for_each(|number| fs::write(workspace.host.join(format!("many/{number}.key")), "").unwrap());
        assert_eq!(workspace.search(search).0, None);
        assert_eq!(workspace.search(search).0, None);
        fs::remove_dir_all(workspace.host.join("many")).unwrap();
        assert_eq!(workspace.search(search).0.unwrap().len(), 2);
    }

    /// Modes make a difference only if the test does not run as root.
    #[test]
    fn a_repeated_search_finds_what_a_first_search_finds() {
        let rule_lists: [&[&str]; 3] = [
            &["deny rw /workspace/**/key"],
            &["deny r /workspace/*/key /workspace/a/*/b"],
            &["allow r /workspace/**/key /workspace/*/b/**", "deny r /workspace/**"],
        ];
        for (seed, rules) in (0..36).zip(rule_lists.into_iter().cycle()) {
            let random = &mut fastrand::Rng::with_seed(seed);
            let workspace = SearchedWorkspace::new(rules);
            let host = &workspace.host;
            let search = &mut watched_search(if seed % 4 == 0 { 5 } else { 1000 });
            for step in 0..200 {
                let mut any_path = || {
                    let folders = (0..random.usize(..3)).map(|_| ["a", "b"][random.usize(..2)]).collect::<PathBuf>();
                    host.join(folders).join(["a", "b", "key"][random.usize(..3)])
                };
                let path = any_path();
                let other = any_path();
                let mode = fs::Permissions::from_mode([0, 0o300, 0o600, 0o700, 0o700, 0o700][random.usize(..6)]);
                let outside = workspace.scratch.path().join(step.to_string());
                let _ = match random.u8(..50) {
                    0..12 => fs::create_dir_all(path),
                    12..20 => fs::write(path, ""),
                    20..25 => fs::remove_dir_all(&path).or_else(|_| fs::remove_file(&path)),
                    25..33 => fs::rename(path, other),
                    33..37 => {
                        rustix::fs::renameat_with(CWD, path, CWD, other, RenameFlags::EXCHANGE).map_err(Into::into)
                    }
                    37..40 => symlink(other, path),
                    40..49 => fs::set_permissions(path, mode),
                    _ => fs::rename(host, outside).and_then(|()| fs::create_dir(host)),
                };
                if random.u8(..3) == 0 {
                    let expected = workspace.search(&mut PatternSearch::new(None)).0.unwrap();
                    assert_eq!(workspace.search(search).0, Some(expected), "seed {seed}, step {step}");
                }
            }
        }
    }
}
