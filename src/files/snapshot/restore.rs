//! Restores a folder: makes the disk match a stored tree.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{File, Permissions};
use std::io::{self, Read, Seek, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rustix::fs::{self, FileType, Mode, OFlags};

use super::capture::{names_to_visit, read_content};
use super::contents::{ContentSource, DISCARD_CONTENTS};
use super::disk::{self, DirEntryStat};
use super::links::{LinkOriginals, group_of};
use super::stat_cache::StatCache;
use super::tree::TreeChildren;
use super::{FileTree, SyncedFolder, WalkScope};
use crate::core::journal::{ChunkedContent, FileNode};
use crate::folder_entry::temporary_name;

impl SyncedFolder {
    /// Makes the disk match `tree`, and leaves alone the entries that already match.
    pub fn restore(&mut self, tree: &FileTree, scope: &WalkScope, source: &dyn ContentSource) -> io::Result<()> {
        let root = disk::open_root(&self.path)?;
        let mut walk = RestoreWalk {
            stat_cache: &mut self.stat_cache,
            source,
            root: &root,
            path: PathBuf::new(),
            originals: LinkOriginals::default(),
        };
        let walked = scope.routes().iter().try_for_each(|route| walk.visit_folder(&root, &tree.0, route));
        self.stat_cache.save(walked.is_ok() && *scope == WalkScope::All);
        walked
    }
}

struct RestoreWalk<'a> {
    stat_cache: &'a mut StatCache,
    source: &'a dyn ContentSource,
    root: &'a OwnedFd,
    /// The path of the folder that the walk is in.
    path: PathBuf,
    originals: LinkOriginals<'a>,
}

/// A file of the tree that is absent from the disk, or that differs there.
struct MissingFile<'a> {
    name: OsString,
    mode: u32,
    modified: i64,
    content: &'a ChunkedContent,
    node: &'a FileNode,
}

impl<'a> RestoreWalk<'a> {
    fn visit_folder(&mut self, folder: &OwnedFd, wanted: &'a TreeChildren, route: &[&OsStr]) -> io::Result<()> {
        let mut missing = Vec::new();
        for name in names_to_visit(folder, wanted, route)? {
            let mut status = disk::status(folder, &name)?;
            let entry = wanted.get(&name);
            let node = entry.map(|entry| &entry.node);
            if let Some(found) = status
                && !self.matches(folder, &name, &found, node)?
            {
                // An old file is not removed first. The new file replaces it in one rename, so that no reader finds it
                // missing.
                if found.kind.is_dir() || !matches!(node, Some(FileNode::File { .. })) {
                    disk::remove(folder, &name)?;
                }
                status = None;
            }
            match (entry, node, status) {
                (Some(entry), Some(&FileNode::Folder { mode }), _) => {
                    // A folder on the way to the scope keeps its mode. It was not asked for, and a running command may
                    // have just created it.
                    let mode = match status {
                        Some(status) if route.len() > 1 => status.mode,
                        _ => mode,
                    };
                    let accessible_mode = mode | 0o700;
                    if status.is_none() {
                        fs::mkdirat(folder, &name, Mode::RWXU)?;
                    }
                    if status.is_none_or(|status| status.mode != accessible_mode) {
                        disk::set_mode(folder, &name, accessible_mode)?;
                    }
                    self.path.push(&name);
                    self.visit_folder(
                        &disk::open_folder(folder, &name)?,
                        &entry.children,
                        route.get(1..).unwrap_or_default(),
                    )?;
                    self.path.pop();
                    if accessible_mode != mode {
                        disk::set_mode(folder, &name, mode)?;
                    }
                }
                (_, Some(FileNode::Link { target }), None) => fs::symlinkat(target, folder, &name)?,
                (_, Some(node @ &FileNode::File { mode, modified, ref content, .. }), None) => {
                    missing.push(MissingFile { name, mode, modified, content, node })
                }
                (_, Some(node), Some(status)) if group_of(node).is_some() => {
                    self.originals.add(node, self.path.join(&name), status.inode);
                }
                _ => {}
            }
        }
        self.create_files(folder, missing)
    }

