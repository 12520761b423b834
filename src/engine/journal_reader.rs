//! Reads chosen kinds of entries from a journal, a page at a time.

use std::collections::VecDeque;

use crate::core::conversation::{ConversationEntry, ConversationProjection};
use crate::core::journal::{JournalFactKind, JournalLineage, JournalRange, RecordedEntry};
use crate::core::protocol::JournalPosition;
use crate::db::{DbConnection, DbError, ThreadKey};

pub(super) const PAGE_ENTRIES: i64 = 256;

/// A cursor over some ranges of one thread's journal. It holds no connection between pages.
pub(super) struct JournalReader {
    thread: ThreadKey,
    kinds: Vec<JournalFactKind>,
    ranges: VecDeque<JournalRange>,
}

impl JournalReader {
    pub fn new(
        thread: ThreadKey,
        kinds: impl IntoIterator<Item = JournalFactKind>,
        ranges: impl IntoIterator<Item = JournalRange>,
    ) -> Self {
        let kinds = kinds.into_iter().collect();
        Self { thread, kinds, ranges: ranges.into_iter().filter(|range| !range.is_empty()).collect() }
    }

    pub fn is_done(&self) -> bool {
        self.ranges.is_empty()
    }

    /// Returns the next entries. A page may be empty although more follow.
    pub async fn next_page(&mut self, conn: &mut DbConnection<'_>) -> Result<Vec<RecordedEntry>, DbError> {
        let Some(range) = self.ranges.front_mut() else { return Ok(Vec::new()) };
        let page = conn.entries_of_kinds(self.thread, &self.kinds, *range, PAGE_ENTRIES).await?;
        range.after = page.get(PAGE_ENTRIES as usize - 1).map_or(range.until, |last| last.position);
        if range.is_empty() {
            self.ranges.pop_front();
        }
        Ok(page)
    }

    /// Reads the next page, and returns what it changes in the conversation.
    pub async fn next_changes(
        &mut self,
        conn: &mut DbConnection<'_>,
        projection: &mut ConversationProjection,
    ) -> Result<Vec<ConversationEntry>, DbError> {
        let mut changes = Vec::new();
        for recorded in self.next_page(conn).await? {
            if let Some(position) = projection.missing_entry(&recorded)
                && let Some(earlier) = conn.entry(self.thread, position).await?
            {
                projection.apply(&earlier);
            }
            changes.extend(projection.apply(&recorded));
        }
        Ok(changes)
    }
}

/// Returns the entries that lead to `until`, which leaves out the branches that rewinds have abandoned.
pub(super) async fn read_lineage(
    conn: &mut DbConnection<'_>,
    thread: ThreadKey,
    until: JournalPosition,
) -> Result<JournalLineage, DbError> {
    Ok(JournalLineage::of(until, &conn.rewinds(thread).await?))
}
