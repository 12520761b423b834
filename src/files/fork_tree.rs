//! Reads and names the trees of isolated subagents. Such a tree has no change rows: each version is a root, which a journal
//! entry names.

use super::stored_tree::StoredTree;
use super::{FileStore, PendingChunks, PreparedRoot};
use crate::core::journal::ForkRoot;
use crate::core::machine::FileFork;
use crate::core::protocol::JournalPosition;

/// One fork's files at one moment.
#[derive(Clone, Copy, PartialEq)]
pub struct ForkVersion {
    /// The position of the entry that began the fork, which tells it from the others that have used its folder.
    pub started_at: JournalPosition,
    pub root: ForkRoot,
}

impl ForkVersion {
    pub fn of(fork: &FileFork) -> Self {
        Self { started_at: JournalPosition(fork.id.owner.0), root: fork.root }
    }
}

/// A fork's root, which may be used once its chunks have been committed.
pub struct NewForkRoot {
    pub root: ForkRoot,
    pub chunks: PendingChunks,
}

impl FileStore {
    pub fn fork_tree(&self, root: ForkRoot) -> StoredTree {
        StoredTree::new(self.tree_reader(), root.page)
    }
}

impl PreparedRoot {
    /// Takes the chunks out, for a commit that names this root in an entry and leaves the thread's own files alone.
    pub fn take_as_fork_root(&mut self) -> NewForkRoot {
        NewForkRoot { root: ForkRoot { page: self.page }, chunks: std::mem::take(&mut self.chunks) }
    }
}
