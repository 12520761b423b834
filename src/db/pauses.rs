//! Reads pauses for those who decide on them. These queries name no owner, so their callers must check who may see what.

use super::columns::decode_fact;
use super::connection::DbConnection;
use super::error::DbError;
use super::executions::ExecutionRow;
use super::rows::DbRow;
use super::sql::{SqlParam, params, sql};
use super::threads::ThreadKey;
use crate::core::journal::{JournalFact, PendingInterrupt};
use crate::core::protocol::{AssistantReply, ExecutionId, JournalPosition, ThreadId};

/// How many of an execution's pauses with reviewers are looked back on.
const MAX_EARLIER_PAUSES: i64 = 100;

/// An execution that is paused.
pub struct PauseRow {
    pub execution: ExecutionId,
    pub thread: ThreadKey,
    pub thread_id: ThreadId,
    pub owner: String,
    pub agent: String,
    /// The position of the `Paused` entry.
    pub position: JournalPosition,
    pub pending: Vec<PendingInterrupt>,
    /// The last reply before the pause. It has the pending calls, unless several agents were at work.
    pub last_reply: Option<AssistantReply>,
}

/// Reads an entry from two columns. One entry that is damaged must not hide a whole list, so it counts as absent.
fn read_fact(row: &DbRow, format_column: usize) -> Result<Option<JournalFact>, DbError> {
    let Some(format) = row.get::<Option<i64>>(format_column)? else { return Ok(None) };
    Ok(decode_fact(format, row.get(format_column + 1)?).ok())
}

fn read_pending(row: &DbRow, format_column: usize) -> Result<Vec<PendingInterrupt>, DbError> {
    Ok(match read_fact(row, format_column)? {
        Some(JournalFact::Paused { pending, .. }) => pending,
        _ => Vec::new(),
    })
}

fn read_reply(row: &DbRow, format_column: usize) -> Result<Option<AssistantReply>, DbError> {
    Ok(match read_fact(row, format_column)? {
        Some(JournalFact::ModelReplied { reply, .. }) => Some(reply),
        _ => None,
    })
}

// The pattern spares the decoding of most pauses that have no reviewers.
macro_rules! select_reviewed_pauses {
    () => {
        "SELECT format, body FROM holdfast_journal
         WHERE thread = $1 AND position <= $2 AND kind = 'paused' AND body LIKE '%\"reviewers\":[%' "
    };
}

impl DbConnection<'_> {
    /// Returns these executions in no order. One that is no longer paused has no pending calls.
    pub async fn pauses(&mut self, executions: &[ExecutionId]) -> Result<Vec<PauseRow>, DbError> {
        let select = sql!(
            "SELECT e.id, e.thread, t.id, e.owner, e.agent, e.changed_at, p.format, p.body, r.format, r.body
             FROM holdfast_executions e
             JOIN holdfast_threads t ON t.key = e.thread
             LEFT JOIN holdfast_journal p ON p.thread = e.thread AND p.position = e.changed_at AND e.status = 'interrupted'
             LEFT JOIN holdfast_journal r ON r.thread = e.thread AND r.position = (
                SELECT k.position FROM holdfast_journal k
                WHERE k.thread = e.thread AND k.position < e.changed_at AND k.kind = 'model_replied'
                ORDER BY k.position DESC LIMIT 1)
             WHERE e.id" (IS_AMONG_BLOBS "$1")
        );
        let read_row = |row: &DbRow| {
            Ok(PauseRow {
                execution: row.execution_id(0)?,
                thread: ThreadKey(row.get(1)?),
                thread_id: row.thread_id(2)?,
                owner: row.get(3)?,
                agent: row.get(4)?,
                position: JournalPosition(row.get(5)?),
                pending: read_pending(row, 6)?,
                last_reply: read_reply(row, 8)?,
            })
        };
        let ids = SqlParam::list(executions.iter().map(|id| id.0.simple().to_string()));
        self.fetch_all(select, &[ids], read_row).await
    }

    /// Returns the reply that made one of a pause's calls.
    pub async fn reply_with_call(
        &mut self,
        pause: &PauseRow,
        call_id: &str,
    ) -> Result<Option<AssistantReply>, DbError> {
        // The databases share no function that finds one text in another, but both have `replace`.
        let select = sql!(
            "SELECT format, body FROM holdfast_journal
             WHERE thread = $1 AND position < $2 AND kind = 'model_replied' AND replace(body, $3, '') <> body
             ORDER BY position DESC LIMIT 1"
        );
        let call_start = format!(r#"{{"call":{{"id":{},"#, serde_json::to_string(call_id)?);
        let values = params![pause.thread.0, pause.position.0, &*call_start];
        Ok(self.fetch_optional(select, values, |row| read_reply(row, 0)).await?.flatten())
    }

    /// Returns the calls of the execution's latest pauses that had reviewers, newest first.
    pub async fn reviewed_pauses(&mut self, row: &ExecutionRow) -> Result<Vec<Vec<PendingInterrupt>>, DbError> {
        let select =
            sql!((select_reviewed_pauses!) "AND position > $3 AND execution = $4 ORDER BY position DESC LIMIT $5");
        let values = params![row.thread.0, row.changed_at.0, row.requested_at.0, &row.execution.id, MAX_EARLIER_PAUSES];
        self.fetch_all(select, values, |row| read_pending(row, 0)).await
    }

    /// Like [`Self::reviewed_pauses`], but this looks back only as far as the main agent's last reply.
    pub async fn reviewed_pauses_since_reply(
        &mut self,
        row: &ExecutionRow,
    ) -> Result<Vec<Vec<PendingInterrupt>>, DbError> {
        let select = sql!((select_reviewed_pauses!)
            "AND position > (SELECT position FROM holdfast_journal
                             WHERE thread = $1 AND position < $2 AND kind = 'model_replied' AND frame = 0
                             ORDER BY position DESC LIMIT 1)
             ORDER BY position DESC LIMIT $3");
        let values = params![row.thread.0, row.changed_at.0, MAX_EARLIER_PAUSES];
        self.fetch_all(select, values, |row| read_pending(row, 0)).await
    }
}
