//! Keeps a folder on disk as a copy of files that are stored elsewhere. A file's key is `/<path below the folder>`.
//! Every function here blocks, and follows no link.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::layout;
use super::store_file::StoreFile;
use crate::core::journal::{ChunkId, ChunkedContent, FileNode, FileTreeChange};
use crate::files::snapshot::{
    self, ChunkLookup, ContentSource, DISCARD_CONTENTS, EachChunk, FileTree, SyncedFolder, WalkScope,
};
use crate::folder_watch::FolderWatcher;

/// The modification time of every fetched file, in nanoseconds. It is in 1980, because zip refuses earlier times.
const FETCHED_FILE_MTIME: i64 = 315_619_200_000_000_000;

/// The local copy of a store namespace or of a file backend.
pub struct MirrorFolder {
    folder: SyncedFolder,
    /// What the disk is known to hold.
    pub tree: FileTree,
}

impl MirrorFolder {
    /// Starts from an empty folder, because the files that an earlier lease holder left there may never have been
    /// saved.
    pub fn open(host: &Path) -> io::Result<Self> {
        snapshot::remove_all(host)?;
        layout::create_private(host)?;
        Ok(Self { folder: SyncedFolder::open(host, None, FolderWatcher::shared()), tree: FileTree::default() })
    }

    /// Writes a file, or deletes it if `file` is `None`.
    ///
    /// The source can hold both `/a` and `/a/b`, but a disk cannot. Returns false, and changes nothing, for whichever
    /// of the two comes second.
    pub fn place(&mut self, key: &str, file: Option<StoreFile>) -> io::Result<bool> {
        let path = relative_path_of(key);
        let is_file =
            |path: &Path| self.tree.get(path).is_some_and(|entry| matches!(entry.node, FileNode::File { .. }));
        if path.ancestors().skip(1).any(is_file) || self.keys_replaced(path, None).iter().any(|other| other != key) {
            return Ok(false);
        }
        let mut chunks = HashMap::new();
        let node = file.map(|StoreFile { bytes, executable }| {
            let content = snapshot::split(&bytes[..], &mut |id, bytes| {
                chunks.insert(id, bytes.to_vec());
                Ok(())
            })?;
            io::Result::Ok(FileNode::File {
                mode: if executable { 0o755 } else { 0o644 },
                modified: FETCHED_FILE_MTIME,
                content,
                link_group: None,
            })
        });
        self.tree.apply(FileTreeChange { path: path.into(), node: node.transpose()? });
        self.folder.restore_paths(&self.tree, &[path.into()], &chunks_in_memory(&chunks))?;
        Ok(true)
    }

    /// Returns how the disk differs from the tree. A file that is too large to read is reported with the size
    /// `u64::MAX`.
    pub fn changes(&mut self, scope: &WalkScope) -> io::Result<Vec<FileTreeChange>> {
        let captured = self.folder.capture(&self.tree, scope, &DISCARD_CONTENTS)?;
        let unread = FileNode::File {
            mode: 0,
            modified: 0,
            content: ChunkedContent { size: u64::MAX, ..ChunkedContent::default() },
            link_group: None,
        };
        let unread = captured.too_large.into_iter().map(|path| FileTreeChange { path, node: Some(unread.clone()) });
        Ok(captured.changes.into_iter().chain(unread).collect())
    }

    /// See [`SyncedFolder::note_mapped_files`].
    pub fn note_mapped_files(&mut self, host_paths: &[PathBuf]) {
        self.folder.note_mapped_files(host_paths);
    }

    /// Removes these paths from the disk. The tree must have nothing at them.
    pub fn discard(&mut self, paths: Vec<PathBuf>) -> io::Result<()> {
        self.folder.restore_paths(&self.tree, &paths, &chunks_in_memory(&HashMap::new()))
    }

    /// Empties the folder and the tree. The folder itself stays, since a sandbox may have it mounted.
    pub fn clear(&mut self) -> io::Result<()> {
        self.tree = FileTree::default();
        let names = std::fs::read_dir(self.folder.path())?.map(|entry| Ok(entry?.file_name().into()));
        self.discard(names.collect::<io::Result<_>>()?)
    }

    /// Reads a file. It does so by a capture against an empty tree, because a capture follows no link.
    pub fn read(&mut self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
        let content = Mutex::new(Vec::new());
        let sink = EachChunk(|_, bytes: &[u8]| {
            let mut content = content.lock();
            content.extend(bytes);
            if content.len() as u64 > max_bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
        });
        self.folder.capture(&FileTree::default(), &WalkScope::Paths(vec![path.into()]), &sink)?;
        Ok(content.into_inner())
    }

    /// Returns the content that the tree has for a key.
    pub fn content(&self, key: &str) -> Option<&ChunkedContent> {
        match &self.tree.get(relative_path_of(key))?.node {
            FileNode::File { content, .. } => Some(content),
            _ => None,
        }
    }

    /// Returns the keys of the files that would disappear if `node` replaced what is at `path`.
    pub fn keys_replaced(&self, path: &Path, node: Option<&FileNode>) -> Vec<String> {
        let mut keys = Vec::new();
        let mut to_visit = Vec::from_iter(self.tree.get(path).map(|old| (PathBuf::from(path), old)));
        while let Some((path, entry)) = to_visit.pop() {
            match (&entry.node, node) {
                (FileNode::File { .. }, _) => keys.push(format!("/{}", path.display())),
                (_, Some(FileNode::Folder { .. })) => {}
                _ => to_visit.extend(entry.children.iter().map(|(name, child)| (path.join(name), child))),
            }
        }
        keys
    }
}

/// Returns the path below the folder that a key stands for.
pub fn relative_path_of(key: &str) -> &Path {
    Path::new(key.trim_start_matches('/'))
}

fn chunks_in_memory(chunks: &HashMap<ChunkId, Vec<u8>>) -> impl ContentSource {
    ChunkLookup(|id| chunks.get(&id).cloned().ok_or_else(|| io::ErrorKind::NotFound.into()))
}