    /// Writes or hard-links the files that are missing from one folder.
    fn create_files(&mut self, folder: &OwnedFd, missing: Vec<MissingFile<'a>>) -> io::Result<()> {
        // If a file has several names, only the first is written, and the others are linked to it.
        let mut groups = HashSet::new();
        let is_link = |file: &MissingFile<'_>| {
            self.originals.has_original(file.node) || group_of(file.node).is_some_and(|group| !groups.insert(group))
        };
        let (links, files): (Vec<_>, Vec<_>) = missing.into_iter().partition(is_link);
        self.write_all(folder, &files)?;
        for file in links {
            // A file system may have no hard links, or a limit on them. A copy still has the right content.
            if self.originals.link(self.root, file.node, folder, &file.name).is_err() {
                self.write_all(folder, &[file])?;
            }
        }
        Ok(())
    }

    fn write_all(&mut self, folder: &OwnedFd, missing: &[MissingFile<'a>]) -> io::Result<()> {
        // Small files share a request for their chunks.
        let mut contents = self.source.read(&Vec::from_iter(missing.iter().map(|file| file.content)));
        for file in missing {
            write_file(folder, file, &mut contents)?;
            if group_of(file.node).is_some()
                && let Some(status) = disk::status(folder, &file.name)?
            {
                self.originals.add(file.node, self.path.join(&file.name), status.inode);
            }
        }
        Ok(())
    }

    /// Returns whether an entry on disk already is what `node` describes.
    fn matches(
        &mut self,
        parent: &OwnedFd,
        name: &OsStr,
        status: &DirEntryStat,
        node: Option<&FileNode>,
    ) -> io::Result<bool> {
        Ok(match (status.kind, node) {
            (FileType::RegularFile, Some(node @ FileNode::File { mode, modified, content, .. })) => {
                status.mode == *mode
                    && status.modified == *modified
                    && status.size == content.size
                    && self.originals.is_linked_correctly(status, node)
                    && (self.stat_cache.is_unchanged(status, content)
                        || read_content(parent, name, status, None, self.stat_cache, &DISCARD_CONTENTS)? == *content)
            }
            (FileType::Directory, Some(FileNode::Folder { .. })) => true,
            (FileType::Symlink, Some(FileNode::Link { target })) => {
                disk::read_link(parent, name)?.as_os_str() == target.as_os_str()
            }
            (FileType::RegularFile | FileType::Directory | FileType::Symlink, _) | (_, Some(_)) => false,
            // A pipe or a socket is never stored, so its absence from the tree says nothing.
            (_, None) => true,
        })
    }
}

/// Writes the file under a temporary name, and then renames it into place.
fn write_file(folder: &OwnedFd, wanted: &MissingFile<'_>, contents: &mut impl Read) -> io::Result<()> {
    let temporary = temporary_name();
    let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
    let mut file = File::from(fs::openat(folder, &temporary, flags, Mode::RUSR | Mode::WUSR)?);
    let from_epoch = Duration::from_nanos(wanted.modified.unsigned_abs());
    let modified =
        if wanted.modified < 0 { SystemTime::UNIX_EPOCH - from_epoch } else { SystemTime::UNIX_EPOCH + from_epoch };
    let mut finish = || {
        copy_sparsely(contents.take(wanted.content.size), &mut file)?;
        file.set_permissions(Permissions::from_mode(wanted.mode))?;
        file.set_modified(modified)?;
        Ok(fs::renameat(folder, &temporary, folder, &wanted.name)?)
    };
    finish().inspect_err(|_| drop(disk::remove(folder, temporary.as_ref())))
}

/// Leaves holes for blocks of zeros, so that a sparse file does not come back many times its size.
fn copy_sparsely(mut content: impl Read, file: &mut File) -> io::Result<()> {
    const BLOCK_BYTES: u64 = 64 << 10;
    let mut block = Vec::new();
    let mut size = 0;
    while content.by_ref().take(BLOCK_BYTES).read_to_end(&mut block)? > 0 {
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
