//! Decides what a start does about the unfinished executions of its thread.

use crate::core::journal::{JournalEntry, JournalFact};
use crate::core::machine::DueWork;
use crate::core::protocol::{
    ErrorCode, ExecutionId, ExecutionStatus, JournalPosition, OnBusy, Owner, RequestError, ThreadId,
};
use crate::db::{DbConnection, DbError, ThreadKey, UnfinishedExecutionRow};
use crate::engine::queries::labelled_executions;

/// The most executions of one thread that may be unfinished at once.
const MAX_UNFINISHED: usize = 100;

/// The thread's unfinished executions, oldest first, as a start finds them under its lock.
#[derive(Default)]
pub(super) struct ExecutionsAhead {
    executions: Vec<UnfinishedExecutionRow>,
    /// The entries that ask some of them to stop.
    cancels: Vec<JournalEntry>,
}

impl ExecutionsAhead {
    pub async fn read(conn: &mut DbConnection<'_>, thread: ThreadKey) -> Result<Self, DbError> {
        Ok(Self { executions: conn.unfinished_executions(thread).await?, cancels: Vec::new() })
    }

    pub fn is_empty(&self) -> bool {
        self.executions.is_empty()
    }

    /// Returns the oldest execution that is not being cancelled. One that is being cancelled will end by itself.
    pub fn active(&self) -> Option<ExecutionId> {
        self.executions.iter().find(|execution| !execution.cancelling).map(|execution| execution.id)
    }

    /// Whether the thread is busy only with calls of a client's own tools.
    pub async fn only_wait_for_client(&self, conn: &mut DbConnection<'_>, owner: &Owner) -> Result<bool, DbError> {
        let [only] = &self.executions[..] else { return Ok(false) };
        let pending = conn.execution(owner, only.id).await?.map(|row| row.pending).unwrap_or_default();
        Ok(!pending.is_empty() && pending.iter().all(|call| call.client))
    }

    /// Cancels the first execution if it is at a pause that the client has seen. Returns whether the client would also see
    /// any later pause of the executions ahead.
    pub async fn cancel_seen_pause(
        &mut self,
        conn: &mut DbConnection<'_>,
        owner: &Owner,
        thread: ThreadKey,
        seen_checkpoint: Option<JournalPosition>,
    ) -> Result<bool, DbError> {
        let Some(first) = self.executions.first_mut() else { return Ok(false) };
        let labelled = labelled_executions(conn, thread).await?;
        if let Some(row) = conn.execution(owner, first.id).await?
            && row.execution.status == ExecutionStatus::Interrupted
            && (labelled.contains(&first.id) || seen_checkpoint.is_some_and(|seen| seen >= row.changed_at))
        {
            first.cancelling = true;
            self.cancels.push(JournalEntry::for_main_agent(first.id, JournalFact::CancelRequested {}));
        }
        Ok(self.executions.iter().all(|ahead| ahead.cancelling || labelled.contains(&ahead.id)))
    }

    /// Applies `on_busy`, so that a new execution, which needs the configured `agent`, can follow. Returns the entries
    /// that come before its request, and who has work to do then.
    pub fn make_way(
        mut self,
        on_busy: OnBusy,
        agent: &str,
        thread: &ThreadId,
    ) -> Result<(Vec<JournalEntry>, DueWork), RequestError> {
        match (on_busy, self.active()) {
            (OnBusy::Interrupt, _) => {
                let staying = self.executions.iter().filter(|execution| !execution.cancelling);
                self.cancels.extend(
                    staying
                        .map(|execution| JournalEntry::for_main_agent(execution.id, JournalFact::CancelRequested {})),
                );
            }
            (OnBusy::Reject | OnBusy::Steer | OnBusy::Join, Some(active)) => {
                let detail = format!(
                    "thread {thread} is busy with execution {active}; resume or cancel it, or set on_busy to enqueue, \
                     interrupt or steer"
                );
                return Err(RequestError::new(ErrorCode::ThreadBusy, detail));
            }
            _ if self.executions.len() >= MAX_UNFINISHED => {
                let detail =
                    format!("thread {thread} has {MAX_UNFINISHED} unfinished executions; wait for some to end");
                return Err(RequestError::new(ErrorCode::QueueFull, detail));
            }
            _ => {}
        }
        let due = if self.is_empty() {
            DueWork::ForAgent(agent.to_owned())
        } else if self.cancels.is_empty() {
            DueWork::Nothing
        } else {
            DueWork::ForAnyNode
        };
        Ok((self.cancels, due))
    }
}
