//! Reads the entries of one folder from the disk. Nothing here knows of mounts or permissions.

use std::borrow::Cow;
use std::ffi::{CStr, OsStr};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};

use super::error::Result;
use super::handles::READ_FLAGS;
use super::resolve::ResolvedNode;
use super::{AgentPath, SandboxError};
use crate::core::protocol::ToolErrorCode;

/// A folder's entries are held in memory to be sorted, so their number is limited.
const MAX_FOLDER_ENTRIES: usize = 200_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DirEntryKind {
    File,
    Folder,
    Link,
    Other,
}

/// An entry of a folder, with both its agent path and its name on disk.
pub(super) struct FolderChild {
    pub path: AgentPath,
    pub kind: DirEntryKind,
    /// Where the name begins in `path`.
    name_start: usize,
    /// The name on disk, if it is not UTF-8 and so differs from the name in `path`.
    raw_name: Option<Box<OsStr>>,
}

impl FolderChild {
    pub fn new(folder: &AgentPath, name: &OsStr, kind: DirEntryKind) -> Self {
        let text = name.to_str().map_or_else(|| name.to_string_lossy(), Cow::Borrowed);
        let path = folder.child(&text);
        let name_start = path.as_str().len() - text.len();
        Self { path, kind, name_start, raw_name: matches!(text, Cow::Owned(_)).then(|| name.into()) }
    }

    pub fn name_on_disk(&self) -> &OsStr {
        self.raw_name.as_deref().unwrap_or_else(|| OsStr::from_bytes(&self.path.as_str().as_bytes()[self.name_start..]))
    }
}

/// Opens a folder for [`read_opened_folder`], without following a link. The handle also leads to the entries below.
pub(super) fn open_to_list(parent: &OwnedFd, name: &OsStr, path: &AgentPath) -> Result<OwnedFd> {
    fs::openat(parent, name, READ_FLAGS | OFlags::DIRECTORY, Mode::empty())
        .map_err(|errno| SandboxError::io(path, errno))
}

/// Returns the entries of the folder behind any kind of handle, in no particular order.
pub(super) fn read_folder(handle: &OwnedFd, path: &AgentPath) -> Result<Vec<FolderChild>> {
    read_opened_folder(&open_to_list(handle, ".".as_ref(), path)?, path)
}

/// Like [`read_folder`], for a handle that comes straight from [`open_to_list`].
pub(super) fn read_opened_folder(handle: &OwnedFd, path: &AgentPath) -> Result<Vec<FolderChild>> {
    let failed = |errno| SandboxError::io(path, errno);
    let mut children = Vec::new();
    // On Linux, the names are read in place from one buffer.
    #[cfg(target_os = "linux")]
    let mut buffer = [std::mem::MaybeUninit::uninit(); 32 << 10];
    #[cfg(target_os = "linux")]
    let mut listing = fs::RawDir::new(handle, &mut buffer);
    #[cfg(not(target_os = "linux"))]
    let mut listing = fs::Dir::read_from(handle).map_err(failed)?;
    #[cfg_attr(not(target_os = "linux"), allow(clippy::while_let_on_iterator))]
    while let Some(entry) = listing.next() {
        let entry = match entry {
            // The folder has been removed since it was opened.
            Err(rustix::io::Errno::NOENT) => break,
            Err(rustix::io::Errno::INTR) => continue,
            entry => entry.map_err(failed)?,
        };
        let name = entry.file_name();
        if matches!(name.to_bytes(), b"." | b"..") {
            continue;
        }
        if children.len() >= MAX_FOLDER_ENTRIES {
            let message = format!("{path} holds more than {MAX_FOLDER_ENTRIES} entries; use the shell for it");
            return Err(SandboxError::new(ToolErrorCode::LimitExceeded, message));
        }
        let kind = listed_kind(handle, name, entry.file_type());
        children.push(FolderChild::new(path, OsStr::from_bytes(name.to_bytes()), kind));
    }
    Ok(children)
}

fn listed_kind(folder: &OwnedFd, name: &CStr, listed: FileType) -> DirEntryKind {
    let file_type = match listed {
        // Some file systems, NFS among them, leave the type out of a listing.
        FileType::Unknown => fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)
            .map_or(FileType::Unknown, |stat| FileType::from_raw_mode(stat.st_mode)),
        known => known,
    };
    match file_type {
        FileType::RegularFile => DirEntryKind::File,
        FileType::Directory => DirEntryKind::Folder,
        FileType::Symlink => DirEntryKind::Link,
        _ => DirEntryKind::Other,
    }
}

pub(super) fn kind_of(node: &ResolvedNode) -> Option<DirEntryKind> {
    match node {
        ResolvedNode::Folder(_) => Some(DirEntryKind::Folder),
        ResolvedNode::File(_) => Some(DirEntryKind::File),
        ResolvedNode::Link => Some(DirEntryKind::Link),
        ResolvedNode::Special => Some(DirEntryKind::Other),
        ResolvedNode::Missing => None,
    }
}
