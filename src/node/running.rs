//! A node that is running, as the APIs see it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use crate::core::protocol::{Owner, RequestError};
use crate::db::Db;
use crate::engine::Engine;
use crate::jobs::{ScheduleService, WebhookAdmin};
use crate::task::run_blocking;
use crate::telemetry::{NodeMetrics, ScrapedGauges, Telemetry};

/// The other metrics matter most while the database is unavailable, so a scrape waits only this long for its counts.
const COUNT_TIMEOUT: Duration = Duration::from_secs(2);

/// A handle on a running node. Clones share the same node.
#[derive(Clone)]
pub struct Node {
    engine: Engine,
    schedules: Arc<ScheduleService>,
    webhooks: Arc<WebhookAdmin>,
    telemetry: Arc<Telemetry>,
    db: Arc<Db>,
}

impl Node {
    pub(super) fn new(
        engine: Engine,
        schedules: ScheduleService,
        webhooks: WebhookAdmin,
        telemetry: Arc<Telemetry>,
        db: Arc<Db>,
    ) -> Self {
        Self { engine, schedules: Arc::new(schedules), webhooks: Arc::new(webhooks), telemetry, db }
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn schedules(&self) -> &ScheduleService {
        &self.schedules
    }

    pub fn webhooks(&self) -> &WebhookAdmin {
        &self.webhooks
    }

    pub fn metrics(&self) -> &NodeMetrics {
        &self.telemetry.metrics
    }

    /// Returns what this node has done, and what waits in the database, in the OpenMetrics text format.
    pub async fn scrape_metrics(&self, owner: &Owner) -> Result<String, RequestError> {
        owner.require_admin("read the metrics")?;
        let count_unfinished = async { self.db.read().await?.conn().count_unfinished().await };
        let count_worker_calls = async { self.db.read().await?.conn().count_open_worker_calls().await };
        let (unfinished, worker_calls, webhooks) = tokio::join!(
            timeout(COUNT_TIMEOUT, count_unfinished),
            timeout(COUNT_TIMEOUT, count_worker_calls),
            timeout(COUNT_TIMEOUT, self.webhooks.describe_all())
        );
        let gauges = ScrapedGauges {
            threads_running: self.engine.threads_running(),
            unfinished: unfinished.ok().and_then(Result::ok),
            webhooks: webhooks.ok().and_then(Result::ok).unwrap_or_default(),
            worker_calls: worker_calls.ok().and_then(Result::ok).unwrap_or_default(),
        };
        let telemetry = self.telemetry.clone();
        run_blocking(move || telemetry.metrics.render(gauges)).await.map_err(RequestError::internal)
    }
}
