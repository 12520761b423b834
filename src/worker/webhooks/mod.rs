//! Webhooks. A pause or an end is put in the outbox by the commit that records it, and any node that knows the
//! destination sends it from there, at least once.
//!
//! Each destination has its own room for attempts, and no attempt holds a connection to the database, so a slow one
//! holds up nothing else.

mod destination;
mod payload;

use std::sync::Arc;
use std::time::Duration;

pub use destination::{Destination, Secrets};
use reqwest::{Client, StatusCode};
use tokio::sync::{Notify, OnceCell, OwnedSemaphorePermit, Semaphore};
use tracing::{debug, error, warn};
use uuid::Uuid;

use self::destination::Refusal;
use super::Node;
use crate::core::journal::Recorded;
use crate::db::{Address, Attempt, Claim, Conn, DbError, Hold, NewDelivery, Verdict, patiently};

/// For each destination, on each node.
const ATTEMPTS_AT_ONCE: usize = 8;
/// How soon a retry, or another node's delivery, is noticed.
const POLL: Duration = Duration::from_secs(1);
/// An outcome that is not recorded by then is lost, and the delivery is sent again.
const RECORD_PATIENCE: Duration = Duration::from_secs(5);
const PRUNE: Duration = Duration::from_secs(600);
const KEPT: Duration = Duration::from_secs(7 * 24 * 3600);
/// For the deliveries to a destination that no node knows any more.
const KEPT_UNTRIED: Duration = Duration::from_secs(30 * 24 * 3600);
const DISABLED: &str = "the destination has answered HTTP 410, and is disabled";

pub struct Outbox {
    lanes: Vec<Arc<Lane>>,
    wake: Arc<Notify>,
}

/// A destination, and this node's way to it.
pub struct Lane {
    pub destination: Destination,
    digest: String,
    client: OnceCell<Client>,
    room: Arc<Semaphore>,
}

impl Lane {
    pub fn address(&self) -> Address<'_> {
        (&self.destination.name, &self.digest)
    }
}

impl Outbox {
    pub fn new(destinations: Vec<Destination>) -> Self {
        let lane = |destination: Destination| {
            let digest = blake3::hash(destination.url.as_str().as_bytes()).to_hex().to_string();
            let room = Arc::new(Semaphore::new(ATTEMPTS_AT_ONCE));
            Arc::new(Lane { destination, digest, client: OnceCell::new(), room })
        };
        Self { lanes: destinations.into_iter().map(lane).collect(), wake: Arc::default() }
    }

    pub fn lanes(&self) -> impl Iterator<Item = &Lane> {
        self.lanes.iter().map(Arc::as_ref)
    }

    /// After a commit that made deliveries due.
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    /// Within the transaction that appends the entries. Gives whether any made a delivery.
    pub(super) async fn fill(&self, conn: &mut Conn<'_>, claim: &Claim, entries: &[Recorded]) -> Result<bool, DbError> {
        if self.lanes.is_empty() {
            return Ok(false);
        }
        let mut any = false;
        for recorded in entries {
            let Some((event, execution)) = payload::event_of(&recorded.entry.fact).zip(recorded.entry.execution) else {
                continue;
            };
            let Some(subject) = conn.subject(execution).await? else { continue };
            let mut body = None;
            for lane in &self.lanes {
                if lane.destination.wants(event, &subject.agent, subject.webhook.as_deref()) {
                    let body = body.get_or_insert_with(|| payload::render(event, recorded, claim, &subject));
                    let id = &format!("msg_{}", Uuid::now_v7().simple());
                    let destination = &lane.destination.name;
                    let new = NewDelivery { id, destination, thread: claim.thread, execution, event, body };
                    conn.add_delivery(new).await?;
                    any = true;
                }
            }
        }
        Ok(any)
    }
}

pub(super) fn schedule(node: &Arc<Node>) {
    if !node.outbox.lanes.is_empty() {
        node.every_or_when(POLL, node.outbox.wake.clone(), "send webhooks", send_due);
    }
    node.every(PRUNE, "remove old webhook deliveries", prune);
}

