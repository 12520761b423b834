//! Where requests go and which headers they carry, from the settings and the environment.
//!
//! No error from here quotes a URL or a header's value, since either may hold a key.

use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, ClientBuilder, Response, StatusCode, Url};
use tokio::sync::OnceCell;

use super::address::Address;
use super::authentication::Authentication;
use super::credentials::Credential;
use super::fault::Fault;
use crate::agent::{BadSetting, ModelConfig, ProviderRow, WireFormat};

const ANTHROPIC_VERSION: &str = "2023-06-01";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Anything shorter is a placeholder such as `x`, and hiding it would garble every message.
pub(crate) const MIN_SECRET_BYTES: usize = 4;
/// A header whose name holds one of these has a secret value, even where it is written out in the settings.
const SECRET_HEADER_SIGNS: &[&str] = &["auth", "key", "token", "secret", "password", "cookie"];
const OWN_HEADERS: &[&str] = &["content-length", "transfer-encoding", "accept-encoding"];

/// Reads an environment variable.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

pub struct Endpoint {
    pub address: Address,
    pub authentication: Authentication,
    /// All but those that carry the credential.
    headers: HeaderMap,
    /// Those in the URL and in the agent's own headers.
    secrets: Vec<String>,
    client: OnceCell<Client>,
}

impl Endpoint {
    pub fn new(row: &ProviderRow, format: WireFormat, config: &ModelConfig, env: Env<'_>) -> Result<Self, BadSetting> {
        let env: Env<'_> = &|name| env(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let address = Address::new(row, format, config, env)?;
        let authentication = Authentication::new(row, format, config, &address, env)?;
        let secret_pairs = address.url.query_pairs().filter(|(name, _)| is_secret(name));
        let mut secrets: Vec<_> = secret_pairs.map(|(_, value)| value.into()).collect();

        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        // Vertex AI takes the version in the body.
        if format == WireFormat::Messages && !address.names_model {
            headers.insert("anthropic-version", HeaderValue::from_static(ANTHROPIC_VERSION));
        }
        for (name, template) in &config.headers {
            let (name, value) = header((name, template), OWN_HEADERS, env, &mut secrets)?;
            headers.insert(name, value);
        }
        Ok(Self { address, authentication, headers, secrets, client: OnceCell::new() })
    }

    /// Longest first, so that one which holds another is hidden whole.
    pub fn secrets(&self) -> Vec<String> {
        let mut secrets = self.authentication.secrets();
        secrets.extend_from_slice(&self.secrets);
        secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets
    }

    /// Sends a request. If the server refuses a credential that can be renewed, it is sent once more with a new one.
    pub async fn post(&self, body: Bytes) -> Result<Response, Fault> {
        let credential = self.authentication.credential().await?;
        let response = self.post_with(credential.as_ref(), &body).await?;
        if let Some(refused) = credential.filter(|_| is_unauthorized(&response))
            && let Some(renewed) = self.authentication.replacement(&refused).await?
        {
            return self.post_with(Some(&renewed), &body).await;
        }
        Ok(response)
    }

    async fn post_with(&self, credential: Option<&Credential>, body: &Bytes) -> Result<Response, Fault> {
        let url = &self.address.url;
        let client = self.client.get_or_try_init(|| client_for(url)).await.map_err(Fault::lasting)?;
        let mut headers = self.headers.clone();
        if let Some(credential) = credential {
            self.authentication.apply(credential, url, &mut headers, body)?;
        }
        client.post(url.clone()).headers(headers).body(body.clone()).send().await.map_err(|error| {
            Fault::unreachable(format!("no answer from {}: {}", url.origin().ascii_serialization(), causes(&error)))
        })
    }
}

