//! From the disk to changes.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::disk::{self, Status};
use super::links::GroupIds;
use super::stamps::{self, Stamps};
use super::tree::{Branch, Children};
use super::{Folder, MAX_DEPTH, Scope, Sink, Size, Tree, split};
use crate::core::journal::{Change, Content, Node};

#[derive(Debug, Default, PartialEq)]
pub struct Captured {
    /// Each folder comes before what it holds.
    pub changes: Vec<Change>,
    /// Whether something lies below [`MAX_DEPTH`], and so was left out.
    pub too_deep: bool,
    /// The files that were left as the tree has them, since the capture had read all that it may.
    pub too_large: Vec<PathBuf>,
}

/// How much a tree may grow.
pub struct Room<'a> {
    pub free: Size,
    /// A folder whose files do not count.
    pub exempt: &'a Path,
}

/// Changes that do not fit.
#[derive(Debug, PartialEq)]
pub struct Excess {
    /// What they would add, less what they would free.
    pub growth: Size,
    /// The first for which there was no room.
    pub path: PathBuf,
}

/// What a walk has found to be larger and smaller than in the tree.
#[derive(Default)]
struct Tally {
    grown: Size,
    shrunk: Size,
    /// Where `grown` first outran the room and `shrunk`.
    over_at: Option<PathBuf>,
}

impl Folder {
    /// The changes that would make `tree` what the disk is.
    pub fn capture(&mut self, tree: &Tree, scope: &Scope, sink: &mut Sink<'_>) -> io::Result<Captured> {
        self.walk(tree, scope, None, false, sink).map(|(found, _)| found)
    }

    /// The same, if all of them together fit. No file is read that is known not to.
    pub fn capture_within(
        &mut self,
        tree: &Tree,
        scope: &Scope,
        room: &Room<'_>,
        sink: &mut Sink<'_>,
    ) -> io::Result<Result<Captured, Excess>> {
        let mut thrifty = true;
        loop {
            let (found, Tally { grown, shrunk, over_at }) = self.walk(tree, scope, Some(room), thrifty, sink)?;
            let growth = grown - shrunk;
            match over_at {
                Some(path) if !growth.fits(room.free) => return Ok(Err(Excess { growth, path })),
                // What was deleted further on has made the room, as when a file is moved.
                Some(_) if thrifty => thrifty = false,
                _ => return Ok(Ok(found)),
            }
        }
    }

    /// One that is `thrifty` only counts, once it is out of room.
    fn walk(
        &mut self,
        tree: &Tree,
        scope: &Scope,
        room: Option<&Room<'_>>,
        thrifty: bool,
        sink: &mut Sink<'_>,
    ) -> io::Result<(Captured, Tally)> {
        let root = disk::open_root(&self.path)?;
        let mut walk = Walk {
            stamps: &mut self.stamps,
            sink,
            path: PathBuf::new(),
            depth: 0,
            readable: self.max_capture_bytes,
            room,
            thrifty,
            tally: Tally::default(),
            groups: GroupIds::default(),
            found: Captured::default(),
        };
        let walked = scope.routes().iter().try_for_each(|route| walk.folder(&root, &tree.0, route));
        let Walk { found, tally, .. } = walk;
        self.stamps.save(walked.is_ok() && *scope == Scope::All && tally.over_at.is_none());
        walked.map(|()| (found, tally))
    }
}

/// The names to visit in a folder: the next on the route or, at its end, all on disk and all in the tree.
pub(super) fn names(folder: &OwnedFd, known: &Children, route: &[&OsStr]) -> io::Result<Vec<OsString>> {
    if let Some(next) = route.first() {
        return Ok(vec![next.into()]);
    }
    let mut names = disk::list(folder)?;
    names.sort_unstable();
    let gone: Vec<_> = known.keys().filter(|name| names.binary_search(name).is_err()).cloned().collect();
    Ok(gone.into_iter().chain(names).collect())
}

/// Reads a file's content, and remembers the `stat` that stands for it.
pub(super) fn read(
    (parent, name, status): (&OwnedFd, &OsStr, &Status),
    stamps: &mut Stamps,
    sink: &mut Sink<'_>,
) -> io::Result<Content> {
    let settled = stamps::settle(status);
    let content = split(disk::open_file(parent, name, status)?.take(status.size), sink)?;
    if settled {
        stamps.add(status, &content);
    }
    Ok(content)
}

