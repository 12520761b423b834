//! Stores host paths, and finds where they lead through links.

use std::borrow::Borrow;
use std::ffi::OsString;
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

/// Linux follows this many links.
const MAX_LINKS: usize = 40;
const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');

/// A path that can be stored as JSON, even if it is not UTF-8.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub(super) struct HostPath(PathBuf);

impl From<PathBuf> for HostPath {
    fn from(path: PathBuf) -> Self {
        Self(path)
    }
}

impl From<HostPath> for String {
    fn from(path: HostPath) -> Self {
        percent_encode(path.0.as_os_str().as_bytes(), ESCAPED).to_string()
    }
}

impl From<String> for HostPath {
    fn from(text: String) -> Self {
        Self(OsString::from_vec(percent_decode_str(&text).collect()).into())
    }
}

impl Deref for HostPath {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Borrow<Path> for HostPath {
    fn borrow(&self) -> &Path {
        &self.0
    }
}

/// The place that an absolute host path leads to. The final entry need not exist.
pub(super) struct ResolvedHostPath {
    /// The links on the way, in the order in which they were followed.
    pub links: Vec<PathBuf>,
    pub real: PathBuf,
}

impl ResolvedHostPath {
    pub fn of(path: &Path) -> Self {
        let mut resolved = Self { links: Vec::new(), real: PathBuf::from("/") };
        resolved.follow_links(path);
        resolved
    }

    /// Follows `path` from `self.real`. This never fails, because a protected path need not exist yet. `HostView` has a
    /// similar method, which rejects a missing path or too many links, since it decides what to expose.
    fn follow_links(&mut self, path: &Path) {
        for component in path.components() {
            match component {
                Component::CurDir => {}
                Component::ParentDir => _ = self.real.pop(),
                _ => {
                    self.real.push(component);
                    if self.links.len() < MAX_LINKS
                        && let Ok(target) = self.real.read_link()
                    {
                        self.links.push(self.real.clone());
                        self.real.pop();
                        self.follow_links(&target);
                    }
                }
            }
        }
    }
}

/// An entry on disk that decides what a protected path refers to. Its path has no link before the last component.
pub(super) struct ProtectedEntry {
    pub path: PathBuf,
    pub kind: ProtectedEntryKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ProtectedEntryKind {
    /// A link on the way to the protected path.
    Link,
    /// The final entry, which is protected with all its contents.
    Target,
    /// The final entry of the path to a folder whose contents may change.
    Folder,
}

/// The canonical host folders that commands can write to through one mount.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct WritableRoots {
    /// The agent path of the mount.
    at: String,
    folder: HostPath,
    /// For a linked worktree or a submodule's checkout, its git directory outside the folder.
    linked_git_dir: Option<HostPath>,
}

impl WritableRoots {
    pub fn new(at: String, folder: PathBuf, linked_git_dir: Option<PathBuf>) -> Self {
        Self { at, folder: folder.into(), linked_git_dir: linked_git_dir.map(Into::into) }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn iter(&self) -> impl Iterator<Item = &Path> {
        std::iter::once(self.folder()).chain(self.linked_git_dir.as_deref())
    }

    /// Whether `path` is a root, or lies in one.
    pub fn contains(&self, path: &Path) -> bool {
        self.iter().any(|root| path.starts_with(root))
    }

    /// Whether `path` lies in a root, and is not the root itself.
    pub fn strictly_contains(&self, path: &Path) -> bool {
        path.parent().is_some_and(|parent| self.contains(parent))
    }

    /// Returns the host path for a path that a command under bubblewrap wrote into a file.
    pub fn to_host_path(&self, agent_path: &Path) -> Option<PathBuf> {
        Some(self.folder.join(agent_path.strip_prefix(&self.at).ok()?))
    }

    /// Returns a name for `path` that a model may be shown.
    pub fn describe(&self, path: &Path) -> String {
        match path.strip_prefix(self.folder()) {
            Ok(rest) => format!("{:?}", Path::new(&self.at).join(rest)),
            Err(_) => format!("{:?} in the repository of {}", path.file_name().unwrap_or_default(), self.at),
        }
    }

    /// Returns the links on the way to `path` and then its final entry, leaving out any entry outside the roots.
    pub fn protected_entries(&self, path: &Path, kind: ProtectedEntryKind) -> Vec<ProtectedEntry> {
        let ResolvedHostPath { links, real } = ResolvedHostPath::of(path);
        let links = links.into_iter().map(|path| ProtectedEntry { path, kind: ProtectedEntryKind::Link });
        links
            .chain([ProtectedEntry { path: real, kind }])
            .filter(|protected| self.strictly_contains(&protected.path))
            .collect()
    }

    /// Returns the entries for several protected paths, in order.
    pub fn targets(&self, paths: &[HostPath]) -> Vec<ProtectedEntry> {
        paths.iter().flat_map(|path| self.protected_entries(path, ProtectedEntryKind::Target)).collect()
    }
}

/// Whether `path` is `folder` or lies in it. Letter case is ignored, because some file systems ignore it.
pub(super) fn is_within(path: &Path, folder: &Path) -> bool {
    let mut names = path.iter();
    folder.iter().all(|wanted| names.next().is_some_and(|name| name.eq_ignore_ascii_case(wanted)))
}
