//! Keeps an MCP call open while its execution is paused for the user's answer.
//!
//! The call stays with the node that sent it, in a task that needs no lease and no slot. The thread may go on at any node, so
//! the answer and the call's outcome pass through the database. If the holding node dies, the call is lost and never sent
//! again.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::core::protocol::ExecutionId;
use crate::db::{Db, DbError, HeldCallChange, HeldCallRow, ThreadKey, retry_until_available};
use crate::mcp::{HeldCallReport, HeldCallStep, HeldMcpCall};
use crate::task::Shutdown;

/// The most calls that one node keeps open.
const MAX_HELD_CALLS: usize = 256;
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(20);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// The calls that this node holds, and the way to those of other nodes. Clones share the same calls.
#[derive(Clone)]
pub struct HeldCalls {
    db: Arc<Db>,
    lease: Duration,
    room: Arc<Semaphore>,
    shutdown: Shutdown,
}

impl HeldCalls {
    pub fn new(db: Arc<Db>, node_lease: Duration, shutdown: Shutdown) -> Self {
        let lease = node_lease + 2 * MAX_POLL_INTERVAL;
        Self { db, lease, room: Arc::new(Semaphore::new(MAX_HELD_CALLS)), shutdown }
    }

    /// Keeps the call open, and returns the id to [answer](Self::answer) it by. After an error, the call has been cancelled.
    pub async fn hold(&self, call: HeldMcpCall, thread: ThreadKey, execution: ExecutionId) -> Result<Uuid, String> {
        let place = self.room.clone().try_acquire_owned();
        let place = place.map_err(|_| format!("{MAX_HELD_CALLS} calls already wait for their users"))?;
        let id = self.create_row(thread, execution).await.map_err(|_| "the database failed")?;
        let calls = self.clone();
        tokio::spawn(async move {
            let _place = place;
            let relay = calls.relay(call, id, thread, execution);
            if let Some(Err(error)) = calls.shutdown.finished().run_until_cancelled(relay).await {
                tracing::warn!(%error, "an MCP call that waited for its user is lost");
            }
        });
        Ok(id)
    }

    /// Passes the answer to the node that holds the call, and waits for its report. Returns `None` if the call is lost.
    pub async fn answer(&self, id: Uuid, answer: &Value) -> Result<Option<HeldCallReport>, DbError> {
        self.update(id, HeldCallChange::Answer(&answer.to_string())).await?;
        let mut interval = MIN_POLL_INTERVAL;
        let report = loop {
            match self.read(id).await? {
                Some(HeldCallRow { report: None, is_held: true, .. }) => wait(&mut interval).await,
                row => break row.and_then(|row| row.report),
            }
        };
        self.update(id, HeldCallChange::Delete).await?;
        Ok(report.and_then(|report| serde_json::from_str(&report).ok()))
    }

    /// Each question of the call has a row of its own, and the report on one question names the row of the next.
    async fn relay(
        &self,
        mut call: HeldMcpCall,
        mut id: Uuid,
        thread: ThreadKey,
        execution: ExecutionId,
    ) -> Result<(), DbError> {
        loop {
            let (sender, answer) = oneshot::channel();
            let step = tokio::select! {
                step = call.resume(answer) => step,
                watched = self.watch(id, sender) => break watched?,
            };
            match step {
                HeldCallStep::Ended(report) => return self.report(id, &report).await,
                HeldCallStep::AsksAgain(next) => {
                    let next_id = self.create_row(thread, execution).await?;
                    let elicitation = next.elicitation().clone();
                    self.report(id, &HeldCallReport::AsksAgain { elicitation, id: next_id }).await?;
                    call = *next;
                    id = next_id;
                }
            }
        }
        self.update(id, HeldCallChange::Delete).await
    }

    /// Renews the row, and passes on the answer once it is there. Returns when nobody waits for the call any more.
    async fn watch(&self, id: Uuid, sender: oneshot::Sender<Value>) -> Result<(), DbError> {
        let mut sender = Some(sender);
        let mut renewed_at = Instant::now();
        let mut interval = MIN_POLL_INTERVAL;
        while let Some(row) = self.read(id).await? {
            if let Some(answer) = row.answer.and_then(|answer| serde_json::from_str(&answer).ok())
                && let Some(sender) = sender.take()
            {
                // This fails only if the call has just ended.
                let _ = sender.send(answer);
            }
            if renewed_at.elapsed() > self.lease / 4 {
                renewed_at = Instant::now();
                self.update(id, HeldCallChange::Renew(self.lease)).await?;
            }
            wait(&mut interval).await;
        }
        Ok(())
    }

    async fn create_row(&self, thread: ThreadKey, execution: ExecutionId) -> Result<Uuid, DbError> {
        let id = Uuid::new_v4();
        let create = || async move {
            let mut transaction = self.db.begin().await?;
            transaction.conn().create_held_call(id, thread, execution, self.lease).await?;
            transaction.conn().delete_abandoned_held_calls().await?;
            transaction.commit().await
        };
        retry_until_available(create).await.map(|()| id)
    }

    async fn read(&self, id: Uuid) -> Result<Option<HeldCallRow>, DbError> {
        retry_until_available(|| async move { self.db.read().await?.conn().held_call(id).await }).await
    }

    async fn report(&self, id: Uuid, report: &HeldCallReport) -> Result<(), DbError> {
        let report = json!(report).to_string();
        self.update(id, HeldCallChange::Report(&report)).await
    }

    async fn update(&self, id: Uuid, change: HeldCallChange<'_>) -> Result<(), DbError> {
        let update = || async move {
            let mut transaction = self.db.begin().await?;
            transaction.conn().update_held_call(id, change).await?;
            transaction.commit().await
        };
        retry_until_available(update).await
    }
}

/// Sleeps, and makes the next wait longer.
async fn wait(interval: &mut Duration) {
    sleep(*interval).await;
    *interval = (*interval * 3 / 2).min(MAX_POLL_INTERVAL);
}
