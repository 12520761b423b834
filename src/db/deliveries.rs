//! The outbox of webhooks.
//!
//! A claim moves a delivery's `due_at` past the end of the attempt, so that one whose node dies falls due again by
//! itself. It also raises the epoch, which the attempt's outcome must name.

use std::time::Duration;

use serde::de::DeserializeOwned;

use super::executions::execution_id;
use super::leases::milliseconds;
use super::sql::{Row, params, sql};
use super::{Conn, DbError, ThreadKey};
use crate::core::protocol::{Delivery, DeliveryStatus, ExecutionId, Metadata, Timestamp, Usage, WebhookEvent};

/// What a webhook says of an execution, besides what is in the entry.
pub struct Subject {
    pub agent: String,
    pub metadata: Metadata,
    pub usage: Usage,
    /// The destination that its request named.
    pub webhook: Option<String>,
}

pub struct NewDelivery<'a> {
    pub id: &'a str,
    pub destination: &'a str,
    pub thread: ThreadKey,
    pub execution: ExecutionId,
    pub event: WebhookEvent,
    pub body: &'a str,
}

/// A delivery that has been claimed.
pub struct Attempt {
    key: i64,
    epoch: i64,
    pub id: String,
    /// From 1.
    pub number: i64,
    pub body: String,
}

