//! Requests to one server, bounded in time and size. No failure quotes its URL or a secret.

use std::time::{Duration, SystemTime};

use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use reqwest::{Client, Method, Response, StatusCode, Url};
use serde_json::Value;
use tokio::sync::OnceCell;

use super::{Result, words};
use crate::agent::{BadSetting, RemoteAgent, RemoteProtocol};
use crate::core::protocol::ToolErrorCode;
use crate::mcp::Redactor;
use crate::model::endpoint::{self, Env, causes, is_secret, sensitive};
use crate::model::retry;

/// A LangGraph thread comes with its whole state.
const MAX_ANSWER_BYTES: usize = 16 << 20;
const MAX_RETRIES: u32 = 3;
const OWN_HEADERS: &[&str] =
    &["accept", "accept-encoding", "content-length", "content-type", "idempotency-key", "transfer-encoding"];

/// Why a server did not do something. The message is a clause about it, and is safe to show.
#[derive(Clone, Debug)]
pub struct Failure {
    pub code: ToolErrorCode,
    pub message: String,
    /// Whether another try may succeed. The request may then also have taken effect.
    pub passing: bool,
    pub(super) status: Option<StatusCode>,
    pub(super) retry_after: Option<Duration>,
    /// Whether it was a Holdfast that asked for a key.
    pub(super) from_holdfast: bool,
}

impl Failure {
    pub(super) fn lasting(code: ToolErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), passing: false, status: None, retry_after: None, from_holdfast: false }
    }

    pub(super) fn unreadable(why: &str) -> Self {
        Self::lasting(ToolErrorCode::ToolFailed, format!("its answer cannot be read: {why}"))
    }

    /// Whether the key or the URL is wrong.
    pub(super) fn is_misdirected(&self) -> bool {
        self.code == ToolErrorCode::ConfigurationError
    }

    pub(super) fn is(&self, status: StatusCode) -> bool {
        self.status == Some(status)
    }
}

/// Tries again after a failure that may pass. All of `work` is repeated, so it can look before it acts.
pub(super) async fn persist<T, F: Future<Output = Result<T>>>(work: impl Fn() -> F) -> Result<T> {
    let mut failures = 0;
    loop {
        let failure = match work().await {
            Err(failure) if failure.passing && failures < MAX_RETRIES => failure,
            outcome => return outcome,
        };
        let wait = failure.retry_after.unwrap_or_else(|| retry::backoff(failures));
        if wait > retry::MAX_RETRY_AFTER {
            let message = format!("{}, and asks for a wait of {} s", failure.message, wait.as_secs());
            return Err(Failure { message, ..failure });
        }
        tokio::time::sleep(wait).await;
        failures += 1;
    }
}

/// `None` where the server says that there is no such thing.
pub(super) fn found<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(failure) if failure.is(StatusCode::NOT_FOUND) => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub(super) struct Link {
    url: Url,
    /// The key, as `Authorization` and as `X-Api-Key` carry it.
    key: Option<(HeaderValue, HeaderValue)>,
    headers: HeaderMap,
    timeout: Duration,
    redactor: Redactor,
    client: OnceCell<Client>,
}

impl Link {
    pub fn new(config: &RemoteAgent, env: Env<'_>) -> std::result::Result<Self, BadSetting> {
        let env: Env<'_> = &|name| env(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty());
        let url = Url::parse(&config.url).map_err(|_| BadSetting::new("url", "this is not a URL"))?;
        let mut secrets: Vec<_> = url.query_pairs().filter(|(name, _)| is_secret(name)).map(|p| p.1.into()).collect();
        let read_key = |variable: &String| {
            let bad = |message| BadSetting::new("api_key_env", message);
            let key = env(variable).ok_or_else(|| bad(endpoint::missing_key(variable)))?;
            let forms = sensitive(&format!("Bearer {key}")).zip(sensitive(&key));
            secrets.push(key);
            forms.ok_or_else(|| bad(format!("{variable} holds a character that no key has")))
        };
        let key = config.api_key_env.as_ref().map(read_key).transpose()?;
        let header =
            |(name, template): (&String, &String)| endpoint::header((name, template), OWN_HEADERS, env, &mut secrets);
        let headers = config.headers.iter().map(header).collect::<std::result::Result<_, _>>()?;
        let redactor = Redactor::new(secrets, Vec::new());
        Ok(Self { url, key, headers, timeout: config.timeout, redactor, client: OnceCell::new() })
    }

    pub fn redact(&self, text: &str) -> String {
        self.redactor.for_log(text)
    }

