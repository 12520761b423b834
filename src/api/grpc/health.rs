//! Keeps the standard gRPC health service up to date with the engine's readiness.

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use super::pb::executions_server::SERVICE_NAME;
use crate::engine::Engine;

const PROBE_PERIOD: Duration = Duration::from_secs(1);
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
/// The empty name stands for the server as a whole.
const REPORTED_SERVICES: [&str; 2] = ["", SERVICE_NAME];

/// Reports the engine's readiness until the engine has drained.
///
/// One periodic probe serves all callers, so callers without a key cannot put load on the database.
pub async fn report_readiness(mut reporter: HealthReporter, engine: &Engine) {
    let mut reported = ServingStatus::Serving;
    let probing = async {
        loop {
            sleep(PROBE_PERIOD).await;
            let is_ready = matches!(timeout(PROBE_TIMEOUT, engine.check_ready()).await, Ok(Ok(())));
            let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
            if status != reported {
                reported = status;
                set_serving_status(&reporter, status).await;
            }
        }
    };
    tokio::select! {
        () = engine.draining() => {}
        () = probing => {}
    }
    set_serving_status(&reporter, ServingStatus::NotServing).await;
    engine.drained().await;
    // Clearing a status ends the streams that watch it, which would otherwise hold their connections open.
    for service in REPORTED_SERVICES {
        reporter.clear_service_status(service).await;
    }
}

pub async fn set_serving_status(reporter: &HealthReporter, status: ServingStatus) {
    for service in REPORTED_SERVICES {
        reporter.set_service_status(service, status).await;
    }
}