async fn send_due(node: Arc<Node>) -> Result<(), DbError> {
    for lane in &node.outbox.lanes {
        let name = lane.destination.name.as_str();
        let room = lane.room.available_permits();
        if room == 0 || node.leaving.is_cancelled() {
            continue;
        }
        let mut reader = node.db.read().await?;
        if !reader.conn().has_due_delivery(name).await? {
            continue;
        }
        let hold = reader.conn().hold(lane.address()).await?;
        drop(reader);
        if matches!(hold, Some(Hold::Until(_))) {
            continue;
        }
        let mut transaction = node.db.begin().await?;
        if hold.is_some() {
            // They are kept as failures, for the operator to redeliver.
            let count = transaction.conn().fail_due_deliveries(name, DISABLED).await?;
            transaction.commit().await?;
            warn!(destination = name, count, "webhooks not sent: {DISABLED}");
            continue;
        }
        let lease = lane.destination.timeout + node.lease;
        let attempts = transaction.conn().claim_deliveries(name, room as i64, lease).await?;
        transaction.commit().await?;
        // Only this chore takes permits, so there is one for each.
        let permits = std::iter::from_fn(|| lane.room.clone().try_acquire_owned().ok());
        for (attempt, permit) in attempts.into_iter().zip(permits) {
            node.drivers.spawn(deliver(node.clone(), lane.clone(), attempt, permit));
        }
    }
    Ok(())
}

async fn deliver(node: Arc<Node>, lane: Arc<Lane>, attempt: Attempt, permit: OwnedSemaphorePermit) {
    let posted = lane.destination.post(&lane.client, &attempt.id, &attempt.body);
    let answer = node.stop_drivers.run_until_cancelled(posted).await;
    let (verdict, hold) = match &answer {
        None => (Verdict::Abandoned, None),
        Some(Ok(())) => (Verdict::Delivered, None),
        Some(Err(refusal)) => judge(&lane.destination, &attempt, refusal),
    };
    report(&node, &lane.destination.name, &attempt, &verdict);
    let record = patiently(|| async {
        let mut transaction = node.db.begin().await?;
        if let Some(length) = hold {
            transaction.conn().put_hold(lane.address(), length).await?;
        }
        transaction.conn().conclude(&attempt, &verdict).await?;
        transaction.commit().await
    });
    if !matches!(tokio::time::timeout(RECORD_PATIENCE, record).await, Ok(Ok(()))) {
        warn!(webhook_id = attempt.id, "cannot record a webhook's outcome; it will be sent again");
    }
    drop(permit);
    node.outbox.wake();
}

/// What becomes of the delivery, and any hold on the whole destination, with its length.
fn judge<'a>(to: &Destination, attempt: &Attempt, refusal: &'a Refusal) -> (Verdict<'a>, Option<Option<Duration>>) {
    let hold = match refusal.status {
        Some(StatusCode::GONE) => return (Verdict::Failed(DISABLED), Some(None)),
        Some(StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) => refusal.retry_after.map(Some),
        _ => None,
    };
    let wait = to.wait(attempt.number, refusal.retry_after);
    (wait.map_or(Verdict::Failed(&refusal.reason), |wait| Verdict::Retry(&refusal.reason, wait)), hold)
}

fn report(node: &Node, destination: &str, attempt: &Attempt, verdict: &Verdict<'_>) {
    let webhook_id = attempt.id.as_str();
    let attempt = attempt.number;
    let result = match *verdict {
        Verdict::Delivered => {
            debug!(destination, webhook_id, attempt, "webhook delivered");
            "delivered"
        }
        Verdict::Retry(error, wait) => {
            warn!(destination, webhook_id, attempt, error, "webhook failed; will try again in {} s", wait.as_secs());
            "retried"
        }
        Verdict::Failed(error) => {
            error!(destination, webhook_id, attempt, error, "webhook given up");
            "failed"
        }
        Verdict::Abandoned => return,
    };
    node.telemetry.metrics.count_webhook(destination, result);
}

async fn prune(node: Arc<Node>) -> Result<(), DbError> {
    if !node.trusts_ages().await? {
        return Ok(());
    }
    loop {
        let mut transaction = node.db.begin().await?;
        if transaction.conn().prune_deliveries(KEPT, KEPT_UNTRIED).await? == 0 {
            return Ok(());
        }
        transaction.commit().await?;
    }
}
