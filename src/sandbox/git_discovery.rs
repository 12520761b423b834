//! Finds and verifies the repository that a host folder's `.git` file names.
//!
//! Anyone who can write to the folder can make its `.git` file name any path. So the file is trusted only if the
//! repository that it names is beyond the agent's reach, and names this folder in return.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::git::{GitStandInFile, join_lexically, mirrored};
use super::handles::READ_FLAGS;
use super::resolve::open_mount;
use super::{AgentPath, GitLink, Mount, Sandbox};
use crate::text::read_text;

const MAX_FILE_BYTES: u64 = 1 << 20;
impl GitLink {
    /// Finds the repository that a mount's `.git` file names, or returns `None` if `.git` is not a file. This blocks.
    ///
    /// `writable` lists the host folders that the agent can write to, and `state` is a private folder of the server.
    /// The error is worded for the operator.
    pub fn find(mount: &Mount, writable: &[&Path], state: &Path) -> Result<Option<Self>, String> {
        let pointer = mount.host.join(".git");
        if !pointer.symlink_metadata().is_ok_and(|metadata| metadata.is_file()) {
            return Ok(None);
        }
        let named = read_text(&pointer, MAX_FILE_BYTES).map_err(|error| format!("it cannot be read: {error}"))?;
        let named = named.strip_prefix("gitdir:").ok_or("it does not start with `gitdir:`")?.trim();
        let git_dir = mount.host.join(named).canonicalize().map_err(|error| format!("{named:?}: {error}"))?;
        // Git finds a repository inside the folder without help.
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
        let link = Self { git_dir, common_dir, stand_in_folder: state.join(&key.to_hex()[..16]) };
        link.prepare(mount).map_err(|error| format!("its stand-in cannot be written: {error}"))?;
        Ok(Some(link))
    }

    /// Writes the stand-in files, and creates any folder that git will need but a command could not create.
    fn prepare(&self, mount: &Mount) -> io::Result<()> {
        fs::create_dir_all(&self.stand_in_folder)?;
        for (stand_in, text) in [
            (GitStandInFile::Pointer, format!("gitdir: {}\n", mirrored(&self.git_dir).display())),
            (GitStandInFile::BackPointer, format!("{}/.git\n", mount.at)),
            (GitStandInFile::Empty, String::new()),
        ] {
            // Another server may be using the file, so replace it atomically, and only if its content is wrong.
            if !fs::read_to_string(self.stand_in(stand_in)).is_ok_and(|found| found == text) {
                let mut draft = tempfile::NamedTempFile::new_in(&self.stand_in_folder)?;
                draft.write_all(text.as_bytes())?;
                draft.persist(self.stand_in(stand_in))?;
            }
        }
        // A bare repository has no `logs` until a worktree's first commit, and a command could not create the folder.
        if mount.writable
            && let Some(common_dir) = &self.common_dir
        {
            let _ = fs::create_dir(common_dir.join("logs"));
        }
        Ok(())
    }
}

/// Returns the common folder of a linked worktree. The folder is derived from the location of `git_dir`, not from its
/// `commondir` file, because a command may have changed that file.
fn common_dir_of_worktree(git_dir: &Path, pointer: &Path) -> Option<PathBuf> {
    let common_dir = git_dir.parent().filter(|parent| parent.ends_with("worktrees"))?.parent()?;
    let back_pointer = read_text(&git_dir.join("gitdir"), MAX_FILE_BYTES).ok()?;
    (is_repository(common_dir) && join_lexically(git_dir, back_pointer.trim()) == pointer).then(|| common_dir.into())
}

/// Whether `git_dir` is a submodule's repository that names `checkout` in its `core.worktree` setting.
///
/// This does not use the parser in `protection::git_config`, which predicts what git would obey in files that a command
/// can write. These files are beyond the agent's reach, and only have to name the checkout, so a matching line in any
/// section is enough, and a syntax error elsewhere does not hide that line.
fn is_submodule(git_dir: &Path, checkout: &Path) -> bool {
    let names_checkout = |line: &str| {
        let (key, value) = line.split_once('=').unwrap_or_default();
        key.trim().eq_ignore_ascii_case("worktree")
            && join_lexically(git_dir, value.trim().trim_matches('"')) == checkout
    };
    let settings = ["config", "config.worktree"].map(|name| read_text(&git_dir.join(name), MAX_FILE_BYTES));
    is_repository(git_dir) && settings.iter().flatten().any(|text| text.lines().any(names_checkout))
}

fn is_repository(folder: &Path) -> bool {
    folder.join("HEAD").is_file() && folder.join("objects").is_dir()
}

impl Sandbox {
    /// Opens the `info/exclude` file of the repository that `folder` is linked to. Returns the file and its size.
    pub fn open_linked_git_exclude(&self, folder: &AgentPath) -> Option<(File, u64)> {
        let host = self.mount_at(folder)?.git.as_ref()?.repository().join("info/exclude");
        let file = File::from(open_mount(&Mount::read_only(folder.clone(), host), READ_FLAGS).ok()?);
        let size = file.metadata().ok().filter(fs::Metadata::is_file)?.len();
        Some((file, size))
    }
}
