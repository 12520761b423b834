//! Sends each delivery in the outbox at least once, from any node that knows its destination.
//!
//! Each destination has its own limit on attempts at once, and no attempt holds a connection to the database. So a slow
//! destination holds up nothing else.

use std::sync::Arc;
use std::time::Duration;

use reqwest::{Client, StatusCode};
use tokio::sync::{OnceCell, OwnedSemaphorePermit, Semaphore};
use tracing::{debug, error, warn};

use super::post::{WebhookPostFailure, post};
use crate::config::WebhookDestination;
use crate::db::{Db, DbError, DeliveryAttempt, DeliveryOutcome, WebhookDestinationHold, retry_until_available};
use crate::engine::WebhookOutbox;
use crate::task::{PeriodicTask, Shutdown};
use crate::telemetry::Telemetry;

/// This limit is for each destination, on each node.
const MAX_ATTEMPTS_AT_ONCE: usize = 8;
/// How soon a retry, or a delivery that another node added, is noticed.
const POLL_PERIOD: Duration = Duration::from_secs(1);
/// An outcome that is not recorded within this time is lost, and the delivery is sent again.
const RECORD_TIMEOUT: Duration = Duration::from_secs(5);
const DISABLED: &str = "the destination has answered HTTP 410, and is disabled";

pub struct WebhookSender {
    pub db: Arc<Db>,
    pub outbox: Arc<WebhookOutbox>,
    pub telemetry: Arc<Telemetry>,
    pub shutdown: Shutdown,
    /// A claim on a delivery lasts for its destination's time-out, and this much longer.
    pub lease: Duration,
}

/// This node's connection to one destination.
struct DestinationClient {
    destination: WebhookDestination,
    url_digest: String,
    http: OnceCell<Client>,
    permits: Arc<Semaphore>,
}

/// A hold on a destination is stored with a digest of its URL, so that it ends when the operator changes the URL.
pub(super) fn url_digest(destination: &WebhookDestination) -> String {
    blake3::hash(destination.url.as_str().as_bytes()).to_hex().to_string()
}

impl WebhookSender {
    pub fn start(self) {
        let client = |destination: &WebhookDestination| {
            Arc::new(DestinationClient {
                url_digest: url_digest(destination),
                destination: destination.clone(),
                http: OnceCell::new(),
                permits: Arc::new(Semaphore::new(MAX_ATTEMPTS_AT_ONCE)),
            })
        };
        let clients: Arc<[_]> = self.outbox.destinations().iter().map(client).collect();
        if clients.is_empty() {
            return;
        }
        let sender = Arc::new(self);
        let task = PeriodicTask::new("send webhooks", POLL_PERIOD).woken_by(sender.outbox.wake_signal());
        task.spawn(&sender.shutdown, &sender, move |sender| {
            let clients = clients.clone();
            async move {
                for client in clients.iter() {
                    sender.send_due(client).await?;
                }
                Ok::<_, DbError>(())
            }
        });
    }

    async fn send_due(self: &Arc<Self>, client: &Arc<DestinationClient>) -> Result<(), DbError> {
        let name = client.destination.name.as_str();
        let room = client.permits.available_permits();
        if room == 0 || self.shutdown.is_draining() {
            return Ok(());
        }
        let mut reader = self.db.read().await?;
        if !reader.conn().has_due_delivery(name).await? {
            return Ok(());
        }
        let hold = reader.conn().destination_hold(name, &client.url_digest).await?;
        drop(reader);
        if matches!(hold, Some(WebhookDestinationHold::Until(_))) {
            return Ok(());
        }
        let mut transaction = self.db.begin().await?;
        if hold.is_some() {
            // The deliveries are kept as failures, for the operator to send again.
            let count = transaction.conn().fail_due_deliveries(name, DISABLED).await?;
            transaction.commit().await?;
            warn!(destination = name, count, "webhooks not sent: {DISABLED}");
            return Ok(());
        }
        let claim_length = client.destination.timeout + self.lease;
        let attempts = transaction.conn().claim_deliveries(name, room as i64, claim_length).await?;
        transaction.commit().await?;
        // Only this task takes permits, so there is a permit for each attempt.
        let permits = std::iter::from_fn(|| client.permits.clone().try_acquire_owned().ok());
        for (attempt, permit) in attempts.into_iter().zip(permits) {
            self.shutdown.spawn_work(self.clone().deliver(client.clone(), attempt, permit));
        }
        Ok(())
    }

