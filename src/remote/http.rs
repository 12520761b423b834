//! HTTP requests to one server, limited in time and size. No error quotes the server's URL or a secret.

use std::time::{Duration, SystemTime};

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Client, Method, Response, StatusCode, Url};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::error::{RemoteAgentError, Result};
use super::json::display_text;
use crate::agent::{BadSetting, RemoteAgent, RemoteProtocol};
use crate::core::protocol::ToolErrorCode;
use crate::mcp::SecretRedactor;
use crate::net::{EnvLookup, is_secret_name, root_cause, sensitive_header_value};

/// This is large because a LangGraph thread comes with its whole state.
const MAX_RESPONSE_BYTES: usize = 16 << 20;
const MAX_RETRIES: u32 = 3;
/// The headers that this client sets itself, and that the settings may not override.
const RESERVED_HEADERS: &[&str] =
    &["accept", "accept-encoding", "content-length", "content-type", "idempotency-key", "transfer-encoding"];

/// Retries after transient errors. All of `work` is repeated, so it can check the server's state before it acts.
pub(super) async fn retry_transient<T, F: Future<Output = Result<T>>>(work: impl Fn() -> F) -> Result<T> {
    let mut failures = 0;
    loop {
        let error = match work().await {
            Err(error) if error.is_transient && failures < MAX_RETRIES => error,
            outcome => return outcome,
        };
        let wait = error.retry_after.unwrap_or_else(|| crate::net::backoff(failures));
        if wait > crate::net::MAX_RETRY_AFTER {
            let message = format!("{}, and asks for a wait of {} s", error.message, wait.as_secs());
            return Err(RemoteAgentError { message, ..error });
        }
        tokio::time::sleep(wait).await;
        failures += 1;
    }
}

/// An API key, in the forms that the two protocols send.
struct ApiKeyHeaders {
    /// The value of `Authorization`.
    bearer: HeaderValue,
    /// The value of `X-Api-Key`.
    bare: HeaderValue,
}

/// Builds and sends the requests to one remote subagent's server.
pub(super) struct RemoteHttpClient {
    url: Url,
    key: Option<ApiKeyHeaders>,
    headers: HeaderMap,
    timeout: Duration,
    redactor: SecretRedactor,
    client: OnceCell<Client>,
}

impl RemoteHttpClient {
    pub fn new(config: &RemoteAgent, env: EnvLookup<'_>) -> std::result::Result<Self, BadSetting> {
        let env: EnvLookup<'_> =
            &|name| env(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let url = Url::parse(&config.url).map_err(|_| BadSetting::new("url", "this is not a URL"))?;
        let mut secrets: Vec<_> =
            url.query_pairs().filter(|(name, _)| is_secret_name(name)).map(|(_, value)| value.into()).collect();
        let read_key = |variable: &String| {
            let bad_setting = |message| BadSetting::new("api_key_env", message);
            let key = env(variable).ok_or_else(|| bad_setting(crate::net::missing_key_message(variable)))?;
            let values = sensitive_header_value(&format!("Bearer {key}")).zip(sensitive_header_value(&key));
            secrets.push(key);
            let (bearer, bare) =
                values.ok_or_else(|| bad_setting(format!("{variable} holds a character that no key has")))?;
            Ok(ApiKeyHeaders { bearer, bare })
        };
        let key = config.api_key_env.as_ref().map(read_key).transpose()?;
        let mut headers = HeaderMap::new();
        for (name, template) in &config.headers {
            let (name, value) = crate::net::configured_header(name, template, RESERVED_HEADERS, env, &mut secrets)?;
            headers.append(name, value);
        }
        let redactor = SecretRedactor::new(secrets, Vec::new());
        Ok(Self { url, key, headers, timeout: config.timeout, redactor, client: OnceCell::new() })
    }

    pub fn redact(&self, text: &str) -> String {
        self.redactor.for_log(text)
    }

    /// Starts to build a request. `path` is relative to the root of the protocol's API.
    pub fn request(&self, protocol: RemoteProtocol, method: Method, path: &[&str]) -> RemoteHttpRequest<'_> {
        let mut url = self.url.clone();
        let mut headers = HeaderMap::new();
        let base_path = self.url.path().trim_end_matches('/');
        match protocol {
            RemoteProtocol::Holdfast => {
                let root =
                    ["/langgraph", "/api/v1"].iter().find_map(|end| base_path.strip_suffix(end)).unwrap_or(base_path);
                url.set_path(&format!("{root}/api/v1"));
                if let Some(key) = &self.key {
                    headers.insert(AUTHORIZATION, key.bearer.clone());
                }
            }
            RemoteProtocol::LangGraph => {
                url.set_path(base_path);
                if let Some(key) = &self.key {
                    headers.insert("x-api-key", key.bare.clone());
                    // A deployment with its own authentication accepts a LangSmith key only with this header.
                    headers.insert("x-auth-scheme", HeaderValue::from_static("langsmith"));
                }
            }
        }
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        headers.extend(self.headers.clone());
        RemoteHttpRequest { http: self, method, url, headers, body: None, timeout: self.timeout }
    }

