//! The repository of a host folder whose `.git` is a file: a linked worktree, or a submodule's checkout.
//!
//! Git keeps such a folder's history outside it, so commands have to be shown that too. Anyone who can write to the
//! folder can make its `.git` file name any path. So the file counts only if the repository that it names lies beyond
//! the agent's reach, and names this folder in return.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use super::resolve::{READ, open_mount};
use super::{AgentPath, Mount, Sandbox};
use crate::text::read_text;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// Under bubblewrap, the repository is at its host path below this folder, so that its relative paths still hold.
pub(super) const MIRROR: &str = "/holdfast/git";

/// All paths are canonical.
#[derive(Debug, PartialEq)]
pub struct GitLink {
    /// The folder's own index and `HEAD`. For a submodule, the whole repository.
    pub git_dir: PathBuf,
    /// For a linked worktree, the repository that it shares with the main checkout.
    pub(super) common_dir: Option<PathBuf>,
    /// Holds the [`StandIn`] files.
    stand_ins: PathBuf,
}

/// A file that bubblewrap shows in the place of one of git's.
#[derive(Clone, Copy)]
pub(super) enum StandIn {
    /// For the folder's `.git`.
    Pointer,
    /// For the file in which a worktree's repository names that `.git`.
    BackPointer,
    Empty,
}

/// What git reads of a worktree's common folder. The main checkout's index, and the other worktrees, are not among it.
pub(super) const SHARED_SETTINGS: [&str; 6] = ["HEAD", "config", "hooks", "info", "packed-refs", "shallow"];
/// What git also writes there.
pub(super) const SHARED_HISTORY: [&str; 6] = ["objects", "refs", "logs", "reftable", "rr-cache", "lfs"];

impl GitLink {
    /// Blocking. `None` where the mount's `.git` is not a file. `writable` are the host folders that the agent can
    /// write to, and `state` is a folder of the server's own. The error is for the operator.
    pub fn find(mount: &Mount, writable: &[&Path], state: &Path) -> Result<Option<Self>, String> {
        let pointer = mount.host.join(".git");
        if !pointer.symlink_metadata().is_ok_and(|found| found.is_file()) {
            return Ok(None);
        }
        let named = read_text(&pointer, MAX_FILE_BYTES).map_err(|error| format!("it cannot be read: {error}"))?;
        let named = named.strip_prefix("gitdir:").ok_or("it does not start with `gitdir:`")?.trim();
        let git_dir = mount.host.join(named).canonicalize().map_err(|error| format!("{named:?}: {error}"))?;
        // Git finds a repository within the folder without help.
        if git_dir.starts_with(&mount.host) {
            return Ok(None);
        }
        if writable.iter().any(|folder| git_dir.starts_with(folder)) {
            return Err(format!("{named:?} lies in a folder that the agent can write to"));
        }
        let common_dir = common_dir_of_worktree(&git_dir, &pointer);
        if common_dir.is_none() && !is_submodule(&git_dir, &mount.host) {
            return Err(format!(
                "{named:?} does not name this folder as its worktree or its submodule's checkout. If the folder has \
                 been moved, run `git worktree repair` in it"
            ));
        }
        let key = blake3::hash(format!("{}\0{}", mount.at, git_dir.display()).as_bytes());
        let link = Self { git_dir, common_dir, stand_ins: state.join(&key.to_hex()[..16]) };
        link.prepare(mount).map_err(|error| format!("its stand-in cannot be written: {error}"))?;
        Ok(Some(link))
    }

