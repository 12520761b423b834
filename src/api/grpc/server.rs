//! Runs the gRPC server, with its limits on connections and messages.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic_health::ServingStatus;

use super::access::{MAX_MESSAGE_BYTES, with_access_checks};
use super::executions::GrpcExecutionService;
use super::health::{report_readiness, set_serving_status};
use super::pb;
use super::pb::executions_server::ExecutionsServer;
use super::preface::PrefaceTimeoutStream;
use crate::api::http::{AcceptedConnection, ApiAccessPolicy, LAST_RESPONSES_TIMEOUT};
use crate::engine::Engine;

/// The limit for the health and reflection services, which need no key.
const MAX_PUBLIC_MESSAGE_BYTES: usize = 16 << 10;
/// This fits the largest token, with room for a proxy's headers.
const MAX_METADATA_BYTES: u32 = 64 << 10;
const MAX_CALLS_PER_CONNECTION: u32 = 1024;
const PING_TIMEOUT: Duration = Duration::from_secs(20);
/// A client has one heartbeat period to send the HTTP/2 preface, but never less than this.
const MIN_PREFACE_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves until the engine has drained. A connection that is quiet for `heartbeat` is pinged.
pub async fn serve(listener: TcpListener, engine: Engine, heartbeat: Duration, access: Arc<ApiAccessPolicy>) {
    let (reporter, health) = tonic_health::server::health_reporter();
    set_serving_status(&reporter, ServingStatus::Serving).await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(pb::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let invariant = "the descriptors are compiled with the program";
    let executions = ExecutionsServer::new(GrpcExecutionService { engine: engine.clone() });
    // Many tools still speak only the `v1alpha` version of reflection.
    let routes = Routes::new(executions.max_decoding_message_size(MAX_MESSAGE_BYTES))
        .add_service(health.max_decoding_message_size(MAX_PUBLIC_MESSAGE_BYTES))
        .add_service(reflection().build_v1().expect(invariant).max_decoding_message_size(MAX_PUBLIC_MESSAGE_BYTES))
        .add_service(
            reflection().build_v1alpha().expect(invariant).max_decoding_message_size(MAX_PUBLIC_MESSAGE_BYTES),
        );
    let routes = Routes::from(with_access_checks(routes.into_axum_router(), access)).prepare();

    let preface_timeout = heartbeat.clamp(MIN_PREFACE_TIMEOUT, PING_TIMEOUT);
    let incoming = stream::unfold(listener, move |listener| async move {
        let connection = PrefaceTimeoutStream::new(AcceptedConnection::accept(&listener).await, preface_timeout);
        Some((Ok::<_, Infallible>(connection), listener))
    });
    let serving = Server::builder()
        .http2_keepalive_interval(Some(heartbeat))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .http2_max_header_list_size(MAX_METADATA_BYTES)
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .serve_with_incoming_shutdown(routes, incoming, engine.drained());
    let drain_is_over = async {
        report_readiness(reporter, &engine).await;
        sleep(LAST_RESPONSES_TIMEOUT).await;
    };
    tokio::select! {
        served = serving => served.unwrap_or_else(|error| tracing::error!(%error, "the gRPC server stopped")),
        () = drain_is_over => {}
    }
}
