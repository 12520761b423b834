//! Appending to a journal and reading it.

use super::executions::execution_id;
use super::sql::{Param, Row, params, sql};
use super::{Claim, Conn, DbError, ThreadKey};
use crate::core::journal::{Entry, FORMAT, Fact, FrameId, Recorded};
use crate::core::protocol::{Position, Timestamp};

/// Names one commit of a lease holder, through all its tries.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CommitId(i64);

impl CommitId {
    pub fn random() -> Self {
        Self(uuid::Uuid::new_v4().as_u64_pair().1.cast_signed())
    }
}

/// What became of a commit that gave an error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CommitOutcome {
    /// It took effect, and only its answer was lost.
    Committed,
    /// Someone else appended first.
    LostRace,
    LeaseLost,
    /// Nothing has changed, so the error stands.
    Failed,
}

/// What the holder of a lease commits at once.
pub struct Append<'a> {
    pub id: CommitId,
    pub claim: &'a Claim,
    /// The head that the entries follow.
    pub after: Position,
    pub entries: &'a [Recorded],
    /// As in the threads table: the agent that can go on, `""` for any, or none.
    pub due: Option<&'a str>,
    /// When it becomes due although nobody has appended.
    pub wake_at: Option<Timestamp>,
    /// Whether to give up the lease.
    pub release: bool,
}

macro_rules! select_entries {
    () => {
        "SELECT position, at, execution, frame, format, body FROM holdfast_journal "
    };
}

pub(super) fn decode(format: i64, body: &str) -> Result<Fact, DbError> {
    match format {
        FORMAT => Ok(serde_json::from_str(body)?),
        _ => Err(DbError::Unreadable(format!("a journal entry has format {format}"))),
    }
}

fn read(row: &Row) -> Result<Recorded, DbError> {
    let fact = decode(row.get(4)?, row.get(5)?)?;
    let execution = row.get::<Option<&[u8]>>(2)?.map(|_| execution_id(row, 2)).transpose()?;
    let entry = Entry { execution, frame: FrameId(row.get(3)?), fact };
    Ok(Recorded { position: Position(row.get(0)?), at: Timestamp(row.get(1)?), entry })
}

