//! Appends to a thread's journal, and reads it.

use std::sync::Arc;

use super::columns::decode_fact;
use super::connection::DbConnection;
use super::error::DbError;
use super::leases::ThreadClaim;
use super::rows::DbRow;
use super::sql::{SqlParam, params, sql};
use super::stored_bytes::entry_bytes;
use super::threads::ThreadKey;
use crate::core::journal::{ExecutionRequest, JournalEntry, JournalFact, JournalFactKind, JournalRange, RecordedEntry};
use crate::core::machine::DueWork;
use crate::core::protocol::{FrameId, JournalPosition, Timestamp};

/// Identifies one commit of a lease holder, through all its attempts. The thread's row keeps the id of the last commit,
/// so a retry can tell that an earlier attempt took effect and only its answer was lost.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CommitId(pub(super) i64);

impl CommitId {
    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().as_u64_pair().1.cast_signed())
    }
}

/// What the lease holder writes to the journal and to the thread's row in one commit.
#[derive(Clone, Copy)]
pub struct LeaseHolderAppend<'a> {
    pub id: CommitId,
    pub claim: &'a ThreadClaim,
    /// The head that the entries follow.
    pub after: JournalPosition,
    pub entries: &'a [RecordedEntry],
    /// Who has work to do on the thread after these entries.
    pub due: &'a DueWork,
    /// When the thread becomes due even if nobody appends to it.
    pub wake_at: Option<Timestamp>,
    /// Whether to give up the lease.
    pub release: bool,
}

/// The result of [`DbConnection::append_as_lease_holder`]. Only `Appended` has written anything.
///
/// Commit the transaction before acting on any outcome. On SQLite, the outcome may rest on the writes of another
/// transaction in the same commit group, which are not durable until then.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum AppendOutcome {
    /// The entries are in the transaction, and the thread is locked. The rest of the commit can follow.
    Appended,
    /// An earlier attempt with the same [`CommitId`] took effect. The rest of the commit must not be written again.
    AlreadyCommitted,
    /// The lease is still held, but someone else appended first.
    LostRace,
    /// The lease was given up or taken over, or the thread was deleted.
    LeaseLost,
}

macro_rules! select_entries {
    () => {
        "SELECT position, at, execution, frame, format, body FROM holdfast_journal "
    };
}

fn read_entry(row: &DbRow) -> Result<RecordedEntry, DbError> {
    let fact = decode_fact(row.get(4)?, row.get(5)?)?;
    let entry = JournalEntry { execution: row.optional_execution_id(2)?, frame: FrameId(row.get(3)?), fact };
    Ok(RecordedEntry { position: JournalPosition(row.get(0)?), at: Timestamp(row.get(1)?), entry })
}

/// The bodies of entries, as they are stored.
struct EntryBodies(Vec<String>);

impl EntryBodies {
    fn of(entries: &[RecordedEntry]) -> Result<Self, DbError> {
        let bodies = entries.iter().map(|recorded| serde_json::to_string(&recorded.entry.fact));
        Ok(Self(bodies.collect::<Result<_, _>>()?))
    }

    fn stored_bytes(&self) -> i64 {
        self.0.iter().map(String::as_str).map(entry_bytes).sum()
    }
}

/// Returns the value of a thread's `due` column.
pub(super) fn due_column(due: &DueWork) -> Option<&str> {
    match due {
        DueWork::Nothing => None,
        DueWork::ForAnyNode => Some(""),
        DueWork::ForAgent(name) => Some(name),
    }
}