    /// `path` is below the root of that protocol's API.
    pub fn request(&self, protocol: RemoteProtocol, method: Method, path: &[&str]) -> Request<'_> {
        let mut url = self.url.clone();
        let mut headers = HeaderMap::new();
        let given = self.url.path().trim_end_matches('/');
        match protocol {
            RemoteProtocol::Holdfast => {
                let root = ["/langgraph", "/api/v1"].iter().find_map(|end| given.strip_suffix(end)).unwrap_or(given);
                url.set_path(&format!("{root}/api/v1"));
                headers.extend(self.key.iter().map(|(bearer, _)| (AUTHORIZATION, bearer.clone())));
            }
            RemoteProtocol::LangGraph => {
                url.set_path(given);
                if let Some((_, key)) = &self.key {
                    headers.insert("x-api-key", key.clone());
                    // A deployment with authentication of its own takes a LangSmith key only with this.
                    headers.insert("x-auth-scheme", HeaderValue::from_static("langsmith"));
                }
            }
        }
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        headers.extend(self.headers.clone());
        Request { link: self, method, url, headers, body: None, timeout: self.timeout }
    }

    fn refusal(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Failure {
        let said = serde_json::from_slice::<Value>(body).unwrap_or_default();
        let said = ["detail", "message", "error"].map(|key| words(&said[key])).into_iter().find(|it| !it.is_empty());
        let said = said.map(|said| format!(": {}", self.redactor.public(&said))).unwrap_or_default();
        let number = status.as_u16();
        let (code, message) = match number {
            300..=399 => {
                (ToolErrorCode::ConfigurationError, "it redirects, which is not followed; correct `url`".into())
            }
            401 | 403 => (ToolErrorCode::ConfigurationError, format!("it refuses access with HTTP {number}{said}")),
            408 | 429 | 500 | 502.. => (ToolErrorCode::Unavailable, format!("it answered HTTP {number}{said}")),
            _ => (ToolErrorCode::ToolFailed, format!("it answered HTTP {number}{said}")),
        };
        let passing = code == ToolErrorCode::Unavailable;
        let retry_after = retry::asked_for(headers, SystemTime::now());
        let from_holdfast = headers.get(WWW_AUTHENTICATE).is_some_and(|it| it == r#"Bearer realm="holdfast""#);
        Failure { code, message, passing, status: Some(status), retry_after, from_holdfast }
    }

    fn broken(&self, error: &reqwest::Error) -> Failure {
        let (code, message) = match error.is_timeout() {
            true => (ToolErrorCode::Timeout, "it did not answer in time".into()),
            false => (ToolErrorCode::Unavailable, format!("it cannot be reached: {}", causes(error))),
        };
        Failure { passing: true, ..Failure::lasting(code, self.redactor.public(&message)) }
    }

    async fn read(&self, mut response: Response) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| self.broken(&error))? {
            if body.len() + chunk.len() > MAX_ANSWER_BYTES {
                let message = format!("its answer is larger than {} MiB", MAX_ANSWER_BYTES >> 20);
                return Err(Failure::lasting(ToolErrorCode::LimitExceeded, message));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body)
    }
}

pub(super) struct Request<'a> {
    link: &'a Link,
    method: Method,
    url: Url,
    headers: HeaderMap,
    body: Option<Value>,
    timeout: Duration,
}

impl Request<'_> {
    pub fn query(mut self, name: &str, value: impl ToString) -> Self {
        self.url.query_pairs_mut().append_pair(name, &value.to_string());
        self
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.extend(HeaderValue::from_str(value).ok().map(|value| (HeaderName::from_static(name), value)));
        self
    }

    pub fn json(self, body: Value) -> Self {
        Self { body: Some(body), ..self }
    }

    /// For a request that asks the server to take its time.
    pub fn longer_by(self, time: Duration) -> Self {
        Self { timeout: self.timeout + time, ..self }
    }

    /// Sends it once. An empty answer is null.
    pub async fn send(self) -> Result<Value> {
        let Self { link, method, url, headers, body, timeout } = self;
        let client = link.client.get_or_try_init(|| endpoint::client_for(&link.url)).await;
        let client = client.map_err(|why| Failure::lasting(ToolErrorCode::ConfigurationError, why))?;
        let request = client.request(method, url).headers(headers).header("accept", "application/json");
        let request = body.iter().fold(request.timeout(timeout), |request, body| request.json(body));
        let response = request.send().await.map_err(|error| link.broken(&error))?;
        let status = response.status();
        let headers = response.headers().clone();
        match link.read(response).await {
            body if !status.is_success() => Err(link.refusal(status, &headers, &body.unwrap_or_default())),
            Ok(body) if body.is_empty() => Ok(Value::Null),
            body => serde_json::from_slice(&body?).map_err(|_| Failure::unreadable("it is not JSON")),
        }
    }
}
