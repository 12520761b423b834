//! Turns an agent path into directory handles, if the path may be used.
//!
//! The kernel is given one name at a time and never follows a link. This module reads each link and follows it through
//! the mount table, as a confined shell would. So a command that swaps a folder for a link can make an operation fail,
//! but cannot lead the operation out of the mounts.

use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::access::PathAccessKind;
use super::error::Result;
use super::handles::{HANDLE_FLAGS, open_folder};
use super::{AgentPath, FileOperation, Mount, Sandbox, SandboxError};
use crate::core::protocol::ToolErrorCode;

/// Linux follows this many links.
const MAX_LINKS: usize = 40;
/// The depth of a path is limited because each ancestor folder holds a file descriptor.
pub(super) const MAX_DEPTH: usize = 256;

/// Whether to follow a link that is the last component of a path.
#[derive(Clone, Copy, PartialEq)]
pub enum FinalSymlinkPolicy {
    Follow,
    Keep,
}

/// What is found at a path.
pub(super) enum ResolvedNode {
    /// A folder with no handle is not on disk. Such a folder either leads to a mount, or is a folder of the thread that
    /// was never written to.
    Folder(Option<OwnedFd>),
    File(Stat),
    Link,
    Special,
    Missing,
}

/// A folder on the way to a [`ResolvedPath`]. It has no handle if it is not on disk.
pub(super) struct AncestorFolder {
    pub path: AgentPath,
    pub handle: Option<OwnedFd>,
}

/// The place that a path leads to after its links were followed.
pub(super) struct ResolvedPath {
    /// The path contains no link, except as its last component under [`FinalSymlinkPolicy::Keep`].
    pub path: AgentPath,
    pub node: ResolvedNode,
    /// The folders from the root down to the parent.
    pub ancestors: Vec<AncestorFolder>,
}

impl ResolvedPath {
    pub fn parent(&self) -> Option<&OwnedFd> {
        self.ancestors.last()?.handle.as_ref()
    }
}

/// A component of a path that has yet to be resolved.
struct PendingPathComponent {
    name: String,
    from_link: bool,
}

/// Returns the components of `path` in reverse order, ready to be popped from a stack.
fn pending_components(path: &str, from_link: bool) -> impl Iterator<Item = PendingPathComponent> {
    let names = path.rsplit('/').filter(|name| !matches!(*name, "" | "."));
    names.map(move |name| PendingPathComponent { name: name.into(), from_link })
}

impl Sandbox {
    /// Whether a mount is at `path` or below it.
    pub(super) fn leads_to_mount(&self, path: &AgentPath) -> bool {
        self.mounts.iter().any(|mount| mount.at.below(path).is_some())
    }

    pub(super) fn mount_at(&self, path: &AgentPath) -> Option<&Mount> {
        self.mounts.iter().find(|mount| mount.at == *path)
    }

    /// Follows the links in `path`, and checks `access` to both `path` and its target. Errors name only `path`, because
    /// the text of a link may be a host path.
    pub(super) fn resolve(
        &self,
        path: &AgentPath,
        access: PathAccessKind,
        last_link: FinalSymlinkPolicy,
    ) -> Result<ResolvedPath> {
        self.check(path, access)?;
        let operation = match access {
            PathAccessKind::Traverse(operation) => operation,
            PathAccessKind::List | PathAccessKind::Read => FileOperation::Read,
            PathAccessKind::Write | PathAccessKind::SystemWrite => FileOperation::Write,
        };
        let resolved = self.follow_links(path, operation, last_link)?;
        if resolved.path != *path {
            self.check(&resolved.path, access).map_err(|_| link_denied(path))?;
        }
        if matches!(access, PathAccessKind::Read | PathAccessKind::Write) {
            self.check_approval(path, operation).and_then(|()| self.check_approval(&resolved.path, operation))?;
        }
        Ok(resolved)
    }

    /// Like [`Self::is_guarded`], but also checks the path that `path` leads to through links.
    pub fn leads_to_guarded(&self, path: &AgentPath, operation: FileOperation, last_link: FinalSymlinkPolicy) -> bool {
        let resolve = || self.resolve(path, PathAccessKind::Traverse(operation), last_link);
        self.is_guarded(path, operation) || resolve().is_ok_and(|target| self.is_guarded(&target.path, operation))
    }

