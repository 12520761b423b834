//! Builds the entries of a folder's listing, from each kind of storage.

use std::collections::BTreeMap;

use crate::core::journal::FileNode;
use crate::core::protocol::{FileInfo, FileKind, RequestError};
use crate::files::snapshot::TreeEntry;
use crate::sandbox::{AgentPath, DirEntry, DirEntryKind};

/// Lists a folder among the thread's own files.
pub(super) fn list_branch(path: &AgentPath, folder: &TreeEntry) -> Vec<FileInfo> {
    let entries = folder.children.iter().map(|(name, child)| {
        let size = if let FileNode::File { content, .. } = &child.node { content.size } else { 0 };
        FileInfo { path: format!("{path}/{}", name.display()), kind: kind_of(&child.node), size }
    });
    entries.collect()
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

pub(super) fn kind_of(node: &FileNode) -> FileKind {
    match node {
        FileNode::File { .. } => FileKind::File,
        FileNode::Folder { .. } => FileKind::Folder,
        FileNode::Link { .. } => FileKind::Link,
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