pub enum Verdict<'a> {
    Delivered,
    Retry(&'a str, Duration),
    Failed(&'a str),
    /// The node stopped before the answer came. That is no fault of the destination's, so it is not counted.
    Abandoned,
}

/// A destination's name, and a digest of its URL. A hold does not pass to another URL.
pub type Address<'a> = (&'a str, &'a str);

#[derive(Clone, Copy, PartialEq)]
pub enum Hold {
    Until(Timestamp),
    Gone,
}

macro_rules! select_deliveries {
    () => {
        "SELECT key, id, destination, event, execution, status, attempts, due_at, last_error, created_at, updated_at
         FROM holdfast_deliveries "
    };
}

fn word<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T, DbError> {
    Ok(serde_json::from_value(row.get::<&str>(column)?.into())?)
}

fn read(row: &Row) -> Result<(i64, Delivery), DbError> {
    let delivery = Delivery {
        id: row.get(1)?,
        destination: row.get(2)?,
        event: word(row, 3)?,
        execution_id: execution_id(row, 4)?,
        status: word(row, 5)?,
        attempts: row.get(6)?,
        next_attempt_at: row.get::<Option<i64>>(7)?.map(Timestamp),
        last_error: row.get(8)?,
        created_at: Timestamp(row.get(9)?),
        updated_at: Timestamp(row.get(10)?),
    };
    Ok((row.get(0)?, delivery))
}

// In a comparison, the clock is a subquery. PostgreSQL would otherwise read it for each row, and use no index.
impl Conn<'_> {
    pub async fn name_webhook(&mut self, execution: ExecutionId, destination: &str) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_executions SET webhook = $2 WHERE id = $1");
        self.execute(update, params![&execution, destination]).await.map(drop)
    }

    pub async fn subject(&mut self, execution: ExecutionId) -> Result<Option<Subject>, DbError> {
        let select =
            sql!("SELECT agent, metadata, webhook, input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens
             FROM holdfast_executions WHERE id = $1");
        let read = |row: &Row| {
            Ok(Subject {
                agent: row.get(0)?,
                metadata: serde_json::from_str(row.get(1)?)?,
                webhook: row.get(2)?,
                usage: super::executions::usage(row, 3)?,
            })
        };
        self.one(select, params![&execution], read).await
    }

    pub async fn add_delivery(&mut self, new: NewDelivery<'_>) -> Result<(), DbError> {
        let insert = sql!(
            "INSERT INTO holdfast_deliveries (id, destination, thread, execution, event, body, due_at, created_at, updated_at)
             VALUES ($1, $2, $3, $4, $5, $6, " NOW ", " NOW ", " NOW ")"
        );
        let values = params![new.id, new.destination, new.thread.0, &new.execution, new.event.as_str(), new.body];
        self.execute(insert, values).await.map(drop)
    }

    pub async fn has_due_delivery(&mut self, destination: &str) -> Result<bool, DbError> {
        let select = sql!(
            "SELECT key FROM holdfast_deliveries WHERE destination = $1 AND due_at <= (SELECT " NOW ")
             ORDER BY due_at LIMIT 1"
        );
        Ok(!self.rows(select, params![destination]).await?.is_empty())
    }

    /// Takes those that have been due for longest, and keeps other nodes off them for `lease`.
    pub async fn claim_deliveries(
        &mut self,
        destination: &str,
        limit: i64,
        lease: Duration,
    ) -> Result<Vec<Attempt>, DbError> {
        let update = sql!(
            "WITH due AS MATERIALIZED (
                SELECT key FROM holdfast_deliveries WHERE destination = $1 AND due_at <= (SELECT " NOW ")
                ORDER BY due_at LIMIT $2" LOCK_OR_SKIP ")
             UPDATE holdfast_deliveries
             SET due_at = " NOW " + $3, updated_at = " NOW ", attempts = attempts + 1, epoch = epoch + 1
             WHERE key IN (SELECT key FROM due) RETURNING key, epoch, id, attempts, body"
        );
        let read = |row: &Row| {
            Ok(Attempt {
                key: row.get(0)?,
                epoch: row.get(1)?,
                id: row.get(2)?,
                number: row.get(3)?,
                body: row.get(4)?,
            })
        };
        self.all(update, params![destination, limit, milliseconds(lease)], read).await
    }

    /// Changes nothing where the delivery has been claimed again since.
    pub async fn conclude(&mut self, attempt: &Attempt, verdict: &Verdict<'_>) -> Result<(), DbError> {
        let (status, error, wait) = match *verdict {
            Verdict::Delivered => (DeliveryStatus::Delivered, None, Duration::ZERO),
            Verdict::Retry(error, wait) => (DeliveryStatus::Pending, Some(error), wait),
            Verdict::Failed(error) => (DeliveryStatus::Failed, Some(error), Duration::ZERO),
            Verdict::Abandoned => (DeliveryStatus::Pending, Some("the server stopped"), Duration::ZERO),
        };
        let update = sql!(
            "UPDATE holdfast_deliveries
             SET status = $3, last_error = $4, due_at = CASE WHEN $3 = 'pending' THEN " NOW " + $5 END,
                attempts = $6, updated_at = " NOW "
             WHERE key = $1 AND epoch = $2"
        );
        let attempts = attempt.number - i64::from(matches!(verdict, Verdict::Abandoned));
        let values = params![attempt.key, attempt.epoch, status.as_str(), error, milliseconds(wait), attempts];
        self.execute(update, values).await.map(drop)
    }

    /// Gives up some of those that are due, unsent. Gives how many.
    pub async fn fail_due_deliveries(&mut self, destination: &str, error: &str) -> Result<u64, DbError> {
        let update = sql!(
            "UPDATE holdfast_deliveries
             SET status = 'failed', last_error = $2, due_at = NULL, epoch = epoch + 1, updated_at = " NOW "
             WHERE key IN (SELECT key FROM holdfast_deliveries WHERE destination = $1 AND due_at <= (SELECT " NOW ")
                           LIMIT 1000" LOCK_OR_SKIP ")"
        );
        self.execute(update, params![destination, error]).await
    }

    pub async fn hold(&mut self, (destination, address): Address<'_>) -> Result<Option<Hold>, DbError> {
        let select = sql!(
            "SELECT ends_at FROM holdfast_webhook_holds
             WHERE destination = $1 AND address = $2 AND (ends_at IS NULL OR ends_at > " NOW ")"
        );
        let read = |row: &Row| Ok(row.get::<Option<i64>>(0)?.map_or(Hold::Gone, |end| Hold::Until(Timestamp(end))));
        self.one(select, params![destination, address], read).await
    }

    /// Without a length, until it is lifted. No hold shortens another.
    pub async fn put_hold(&mut self, (name, address): Address<'_>, length: Option<Duration>) -> Result<(), DbError> {
        let upsert = sql!(
            "INSERT INTO holdfast_webhook_holds (destination, address, ends_at) VALUES ($1, $2, " NOW " + NULLIF($3, -1))
             ON CONFLICT (destination, address) DO UPDATE SET ends_at = excluded.ends_at
             WHERE excluded.ends_at IS NULL OR excluded.ends_at > holdfast_webhook_holds.ends_at"
        );
        self.execute(upsert, params![name, address, length.map_or(-1, milliseconds)]).await.map(drop)
    }

    pub async fn lift_hold(&mut self, destination: &str) -> Result<(), DbError> {
        let delete = sql!("DELETE FROM holdfast_webhook_holds WHERE destination = $1");
        self.execute(delete, params![destination]).await.map(drop)
    }

    /// Makes it due now, with all its attempts before it.
    pub async fn redeliver(&mut self, id: &str) -> Result<(), DbError> {
        let update = sql!(
            "UPDATE holdfast_deliveries
             SET status = 'pending', attempts = 0, epoch = epoch + 1, due_at = " NOW ", updated_at = " NOW " WHERE id = $1"
        );
        self.execute(update, params![id]).await.map(drop)
    }

    /// The same for all that were given up. Gives how many.
    pub async fn redeliver_failed(&mut self, destination: &str) -> Result<u64, DbError> {
        let update = sql!(
            "UPDATE holdfast_deliveries
             SET status = 'pending', attempts = 0, epoch = epoch + 1, due_at = " NOW ", updated_at = " NOW "
             WHERE destination = $1 AND status <> 'delivered' AND status = 'failed'"
        );
        self.execute(update, params![destination]).await
    }

    pub async fn delivery(&mut self, id: &str) -> Result<Option<Delivery>, DbError> {
        self.one(sql!((select_deliveries!) "WHERE id = $1"), params![id], |row| Ok(read(row)?.1)).await
    }

    /// Newest first, each after its key.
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
        self.all(select, params![destination, status.map(DeliveryStatus::as_str), before, limit], read).await
    }

    /// How many are pending, and how many have failed.
    pub async fn count_undelivered(&mut self, destination: &str) -> Result<(i64, i64), DbError> {
        let select = sql!(
            "SELECT count(*) FILTER (WHERE status = 'pending'), count(*) FILTER (WHERE status = 'failed')
             FROM holdfast_deliveries WHERE destination = $1 AND status <> 'delivered'"
        );
        Ok(self.one(select, params![destination], |row| Ok((row.get(0)?, row.get(1)?))).await?.unwrap_or_default())
    }

    /// Removes some that have been over for `kept`, or that no node has tried for `untried`. Gives how many.
    pub async fn prune_deliveries(&mut self, kept: Duration, untried: Duration) -> Result<u64, DbError> {
        let delete = sql!(
            "DELETE FROM holdfast_deliveries WHERE key IN (
                SELECT key FROM holdfast_deliveries
                WHERE updated_at < (SELECT " NOW " - $1) AND (due_at IS NULL OR due_at < " NOW " - $2)
                LIMIT 1000" LOCK_OR_SKIP ")"
        );
        self.execute(delete, params![milliseconds(kept), milliseconds(untried)]).await
    }
}
