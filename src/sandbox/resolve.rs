//! Turns an agent path into directory handles, if it may be used.
//!
//! The kernel is given one name at a time and never follows a link. Links are read here and followed through the mount
//! table, as a confined shell sees them. So a command that swaps a folder for a link can make an operation fail, but
//! cannot lead it out of the mounts.

use std::os::fd::OwnedFd;
use std::os::unix::fs::DirBuilderExt;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags, Stat};
use rustix::io::Errno;

use super::access::Access;
use super::{AgentPath, Mount, Operation, Result, Sandbox, SandboxError};
use crate::core::protocol::ToolErrorCode;

/// As many as Linux follows.
const MAX_LINKS: usize = 40;
/// Each level holds a file descriptor.
pub(super) const MAX_DEPTH: usize = 256;

const NO_LINK: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC);
/// Opens for reading, without waiting for a pipe's writer or taking a terminal.
pub(super) const READ: OFlags = NO_LINK.union(OFlags::NONBLOCK).union(OFlags::NOCTTY);
/// Opens only to name things below, which on Linux needs no right to list the folder.
#[cfg(target_os = "linux")]
const HANDLE: OFlags = NO_LINK.union(OFlags::PATH);
#[cfg(not(target_os = "linux"))]
const HANDLE: OFlags = READ;

/// What a path means when its last name is a link.
#[derive(Clone, Copy, PartialEq)]
pub enum LastLink {
    Follow,
    Keep,
}

pub(super) enum Node {
    /// With no handle, it is not on disk: it leads to a mount, or is one of the thread's that was never written to.
    Folder(Option<OwnedFd>),
    File(Stat),
    Link,
    Special,
    Missing,
}

/// A folder on the way to a place. It has no handle where it is not on disk.
pub(super) struct Level {
    pub path: AgentPath,
    pub handle: Option<OwnedFd>,
}

/// Where a path leads.
pub(super) struct Place {
    /// Holds no link, except as its last name under [`LastLink::Keep`].
    pub path: AgentPath,
    pub node: Node,
    /// From the root down to the parent.
    pub levels: Vec<Level>,
}

impl Place {
    pub fn parent(&self) -> Option<&OwnedFd> {
        self.levels.last()?.handle.as_ref()
    }
}

/// A name that is still to be followed.
struct Step {
    name: String,
    from_link: bool,
}

fn steps(path: &str, from_link: bool) -> impl Iterator<Item = Step> {
    let names = path.rsplit('/').filter(|name| !matches!(*name, "" | "."));
    names.map(move |name| Step { name: name.into(), from_link })
}

impl Sandbox {
    /// Whether a mount is at `path` or below it.
    pub(super) fn leads_to_mount(&self, path: &AgentPath) -> bool {
        self.mounts.iter().any(|mount| mount.at.below(path).is_some())
    }

    pub(super) fn mount_at(&self, path: &AgentPath) -> Option<&Mount> {
        self.mounts.iter().find(|mount| mount.at == *path)
    }

    /// Errors name `path` alone, since the text of a link may be a host path.
    pub(super) fn resolve(&self, path: &AgentPath, access: Access, last_link: LastLink) -> Result<Place> {
        self.check(path, access)?;
        let operation = match access {
            Access::Pass(operation) => operation,
            Access::List | Access::Read => Operation::Read,
            Access::Write | Access::Record => Operation::Write,
        };
        let place = self.follow(path, operation, last_link)?;
        if place.path != *path {
            self.check(&place.path, access).map_err(|_| link_denied(path))?;
        }
        if matches!(access, Access::Read | Access::Write) {
            self.check_approval(path, operation).and_then(|()| self.check_approval(&place.path, operation))?;
        }
        Ok(place)
    }

    fn follow(&self, path: &AgentPath, operation: Operation, last_link: LastLink) -> Result<Place> {
        let failed = |errno| SandboxError::io(path, errno);
        let dangling = || SandboxError::new(ToolErrorCode::NotFound, format!("{path} is behind a broken link"));
        let root = || {
            let node = self.look(None, &AgentPath::root()).map_err(failed)?;
            Ok::<_, SandboxError>(Place { path: AgentPath::root(), node, levels: Vec::new() })
        };
        let mut pending: Vec<Step> = steps(path.as_str(), false).collect();
        let mut place = root()?;
        let mut links = 0;
        while let Some(step) = pending.pop() {
            if step.name == ".." && matches!(place.node, Node::Folder(_)) {
                place = place.up();
                continue;
            }
            place = place.down(&step.name, path)?;
            if links > 0 && self.check(&place.path, Access::Pass(operation)).is_err() {
                return Err(link_denied(path));
            }
            place.node = self.look(place.parent(), &place.path).map_err(failed)?;
            match (&place.node, place.parent()) {
                // As with `mkdir -p`, the folders that a link names are never made for it.
                (Node::Missing, _) if step.from_link && !pending.is_empty() => return Err(dangling()),
                (Node::Link, Some(parent)) if last_link == LastLink::Follow || !pending.is_empty() => {
                    links += 1;
                    if links > MAX_LINKS {
                        return Err(SandboxError::invalid(format!("{path} is behind links that form a loop")));
                    }
                    let target = fs::readlinkat(parent, &step.name, Vec::new()).map_err(failed)?;
                    let target = self.agent_form(target.to_str().map_err(|_| dangling())?);
                    pending.extend(steps(&target, true));
                    place = if target.starts_with('/') { root()? } else { place.up() };
                }
                _ => {}
            }
        }
        Ok(place)
    }

