//! A bounded part of a thread's own files with their contents, for clients that take files as part of a state.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::{catch_up, unavailable};
use crate::core::journal::{ChunkId, Content, Node as FileNode, Place};
use crate::core::protocol::{Error, Position};
use crate::db::{ThreadKey, ThreadRow};
use crate::files::snapshot::{Tree, unpack};
use crate::runtime::Runtime;
use crate::sandbox::AgentPath;
use crate::worker::{Node, blocking, volume};

const MAX_FILES: usize = 200;
const MAX_FOLDERS: usize = 1000;
const MAX_FILE_BYTES: u64 = 128 << 10;
const MAX_TOTAL_BYTES: u64 = 512 << 10;

#[derive(Debug, PartialEq)]
pub enum InlineFile {
    Text(String),
    Bytes(Vec<u8>),
    /// There was no room for a file of this size.
    Omitted(u64),
}

#[derive(Debug, Default)]
pub struct InlineFiles {
    /// By agent path.
    pub by_path: BTreeMap<String, Arc<InlineFile>>,
    /// Whether the thread has more than these.
    pub is_truncated: bool,
}

#[derive(Default)]
pub struct Listing {
    /// Each file's path and size, and its chunks if there is room for it.
    files: Vec<(String, u64, Option<Vec<ChunkId>>)>,
    is_truncated: bool,
}

/// Reads no change twice, and no content that the listing before had too.
pub struct InlineReader {
    node: Arc<Node>,
    thread: ThreadKey,
    /// Each mount's agent path, and its folder in the tree.
    volumes: Vec<(String, PathBuf)>,
    tree: Tree,
    at: Position,
    known: HashMap<Vec<ChunkId>, Arc<InlineFile>>,
}

impl Runtime {
    pub(in crate::runtime) fn inline_reader(&self, row: &ThreadRow) -> InlineReader {
        let places = match self.choose_agent(row.thread.agent.as_deref()) {
            Ok(agent) => agent.view.known_topology(&row.context).0,
            Err(_) => [(AgentPath::workspace().to_string(), Place::Thread)].into(),
        };
        let is_shown = |at: &str| at != "/tmp" && !at.starts_with("/holdfast/");
        let own = places.into_iter().filter(|(at, place)| *place == Place::Thread && is_shown(at));
        let volumes = own.filter_map(|(at, _)| AgentPath::parse(&at).ok().map(|path| (at, volume(&path)))).collect();
        let (tree, at, known) = Default::default();
        InlineReader { node: self.node.clone(), thread: row.key, volumes, tree, at, known }
    }
}

impl InlineReader {
    /// Shallow files come first, so that a folder of dependencies does not crowd out the work.
    pub async fn list(&mut self, until: Position) -> Result<Listing, Error> {
        if until < self.at {
            (self.tree, self.at) = Default::default();
        }
        if until > self.at {
            catch_up(&mut self.node.db.read().await?.conn(), self.thread, &mut self.tree, (self.at, until)).await?;
            self.at = until;
        }
        let roots = self.volumes.iter().filter_map(|(at, volume)| Some((at.clone(), self.tree.get(volume)?)));
        let mut folders = VecDeque::from_iter(roots);
        let mut listing = Listing::default();
        let mut room = MAX_TOTAL_BYTES;
        let mut seen = 0;
        while let Some((at, folder)) = folders.pop_front() {
            for (name, child) in folder.children.iter().filter_map(|(name, child)| Some((name.to_str()?, child))) {
                match &child.node {
                    FileNode::File { .. } if listing.files.len() == MAX_FILES => {
                        return Ok(Listing { is_truncated: true, ..listing });
                    }
                    FileNode::Folder { .. } if name == ".git" || child.children.is_empty() => {}
                    FileNode::Folder { .. } if seen == MAX_FOLDERS => listing.is_truncated = true,
                    FileNode::Folder { .. } => {
                        seen += 1;
                        folders.push_back((format!("{at}/{name}"), child));
                    }
                    FileNode::File { content: Content { size, chunks }, .. } => {
                        let fits = *size <= MAX_FILE_BYTES.min(room);
                        room -= if fits { *size } else { 0 };
                        listing.files.push((format!("{at}/{name}"), *size, fits.then(|| chunks.clone())));
                    }
                    _ => {}
                }
            }
        }
        Ok(listing)
    }

    pub async fn read(&mut self, listing: &Listing) -> Result<InlineFiles, Error> {
        let wanted = listing.files.iter().filter_map(|(.., chunks)| chunks.as_ref());
        let (kept, missing): (Vec<_>, Vec<_>) = wanted.partition(|chunks| self.known.contains_key(*chunks));
        let mut known: HashMap<_, _> = kept.into_iter().map(|it| (it.clone(), self.known[it].clone())).collect();
        if !missing.is_empty() {
            let ids: Vec<_> = missing.iter().flat_map(|chunks| chunks.iter().copied()).collect();
            let packed = self.node.storage.fetch(&self.node.db, &ids).await?;
            let pieces = blocking(move || packed.iter().map(unpack).collect::<io::Result<Vec<_>>>()).await;
            let mut pieces = pieces.map_err(unavailable)?.into_iter();
            for chunks in missing {
                let file = match String::from_utf8(pieces.by_ref().take(chunks.len()).flatten().collect()) {
                    Ok(text) => InlineFile::Text(text),
                    Err(error) => InlineFile::Bytes(error.into_bytes()),
                };
                known.insert(chunks.clone(), Arc::new(file));
            }
        }
        self.known = known;
        let file = |(path, size, chunks): &(String, u64, Option<Vec<ChunkId>>)| {
            let read = chunks.as_ref().and_then(|chunks| self.known.get(chunks)).cloned();
            (path.clone(), read.unwrap_or_else(|| Arc::new(InlineFile::Omitted(*size))))
        };
        Ok(InlineFiles { by_path: listing.files.iter().map(file).collect(), is_truncated: listing.is_truncated })
    }
}