struct Walk<'a, 's> {
    stamps: &'a mut Stamps,
    sink: &'a mut Sink<'s>,
    path: PathBuf,
    depth: usize,
    readable: u64,
    room: Option<&'a Room<'a>>,
    thrifty: bool,
    tally: Tally,
    groups: GroupIds,
    found: Captured,
}

impl Walk<'_, '_> {
    fn folder(&mut self, folder: &OwnedFd, known: &Children, route: &[&OsStr]) -> io::Result<()> {
        for name in names(folder, known, route)? {
            if self.depth == MAX_DEPTH {
                self.found.too_deep = true;
                break;
            }
            self.path.push(&name);
            self.depth += 1;
            let visited = self.entry(folder, &name, known.get(&name), route.get(1..).unwrap_or_default());
            self.path.pop();
            self.depth -= 1;
            // The command that is replacing it has its own capture to come.
            visited.or_else(|error| if disk::was_replaced(&error) { Ok(()) } else { Err(error) })?;
        }
        Ok(())
    }

    fn entry(&mut self, parent: &OwnedFd, name: &OsStr, known: Option<&Branch>, route: &[&OsStr]) -> io::Result<()> {
        let status = disk::status(parent, name)?;
        self.count(status.as_ref(), known);
        if !self.thrifty || self.tally.over_at.is_none() {
            self.compare(parent, name, status, known.map(|branch| &branch.node))?;
        }
        let Some(status) = status.filter(|status| status.kind.is_dir()) else { return Ok(()) };
        let none = Children::new();
        let children = known.map_or(&none, |branch| &branch.children);
        disk::with_mode(parent, name, &status, 0o500, || {
            self.folder(&disk::open_folder(parent, name)?, children, route)
        })
    }

    fn count(&mut self, status: Option<&Status>, known: Option<&Branch>) {
        let new = match (status, known.map(|branch| &branch.node)) {
            // What it holds is counted as the walk gets there.
            (Some(Status { kind: FileType::Directory, .. }), Some(Node::Folder { .. })) => return,
            (Some(Status { kind: FileType::Directory | FileType::Symlink, .. }), _) => Size { bytes: 0, files: 1 },
            (Some(&Status { kind: FileType::RegularFile, size, .. }), _) => Size { bytes: size, files: 1 },
            _ => Size::default(),
        };
        let old = known.map(Branch::size).unwrap_or_default();
        let tally = &mut self.tally;
        let Some(room) = self.room.filter(|room| new != old && !self.path.starts_with(room.exempt)) else { return };
        (tally.grown, tally.shrunk) = (tally.grown + (new - old), tally.shrunk + (old - new));
        if tally.over_at.is_none() && !(tally.grown - tally.shrunk).fits(room.free) {
            tally.over_at = Some(self.path.clone());
        }
    }

    fn compare(
        &mut self,
        parent: &OwnedFd,
        name: &OsStr,
        status: Option<Status>,
        old: Option<&Node>,
    ) -> io::Result<()> {
        let node = match status {
            Some(status @ Status { kind: FileType::RegularFile, mode, modified, .. }) => {
                let known = if let Some(Node::File { content, .. }) = old { Some(content) } else { None };
                let content = match known.filter(|known| self.stamps.prove(&status, known)) {
                    Some(known) => known.clone(),
                    None if status.size > self.readable => {
                        self.found.too_large.push(self.path.clone());
                        return Ok(());
                    }
                    None => {
                        self.readable -= status.size;
                        read((parent, name, &status), self.stamps, self.sink)?
                    }
                };
                Some(Node::File { mode, modified, content, link_group: self.groups.of(&status, old) })
            }
            Some(Status { kind: FileType::Directory, mode, .. }) => Some(Node::Folder { mode }),
            Some(Status { kind: FileType::Symlink, .. }) => Some(Node::Link { target: disk::read_link(parent, name)? }),
            _ => None,
        };
        if node.as_ref() != old {
            self.found.changes.push(Change { path: self.path.clone(), node });
        }
        Ok(())
    }
}
