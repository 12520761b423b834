//! What happened between one checkpoint and the next, read without the bulk of the entries.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{params, sql};
use super::threads::ThreadKey;
use crate::core::journal::{JournalFact, JournalFactKind, JournalLineage, JournalRange};
use crate::core::protocol::JournalPosition;

/// The call that a `CallFinished` entry is about.
#[derive(Clone, Debug, Deserialize)]
pub struct FinishedCall {
    pub call_id: String,
    pub name: String,
}

impl FinishedCall {
    /// Reads the start of an entry's body, in which the call comes before the result's content. Text in JSON has its quotes
    /// escaped, so it cannot pass for that key.
    fn from_start_of_body(start: &str) -> Option<Self> {
        let (call, _) = start.strip_prefix(r#"{"call_finished":{"result":"#)?.split_once(r#","content":"#)?;
        serde_json::from_str(&[call, "}"].concat()).ok()
    }
}

/// An entry that tells something about the step that it is part of.
pub struct StepEntryRow {
    pub position: JournalPosition,
    pub kind: JournalFactKind,
    /// Set for a `CallFinished` entry, unless that is damaged.
    pub call: Option<FinishedCall>,
}

impl DbConnection<'_> {
    /// Returns the results and reverts within the range, and the entries about a seed or a staged folder, in order.
    pub async fn step_entries(&mut self, thread: ThreadKey, range: JournalRange) -> Result<Vec<StepEntryRow>, DbError> {
        let select = sql!(
            "SELECT position, kind, substr(body, 1, 1024) FROM holdfast_journal
             WHERE thread = $1 AND position > $2 AND position <= $3
                AND kind IN ('call_finished', 'reverted', 'seeded', 'staging')
             ORDER BY position"
        );
        let read_row = |row: &DbRow| {
            let kind = row.get::<&str>(1)?.parse().map_err(|_| DbError::Unreadable("an entry's kind".into()))?;
            let call = FinishedCall::from_start_of_body(row.get(2)?);
            Ok(StepEntryRow { position: JournalPosition(row.get(0)?), kind, call })
        };
        self.fetch_all(select, params![thread.0, range.after.0, range.until.0], read_row).await
    }

    /// Returns the positions within the range at which the thread's own files changed, in order. Changes at the stored
    /// path `file`, and at or below the stored path `folder`, do not count.
    pub async fn positions_of_file_changes(
        &mut self,
        thread: ThreadKey,
        range: JournalRange,
        file: &[u8],
        folder: &[u8],
    ) -> Result<Vec<JournalPosition>, DbError> {
        let select = sql!(
            "SELECT DISTINCT position FROM holdfast_files
             WHERE thread = $1 AND position > $2 AND position <= $3 AND path <> $4 AND (path < $5 OR path >= $6)
             ORDER BY position"
        );
        // The digit zero is the character after the slash.
        let end = [folder, b"0"].concat();
        let values = params![thread.0, range.after.0, range.until.0, file, folder, end.as_slice()];
        self.fetch_all(select, values, |row| row.get(0).map(JournalPosition)).await
    }

    /// Returns the checkpoints that reverts after `after` have taken back. A revert that has been taken back does not count.
    pub async fn reverted_steps(
        &mut self,
        thread: ThreadKey,
        lineage: &JournalLineage,
        after: JournalPosition,
    ) -> Result<BTreeSet<JournalPosition>, DbError> {
        let mut reverts = Vec::new();
        for range in lineage.after(after) {
            for recorded in self.entries_of_kinds(thread, &[JournalFactKind::Reverted], range, i64::MAX).await? {
                if let JournalFact::Reverted(reverted) = recorded.entry.fact {
                    // A revert's checkpoint is the entry that follows it.
                    reverts.push((recorded.position.plus(1), reverted.step));
                }
            }
        }
        let mut steps = BTreeSet::new();
        for (checkpoint, step) in reverts.into_iter().rev() {
            if !steps.contains(&checkpoint) {
                steps.insert(step);
            }
        }
        Ok(steps)
    }
}
