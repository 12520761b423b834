//! Finds the files that git obeys for a repository: its own settings and hooks, and the paths that its settings name.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::git_config::{self, GitSetting};
use super::paths::{HostPath, ResolvedHostPath, WritableRoots};

/// The names in a git directory that hold settings or hooks, or say where to find them. Each entry decides what the
/// later entries mean.
pub(super) const GIT_FILES: [&str; 4] = ["commondir", "config", "config.worktree", "hooks"];
/// How much of a configuration file is read.
const MAX_CONFIG_BYTES: u64 = 16 << 20;
/// How much of a `.git` or `commondir` file is read.
pub(super) const MAX_POINTER_BYTES: u64 = 8 << 10;
/// Git follows includes to this depth.
const MAX_INCLUDE_DEPTH: usize = 10;

/// The keys, of any section, whose value is a command line.
const COMMAND_KEYS: &str = "askpass clean cmd command driver editor external fsmonitor helper pager process program \
                            smudge sshcommand textconv";
/// The hooks that git runs.
const HOOK_NAMES: &str = "applypatch-msg commit-msg post-applypatch post-checkout post-commit post-index-change \
                          post-merge post-receive post-rewrite post-update pre-applypatch pre-auto-gc pre-commit \
                          pre-merge-commit pre-push pre-rebase pre-receive prepare-commit-msg proc-receive \
                          push-to-checkout reference-transaction sendemail-validate update";

/// Whether git could take a folder for a git directory. `has` says whether the folder has an entry.
pub(super) fn has_git_layout(has: impl Fn(&str) -> bool) -> bool {
    has("HEAD") && (has("commondir") || has("objects") && has("refs"))
}

pub(super) fn is_git_dir(folder: &Path) -> bool {
    let has = |name: &str| folder.join(name).symlink_metadata().is_ok();
    folder.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git")) || has_git_layout(has)
}

/// Returns the first `max_bytes` of a regular file, and no bytes for anything else.
fn read_start(path: &Path, max_bytes: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    if path.is_file()
        && let Ok(file) = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
    {
        // A file that cannot be read names no path to git either.
        let _ = file.take(max_bytes).read_to_end(&mut bytes);
    }
    bytes
}

/// Returns the target of a `.git` or `commondir` entry, or `None` for a file that git would not follow.
pub(super) fn pointer_target(pointer: &Path, roots: &WritableRoots) -> Option<ResolvedHostPath> {
    if !pointer.is_file() {
        return pointer.symlink_metadata().is_ok().then(|| ResolvedHostPath::of(pointer));
    }
    let bytes = read_start(pointer, MAX_POINTER_BYTES);
    let text = if pointer.ends_with("commondir") { &bytes[..] } else { bytes.strip_prefix(b"gitdir: ")? };
    // Git ends the path at a NUL, and drops only line ends.
    let length = text.iter().rposition(|byte| !b"\r\n".contains(byte)).map_or(0, |last| last + 1);
    let text = text[..length].split(|byte| *byte == 0).next()?;
    let target = pointer.parent()?.join(OsStr::from_bytes(text));
    match roots.to_host_path(&target) {
        Some(translated) if !roots.contains(&target) && !target.exists() => Some(ResolvedHostPath::of(&translated)),
        _ => Some(ResolvedHostPath::of(&target)),
    }
}

/// The paths that a set of git configuration files name.
#[derive(Clone, Default)]
pub(super) struct GitConfigPaths {
    /// The files that were read, whether or not they exist. Each file comes before the files that it includes.
    files: Vec<PathBuf>,
    hooks_paths: Vec<PathBuf>,
    /// The words of command lines, apart from programs that are looked for on `PATH`.
    command_words: Vec<PathBuf>,
}

impl GitConfigPaths {
    /// Reads the configuration of the machine and of the server's user.
    pub fn global() -> Self {
        let variable = |name: &str| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
        let home = std::env::home_dir();
        let config_home = variable("XDG_CONFIG_HOME").or_else(|| Some(home.as_ref()?.join(".config")));
        let files = [
            variable("GIT_CONFIG_SYSTEM").or_else(|| Some("/etc/gitconfig".into())),
            variable("GIT_CONFIG_GLOBAL"),
            config_home.map(|folder| folder.join("git/config")),
            home.map(|folder| folder.join(".gitconfig")),
        ];
        let mut settings = Self::default();
        files.into_iter().flatten().for_each(|file| settings.read(file, 0));
        settings
    }

    /// Reads one file and its includes. A conditional include always counts, because its condition may become true
    /// later.
    fn read(&mut self, file: PathBuf, depth: usize) {
        if depth > MAX_INCLUDE_DEPTH || self.files.contains(&file) {
            return;
        }
        self.files.push(file.clone());
        for setting in git_config::parse(&read_start(&file, MAX_CONFIG_BYTES)).settings {
            let Some(value) = setting.value.as_deref() else { continue };
            if setting.is("include", "path") || setting.is("includeif", "path") {
                self.read(file.parent().unwrap_or(&file).join(expand_home(value)), depth + 1);
            } else if setting.is("core", "hookspath") {
                self.hooks_paths.push(expand_home(value));
            } else if COMMAND_KEYS.split(' ').any(|key| key == setting.key) {
                let words = shlex::split(value.trim_start_matches('!')).unwrap_or_default().into_iter().enumerate();
                let paths = words.filter(|(position, word)| *position > 0 || word.contains('/'));
                self.command_words.extend(paths.map(|(_, word)| expand_home(&word)));
            }
        }
    }
}

