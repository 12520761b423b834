//! A place in one particular thread.

use crate::core::protocol::JournalPosition;
use crate::db::{ThreadKey, ThreadRow};

/// A position in the journal of one thread, as a query saw it.
///
/// A thread can be deleted, and another made with the same id. This value tells the two apart, so a command that is given
/// it cannot act on the wrong thread. The default value stands for a thread that does not exist.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ThreadPosition {
    pub(in crate::engine) thread: Option<ThreadKey>,
    position: JournalPosition,
}

impl ThreadPosition {
    pub(in crate::engine) fn new(thread: ThreadKey, position: JournalPosition) -> Self {
        Self { thread: Some(thread), position }
    }

    pub(in crate::engine) fn head_of(row: &ThreadRow) -> Self {
        Self::new(row.key, row.head)
    }

    pub fn position(self) -> JournalPosition {
        self.position
    }

    /// Returns another position in the same thread.
    pub fn at(self, position: JournalPosition) -> Self {
        Self { position, ..self }
    }
}
