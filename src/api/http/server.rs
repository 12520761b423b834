//! Accepts connections. `axum::serve` would wait for ever on a client that never finishes its headers.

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

use super::Connection;

/// For a request's headers, and so for an idle connection. Above the 60 s that load balancers keep theirs.
const HEADER_PATIENCE: Duration = Duration::from_secs(75);
/// With the request's line. The largest token and the longest URL fit, with room for cookies.
const MAX_HEAD_BYTES: usize = 128 << 10;
/// For the answers that are on their way as the server ends.
const LAST_ANSWERS: Duration = Duration::from_secs(2);

/// Serves until `until` is ready.
pub async fn serve(listener: TcpListener, router: Router, until: impl Future<Output = ()>) {
    let connections = GracefulShutdown::new();
    let accept = async {
        loop {
            let stream = Connection::accept(&listener).await;
            let peer = stream.peer.clone();
            let service = router.clone().map_request(move |mut request: Request<Incoming>| {
                request.extensions_mut().insert(peer.clone());
                request
            });
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .header_read_timeout(HEADER_PATIENCE)
                .max_header_size(MAX_HEAD_BYTES)
                .serve_connection(TokioIo::new(stream), TowerToHyperService::new(service));
            tokio::spawn(connections.watch(connection));
        }
    };
    tokio::select! {
        () = accept => {}
        () = until => {}
    }
    drop(listener);
    let _ = tokio::time::timeout(LAST_ANSWERS, connections.shutdown()).await;
}
