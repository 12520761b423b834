//! The outbox of webhooks.
//!
//! A claim moves a delivery's `due_at` past the end of the attempt, so a delivery whose node dies falls due again by
//! itself. A claim also raises the delivery's epoch, and an attempt's outcome is recorded only if the epoch still
//! matches.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::columns::milliseconds;
use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{params, sql};
use super::threads::ThreadKey;
use crate::core::protocol::{Delivery, DeliveryStatus, ExecutionId, Metadata, Timestamp, Usage, WebhookEvent};

/// What a webhook says about an execution, besides what is in the journal entry.
pub struct WebhookSubject {
    pub agent: String,
    pub metadata: Metadata,
    pub usage: Usage,
    /// The destination that the execution's request named.
    pub webhook: Option<String>,
}

/// A webhook delivery to add to the outbox.
pub struct NewDelivery<'a> {
    pub id: &'a str,
    pub destination: &'a str,
    pub thread: ThreadKey,
    pub execution: ExecutionId,
    pub event: WebhookEvent,
    pub body: &'a str,
}

/// One attempt at a delivery, which this node has claimed.
pub struct DeliveryAttempt {
    key: i64,
    epoch: i64,
    pub id: String,
    /// The first attempt has the number 1.
    pub number: i64,
    pub body: String,
}