impl Conn<'_> {
    /// The transaction fails unless the lease is still held and nobody has appended since.
    pub async fn append_as_holder(&mut self, append: Append<'_>) -> Result<(), DbError> {
        let Append { id, claim, after, entries, due, wake_at, release } = append;
        // As the condition fails the statement, nothing has to wait for its answer. PostgreSQL refuses the cast, and logs
        // those words without the row. SQLite divides by 0, and the head cannot be NULL.
        let update = sql!(
            "UPDATE holdfast_threads
             SET head = $4 / CAST(CASE WHEN lease_epoch = $2 AND head = $3 AND lease_node IS NOT NULL THEN '1'
                                       ELSE 'a Holdfast commit lost a race, which is harmless' END AS BIGINT),
                due = $5, updated_at = $6, last_commit = $9, wake_at = CASE WHEN $8 > 0 THEN $8 END,
                lease_node = CASE WHEN $7 = 0 THEN lease_node END,
                lease_until = CASE WHEN $7 = 0 THEN lease_until ELSE " NOW " END
             WHERE key = $1"
        );
        let head = after.plus(entries.len());
        let now = Timestamp::now();
        let wake_at = wake_at.map_or(0, |at| at.0);
        let values =
            params![claim.thread.0, claim.epoch, after.0, head.0, due, now.0, i64::from(release), wake_at, id.0];
        self.defer(update, values).await?;
        self.insert_entries(claim.thread, entries).await
    }

    /// For the commit `id`, which was to follow `after`. The lock waits for one that is still under way.
    pub async fn outcome_of_commit(
        &mut self,
        id: CommitId,
        claim: &Claim,
        after: Position,
    ) -> Result<CommitOutcome, DbError> {
        let select =
            sql!("SELECT last_commit, lease_epoch, lease_node, head FROM holdfast_threads WHERE key = $1" LOCK);
        let read = |row: &Row| {
            let is_held = row.get::<i64>(1)? == claim.epoch && row.get::<Option<&str>>(2)?.is_some();
            let head = Position(row.get(3)?);
            Ok(match row.get::<Option<i64>>(0)? {
                Some(last) if last == id.0 => CommitOutcome::Committed,
                // With a shorter journal, a replica that lagged has taken over. What was done since is as unknown as
                // after a crash.
                _ if !is_held || head < after => CommitOutcome::LeaseLost,
                _ if head > after => CommitOutcome::LostRace,
                _ => CommitOutcome::Failed,
            })
        };
        Ok(self.one(select, params![claim.thread.0], read).await?.unwrap_or(CommitOutcome::LeaseLost))
    }

    /// For anyone who has locked the thread. Marks it as due for `due`, unless it is due already.
    pub async fn append(&mut self, thread: ThreadKey, entries: &[Recorded], due: Option<&str>) -> Result<(), DbError> {
        let Some(last) = entries.last() else { return Ok(()) };
        let update = sql!(
            "UPDATE holdfast_threads
             SET head = $2, updated_at = $3, due = CASE WHEN $4 = '' THEN '' ELSE COALESCE(due, $4) END,
                lease_until = CASE WHEN due IS NULL AND lease_node IS NULL THEN " NOW " ELSE lease_until END
             WHERE key = $1"
        );
        self.defer(update, params![thread.0, last.position.0, last.at.0, due]).await?;
        self.insert_entries(thread, entries).await
    }

    async fn insert_entries(&mut self, thread: ThreadKey, entries: &[Recorded]) -> Result<(), DbError> {
        let bodies = entries.iter().map(|recorded| serde_json::to_string(&recorded.entry.fact));
        let bodies = bodies.collect::<Result<Vec<_>, _>>()?;
        let mut rows = Vec::new();
        for (Recorded { position, at, entry }, body) in entries.iter().zip(&bodies) {
            let [thread, position, at, format, frame] =
                [thread.0, position.0, at.0, FORMAT, entry.frame.0].map(Param::Int);
            let execution = entry.execution.as_ref().map_or(Param::Bytes(None), Param::from);
            rows.push([thread, position, at, format, frame, execution, entry.fact.kind().into(), body.as_str().into()]);
        }
        let into = "holdfast_journal (thread, position, at, format, frame, execution, kind, body)";
        self.insert(into, rows.into_iter(), "").await?;
        for recorded in entries {
            self.project(recorded).await?;
            self.project_run(thread, recorded).await?;
        }
        Ok(())
    }

    pub async fn entries(&mut self, thread: ThreadKey, after: Position, limit: i64) -> Result<Vec<Recorded>, DbError> {
        let select = sql!((select_entries!) "WHERE thread = $1 AND position > $2 ORDER BY position LIMIT $3");
        self.all(select, params![thread.0, after.0, limit], read).await
    }

    /// Those of the given kinds, after one position and up to another.
    pub async fn entries_of(
        &mut self,
        thread: ThreadKey,
        kinds: &[&str],
        (after, until): (Position, Position),
        limit: i64,
    ) -> Result<Vec<Recorded>, DbError> {
        let select = sql!((select_entries!)
            "WHERE thread = $1 AND position > $2 AND position <= $3 AND kind IN " (TEXTS "$4")
            " ORDER BY position LIMIT $5");
        let kinds = Param::list(kinds.iter().copied());
        self.all(select, params![thread.0, after.0, until.0, kinds, limit], read).await
    }

    pub async fn entry(&mut self, thread: ThreadKey, position: Position) -> Result<Option<Recorded>, DbError> {
        let select = sql!((select_entries!) "WHERE thread = $1 AND position = $2");
        self.one(select, params![thread.0, position.0], read).await
    }
}