    /// Builds the error for a response whose status is not a success.
    fn status_error(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> RemoteAgentError {
        let body = serde_json::from_slice::<Value>(body).unwrap_or_default();
        let texts = ["detail", "message", "error"].map(|key| display_text(&body[key]));
        let explanation = match texts.iter().find(|text| !text.is_empty()) {
            Some(text) => format!(": {}", self.redactor.for_display(text)),
            None => String::new(),
        };
        let number = status.as_u16();
        let (code, message) = match number {
            300..=399 => {
                (ToolErrorCode::ConfigurationError, "it redirects, which is not followed; correct `url`".into())
            }
            401 | 403 => {
                (ToolErrorCode::ConfigurationError, format!("it refuses access with HTTP {number}{explanation}"))
            }
            408 | 429 | 500 | 502.. => (ToolErrorCode::Unavailable, format!("it answered HTTP {number}{explanation}")),
            _ => (ToolErrorCode::ToolFailed, format!("it answered HTTP {number}{explanation}")),
        };
        let is_transient = code == ToolErrorCode::Unavailable;
        let retry_after = crate::net::requested_retry_delay(headers, SystemTime::now());
        let from_holdfast = headers.get(WWW_AUTHENTICATE).is_some_and(|value| value == r#"Bearer realm="holdfast""#);
        RemoteAgentError { code, message, is_transient, status: Some(status), retry_after, from_holdfast }
    }

    /// Builds the error for a request that got no complete response.
    fn transport_error(&self, error: &reqwest::Error) -> RemoteAgentError {
        let (code, message) = if error.is_timeout() {
            (ToolErrorCode::Timeout, "it did not answer in time".into())
        } else {
            (ToolErrorCode::Unavailable, format!("it cannot be reached: {}", root_cause(error)))
        };
        RemoteAgentError {
            is_transient: true,
            ..RemoteAgentError::permanent(code, self.redactor.for_display(&message))
        }
    }

    async fn read_body(&self, mut response: Response) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.transport_error(&error))? {
            if body.len() + chunk.len() > MAX_RESPONSE_BYTES {
                let message = format!("its answer is larger than {} MiB", MAX_RESPONSE_BYTES >> 20);
                return Err(RemoteAgentError::permanent(ToolErrorCode::LimitExceeded, message));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}

/// A request to a remote subagent's server that has not been sent yet.
pub(super) struct RemoteHttpRequest<'a> {
    http: &'a RemoteHttpClient,
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Option<Value>,
    timeout: Duration,
}

impl RemoteHttpRequest<'_> {
    pub fn query(mut self, name: &str, value: impl ToString) -> Self {
        self.url.query_pairs_mut().append_pair(name, &value.to_string());
        self
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        if let Ok(value) = HeaderValue::from_str(value) {
            self.headers.insert(HeaderName::from_static(name), value);
        }
        self
    }

    pub fn json(self, body: Value) -> Self {
        Self { body: Some(body), ..self }
    }

    /// Extends the timeout, for a request that asks the server to delay its response.
    pub fn extend_timeout(self, time: Duration) -> Self {
        Self { timeout: self.timeout + time, ..self }
    }

    /// Sends the request once. An empty response body is returned as null.
    pub async fn send(self) -> Result<Value> {
        let Self { http, method, url, headers, body, timeout } = self;
        let client = http.client.get_or_try_init(|| crate::net::http_client_for(&http.url)).await;
        let client = client.map_err(|reason| RemoteAgentError::permanent(ToolErrorCode::ConfigurationError, reason))?;
        let mut request =
            client.request(method, url).headers(headers).header("accept", "application/json").timeout(timeout);
        if let Some(body) = &body {
            request = request.json(body);
        }
        let response = request.send().await.map_err(|error| http.transport_error(&error))?;
        let status = response.status();
        let headers = response.headers().clone();
        match http.read_body(response).await {
            body if !status.is_success() => Err(http.status_error(status, &headers, &body.unwrap_or_default())),
            Ok(body) if body.is_empty() => Ok(Value::Null),
            body => serde_json::from_slice(&body?).map_err(|_| RemoteAgentError::unreadable("it is not JSON")),
        }
    }
}
