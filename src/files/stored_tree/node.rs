//! The entries of a stored folder.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;

use crate::core::journal::{ChunkId, FileNode};
use crate::files::snapshot::TreeSize;

/// A name in a folder. Names are ordered by the text that clients see, so that a page of a listing is a range of names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EntryName {
    shown: Box<str>,
    /// The name's bytes, if they are not UTF-8.
    raw: Option<Box<OsStr>>,
}

impl EntryName {
    pub fn new(name: &OsStr) -> Self {
        match name.to_str() {
            Some(text) => Self { shown: text.into(), raw: None },
            None => Self { shown: String::from_utf8_lossy(name.as_bytes()).into(), raw: Some(name.into()) },
        }
    }

    /// Returns the name with replacement characters for whatever is not UTF-8.
    pub fn shown(&self) -> &str {
        &self.shown
    }

    pub fn as_os_str(&self) -> &OsStr {
        self.raw.as_deref().unwrap_or(OsStr::new(&*self.shown))
    }
}

/// A file, a folder or a symbolic link in a stored tree.
#[derive(Clone, Debug, PartialEq)]
pub enum StoredNode {
    File(StoredFile),
    Folder {
        /// This is `None` for a mount's folder whose mode has never been set. Each reader has its own default for that.
        mode: Option<u32>,
        entries: StoredFolder,
    },
    Link {
        target: PathBuf,
    },
}

/// A regular file, whose list of pieces may not have been read yet.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredFile {
    pub mode: u32,
    pub modified: i64,
    pub size: u64,
    pub(super) link_group: Option<u64>,
    pub(super) pieces: StoredPieceList,
}

/// The list of a file's pieces. A long list is cut into chunks, so that it does not weigh on its folder's page.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredPieceList {
    /// At depth 0, `bytes` is the list. Otherwise it holds the ids of the chunks that make up the next lower depth.
    pub depth: u8,
    pub bytes: Bytes,
}

/// The entries that differ from a folder's pages. A name without a node has been removed.
pub type FolderEdits = BTreeMap<EntryName, Option<StoredNode>>;

/// The entries of a folder. Cloning it copies none of them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StoredFolder {
    /// The top page of the entries that have been saved.
    pub(super) page: Option<ChunkId>,
    pub(super) edits: Option<Arc<FolderEdits>>,
    /// The size of everything below the folder, with its edits.
    pub size: TreeSize,
}

impl StoredNode {
    /// Converts a node. A folder has no entries yet.
    pub(super) fn of(node: &FileNode) -> Self {
        match node {
            FileNode::File { mode, modified, content, link_group } => {
                let mut bytes = Vec::new();
                content.encode_pieces(&mut bytes);
                let pieces = StoredPieceList { depth: 0, bytes: bytes.into() };
                Self::File(StoredFile {
                    mode: *mode,
                    modified: *modified,
                    size: content.size,
                    link_group: *link_group,
                    pieces,
                })
            }
            FileNode::Folder { mode } => Self::Folder { mode: Some(*mode), entries: StoredFolder::default() },
            FileNode::Link { target } => Self::Link { target: target.clone() },
        }
    }

    /// Returns the node's entries, if it is a folder.
    pub fn entries(&self) -> Option<&StoredFolder> {
        if let Self::Folder { entries, .. } = self { Some(entries) } else { None }
    }

    /// Returns the size of this node and of everything below it.
    pub fn size(&self) -> TreeSize {
        match self {
            Self::File(file) => TreeSize { bytes: file.size, files: 1 },
            Self::Folder { entries, .. } => entries.size + TreeSize { bytes: 0, files: 1 },
            Self::Link { .. } => TreeSize { bytes: 0, files: 1 },
        }
    }
}
