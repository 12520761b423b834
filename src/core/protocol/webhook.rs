//! Webhooks, as an operator sees them.

use serde::{Deserialize, Serialize};
use strum::{IntoStaticStr, VariantArray};
use utoipa::ToSchema;

use super::{ExecutionId, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, IntoStaticStr, VariantArray)]
pub enum WebhookEvent {
    #[serde(rename = "execution.interrupted")]
    #[strum(serialize = "execution.interrupted")]
    Interrupted,
    #[serde(rename = "execution.completed")]
    #[strum(serialize = "execution.completed")]
    Completed,
    #[serde(rename = "execution.failed")]
    #[strum(serialize = "execution.failed")]
    Failed,
    #[serde(rename = "execution.cancelled")]
    #[strum(serialize = "execution.cancelled")]
    Cancelled,
}

impl WebhookEvent {
    /// Returns the event's name, as it is spelled in JSON.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A destination. Its URL is not shown, since it may hold a secret.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Webhook {
    pub name: String,
    pub events: Vec<WebhookEvent>,
    /// Null for all.
    pub agents: Option<Vec<String>>,
    /// Whether it hears only of executions that name it.
    pub on_request: bool,
    /// It has answered 410, and is sent nothing until a redelivery.
    pub disabled: bool,
    /// It has asked for a rest until then.
    pub held_until: Option<Timestamp>,
    /// Deliveries that are yet to succeed.
    pub pending: i64,
    /// Deliveries that were given up.
    pub failed: i64,
}

/// One event on its way to one destination.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Delivery {
    /// The `webhook-id` of each attempt.
    pub id: String,
    pub destination: String,
    pub event: WebhookEvent,
    pub execution_id: ExecutionId,
    pub status: DeliveryStatus,
    /// Since it was made, or redelivered.
    pub attempts: i64,
    /// While it is pending.
    pub next_attempt_at: Option<Timestamp>,
    /// Why the last attempt failed.
    pub last_error: Option<String>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum DeliveryStatus {
    Pending,
    Delivered,
    Failed,
}

impl DeliveryStatus {
    /// Returns the status as it is spelled in JSON and in the database.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
