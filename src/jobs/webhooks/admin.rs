//! What an admin can see of webhooks' destinations and deliveries, and do about them.

use std::sync::Arc;

use super::sender::url_digest;
use crate::core::protocol::{Delivery, DeliveryStatus, Owner, Page, PageRequest, RequestError, Webhook};
use crate::db::{Db, DbError, WebhookDestinationHold};
use crate::engine::WebhookOutbox;

const ADMIN_ACTION: &str = "manage webhooks";

/// Which deliveries a list holds.
#[derive(Clone, Copy, Default)]
pub struct DeliveryFilter<'a> {
    pub destination: Option<&'a str>,
    pub status: Option<DeliveryStatus>,
}

/// Lists and repeats webhook deliveries, for admins.
pub struct WebhookAdmin {
    db: Arc<Db>,
    outbox: Arc<WebhookOutbox>,
}

impl WebhookAdmin {
    pub fn new(db: Arc<Db>, outbox: Arc<WebhookOutbox>) -> Self {
        Self { db, outbox }
    }

    pub async fn list(&self, owner: &Owner, paging: &PageRequest) -> Result<Page<Webhook>, RequestError> {
        owner.require_admin(ADMIN_ACTION)?;
        paging.page_by_name(self.describe_all().await?, |webhook| &webhook.name)
    }

    /// Lists the newest delivery first. Payloads are not shown, since an admin does not read other users' threads.
    pub async fn deliveries(
        &self,
        owner: &Owner,
        filter: DeliveryFilter<'_>,
        paging: &PageRequest,
    ) -> Result<Page<Delivery>, RequestError> {
        owner.require_admin(ADMIN_ACTION)?;
        let before = paging.numeric_cursor()?.unwrap_or(i64::MAX);
        let limit = paging.limit()?;
        if filter.destination.is_some_and(|name| name.contains('\0')) {
            return Ok(Page { items: Vec::new(), next: None });
        }
        paging
            .page(self.db.read().await?.conn().deliveries(filter.destination, filter.status, before, limit + 1).await?)
    }

    /// Sends a delivery again now, whatever its status, and lifts any hold on its destination.
    pub async fn redeliver(&self, owner: &Owner, id: &str) -> Result<Delivery, RequestError> {
        owner.require_admin(ADMIN_ACTION)?;
        let missing = || RequestError::not_found(format!("there is no delivery {id:.100}"));
        if id.contains('\0') {
            return Err(missing());
        }
        let mut transaction = self.db.begin().await?;
        let mut conn = transaction.conn();
        // The hold is locked before the delivery, in the same order as at the end of an attempt.
        let destination = conn.delivery(id).await?.ok_or_else(missing)?.destination;
        conn.lift_hold(&destination).await?;
        conn.redeliver(id).await?;
        let delivery = conn.delivery(id).await?.ok_or_else(missing)?;
        transaction.commit().await?;
        self.outbox.wake_sender();
        Ok(delivery)
    }

    /// Sends all of a destination's deliveries again that were given up. Returns how many there were.
    pub async fn redeliver_failed(&self, owner: &Owner, name: &str) -> Result<u64, RequestError> {
        owner.require_admin(ADMIN_ACTION)?;
        if self.outbox.destinations().iter().all(|destination| destination.name != name) {
            return Err(RequestError::not_found(format!("there is no webhook destination `{name:.100}`")));
        }
        let mut transaction = self.db.begin().await?;
        transaction.conn().lift_hold(name).await?;
        let count = transaction.conn().redeliver_failed(name).await?;
        transaction.commit().await?;
        self.outbox.wake_sender();
        Ok(count)
    }

    /// Describes every destination. The caller must have checked that its user is an admin.
    pub(crate) async fn describe_all(&self) -> Result<Vec<Webhook>, DbError> {
        let mut webhooks = Vec::new();
        for destination in self.outbox.destinations() {
            let mut reader = self.db.read().await?;
            let hold = reader.conn().destination_hold(&destination.name, &url_digest(destination)).await?;
            let undelivered = reader.conn().count_undelivered(&destination.name).await?;
            webhooks.push(Webhook {
                name: destination.name.clone(),
                events: destination.events.clone(),
                agents: destination.agents.clone(),
                on_request: destination.on_request,
                disabled: hold == Some(WebhookDestinationHold::Gone),
                held_until: if let Some(WebhookDestinationHold::Until(end)) = hold { Some(end) } else { None },
                pending: undelivered.pending,
                failed: undelivered.failed,
            });
        }
        Ok(webhooks)
    }
}
