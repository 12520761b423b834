//! An MCP server that is reached over streamable HTTP. No error from this module quotes the URL or a header's value.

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

use super::credentials::McpCredentials;
use super::error::McpRequestError;
use super::http_client::McpHttpClient;
use super::redact::SecretRedactor;
use super::variables::expand_variables;
use crate::agent::BadSetting;
use crate::net::{
    ContextHeaders, EnvLookup, FilledHeaders, is_local_url, is_secret_name, root_cause, sensitive_header_value,
};
use crate::oauth::OAuthChallenge;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REDIRECTS: usize = 3;
/// The most attempts to resume a broken event stream. Resuming asks for the rest of a response, and repeats no call.
const MAX_RESUMES: usize = 3;
/// The most calls that can wait for the start of their response at once. Further calls are queued.
const MAX_REQUESTS: usize = 256;
/// The headers that the MCP client sets itself, and that the settings may not override.
const RESERVED_HEADERS: &[&str] = &[
    "accept",
    "accept-encoding",
    "content-length",
    "content-type",
    "last-event-id",
    "mcp-protocol-version",
    "mcp-session-id",
    "transfer-encoding",
];

/// The URL and the headers of an MCP server that is reached over HTTP.
pub struct McpHttpEndpoint {
    pub url: Url,
    headers: HashMap<HeaderName, HeaderValue>,
    /// All sessions with the server share the client, which keeps neither cookies nor idle connections.
    client: Arc<OnceCell<Client>>,
}

