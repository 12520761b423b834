//! Goes through the entries of a folder's archive, one at a time. Everything here blocks.

use std::io::{Cursor, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::view::{OwnerFileView, PathContents, PathStorage};
use super::{ListingWindow, unavailable};
use crate::core::journal::ChunkedContent;
use crate::core::protocol::{FileInfo, FileKind, RequestError};
use crate::files::snapshot::{IMPLIED_FOLDER_MODE, TreeSize};
use crate::files::stored_tree::{FolderCursor, StoredNode};
use crate::sandbox::AgentPath;

const DEFAULT_FILE_MODE: u32 = 0o644;

pub(super) struct ArchiveEntry {
    pub path: PathBuf,
    pub mode: u32,
    /// In seconds since 1970.
    pub modified: Option<i64>,
    pub body: ArchiveEntryBody,
}

pub(super) enum ArchiveEntryBody {
    Folder,
    Link(PathBuf),
    /// One of the thread's own files.
    Stored(ChunkedContent),
    Other {
        size: u64,
        bytes: Box<dyn Read + Send>,
    },
}

/// A folder whose entries have not all been returned.
enum OpenArchiveFolder {
    Stored(Box<FolderCursor>),
    Other(std::vec::IntoIter<FileInfo>),
}

/// Returns each folder before its entries.
///
/// The thread's own files have their modes, times and links. Any other mount has its files and folders as the files API
/// shows them. Those have no checkpoints, so with `is_past` they are left out.
pub(super) struct ArchiveWalk {
    pub view: OwnerFileView,
    /// The size of the thread's own folders that have been entered from outside, with all that is below them.
    pub known_size: TreeSize,
    is_past: bool,
    open_folders: Vec<(PathBuf, OpenArchiveFolder)>,
}

impl ArchiveWalk {
    /// Returns the walk below the folder at `path`, and the entry of that folder itself.
    pub fn begin(view: OwnerFileView, path: &AgentPath, is_past: bool) -> Result<(Self, ArchiveEntry), RequestError> {
        if is_past {
            view.check_has_checkpoints(path)?;
        }
        let found = view.read(path, ListingWindow::default())?;
        let (Some(name), PathContents::Folder(entries)) = (path.components().last(), found) else {
            return Err(RequestError::invalid(format!("{path} is not a folder in one of the thread's mounts")));
        };
        let mut walk = Self { view, known_size: TreeSize::default(), is_past, open_folders: Vec::new() };
        let first = match walk.view.resolve(path)?.storage {
            PathStorage::Thread(tree_path) => walk.enter_own_files(name.into(), &tree_path)?,
            _ => walk.enter_other_folder(name.into(), entries),
        };
        Ok((walk, first))
    }

    pub fn next_entry(&mut self) -> Result<Option<ArchiveEntry>, RequestError> {
        while let Some((parent, folder)) = self.open_folders.last_mut() {
            match folder {
                OpenArchiveFolder::Stored(entries) => {
                    if let Some((name, node)) = entries.next().transpose().map_err(unavailable)? {
                        let path = parent.join(name.as_os_str());
                        return self.enter_stored(path, node).map(Some);
                    }
                }
                OpenArchiveFolder::Other(entries) => {
                    if let Some(info) = entries.next() {
                        let parent = parent.clone();
                        match self.enter_other(&parent, &info)? {
                            Some(entry) => return Ok(Some(entry)),
                            None => continue,
                        }
                    }
                }
            }
            self.open_folders.pop();
        }
        Ok(None)
    }

    fn enter_own_files(&mut self, path: PathBuf, tree_path: &Path) -> Result<ArchiveEntry, RequestError> {
        // A mount that nothing has been written to has no node.
        let Some(node) = self.view.stored_node(tree_path)? else {
            return Ok(self.enter_other_folder(path, Vec::new()));
        };
        self.known_size = self.known_size + node.size();
        self.enter_stored(path, node)
    }

    fn enter_stored(&mut self, path: PathBuf, node: StoredNode) -> Result<ArchiveEntry, RequestError> {
        Ok(match node {
            StoredNode::File(file) => {
                let body = ArchiveEntryBody::Stored(self.view.tree.content(&file).map_err(unavailable)?);
                ArchiveEntry { path, mode: file.mode, modified: Some(file.modified / 1_000_000_000), body }
            }
            StoredNode::Folder { mode, entries } => {
                let entries = self.view.tree.list(&entries, "").map_err(unavailable)?;
                self.open_folders.push((path.clone(), OpenArchiveFolder::Stored(Box::new(entries))));
                ArchiveEntry {
                    path,
                    mode: mode.unwrap_or(IMPLIED_FOLDER_MODE),
                    modified: None,
                    body: ArchiveEntryBody::Folder,
                }
            }
            StoredNode::Link { target } => {
                ArchiveEntry { path, mode: 0o777, modified: None, body: ArchiveEntryBody::Link(target) }
            }
        })
    }

    fn enter_other_folder(&mut self, path: PathBuf, entries: Vec<FileInfo>) -> ArchiveEntry {
        self.open_folders.push((path.clone(), OpenArchiveFolder::Other(entries.into_iter())));
        ArchiveEntry { path, mode: IMPLIED_FOLDER_MODE, modified: None, body: ArchiveEntryBody::Folder }
    }

    /// Returns `None` for an entry that is left out.
    fn enter_other(&mut self, parent: &Path, info: &FileInfo) -> Result<Option<ArchiveEntry>, RequestError> {
        let agent_path = AgentPath::parse(&info.path)?;
        let path = parent.join(agent_path.components().last().unwrap_or_default());
        if !matches!(info.kind, FileKind::File | FileKind::Folder)
            || (self.is_past && self.view.check_has_checkpoints(&agent_path).is_err())
        {
            return Ok(None);
        }
        if let PathStorage::Thread(tree_path) = self.view.resolve_no_follow(&agent_path)?.storage {
            return self.enter_own_files(path, &tree_path).map(Some);
        }
        Ok(Some(match self.view.read(&agent_path, ListingWindow::default())? {
            PathContents::Folder(entries) => self.enter_other_folder(path, entries),
            PathContents::Host { file, size } => {
                let metadata = file.metadata().map_err(unavailable)?;
                let body = ArchiveEntryBody::Other { size, bytes: Box::new(file) };
                ArchiveEntry { path, mode: metadata.mode(), modified: Some(metadata.mtime()), body }
            }
            PathContents::Bytes(bytes) => {
                let body = ArchiveEntryBody::Other { size: bytes.len() as u64, bytes: Box::new(Cursor::new(bytes)) };
                ArchiveEntry { path, mode: DEFAULT_FILE_MODE, modified: None, body }
            }
            PathContents::Thread(_) => return Err(RequestError::internal("a thread's own file lies in another mount")),
        }))
    }
}