/// How a [`DeliveryAttempt`] ended.
pub enum DeliveryOutcome<'a> {
    Delivered,
    /// The attempt failed with this error, and the next attempt is due after this delay.
    Retry(&'a str, Duration),
    /// The attempt failed with this error, and the delivery is given up.
    Failed(&'a str),
    /// The node stopped before the answer came. The destination is not at fault, so the attempt is not counted.
    Abandoned,
}

/// How many of a destination's deliveries have not been delivered.
#[derive(Clone, Copy, Default)]
pub struct UndeliveredCounts {
    pub pending: i64,
    pub failed: i64,
}

/// A stop on all deliveries to a destination.
#[derive(Clone, Copy, PartialEq)]
pub enum WebhookDestinationHold {
    Until(Timestamp),
    /// The destination answered that it is gone, so the hold lasts until it is lifted.
    Gone,
}

macro_rules! select_deliveries {
    () => {
        "SELECT key, id, destination, event, execution, status, attempts, due_at, last_error, created_at, updated_at
         FROM holdfast_deliveries "
    };
}

/// Reads a column that holds the serialized name of an enum variant.
fn read_variant<T: DeserializeOwned>(row: &DbRow, column: usize) -> Result<T, DbError> {
    Ok(serde_json::from_value(row.get::<&str>(column)?.into())?)
}

fn read_delivery(row: &DbRow) -> Result<(i64, Delivery), DbError> {
    let delivery = Delivery {
        id: row.get(1)?,
        destination: row.get(2)?,
        event: read_variant(row, 3)?,
        execution_id: row.execution_id(4)?,
        status: read_variant(row, 5)?,
        attempts: row.get(6)?,
        next_attempt_at: row.optional_timestamp(7)?,
        last_error: row.get(8)?,
        created_at: Timestamp(row.get(9)?),
        updated_at: Timestamp(row.get(10)?),
    };
    Ok((row.get(0)?, delivery))
}

// In a comparison, the clock is a subquery. PostgreSQL would otherwise read the clock for each row, and use no index.
impl DbConnection<'_> {
    /// Records the destination that the execution's request named.
    pub async fn set_execution_webhook(&mut self, execution: ExecutionId, destination: &str) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_executions SET webhook = $2 WHERE id = $1");
        self.execute(update, params![&execution, destination]).await?;
        Ok(())
    }

    /// Returns what a webhook says about the execution.
    pub async fn webhook_subject(&mut self, execution: ExecutionId) -> Result<Option<WebhookSubject>, DbError> {
        let select =
            sql!("SELECT agent, metadata, webhook, input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens,
                cost, known_cost_calls, unknown_cost_calls
             FROM holdfast_executions WHERE id = $1");
        let read_row = |row: &DbRow| {
            Ok(WebhookSubject {
                agent: row.get(0)?,
                metadata: serde_json::from_str(row.get(1)?)?,
                webhook: row.get(2)?,
                usage: row.usage(3)?,
            })
        };
        self.fetch_optional(select, params![&execution], read_row).await
    }

    /// Adds a delivery that is due at once.
    pub async fn add_delivery(&mut self, new: NewDelivery<'_>) -> Result<(), DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_deliveries (id, destination, thread, execution, event, body, due_at, created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, $6, " NOW ", " NOW ", " NOW ")"
        );
        let values = params![new.id, new.destination, new.thread.0, &new.execution, new.event.as_str(), new.body];
        self.execute(insert, values).await?;
        Ok(())
    }

    /// Returns whether any delivery to the destination is due.
    pub async fn has_due_delivery(&mut self, destination: &str) -> Result<bool, DbError> {
        let select = sql!(
            "SELECT key FROM holdfast_deliveries WHERE destination = $1 AND due_at <= (SELECT " NOW ")
             ORDER BY due_at LIMIT 1"
        );
        self.exists(select, params![destination]).await
    }

    /// Claims the deliveries that have been due for longest, and keeps other nodes off them for `lease`.
    pub async fn claim_deliveries(
        &mut self,
        destination: &str,
        limit: i64,
        lease: Duration,
    ) -> Result<Vec<DeliveryAttempt>, DbError> {
        let update = sql!(
            "WITH due AS MATERIALIZED (
                SELECT key FROM holdfast_deliveries WHERE destination = $1 AND due_at <= (SELECT " NOW ")
                ORDER BY due_at LIMIT $2" LOCK_OR_SKIP ")
             UPDATE holdfast_deliveries
             SET due_at = " NOW " + $3, updated_at = " NOW ", attempts = attempts + 1, epoch = epoch + 1
             WHERE key IN (SELECT key FROM due) RETURNING key, epoch, id, attempts, body"
        );
        let read_row = |row: &DbRow| {
            Ok(DeliveryAttempt {
                key: row.get(0)?,
                epoch: row.get(1)?,
                id: row.get(2)?,
                number: row.get(3)?,
                body: row.get(4)?,
            })
        };
        self.fetch_all(update, params![destination, limit, milliseconds(lease)], read_row).await
    }

    /// Records the outcome of an attempt. Does nothing if the delivery has been claimed again since.
    pub async fn finish_delivery_attempt(
        &mut self,
        attempt: &DeliveryAttempt,
        outcome: &DeliveryOutcome<'_>,
    ) -> Result<(), DbError> {
        let (status, error, wait) = match *outcome {
            DeliveryOutcome::Delivered => (DeliveryStatus::Delivered, None, Duration::ZERO),
            DeliveryOutcome::Retry(error, wait) => (DeliveryStatus::Pending, Some(error), wait),
            DeliveryOutcome::Failed(error) => (DeliveryStatus::Failed, Some(error), Duration::ZERO),
            DeliveryOutcome::Abandoned => (DeliveryStatus::Pending, Some("the server stopped"), Duration::ZERO),
        };
        let update = sql!(
            "UPDATE holdfast_deliveries
             SET status = $3, last_error = $4, due_at = CASE WHEN $3 = 'pending' THEN " NOW " + $5 END,
                attempts = $6, updated_at = " NOW "
             WHERE key = $1 AND epoch = $2"
        );
        let attempts = attempt.number - i64::from(matches!(outcome, DeliveryOutcome::Abandoned));
        let values = params![attempt.key, attempt.epoch, status.as_str(), error, milliseconds(wait), attempts];
        self.execute(update, values).await?;
        Ok(())
    }

    /// Abandons a batch of due deliveries without sending them, and returns their number.
    pub async fn fail_due_deliveries(&mut self, destination: &str, error: &str) -> Result<u64, DbError> {
        let update = sql!(
            "UPDATE holdfast_deliveries
             SET status = 'failed', last_error = $2, due_at = NULL, epoch = epoch + 1, updated_at = " NOW "
             WHERE key IN (SELECT key FROM holdfast_deliveries WHERE destination = $1 AND due_at <= (SELECT " NOW ")
                           LIMIT 1000" LOCK_OR_SKIP ")"
        );
        self.execute(update, params![destination, error]).await
    }

    /// Returns the destination's hold, if a hold is in force. A hold is stored with a digest of the destination's URL,
    /// so that the hold does not carry over to a new URL.
    pub async fn destination_hold(
        &mut self,
        destination: &str,
        url_digest: &str,
    ) -> Result<Option<WebhookDestinationHold>, DbError> {
        let select = sql!(
            "SELECT ends_at FROM holdfast_webhook_holds
             WHERE destination = $1 AND address = $2 AND (ends_at IS NULL OR ends_at > " NOW ")"
        );
        let read_row = |row: &DbRow| {
            Ok(row.optional_timestamp(0)?.map_or(WebhookDestinationHold::Gone, WebhookDestinationHold::Until))
        };
        self.fetch_optional(select, params![destination, url_digest], read_row).await
    }

    /// Stops deliveries to a destination for `length`, or without a length until the hold is lifted. A new hold never
    /// shortens an existing hold.
    pub async fn put_hold(
        &mut self,
        destination: &str,
        url_digest: &str,
        length: Option<Duration>,
    ) -> Result<(), DbError> {
        let upsert = sql!(
            "INSERT INTO holdfast_webhook_holds (destination, address, ends_at) VALUES ($1, $2, " NOW " + $3)
             ON CONFLICT (destination, address) DO UPDATE SET ends_at = excluded.ends_at
             WHERE excluded.ends_at IS NULL OR excluded.ends_at > holdfast_webhook_holds.ends_at"
        );
        self.execute(upsert, params![destination, url_digest, length.map(milliseconds)]).await?;
        Ok(())
    }

    /// Ends all holds on the destination, whatever their URLs.
    pub async fn lift_hold(&mut self, destination: &str) -> Result<(), DbError> {
        let delete = sql!("DELETE FROM holdfast_webhook_holds WHERE destination = $1");
        self.execute(delete, params![destination]).await?;
        Ok(())
    }

    /// Makes a delivery due now, and resets its count of attempts.
    pub async fn redeliver(&mut self, id: &str) -> Result<(), DbError> {
        let update = sql!(
            "UPDATE holdfast_deliveries
             SET status = 'pending', attempts = 0, epoch = epoch + 1, due_at = " NOW ", updated_at = " NOW " WHERE id = $1"
        );
        self.execute(update, params![id]).await?;
        Ok(())
    }

    /// Does what [`Self::redeliver`] does for all of the destination's failed deliveries, and returns their number.
    pub async fn redeliver_failed(&mut self, destination: &str) -> Result<u64, DbError> {
        let update = sql!(
            "UPDATE holdfast_deliveries
             SET status = 'pending', attempts = 0, epoch = epoch + 1, due_at = " NOW ", updated_at = " NOW "
             WHERE destination = $1 AND status <> 'delivered' AND status = 'failed'"
        );
        self.execute(update, params![destination]).await
    }

    /// Returns the delivery with this id.
    pub async fn delivery(&mut self, id: &str) -> Result<Option<Delivery>, DbError> {
        let select = sql!((select_deliveries!) "WHERE id = $1");
        let found = self.fetch_optional(select, params![id], read_delivery).await?;
        Ok(found.map(|(_, delivery)| delivery))
    }

    /// Returns a page of deliveries, newest first. Each comes with its key, which serves as `before` for the next page.
    pub async fn deliveries(
        &mut self,
        destination: Option<&str>,
        status: Option<DeliveryStatus>,
        before: i64,
        limit: i64,
    ) -> Result<Vec<(i64, Delivery)>, DbError> {
        let select = sql!((select_deliveries!)
            "WHERE destination = COALESCE($1, destination) AND status = COALESCE($2, status) AND key < $3
             ORDER BY key DESC LIMIT $4");
        let status = status.map(DeliveryStatus::as_str);
        self.fetch_all(select, params![destination, status, before, limit], read_delivery).await
    }

    /// Returns how many of the destination's deliveries are pending, and how many have failed.
    pub async fn count_undelivered(&mut self, destination: &str) -> Result<UndeliveredCounts, DbError> {
        let select = sql!(
            "SELECT count(*) FILTER (WHERE status = 'pending'), count(*) FILTER (WHERE status = 'failed')
             FROM holdfast_deliveries WHERE destination = $1 AND status <> 'delivered'"
        );
        let read_row = |row: &DbRow| Ok(UndeliveredCounts { pending: row.get(0)?, failed: row.get(1)? });
        Ok(self.fetch_optional(select, params![destination], read_row).await?.unwrap_or_default())
    }

    /// Removes a batch of the deliveries that finished `keep_finished` ago, or that no node has tried for
    /// `keep_untried`. Returns their number.
    pub async fn prune_deliveries(&mut self, keep_finished: Duration, keep_untried: Duration) -> Result<u64, DbError> {
        let delete = sql!(
            "DELETE FROM holdfast_deliveries WHERE key IN (
                SELECT key FROM holdfast_deliveries
                WHERE updated_at < (SELECT " NOW " - $1) AND (due_at IS NULL OR due_at < " NOW " - $2)
                LIMIT 1000" LOCK_OR_SKIP ")"
        );
        self.execute(delete, params![milliseconds(keep_finished), milliseconds(keep_untried)]).await
    }
}
