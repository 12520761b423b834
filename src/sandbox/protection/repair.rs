//! Compares a host folder with its baseline after a command, and puts back what is protected.
//!
//! The server's files, and git's files for the folder itself, always come back. A nested repository may be deleted or
//! moved as a whole, but keeps its settings and hooks while it exists. A new repository keeps only harmless settings.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::baseline::{Baseline, Identity};
use super::disk::{Disk, Saved};
use super::paths::{Reference, ReferenceKind};
use super::repository::{self, GIT_FILES, GitSettings, MAX_POINTER_BYTES, pointer_target};
use super::scan::{Repositories, Scanner};
use super::{git_config, is_settings_name};

/// Putting one thing back can uncover another, so the folder is looked at until nothing is left, at most this often.
const MAX_PASSES: usize = 8;
/// The most that a configuration file or a sample hook of a new repository may hold.
const MAX_NEW_FILE_BYTES: u64 = 1 << 20;

#[derive(Default)]
pub(super) struct Repairs {
    /// What was put back or taken away.
    pub changed: BTreeSet<PathBuf>,
    /// The configuration files of new repositories that lost settings.
    pub reduced: BTreeSet<PathBuf>,
    /// What could not be put back.
    pub failed: BTreeSet<PathBuf>,
    /// Whether a file of the server's is among those that changed.
    pub has_server_file: bool,
}

/// What becomes of a protected path that the baseline does not know.
#[derive(Clone, Copy, PartialEq)]
enum Newcomer {
    /// It stays, since only a person can have changed the settings that name it. A new link on the way to it is removed.
    Keep,
    /// As `Keep`, but a settings file in another letter case, such as `AGENT.yml`, is removed too.
    RemoveSettings,
    /// It stays if it is a copy of something protected, as the hooks folder of a new worktree is.
    KeepIfCopy,
}

/// What has to go from a repository that a command has made.
#[derive(Default)]
struct UnsafeParts {
    removed: Vec<PathBuf>,
    /// Configuration files, with their new text and whether that lacks any setting.
    rewritten: Vec<(PathBuf, String, bool)>,
}

/// What changed after `until`, in seconds since 1970, is left alone.
pub(super) fn repair(baseline: &Baseline, scanner: &mut Scanner, state: &Path, until: Option<i64>) -> Repairs {
    let disk = Disk::new(&baseline.roots, state, until);
    let mut repair = Repair { baseline, disk, repairs: Repairs::default(), changes: 0 };
    for _ in 0..MAX_PASSES {
        let changes_before = repair.changes;
        let found = scanner.scan(&baseline.roots, &mut repair.disk);
        repair.pass(found);
        if repair.changes == changes_before {
            break;
        }
    }
    repair.repairs
}

struct Repair<'a> {
    baseline: &'a Baseline,
    disk: Disk<'a>,
    repairs: Repairs,
    changes: usize,
}

