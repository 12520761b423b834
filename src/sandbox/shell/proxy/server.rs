//! Accepts a command's connections, and reads its requests from them.

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::Body;
use hyper::body::Incoming;
use hyper::header::UPGRADE;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustix::process::Pid;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tracing::Instrument;

use super::forwarder::RequestForwarder;
use super::host_connection::HostConnection;
use super::notes::ProxyNotes;
use super::secrets::{CertificateAuthority, ShellSecrets};
use super::target::ProxyTarget;
use crate::agent::NetworkAllowList;
use crate::net::egress::{EgressConnector, EgressRefusal};
use crate::sandbox::shell::connection_gate::{ConnectionGate, ConnectionPermit};
use crate::sandbox::shell::network_access::NetworkAccess;
use crate::sandbox::shell::os::owns_connection;
use crate::sandbox::shell::proxy_listener::ProxyListener;
use crate::secret_values::UserSecrets;
use crate::task::run_blocking;

/// The limit on simultaneous connections. Further connections wait.
const MAX_CONNECTIONS: usize = 128;
const MAX_HEADER_BYTES: usize = 64 << 10;
const BUFFER_BYTES: usize = 2 * MAX_HEADER_BYTES;
/// The time limit for a request's headers, which is also the limit for an idle connection.
const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// The first byte that a TLS client sends. No HTTP request begins with it.
const TLS_HANDSHAKE: u8 = 0x16;
const NOT_OWN_PROCESS: &str =
    "a request was refused, because a command's proxy serves only that command's own processes";

/// The proxy for one command.
pub(in crate::sandbox::shell) struct CommandProxy {
    forwarder: RequestForwarder,
    /// Present if the agent has secrets.
    authority: Option<Arc<CertificateAuthority>>,
}

/// What a client's latest request has opened.
enum ProxyUpstream {
    Exchange {
        _connection: HostConnection,
    },
    OpaqueTunnel {
        upgrade: OnUpgrade,
        remote: TcpStream,
        permit: ConnectionPermit,
    },
    /// A tunnel to a host that has a secret. The host is connected to once there is a request for it.
    SecretTunnel {
        upgrade: OnUpgrade,
        target: ProxyTarget,
        authority: Arc<CertificateAuthority>,
    },
}

impl CommandProxy {
    /// Creates a proxy that allows `network`. `setting` is the name of the setting that `network` came from.
    pub fn new(
        network: NetworkAllowList,
        setting: &'static str,
        gate: ConnectionGate,
        secrets: Option<&ShellSecrets>,
        user_secrets: &UserSecrets,
    ) -> Arc<Self> {
        let forwarder = RequestForwarder {
            connector: EgressConnector { network, setting },
            gate,
            secrets: secrets.map(|secrets| secrets.values(user_secrets)).unwrap_or_default(),
            notes: ProxyNotes::default(),
            own_servers: OnceLock::new(),
        };
        Arc::new(Self { forwarder, authority: secrets.map(ShellSecrets::authority) })
    }

    /// Serves the connections of the command below `supervisor`. Dropping the future closes the listener and every
    /// connection.
    pub async fn serve(self: &Arc<Self>, listener: ProxyListener, supervisor: Pid) -> io::Result<Infallible> {
        let checks_owner = listener.is_shared() && !matches!(self.forwarder.gate.access, NetworkAccess::Shared);
        let owner = checks_owner.then_some(supervisor);
        self.forwarder.own_servers.get_or_init(|| listener.own_servers.clone());
        let listener = listener.into_acceptor()?;
        let mut connections = JoinSet::new();
        loop {
            // Connections that have ended count until they are joined, and joining them does not wait.
            if connections.len() == MAX_CONNECTIONS {
                connections.join_next().await;
            }
            match listener.accept().await {
                Ok(stream) => drop(connections.spawn(self.clone().serve_client(stream, owner).in_current_span())),
                Err(_) => tokio::time::sleep(ACCEPT_RETRY).await,
            }
        }
    }