    async fn deliver(
        self: Arc<Self>,
        client: Arc<DestinationClient>,
        attempt: DeliveryAttempt,
        permit: OwnedSemaphorePermit,
    ) {
        let destination = &client.destination;
        let posting = post(destination, &client.http, &attempt.id, &attempt.body);
        let result = self.shutdown.stopping().run_until_cancelled(posting).await;
        let (verdict, hold) = match &result {
            None => (DeliveryOutcome::Abandoned, None),
            Some(Ok(())) => (DeliveryOutcome::Delivered, None),
            Some(Err(failure)) => (verdict_on(failure, destination, &attempt), hold_after(failure)),
        };
        self.report(&destination.name, &attempt, &verdict);
        let record = retry_until_available(|| async {
            let mut transaction = self.db.begin().await?;
            if let Some(hold) = hold {
                transaction.conn().put_hold(&destination.name, &client.url_digest, hold.length()).await?;
            }
            transaction.conn().finish_delivery_attempt(&attempt, &verdict).await?;
            transaction.commit().await
        });
        if !matches!(tokio::time::timeout(RECORD_TIMEOUT, record).await, Ok(Ok(()))) {
            warn!(webhook_id = attempt.id, "cannot record a webhook's outcome; it will be sent again");
        }
        drop(permit);
        self.outbox.wake_sender();
    }

    fn report(&self, destination: &str, attempt: &DeliveryAttempt, verdict: &DeliveryOutcome<'_>) {
        let webhook_id = attempt.id.as_str();
        let attempt = attempt.number;
        let result = match *verdict {
            DeliveryOutcome::Delivered => {
                debug!(destination, webhook_id, attempt, "webhook delivered");
                "delivered"
            }
            DeliveryOutcome::Retry(error, wait) => {
                warn!(
                    destination,
                    webhook_id,
                    attempt,
                    error,
                    "webhook failed; will try again in {} s",
                    wait.as_secs()
                );
                "retried"
            }
            DeliveryOutcome::Failed(error) => {
                error!(destination, webhook_id, attempt, error, "webhook given up");
                "failed"
            }
            DeliveryOutcome::Abandoned => return,
        };
        self.telemetry.metrics.count_webhook(destination, result);
    }
}

/// How long nothing more is sent to a destination.
#[derive(Clone, Copy)]
enum DestinationHoldLength {
    UntilLifted,
    For(Duration),
}

impl DestinationHoldLength {
    fn length(self) -> Option<Duration> {
        match self {
            Self::UntilLifted => None,
            Self::For(length) => Some(length),
        }
    }
}

fn hold_after(failure: &WebhookPostFailure) -> Option<DestinationHoldLength> {
    match failure.status? {
        StatusCode::GONE => Some(DestinationHoldLength::UntilLifted),
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
            failure.retry_after.map(DestinationHoldLength::For)
        }
        _ => None,
    }
}

/// Decides whether a delivery is tried again, and when. Jitter adds up to a fifth to the planned wait.
fn verdict_on<'a>(
    failure: &'a WebhookPostFailure,
    destination: &WebhookDestination,
    attempt: &DeliveryAttempt,
) -> DeliveryOutcome<'a> {
    if failure.status == Some(StatusCode::GONE) {
        return DeliveryOutcome::Failed(DISABLED);
    }
    let planned = usize::try_from(attempt.number - 1).ok().and_then(|index| destination.retries.get(index));
    let Some(planned) = planned else { return DeliveryOutcome::Failed(&failure.reason) };
    let wait = planned.mul_f64(1.0 + fastrand::f64() / 5.0).max(failure.retry_after.unwrap_or_default());
    DeliveryOutcome::Retry(&failure.reason, wait)
}
