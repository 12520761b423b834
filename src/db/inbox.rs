//! The rows that say who may decide on each paused execution, so that a user's pauses are found without reading any other.
//!
//! A row only points at a pause. The journal's entry says which of its interrupts are for whom.

use std::collections::BTreeSet;

use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{DialectSql, SqlParam, params, sql};
use super::threads::ThreadKey;
use crate::core::journal::{ExecutionOutcome, JournalFact, PendingInterrupt, RecordedEntry};
use crate::core::protocol::{ExecutionId, Owner, Tenant, Timestamp};

/// The place of a pause in an inbox. A thread has at most one pause.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct InboxPlace {
    pub paused_at: Timestamp,
    /// The thread's key.
    pub thread: i64,
}

/// A pause in which a user may have something to decide.
pub struct InboxRow {
    pub place: InboxPlace,
    pub execution: ExecutionId,
}

/// Completes a query for the oldest rows of the decider in `wanted.value`. Nobody reviews their own execution.
macro_rules! oldest_of_decider {
    () => {
        " FROM holdfast_inbox
         WHERE decider = wanted.value AND (paused_at, thread) >= ($4, $5) AND (decider = $2 OR owner <> $3)
         ORDER BY paused_at, thread "
    };
}

/// Reads no more than a page of rows for each decider, however many wait. SQLite has no `LATERAL`.
///
/// PostgreSQL expects every decider to have few rows, and would read and sort them all. With the limit hidden in a
/// subquery, it follows the index instead.
const SELECT_INBOX: DialectSql = DialectSql {
    sqlite: concat!(
        "SELECT DISTINCT i.paused_at, i.thread, i.execution
         FROM json_each($1) wanted CROSS JOIN holdfast_inbox i ON i.rowid IN (SELECT rowid",
        oldest_of_decider!(),
        "LIMIT $6) ORDER BY 1, 2 LIMIT $6"
    ),
    postgres: concat!(
        "SELECT DISTINCT i.paused_at, i.thread, i.execution
         FROM unnest(ARRAY(SELECT json_array_elements_text($1::json))) AS wanted (value),
            LATERAL (SELECT paused_at, thread, execution",
        oldest_of_decider!(),
        "LIMIT (SELECT $6)) i ORDER BY 1, 2 LIMIT $6"
    ),
};

/// Names a group's pauses of all tenants, which its members without a tenant review.
fn group_decider(group: &str) -> String {
    format!("group:{group}")
}

/// Names a group's pauses of one tenant, or of the users without a tenant. The digest keeps the index's keys short.
fn tenant_decider(tenant: &Tenant, group: &str) -> String {
    format!("tenant:{:.32}:{group}", blake3::hash(serde_json::json!(tenant).to_string().as_bytes()).to_hex())
}

fn deciders_of_reviewer(user: &Owner) -> Vec<String> {
    let tenant = user.tenant();
    if tenant.is_empty() {
        return user.groups().iter().map(|group| group_decider(group)).collect();
    }
    let of_group = |group: &String| [tenant_decider(&tenant, group), tenant_decider(&Tenant::new(), group)];
    user.groups().iter().flat_map(of_group).collect()
}

/// A paused execution can end only after a cancel, or by a failure.
fn ends_pause(fact: &JournalFact) -> bool {
    matches!(
        fact,
        JournalFact::Decided { .. }
            | JournalFact::CancelRequested {}
            | JournalFact::Ended(ExecutionOutcome::Failed { .. })
    )
}

impl DbConnection<'_> {
    /// Brings the rows up to date with entries that are being appended.
    pub(super) async fn project_inbox(&mut self, thread: ThreadKey, entries: &[RecordedEntry]) -> Result<(), DbError> {
        // A pause that goes on after some of its decisions keeps its place.
        let mut first_paused_at = None;
        for RecordedEntry { at, entry, .. } in entries {
            let Some(execution) = entry.execution else { continue };
            if let JournalFact::Paused { pending, .. } = &entry.fact {
                self.add_to_inbox(execution, pending, first_paused_at.take().unwrap_or(*at)).await?;
            } else if ends_pause(&entry.fact) {
                let delete =
                    sql!("DELETE FROM holdfast_inbox WHERE thread = $1 AND execution = $2 RETURNING paused_at");
                let read_row = |row: &DbRow| row.get(0).map(Timestamp);
                first_paused_at = self.fetch_all(delete, params![thread.0, &execution], read_row).await?.pop();
            }
        }
        Ok(())
    }

    async fn add_to_inbox(
        &mut self,
        execution: ExecutionId,
        pending: &[PendingInterrupt],
        paused_at: Timestamp,
    ) -> Result<(), DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_inbox (thread, execution, decider, owner, paused_at)
             SELECT thread, id, COALESCE($2, 'user:' || owner), owner, $3 FROM holdfast_executions WHERE id = $1
             ON CONFLICT (thread, execution, decider) DO UPDATE SET paused_at = excluded.paused_at"
        );
        // `None` stands for the owner.
        let mut deciders = BTreeSet::new();
        for call in pending {
            for group in &call.reviewers {
                deciders.extend([Some(group_decider(group)), Some(tenant_decider(&call.tenant, group))]);
            }
            if call.reviewers.is_empty() {
                deciders.insert(None);
            }
        }
        for decider in deciders {
            self.execute(insert, params![&execution, decider.as_deref(), paused_at.0]).await?;
        }
        Ok(())
    }

    /// Returns the pauses for the user and for the user's groups, oldest first, beginning at `from`.
    pub async fn inbox(&mut self, user: &Owner, from: InboxPlace, limit: i64) -> Result<Vec<InboxRow>, DbError> {
        let own = format!("user:{}", user.as_str());
        let deciders = SqlParam::list(deciders_of_reviewer(user).into_iter().chain([own.clone()]));
        let read_row = |row: &DbRow| {
            let place = InboxPlace { paused_at: Timestamp(row.get(0)?), thread: row.get(1)? };
            Ok(InboxRow { place, execution: row.execution_id(2)? })
        };
        let values = params![deciders, &*own, user.as_str(), from.paused_at.0, from.thread, limit];
        self.fetch_all(SELECT_INBOX, values, read_row).await
    }
}