impl DbConnection<'_> {
    /// Appends the entries if the lease is still held and the journal's head is still `append.after`.
    ///
    /// After an error, it is safe to repeat the same append in a new transaction. If the earlier attempt is still under
    /// way on the server, the repeat waits for that attempt's lock on the thread's row.
    pub async fn append_as_lease_holder(&mut self, append: LeaseHolderAppend<'_>) -> Result<AppendOutcome, DbError> {
        let LeaseHolderAppend { id, claim, after, entries, due, wake_at, release } = append;
        // A commit that keeps the lease does not name its columns, since SQLite rewrites the index of any that is named.
        let update = if release {
            sql!(
                "UPDATE holdfast_threads
                 SET head = $4, due = $5, wake_at = $6, updated_at = $7, last_commit = $8,
                    stored_bytes = stored_bytes + $9, lease_node = NULL, lease_until = " NOW "
                 WHERE key = $1 AND lease_epoch = $2 AND lease_node IS NOT NULL AND head = $3"
            )
        } else {
            sql!(
                "UPDATE holdfast_threads SET head = $4, due = $5, wake_at = $6, updated_at = $7, last_commit = $8,
                    stored_bytes = stored_bytes + $9
                 WHERE key = $1 AND lease_epoch = $2 AND lease_node IS NOT NULL AND head = $3"
            )
        };
        let head = after.plus(entries.len());
        let wake_at = wake_at.map(|time| time.0);
        let now = Timestamp::now();
        let bodies = EntryBodies::of(entries)?;
        let bytes = bodies.stored_bytes();
        let values =
            params![claim.thread.0, claim.epoch, after.0, head.0, due_column(due), wake_at, now.0, id.0, bytes];
        if self.execute(update, values).await? == 0 {
            return self.explain_rejected_append(id, claim, after).await;
        }
        self.insert_entries(claim.thread, entries, &bodies).await?;
        Ok(AppendOutcome::Appended)
    }

    async fn explain_rejected_append(
        &mut self,
        id: CommitId,
        claim: &ThreadClaim,
        after: JournalPosition,
    ) -> Result<AppendOutcome, DbError> {
        let select = sql!("SELECT last_commit, lease_epoch, lease_node, head FROM holdfast_threads WHERE key = $1");
        let read_row = |row: &DbRow| {
            let last_commit = row.get::<Option<i64>>(0)?.map(CommitId);
            let is_held = row.get::<i64>(1)? == claim.epoch && row.get::<Option<&str>>(2)?.is_some();
            let head = JournalPosition(row.get(3)?);
            Ok(if last_commit == Some(id) {
                AppendOutcome::AlreadyCommitted
            } else if is_held && head > after {
                AppendOutcome::LostRace
            } else {
                // This includes a journal that has become shorter, because a replica that lagged has taken over. What
                // was done since the replica's last entry is as unknown as after a crash.
                AppendOutcome::LeaseLost
            })
        };
        let outcome = self.fetch_optional(select, params![claim.thread.0], read_row).await?;
        Ok(outcome.unwrap_or(AppendOutcome::LeaseLost))
    }

    /// Appends entries without the lease. The caller must have locked the thread.
    ///
    /// The thread becomes due for the agent that `due` names, unless it is due already. Work for any node always applies.
    pub async fn append(&mut self, thread: ThreadKey, entries: &[RecordedEntry], due: &DueWork) -> Result<(), DbError> {
        let Some(last) = entries.last() else { return Ok(()) };
        let update = sql!(
            "UPDATE holdfast_threads
             SET head = $2, updated_at = $3, due = CASE WHEN $4 = '' THEN '' ELSE COALESCE(due, $4) END,
                stored_bytes = stored_bytes + $5, is_growing = 1,
                lease_until = CASE WHEN due IS NULL AND lease_node IS NULL THEN " NOW " ELSE lease_until END
             WHERE key = $1"
        );
        let bodies = EntryBodies::of(entries)?;
        self.execute(update, params![thread.0, last.position.0, last.at.0, due_column(due), bodies.stored_bytes()])
            .await?;
        self.insert_entries(thread, entries, &bodies).await
    }

    async fn insert_entries(
        &mut self,
        thread: ThreadKey,
        entries: &[RecordedEntry],
        bodies: &EntryBodies,
    ) -> Result<(), DbError> {
        let mut rows = Vec::new();
        for (RecordedEntry { position, at, entry }, body) in entries.iter().zip(&bodies.0) {
            rows.push([
                thread.0.into(),
                position.0.into(),
                at.0.into(),
                entry.format().into(),
                entry.frame.0.into(),
                entry.execution.as_ref().into(),
                <&str>::from(entry.fact.kind()).into(),
                body.as_str().into(),
            ]);
        }
        let into = "holdfast_journal (thread, position, at, format, frame, execution, kind, body)";
        self.insert_rows(into, &rows, "").await?;
        self.project_entries(thread, entries).await
    }

    /// Returns the entries that follow a position, in order.
    pub async fn entries(
        &mut self,
        thread: ThreadKey,
        after: JournalPosition,
        limit: i64,
    ) -> Result<Vec<RecordedEntry>, DbError> {
        let select = sql!((select_entries!) "WHERE thread = $1 AND position > $2 ORDER BY position LIMIT $3");
        self.fetch_all(select, params![thread.0, after.0, limit], read_entry).await
    }

    /// Returns the entries of the given kinds within the range, in order.
    pub async fn entries_of_kinds(
        &mut self,
        thread: ThreadKey,
        kinds: &[JournalFactKind],
        range: JournalRange,
        limit: i64,
    ) -> Result<Vec<RecordedEntry>, DbError> {
        let select = sql!((select_entries!)
            "WHERE thread = $1 AND position > $2 AND position <= $3 AND kind IN " (TEXTS "$4")
            " ORDER BY position LIMIT $5");
        let kinds = SqlParam::list(kinds.iter().map(<&str>::from));
        self.fetch_all(select, params![thread.0, range.after.0, range.until.0, kinds, limit], read_entry).await
    }

    /// Returns when the entry at a position was written, even if the entry cannot be read.
    pub async fn entry_time(
        &mut self,
        thread: ThreadKey,
        position: JournalPosition,
    ) -> Result<Option<Timestamp>, DbError> {
        let select = sql!("SELECT at FROM holdfast_journal WHERE thread = $1 AND position = $2");
        self.fetch_optional(select, params![thread.0, position.0], |row| row.get(0).map(Timestamp)).await
    }

    /// Returns the entry at a position.
    pub async fn entry(
        &mut self,
        thread: ThreadKey,
        position: JournalPosition,
    ) -> Result<Option<RecordedEntry>, DbError> {
        let select = sql!((select_entries!) "WHERE thread = $1 AND position = $2");
        self.fetch_optional(select, params![thread.0, position.0], read_entry).await
    }

    /// Returns the request that started an execution, given the position at which it was recorded.
    pub async fn execution_request(
        &mut self,
        thread: ThreadKey,
        requested_at: JournalPosition,
    ) -> Result<Option<Arc<ExecutionRequest>>, DbError> {
        Ok(match self.entry(thread, requested_at).await?.map(|recorded| recorded.entry.fact) {
            Some(JournalFact::Requested(request)) => Some(request),
            _ => None,
        })
    }
}
