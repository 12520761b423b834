//! The one statement that writes a group of steps' commits on PostgreSQL.
//!
//! It writes what [`append_as_lease_holder`](super::DbConnection::append_as_lease_holder) and the queries after it
//! would write. Each parameter is an array that holds one column of many rows. Every row depends on the update of its
//! thread, so a commit whose lease or head is not as expected writes nothing.

use sqlx::Postgres;

use super::error::DbError;
use super::files::FileNodeColumns;
use super::journal::{CommitId, LeaseHolderAppend, due_column};
use super::projection::{ExecutionRowUpdate, plain_execution_updates};
use super::sql::{BoundQuery, sql_piece};
use super::stored_bytes::{chunk_bytes, entry_bytes};
use super::threads::ThreadKey;
use super::usage::{UsageCounts, UsageLogRow};
use crate::core::journal::{CompressedChunk, FileTreeChange};
use crate::core::protocol::{ExecutionId, ExecutionStatus, JournalPosition, Timestamp};

/// A larger commit gains nothing from a group, and would hold up the group's other members.
const MAX_STEP_BYTES: usize = 256 << 10;

/// Makes the statement from its last parameter, which has the commits' sizes, and from further parts of its `WITH` clause.
/// It returns the number, from 1, of each commit that it has written.
/// It skips a thread that is locked, so that the group waits for no other transaction.
///
/// The first array of each `unnest` is a subquery, which hides its length from the planner. If PostgreSQL saw that a group
/// was small, it would plan the statement anew each time, which takes longer than running it.
macro_rules! step_statement {
    ($sizes:literal, $further_parts:literal) => {
        concat!(
            "WITH step AS (
                UPDATE holdfast_threads AS thread
                SET head = step.head, due = step.due, wake_at = step.wake_at, updated_at = $1, last_commit = step.id,
                    stored_bytes = stored_bytes + step.bytes,
                    lease_node = CASE WHEN step.release THEN NULL ELSE lease_node END,
                    lease_until = CASE WHEN step.release THEN ",
            sql_piece!(postgres NOW),
            " ELSE lease_until END
                FROM unnest((SELECT $2), $3, $4, $5, $6, $7, $8, $9, ",
            $sizes,
            ") WITH ORDINALITY
                        AS step (thread, epoch, after, head, due, wake_at, id, release, bytes, number),
                    LATERAL (SELECT key, lease_epoch, head FROM holdfast_threads
                             WHERE key = step.thread AND lease_node IS NOT NULL FOR NO KEY UPDATE SKIP LOCKED) AS locked
                WHERE thread.key = locked.key AND locked.lease_epoch = step.epoch AND locked.head = step.after
                RETURNING step.number, step.thread
             ), entries AS (
                INSERT INTO holdfast_journal (thread, format, position, at, frame, execution, kind, body)
                SELECT thread, format, position, at, frame, execution, kind, body
                FROM step JOIN unnest((SELECT $10), $11, $12, $13, $14, $15, $16, $17)
                    AS entry (number, format, position, at, frame, execution, kind, body) USING (number)
             ), executions AS (
                UPDATE holdfast_executions AS old
                SET updated_at = new.at, status = COALESCE(new.status, old.status),
                    changed_at = COALESCE(new.changed_at, old.changed_at), input_tokens = input_tokens + new.input,
                    output_tokens = output_tokens + new.output, cached_tokens = cached_tokens + new.cached,
                    cache_write_tokens = cache_write_tokens + new.cache_write,
                    reasoning_tokens = reasoning_tokens + new.reasoning, cost = old.cost + new.cost,
                    known_cost_calls = known_cost_calls + new.known, unknown_cost_calls = unknown_cost_calls + new.unknown
                FROM step JOIN unnest((SELECT $18), $19, $20, $21, $22, $23, $24, $25, $26, $27, $28, $29, $30)
                    AS new (number, id, at, status, changed_at, input, output, cached, cache_write, reasoning,
                        cost, known, unknown)
                    USING (number)
                WHERE old.id = new.id
             ), usage AS (
                INSERT INTO holdfast_usage_log (owner, agent, metadata, day, model, input_tokens, output_tokens,
                    cached_tokens, cache_write_tokens, reasoning_tokens, cost, known_cost_calls, unknown_cost_calls,
                    estimated_cost, executions)
                SELECT owner, agent, metadata, day, model, input, output, cached, cache_write, reasoning, cost, known,
                    unknown, estimated, executions
                FROM step JOIN unnest((SELECT $31), $32, $33, $34, $35, $36, $37, $38, $39, $40, $41, $42, $43, $44)
                        AS used (number, execution, day, model, input, output, cached, cache_write, reasoning, cost, known,
                            unknown, estimated, executions) USING (number),
                    LATERAL (SELECT owner, agent, metadata FROM holdfast_executions WHERE id = used.execution LIMIT 1)
                        AS labels
             )",
            $further_parts,
            " SELECT number FROM step"
        )
    };
}

