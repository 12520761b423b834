//! The gRPC face, on a port of its own. It parses, calls the runtime and renders, and has no rules of its own.

mod access;
mod census;
mod executions;
mod preface;
mod render;
mod requests;
mod status;
mod value;

#[allow(clippy::all, reason = "it is generated")]
mod pb {
    tonic::include_proto!("holdfast.v1");

    pub const DESCRIPTORS: &[u8] = tonic::include_file_descriptor_set!("holdfast.v1");
}

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use pb::executions_server::{ExecutionsServer, SERVICE_NAME};
use preface::Expectant;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tonic::service::Routes;
use tonic::transport::Server;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::api::http::{Access, Connection};
use crate::runtime::Runtime;

const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// For health and reflection, which need no key.
const MAX_OPEN_MESSAGE_BYTES: usize = 16 << 10;
/// The largest token fits, with room for a proxy's headers.
const MAX_METADATA_BYTES: u32 = 64 << 10;
const MAX_CALLS_PER_CONNECTION: u32 = 1024;
const PING_PATIENCE: Duration = Duration::from_secs(20);
/// A client has a heartbeat to begin HTTP/2, but no less than this.
const MIN_PREFACE_PATIENCE: Duration = Duration::from_secs(2);
const HEALTH_PERIOD: Duration = Duration::from_secs(1);
const HEALTH_PATIENCE: Duration = Duration::from_secs(5);
/// For the answers that are on their way as the server ends.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

/// Serves until the runtime has drained. A connection that is quiet for `heartbeat` is pinged.
pub async fn serve(listener: TcpListener, runtime: Runtime, heartbeat: Duration, access: Arc<Access>) {
    let (reporter, health) = tonic_health::server::health_reporter();
    report(&reporter, ServingStatus::Serving).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(pb::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let built = "the descriptors are compiled with the program";
    let executions = ExecutionsServer::new(executions::Service(runtime.clone()));
    // Many tools still speak only the earlier version of reflection.
    let routes = Routes::new(executions.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(health.max_decoding_message_size(MAX_OPEN_MESSAGE_BYTES))
        .add_service(reflection().build_v1().expect(built).max_decoding_message_size(MAX_OPEN_MESSAGE_BYTES))
        .add_service(reflection().build_v1alpha().expect(built).max_decoding_message_size(MAX_OPEN_MESSAGE_BYTES));
    let routes = Routes::from(access::around(routes.into_axum_router(), access)).prepare();

    let patience = heartbeat.clamp(MIN_PREFACE_PATIENCE, PING_PATIENCE);
    let incoming = stream::unfold(listener, move |listener| async move {
        let connection = Expectant::new(Connection::accept(&listener).await, patience);
        Some((Ok::<_, Infallible>(connection), listener))
    });
    let serving = Server::builder()
        .http2_keepalive_interval(Some(heartbeat))
        .http2_keepalive_timeout(Some(PING_PATIENCE))
        .http2_max_header_list_size(MAX_METADATA_BYTES)
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .serve_with_incoming_shutdown(routes, incoming, runtime.drained());
    let watching = async {
        follow_readiness(reporter, &runtime).await;
        sleep(LAST_ANSWERS).await;
    };
    tokio::select! {
        served = serving => served.unwrap_or_else(|error| tracing::error!(%error, "the gRPC server stopped")),
        () = watching => {}
    }
}

/// Until the drain is over. One probe serves every caller, so those without a key cannot load the database.
async fn follow_readiness(mut reporter: HealthReporter, runtime: &Runtime) {
    let mut last = ServingStatus::Serving;
    let probing = async {
        loop {
            sleep(HEALTH_PERIOD).await;
            let is_ready = matches!(timeout(HEALTH_PATIENCE, runtime.ready()).await, Ok(Ok(())));
            let status = if is_ready { ServingStatus::Serving } else { ServingStatus::NotServing };
            if std::mem::replace(&mut last, status) != status {
                report(&reporter, status).await;
            }
        }
    };
    tokio::select! {
        () = runtime.draining() => {}
        () = probing => {}
    }
    report(&reporter, ServingStatus::NotServing).await;
    runtime.drained().await;
    // This ends the streams that watch it, which would hold their connections open.
    for service in ["", SERVICE_NAME] {
        reporter.clear_service_status(service).await;
    }
}

async fn report(reporter: &HealthReporter, status: ServingStatus) {
    for service in ["", SERVICE_NAME] {
        reporter.set_service_status(service, status).await;
    }
}
