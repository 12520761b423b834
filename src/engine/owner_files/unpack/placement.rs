//! Finds where each node of an archive goes, and applies the rules of a single upload to it.
//!
//! A file or a link replaces a file or a link. A folder is merged with a folder, which keeps its mode. Nothing else is
//! replaced, so no folder is lost, and no link of the thread leads an entry to another place.

use std::collections::BTreeSet;
use std::collections::hash_map::{Entry, HashMap};
use std::path::{Path, PathBuf};

use super::listing::{ArchiveListing, ListedFile, ListedNode};
use crate::core::journal::ChunkedContent;
use crate::core::protocol::{ErrorCode, RequestError};
use crate::engine::owner_files::errors::{folder_in_place_of_file, unavailable};
use crate::engine::owner_files::view::{OwnerFileView, PathStorage};
use crate::engine::owner_files::{check_path, check_store_size};
use crate::files::snapshot::TreeSize;
use crate::files::store_file::{self, MAX_STORE_FILES};
use crate::files::stored_tree::StoredNode;
use crate::sandbox::AgentPath;

/// The files for store mounts are kept in memory, and each is a statement of the commit.
const MAX_STORE_BYTES: u64 = 64 << 20;
const MAX_STORE_WRITES: usize = 1000;

#[derive(Default)]
pub(super) struct ArchivePlacement {
    /// The nodes that go among the thread's own files, by their paths in its tree. Each folder comes before its entries.
    pub thread_nodes: Vec<(PathBuf, ListedNode)>,
    pub store_files: Vec<PlacedStoreFile>,
    /// The contents that are replaced, by the index of the member that replaces each.
    pub previous_contents: HashMap<usize, ChunkedContent>,
    pub added: TreeSize,
    pub replaced: TreeSize,
    store_bytes: u64,
    /// The keys that each namespace will have.
    store_keys: HashMap<Vec<String>, BTreeSet<String>>,
}

pub(super) struct PlacedStoreFile {
    pub namespace: Vec<String>,
    pub key: String,
    pub file: ListedFile,
}

impl ArchivePlacement {
    pub fn of(view: &OwnerFileView, asked: &AgentPath, listing: ArchiveListing) -> Result<Self, RequestError> {
        let folder = view.resolve(asked)?.path;
        let mut placement = Self::default();
        for (relative, node) in listing {
            let relative_text = relative.to_string_lossy();
            let path = folder.join(&relative_text)?;
            if matches!(node, ListedNode::Folder { .. }) && view.leads_to_mount(&path) {
                continue;
            }
            view.check_changeable(&path)?;
            view.agent_sandbox.check_link(&asked.join(&relative_text)?, &path)?;
            check_path(&path).map_err(|why| RequestError::invalid(format!("{:.200}: {why}", path.as_str())))?;
            match view.storage_of(&path)? {
                PathStorage::Thread(tree_path) => {
                    placement.place_in_thread(view, &path, with_raw_names(tree_path, &relative), node)?;
                }
                PathStorage::Store { .. } if relative.to_str().is_none() => {
                    return Err(RequestError::invalid(format!("{path} is in a store mount, whose names are UTF-8")));
                }
                PathStorage::Store { namespace, key } => placement.place_in_store(view, &path, namespace, key, node)?,
                PathStorage::Host | PathStorage::Backend { .. } => {
                    return Err(RequestError::invalid(format!(
                        "{path} is not kept in the database, so an archive cannot be unpacked there in one step; upload \
                         its files one by one"
                    )));
                }
            }
        }
        Ok(placement)
    }

    fn place_in_thread(
        &mut self,
        view: &OwnerFileView,
        path: &AgentPath,
        tree_path: PathBuf,
        node: ListedNode,
    ) -> Result<(), RequestError> {
        let existing = view.stored_node(&tree_path)?;
        match (&existing, &node) {
            (Some(StoredNode::Folder { .. }), ListedNode::Folder { .. }) => return Ok(()),
            (Some(StoredNode::Folder { .. }), _) => return Err(folder_in_place_of_file(path)),
            (Some(StoredNode::File(_)), ListedNode::Folder { .. }) => return Err(not_a_folder(path, "a file")),
            (Some(StoredNode::Link { .. }), ListedNode::Folder { .. }) => return Err(not_a_folder(path, "a link")),
            (Some(StoredNode::File(old)), ListedNode::File(new)) => {
                self.previous_contents.insert(new.member, view.tree.content(old).map_err(unavailable)?);
            }
            _ => {}
        }
        let bytes = if let ListedNode::File(file) = &node { file.size } else { 0 };
        self.added = self.added + TreeSize { bytes, files: 1 };
        self.replaced = self.replaced + existing.map(|node| node.size()).unwrap_or_default();
        self.thread_nodes.push((tree_path, node));
        Ok(())
    }

    fn place_in_store(
        &mut self,
        view: &OwnerFileView,
        path: &AgentPath,
        namespace: Vec<String>,
        key: String,
        node: ListedNode,
    ) -> Result<(), RequestError> {
        let keys = match self.store_keys.entry(namespace.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(view.store_keys_below(&namespace, "")?.into_iter().collect()),
        };
        let file = match node {
            ListedNode::File(file) => file,
            ListedNode::Link { .. } => {
                return Err(RequestError::invalid(format!("{path} is a link, which a store mount cannot keep")));
            }
            ListedNode::Folder { .. } => {
                let mut folders = Path::new(&key).ancestors().filter_map(Path::to_str);
                return if folders.any(|key| keys.contains(key)) { Err(not_a_folder(path, "a file")) } else { Ok(()) };
            }
        };
        store_file::path_of(&key)
            .ok_or_else(|| RequestError::invalid(format!("{path} is too long a path for a store mount")))?;
        let below = format!("{key}/");
        if keys.range(below.clone()..).next().is_some_and(|next| next.starts_with(&below)) {
            return Err(folder_in_place_of_file(path));
        }
        let too_large = |why: String| RequestError::new(ErrorCode::TooLarge, format!("{path}: {why}"));
        check_store_size(file.size).map_err(too_large)?;
        if keys.insert(key.clone()) && keys.len() > MAX_STORE_FILES {
            return Err(too_large(format!("a store mount holds at most {MAX_STORE_FILES} files")));
        }
        self.store_bytes += file.size;
        if self.store_bytes > MAX_STORE_BYTES || self.store_files.len() == MAX_STORE_WRITES {
            let limit = format!("{MAX_STORE_WRITES} files and {} MiB", MAX_STORE_BYTES >> 20);
            return Err(too_large(format!("one archive writes at most {limit} to store mounts")));
        }
        self.store_files.push(PlacedStoreFile { namespace, key, file });
        Ok(())
    }
}

fn not_a_folder(path: &AgentPath, what: &str) -> RequestError {
    RequestError::invalid(format!("the archive needs a folder at {path}, where there is {what}; delete that first"))
}

/// An agent path is text. This puts the archive's own bytes back into the end of a tree path that was made from one.
fn with_raw_names(tree_path: PathBuf, relative: &Path) -> PathBuf {
    if relative.to_str().is_some() {
        return tree_path;
    }
    // The first name is the mount's, and the mount may lie below the archive's folder.
    let depth = tree_path.iter().count();
    let relative_depth = relative.iter().count();
    let raw_names = relative_depth.min(depth - 1);
    tree_path.iter().take(depth - raw_names).chain(relative.iter().skip(relative_depth - raw_names)).collect()
}
