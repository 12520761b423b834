//! The HTTP proxy that is a command's only way out of its network namespace.
//!
//! The proxy accepts `CONNECT`, and plain requests in absolute form. Each request is checked separately and gets its
//! own connection, so an allowed request opens nothing for the next request.

use std::convert::Infallible;
use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Uri, Version, client, server};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::connection_gate::ConnectionGate;
use super::proxy_listener::ProxyListener;
use crate::agent::{NetworkAllowList, NetworkHost};
use crate::net::egress::{EgressConnector, EgressRefusal, unreachable_host};

/// The proxy's port in the command's namespace, if it is free. It is below the ports that the kernel assigns, and is not a port that
/// servers commonly use.
pub(super) const PORT: u16 = 31_280;
/// The limit on simultaneous connections. Further connections wait.
const MAX_CONNECTIONS: usize = 128;
const MAX_HEADER_BYTES: usize = 64 << 10;
const BUFFER_BYTES: usize = 2 * MAX_HEADER_BYTES;
/// The time limit for a request's headers, which is also the limit for an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const MAX_NOTES: usize = 8;

/// The headers that are not forwarded. `Transfer-Encoding` is kept, because hyper uses it to frame the body.
const HOP_BY_HOP: &[&str] =
    &["connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "upgrade"];

/// The proxy for one command.
pub(super) struct CommandProxy {
    connector: EgressConnector,
    gate: ConnectionGate,
    /// The reasons why requests failed, without duplicates.
    notes: Mutex<Vec<String>>,
}

/// The connection to the remote host for a client's latest request.
enum ProxyUpstream {
    Tunnel(OnUpgrade, TcpStream),
    Exchange { _task: AbortOnDropHandle<hyper::Result<()>> },
}

impl CommandProxy {
    /// Creates a proxy that allows `network`. `setting` is the name of the setting that `network` came from.
    pub fn new(network: NetworkAllowList, setting: &'static str, gate: ConnectionGate) -> Arc<Self> {
        Arc::new(Self { connector: EgressConnector { network, setting }, gate, notes: Mutex::default() })
    }

    /// Serves connections. Dropping the future closes the listener and every connection.
    pub async fn serve(self: &Arc<Self>, listener: ProxyListener) -> io::Result<Infallible> {
        let listener = listener.into_acceptor()?;
        let mut connections = JoinSet::new();
        loop {
            // Connections that have ended count until they are joined, and joining them does not wait.
            if connections.len() == MAX_CONNECTIONS {
                connections.join_next().await;
            }
            match listener.accept().await {
                Ok(stream) => drop(connections.spawn(self.clone().serve_client(stream).in_current_span())),
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            }
        }
    }

    /// Returns notes for the model, because most programs do not show the proxy's message when it refuses a tunnel.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        std::mem::take(&mut *self.notes.lock()).into_iter().map(|why| format!("[Network: {why}]\n"))
    }

    async fn serve_client(self: Arc<Self>, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let upstream = Mutex::new(None);
        let answer = |request| async {
            let response = match self.open(request).await {
                Ok((response, remote)) => {
                    *upstream.lock() = Some(remote);
                    response
                }
                Err(refusal) => {
                    *upstream.lock() = None;
                    self.refuse(refusal)
                }
            };
            Ok::<_, Infallible>(response)
        };
        // The command notices a broken connection by itself, so the error is ignored.
        let _ = server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_header_size(MAX_HEADER_BYTES)
            .max_buf_size(BUFFER_BYTES)
            .preserve_header_case(true)
            .serve_connection(TokioIo::new(stream), service_fn(answer))
            .with_upgrades()
            .await;
        if let Some(ProxyUpstream::Tunnel(upgrade, mut remote)) = upstream.into_inner()
            && let Ok(client_stream) = upgrade.await
        {
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client_stream), &mut remote).await;
        }
    }

    async fn open(&self, request: Request<Incoming>) -> Result<(Response<Body>, ProxyUpstream), EgressRefusal> {
        let (host, port) = target(&request).map_err(|why| EgressRefusal {
            status: StatusCode::BAD_REQUEST,
            why: format!("the proxy cannot use a request's target: {why}"),
        })?;
        let _permit = self.gate.admit().await.map_err(|why| EgressRefusal { status: StatusCode::FORBIDDEN, why })?;
        let remote = self.connector.connect(&host, port).await?;
        let _ = remote.set_nodelay(true);
        if request.method() == Method::CONNECT {
            return Ok((Response::default(), ProxyUpstream::Tunnel(hyper::upgrade::on(request), remote)));
        }
        let name = if port == 80 { host.to_string() } else { format!("{host}:{port}") };
        forward(request, name, remote).await.map_err(|error| unreachable_host(&host, port, error))
    }

    fn refuse(&self, refusal: EgressRefusal) -> Response<Body> {
        let EgressRefusal { status, why } = refusal;
        let mut response = Response::new(Body::from(format!("{why}\n")));
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        let mut notes = self.notes.lock();
        if notes.len() < MAX_NOTES && !notes.contains(&why) {
            tracing::info!(why, "a command's request was not passed on");
            notes.push(why);
        }
        response
    }
}