/// Whether the server wants a credential, or a different one. AWS answers 403 to one that has expired.
pub(super) fn is_unauthorized(response: &Response) -> bool {
    matches!(response.status(), StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
}

/// To be built on first use, because loading the system's certificates takes longer than the rest of start-up.
pub(crate) async fn client_for(url: &Url) -> Result<Client, String> {
    build_client(client_builder(url)).await
}

pub(super) fn client_builder(url: &Url) -> ClientBuilder {
    let mut builder = Client::builder()
        .user_agent(concat!("holdfast/", env!("CARGO_PKG_VERSION")))
        // A redirect would take `x-api-key` and custom headers along to another host.
        .redirect(reqwest::redirect::Policy::none())
        .connect_timeout(CONNECT_TIMEOUT)
        .tcp_nodelay(true);
    if is_local(url) {
        builder = builder.no_proxy();
    }
    if url.scheme() == "http" {
        builder = builder.tls_certs_only([]);
    }
    builder
}

pub(super) async fn build_client(builder: ClientBuilder) -> Result<Client, String> {
    let failed = |cause| format!("the HTTP client could not start: {cause}");
    let built = tokio::task::spawn_blocking(|| builder.build()).await.map_err(|e| failed(e.to_string()))?;
    built.map_err(|error| failed(causes(&error)))
}

/// One entry of a `headers` setting, which may not be among the client's `own`.
pub(crate) fn header(
    (name, template): (&str, &str),
    own: &[&str],
    env: Env<'_>,
    secrets: &mut Vec<String>,
) -> Result<(HeaderName, HeaderValue), BadSetting> {
    let bad = |message| BadSetting::new(format!("headers.{name}"), message);
    let header = HeaderName::try_from(name).map_err(|_| bad("this is not a valid header name".into()))?;
    if own.contains(&header.as_str()) {
        return Err(bad("this header belongs to the HTTP client; remove it".into()));
    }
    let value = expand(template, env, secrets).map_err(bad)?;
    if is_secret(name) {
        // The last word, because a server that quotes `Bearer abc` may quote only `abc`.
        secrets.extend(value.split_whitespace().last().map(str::to_owned));
    }
    Ok((header, sensitive(&value).ok_or_else(|| bad("the value holds a control character".into()))?))
}

/// What lies under an HTTP client's error, whose own text says little and quotes the URL.
pub fn causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(error.source(), |error| error.source());
    causes.last().map_or_else(|| "no cause was given".to_owned(), ToString::to_string)
}

pub(crate) fn missing_key(variable: &str) -> String {
    // Anything else may be the key itself, pasted in the wrong place.
    if variable.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_') {
        format!("{variable} is not set; export it with the API key, or name another variable here")
    } else {
        "no such variable is set; give the name of the variable that holds the key, not the key".to_owned()
    }
}

/// Fills in each `${NAME}`, and counts its value as a secret.
pub(crate) fn expand(template: &str, env: Env<'_>, secrets: &mut Vec<String>) -> Result<String, String> {
    let mut expanded = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("${") {
        let (name, after) = after.split_once('}').ok_or("a ${ is never closed with }")?;
        let value = env(name).ok_or_else(|| format!("{name} is not set; export it, or remove the header"))?;
        expanded.extend([before, &value]);
        secrets.push(value);
        rest = after;
    }
    Ok(expanded + rest)
}

pub(crate) fn is_secret(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    SECRET_HEADER_SIGNS.iter().any(|sign| name.contains(sign))
}

pub(crate) fn sensitive(value: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(value).ok()?;
    value.set_sensitive(true);
    Some(value)
}

pub(crate) fn is_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']', '.']);
    match host.parse::<IpAddr>() {
        Ok(address) => address.to_canonical().is_loopback() || address.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_this_machine_is_local() {
        let local = |host: &str| is_local(&format!("http://{host}/").parse().unwrap());
        assert_eq!(["LocalHost.", "a.localhost", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]"].map(local), [true; 5]);
        assert_eq!(["localhost.test", "192.0.2.1"].map(local), [false; 2]);
    }
}