const WITHOUT_FILES: &str = step_statement!("$45", "");

/// Chunks are inserted in the order of their ids, as every writer does, so that two writers do not deadlock.
///
/// Any transaction may have locked one of the chunks, even that of a frozen node, and the whole group would wait for it.
/// So the statement fails after a short wait. The timeout ends with the statement's transaction.
const WITH_FILES: &str = step_statement!(
    "$57",
    ", chunk AS (
        SELECT thread, id, data FROM step JOIN unnest((SELECT $45), $46, $47) AS chunk (number, id, data) USING (number)
     ), chunks AS (
        INSERT INTO holdfast_chunks (id, data) SELECT DISTINCT ON (id) id, data FROM chunk
        WHERE (SELECT set_config('lock_timeout', '250ms', true)) IS NOT NULL ORDER BY id
        ON CONFLICT (id) DO UPDATE SET id = excluded.id WHERE false
     ), chunk_users AS (
        INSERT INTO holdfast_chunk_users (thread, chunk) SELECT thread, id FROM chunk ON CONFLICT DO NOTHING
     ), files AS (
        INSERT INTO holdfast_files (thread, position, ordinal, path, kind, mode, modified, size, data)
        SELECT thread, position, ordinal, path, kind, mode, modified, size, data
        FROM step JOIN unnest((SELECT $48), $49, $50, $51, $52, $53, $54, $55, $56)
            AS change (number, position, ordinal, path, kind, mode, modified, size, data) USING (number)
     )"
);

/// Changes to a thread's files that need nothing but their rows and their chunks.
pub struct SmallFileChanges<'a> {
    /// The journal entry that the changes belong to.
    pub position: JournalPosition,
    pub changes: &'a [FileTreeChange],
    pub chunks: &'a [CompressedChunk],
}

/// The rows of one commit. [`LeaseHolderAppend`] describes the fields that it shares.
pub(super) struct StepRows {
    id: CommitId,
    thread: ThreadKey,
    epoch: i64,
    after: JournalPosition,
    due: Option<String>,
    wake_at: Option<Timestamp>,
    release: bool,
    entries: Vec<StepEntryRow>,
    executions: Vec<ExecutionRowUpdate>,
    usage: Vec<UsageLogRow>,
    chunks: Vec<CompressedChunk>,
    changes: Vec<StepChangeRow>,
}

struct StepEntryRow {
    format: i64,
    position: JournalPosition,
    at: Timestamp,
    frame: i64,
    execution: Option<ExecutionId>,
    kind: &'static str,
    body: String,
}

struct StepChangeRow {
    position: JournalPosition,
    ordinal: i64,
    path: Vec<u8>,
    node: FileNodeColumns,
}

impl StepRows {
    /// Returns what the commit adds to its thread's storage.
    fn stored_bytes(&self) -> i64 {
        let entries = self.entries.iter().map(|entry| entry_bytes(&entry.body));
        let changes = self.changes.iter().map(|change| change.node.stored_bytes(change.path.len()));
        entries.chain(changes).sum::<i64>() + chunk_bytes(&self.chunks)
    }

    /// Returns `None` if the commit is large, or needs more than the statement does.
    pub fn of(append: LeaseHolderAppend<'_>, files: &SmallFileChanges<'_>) -> Result<Option<Self>, DbError> {
        let Some(executions) = plain_execution_updates(append.entries) else { return Ok(None) };
        let mut entries = Vec::new();
        for recorded in append.entries {
            entries.push(StepEntryRow {
                format: recorded.entry.format(),
                position: recorded.position,
                at: recorded.at,
                frame: recorded.entry.frame.0,
                execution: recorded.entry.execution,
                kind: recorded.entry.fact.kind().into(),
                body: serde_json::to_string(&recorded.entry.fact)?,
            });
        }
        let sizes = entries.iter().map(|entry| entry.body.len());
        if sizes.chain(files.chunks.iter().map(|chunk| chunk.compressed.len())).sum::<usize>() > MAX_STEP_BYTES {
            return Ok(None);
        }
        let changes = files.changes.iter().zip(0..).map(|(change, ordinal)| StepChangeRow {
            position: files.position,
            ordinal,
            path: change.path.as_os_str().as_encoded_bytes().to_vec(),
            node: FileNodeColumns::of(change.node.as_ref()),
        });
        Ok(Some(Self {
            id: append.id,
            thread: append.claim.thread,
            epoch: append.claim.epoch,
            after: append.after,
            due: due_column(append.due).map(str::to_owned),
            wake_at: append.wake_at,
            release: append.release,
            entries,
            executions,
            usage: UsageLogRow::of_entries(append.entries),
            chunks: files.chunks.to_vec(),
            changes: changes.collect(),
        }))
    }
}

