//! Webhooks, as an operator sees them.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{ExecutionId, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum WebhookEvent {
    #[serde(rename = "execution.interrupted")]
    Interrupted,
    #[serde(rename = "execution.completed")]
    Completed,
    #[serde(rename = "execution.failed")]
    Failed,
    #[serde(rename = "execution.cancelled")]
    Cancelled,
}

impl WebhookEvent {
    pub const ALL: [Self; 4] = [Self::Interrupted, Self::Completed, Self::Failed, Self::Cancelled];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Interrupted => "execution.interrupted",
            Self::Completed => "execution.completed",
            Self::Failed => "execution.failed",
            Self::Cancelled => "execution.cancelled",
        }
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DeliveryStatus {
    Pending,
    Delivered,
    Failed,
}

impl DeliveryStatus {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Delivered => "delivered",
            Self::Failed => "failed",
        }
    }
}
