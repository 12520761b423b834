//! An HTTP/1.1 connection from the proxy to one host, over which a command's requests are passed on.

use std::io;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::header::{HOST, PROXY_AUTHORIZATION};
use hyper::{Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;
use reqwest::Url;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::target::ProxyTarget;
use crate::net::egress::{EgressConnection, proxy_authorization, proxy_refusal, start_tls};
use crate::sandbox::shell::connection_gate::ConnectionPermit;

const BUFFER_BYTES: usize = 128 << 10;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// Dropping this value closes the connection, even while an answer is being read.
pub struct HostConnection {
    sender: SendRequest<Incoming>,
    _task: AbortOnDropHandle<()>,
    /// The value of `Host`.
    authority: String,
    /// The server's own proxy, if that is what reads the requests.
    pub http_proxy: Option<Url>,
    /// Whether only the host can read what is sent: the connection has TLS, or does not leave this machine.
    pub is_confidential: bool,
}

impl HostConnection {
    pub async fn start(
        connection: EgressConnection,
        permit: ConnectionPermit,
        target: &ProxyTarget,
        is_tls: bool,
    ) -> io::Result<Self> {
        let EgressConnection { stream, proxy } = connection;
        let authority = target.authority(is_tls);
        if is_tls {
            let stream = timeout(HANDSHAKE_TIMEOUT, start_tls(stream, &target.host)).await??;
            return Ok(Self { is_confidential: true, ..Self::over(stream, permit, authority).await? });
        }
        let is_confidential = proxy.is_none() && stream.peer_addr()?.ip().is_loopback();
        Ok(Self { http_proxy: proxy, is_confidential, ..Self::over(stream, permit, authority).await? })
    }

    async fn over(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        permit: ConnectionPermit,
        authority: String,
    ) -> io::Result<Self> {
        let mut builder = Builder::new();
        let handshake = builder.max_buf_size(BUFFER_BYTES).preserve_header_case(true).handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        let task = tokio::spawn(async move {
            let _permit = permit;
            // The request or the body that an error cuts short reports it too.
            let _ = connection.await;
        });
        Ok(Self { sender, _task: AbortOnDropHandle::new(task), authority, http_proxy: None, is_confidential: false })
    }

    /// Waits until the last answer has been read, and returns whether the connection can take another request.
    pub async fn is_reusable(&mut self) -> bool {
        self.sender.ready().await.is_ok()
    }

    /// Sends a request to this connection's host, whichever host the request itself names.
    pub async fn send(&mut self, mut request: Request<Incoming>) -> io::Result<Response<Incoming>> {
        let uri = request.uri();
        let origin = if self.http_proxy.is_some() { format!("http://{}", self.authority) } else { String::new() };
        let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        // Anything else would run on from the origin, and so name another host.
        if self.http_proxy.is_some() && !uri.path().starts_with('/') {
            return Err(io::Error::other("the request has no path"));
        }
        *request.uri_mut() = Uri::try_from(format!("{origin}{}{query}", uri.path())).map_err(io::Error::other)?;
        *request.version_mut() = Version::HTTP_11;
        // A different `Host` header would reach another site at the same address.
        request.headers_mut().insert(HOST, self.authority.parse().map_err(io::Error::other)?);
        if let Some(value) = self.http_proxy.as_ref().and_then(proxy_authorization) {
            request.headers_mut().insert(PROXY_AUTHORIZATION, value.parse().map_err(io::Error::other)?);
        }

        let mut response = self.sender.send_request(request).await.map_err(io::Error::other)?;
        if self.http_proxy.is_some() && response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            return Err(proxy_refusal(response.status()));
        }
        *response.version_mut() = Version::HTTP_11;
        Ok(response)
    }
}