    fn follow_links(
        &self,
        path: &AgentPath,
        operation: FileOperation,
        last_link: FinalSymlinkPolicy,
    ) -> Result<ResolvedPath> {
        let failed = |errno| SandboxError::io(path, errno);
        let dangling = || SandboxError::new(ToolErrorCode::NotFound, format!("{path} is behind a broken link"));
        let root = || {
            let node = self.examine(None, &AgentPath::root()).map_err(failed)?;
            Ok::<_, SandboxError>(ResolvedPath { path: AgentPath::root(), node, ancestors: Vec::new() })
        };
        let mut pending: Vec<PendingPathComponent> = pending_components(path.as_str(), false).collect();
        let mut resolved = root()?;
        let mut links = 0;
        while let Some(component) = pending.pop() {
            if component.name == ".." && matches!(resolved.node, ResolvedNode::Folder(_)) {
                resolved = resolved.into_parent();
                continue;
            }
            resolved = resolved.into_child(&component.name, path)?;
            if links > 0 && self.check(&resolved.path, PathAccessKind::Traverse(operation)).is_err() {
                return Err(link_denied(path));
            }
            resolved.node = self.examine(resolved.parent(), &resolved.path).map_err(failed)?;
            match (&resolved.node, resolved.parent()) {
                // As with `mkdir -p`, the folders that a link names are never created for the link.
                (ResolvedNode::Missing, _) if component.from_link && !pending.is_empty() => return Err(dangling()),
                (ResolvedNode::Link, Some(parent))
                    if last_link == FinalSymlinkPolicy::Follow || !pending.is_empty() =>
                {
                    links += 1;
                    if links > MAX_LINKS {
                        return Err(SandboxError::invalid(format!("{path} is behind links that form a loop")));
                    }
                    let target = fs::readlinkat(parent, &component.name, Vec::new()).map_err(failed)?;
                    let target = self.to_agent_path(target.to_str().map_err(|_| dangling())?);
                    pending.extend(pending_components(&target, true));
                    resolved = if target.starts_with('/') { root()? } else { resolved.into_parent() };
                }
                _ => {}
            }
        }
        Ok(resolved)
    }

    /// Examines the entry at `path`, given the handle of its parent.
    pub(super) fn examine(&self, parent: Option<&OwnedFd>, path: &AgentPath) -> rustix::io::Result<ResolvedNode> {
        if let Some(mount) = self.mount_at(path) {
            return examine_mount(mount);
        }
        let node = match parent.map(|parent| (parent, fs::statat(parent, path.name(), AtFlags::SYMLINK_NOFOLLOW))) {
            None | Some((_, Err(Errno::NOENT))) => ResolvedNode::Missing,
            Some((_, Err(errno))) => return Err(errno),
            Some((parent, Ok(stat))) => match FileType::from_raw_mode(stat.st_mode) {
                FileType::Directory => return Ok(ResolvedNode::Folder(Some(open_folder(parent, path.name())?))),
                FileType::RegularFile => ResolvedNode::File(stat),
                FileType::Symlink => ResolvedNode::Link,
                _ => ResolvedNode::Special,
            },
        };
        Ok(if self.leads_to_mount(path) { ResolvedNode::Folder(None) } else { node })
    }
}

impl ResolvedPath {
    fn into_parent(mut self) -> Self {
        match self.ancestors.pop() {
            Some(AncestorFolder { path, handle }) => {
                Self { path, node: ResolvedNode::Folder(handle), ancestors: self.ancestors }
            }
            None => self,
        }
    }

    /// Moves to the child `name`, without examining it yet.
    fn into_child(mut self, name: &str, requested: &AgentPath) -> Result<Self> {
        let handle = match self.node {
            ResolvedNode::Folder(handle) => handle,
            ResolvedNode::Missing => None,
            _ => return Err(SandboxError::invalid(format!("{requested} goes through something that is not a folder"))),
        };
        if self.ancestors.len() >= MAX_DEPTH {
            return Err(too_deep(requested));
        }
        let path = self.path.child(name);
        self.ancestors.push(AncestorFolder { path: self.path, handle });
        Ok(Self { path, node: ResolvedNode::Missing, ancestors: self.ancestors })
    }
}

fn link_denied(path: &AgentPath) -> SandboxError {
    SandboxError::denied(format!("{path} is behind a link that leads outside the sandbox, or to a protected place"))
}

pub(super) fn too_deep(path: &AgentPath) -> SandboxError {
    SandboxError::new(ToolErrorCode::LimitExceeded, format!("{path} nests more than {MAX_DEPTH} folders deep"))
}

fn examine_mount(mount: &Mount) -> rustix::io::Result<ResolvedNode> {
    let handle = match open_mount(mount, HANDLE_FLAGS) {
        Err(Errno::NOENT) if mount.thread_owned => return Ok(ResolvedNode::Folder(None)),
        opened => opened?,
    };
    let stat = fs::fstat(&handle)?;
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => Ok(ResolvedNode::Folder(Some(handle))),
        FileType::RegularFile => Ok(ResolvedNode::File(stat)),
        _ => Ok(ResolvedNode::Special),
    }
}

/// Opens a mount's host path. An operator's folder is opened one component at a time, because it may lie inside a
/// folder that commands write to, where they could put a link in its path. Commands cannot reach anything above a
/// thread's own folder.
pub(super) fn open_mount(mount: &Mount, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    match (mount.host.parent(), mount.host.file_name()) {
        (Some(parent), Some(name)) if !mount.thread_owned => {
            let root = fs::open("/", HANDLE_FLAGS, Mode::empty())?;
            let parent = parent.iter().skip(1).try_fold(root, |folder, name| open_folder(&folder, name))?;
            fs::openat(parent, name, flags, Mode::empty())
        }
        _ => fs::open(&mount.host, flags, Mode::empty()),
    }
}

/// Creates a thread's own folder, on the first write to it.
pub(super) fn make_mount(mount: &Mount) -> std::io::Result<OwnedFd> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&mount.host)?;
    Ok(open_mount(mount, HANDLE_FLAGS | OFlags::DIRECTORY)?)
}
