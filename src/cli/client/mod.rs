//! A client of the public HTTP API. It calls a server, or the router in this process with no socket between.
//!
//! Answers stay JSON values, so a newer server's fields and events do no harm.

mod events;

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};
use bytes::Bytes;
pub use events::Events;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, Url};
use serde_json::Value;
use tower::ServiceExt;

use super::Outcome;
use crate::api;
use crate::runtime::{DEFAULT_HEARTBEAT, Runtime};

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
/// For an answer that is JSON, and for the start of an event stream.
const PATIENCE: Duration = Duration::from_secs(120);
const MAX_ANSWER_BYTES: usize = 1 << 30;
/// The code of a [`Refusal`] where no answer came.
const UNREACHABLE: &str = "unreachable";

#[derive(Clone)]
pub enum Api {
    InProcess(Router),
    Remote { client: Client, url: String },
}

/// A problem, as the API states one.
pub struct Refusal {
    pub code: String,
    pub detail: String,
}

impl From<Refusal> for String {
    fn from(refusal: Refusal) -> Self {
        refusal.detail
    }
}

pub struct Answer {
    status: StatusCode,
    headers: HeaderMap,
    pub body: BoxStream<'static, std::io::Result<Bytes>>,
}

/// The empty text for anything else.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The empty list for anything else.
pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// As one segment of a path, or a value in a query.
pub fn escaped(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl Api {
    pub fn in_process(runtime: Runtime) -> Self {
        Self::InProcess(api::unguarded_router(runtime, DEFAULT_HEARTBEAT))
    }

    pub fn remote(url: &str) -> Outcome<Self> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.filter(|url| url.query().is_none() && url.fragment().is_none());
        let url = url.ok_or("--server: expected a URL such as http://127.0.0.1:8080")?;
        if !url.username().is_empty() || url.password().is_some() {
            return Err("--server: a key does not belong in the URL; set HOLDFAST_API_KEY".into());
        }
        let mut headers = HeaderMap::new();
        if let Some(key) = std::env::var("HOLDFAST_API_KEY").ok().filter(|key| !key.trim().is_empty()) {
            let value = HeaderValue::try_from(format!("Bearer {}", key.trim()));
            let mut value = value.map_err(|_| "HOLDFAST_API_KEY holds a character that no key has")?;
            value.set_sensitive(true);
            headers.insert(header::AUTHORIZATION, value);
        }
        let mut client = Client::builder().default_headers(headers).connect_timeout(CONNECT_PATIENCE);
        client = client.redirect(reqwest::redirect::Policy::none());
        if url.scheme() == "http" {
            client = client.tls_certs_only([]);
        }
        if matches!(url.host_str(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            client = client.no_proxy();
        }
        let url = url.as_str().trim_end_matches('/').trim_end_matches("/api/v1").to_owned();
        Ok(Self::Remote { client: client.build().map_err(|error| format!("--server: {error}"))?, url })
    }

    pub async fn get(&self, path: &str) -> Result<Value, Refusal> {
        self.call(Method::GET, path, None).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<Value, Refusal> {
        self.call(Method::POST, path, Some(body)).await
    }

    pub async fn delete(&self, path: &str) -> Result<Value, Refusal> {
        self.call(Method::DELETE, path, None).await
    }

    pub async fn download(&self, path: &str) -> Result<Answer, Refusal> {
        self.send(Method::GET, path, &[], None).await
    }

    /// The items of every page.
    pub async fn all(&self, path: &str) -> Result<Vec<Value>, Refusal> {
        let first = format!("{path}{}limit=1000", if path.contains('?') { '&' } else { '?' });
        let mut items = Vec::new();
        let mut page = self.get(&first).await?;
        loop {
            items.extend_from_slice(list(&page["items"]));
            let Some(next) = page["next"].as_str() else { return Ok(items) };
            page = self.get(&format!("{first}&cursor={}", escaped(next))).await?;
        }
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value, Refusal> {
        self.in_time(async {
            let answer = self.send(method, path, &[], body).await?;
            if answer.status == StatusCode::NO_CONTENT {
                return Ok(Value::Null);
            }
            self.read(answer).await?.ok_or_else(|| self.unreachable("its answer is not JSON"))
        })
        .await
    }

    async fn in_time<T>(&self, call: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
        tokio::time::timeout(PATIENCE, call).await.unwrap_or_else(|_| Err(self.unreachable("it does not answer")))
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: Option<Value>,
    ) -> Result<Answer, Refusal> {
        let base = if let Self::Remote { url, .. } = self { url.as_str() } else { "" };
        let request = Request::builder().method(method).uri(format!("{base}/api/v1{path}"));
        let json = body.as_ref().map(|_| &("content-type", "application/json"));
        let request = headers.iter().chain(json).fold(request, |request, (name, value)| request.header(*name, *value));
        let request = request.body(body.map(|body| body.to_string()).unwrap_or_default());
        let request = request.map_err(|error| self.unreachable(root_cause(&error)))?;
        let answer = match self {
            Self::InProcess(router) => {
                let Ok(response) = router.clone().oneshot(request.map(Body::from)).await;
                let (head, body) = response.into_parts();
                let body = body.into_data_stream().map_err(std::io::Error::other).boxed();
                Answer { status: head.status, headers: head.headers, body }
            }
            Self::Remote { client, .. } => {
                let response = async { client.execute(request.try_into()?).await }.await;
                let response = response.map_err(|error: reqwest::Error| self.unreachable(root_cause(&error)))?;
                let status = response.status();
                let headers = response.headers().clone();
                Answer { status, headers, body: response.bytes_stream().map_err(std::io::Error::other).boxed() }
            }
        };
        if answer.status.is_success() { Ok(answer) } else { Err(self.refusal(answer).await) }
    }

    async fn refusal(&self, answer: Answer) -> Refusal {
        let status = answer.status;
        let problem = self.read(answer).await.ok().flatten().unwrap_or_default();
        let Some((code, detail)) = problem["code"].as_str().zip(problem["detail"].as_str()) else {
            return self.unreachable(format!("the answer is {status}"));
        };
        let remedy = if status == StatusCode::UNAUTHORIZED { "; set HOLDFAST_API_KEY" } else { "" };
        Refusal { code: code.into(), detail: format!("{detail}{remedy}") }
    }

    async fn read(&self, mut answer: Answer) -> Result<Option<Value>, Refusal> {
        let mut bytes = Vec::new();
        while let Some(piece) = answer.body.try_next().await.map_err(|error| self.unreachable(root_cause(&error)))? {
            if bytes.len() + piece.len() > MAX_ANSWER_BYTES {
                return Err(self.unreachable("its answer is over 1 GiB"));
            }
            bytes.extend_from_slice(&piece);
        }
        Ok(serde_json::from_slice(&bytes).ok())
    }

    fn unreachable(&self, why: impl std::fmt::Display) -> Refusal {
        let whom =
            if let Self::Remote { url, .. } = self { format!("Holdfast at {url}") } else { "the runtime".into() };
        Refusal { code: UNREACHABLE.into(), detail: format!("cannot reach {whom}: {why}") }
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
