//! Passes a command's requests on to their hosts. The values of secrets are put in on the way out, and masked on the way
//! back.

use std::sync::{Arc, OnceLock};

use axum::body::Body;
use hyper::body::Incoming;
use hyper::header::{self, HeaderMap};
use hyper::{Request, Response, StatusCode};
use tokio::net::TcpStream;

use super::host_connection::HostConnection;
use super::notes::ProxyNotes;
use super::secrets::{Secret, ask_for_readable_answer, mask_response};
use super::target::ProxyTarget;
use crate::net::egress::{EgressConnection, EgressConnector, EgressRefusal, proxy_credentials};
use crate::sandbox::shell::connection_gate::{ConnectionGate, ConnectionPermit};
use crate::sandbox::shell::proxy_listener::OwnServers;
use crate::secret_values::{SecretMask, StreamMasker};

/// The headers that are not forwarded. `Transfer-Encoding` is kept, because hyper uses it to frame the body.
const HOP_BY_HOP: &[&str] =
    &["connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "upgrade"];

/// Makes the connections of one command, and passes its requests on.
pub struct RequestForwarder {
    pub connector: EgressConnector,
    pub gate: ConnectionGate,
    pub secrets: Vec<Secret>,
    pub notes: ProxyNotes,
    /// Set once the proxy has its listener.
    pub own_servers: OnceLock<Arc<dyn OwnServers>>,
}

impl RequestForwarder {
    /// Returns the secrets that may be sent to `target`. A secret's hosts can be more than this command's list allows,
    /// and a loopback port that is not in that list is a server of the command's own.
    pub fn secrets_of(&self, target: &ProxyTarget) -> impl Iterator<Item = &Secret> {
        let is_listed = self.connector.check_listed(&target.host, target.port).is_ok();
        self.secrets.iter().filter(move |secret| is_listed && secret.config.hosts.allows(&target.host, target.port))
    }

    /// Opens a connection whose bytes are not read.
    pub async fn open_tunnel(&self, target: &ProxyTarget) -> Result<(TcpStream, ConnectionPermit), EgressRefusal> {
        if let Some(stream) = self.connect_to_own_server(target).await {
            return Ok((stream, ConnectionPermit::within_sandbox()));
        }
        let permit = self.admit(target).await?;
        Ok((self.connector.connect(&target.host, target.port).await?, permit))
    }

    /// Opens a connection for [`Self::forward`].
    pub async fn connect(&self, target: &ProxyTarget, is_tls: bool) -> Result<HostConnection, EgressRefusal> {
        let (permit, connection) = match self.connect_to_own_server(target).await {
            Some(stream) => (ConnectionPermit::within_sandbox(), EgressConnection { stream, proxy: None }),
            None => (self.admit(target).await?, self.connector.open(&target.host, target.port, is_tls).await?),
        };
        HostConnection::start(connection, permit, target, is_tls).await.map_err(|error| target.unreachable(error))
    }

    /// If one port of a loopback name is listed, programs send the proxy their requests for all of its ports. The others
    /// mean the sandbox's own servers.
    async fn connect_to_own_server(&self, target: &ProxyTarget) -> Option<TcpStream> {
        let ProxyTarget { host, port } = target.clone();
        if !host.is_loopback() || self.connector.check_listed(&host, port).is_ok() {
            return None;
        }
        let own_servers = self.own_servers.get()?.clone();
        let stream = tokio::task::spawn_blocking(move || own_servers.connect(port)).await.ok()?.ok()?;
        stream.set_nonblocking(true).and_then(|()| stream.set_nodelay(true)).ok()?;
        TcpStream::from_std(stream).ok()
    }

    /// The list is checked first, because a request that it refuses has not used the network.
    async fn admit(&self, target: &ProxyTarget) -> Result<ConnectionPermit, EgressRefusal> {
        self.connector.check_listed(&target.host, target.port)?;
        let admitted = self.gate.admit(&target.host, target.port).await;
        admitted.map_err(|why| EgressRefusal { status: StatusCode::FORBIDDEN, why })
    }

    /// Returns the answer for the command, or an error if the host gave none.
    pub async fn forward(
        &self,
        mut request: Request<Incoming>,
        target: &ProxyTarget,
        connection: &mut HostConnection,
    ) -> Result<Response<Body>, EgressRefusal> {
        strip_hop_by_hop(request.headers_mut());
        for secret in self.secrets_of(target) {
            if connection.is_confidential {
                secret.fill_in(request.headers_mut());
            } else if secret.is_asked_for(request.headers()) {
                let name = &secret.config.name;
                self.notes.add(format!("{target} got the placeholder of {name}, as its value is sent only over https"));
            }
        }
        let mut masks = self.secret_masks(target).await?;
        // A proxy's error page may quote the request that it got.
        if let Some(credentials) = connection.http_proxy.as_ref().and_then(proxy_credentials) {
            masks.push(SecretMask::for_server_proxy(&credentials).map_err(|error| target.unreachable(error))?);
        }
        if !masks.is_empty() {
            ask_for_readable_answer(request.headers_mut());
        }

        let response = connection.send(request).await.map_err(|error| target.unreachable(error))?;
        let mut response = if masks.is_empty() {
            response.map(Body::new)
        } else {
            let notes = self.notes.clone();
            let source = target.clone();
            let on_found = move |name: &str| notes.add(format!("{name} is replaced by * in the answer of {source}"));
            mask_response(response, StreamMasker::new(masks, on_found)).unwrap_or_else(|fault| {
                let why = format!("the answer of {target} is withheld: it {fault}, and so could hide a secret");
                self.notes.refuse(EgressRefusal { status: StatusCode::BAD_GATEWAY, why })
            })
        };
        strip_hop_by_hop(response.headers_mut());
        Ok(response)
    }

    /// Returns the masks for all of the host's secrets, because it may echo what it was sent in an earlier request.
    async fn secret_masks(&self, target: &ProxyTarget) -> Result<Vec<Arc<SecretMask>>, EgressRefusal> {
        let values: Vec<_> = self.secrets_of(target).flat_map(Secret::values_to_mask).collect();
        let mut masks = Vec::new();
        for value in values {
            value.prepare_mask().await;
            masks.push(value.mask().map_err(|fault| EgressRefusal {
                status: StatusCode::BAD_GATEWAY,
                why: format!("a secret of {target} {fault}"),
            })?);
        }
        Ok(masks)
    }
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