impl Repair<'_> {
    fn pass(&mut self, mut found: Repositories) {
        let baseline = self.baseline;
        let roots = &baseline.roots;
        if self.move_git_dir_back(&found) {
            return;
        }
        let has_server_file = self.settle(|| baseline.server_files.references(roots), Newcomer::RemoveSettings);
        self.repairs.has_server_file |= has_server_file;
        self.settle(|| roots.targets(&baseline.fixed_git_paths), Newcomer::Keep);

        // A git directory that has lost its `HEAD` is not found, but may still be obeyed.
        let undeleted = baseline
            .git_dirs
            .iter()
            .filter(|(path, known)| Identity::of_folder(path).is_some_and(|identity| identity.is_certainly(**known)));
        let pointed_at = baseline.pointers.iter().filter(|(pointer, target)| {
            pointer.exists() && roots.covers(target) && Identity::of_folder(target).is_some()
        });
        found.git_dirs.extend(undeleted.map(|(path, _)| path.to_path_buf()));
        found.git_dirs.extend(pointed_at.map(|(_, target)| target.to_path_buf()));

        let mut arrived = BTreeSet::new();
        for git_dir in &found.git_dirs {
            let origin = self.origin(git_dir);
            match &origin {
                Some(origin) => self.restore_git_files(git_dir, origin),
                None => self.make_harmless(git_dir),
            }
            if origin.as_ref() != Some(git_dir) {
                arrived.insert(git_dir.as_path());
            }
        }
        for pointer in found.pointers() {
            self.check_pointer(&pointer, &found);
        }
        let global = GitSettings::global();
        for checkout in found.checkouts(roots) {
            let is_known = baseline.checkouts.contains(&checkout) && !arrived.contains(&*checkout.git_dir);
            let newcomer = if is_known { Newcomer::Keep } else { Newcomer::KeepIfCopy };
            self.settle(|| roots.targets(&checkout.configured_paths(&global)), newcomer);
        }
    }

    /// Undoes a move of the folder's own `.git`, and says whether it did.
    fn move_git_dir_back(&mut self, found: &Repositories) -> bool {
        let home = self.baseline.roots.folder().join(".git");
        let Some(&known) = self.baseline.git_dirs.get(home.as_path()) else { return false };
        let is_it =
            |path: &&PathBuf| **path != home && Identity::of_folder(path).is_some_and(|it| it.is_certainly(known));
        let Some(moved) = found.git_dirs.iter().find(is_it) else { return false };
        if self.is_read_only(&home.join("config")) || self.disk.is_later(moved).unwrap_or(true) {
            return false;
        }
        let result = self.disk.move_folder(moved, &home);
        let is_back = result.is_ok();
        self.note(&home, Vec::from_iter(is_back.then(|| home.clone())), result)
    }

    /// Puts back one reference at a time, since each may decide what the later ones are. Says whether any had changed.
    fn settle(&mut self, references: impl Fn() -> Vec<Reference>, newcomer: Newcomer) -> bool {
        // A path is put back only once here, so that a command that is still running cannot keep this going.
        let mut handled = BTreeSet::new();
        while let Some(reference) = references()
            .into_iter()
            .find(|reference| !handled.contains(&reference.path) && self.fix(reference, newcomer))
        {
            handled.insert(reference.path);
        }
        !handled.is_empty()
    }

    fn fix(&mut self, Reference { path, kind }: &Reference, newcomer: Newcomer) -> bool {
        if let Some(saved) = self.baseline.saved.get(path.as_path()) {
            return self.restore(path, saved);
        }
        let stays = match newcomer {
            _ if *kind == ReferenceKind::Folder => true,
            Newcomer::RemoveSettings => {
                *kind == ReferenceKind::Target && !path.file_name().is_some_and(is_settings_name)
            }
            Newcomer::Keep => *kind == ReferenceKind::Target,
            Newcomer::KeepIfCopy => self.is_copy(path),
        };
        !stays && self.restore(path, &Saved::Missing)
    }

    /// Whether `path` or a folder above it is a copy of a protected path of that name. It may lack what git
    /// ignores, such as Husky's folder `_`.
    fn is_copy(&mut self, path: &Path) -> bool {
        let baseline = self.baseline;
        let originals = || baseline.saved.iter().filter(|(_, saved)| !matches!(saved, Saved::Unknown | Saved::Missing));
        path.ancestors().take_while(|entry| baseline.roots.holds(entry)).any(|entry| {
            let mut namesakes = originals().filter(|(original, _)| original.file_name() == entry.file_name());
            namesakes.any(|(_, saved)| self.disk.is_part_of(entry, saved).unwrap_or(false))
        })
    }

    /// The git directory of the baseline that this one is, or stands in for. `None` for a new one.
    fn origin(&mut self, git_dir: &Path) -> Option<PathBuf> {
        let baseline = self.baseline;
        let identity = Identity::of_folder(git_dir)?;
        if let Some((origin, _)) = baseline.git_dirs.iter().find(|(_, known)| known.is_certainly(identity)) {
            return Some(origin.to_path_buf());
        }
        let known = baseline.git_dirs.get(git_dir)?;
        let is_unchanged = GIT_FILES.map(|name| git_dir.join(name)).iter().all(|path| {
            baseline.saved.get(path.as_path()).is_some_and(|saved| self.disk.matches(path, saved).unwrap_or(false))
        });
        // A fresh clone may take the place of a repository that was deleted, and keep its own remote.
        let is_fresh = *known != identity && !is_unchanged && {
            let parts = self.unsafe_parts(git_dir);
            parts.removed.is_empty() && parts.rewritten.iter().all(|(_, _, is_reduced)| !is_reduced)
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

    fn unsafe_parts(&mut self, git_dir: &Path) -> UnsafeParts {
        let mut parts = UnsafeParts::default();
        for path in ["config", "config.worktree"].map(|name| git_dir.join(name)) {
            let Some(bytes) = self.disk.read(&path, MAX_NEW_FILE_BYTES) else {
                parts.removed.extend(path.symlink_metadata().is_ok().then_some(path));
                continue;
            };
            let mut parsed = git_config::parse(&bytes);
            let count = parsed.settings.len();
            parsed.settings.retain(|setting| repository::may_stay(setting, git_dir, &self.baseline.roots));
            // Git then reads only text that was written here, and not one that it might understand in another way.
            let text = git_config::write(&parsed.settings);
            if text.as_bytes() != bytes {
                parts.rewritten.push((path, text, !parsed.is_valid || parsed.settings.len() < count));
            }
        }
        let hooks = git_dir.join("hooks");
        match self.disk.list(&hooks) {
            Ok(names) if hooks.symlink_metadata().is_ok_and(|found| found.is_dir()) => {
                let is_sample = |path: &PathBuf| {
                    let is_small = |found: std::fs::Metadata| found.is_file() && found.len() <= MAX_NEW_FILE_BYTES;
                    path.extension().is_some_and(|end| end == "sample") && path.symlink_metadata().is_ok_and(is_small)
                };
                parts.removed.extend(names.iter().map(|name| hooks.join(name)).filter(|path| !is_sample(path)));
            }
            _ => parts.removed.extend(hooks.symlink_metadata().is_ok().then_some(hooks)),
        }
        parts
    }

    fn make_harmless(&mut self, git_dir: &Path) {
        let parts = self.unsafe_parts(git_dir);
        for path in parts.removed {
            self.restore(&path, &Saved::Missing);
        }
        for (path, text, is_reduced) in parts.rewritten {
            if self.is_read_only(&path) || self.disk.is_later(&path).unwrap_or(true) {
                continue;
            }
            let mode = path.symlink_metadata().map_or(0o644, |found| found.mode() & 0o666);
            let result = self.disk.set_aside(&path).and_then(|()| self.disk.create(&path, mode, text.as_bytes()));
            self.repairs.reduced.extend((is_reduced && result.is_ok()).then(|| path.clone()));
            self.note(&path, Vec::new(), result.map(drop));
        }
    }

    /// A pointer leads where it did, or else straight to a git directory that has been checked.
    fn check_pointer(&mut self, pointer: &Path, found: &Repositories) {
        let baseline = self.baseline;
        let saved = baseline.saved.get(pointer).filter(|_| pointer.ends_with(".git"));
        if let Some(saved) = saved {
            self.restore(pointer, saved);
        }
        let is_small = pointer.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_POINTER_BYTES);
        let stays = match pointer_target(pointer, &baseline.roots) {
            Some(target) if baseline.pointers.get(pointer).is_some_and(|known| **known == *target.real) => true,
            Some(target) => is_small && target.links.is_empty() && found.git_dirs.contains(&target.real),
            None => is_small || saved.is_some(),
        };
        if !stays {
            self.restore(pointer, &Saved::Missing);
        }
    }

    fn is_read_only(&self, path: &Path) -> bool {
        path.ancestors().any(|above| {
            let mounted = self.baseline.read_only.get(above);
            mounted.is_some_and(|mounted| Identity::of(above).is_some_and(|now| now.is_certainly(*mounted)))
        })
    }

    /// Whether `path` is git's `config`, changed only as by `git push -u` or by a switch to a remote branch.
    fn has_only_new_upstreams(&mut self, path: &Path, saved: &Saved) -> bool {
        let Saved::File { mode, hash, .. } = saved else { return false };
        let is_config = path.ends_with("config") && path.parent().is_some_and(repository::is_git_dir);
        if !is_config || !path.symlink_metadata().is_ok_and(|found| found.mode() & 0o7777 == *mode) {
            return false;
        }
        let texts = self.disk.read_copy(hash).ok().zip(self.disk.read(path, MAX_NEW_FILE_BYTES));
        texts.is_some_and(|(before, now)| git_config::only_adds_upstreams(&before, &now))
    }

    /// Says whether `path` had changed.
    fn restore(&mut self, path: &Path, saved: &Saved) -> bool {
        if self.is_read_only(path) || self.has_only_new_upstreams(path, saved) {
            return false;
        }
        let mut changed = Vec::new();
        let result = self.disk.restore(path, saved, &mut changed);
        self.note(path, changed, result)
    }

    /// Records what came of an attempt on `path`, and says whether it changed anything.
    fn note(&mut self, path: &Path, changed: Vec<PathBuf>, result: io::Result<()>) -> bool {
        match result {
            Ok(()) => _ = self.repairs.failed.remove(path),
            Err(error) => {
                tracing::error!(?path, %error, "a protected path may have changed, and cannot be put back");
                self.repairs.failed.insert(path.into());
            }
        }
        let has_changed = !changed.is_empty();
        self.changes += changed.len();
        self.repairs.changed.extend(changed);
        has_changed
    }
}
