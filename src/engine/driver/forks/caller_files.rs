//! Names the committed files that an agent works on. A fork begins as those, and is merged into them.

use std::io;

use crate::core::journal::ForkRoot;
use crate::core::machine::MachineState;
use crate::core::protocol::{FrameId, JournalPosition};
use crate::files::stored_tree::StoredTree;
use crate::files::{ChunkWriter, FileStore, NewForkRoot, PreparedRoot};

/// An agent's files as of the last commit.
#[derive(Clone, Copy)]
pub struct CallerFiles {
    /// The last entry that changed the thread's own files.
    pub position: JournalPosition,
    /// Present if the agent works on a fork, and not on the thread's own files.
    fork_root: Option<ForkRoot>,
}

impl CallerFiles {
    pub fn of(state: &MachineState, frame: FrameId) -> Self {
        Self { position: state.files_changed_at(), fork_root: state.fork_of(frame).map(|fork| fork.root) }
    }

    /// This function blocks.
    pub fn tree(self, store: &FileStore) -> io::Result<StoredTree> {
        self.fork_root.map_or_else(|| store.tree(self.position), |root| Ok(store.fork_tree(root)))
    }

    /// Returns the first root of a new fork. It stores no content, and only the pages that recent changes affect. This
    /// function blocks.
    pub fn fork(self, store: &FileStore) -> io::Result<NewForkRoot> {
        Ok(PreparedRoot::of(self.tree(store)?, self.position, ChunkWriter::new(store))?.take_as_fork_root())
    }
}
