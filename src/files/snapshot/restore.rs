//! From a tree to the disk.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rustix::fs::{self, FileType, Mode, OFlags};

use super::capture::{names, read};
use super::disk::{self, Status};
use super::links::{Originals, group_of};
use super::stamps::Stamps;
use super::tree::Children;
use super::{ChunkReader, Fetch, Folder, Scope, Tree};
use crate::core::journal::{Content, Node};
use crate::folder_entry::draft_name;

impl Folder {
    /// Makes the disk what `tree` is, and leaves alone what is right already.
    pub fn restore(&mut self, tree: &Tree, scope: &Scope, fetch: &mut Fetch<'_>) -> io::Result<()> {
        let root = disk::open_root(&self.path)?;
        let mut walk = Walk {
            stamps: &mut self.stamps,
            fetch,
            root: &root,
            path: PathBuf::new(),
            originals: Originals::default(),
        };
        let walked = scope.routes().iter().try_for_each(|route| walk.folder(&root, &tree.0, route));
        self.stamps.save(walked.is_ok() && *scope == Scope::All);
        walked
    }
}

struct Walk<'a, 'f> {
    stamps: &'a mut Stamps,
    fetch: &'a mut Fetch<'f>,
    root: &'a OwnedFd,
    /// That of the folder that the walk is in.
    path: PathBuf,
    originals: Originals<'a>,
}

struct Lacking<'a> {
    name: OsString,
    mode: u32,
    modified: i64,
    content: &'a Content,
    node: &'a Node,
}

impl<'a> Walk<'a, '_> {
    fn folder(&mut self, folder: &OwnedFd, wanted: &'a Children, route: &[&OsStr]) -> io::Result<()> {
        let mut lacking = Vec::new();
        for name in names(folder, wanted, route)? {
            let mut status = disk::status(folder, &name)?;
            let branch = wanted.get(&name);
            let node = branch.map(|branch| &branch.node);
            if let Some(found) = status
                && !self.matches(folder, &name, &found, node)?
            {
                // A file takes another's place in one step, so that no reader finds it missing.
                if found.kind.is_dir() || !matches!(node, Some(Node::File { .. })) {
                    disk::remove(folder, &name)?;
                }
                status = None;
            }
            match (branch, node, status) {
                (Some(branch), Some(&Node::Folder { mode }), _) => {
                    // A folder on the way is not what was asked for, and a running command may have just made it.
                    let mode = status.filter(|_| route.len() > 1).map_or(mode, |status| status.mode);
                    let open = mode | 0o700;
                    if status.is_none() {
                        fs::mkdirat(folder, &name, Mode::RWXU)?;
                    }
                    if status.is_none_or(|status| status.mode != open) {
                        disk::set_mode(folder, &name, open)?;
                    }
                    self.path.push(&name);
                    self.folder(
                        &disk::open_folder(folder, &name)?,
                        &branch.children,
                        route.get(1..).unwrap_or_default(),
                    )?;
                    self.path.pop();
                    if open != mode {
                        disk::set_mode(folder, &name, mode)?;
                    }
                }
                (_, Some(Node::Link { target }), None) => fs::symlinkat(target, folder, &name)?,
                (_, Some(node @ &Node::File { mode, modified, ref content, .. }), None) => {
                    lacking.push(Lacking { name, mode, modified, content, node })
                }
                (_, Some(node), Some(status)) if group_of(node).is_some() => {
                    self.originals.add(node, self.path.join(&name), status.inode);
                }
                _ => {}
            }
        }
        // Of the names of one file, only the first is written.
        let mut groups = HashSet::new();
        let is_link = |file: &Lacking<'_>| {
            self.originals.has_original(file.node) || group_of(file.node).is_some_and(|group| !groups.insert(group))
        };
        let (links, files): (Vec<_>, Vec<_>) = lacking.into_iter().partition(is_link);
        self.write_all(folder, &files)?;
        for file in links {
            // A file system may have no hard links, or a limit on them. A copy still has the right content.
            if self.originals.link(self.root, file.node, folder, &file.name).is_err() {
                self.write_all(folder, &[file])?;
            }
        }
        Ok(())
    }

    fn write_all(&mut self, folder: &OwnedFd, lacking: &[Lacking<'a>]) -> io::Result<()> {
        // Small files share a request for their chunks.
        let chunks: Vec<_> = lacking.iter().flat_map(|file| &file.content.chunks).copied().collect();
        let mut contents = ChunkReader::new(&chunks, self.fetch);
        for file in lacking {
            write(folder, file, &mut contents)?;
            if group_of(file.node).is_some()
                && let Some(status) = disk::status(folder, &file.name)?
            {
                self.originals.add(file.node, self.path.join(&file.name), status.inode);
            }
        }
        Ok(())
    }

    fn matches(&mut self, parent: &OwnedFd, name: &OsStr, status: &Status, node: Option<&Node>) -> io::Result<bool> {
        Ok(match (status.kind, node) {
            (FileType::RegularFile, Some(node @ Node::File { mode, modified, content, .. })) => {
                (status.mode, status.modified, status.size) == (*mode, *modified, content.size)
                    && self.originals.is_linked_rightly(status, node)
                    && (self.stamps.prove(status, content)
                        || read((parent, name, status), self.stamps, &mut |_, _| Ok(()))? == *content)
            }
            (FileType::Directory, Some(Node::Folder { .. })) => true,
            (FileType::Symlink, Some(Node::Link { target })) => {
                disk::read_link(parent, name)?.as_os_str() == target.as_os_str()
            }
            (FileType::RegularFile | FileType::Directory | FileType::Symlink, _) | (_, Some(_)) => false,
            // A pipe or a socket is never stored, so its absence from the tree says nothing.
            (_, None) => true,
        })
    }
}

fn write(folder: &OwnedFd, wanted: &Lacking<'_>, contents: &mut impl Read) -> io::Result<()> {
    let draft = draft_name();
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(fs::openat(folder, &draft, flags, Mode::RUSR | Mode::WUSR)?);
    let since = Duration::from_nanos(wanted.modified.unsigned_abs());
    let modified = if wanted.modified < 0 { SystemTime::UNIX_EPOCH - since } else { SystemTime::UNIX_EPOCH + since };
    let mut finish = || {
        copy_sparsely(contents.take(wanted.content.size), &mut file)?;
        file.set_permissions(Permissions::from_mode(wanted.mode))?;
        file.set_modified(modified)?;
        Ok(fs::renameat(folder, &draft, folder, &wanted.name)?)
    };
    finish().inspect_err(|_| drop(disk::remove(folder, draft.as_ref())))
}

/// Leaves holes for blocks of zeros, so that a sparse file does not come back many times its size.
fn copy_sparsely(mut content: impl Read, file: &mut File) -> io::Result<()> {
    const BLOCK: u64 = 64 << 10;
    let mut block = Vec::new();
    let mut size = 0;
    while content.by_ref().take(BLOCK).read_to_end(&mut block)? > 0 {
        size += block.len() as u64;
        if block.iter().any(|byte| *byte != 0) {
            file.write_all(&block)?;
        } else {
            file.set_len(size)?;
            file.seek(io::SeekFrom::End(0))?;
        }
        block.clear();
    }
    Ok(())
}
