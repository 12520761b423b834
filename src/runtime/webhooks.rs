//! Naming a webhook's destination, and what an admin can see and do about deliveries.

use reqwest::Url;

use super::{Paging, Runtime, users};
use crate::core::protocol::{Delivery, DeliveryStatus, Error, Execution, Owner, Page, Webhook};
use crate::db::{Conn, DbError, Hold};

fn admit(owner: &Owner) -> Result<(), Error> {
    users::admit_admin(owner, "manage webhooks")
}

impl Runtime {
    /// The name of the destination that a caller means by a name or a URL. A caller's URL is compared, and never called.
    pub(super) fn destination(&self, given: &str, agent: &str) -> Result<&str, Error> {
        let url = Url::parse(given).ok();
        let all = self.node.outbox.lanes().map(|lane| &lane.destination);
        let mut meant = all.filter(|it| it.takes(agent) && (it.name == given || Some(&it.url) == url.as_ref()));
        meant.next().map(|it| it.name.as_str()).ok_or_else(|| {
            Error::invalid(format!(
                "webhook is not the name or the URL of a destination that is configured for the agent `{agent}`, and \
                 Holdfast calls no other; ask the operator to add it to [[webhooks]] in holdfast.toml"
            ))
        })
    }

    /// Has a destination told of the execution from now on, in place of any that it named before.
    pub(super) async fn name_webhook(
        &self,
        conn: &mut Conn<'_>,
        execution: &Execution,
        given: Option<String>,
    ) -> Result<(), Error> {
        let Some(given) = given else { return Ok(()) };
        Ok(conn.name_webhook(execution.id, self.destination(&given, &execution.agent)?).await?)
    }

    pub(super) async fn describe_webhooks(&self) -> Result<Vec<Webhook>, DbError> {
        let mut all = Vec::new();
        for lane in self.node.outbox.lanes() {
            let destination = &lane.destination;
            let mut reader = self.node.db.read().await?;
            let hold = reader.conn().hold(lane.address()).await?;
            let (pending, failed) = reader.conn().count_undelivered(&destination.name).await?;
            all.push(Webhook {
                name: destination.name.clone(),
                events: destination.events.clone(),
                agents: destination.agents.clone(),
                on_request: destination.on_request,
                disabled: hold == Some(Hold::Gone),
                held_until: if let Some(Hold::Until(end)) = hold { Some(end) } else { None },
                pending,
                failed,
            });
        }
        Ok(all)
    }

    pub async fn webhooks(&self, owner: &Owner, paging: &Paging) -> Result<Page<Webhook>, Error> {
        admit(owner)?;
        paging.by_name(self.describe_webhooks().await?, |webhook| &webhook.name)
    }

    /// Newest first. Their payloads are not shown, since an admin reads nobody else's threads.
    pub async fn deliveries(
        &self,
        owner: &Owner,
        destination: Option<&str>,
        status: Option<DeliveryStatus>,
        paging: &Paging,
    ) -> Result<Page<Delivery>, Error> {
        admit(owner)?;
        let before = paging.number()?.unwrap_or(i64::MAX);
        let limit = paging.limit()?;
        if destination.is_some_and(|name| name.contains('\0')) {
            return Ok(Page { items: Vec::new(), next: None });
        }
        paging.page(self.node.db.read().await?.conn().deliveries(destination, status, before, limit + 1).await?)
    }

    /// Sends it again now, whatever its status, and lifts any hold on its destination.
    pub async fn redeliver(&self, owner: &Owner, id: &str) -> Result<Delivery, Error> {
        admit(owner)?;
        let missing = || Error::not_found(format!("there is no delivery {id:.100}"));
        if id.contains('\0') {
            return Err(missing());
        }
        let mut transaction = self.node.db.begin().await?;
        let mut conn = transaction.conn();
        // The hold is locked before the delivery, as it is where an attempt ends.
        let destination = conn.delivery(id).await?.ok_or_else(missing)?.destination;
        conn.lift_hold(&destination).await?;
        conn.redeliver(id).await?;
        let delivery = conn.delivery(id).await?.ok_or_else(missing)?;
        transaction.commit().await?;
        self.node.outbox.wake();
        Ok(delivery)
    }

    /// The same for all of a destination's that were given up. Gives how many.
    pub async fn redeliver_failed(&self, owner: &Owner, name: &str) -> Result<u64, Error> {
        admit(owner)?;
        if self.node.outbox.lanes().all(|lane| lane.destination.name != name) {
            return Err(Error::not_found(format!("there is no webhook destination `{name:.100}`")));
        }
        let mut transaction = self.node.db.begin().await?;
        transaction.conn().lift_hold(name).await?;
        let count = transaction.conn().redeliver_failed(name).await?;
        transaction.commit().await?;
        self.node.outbox.wake();
        Ok(count)
    }
}
