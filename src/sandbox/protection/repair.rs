//! Compares a host folder with its baseline after a command, and restores the protected paths.
//!
//! The server's files, and git's files for the folder itself, are always restored. A nested repository may be deleted
//! or moved as a whole, but keeps its settings and hooks while it exists. A new repository keeps only harmless
//! settings.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::baseline::{FileIdentity, ProtectionBaseline};
use super::disk::{HostFolderEditor, SavedPathState};
use super::git_config;
use super::paths::{ProtectedEntry, ProtectedEntryKind};
use super::repository::{self, GIT_FILES, GitConfigPaths, MAX_POINTER_BYTES, pointer_target};
use super::scan::{FoundRepositories, RepositoryScanner};
use super::server_files::is_settings_name;

/// Restoring one path can uncover another change, so the repair is repeated until it changes nothing, at most this many
/// times.
const MAX_PASSES: usize = 8;
/// The largest size of a configuration file or a sample hook in a new repository.
const MAX_NEW_FILE_BYTES: u64 = 1 << 20;

/// What a repair changed, and what it could not change.
#[derive(Default)]
pub(super) struct RepairReport {
    /// The paths that were restored or removed.
    pub changed: BTreeSet<PathBuf>,
    /// The configuration files of new repositories that lost settings.
    pub reduced: BTreeSet<PathBuf>,
    /// The paths that could not be restored.
    pub failed: BTreeSet<PathBuf>,
    /// Whether one of the server's files is among the changed paths.
    pub has_server_file: bool,
}

/// What happens to a protected path that is not in the baseline.
#[derive(Clone, Copy, PartialEq)]
enum NewPathPolicy {
    /// The path stays, because only a person can have changed the settings that name it. A new link on the way to the
    /// path is removed.
    Keep,
    /// Like `Keep`, but a settings file in another letter case, such as `AGENT.yml`, is removed too.
    RemoveSettings,
    /// The path stays if it is a copy of a protected path, as the hooks folder of a new worktree is.
    KeepIfCopy,
}

/// The files that must be removed from, or rewritten in, a repository that a command has created.
#[derive(Default)]
struct UnsafeGitFiles {
    removed: Vec<PathBuf>,
    rewritten: Vec<RewrittenGitConfig>,
}

/// A configuration file and the text that replaces it.
struct RewrittenGitConfig {
    path: PathBuf,
    text: String,
    /// Whether the new text lacks any setting of the old text.
    is_reduced: bool,
}

/// Restores the protected paths of `baseline`. A change after `until`, in seconds since 1970, is left alone.
pub(super) fn repair(
    baseline: &ProtectionBaseline,
    scanner: &mut RepositoryScanner,
    state: &Path,
    until: Option<i64>,
) -> RepairReport {
    let disk = HostFolderEditor::new(&baseline.roots, state, until);
    let mut repair = ProtectedPathRepair { baseline, disk, report: RepairReport::default(), changes: 0 };
    for _ in 0..MAX_PASSES {
        let changes_before = repair.changes;
        let found = scanner.scan(&baseline.roots, &mut repair.disk);
        repair.run_pass(found);
        if repair.changes == changes_before {
            break;
        }
    }
    repair.report
}

/// The state of one call to [`repair`].
struct ProtectedPathRepair<'a> {
    baseline: &'a ProtectionBaseline,
    disk: HostFolderEditor<'a>,
    report: RepairReport,
    changes: usize,
}