/// The rows that a group of commits has for one table, each with the number of its commit.
struct NumberedRows<'a, R> {
    numbers: Vec<i64>,
    rows: Vec<&'a R>,
}

impl<'a, R> NumberedRows<'a, R> {
    fn of(group: &'a [StepRows], rows_of: impl Fn(&'a StepRows) -> &'a [R]) -> Self {
        let numbered =
            group.iter().zip(1..).flat_map(|(step, number)| rows_of(step).iter().map(move |row| (number, row)));
        let (numbers, rows) = numbered.unzip();
        Self { numbers, rows }
    }

    fn column<T>(&self, value: impl Fn(&'a R) -> T) -> Vec<T> {
        self.rows.iter().copied().map(value).collect()
    }
}

pub(super) fn build_step_statement(group: &[StepRows]) -> BoundQuery<'static, Postgres> {
    let steps = NumberedRows::of(group, std::slice::from_ref);
    let entries = NumberedRows::of(group, |step| &step.entries);
    let executions = NumberedRows::of(group, |step| &step.executions);
    let usage = NumberedRows::of(group, |step| &step.usage);
    let chunks = NumberedRows::of(group, |step| &step.chunks);
    let changes = NumberedRows::of(group, |step| &step.changes);
    let has_files = !changes.rows.is_empty() || !chunks.rows.is_empty();
    let statement = sqlx::query(if has_files { WITH_FILES } else { WITHOUT_FILES })
        .bind(Timestamp::now().0)
        .bind(steps.column(|step| step.thread.0))
        .bind(steps.column(|step| step.epoch))
        .bind(steps.column(|step| step.after.0))
        .bind(steps.column(|step| step.after.plus(step.entries.len()).0))
        .bind(steps.column(|step| step.due.as_deref()))
        .bind(steps.column(|step| step.wake_at.map(|time| time.0)))
        .bind(steps.column(|step| step.id.0))
        .bind(steps.column(|step| step.release))
        .bind(&entries.numbers)
        .bind(entries.column(|entry| entry.format))
        .bind(entries.column(|entry| entry.position.0))
        .bind(entries.column(|entry| entry.at.0))
        .bind(entries.column(|entry| entry.frame))
        .bind(entries.column(|entry| entry.execution.as_ref().map(|id| id.0.as_bytes().as_slice())))
        .bind(entries.column(|entry| entry.kind))
        .bind(entries.column(|entry| entry.body.as_str()))
        .bind(&executions.numbers)
        .bind(executions.column(|update| update.execution.0.as_bytes().as_slice()))
        .bind(executions.column(|update| update.updated_at.0))
        .bind(executions.column(|update| update.status.map(ExecutionStatus::as_str)))
        .bind(executions.column(|update| update.changed_at.map(|position| position.0)));
    let statement = (0..UsageCounts::EXECUTION_COLUMNS)
        .fold(statement, |statement, index| statement.bind(executions.column(|update| update.usage.0[index])))
        .bind(&usage.numbers)
        .bind(usage.column(|row| row.execution.0.as_bytes().as_slice()))
        .bind(usage.column(|row| row.day.0))
        .bind(usage.column(|row| row.model.as_deref()));
    let statement = (0..UsageCounts::COLUMNS)
        .fold(statement, |statement, index| statement.bind(usage.column(|row| row.counts.0[index])));
    if !has_files {
        return statement.bind(steps.column(StepRows::stored_bytes));
    }
    statement
        .bind(&chunks.numbers)
        .bind(chunks.column(|chunk| chunk.id.0.as_slice()))
        .bind(chunks.column(|chunk| chunk.compressed.as_slice()))
        .bind(&changes.numbers)
        .bind(changes.column(|change| change.position.0))
        .bind(changes.column(|change| change.ordinal))
        .bind(changes.column(|change| change.path.as_slice()))
        .bind(changes.column(|change| change.node.kind))
        .bind(changes.column(|change| i64::from(change.node.mode)))
        .bind(changes.column(|change| change.node.modified))
        .bind(changes.column(|change| change.node.size))
        .bind(changes.column(|change| change.node.data.as_slice()))
        .bind(steps.column(StepRows::stored_bytes))
}