    /// Returns the notes for the model that have been made since the last call.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.forwarder.notes.take_lines()
    }

    /// If there is an `owner`, only the processes below that supervisor are served.
    async fn serve_client(self: Arc<Self>, stream: TcpStream, owner: Option<Pid>) {
        let is_served = match (owner, stream.peer_addr(), stream.local_addr()) {
            (None, ..) => true,
            (Some(owner), Ok(client), Ok(proxy)) => run_blocking(move || owns_connection(owner, client, proxy)).await,
            _ => false,
        };
        let _ = stream.set_nodelay(true);
        let upstream = Mutex::new(None);
        let answer = |request| async {
            *upstream.lock() = None;
            let opened = if is_served {
                self.open(request).await
            } else {
                Err(EgressRefusal { status: StatusCode::FORBIDDEN, why: NOT_OWN_PROCESS.into() })
            };
            let response = match opened {
                Ok((response, opened)) => {
                    *upstream.lock() = Some(opened);
                    response
                }
                Err(refusal) => self.forwarder.notes.refuse(refusal),
            };
            Ok::<_, Infallible>(response)
        };
        // The command notices a broken connection by itself, so errors are ignored.
        let _ = http_server().serve_connection(TokioIo::new(stream), service_fn(answer)).with_upgrades().await;
        match upstream.into_inner() {
            Some(ProxyUpstream::OpaqueTunnel { upgrade, mut remote, permit: _permit }) => {
                if let Ok(client) = upgrade.await {
                    let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut remote).await;
                }
            }
            Some(ProxyUpstream::SecretTunnel { upgrade, target, authority }) => {
                let _ = self.serve_secret_tunnel(upgrade, &target, &authority).await;
            }
            Some(ProxyUpstream::Exchange { .. }) | None => {}
        }
    }

    async fn open(&self, request: Request<Incoming>) -> Result<(Response<Body>, ProxyUpstream), EgressRefusal> {
        let target = ProxyTarget::of(&request).map_err(|why| EgressRefusal {
            status: StatusCode::BAD_REQUEST,
            why: format!("the proxy cannot use a request's target: {why}"),
        })?;
        if request.method() != Method::CONNECT {
            let mut connection = self.forwarder.connect(&target, false).await?;
            let response = self.forwarder.forward(request, &target, &mut connection).await?;
            return Ok((response, ProxyUpstream::Exchange { _connection: connection }));
        }
        let upgrade = hyper::upgrade::on(request);
        let has_secret = self.forwarder.secrets_of(&target).next().is_some();
        if let Some(authority) = self.authority.clone().filter(|_| has_secret) {
            return Ok((Response::default(), ProxyUpstream::SecretTunnel { upgrade, target, authority }));
        }
        let (remote, permit) = self.forwarder.open_tunnel(&target).await?;
        Ok((Response::default(), ProxyUpstream::OpaqueTunnel { upgrade, remote, permit }))
    }

    /// Answers in the name of `target`. Some clients send plain HTTP through a tunnel too.
    async fn serve_secret_tunnel(
        &self,
        upgrade: OnUpgrade,
        target: &ProxyTarget,
        authority: &CertificateAuthority,
    ) -> io::Result<()> {
        let mut client = BufReader::new(TokioIo::new(upgrade.await.map_err(io::Error::other)?));
        let is_tls = timeout(HEADER_TIMEOUT, client.fill_buf()).await??.first() == Some(&TLS_HANDSHAKE);
        if !is_tls {
            return self.serve_tunnelled_requests(client, target, false).await;
        }
        let accepted = timeout(HEADER_TIMEOUT, authority.acceptor_for(&target.host)?.accept(client)).await?;
        let client = accepted.inspect_err(|_| {
            self.forwarder.notes.add(format!(
                "a program broke off TLS with {target}. That host has a secret, so the program must speak HTTP/1.1 and \
                 trust the certificates in $SSL_CERT_FILE"
            ));
        })?;
        self.serve_tunnelled_requests(client, target, true).await
    }

    /// Passes each request of a tunnel on to `target`, over one connection for as long as the host keeps it.
    async fn serve_tunnelled_requests(
        &self,
        client: impl AsyncRead + AsyncWrite + Unpin,
        target: &ProxyTarget,
        is_tls: bool,
    ) -> io::Result<()> {
        let forwarder = &self.forwarder;
        let kept: &Mutex<Option<HostConnection>> = &Mutex::new(None);
        let answer = move |request: Request<Incoming>| async move {
            if let Err(refusal) = check_not_upgrade(&request, target) {
                return Ok(forwarder.notes.refuse(refusal));
            }
            let last = kept.lock().take();
            if let Some(mut connection) = last
                && connection.is_reusable().await
            {
                // A host may close an idle connection just as it is used. The client sees the same, and tries again.
                let response = forwarder.forward(request, target, &mut connection).await;
                *kept.lock() = Some(connection);
                return response.map_err(|refusal| io::Error::other(refusal.why));
            }
            let exchange = async {
                let mut connection = forwarder.connect(target, is_tls).await?;
                let response = forwarder.forward(request, target, &mut connection).await?;
                *kept.lock() = Some(connection);
                Ok(response)
            };
            Ok(exchange.await.unwrap_or_else(|refusal| forwarder.notes.refuse(refusal)))
        };
        http_server().serve_connection(TokioIo::new(client), service_fn(answer)).await.map_err(io::Error::other)
    }
}

fn http_server() -> Builder {
    let mut builder = Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEADER_TIMEOUT)
        .max_header_size(MAX_HEADER_BYTES)
        .max_buf_size(BUFFER_BYTES)
        .preserve_header_case(true);
    builder
}

/// Refuses a request that would leave HTTP behind. An offer of HTTP/2 needs no refusal, since it is simply not passed on.
fn check_not_upgrade(request: &Request<Incoming>, target: &ProxyTarget) -> Result<(), EgressRefusal> {
    let is_websocket =
        request.headers().get(UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
    if is_websocket || request.method() == Method::CONNECT {
        let why = format!("{target} has a secret, so it takes only HTTP requests, and no WebSocket or further tunnel");
        return Err(EgressRefusal { status: StatusCode::NOT_IMPLEMENTED, why });
    }
    Ok(())
}
