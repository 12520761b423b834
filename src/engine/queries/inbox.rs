//! Lists the interrupts that a user may decide, in all threads.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use crate::core::journal::PendingInterrupt;
use crate::core::protocol::{AssistantReply, InboxInterrupt, Owner, Page, PageRequest, RequestError, Timestamp};
use crate::db::{Db, DbConnection, DbError, InboxPlace, PauseRow};

/// Reads each user's inbox.
pub struct InboxQueries {
    pub(super) db: Arc<Db>,
}

/// Names the last interrupt of a page.
#[derive(Default)]
struct InboxCursor {
    place: InboxPlace,
    /// An index would move when someone decides an earlier interrupt of the same pause.
    interrupt_id: String,
}

impl InboxCursor {
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '.');
        let place =
            InboxPlace { paused_at: Timestamp(parts.next()?.parse().ok()?), thread: parts.next()?.parse().ok()? };
        Some(Self { place, interrupt_id: parts.next()?.to_owned() })
    }

    /// Returns the calls that come after the cursor, of the pause at `place`.
    fn later_calls<'a>(&self, place: InboxPlace, pause: &'a PauseRow) -> &'a [PendingInterrupt] {
        let last_listed = pause.pending.iter().position(|call| place == self.place && call.id == self.interrupt_id);
        &pause.pending[last_listed.map_or(0, |index| index + 1)..]
    }
}

impl fmt::Display for InboxCursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}.{}", self.place.paused_at.0, self.place.thread, self.interrupt_id)
    }
}

impl InboxQueries {
    /// Lists the oldest pause first, and the interrupts of one pause in their order.
    pub async fn list(&self, user: &Owner, paging: &PageRequest) -> Result<Page<InboxInterrupt>, RequestError> {
        let cursor = paging.cursor(InboxCursor::parse)?.unwrap_or_default();
        // One more than a page shows whether there is another page.
        let wanted = paging.limit()? as usize + 1;
        let mut reader = self.db.read().await?;
        let mut conn = reader.conn();
        let mut found = Vec::new();
        let mut from = cursor.place;
        while found.len() < wanted {
            let missing = wanted - found.len();
            let rows = conn.inbox(user, from, missing as i64).await?;
            let Some(last) = rows.last() else { break };
            from = InboxPlace { thread: last.place.thread + 1, ..last.place };
            let ids: Vec<_> = rows.iter().map(|row| row.execution).collect();
            let pauses = conn.pauses(&ids).await?;
            let mut pauses: HashMap<_, _> = pauses.into_iter().map(|pause| (pause.execution, pause)).collect();
            for row in &rows {
                let Some(pause) = pauses.remove(&row.execution) else { continue };
                for call in cursor.later_calls(row.place, &pause) {
                    if found.len() < wanted && call.is_for(user, &pause.owner) {
                        let item = describe(&mut conn, &pause, call, row.place.paused_at).await?;
                        found.push((InboxCursor { place: row.place, interrupt_id: call.id.clone() }, item));
                    }
                }
            }
            if rows.len() < missing {
                break;
            }
        }
        paging.page(found)
    }
}

async fn describe(
    conn: &mut DbConnection<'_>,
    pause: &PauseRow,
    call: &PendingInterrupt,
    paused_at: Timestamp,
) -> Result<InboxInterrupt, DbError> {
    let text = match pause.last_reply.as_ref().and_then(|reply| reply.text_before_call(&call.call_id)) {
        Some(text) => Some(text),
        None if call.offer.is_some() => pause.last_reply.as_ref().map(AssistantReply::text),
        None => {
            conn.reply_with_call(pause, &call.call_id).await?.and_then(|reply| reply.text_before_call(&call.call_id))
        }
    };
    Ok(InboxInterrupt {
        interrupt: call.to_interrupt(),
        execution_id: pause.execution,
        thread_id: pause.thread_id.clone(),
        user: (!pause.owner.is_empty()).then(|| pause.owner.clone()),
        agent: pause.agent.clone(),
        agent_message: text.filter(|text| !text.trim().is_empty()),
        paused_at,
    })
}