impl McpHttpEndpoint {
    /// Fills in the variables of the settings, and adds the values that must be hidden to `secrets`. The headers that
    /// have placeholders go to `context_headers`.
    pub fn new(
        url: &str,
        templates: &BTreeMap<String, String>,
        env: EnvLookup<'_>,
        secrets: &mut Vec<String>,
        context_headers: &mut ContextHeaders,
    ) -> Result<Self, BadSetting> {
        let env: EnvLookup<'_> =
            &|name| env(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let url = parse_url(url, env, secrets)?;
        let headers = parse_headers(templates, env, secrets, context_headers)?;
        Ok(Self { url, headers, client: Arc::default() })
    }

    pub fn with_headers(&self, filled: &FilledHeaders) -> Self {
        let headers = self.headers.clone().into_iter().chain(filled.headers.iter().cloned()).collect();
        Self { url: self.url.clone(), headers, client: self.client.clone() }
    }

    pub async fn transport(
        &self,
        credentials: Option<McpCredentials>,
        redactor: Arc<SecretRedactor>,
    ) -> Result<StreamableHttpClientTransport<McpHttpClient>, String> {
        let client = self.client.get_or_try_init(|| self.build_client()).await?;
        let mut resumes = ExponentialBackoff::default();
        resumes.max_times = Some(MAX_RESUMES);
        let mut config = StreamableHttpClientTransportConfig::with_uri(self.url.as_str())
            .custom_headers(self.headers.clone())
            .max_concurrent_requests(MAX_REQUESTS)
            // If rmcp renewed the session, we would not notice, and would not list the restarted server's tools again.
            .reinit_on_expired_session(false);
        config.retry_config = Arc::new(resumes);
        Ok(StreamableHttpClientTransport::with_client(
            McpHttpClient::new(client.clone(), credentials, redactor),
            config,
        ))
    }

    async fn build_client(&self) -> Result<Client, String> {
        let mut builder = Client::builder()
            .user_agent(concat!("holdfast/", env!("CARGO_PKG_VERSION")))
            .redirect(Policy::custom(follow_within_origin))
            .connect_timeout(CONNECT_TIMEOUT)
            // If the server had just closed a pooled connection, the outcome of a call on it would be in doubt.
            .pool_max_idle_per_host(0);
        if is_local_url(&self.url) {
            builder = builder.no_proxy();
        }
        if self.url.scheme() == "http" {
            builder = builder.tls_certs_only([]);
        }
        let describe_failure = |cause| format!("the HTTP client could not start: {cause}");
        let built = tokio::task::spawn_blocking(|| builder.build())
            .await
            .map_err(|error| describe_failure(error.to_string()))?;
        built.map_err(|error| describe_failure(root_cause(&error)))
    }
}

fn parse_url(template: &str, env: EnvLookup<'_>, secrets: &mut Vec<String>) -> Result<Url, BadSetting> {
    let url = expand_variables(template, env, secrets).map_err(|reason| BadSetting::new("url", reason))?;
    let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.ok_or_else(|| BadSetting::new("url", "this must be an http:// or https:// URL"))?;
    if !url.username().is_empty() || url.password().is_some() {
        return Err(BadSetting::new("url", "this must not hold a user name or password; use headers"));
    }
    // A server that quotes the URL back shows a variable's value as it was sent, which may be percent-encoded.
    let holds_encoded_secret = |part: &&str| {
        let decoded = percent_decode_str(part).decode_utf8_lossy();
        decoded != **part && secrets.iter().any(|value| decoded.contains(value.as_str()))
    };
    let encoded: Vec<_> =
        [url.path(), url.query().unwrap_or_default()].into_iter().filter(holds_encoded_secret).collect();
    secrets.extend(encoded.into_iter().map(str::to_owned));
    secrets.extend(url.query_pairs().filter(|(name, _)| is_secret_name(name)).map(|(_, value)| value.into()));
    Ok(url)
}

fn parse_headers(
    templates: &BTreeMap<String, String>,
    env: EnvLookup<'_>,
    secrets: &mut Vec<String>,
    context_headers: &mut ContextHeaders,
) -> Result<HashMap<HeaderName, HeaderValue>, BadSetting> {
    let mut headers = HashMap::new();
    for (name, template) in templates {
        let bad_setting = |message| BadSetting::new(format!("headers.{name}"), message);
        let header = HeaderName::try_from(name).map_err(|_| bad_setting("this is not a valid header name".into()))?;
        if RESERVED_HEADERS.contains(&header.as_str()) {
            return Err(bad_setting("this header belongs to the MCP client; remove it".into()));
        }
        let mut expand = |text: &str| expand_variables(text, env, secrets);
        if context_headers.add_if_templated(&header, template, &mut expand).map_err(bad_setting)? {
            continue;
        }
        let value = expand(template).map_err(bad_setting)?;
        // `${TOKEN:-}` makes a header optional.
        if value.is_empty() && !template.is_empty() {
            continue;
        }
        headers.insert(
            header,
            sensitive_header_value(&value).ok_or_else(|| bad_setting("the value holds a control character".into()))?,
        );
        if is_secret_name(name) {
            secrets.extend(value.split_whitespace().last().map(str::to_owned));
        }
    }
    Ok(headers)
}

/// Follows only redirects within the same origin, which servers use between `/mcp` and `/mcp/`. A redirect to another
/// origin would take the secret headers along.
fn follow_within_origin(attempt: Attempt<'_>) -> Action {
    let is_same_origin = attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
    if is_same_origin && matches!(attempt.status().as_u16(), 307 | 308) && attempt.previous().len() <= MAX_REDIRECTS {
        attempt.follow()
    } else {
        attempt.stop()
    }
}

/// Classifies an HTTP error by whether the server may have acted on the request.
pub fn classify_error(error: &StreamableHttpError<reqwest::Error>) -> McpRequestError {
    use StreamableHttpError as Error;
    match error {
        Error::SessionExpired => McpRequestError::SessionExpired,
        // `McpHttpClient` gives these two only for a request that the server has not acted on.
        Error::AuthRequired(error) => {
            McpRequestError::NeedsSignIn(OAuthChallenge::parse(&error.www_authenticate_header))
        }
        Error::Io(error) if error.kind() == std::io::ErrorKind::PermissionDenied => {
            McpRequestError::NotAccepted(error.to_string())
        }
        Error::Client(error) if error.is_connect() => {
            McpRequestError::NotAccepted(format!("no connection: {}", root_cause(error)))
        }
        Error::Client(error) => McpRequestError::OutcomeUnknown(root_cause(error)),
        Error::HttpStatus(error) if error.status == 429 => {
            McpRequestError::NotAccepted("it has too many requests".into())
        }
        Error::UnexpectedServerResponse(text) if text.starts_with("HTTP 4") => {
            McpRequestError::NotAccepted(text.to_string())
        }
        Error::ResponseBodyTooLarge { .. } => McpRequestError::TooLarge,
        other => McpRequestError::OutcomeUnknown(other.to_string()),
    }
}
