//! Recognises the journal that something on this node was left in step with.

use std::io;

use serde::{Deserialize, Serialize};

use super::FileStore;
use crate::core::journal::RecordedEntry;
use crate::core::protocol::JournalPosition;
use crate::db::ThreadKey;

/// One entry of a journal. A database that went back in time may have another entry at the same position, but that
/// entry was written at another time.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct JournalMark {
    pub position: JournalPosition,
    written_at_ms: i64,
}

impl JournalMark {
    pub fn of(recorded: &RecordedEntry) -> Self {
        Self { position: recorded.position, written_at_ms: recorded.at.0 }
    }

    /// Returns whether the thread's journal still has this entry. This function blocks.
    pub(super) fn is_in_journal(self, file_store: &FileStore, thread: ThreadKey) -> io::Result<bool> {
        let position = self.position;
        let at = file_store.query(|db| async move { db.read().await?.conn().entry_time(thread, position).await })?;
        Ok(at.is_some_and(|at| at.0 == self.written_at_ms))
    }
}
