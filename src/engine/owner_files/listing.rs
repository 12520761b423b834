//! Builds the entries of a folder's listing, from each kind of storage.

use std::collections::BTreeMap;
use std::io;

use crate::core::protocol::{FileInfo, FileKind, RequestError};
use crate::files::stored_tree::{StoredFolder, StoredNode, StoredTree};
use crate::sandbox::{AgentPath, DirEntry, DirEntryKind};

/// The part of a folder's listing that a caller needs. Only a folder among the thread's own files is cut to it.
#[derive(Clone, Copy, Default)]
pub struct ListingWindow<'a> {
    /// Only greater paths are needed.
    pub after: &'a str,
    pub limit: usize,
}

/// Turns a path that a list goes on after into one relative to `folder`. Returns `None` if the list is past the folder.
pub(super) fn cursor_within<'a>(folder: &str, after: &'a str) -> Option<&'a str> {
    let prefix = format!("{folder}/");
    after.strip_prefix(&prefix).or_else(|| (after < prefix.as_str()).then_some(""))
}

/// Lists a folder among the thread's own files.
pub(super) fn list_stored_folder(
    tree: &StoredTree,
    path: &AgentPath,
    folder: &StoredFolder,
    window: ListingWindow<'_>,
) -> io::Result<Vec<FileInfo>> {
    let mut listed = Vec::new();
    let Some(after) = cursor_within(path.as_str(), window.after) else { return Ok(listed) };
    let mut entries = tree.list(folder, after)?;
    while listed.len() < window.limit
        && let Some((name, node)) = entries.next().transpose()?
    {
        let size = if let StoredNode::File(file) = &node { file.size } else { 0 };
        let info = FileInfo { path: format!("{path}/{}", name.shown()), kind: kind_of(&node), size };
        // Two names that are not UTF-8 may look the same.
        if listed.last().is_none_or(|last: &FileInfo| last.path != info.path) {
            listed.push(info);
        }
    }
    Ok(listed)
}

/// Lists a folder of a store mount or a file backend, which hold only files, under keys that are paths.
///
/// `keys` are the keys of all files below `folder_key`, at any depth. A subfolder is listed once for each of its files.
pub(super) fn list_keys(
    path: &AgentPath,
    folder_key: &str,
    keys: &[String],
    size_of: impl Fn(&str) -> Result<usize, RequestError>,
) -> Result<Vec<FileInfo>, RequestError> {
    let describe = |key: &String| {
        let relative = &key[folder_key.len() + 1..];
        if let Some((subfolder, _)) = relative.split_once('/') {
            return folder_info(path, subfolder);
        }
        let size = size_of(key)? as u64;
        Ok(FileInfo { path: path.join(relative)?.to_string(), kind: FileKind::File, size })
    };
    keys.iter().map(describe).collect()
}

pub(super) fn folder_info(parent: &AgentPath, name: &str) -> Result<FileInfo, RequestError> {
    Ok(FileInfo { path: parent.join(name)?.to_string(), kind: FileKind::Folder, size: 0 })
}

pub(super) fn host_entry_info(entry: DirEntry) -> FileInfo {
    let kind = match entry.kind {
        DirEntryKind::File => FileKind::File,
        DirEntryKind::Folder => FileKind::Folder,
        DirEntryKind::Link => FileKind::Link,
        DirEntryKind::Other => FileKind::Other,
    };
    FileInfo { path: entry.path.to_string(), kind, size: entry.size }
}

pub(super) fn kind_of(node: &StoredNode) -> FileKind {
    match node {
        StoredNode::File(_) => FileKind::File,
        StoredNode::Folder { .. } => FileKind::Folder,
        StoredNode::Link { .. } => FileKind::Link,
    }
}

/// Adds a folder's mount points to its entries, and returns each path once, in order.
///
/// An entry wins over a mount point of the same path, since a mount may be a single file rather than a folder.
pub(super) fn with_mount_points(
    entries: impl IntoIterator<Item = FileInfo>,
    mount_points: Vec<FileInfo>,
) -> Vec<FileInfo> {
    let all = mount_points.into_iter().chain(entries);
    all.map(|info| (info.path.clone(), info)).collect::<BTreeMap<_, _>>().into_values().collect()
}