    fn prepare(&self, mount: &Mount) -> io::Result<()> {
        fs::create_dir_all(&self.stand_ins)?;
        for (stand_in, text) in [
            (StandIn::Pointer, format!("gitdir: {}\n", mirrored(&self.git_dir).display())),
            (StandIn::BackPointer, format!("{}/.git\n", mount.at)),
            (StandIn::Empty, String::new()),
        ] {
            // Another server may be using the file, so it is replaced whole, and only if it is wrong.
            if !fs::read_to_string(self.stand_in(stand_in)).is_ok_and(|found| found == text) {
                let mut draft = tempfile::NamedTempFile::new_in(&self.stand_ins)?;
                draft.write_all(text.as_bytes())?;
                draft.persist(self.stand_in(stand_in))?;
            }
        }
        // A bare repository has no `logs` until a worktree's first commit, and a command could not make it.
        if let Some(common_dir) = self.common_dir.as_ref().filter(|_| mount.writable) {
            let _ = fs::create_dir(common_dir.join("logs"));
        }
        Ok(())
    }

    pub(super) fn stand_in(&self, stand_in: StandIn) -> PathBuf {
        self.stand_ins.join(match stand_in {
            StandIn::Pointer => "pointer",
            StandIn::BackPointer => "back-pointer",
            StandIn::Empty => "empty",
        })
    }

    /// The folder that holds the history and the settings.
    pub fn repository(&self) -> &Path {
        self.common_dir.as_ref().unwrap_or(&self.git_dir)
    }

    /// The names in `git_dir` that hold settings or hooks, or say where git finds them. Each has whether it is a folder.
    pub(super) fn protected(&self) -> &'static [(&'static str, bool)] {
        match self.common_dir {
            Some(_) => &[("commondir", false), ("config.worktree", false), ("modules", true)],
            None => &[
                ("config", false),
                ("config.worktree", false),
                ("hooks", true),
                ("modules", true),
                ("worktrees", true),
            ],
        }
    }

    /// Landlock cannot protect a file in a writable folder, so it lets git write only where no settings lie beside the index.
    pub fn is_writable_under_landlock(&self) -> bool {
        let has = |name| self.git_dir.join(name).symlink_metadata().is_ok();
        self.common_dir.is_some() && !has("config.worktree") && !has("modules")
    }
}

pub(super) fn mirrored(host: &Path) -> PathBuf {
    Path::new(MIRROR).join(host.strip_prefix("/").unwrap_or(host))
}

/// The common folder follows from where `git_dir` lies. Its `commondir` file is not asked, since a command may have changed that.
fn common_dir_of_worktree(git_dir: &Path, pointer: &Path) -> Option<PathBuf> {
    let common_dir = git_dir.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?;
    let back = read_text(&git_dir.join("gitdir"), MAX_FILE_BYTES).ok()?;
    (is_repository(common_dir) && follow(git_dir, back.trim()) == pointer).then(|| common_dir.into())
}

/// A submodule's repository names its checkout in the setting `core.worktree`.
fn is_submodule(git_dir: &Path, checkout: &Path) -> bool {
    let names_checkout = |line: &str| {
        let (key, value) = line.split_once('=').unwrap_or_default();
        key.trim().eq_ignore_ascii_case("worktree") && follow(git_dir, value.trim().trim_matches('"')) == checkout
    };
    let settings = ["config", "config.worktree"].map(|name| read_text(&git_dir.join(name), MAX_FILE_BYTES));
    is_repository(git_dir) && settings.iter().flatten().any(|text| text.lines().any(names_checkout))
}

fn is_repository(folder: &Path) -> bool {
    folder.join("HEAD").is_file() && folder.join("objects").is_dir()
}

/// Where `path` leads from `folder`. No link is followed, since the agent may have made it. Git records real paths.
pub(super) fn follow(folder: &Path, path: impl AsRef<Path>) -> PathBuf {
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

impl Sandbox {
    /// The `info/exclude` of the repository that `folder` is linked to, with its size.
    pub fn open_linked_git_exclude(&self, folder: &AgentPath) -> Option<(File, u64)> {
        let host = self.mount_at(folder)?.git.as_ref()?.repository().join("info/exclude");
        let file = File::from(open_mount(&Mount::read_only(folder.clone(), host), READ).ok()?);
        let size = file.metadata().ok().filter(fs::Metadata::is_file)?.len();
        Some((file, size))
    }
}