    /// What is at `path`, given the handle of its parent.
    pub(super) fn look(&self, parent: Option<&OwnedFd>, path: &AgentPath) -> rustix::io::Result<Node> {
        if let Some(mount) = self.mount_at(path) {
            return look_at_mount(mount);
        }
        let node = match parent.map(|parent| (parent, fs::statat(parent, path.name(), AtFlags::SYMLINK_NOFOLLOW))) {
            None | Some((_, Err(Errno::NOENT))) => Node::Missing,
            Some((_, Err(errno))) => return Err(errno),
            Some((parent, Ok(stat))) => match FileType::from_raw_mode(stat.st_mode) {
                FileType::Directory => return Ok(Node::Folder(Some(open_folder(parent, path.name())?))),
                FileType::RegularFile => Node::File(stat),
                FileType::Symlink => Node::Link,
                _ => Node::Special,
            },
        };
        Ok(if self.leads_to_mount(path) { Node::Folder(None) } else { node })
    }
}

impl Place {
    fn up(mut self) -> Self {
        match self.levels.pop() {
            Some(Level { path, handle }) => Self { path, node: Node::Folder(handle), levels: self.levels },
            None => self,
        }
    }

    /// Steps to `name`, without looking at it yet.
    fn down(mut self, name: &str, asked: &AgentPath) -> Result<Self> {
        let handle = match self.node {
            Node::Folder(handle) => handle,
            Node::Missing => None,
            _ => return Err(SandboxError::invalid(format!("{asked} goes through something that is not a folder"))),
        };
        if self.levels.len() >= MAX_DEPTH {
            return Err(too_deep(asked));
        }
        let path = self.path.child(name);
        self.levels.push(Level { path: self.path, handle });
        Ok(Self { path, node: Node::Missing, levels: self.levels })
    }
}

fn link_denied(path: &AgentPath) -> SandboxError {
    SandboxError::denied(format!("{path} is behind a link that leads outside the sandbox, or to a protected place"))
}

pub(super) fn too_deep(path: &AgentPath) -> SandboxError {
    SandboxError::new(ToolErrorCode::LimitExceeded, format!("{path} nests more than {MAX_DEPTH} folders deep"))
}

pub(super) fn open_folder(parent: &OwnedFd, name: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    fs::openat(parent, name, HANDLE | OFlags::DIRECTORY, Mode::empty())
}

fn look_at_mount(mount: &Mount) -> rustix::io::Result<Node> {
    let handle = match open_mount(mount, HANDLE) {
        Err(Errno::NOENT) if mount.own => return Ok(Node::Folder(None)),
        opened => opened?,
    };
    let stat = fs::fstat(&handle)?;
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::Directory => Ok(Node::Folder(Some(handle))),
        FileType::RegularFile => Ok(Node::File(stat)),
        _ => Ok(Node::Special),
    }
}

/// An operator's folder may lie inside one that commands write to, where they could put a link in its path. Nothing
/// above a thread's own folder is within their reach.
pub(super) fn open_mount(mount: &Mount, flags: OFlags) -> rustix::io::Result<OwnedFd> {
    match (mount.host.parent(), mount.host.file_name()) {
        (Some(parent), Some(name)) if !mount.own => {
            let root = fs::open("/", HANDLE, Mode::empty())?;
            let parent = parent.iter().skip(1).try_fold(root, |folder, name| open_folder(&folder, name))?;
            fs::openat(parent, name, flags, Mode::empty())
        }
        _ => fs::open(&mount.host, flags, Mode::empty()),
    }
}

/// Makes a thread's own folder, on its first write.
pub(super) fn make_mount(mount: &Mount) -> std::io::Result<OwnedFd> {
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&mount.host)?;
    Ok(open_mount(mount, HANDLE | OFlags::DIRECTORY)?)
}
