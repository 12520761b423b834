//! Puts webhooks in the outbox table, within the commit that records the pause or the end that they tell of.
//! `jobs::webhooks` sends them from there.

mod payload;

use std::sync::Arc;

use reqwest::Url;
use tokio::sync::Notify;
use uuid::Uuid;

use crate::config::WebhookDestination;
use crate::core::journal::RecordedEntry;
use crate::core::protocol::RequestError;
use crate::db::{DbConnection, DbError, NewDelivery, ThreadClaim};

/// Knows the configured destinations, and queues the deliveries for them.
pub struct WebhookOutbox {
    destinations: Vec<WebhookDestination>,
    wake: Arc<Notify>,
}

impl WebhookOutbox {
    pub fn new(destinations: Vec<WebhookDestination>) -> Self {
        Self { destinations, wake: Arc::default() }
    }

    pub fn destinations(&self) -> &[WebhookDestination] {
        &self.destinations
    }

    /// Returns the signal that wakes the sender.
    pub fn wake_signal(&self) -> Arc<Notify> {
        self.wake.clone()
    }

    /// Wakes the sender, after a commit that made deliveries due.
    pub fn wake_sender(&self) {
        self.wake.notify_one();
    }

    /// Returns the name of the destination that a caller means by a name or a URL. A caller's URL is only compared with
    /// the configured ones, and is never called.
    pub(super) fn resolve(&self, name_or_url: &str, agent: &str) -> Result<&str, RequestError> {
        let url = Url::parse(name_or_url).ok();
        let is_meant = |destination: &&WebhookDestination| {
            destination.serves_agent(agent)
                && (destination.name == name_or_url || Some(&destination.url) == url.as_ref())
        };
        self.destinations.iter().find(is_meant).map(|destination| destination.name.as_str()).ok_or_else(|| {
            RequestError::invalid(format!(
                "webhook is not the name or the URL of a destination that is configured for the agent `{agent}`, and \
                 Holdfast calls no other; ask the operator to add it to [[webhooks]] in holdfast.toml"
            ))
        })
    }

    /// Returns whether any destination might be told of one of these entries.
    pub(super) fn may_deliver(&self, entries: &[RecordedEntry]) -> bool {
        !self.destinations.is_empty()
            && entries.iter().any(|recorded| payload::event_of(&recorded.entry.fact).is_some())
    }

    /// Adds the deliveries for these entries, within the transaction that appends them. Returns whether it added any.
    pub(super) async fn add_deliveries(
        &self,
        conn: &mut DbConnection<'_>,
        claim: &ThreadClaim,
        entries: &[RecordedEntry],
    ) -> Result<bool, DbError> {
        if !self.may_deliver(entries) {
            return Ok(false);
        }
        let mut has_added = false;
        for recorded in entries {
            let Some(event) = payload::event_of(&recorded.entry.fact) else { continue };
            let Some(execution) = recorded.entry.execution else { continue };
            let Some(subject) = conn.webhook_subject(execution).await? else { continue };
            let mut body = None;
            for destination in &self.destinations {
                if destination.wants(event, &subject.agent, subject.webhook.as_deref()) {
                    let body = body.get_or_insert_with(|| payload::render(event, recorded, claim, &subject));
                    let id = &format!("msg_{}", Uuid::now_v7().simple());
                    let destination = &destination.name;
                    let delivery = NewDelivery { id, destination, thread: claim.thread, execution, event, body };
                    conn.add_delivery(delivery).await?;
                    has_added = true;
                }
            }
        }
        Ok(has_added)
    }
}