/// Returns the environment variables that point programs at the proxy. Loopback names that are not listed bypass the
/// proxy, and reach the command's own loopback.
pub(super) fn variables(network: &NetworkAllowList, port: u16) -> impl Iterator<Item = (OsString, OsString)> {
    let url = format!("http://127.0.0.1:{port}");
    let is_own = |name: &&str| NetworkHost::parse_with_port(name).is_ok_and(|(host, _)| !network.lists(&host));
    let own = ["localhost", "127.0.0.1", "::1", "0.0.0.0"].into_iter().filter(is_own).collect::<Vec<_>>().join(",");
    [("http_proxy", url.clone()), ("https_proxy", url), ("no_proxy", own)]
        .into_iter()
        .flat_map(|(name, value)| [(name.into(), (&value).into()), (name.to_uppercase().into(), value.into())])
        .chain([("NODE_USE_ENV_PROXY".into(), "1".into())])
}

/// Returns the host and port that a request asks for.
pub(super) fn target(request: &Request<Incoming>) -> Result<(NetworkHost, u16), &'static str> {
    let uri = request.uri();
    let is_tunnel = request.method() == Method::CONNECT;
    let authority = if is_tunnel || uri.scheme_str() == Some("http") { uri.authority() } else { None };
    let (host, port) =
        NetworkHost::parse_with_port(authority.ok_or("expected CONNECT, or a whole http:// URL")?.as_str())?;
    match port {
        Some(port) => Ok((host, port)),
        None if is_tunnel => Err("CONNECT needs a port"),
        None => Ok((host, 80)),
    }
}

async fn forward(
    mut request: Request<Incoming>,
    name: String,
    remote: TcpStream,
) -> io::Result<(Response<Body>, ProxyUpstream)> {
    let uri = request.uri();
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = Uri::try_from(format!("{}{query}", uri.path())).map_err(io::Error::other)?;
    *request.version_mut() = Version::HTTP_11;
    strip_hop_by_hop(request.headers_mut());
    // A different `Host` header would reach another site at the same address.
    request.headers_mut().insert(header::HOST, name.try_into().map_err(io::Error::other)?);

    let mut builder = client::conn::http1::Builder::new();
    let handshake = builder.max_buf_size(BUFFER_BYTES).preserve_header_case(true).handshake(TokioIo::new(remote));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    let exchange = ProxyUpstream::Exchange { _task: AbortOnDropHandle::new(tokio::spawn(connection)) };
    let mut response = sender.send_request(request).await.map_err(io::Error::other)?;
    *response.version_mut() = Version::HTTP_11;
    strip_hop_by_hop(response.headers_mut());
    Ok((response.map(Body::new), exchange))
}

/// Removes the headers that apply to only one connection.
fn strip_hop_by_hop(headers: &mut HeaderMap) {
    let lists = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let named: Vec<String> = lists.flat_map(|list| list.split(',')).map(|name| name.trim().into()).collect();
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP.iter().copied()) {
        headers.remove(name);
    }
}
