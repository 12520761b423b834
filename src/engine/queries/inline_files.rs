//! Reads a bounded part of a thread's own files with their contents, for clients that take files as part of a state.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use crate::core::journal::{ChunkId, ChunkedContent, FileNode, JournalRange, MountLocation};
use crate::core::protocol::{JournalPosition, RequestError};
use crate::db::{Db, ThreadKey, ThreadRow};
use crate::engine::owner_files::{OwnerFiles, apply_changes, unavailable};
use crate::files::snapshot::{FileTree, unpack};
use crate::files::{ContentStore, stored_mount_name};
use crate::sandbox::AgentPath;
use crate::task::run_blocking;

const MAX_FILES: usize = 200;
const MAX_FOLDERS: usize = 1000;
const MAX_FILE_BYTES: u64 = 128 << 10;
const MAX_TOTAL_BYTES: u64 = 512 << 10;

/// The contents of one file within a state.
#[derive(Debug, PartialEq)]
pub enum InlineFile {
    Text(String),
    Bytes(Vec<u8>),
    /// The contents are left out, because there was no room for this many bytes.
    Omitted(u64),
}

/// The files within a state.
#[derive(Debug, Default)]
pub struct InlineFiles {
    /// The files by the paths that the agent knows them by.
    pub by_path: BTreeMap<String, Arc<InlineFile>>,
    /// Whether the thread has more files than these.
    pub is_truncated: bool,
}

/// The files that have been chosen for a state, before their contents are read.
#[derive(Default)]
pub struct InlineFileListing {
    files: Vec<ListedInlineFile>,
    is_truncated: bool,
}

struct ListedInlineFile {
    path: String,
    size: u64,
    /// This is `None` if there is no room for the contents.
    chunks: Option<Vec<ChunkId>>,
}

/// Reads one thread's files at a series of positions.
///
/// While the positions rise, no change is read twice. Contents that the previous listing had too are not fetched again.
pub struct InlineFileReader {
    db: Arc<Db>,
    contents: Arc<ContentStore>,
    thread: ThreadKey,
    /// The mounts whose files are shown.
    mounts: Vec<AgentPath>,
    tree: FileTree,
    /// The position up to which changes have been applied to the tree.
    tree_position: JournalPosition,
    /// The contents of the listing that was read last, by their chunks.
    cache: HashMap<Vec<ChunkId>, Arc<InlineFile>>,
}

impl InlineFileReader {
    pub(super) fn new(db: Arc<Db>, files: &OwnerFiles, row: &ThreadRow) -> Self {
        let places = match files.agents.choose(row.thread.agent.as_deref()) {
            Ok(agent) => agent.file_view.known_topology(&row.context).0,
            Err(_) => [(AgentPath::workspace().to_string(), MountLocation::Thread)].into(),
        };
        let is_scratch = |path: &str| path == "/tmp" || path.starts_with("/holdfast/");
        let shown = places.into_iter().filter(|(path, place)| *place == MountLocation::Thread && !is_scratch(path));
        Self {
            db,
            contents: files.contents.clone(),
            thread: row.key,
            mounts: shown.filter_map(|(path, _)| AgentPath::parse(&path).ok()).collect(),
            tree: FileTree::default(),
            tree_position: JournalPosition::default(),
            cache: HashMap::new(),
        }
    }

    /// Chooses the files to show, from the files as they were at a position.
    pub async fn list(&mut self, until: JournalPosition) -> Result<InlineFileListing, RequestError> {
        if until < self.tree_position {
            self.tree = FileTree::default();
            self.tree_position = JournalPosition::default();
        }
        if until > self.tree_position {
            let range = JournalRange { after: self.tree_position, until };
            apply_changes(&mut self.db.read().await?.conn(), self.thread, range, &mut self.tree).await?;
            self.tree_position = until;
        }
        Ok(self.choose_files())
    }

    /// Reads the contents of the files in a listing.
    pub async fn read(&mut self, listing: &InlineFileListing) -> Result<InlineFiles, RequestError> {
        let mut cache = HashMap::new();
        let mut to_fetch = Vec::new();
        for chunks in listing.files.iter().filter_map(|file| file.chunks.as_ref()) {
            if let Some(file) = self.cache.get(chunks) {
                cache.insert(chunks.clone(), file.clone());
            } else {
                to_fetch.push(chunks);
            }
        }
        if !to_fetch.is_empty() {
            let ids: Vec<_> = to_fetch.iter().flat_map(|chunks| chunks.iter().copied()).collect();
            let packed = self.contents.fetch(&ids).await?;
            let unpacked = run_blocking(move || packed.iter().map(unpack).collect::<io::Result<Vec<_>>>()).await;
            let mut unpacked = unpacked.map_err(unavailable)?.into_iter();
            for chunks in to_fetch {
                let file = match String::from_utf8(unpacked.by_ref().take(chunks.len()).flatten().collect()) {
                    Ok(text) => InlineFile::Text(text),
                    Err(error) => InlineFile::Bytes(error.into_bytes()),
                };
                cache.insert(chunks.clone(), Arc::new(file));
            }
        }
        self.cache = cache;
        let with_contents = |file: &ListedInlineFile| {
            let contents = file.chunks.as_ref().and_then(|chunks| self.cache.get(chunks)).cloned();
            (file.path.clone(), contents.unwrap_or_else(|| Arc::new(InlineFile::Omitted(file.size))))
        };
        Ok(InlineFiles {
            by_path: listing.files.iter().map(with_contents).collect(),
            is_truncated: listing.is_truncated,
        })
    }

    /// The walk is breadth-first, so that a deep folder of dependencies does not crowd out the agent's own work.
    fn choose_files(&self) -> InlineFileListing {
        let roots =
            self.mounts.iter().filter_map(|mount| Some((mount.to_string(), self.tree.get(&stored_mount_name(mount))?)));
        let mut folders = VecDeque::from_iter(roots);
        let mut listing = InlineFileListing::default();
        let mut bytes_left = MAX_TOTAL_BYTES;
        let mut folder_count = 0;
        while let Some((parent, folder)) = folders.pop_front() {
            for (name, child) in &folder.children {
                let Some(name) = name.to_str() else { continue };
                match &child.node {
                    FileNode::File { .. } if listing.files.len() == MAX_FILES => {
                        return InlineFileListing { is_truncated: true, ..listing };
                    }
                    FileNode::File { content: ChunkedContent { size, chunks }, .. } => {
                        let fits = *size <= MAX_FILE_BYTES.min(bytes_left);
                        if fits {
                            bytes_left -= size;
                        }
                        let path = format!("{parent}/{name}");
                        listing.files.push(ListedInlineFile {
                            path,
                            size: *size,
                            chunks: fits.then(|| chunks.clone()),
                        });
                    }
                    FileNode::Folder { .. } if name == ".git" || child.children.is_empty() => {}
                    FileNode::Folder { .. } if folder_count == MAX_FOLDERS => listing.is_truncated = true,
                    FileNode::Folder { .. } => {
                        folder_count += 1;
                        folders.push_back((format!("{parent}/{name}"), child));
                    }
                    FileNode::Link { .. } => {}
                }
            }
        }
        listing
    }
}
