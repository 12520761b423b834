//! Sends the requests of OAuth. An MCP server chooses their URLs, so each is checked before it is used.

use std::net::SocketAddr;
use std::time::Duration;

use reqwest::header::{ACCEPT, LOCATION};
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::time::timeout;

use crate::agent::NetworkHost;
use crate::net::{build_http_client, http_client_builder, is_local_url, root_cause};

/// The longest that one request may take, with the look-up of its host.
pub const OAUTH_REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_RESPONSE_BYTES: usize = 256 << 10;
const MAX_REDIRECTS: usize = 3;

/// Which hosts the sign-in to one MCP server may lead to. Any host that the operator has not named must be public, and
/// must be reached over TLS.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct OAuthHostRules {
    /// The origin of the MCP server.
    pub origin: String,
    /// Whether the MCP server is on this machine, and so may name others that are.
    is_local: bool,
    private_hosts: Vec<String>,
}

pub(super) struct OAuthResponse {
    pub status: StatusCode,
    /// Null unless the body is JSON.
    pub body: Value,
    location: Option<String>,
}

impl OAuthHostRules {
    pub(super) fn new(server: &Url, private_hosts: &[String]) -> Self {
        let origin = server.origin().ascii_serialization();
        Self { origin, is_local: is_local_url(server), private_hosts: private_hosts.to_vec() }
    }

    fn trusts(&self, url: &Url) -> bool {
        url.origin().ascii_serialization() == self.origin
            || (self.is_local && is_local_url(url))
            || self.private_hosts.iter().any(|host| Some(host.as_str()) == url.host_str())
    }

    /// Checks all that can be told of a URL without looking up its host.
    pub(super) fn check(&self, text: &str) -> Result<Url, String> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.filter(|url| url.username().is_empty() && url.password().is_none());
        let url = url.ok_or("its sign-in names something that is not an http:// or https:// URL")?;
        if url.scheme() == "http" && !self.trusts(&url) {
            return Err(format!("its sign-in leads to {}, which has no TLS", url.origin().ascii_serialization()));
        }
        Ok(url)
    }

    /// Fetches a document, and checks each redirect as it does the first URL.
    pub(super) async fn get(&self, url: &str) -> Result<OAuthResponse, String> {
        let mut url = self.check(url)?;
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send(&url, |client| client.get(url.clone())).await?;
            let location = response.location.as_deref().filter(|_| response.status.is_redirection());
            match location.and_then(|location| url.join(location).ok()) {
                Some(next) => url = self.check(next.as_str())?,
                None => return Ok(response),
            }
        }
        Ok(OAuthResponse { status: StatusCode::NOT_FOUND, body: Value::Null, location: None })
    }

    /// No redirect is followed, because it would take the body's secrets along.
    pub(super) async fn post(
        &self,
        url: &str,
        fill: impl FnOnce(RequestBuilder) -> RequestBuilder,
    ) -> Result<OAuthResponse, String> {
        let url = self.check(url)?;
        self.send(&url, |client| fill(client.post(url.clone()))).await
    }

    async fn send(&self, url: &Url, request: impl FnOnce(&Client) -> RequestBuilder) -> Result<OAuthResponse, String> {
        let host = url.host_str().unwrap_or_default();
        let failed = |error: reqwest::Error| format!("{host} could not be reached: {}", root_cause(&error));
        let exchange = async {
            let client = self.client_for(url).await?;
            let mut response = request(&client).header(ACCEPT, "application/json").send().await.map_err(failed)?;
            let location = response.headers().get(LOCATION).and_then(|value| value.to_str().ok()).map(String::from);
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(failed)? {
                body.extend_from_slice(&chunk);
                if body.len() > MAX_RESPONSE_BYTES {
                    return Err(format!("the answer of {host} is over {} KiB", MAX_RESPONSE_BYTES >> 10));
                }
            }
            let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(&body);
            Ok(OAuthResponse {
                status: response.status(),
                body: serde_json::from_str(&text).unwrap_or_default(),
                location,
            })
        };
        let timed_out = |_| Err(format!("{host} did not answer within {} s", OAUTH_REQUEST_TIMEOUT.as_secs()));
        timeout(OAUTH_REQUEST_TIMEOUT, exchange).await.unwrap_or_else(timed_out)
    }

    /// The client connects only to the addresses that were checked, so a second answer of the name server changes nothing.
    async fn client_for(&self, url: &Url) -> Result<Client, String> {
        let mut builder = http_client_builder(url);
        if !self.trusts(url) {
            let host = url.host_str().unwrap_or_default();
            let port = url.port_or_known_default().unwrap_or_default();
            // A name that does not resolve here can still be reached through a proxy.
            let found = tokio::net::lookup_host(format!("{host}:{port}")).await;
            let addresses: Vec<_> = found.into_iter().flatten().collect();
            check_public(url, &addresses)?;
            builder = builder.resolve_to_addrs(host, &addresses);
        }
        build_http_client(builder).await
    }
}

fn check_public(url: &Url, addresses: &[SocketAddr]) -> Result<(), String> {
    let host = url.host_str().unwrap_or_default();
    let has_public_name = NetworkHost::parse_with_port(host).is_ok_and(|(host, _)| host.may_be_public());
    let is_public = |address: &SocketAddr| NetworkHost::from(address.ip().to_canonical()).may_be_public();
    if has_public_name && addresses.iter().all(is_public) {
        return Ok(());
    }
    Err(format!("its sign-in leads to {host}, which is not public; if that is meant, list it in `oauth.private_hosts`"))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns whether a request would be sent if the URL's host had this address. Nothing is looked up or connected to.
    fn allows(server: &str, url: &str, address: &str) -> bool {
        let rules = OAuthHostRules::new(&server.parse().unwrap(), &["sso.corp.example".into()]);
        let addresses = [SocketAddr::new(address.parse().unwrap(), 443)];
        rules.check(url).is_ok_and(|url| rules.trusts(&url) || check_public(&url, &addresses).is_ok())
    }

    #[test]
    fn a_public_server_leads_only_to_public_hosts_and_those_that_the_operator_names() {
        for (url, address, is_allowed) in [
            ("https://login.example.com/token", "11.0.0.1", true),
            ("https://mcp.example.com/token", "10.0.0.1", true),
            ("https://sso.corp.example/token", "10.0.0.1", true),
            ("http://login.example.com/token", "11.0.0.1", false),
            ("https://login.example.com/token", "10.0.0.1", false),
            ("https://login.example.com/token", "::ffff:127.0.0.1", false),
            ("https://mcp.example.com:8443/token", "127.0.0.1", false),
            ("https://localhost/token", "11.0.0.1", false),
            ("https://0x7f000001/token", "127.0.0.1", false),
            ("https://[fe80::1]/token", "fe80::1", false),
            ("javascript:alert(1)", "11.0.0.1", false),
        ] {
            assert_eq!(allows("https://mcp.example.com/mcp", url, address), is_allowed, "{url} at {address}");
        }
    }

    #[test]
    fn a_local_server_may_name_this_machine_but_not_its_network() {
        assert!(allows("http://localhost:1/mcp", "http://127.0.0.1:2/token", "127.0.0.1"));
        assert!(!allows("http://localhost:1/mcp", "https://10.0.0.1/token", "10.0.0.1"));
    }
}
