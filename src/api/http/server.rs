//! The HTTP server's accept loop. It replaces `axum::serve`, which would wait for ever on a client that never finishes
//! its headers.

use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::graceful::GracefulShutdown;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tower::ServiceExt;

use super::AcceptedConnection;

/// The time limit for a request's headers, and therefore for an idle connection. It is above the 60 seconds for which
/// load balancers keep their idle connections.
const HEADER_TIMEOUT: Duration = Duration::from_secs(75);
/// The limit for the request line and the headers together. The largest token and the longest URL fit, with room for
/// cookies.
const MAX_HEAD_BYTES: usize = 128 << 10;
/// How long a server that is stopping waits for the responses that are still being sent.
pub const LAST_RESPONSES_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves the router until the future `shutdown` completes.
pub async fn serve(listener: TcpListener, router: Router, shutdown: impl Future<Output = ()>) {
    let connections = GracefulShutdown::new();
    let accept = async {
        loop {
            let stream = AcceptedConnection::accept(&listener).await;
            let peer = stream.peer.clone();
            let service = router.clone().map_request(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(peer.clone());
                request
            });
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_TIMEOUT)
                .max_header_size(MAX_HEAD_BYTES)
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
            tokio::spawn(connections.watch(connection));
        }
    };
    tokio::select! {
        () = accept => {}
        () = shutdown => {}
    }
    drop(listener);
    let _ = tokio::time::timeout(LAST_RESPONSES_TIMEOUT, connections.shutdown()).await;
}
