//! Downloads a URL that a model chose.
//!
//! Each request of a chain of redirects is checked by itself, and its client can connect only to the addresses that
//! passed the check. No request carries a cookie, a key or a referrer.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, LOCATION};
use reqwest::{Proxy, Response, StatusCode, Url};

use super::body;
use crate::agent::{NetworkAllowList, NetworkHost};
use crate::core::protocol::ToolErrorCode;
use crate::documents::MediaType;
use crate::net::egress::{EgressConnector, EgressRefusal, EgressRoute};
use crate::net::{build_http_client, http_client_builder, root_cause};
use crate::sandbox::SandboxError;

const MAX_DOWNLOAD_BYTES: usize = 32 << 20;
const MAX_REDIRECTS: usize = 10;
const MAX_URL_BYTES: usize = 8 << 10;
/// The time for all redirects and the body together.
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(60);
const SETTING: &str = "web.fetch";
const ACCEPTED_TYPES: &str = "text/markdown, text/html;q=0.9, */*;q=0.8";

type Result<T> = std::result::Result<T, SandboxError>;

pub(super) struct Download {
    /// The address after any redirects.
    pub url: Url,
    pub media_type: MediaType,
    pub bytes: Vec<u8>,
}

/// Parses a URL, and refuses one that cannot be fetched whatever its host resolves to. Does no I/O.
pub fn checked_url(text: &str, network: &NetworkAllowList) -> Result<Url> {
    let url = Url::parse(text.trim()).map_err(|error| {
        SandboxError::invalid(format!("url is not valid: {error}. Give a whole one, as in https://example.com/page."))
    })?;
    check(url, network)
}

fn check(mut url: Url, network: &NetworkAllowList) -> Result<Url> {
    url.set_fragment(None);
    if !matches!(url.scheme(), "http" | "https") {
        return Err(SandboxError::invalid("Only http and https URLs can be fetched."));
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err(SandboxError::invalid("A URL with a user name or a password cannot be fetched."));
    }
    if url.as_str().len() > MAX_URL_BYTES {
        return Err(SandboxError::invalid(format!("The URL is longer than {MAX_URL_BYTES} bytes.")));
    }
    let Target { host, port } = Target::of(&url)?;
    if !network.includes_public() && !network.allows(&host, port) {
        let message = format!("{host}:{port} is not in {SETTING}, which allows {network}.");
        return Err(SandboxError::new(ToolErrorCode::PolicyDenied, message));
    }
    Ok(url)
}

struct Target {
    host: NetworkHost,
    port: u16,
}

impl Target {
    fn of(url: &Url) -> Result<Self> {
        let (host, _) = NetworkHost::parse_with_port(url.host_str().unwrap_or_default())
            .map_err(|cause| SandboxError::invalid(format!("The URL's host is not valid: {cause}.")))?;
        Ok(Self { host, port: url.port_or_known_default().unwrap_or_default() })
    }
}

pub(super) async fn download(url: Url, network: &NetworkAllowList) -> Result<Download> {
    let message = format!("{url} was not fetched within {} s.", DOWNLOAD_TIMEOUT.as_secs());
    let connector = EgressConnector { network: network.clone(), setting: SETTING };
    let downloading = tokio::time::timeout(DOWNLOAD_TIMEOUT, follow_redirects(url, &connector));
    downloading.await.unwrap_or_else(|_| Err(SandboxError::new(ToolErrorCode::Timeout, message)))
}

async fn follow_redirects(first_url: Url, connector: &EgressConnector) -> Result<Download> {
    let mut response = get(&first_url, connector).await?;
    let mut url = first_url.clone();
    let mut redirects = 0;
    while let Some(location) = redirect_location(&response) {
        redirects += 1;
        if redirects > MAX_REDIRECTS {
            let message = format!("{first_url} redirects more than {MAX_REDIRECTS} times.");
            return Err(SandboxError::new(ToolErrorCode::LimitExceeded, message));
        }
        let in_redirect = |error: SandboxError| {
            SandboxError::new(error.code, format!("{first_url} redirects to {location:.300}. {error}"))
        };
        let next = url.join(&location).map_err(|error| SandboxError::invalid(format!("It is not valid: {error}.")));
        url = next.and_then(|next| check(next, &connector.network)).map_err(in_redirect)?;
        response = get(&url, connector).await.map_err(in_redirect)?;
    }
    if !response.status().is_success() {
        let message = format!("{url} answered with HTTP {}.", response.status());
        return Err(SandboxError::new(body::error_code(&response), message));
    }
    let media_type = MediaType::parse(&body::header(&response, CONTENT_TYPE).unwrap_or_default());
    let bytes = body::read(response, MAX_DOWNLOAD_BYTES, url.as_str()).await?;
    Ok(Download { url, media_type, bytes })
}

fn redirect_location(response: &Response) -> Option<String> {
    body::header(response, LOCATION).filter(|_| matches!(response.status().as_u16(), 301..=303 | 307 | 308))
}

async fn get(url: &Url, connector: &EgressConnector) -> Result<Response> {
    let Target { host, port } = Target::of(url)?;
    let unreachable =
        |cause| SandboxError::new(ToolErrorCode::IoError, format!("{host}:{port} cannot be reached: {cause}."));
    let builder = http_client_builder(url).no_proxy();
    let builder = match connector.route(&host, port, url.scheme() == "https").await.map_err(refusal_error)? {
        EgressRoute::Direct(addresses) => builder.dns_resolver(Arc::new(CheckedAddresses(addresses))),
        EgressRoute::ThroughProxy(proxy) => {
            builder.proxy(Proxy::all(proxy).map_err(|error| unreachable(root_cause(&error)))?)
        }
    };
    let client = build_http_client(builder).await.map_err(unreachable)?;
    let request = client.get(url.clone()).header(ACCEPT, ACCEPTED_TYPES).header(ACCEPT_ENCODING, "gzip");
    request.send().await.map_err(|error| unreachable(root_cause(&error)))
}

fn refusal_error(refusal: EgressRefusal) -> SandboxError {
    let code = match refusal.status {
        StatusCode::FORBIDDEN => ToolErrorCode::PolicyDenied,
        StatusCode::GATEWAY_TIMEOUT => ToolErrorCode::Timeout,
        _ => ToolErrorCode::IoError,
    };
    SandboxError::new(code, refusal.why + ".")
}

/// Answers every look-up with the addresses that were checked, so a name cannot change its address in between.
struct CheckedAddresses(Vec<SocketAddr>);

impl Resolve for CheckedAddresses {
    fn resolve(&self, _: Name) -> Resolving {
        let addresses: Addrs = Box::new(self.0.clone().into_iter());
        Box::pin(std::future::ready(Ok(addresses)))
    }
}
