//! What this node has done, and what waits in the database.

use std::time::Duration;

use super::{Runtime, blocking, users};
use crate::core::protocol::{Error, Owner};
use crate::telemetry::{Gauges, Metrics};

/// The other metrics matter most while the database is away.
const COUNT_PATIENCE: Duration = Duration::from_secs(2);

impl Runtime {
    pub fn metrics(&self) -> &Metrics {
        &self.node.telemetry.metrics
    }

    /// In the OpenMetrics text format.
    pub async fn scrape(&self, owner: &Owner) -> Result<String, Error> {
        users::admit_admin(owner, "read the metrics")?;
        let count = async { self.node.db.read().await?.conn().count_unfinished().await };
        let webhooks = tokio::time::timeout(COUNT_PATIENCE, self.describe_webhooks());
        let (unfinished, webhooks) = tokio::join!(tokio::time::timeout(COUNT_PATIENCE, count), webhooks);
        let unfinished = unfinished.ok().and_then(Result::ok);
        let webhooks = webhooks.ok().and_then(Result::ok).unwrap_or_default();
        let this = self.clone();
        let gauges = Gauges { threads_running: self.node.threads_running(), unfinished, webhooks };
        blocking(move || this.metrics().render(gauges)).await.map_err(Error::internal)
    }
}
