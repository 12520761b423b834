//! The ids that a thread had at some position, which a start can bring up to date under its lock.
//!
//! The ids are read before the thread is locked, so that only the entries since then are read under the lock.

use std::ops::Deref;

use super::ThreadPosition;
use crate::core::conversation::ConversationIds;
use crate::core::journal::{ConversationDetail, JournalFactKind, JournalRange};
use crate::core::protocol::JournalPosition;
use crate::db::{DbConnection, DbError, ThreadRow};
use crate::engine::journal_reader::{JournalReader, read_lineage};

/// The result of [`ConversationQueries::known_messages`](super::ConversationQueries::known_messages).
#[derive(Default)]
pub struct KnownMessages {
    ids: ConversationIds,
    head: ThreadPosition,
}

impl Deref for KnownMessages {
    type Target = ConversationIds;

    fn deref(&self) -> &ConversationIds {
        &self.ids
    }
}

impl KnownMessages {
    /// Returns the thread's last entry at the time of reading.
    pub fn head(&self) -> ThreadPosition {
        self.head
    }

    /// Reads on to the row's head. After a rewind, or on another thread of the same id, it begins again.
    pub(in crate::engine) async fn catch_up(
        &mut self,
        conn: &mut DbConnection<'_>,
        thread: &ThreadRow,
    ) -> Result<(), DbError> {
        if self.head == ThreadPosition::head_of(thread) {
            return Ok(());
        }
        let unread = JournalRange { after: self.head.position(), until: thread.head };
        let can_read_on = self.head.thread == Some(thread.key)
            && JournalReader::new(thread.key, [JournalFactKind::Rewound], [unread]).next_page(conn).await?.is_empty();
        let ranges = if can_read_on {
            vec![unread]
        } else {
            self.ids = ConversationIds::default();
            read_lineage(conn, thread.key, thread.head).await?.after(JournalPosition::default()).collect()
        };
        let mut reader =
            JournalReader::new(thread.key, JournalFactKind::in_conversation(ConversationDetail::Outline), ranges);
        while !reader.is_done() {
            for entry in reader.next_changes(conn, &mut self.ids.projection).await? {
                self.ids.note(entry);
            }
        }
        self.head = ThreadPosition::head_of(thread);
        Ok(())
    }
}
