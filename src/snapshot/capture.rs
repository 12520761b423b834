//! From the disk to changes.

use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::FileType;

use super::disk::{self, Status};
use super::stamps::{self, Stamps};
use super::tree::{Branch, Children};
use super::{Folder, MAX_DEPTH, Scope, Sink, Tree, split};
use crate::journal::{Change, Content, Node};

#[derive(Debug, Default, PartialEq)]
pub struct Captured {
    /// Each folder comes before what it holds.
    pub changes: Vec<Change>,
    /// Whether something lies below [`MAX_DEPTH`], and so was left out.
    pub too_deep: bool,
    /// The files that were left as the tree has them, since the capture had read all that it may.
    pub too_large: Vec<PathBuf>,
}

impl Folder {
    /// The changes that would make `tree` what the disk is.
    pub fn capture(&mut self, tree: &Tree, scope: &Scope, sink: &mut Sink<'_>) -> io::Result<Captured> {
        let root = disk::open_root(&self.path)?;
        let mut walk = Walk {
            stamps: &mut self.stamps,
            sink,
            path: PathBuf::new(),
            depth: 0,
            room: self.max_capture_bytes,
            found: Captured::default(),
        };
        let walked = scope.routes().iter().try_for_each(|route| walk.folder(&root, &tree.0, route));
        let found = walk.found;
        self.stamps.save(walked.is_ok() && *scope == Scope::All);
        walked.map(|()| found)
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
    room: u64,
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
        let (status, old) = (disk::status(parent, name)?, known.map(|branch| &branch.node));
        let node = match status {
            Some(status @ Status { kind: FileType::RegularFile, mode, modified, .. }) => {
                let known = if let Some(Node::File { content, .. }) = old { Some(content) } else { None };
                let content = match known.filter(|known| self.stamps.prove(&status, known)) {
                    Some(known) => known.clone(),
                    None if status.size > self.room => {
                        self.found.too_large.push(self.path.clone());
                        return Ok(());
                    }
                    None => {
                        self.room -= status.size;
                        read((parent, name, &status), self.stamps, self.sink)?
                    }
                };
                Some(Node::File { mode, modified, content })
            }
            Some(Status { kind: FileType::Directory, mode, .. }) => Some(Node::Folder { mode }),
            Some(Status { kind: FileType::Symlink, .. }) => Some(Node::Link { target: disk::read_link(parent, name)? }),
            _ => None,
        };
        if node.as_ref() != old {
            self.found.changes.push(Change { path: self.path.clone(), node });
        }
        let Some(status) = status.filter(|status| status.kind.is_dir()) else { return Ok(()) };
        let none = Children::new();
        let children = known.map_or(&none, |branch| &branch.children);
        disk::with_mode(parent, name, &status, 0o500, || {
            self.folder(&disk::open_folder(parent, name)?, children, route)
        })
    }
}