fn expand_home(value: &str) -> PathBuf {
    let below_home = value.strip_prefix("~/").and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    below_home.unwrap_or_else(|| value.into())
}

/// A folder in which git runs hooks, with its git directory. For a bare repository, and during a push, the two are the
/// same folder.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct GitCheckout {
    pub worktree: HostPath,
    pub git_dir: HostPath,
}

impl GitCheckout {
    /// Returns the checkout whose `.git` is in `folder`.
    pub fn at(folder: &Path, roots: &WritableRoots) -> Option<Self> {
        let git_dir = pointer_target(&folder.join(".git"), roots)?.real;
        Some(Self { worktree: folder.to_owned().into(), git_dir: git_dir.into() })
    }

    pub fn bare(git_dir: &Path) -> Self {
        Self { worktree: git_dir.to_owned().into(), git_dir: git_dir.to_owned().into() }
    }

    fn common_dir(&self) -> PathBuf {
        let named = read_start(&self.git_dir.join("commondir"), MAX_POINTER_BYTES);
        ResolvedHostPath::of(&self.git_dir.join(OsStr::from_bytes(named.trim_ascii_end()))).real
    }

    /// Returns the paths that git obeys beyond its own files: the targets of their links, and the paths that the
    /// settings name. Each path comes before the paths that its content names.
    pub fn configured_paths(&self, global: &GitConfigPaths) -> Vec<HostPath> {
        let common_dir = self.common_dir();
        let config = common_dir.join("config");
        let worktree_config = self.git_dir.join("config.worktree");
        let hooks = common_dir.join("hooks");
        let mut settings = global.clone();
        settings.read(config.clone(), 0);
        settings.read(worktree_config.clone(), 0);

        let own_files = [&config, &worktree_config, &hooks];
        let mut paths = settings.files;
        paths.push(hooks.clone());
        paths.retain(|path| !own_files.contains(&path) || path.is_symlink());
        paths.extend(links_in(&hooks));
        for hooks_path in &settings.hooks_paths {
            paths.extend(self.hooks_at(&self.worktree.join(hooks_path)));
        }
        for word in &settings.command_words {
            let path = self.worktree.join(word);
            if path.is_file() || word.components().count() > 1 && !path.is_dir() {
                paths.push(path);
            }
        }
        paths.into_iter().map(HostPath::from).collect()
    }

    /// Returns the paths to protect for a folder that `core.hooksPath` names.
    fn hooks_at(&self, folder: &Path) -> Vec<PathBuf> {
        let holds_worktree = |folder: &Path| self.worktree.starts_with(ResolvedHostPath::of(folder).real);
        if holds_worktree(folder) {
            return HOOK_NAMES.split(' ').map(|name| folder.join(name)).collect();
        }
        // Husky names a folder `_`, whose hooks run the scripts beside that folder.
        let scripts = folder.parent().filter(|parent| folder.ends_with("_") && !holds_worktree(parent));
        let folders = scripts.into_iter().chain([folder]);
        folders.flat_map(|folder| [folder.to_owned()].into_iter().chain(links_in(folder))).collect()
    }
}

fn links_in(folder: &Path) -> BTreeSet<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_symlink())).map(|entry| entry.path()).collect()
}

/// Returns the checkouts whose `.git` is in the mounted folder or in a folder above it, innermost first.
pub(super) fn enclosing_checkouts(roots: &WritableRoots) -> Vec<GitCheckout> {
    roots.folder().ancestors().filter_map(|folder| GitCheckout::at(folder, roots)).collect()
}

/// Returns the paths that git obeys when it runs in the mounted folder itself, given the [`enclosing_checkouts`].
/// Unlike the paths of a nested repository, these paths cannot be deleted.
pub(super) fn fixed_paths(enclosing_checkouts: &[GitCheckout], global: &GitConfigPaths) -> Vec<HostPath> {
    let mut paths: Vec<HostPath> = global.files.iter().cloned().map(HostPath::from).collect();
    for checkout in enclosing_checkouts {
        let dot_git = checkout.worktree.join(".git");
        // If `.git` is a link to a folder, the link is protected too.
        let git_dir = if dot_git.is_dir() { dot_git.as_path() } else { &*checkout.git_dir };
        if dot_git.is_file() {
            paths.push(dot_git.clone().into());
        }
        paths.extend(GIT_FILES.map(|name| git_dir.join(name).into()));
        paths.extend(checkout.configured_paths(global));
    }
    paths
}

/// Whether a setting may stay in a repository that a command has created.
pub(super) fn may_stay(setting: &GitSetting, git_dir: &Path, roots: &WritableRoots) -> bool {
    // A submodule's repository names its checkout. Git would write to any folder that is named there.
    let names_own_checkout = |value: &str| {
        let checkout = ResolvedHostPath::of(&git_dir.join(value));
        checkout.links.is_empty() && checkout.real.starts_with(roots.folder()) && setting.is_plain_text()
    };
    setting.is_harmless() || setting.is("core", "worktree") && setting.value.as_deref().is_some_and(names_own_checkout)
}
