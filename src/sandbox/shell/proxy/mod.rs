//! The HTTP proxy that is one command's only way out of its network namespace.
//!
//! It takes `CONNECT`, and plain requests in absolute form. Each request is judged by itself and gets a connection of
//! its own, so one that was allowed opens nothing for the next.

mod address;
mod dial;
mod own_ports;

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
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use self::dial::Dialler;
use crate::agent::{Host, Network};

/// In the command's namespace. Below the ports that the kernel hands out, and not one that servers favour.
pub(super) const PORT: u16 = 31_280;
/// At once. Further ones wait their turn.
const MAX_CONNECTIONS: usize = 128;
const MAX_HEADER_BYTES: usize = 64 << 10;
const BUFFER_BYTES: usize = 2 * MAX_HEADER_BYTES;
/// For a request's headers, and so for an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
const MAX_NOTES: usize = 8;

/// `Transfer-Encoding` stays: hyper frames a body by it.
const HOP_BY_HOP: &[&str] =
    &["connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "upgrade"];

pub(super) struct Proxy {
    dialler: Dialler,
    /// Why requests failed, each cause once.
    notes: Mutex<Vec<String>>,
}

struct Refusal {
    status: StatusCode,
    why: String,
}

/// The far side of a connection's latest request.
enum Upstream {
    Tunnel(OnUpgrade, TcpStream),
    Exchange { _task: AbortOnDropHandle<hyper::Result<()>> },
}

impl Proxy {
    /// `setting` says where the operator wrote `network`.
    pub fn new(network: Network, setting: &'static str) -> Arc<Self> {
        Arc::new(Self { dialler: Dialler { network, setting }, notes: Mutex::default() })
    }

    /// Dropping the future closes the listener and every connection.
    pub async fn serve(self: &Arc<Self>, listener: std::net::TcpListener) -> io::Result<Infallible> {
        let listener = TcpListener::from_std(listener)?;
        let mut connections = JoinSet::new();
        loop {
            // Those that have ended count until they are joined, and are joined at once.
            if connections.len() == MAX_CONNECTIONS {
                connections.join_next().await;
            }
            match listener.accept().await {
                Ok((stream, _)) => drop(connections.spawn(self.clone().converse(stream).in_current_span())),
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            }
        }
    }

    /// For the model, since most programs do not show what a proxy says as it refuses a tunnel.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        std::mem::take(&mut *self.notes.lock()).into_iter().map(|why| format!("[Network: {why}]\n"))
    }

    async fn converse(self: Arc<Self>, stream: TcpStream) {
        let _ = stream.set_nodelay(true);
        let upstream = Mutex::new(None);
        let answer = |request| async {
            let (response, far_side) = match self.open(request).await {
                Ok((response, far_side)) => (response, Some(far_side)),
                Err(refusal) => (self.refuse(refusal), None),
            };
            *upstream.lock() = far_side;
            Ok::<_, Infallible>(response)
        };
        // A broken connection is for the command to notice.
        let _ = server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(HEADER_TIMEOUT)
            .max_header_size(MAX_HEADER_BYTES)
            .max_buf_size(BUFFER_BYTES)
            .preserve_header_case(true)
            .serve_connection(TokioIo::new(stream), service_fn(answer))
            .with_upgrades()
            .await;
        if let Some(Upstream::Tunnel(upgrade, mut far)) = upstream.into_inner()
            && let Ok(near) = upgrade.await
        {
            let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut far).await;
        }
    }

    async fn open(&self, request: Request<Incoming>) -> Result<(Response<Body>, Upstream), Refusal> {
        let (host, port) = target(&request).map_err(|why| Refusal {
            status: StatusCode::BAD_REQUEST,
            why: format!("the proxy cannot use a request's target: {why}"),
        })?;
        let far = self.dialler.connect(&host, port).await?;
        let _ = far.set_nodelay(true);
        if request.method() == Method::CONNECT {
            return Ok((Response::default(), Upstream::Tunnel(hyper::upgrade::on(request), far)));
        }
        let name = if port == 80 { host.to_string() } else { format!("{host}:{port}") };
        forward(request, name, far).await.map_err(|error| dial::unreachable(&host, port, error))
    }

    fn refuse(&self, Refusal { status, why }: Refusal) -> Response<Body> {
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

/// What points programs at the proxy. The names of loopback that are not listed stay the command's own.
pub(super) fn variables(network: &Network) -> impl Iterator<Item = (OsString, OsString)> {
    let url = format!("http://127.0.0.1:{PORT}");
    let is_own = |name: &&str| Host::with_port(name).is_ok_and(|(host, _)| !network.lists(&host));
    let own = ["localhost", "127.0.0.1", "::1", "0.0.0.0"].into_iter().filter(is_own).collect::<Vec<_>>().join(",");
    [("http_proxy", url.clone()), ("https_proxy", url), ("no_proxy", own)]
        .into_iter()
        .flat_map(|(name, value)| [(name.into(), (&value).into()), (name.to_uppercase().into(), value.into())])
        .chain([("NODE_USE_ENV_PROXY".into(), "1".into())])
}

fn target(request: &Request<Incoming>) -> Result<(Host, u16), &'static str> {
    let uri = request.uri();
    let is_tunnel = request.method() == Method::CONNECT;
    let authority = uri.authority().filter(|_| is_tunnel || uri.scheme_str() == Some("http"));
    let (host, port) = Host::with_port(authority.ok_or("expected CONNECT, or a whole http:// URL")?.as_str())?;
    Ok((host, port.or((!is_tunnel).then_some(80)).ok_or("CONNECT needs a port")?))
}

async fn forward(
    mut request: Request<Incoming>,
    name: String,
    far: TcpStream,
) -> io::Result<(Response<Body>, Upstream)> {
    let uri = request.uri();
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = Uri::try_from(format!("{}{query}", uri.path())).map_err(io::Error::other)?;
    *request.version_mut() = Version::HTTP_11;
    strip(request.headers_mut());
    // Another `Host` would reach another site at the same address.
    request.headers_mut().insert(header::HOST, name.try_into().map_err(io::Error::other)?);

    let mut builder = client::conn::http1::Builder::new();
    let handshake = builder.max_buf_size(BUFFER_BYTES).preserve_header_case(true).handshake(TokioIo::new(far));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    let exchange = Upstream::Exchange { _task: AbortOnDropHandle::new(tokio::spawn(connection)) };
    let mut response = sender.send_request(request).await.map_err(io::Error::other)?;
    *response.version_mut() = Version::HTTP_11;
    strip(response.headers_mut());
    Ok((response.map(Body::new), exchange))
}

/// Removes the headers that are about one connection.
fn strip(headers: &mut HeaderMap) {
    let lists = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let named: Vec<String> = lists.flat_map(|list| list.split(',')).map(|name| name.trim().into()).collect();
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    for name in named.iter().map(String::as_str).chain(HOP_BY_HOP.iter().copied()) {
        headers.remove(name);
    }
}
