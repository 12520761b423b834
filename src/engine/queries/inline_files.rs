//! Reads a bounded part of a thread's own files with their contents, for clients that take files as part of a state.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::sync::Arc;

use crate::core::journal::{ChunkId, ChunkedContent, MountLocation};
use crate::core::protocol::{JournalPosition, RequestError};
use crate::db::{ThreadKey, ThreadRow};
use crate::engine::ServedAgent;
use crate::engine::owner_files::{OwnerFiles, unavailable};
use crate::files::stored_tree::{StoredNode, StoredTree};
use crate::files::{ContentReader, FileStore, stored_mount_name};
use crate::sandbox::AgentPath;
use crate::task::run_blocking;

const MAX_FILES: usize = 200;
const MAX_FOLDERS: usize = 1000;
/// The most entries that are looked at, whether or not they are shown.
const MAX_ENTRIES: usize = 5000;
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
    content: Option<ChunkedContent>,
}

/// Reads one thread's files at a series of positions.
///
/// Contents that the previous listing had too are not fetched again.
pub struct InlineFileReader {
    files: OwnerFiles,
    thread: ThreadKey,
    /// The mounts whose files are shown.
    mounts: Vec<AgentPath>,
    /// The contents of the listing that was read last, by their chunks.
    cache: HashMap<Vec<ChunkId>, Arc<InlineFile>>,
}

impl InlineFileReader {
    pub(super) fn new(files: &OwnerFiles, row: &ThreadRow, agent: Option<&ServedAgent>) -> Self {
        let places = match agent {
            Some(agent) => agent.file_view.known_topology(&row.context).0,
            None => [(AgentPath::workspace().to_string(), MountLocation::Thread)].into(),
        };
        let is_scratch = |path: &str| path == "/tmp" || path.starts_with("/holdfast/");
        let shown = places.into_iter().filter(|(path, place)| place.is_checkpointed() && !is_scratch(path));
        Self {
            files: files.clone(),
            thread: row.key,
            mounts: shown.filter_map(|(path, _)| AgentPath::parse(&path).ok()).collect(),
            cache: HashMap::new(),
        }
    }

    /// Chooses the files to show, from the files as they were at a position.
    pub async fn list(&self, until: JournalPosition) -> Result<InlineFileListing, RequestError> {
        let mounts = self.mounts.clone();
        self.files.with_tree(self.thread, until, move |tree| choose_files(&tree, &mounts)).await
    }

    /// Reads the contents of the files in a listing.
    pub async fn read(&mut self, listing: &InlineFileListing) -> Result<InlineFiles, RequestError> {
        let mut cache = HashMap::new();
        let mut to_fetch = Vec::new();
        for content in listing.files.iter().filter_map(|file| file.content.as_ref()) {
            if let Some(file) = self.cache.get(&content.chunks) {
                cache.insert(content.chunks.clone(), file.clone());
            } else {
                to_fetch.push(content.clone());
            }
        }
        if !to_fetch.is_empty() {
            let mut reader = ContentReader::new(&FileStore::new(&self.files.contents, self.thread, None), &to_fetch);
            let read = move |content: ChunkedContent| {
                let file = match String::from_utf8(reader.read_bytes(content.size)?) {
                    Ok(text) => InlineFile::Text(text),
                    Err(error) => InlineFile::Bytes(error.into_bytes()),
                };
                Ok((content.chunks, Arc::new(file)))
            };
            let fetched = run_blocking(move || to_fetch.into_iter().map(read).collect::<io::Result<Vec<_>>>()).await;
            cache.extend(fetched.map_err(unavailable)?);
        }
        self.cache = cache;
        let with_contents = |file: &ListedInlineFile| {
            let contents = file.content.as_ref().and_then(|content| self.cache.get(&content.chunks)).cloned();
            (file.path.clone(), contents.unwrap_or_else(|| Arc::new(InlineFile::Omitted(file.size))))
        };
        Ok(InlineFiles {
            by_path: listing.files.iter().map(with_contents).collect(),
            is_truncated: listing.is_truncated,
        })
    }
}

/// The walk is breadth-first, so that a deep folder of dependencies does not crowd out the agent's own work. It blocks.
fn choose_files(tree: &StoredTree, mounts: &[AgentPath]) -> io::Result<InlineFileListing> {
    let mut folders = VecDeque::new();
    for mount in mounts {
        if let Some(StoredNode::Folder { entries, .. }) = tree.get(&stored_mount_name(mount))? {
            folders.push_back((mount.to_string(), entries));
        }
    }
    let mut listing = InlineFileListing::default();
    let mut bytes_left = MAX_TOTAL_BYTES;
    let mut folder_count = 0;
    let mut entry_count = 0;
    while let Some((parent, folder)) = folders.pop_front() {
        for entry in tree.list(&folder, "")? {
            let (name, node) = entry?;
            entry_count += 1;
            if entry_count > MAX_ENTRIES {
                return Ok(InlineFileListing { is_truncated: true, ..listing });
            }
            let Some(name) = name.as_os_str().to_str() else { continue };
            match node {
                StoredNode::File(_) if listing.files.len() == MAX_FILES => {
                    return Ok(InlineFileListing { is_truncated: true, ..listing });
                }
                StoredNode::File(file) => {
                    let fits = file.size <= MAX_FILE_BYTES.min(bytes_left);
                    if fits {
                        bytes_left -= file.size;
                    }
                    let content = fits.then(|| tree.content(&file)).transpose()?;
                    listing.files.push(ListedInlineFile { path: format!("{parent}/{name}"), size: file.size, content });
                }
                StoredNode::Folder { entries, .. } if name == ".git" || entries.size.files == 0 => {}
                StoredNode::Folder { .. } if folder_count == MAX_FOLDERS => listing.is_truncated = true,
                StoredNode::Folder { entries, .. } => {
                    folder_count += 1;
                    folders.push_back((format!("{parent}/{name}"), entries));
                }
                StoredNode::Link { .. } => {}
            }
        }
    }
    Ok(listing)
}
