//! A server that is reached by streamable HTTP. No error from here quotes its URL or a header's value.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::redirect::{Action, Attempt, Policy};
use reqwest::{Client, Url};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::client_side_sse::ExponentialBackoff;
use rmcp::transport::streamable_http_client::{StreamableHttpClientTransportConfig, StreamableHttpError};
use tokio::sync::OnceCell;

use super::connection::Fault;
use super::http_client::HttpClient;
use super::variables::expand;
use crate::agent::BadSetting;
use crate::model::endpoint::{Env, causes, is_local, is_secret, sensitive};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 3;
/// Tries at resuming a broken event stream, which asks for the rest of an answer and repeats no call.
const MAX_RESUMES: usize = 3;
/// Calls that wait for the start of their answer. Further ones queue.
const MAX_REQUESTS: usize = 256;
const OWN_HEADERS: &[&str] = &[
    "accept",
    "accept-encoding",
    "content-length",
    "content-type",
    "last-event-id",
    "mcp-protocol-version",
    "mcp-session-id",
    "transfer-encoding",
];

pub struct Endpoint {
    url: Url,
    headers: HashMap<HeaderName, HeaderValue>,
    client: OnceCell<Client>,
}

impl Endpoint {
    pub fn new(
        url: &str,
        templates: &BTreeMap<String, String>,
        env: Env<'_>,
        secrets: &mut Vec<String>,
    ) -> Result<Self, BadSetting> {
        let env: Env<'_> = &|name| env(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let url = expand(url, env, secrets).map_err(|why| BadSetting::new("url", why))?;
        let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| BadSetting::new("url", "this must be an http:// or https:// URL"))?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err(BadSetting::new("url", "this must not hold a user name or password; use headers"));
        }
        // A server that quotes the URL back shows a variable's value as it was sent, which may be percent-encoded.
        let is_filled_in = |part: &&str| {
            let decoded = percent_decode_str(part).decode_utf8_lossy();
            decoded != **part && secrets.iter().any(|value| decoded.contains(value.as_str()))
        };
        let encoded: Vec<_> = [url.path(), url.query().unwrap_or_default()].into_iter().filter(is_filled_in).collect();
        secrets.extend(encoded.into_iter().map(str::to_owned));
        secrets.extend(url.query_pairs().filter(|(name, _)| is_secret(name)).map(|(_, value)| value.into()));

        let mut headers = HashMap::new();
        for (name, template) in templates {
            let bad = |message| BadSetting::new(format!("headers.{name}"), message);
            let header = HeaderName::try_from(name).map_err(|_| bad("this is not a valid header name".into()))?;
            if OWN_HEADERS.contains(&header.as_str()) {
                return Err(bad("this header belongs to the MCP client; remove it".into()));
            }
            let value = expand(template, env, secrets).map_err(bad)?;
            // `${TOKEN:-}` makes a header optional.
            if value.is_empty() && !template.is_empty() {
                continue;
            }
            headers.insert(header, sensitive(&value).ok_or_else(|| bad("the value holds a control character".into()))?);
            if is_secret(name) {
                secrets.extend(value.split_whitespace().last().map(str::to_owned));
            }
        }
        Ok(Self { url, headers, client: OnceCell::new() })
    }

    pub async fn transport(&self) -> Result<StreamableHttpClientTransport<HttpClient>, String> {
        let client = self.client.get_or_try_init(|| self.build_client()).await?;
        let mut resumes = ExponentialBackoff::default();
        resumes.max_times = Some(MAX_RESUMES);
        let mut config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str())
            .custom_headers(self.headers.clone())
            .max_concurrent_requests(MAX_REQUESTS)
            // A renewal that rmcp made would go unseen, and the restarted server's tools unread.
            .reinit_on_expired_session(false);
        config.retry_config = Arc::new(resumes);
        Ok(StreamableHttpClientTransport::with_client(HttpClient(client.clone()), config))
    }

    async fn build_client(&self) -> Result<Client, String> {
        let mut builder = Client::builder()
            .user_agent(concat!("holdfast/", env!("CARGO_PKG_VERSION")))
            .redirect(Policy::custom(within_origin))
            .connect_timeout(CONNECT_TIMEOUT)
            // A kept connection that the server has just closed would leave a call's outcome in doubt.
            .pool_max_idle_per_host(0);
        if is_local(&self.url) {
            builder = builder.no_proxy();
        }
        if self.url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        let failed = |cause| format!("the HTTP client could not start: {cause}");
        let built = tokio::task::spawn_blocking(|| builder.build()).await.map_err(|error| failed(error.to_string()))?;
        built.map_err(|error| failed(causes(&error)))
    }
}

/// Servers redirect between `/mcp` and `/mcp/`. Anywhere else, the headers would go along.
fn within_origin(attempt: Attempt<'_>) -> Action {
    let same = attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
    if same && matches!(attempt.status().as_u16(), 307 | 308) && attempt.previous().len() <= MAX_REDIRECTS {
        attempt.follow()
    } else {
        attempt.stop()
    }
}

pub fn fault(error: &StreamableHttpError<reqwest::Error>) -> Fault {
    use StreamableHttpError as Error;
    match error {
        Error::SessionExpired => Fault::Expired,
        Error::Client(error) if error.is_connect() => Fault::NotTaken(format!("no connection: {}", causes(error))),
        Error::Client(error) => Fault::Lost(causes(error)),
        Error::HttpStatus(error) if error.status == 429 => Fault::NotTaken("it has too many requests".into()),
        Error::UnexpectedServerResponse(text) if text.starts_with("HTTP 4") => Fault::NotTaken(text.to_string()),
        Error::ResponseBodyTooLarge { .. } => Fault::TooLarge,
        other => Fault::Lost(other.to_string()),
    }
}