impl ProtectedPathRepair<'_> {
    fn run_pass(&mut self, mut found: FoundRepositories) {
        let baseline = self.baseline;
        let roots = &baseline.roots;
        if self.move_git_dir_back(&found) {
            return;
        }
        let has_server_file =
            self.restore_entries(|| baseline.server_files.protected_entries(roots), NewPathPolicy::RemoveSettings);
        self.report.has_server_file |= has_server_file;
        self.restore_entries(|| roots.targets(&baseline.fixed_git_paths), NewPathPolicy::Keep);

        // The scan misses a git directory that has lost its `HEAD`, but git may still obey that directory.
        let undeleted = baseline.git_dirs.iter().filter(|(path, known)| {
            FileIdentity::of_folder(path).is_some_and(|identity| identity.is_certainly(**known))
        });
        let pointed_at = baseline.pointers.iter().filter(|(pointer, target)| {
            pointer.exists() && roots.contains(target) && FileIdentity::of_folder(target).is_some()
        });
        found.git_dirs.extend(undeleted.map(|(path, _)| path.to_path_buf()));
        found.git_dirs.extend(pointed_at.map(|(_, target)| target.to_path_buf()));

        let mut new_or_moved = BTreeSet::new();
        for git_dir in &found.git_dirs {
            let origin = self.origin(git_dir);
            match &origin {
                Some(origin) => self.restore_git_files(git_dir, origin),
                None => self.make_harmless(git_dir),
            }
            if origin.as_ref() != Some(git_dir) {
                new_or_moved.insert(git_dir.as_path());
            }
        }
        for pointer in found.pointers() {
            self.check_pointer(&pointer, &found);
        }
        let global = GitConfigPaths::global();
        for checkout in found.checkouts(roots) {
            let is_known = baseline.checkouts.contains(&checkout) && !new_or_moved.contains(&*checkout.git_dir);
            let new_path_policy = if is_known { NewPathPolicy::Keep } else { NewPathPolicy::KeepIfCopy };
            self.restore_entries(|| roots.targets(&checkout.configured_paths(&global)), new_path_policy);
        }
    }

    /// Undoes a move of the folder's own `.git`, and returns whether it did so.
    fn move_git_dir_back(&mut self, found: &FoundRepositories) -> bool {
        let original_path = self.baseline.roots.folder().join(".git");
        let Some(&known) = self.baseline.git_dirs.get(original_path.as_path()) else { return false };
        let is_moved_git_dir = |path: &&PathBuf| {
            **path != original_path
                && FileIdentity::of_folder(path).is_some_and(|identity| identity.is_certainly(known))
        };
        let Some(moved) = found.git_dirs.iter().find(is_moved_git_dir) else { return false };
        if self.is_read_only(&original_path.join("config")) || self.disk.changed_after_deadline(moved).unwrap_or(true) {
            return false;
        }
        let result = self.disk.move_folder(moved, &original_path);
        let changed = if result.is_ok() { vec![original_path.clone()] } else { Vec::new() };
        self.record_attempt(&original_path, changed, result)
    }

    /// Restores one entry at a time, because each entry may decide what the later entries are. Returns whether any
    /// entry had changed.
    fn restore_entries(
        &mut self,
        protected_entries: impl Fn() -> Vec<ProtectedEntry>,
        new_path_policy: NewPathPolicy,
    ) -> bool {
        // Each path is restored only once here, so that a command that is still running cannot keep the loop going.
        let mut handled = BTreeSet::new();
        while let Some(protected) = protected_entries()
            .into_iter()
            .find(|protected| !handled.contains(&protected.path) && self.restore_entry(protected, new_path_policy))
        {
            handled.insert(protected.path);
        }
        !handled.is_empty()
    }

    /// Restores one entry, or applies `new_path_policy` if the baseline lacks it. Returns whether anything changed.
    fn restore_entry(&mut self, protected: &ProtectedEntry, new_path_policy: NewPathPolicy) -> bool {
        let ProtectedEntry { path, kind } = protected;
        if let Some(saved) = self.baseline.saved.get(path.as_path()) {
            return self.restore(path, saved);
        }
        let stays = match new_path_policy {
            _ if *kind == ProtectedEntryKind::Folder => true,
            NewPathPolicy::RemoveSettings => {
                *kind == ProtectedEntryKind::Target && !path.file_name().is_some_and(is_settings_name)
            }
            NewPathPolicy::Keep => *kind == ProtectedEntryKind::Target,
            NewPathPolicy::KeepIfCopy => self.is_copy(path),
        };
        !stays && self.restore(path, &SavedPathState::Missing)
    }

    /// Whether `path` or a folder above it is a copy of a protected path with the same name. The copy may lack files
    /// that git ignores, such as Husky's folder `_`.
    fn is_copy(&mut self, path: &Path) -> bool {
        let baseline = self.baseline;
        let originals = || {
            baseline
                .saved
                .iter()
                .filter(|(_, saved)| !matches!(saved, SavedPathState::Unknown | SavedPathState::Missing))
        };
        path.ancestors().take_while(|entry| baseline.roots.strictly_contains(entry)).any(|entry| {
            let mut same_named = originals().filter(|(original, _)| original.file_name() == entry.file_name());
            same_named.any(|(_, saved)| self.disk.is_part_of(entry, saved).unwrap_or(false))
        })
    }

    /// Returns the git directory of the baseline that `git_dir` is, or has replaced. Returns `None` for a new
    /// repository.
    fn origin(&mut self, git_dir: &Path) -> Option<PathBuf> {
        let baseline = self.baseline;
        let identity = FileIdentity::of_folder(git_dir)?;
        if let Some((origin, _)) = baseline.git_dirs.iter().find(|(_, known)| known.is_certainly(identity)) {
            return Some(origin.to_path_buf());
        }
        let known = baseline.git_dirs.get(git_dir)?;
        let is_unchanged = GIT_FILES.map(|name| git_dir.join(name)).iter().all(|path| {
            baseline.saved.get(path.as_path()).is_some_and(|saved| self.disk.matches(path, saved).unwrap_or(false))
        });
        // A fresh clone may take the place of a repository that was deleted, and keep its own remote.
        let is_fresh = *known != identity && !is_unchanged && {
            let unsafe_files = self.unsafe_files(git_dir);
            unsafe_files.removed.is_empty() && unsafe_files.rewritten.iter().all(|config| !config.is_reduced)
        };
        (!is_fresh).then(|| git_dir.into())
    }

    fn restore_git_files(&mut self, git_dir: &Path, origin: &Path) {
        for name in GIT_FILES {
            if let Some(saved) = self.baseline.saved.get(origin.join(name).as_path()) {
                self.restore(&git_dir.join(name), saved);
            }
        }
    }

    fn unsafe_files(&mut self, git_dir: &Path) -> UnsafeGitFiles {
        let mut unsafe_files = UnsafeGitFiles::default();
        for path in ["config", "config.worktree"].map(|name| git_dir.join(name)) {
            let Some(bytes) = self.disk.read(&path, MAX_NEW_FILE_BYTES) else {
                if path.symlink_metadata().is_ok() {
                    unsafe_files.removed.push(path);
                }
                continue;
            };
            let mut parsed = git_config::parse(&bytes);
            let count = parsed.settings.len();
            parsed.settings.retain(|setting| repository::may_stay(setting, git_dir, &self.baseline.roots));
            // After the rewrite, git reads only text that was generated here, and never text that it might parse
            // differently.
            let text = git_config::write(&parsed.settings);
            if text.as_bytes() != bytes {
                let is_reduced = !parsed.is_valid || parsed.settings.len() < count;
                unsafe_files.rewritten.push(RewrittenGitConfig { path, text, is_reduced });
            }
        }
        let hooks = git_dir.join("hooks");
        match self.disk.list(&hooks) {
            Ok(names) if hooks.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) => {
                let is_sample = |path: &PathBuf| {
                    let is_small = |found: std::fs::Metadata| found.is_file() && found.len() <= MAX_NEW_FILE_BYTES;
                    path.extension().is_some_and(|end| end == "sample") && path.symlink_metadata().is_ok_and(is_small)
                };
                unsafe_files.removed.extend(names.iter().map(|name| hooks.join(name)).filter(|path| !is_sample(path)));
            }
            _ if hooks.symlink_metadata().is_ok() => unsafe_files.removed.push(hooks),
            _ => {}
        }
        unsafe_files
    }

    fn make_harmless(&mut self, git_dir: &Path) {
        let unsafe_files = self.unsafe_files(git_dir);
        for path in unsafe_files.removed {
            self.restore(&path, &SavedPathState::Missing);
        }
        for RewrittenGitConfig { path, text, is_reduced } in unsafe_files.rewritten {
            if self.is_read_only(&path) || self.disk.changed_after_deadline(&path).unwrap_or(true) {
                continue;
            }
            let mode = path.symlink_metadata().map_or(0o644, |metadata| metadata.mode() & 0o666);
            let result = self.disk.set_aside(&path).and_then(|()| self.disk.create(&path, mode, text.as_bytes()));
            if is_reduced && result.is_ok() {
                self.report.reduced.insert(path.clone());
            }
            self.record_attempt(&path, Vec::new(), result.map(drop));
        }
    }

    /// Removes a pointer unless it leads where it did before, or leads directly to a git directory that has been
    /// checked.
    fn check_pointer(&mut self, pointer: &Path, found: &FoundRepositories) {
        let baseline = self.baseline;
        let saved = if pointer.ends_with(".git") { baseline.saved.get(pointer) } else { None };
        if let Some(saved) = saved {
            self.restore(pointer, saved);
        }
        let is_small = pointer.symlink_metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_POINTER_BYTES);
        let stays = match pointer_target(pointer, &baseline.roots) {
            Some(target) if baseline.pointers.get(pointer).is_some_and(|known| **known == *target.real) => true,
            Some(target) => is_small && target.links.is_empty() && found.git_dirs.contains(&target.real),
            None => is_small || saved.is_some(),
        };
        if !stays {
            self.restore(pointer, &SavedPathState::Missing);
        }
    }

    /// Whether `path` is still covered by a read-only mount, so that no command can have changed it.
    fn is_read_only(&self, path: &Path) -> bool {
        path.ancestors().any(|above| {
            let mounted = self.baseline.read_only.get(above);
            mounted.is_some_and(|mounted| FileIdentity::of(above).is_some_and(|now| now.is_certainly(*mounted)))
        })
    }

    /// Whether `path` is git's `config`, changed only in the way that `git push -u` or a switch to a remote branch
    /// changes it.
    fn has_only_new_upstreams(&mut self, path: &Path, saved: &SavedPathState) -> bool {
        let SavedPathState::File { mode, hash, .. } = saved else { return false };
        let is_config = path.ends_with("config") && path.parent().is_some_and(repository::is_git_dir);
        if !is_config || !path.symlink_metadata().is_ok_and(|metadata| metadata.mode() & 0o7777 == *mode) {
            return false;
        }
        let texts = self.disk.read_copy(hash).ok().zip(self.disk.read(path, MAX_NEW_FILE_BYTES));
        texts.is_some_and(|(before, now)| git_config::only_adds_upstreams(&before, &now))
    }

    /// Restores `path`, and returns whether it had changed.
    fn restore(&mut self, path: &Path, saved: &SavedPathState) -> bool {
        if self.is_read_only(path) || self.has_only_new_upstreams(path, saved) {
            return false;
        }
        let mut changed = Vec::new();
        let result = self.disk.restore(path, saved, &mut changed);
        self.record_attempt(path, changed, result)
    }

    /// Records the result of an attempt to restore `path`, and returns whether the attempt changed anything.
    fn record_attempt(&mut self, path: &Path, changed: Vec<PathBuf>, result: io::Result<()>) -> bool {
        match result {
            Ok(()) => _ = self.report.failed.remove(path),
            Err(error) => {
                tracing::error!(?path, %error, "a protected path may have changed, and cannot be put back");
                self.report.failed.insert(path.into());
            }
        }
        let has_changed = !changed.is_empty();
        self.changes += changed.len();
        self.report.changed.extend(changed);
        has_changed
    }
}
