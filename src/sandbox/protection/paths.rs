//! Host paths, and where they lead through links.

use std::borrow::Borrow;
use std::ffi::OsString;
use std::ops::Deref;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use serde::{Deserialize, Serialize};

/// As many as Linux follows.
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

/// Where an absolute path leads. The end need not exist.
pub(super) struct Resolved {
    /// The links on the way, in the order in which they are met.
    pub links: Vec<PathBuf>,
    pub real: PathBuf,
}

impl Resolved {
    pub fn of(path: &Path) -> Self {
        let mut resolved = Self { links: Vec::new(), real: PathBuf::from("/") };
        resolved.follow(path);
        resolved
    }

    fn follow(&mut self, path: &Path) {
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
                        self.follow(&target);
                    }
                }
            }
        }
    }
}

/// An entry on disk that decides what a protected path means. It has no link before its last name.
pub(super) struct Reference {
    pub path: PathBuf,
    pub kind: ReferenceKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReferenceKind {
    /// A link on the way.
    Link,
    /// The end of the way, which is protected with all that is in it.
    Target,
    /// The end of the way to a folder whose content is free to change.
    Folder,
}

/// The canonical host folders that commands can write to through one mount.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Roots {
    /// The agent path of the mount.
    at: String,
    folder: HostPath,
    /// For a linked worktree or a submodule's checkout, its git directory outside the folder.
    linked_git_dir: Option<HostPath>,
}

impl Roots {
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
    pub fn covers(&self, path: &Path) -> bool {
        self.iter().any(|root| path.starts_with(root))
    }

    /// Whether `path` lies in a root, and is not the root itself.
    pub fn holds(&self, path: &Path) -> bool {
        path.parent().is_some_and(|parent| self.covers(parent))
    }

    /// The host path for one that a command under bubblewrap wrote down.
    pub fn on_host(&self, agent_path: &Path) -> Option<PathBuf> {
        Some(self.folder.join(agent_path.strip_prefix(&self.at).ok()?))
    }

    /// A name for `path` that a model may be shown.
    pub fn describe(&self, path: &Path) -> String {
        match path.strip_prefix(self.folder()) {
            Ok(rest) => format!("{:?}", Path::new(&self.at).join(rest)),
            Err(_) => format!("{:?} in the repository of {}", path.file_name().unwrap_or_default(), self.at),
        }
    }

    /// The links on the way to `path`, and then its end, as far as they lie in the roots.
    pub fn references(&self, path: &Path, kind: ReferenceKind) -> Vec<Reference> {
        let Resolved { links, real } = Resolved::of(path);
        let links = links.into_iter().map(|path| Reference { path, kind: ReferenceKind::Link });
        links.chain([Reference { path: real, kind }]).filter(|reference| self.holds(&reference.path)).collect()
    }

    /// The references of several protected paths, in their order.
    pub fn targets(&self, paths: &[HostPath]) -> Vec<Reference> {
        paths.iter().flat_map(|path| self.references(path, ReferenceKind::Target)).collect()
    }
}

/// Whether `path` is `folder` or lies in it. Letter case is ignored, as some file systems do.
pub(super) fn is_within(path: &Path, folder: &Path) -> bool {
    let mut names = path.iter();
    folder.iter().all(|wanted| names.next().is_some_and(|name| name.eq_ignore_ascii_case(wanted)))
}
