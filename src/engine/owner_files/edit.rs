//! Checks a write or a delete, and does the part of it that needs no transaction. Everything here blocks.

use std::fs::File;
use std::io::Read;
use std::path::PathBuf;

use super::errors::{folder_in_place_of_file, no_such_path, path_through_file, unavailable};
use super::view::{OwnerFileView, PathStorage, ResolvedOwnerPath};
use super::{check_path, check_store_size};
use crate::core::journal::{FileNode, FileTreeChange};
use crate::core::protocol::{ErrorCode, Metadata, RequestError, Timestamp};
use crate::files::store_file::{self, StoreFile};
use crate::files::stored_tree::StoredNode;
use crate::files::{PendingChunks, TreeUsage, store_upload};
use crate::sandbox::AgentPath;

const NEW_FILE_MODE: u32 = 0o644;

/// The part of a write or a delete that is left to commit.
pub enum UncommittedEdit {
    /// The path is in a host folder or a file backend, which has been changed already.
    AlreadyApplied,
    /// A change to the thread's own files, with the chunks of any new content.
    Thread(FileTreeChange, PendingChunks),
    /// Each key is set to the value, or is deleted if there is no value.
    Store { namespace: Vec<String>, keys: Vec<String>, value: Option<Metadata> },
}

/// A write of one file that has passed its checks.
pub struct CheckedUpload {
    pub edit: UncommittedEdit,
    /// Whether there was no file at the path before.
    pub is_new: bool,
}

/// Prepares to make or replace a file. A file that is replaced keeps its mode.
pub fn write(view: &OwnerFileView, asked: &AgentPath, mut upload: File) -> Result<CheckedUpload, RequestError> {
    let ResolvedOwnerPath { path, storage } = view.resolve(asked)?;
    view.check_changeable(&path)?;
    view.agent_sandbox.check_link(asked, &path)?;
    check_path(&path).map_err(RequestError::invalid)?;
    let is_new = match storage {
        PathStorage::Thread(tree_path) => return write_to_thread(view, asked, tree_path, upload),
        PathStorage::Store { namespace, key } => return write_to_store(view, asked, namespace, key, upload),
        PathStorage::Backend { workspace, key } => workspace.write(asked, &key, upload)?,
        PathStorage::Host => view.host_sandbox.upload(&path, &mut upload, &view.agent_sandbox)?.created,
    };
    Ok(CheckedUpload { edit: UncommittedEdit::AlreadyApplied, is_new })
}

/// Prepares to delete a file, a link, or a folder with all that is in it.
pub fn delete(view: &OwnerFileView, asked: &AgentPath) -> Result<UncommittedEdit, RequestError> {
    let ResolvedOwnerPath { path, storage } = view.resolve_no_follow(asked)?;
    view.check_changeable(&path)?;
    match storage {
        PathStorage::Host => {
            view.host_sandbox.delete(&path)?;
            Ok(UncommittedEdit::AlreadyApplied)
        }
        PathStorage::Backend { workspace, key } => {
            workspace.delete(asked, &key)?;
            Ok(UncommittedEdit::AlreadyApplied)
        }
        PathStorage::Thread(tree_path) if view.stored_node(&tree_path)?.is_none() => Err(no_such_path(asked)),
        PathStorage::Thread(tree_path) => {
            Ok(UncommittedEdit::Thread(FileTreeChange { path: tree_path, node: None }, PendingChunks::default()))
        }
        PathStorage::Store { namespace, key } => {
            let mut keys = view.store_keys_below(&namespace, &key)?;
            if view.read_store_file(&namespace, &key)?.is_some() {
                keys.push(key);
            }
            if keys.is_empty() {
                return Err(no_such_path(asked));
            }
            Ok(UncommittedEdit::Store { namespace, keys, value: None })
        }
    }
}

fn write_to_thread(
    view: &OwnerFileView,
    asked: &AgentPath,
    tree_path: PathBuf,
    mut upload: File,
) -> Result<CheckedUpload, RequestError> {
    let old_file = match view.stored_node(&tree_path)? {
        Some(StoredNode::File(file)) => Some(file),
        Some(_) => return Err(folder_in_place_of_file(asked)),
        None => None,
    };
    let old_mode = old_file.as_ref().map(|file| file.mode);
    let size = upload.metadata().map_err(unavailable)?.len();
    let usage = TreeUsage::of(&view.tree, [tree_path.as_path()]).map_err(unavailable)?;
    view.file_store.quota().check_room_for(&usage, &[(tree_path.clone(), size)])?;
    let previous = old_file.map(|file| view.tree.content(&file)).transpose().map_err(unavailable)?;
    let (content, chunks) = store_upload(&view.file_store, &mut upload, previous.as_ref()).map_err(unavailable)?;
    let file = FileNode::File {
        mode: old_mode.unwrap_or(NEW_FILE_MODE),
        modified: Timestamp::now().0.saturating_mul(1_000_000),
        content,
        link_group: None,
    };
    let edit = UncommittedEdit::Thread(FileTreeChange { path: tree_path, node: Some(file) }, chunks);
    Ok(CheckedUpload { edit, is_new: old_mode.is_none() })
}

fn write_to_store(
    view: &OwnerFileView,
    asked: &AgentPath,
    namespace: Vec<String>,
    key: String,
    upload: File,
) -> Result<CheckedUpload, RequestError> {
    store_file::path_of(&key)
        .ok_or_else(|| RequestError::invalid(format!("{asked} is too long a path for a store mount")))?;
    if !view.store_keys_below(&namespace, &key)?.is_empty() {
        return Err(folder_in_place_of_file(asked));
    }
    for (end, _) in key.match_indices('/').skip(1) {
        if view.read_store_file(&namespace, &key[..end])?.is_some() {
            return Err(path_through_file(asked));
        }
    }
    let mut bytes = Vec::new();
    upload.take(store_file::MAX_STORE_FILE_BYTES + 1).read_to_end(&mut bytes).map_err(unavailable)?;
    check_store_size(bytes.len() as u64).map_err(|why| RequestError::new(ErrorCode::TooLarge, why))?;
    let old_file = view.read_store_file(&namespace, &key)?;
    let value = StoreFile { bytes, executable: old_file.as_ref().is_some_and(|file| file.executable) }.into_value();
    let edit = UncommittedEdit::Store { namespace, keys: vec![key], value: Some(value) };
    Ok(CheckedUpload { edit, is_new: old_file.is_none() })
}
