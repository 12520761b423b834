//! Describes the repository of a host folder whose `.git` is a file: a linked worktree, or a submodule's checkout.
//!
//! Git keeps the history of such a folder outside the folder, so commands need access to the repository too.
//! `git_discovery` decides whether a `.git` file can be trusted.

use std::path::{Component, Path, PathBuf};

/// Under bubblewrap, the repository appears at its host path below this folder, so that its relative paths still work.
pub(super) const GIT_MIRROR: &str = "/holdfast/git";

/// The location of a repository that lies outside its checkout. All paths are canonical.
#[derive(Debug, PartialEq)]
pub struct GitLink {
    /// The folder with the checkout's own index and `HEAD`. For a submodule, this is the whole repository.
    pub git_dir: PathBuf,
    /// For a linked worktree, the repository that it shares with the main checkout.
    pub(super) common_dir: Option<PathBuf>,
    /// The folder that holds the [`GitStandInFile`]s.
    pub(super) stand_in_folder: PathBuf,
}

/// A file that bubblewrap mounts in place of one of git's files.
#[derive(Clone, Copy)]
pub(super) enum GitStandInFile {
    /// Replaces the checkout's `.git` file.
    Pointer,
    /// Replaces the file in which a worktree's repository names that `.git` file.
    BackPointer,
    Empty,
}

/// The entries of a worktree's common folder that git only reads. The main checkout's index and the other worktrees are
/// left out.
pub(super) const SHARED_SETTINGS: [&str; 6] = ["HEAD", "config", "hooks", "info", "packed-refs", "shallow"];
/// The entries of a worktree's common folder that git also writes.
pub(super) const SHARED_HISTORY: [&str; 6] = ["objects", "refs", "logs", "reftable", "rr-cache", "lfs"];

/// An entry of a git directory that holds settings or hooks, or tells git where to find them.
pub(super) struct GitSettingsEntry {
    pub name: &'static str,
    pub is_folder: bool,
}

impl GitSettingsEntry {
    const fn file(name: &'static str) -> Self {
        Self { name, is_folder: false }
    }

    const fn folder(name: &'static str) -> Self {
        Self { name, is_folder: true }
    }
}

const WORKTREE_SETTINGS: &[GitSettingsEntry] = &[
    GitSettingsEntry::file("commondir"),
    GitSettingsEntry::file("config.worktree"),
    GitSettingsEntry::folder("modules"),
];
const SUBMODULE_SETTINGS: &[GitSettingsEntry] = &[
    GitSettingsEntry::file("config"),
    GitSettingsEntry::file("config.worktree"),
    GitSettingsEntry::folder("hooks"),
    GitSettingsEntry::folder("modules"),
    GitSettingsEntry::folder("worktrees"),
];

impl GitLink {
    /// Returns the host path of a stand-in file.
    pub(super) fn stand_in(&self, stand_in: GitStandInFile) -> PathBuf {
        self.stand_in_folder.join(match stand_in {
            GitStandInFile::Pointer => "pointer",
            GitStandInFile::BackPointer => "back-pointer",
            GitStandInFile::Empty => "empty",
        })
    }

    /// Returns the folder that holds the history and the settings.
    pub fn repository(&self) -> &Path {
        self.common_dir.as_ref().unwrap_or(&self.git_dir)
    }

    /// Returns the entries of `git_dir` that commands must not change.
    pub(super) fn protected_entries(&self) -> &'static [GitSettingsEntry] {
        if self.common_dir.is_some() { WORKTREE_SETTINGS } else { SUBMODULE_SETTINGS }
    }

    /// Whether git may write to the repository under Landlock. Landlock cannot protect a file in a writable folder, so
    /// writing is allowed only if no settings lie beside the index.
    pub fn is_writable_under_landlock(&self) -> bool {
        let has = |name| self.git_dir.join(name).symlink_metadata().is_ok();
        self.common_dir.is_some() && !has("config.worktree") && !has("modules")
    }
}

/// Returns the path at which a command under bubblewrap sees a host path of the repository.
pub(super) fn mirrored(host: &Path) -> PathBuf {
    Path::new(GIT_MIRROR).join(host.strip_prefix("/").unwrap_or(host))
}

/// Joins `path` to `folder` and resolves `..` without looking at the disk. No link is followed, because the agent may
/// have created the link, and git records real paths.
pub(super) fn join_lexically(folder: &Path, path: impl AsRef<Path>) -> PathBuf {
    let mut reached = folder.to_owned();
    for component in path.as_ref().components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(reached.pop()),
            _ => reached.push(component),
        }
    }
    reached
}
