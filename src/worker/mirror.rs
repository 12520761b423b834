//! A folder on disk that is a copy of files kept elsewhere. A file's key is `/<path below the folder>`. Everything here
//! blocks, and follows no link.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use super::layout;
use super::store_file::StoreFile;
use crate::core::journal::{Change, ChunkId, Content, Node};
use crate::files::snapshot::{self, Folder, Scope, Tree};

/// The time of every fetched file. It is in 1980, since zip refuses earlier ones.
const MODIFIED: i64 = 315_619_200_000_000_000;

pub(super) struct Mirror {
    folder: Folder,
    /// What the disk is known to hold.
    pub tree: Tree,
}

impl Mirror {
    /// Starts from an empty folder, since what an earlier holder left there may never have been saved.
    pub fn open(host: &Path) -> io::Result<Self> {
        snapshot::remove_all(host)?;
        layout::create_private(host)?;
        Ok(Self { folder: Folder::open(host, None), tree: Tree::default() })
    }

    /// The original can hold both `/a` and `/a/b`, and a disk cannot. Gives false for the one that comes second.
    pub fn place(&mut self, key: &str, file: Option<StoreFile>) -> io::Result<bool> {
        let path = Path::new(key.trim_start_matches('/'));
        let is_file = |path: &Path| self.tree.get(path).is_some_and(|branch| matches!(branch.node, Node::File { .. }));
        if path.ancestors().skip(1).any(is_file) || self.keys_replaced(path, None).iter().any(|other| other != key) {
            return Ok(false);
        }
        let mut chunks = HashMap::new();
        let node = file.map(|StoreFile { bytes, executable }| {
            let content = snapshot::split(&bytes[..], &mut |id, bytes| {
                chunks.insert(id, bytes.to_vec());
                Ok(())
            })?;
            io::Result::Ok(Node::File {
                mode: if executable { 0o755 } else { 0o644 },
                modified: MODIFIED,
                content,
                link_group: None,
            })
        });
        self.tree.apply(Change { path: path.into(), node: node.transpose()? });
        self.folder.restore(&self.tree, &Scope::Paths(vec![path.into()]), &mut |ids| assemble(&chunks, ids))?;
        Ok(true)
    }

    /// How the disk differs from the tree. A file too large to look at has the greatest size.
    pub fn changes(&mut self, scope: &Scope) -> io::Result<Vec<Change>> {
        let captured = self.folder.capture(&self.tree, scope, &mut |_, _| Ok(()))?;
        let unread = Node::File {
            mode: 0,
            modified: 0,
            content: Content { size: u64::MAX, chunks: Vec::new() },
            link_group: None,
        };
        let unread = captured.too_large.into_iter().map(|path| Change { path, node: Some(unread.clone()) });
        Ok(captured.changes.into_iter().chain(unread).collect())
    }

    /// Takes off the disk what the tree has nothing for.
    pub fn discard(&mut self, paths: Vec<PathBuf>) -> io::Result<()> {
        self.folder.restore(&self.tree, &Scope::Paths(paths), &mut |ids| assemble(&HashMap::new(), ids))
    }

    /// A capture against nothing reads the file without following a link.
    pub fn read(&mut self, path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
        let mut all = Vec::new();
        self.folder.capture(&Tree::default(), &Scope::Paths(vec![path.into()]), &mut |_, bytes| {
            all.extend(bytes);
            if all.len() as u64 > max_bytes { Err(io::ErrorKind::FileTooLarge.into()) } else { Ok(()) }
        })?;
        Ok(all)
    }

    /// The content that the tree has for a key.
    pub fn content(&self, key: &str) -> Option<&Content> {
        match &self.tree.get(Path::new(key.trim_start_matches('/')))?.node {
            Node::File { content, .. } => Some(content),
            _ => None,
        }
    }

    /// The keys of the files that would go if `node` took the place of what is at `path`.
    pub fn keys_replaced(&self, path: &Path, node: Option<&Node>) -> Vec<String> {
        let mut keys = Vec::new();
        let mut open = Vec::from_iter(self.tree.get(path).map(|old| (PathBuf::from(path), old)));
        while let Some((path, branch)) = open.pop() {
            match (&branch.node, node) {
                (Node::File { .. }, _) => keys.push(format!("/{}", path.display())),
                (_, Some(Node::Folder { .. })) => {}
                _ => open.extend(branch.children.iter().map(|(name, child)| (path.join(name), child))),
            }
        }
        keys
    }
}

fn assemble(chunks: &HashMap<ChunkId, Vec<u8>>, ids: &[ChunkId]) -> io::Result<Vec<Vec<u8>>> {
    ids.iter().map(|id| chunks.get(id).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())).collect()
}
