//! Sends requests to the HTTP API, and turns error responses into [`ApiProblem`]s.

use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::{Client, Url};
use serde_json::Value;
use tower::ServiceExt;

use crate::api;
use crate::cli::CliResult;
use crate::config::DEFAULT_HEARTBEAT;
use crate::node::Node;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long to wait for a JSON response, or for the start of an event stream.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_RESPONSE_BYTES: usize = 1 << 30;
/// The code of an [`ApiProblem`] for a request that got no usable response.
pub(super) const UNREACHABLE: &str = "unreachable";

/// A client of the HTTP API, which calls either the router in this process or a server.
#[derive(Clone)]
pub enum ApiClient {
    InProcess(Router),
    Remote { client: Client, url: String },
}

/// Why a request failed, with the code and the detail of the API's problem response.
pub struct ApiProblem {
    pub code: String,
    pub detail: String,
}

impl From<ApiProblem> for String {
    fn from(problem: ApiProblem) -> Self {
        problem.detail
    }
}

/// A response whose body has not been read yet.
pub struct ApiResponse {
    pub(super) status: StatusCode,
    pub(super) headers: HeaderMap,
    pub body: BoxStream<'static, std::io::Result<Bytes>>,
}

/// Returns the string that a value holds, or the empty string for any other value.
pub fn json_str(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns the items of an array, or no items for any other value.
pub fn json_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Encodes text as one segment of a path, or as a value in a query.
pub fn url_encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

impl ApiClient {
    pub fn in_process(node: Node) -> Self {
        Self::InProcess(api::unguarded_router(node, DEFAULT_HEARTBEAT))
    }

    /// Creates a client of the server at `url`, which sends any key in `HOLDFAST_API_KEY`.
    pub fn remote(url: &str) -> CliResult<Self> {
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
        let mut client = Client::builder().default_headers(headers).connect_timeout(CONNECT_TIMEOUT);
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

    pub async fn get(&self, path: &str) -> Result<Value, ApiProblem> {
        self.call(Method::GET, path, None).await
    }

    pub async fn post(&self, path: &str, body: Value) -> Result<Value, ApiProblem> {
        self.call(Method::POST, path, Some(body)).await
    }

    pub async fn delete(&self, path: &str) -> Result<Value, ApiProblem> {
        self.call(Method::DELETE, path, None).await
    }

    pub async fn download(&self, path: &str) -> Result<ApiResponse, ApiProblem> {
        self.send(Method::GET, path, &[], None).await
    }

    /// Returns the items of every page of a list.
    pub async fn get_all_pages(&self, path: &str) -> Result<Vec<Value>, ApiProblem> {
        let first = format!("{path}{}limit=1000", if path.contains('?') { '&' } else { '?' });
        let mut items = Vec::new();
        let mut page = self.get(&first).await?;
        loop {
            items.extend_from_slice(json_items(&page["items"]));
            let Some(next) = page["next"].as_str() else { return Ok(items) };
            page = self.get(&format!("{first}&cursor={}", url_encode(next))).await?;
        }
    }

    async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value, ApiProblem> {
        self.with_timeout(async {
            let response = self.send(method, path, &[], body).await?;
            if response.status == StatusCode::NO_CONTENT {
                return Ok(Value::Null);
            }
            self.read_json(response).await?.ok_or_else(|| self.unreachable("its answer is not JSON"))
        })
        .await
    }

    pub(super) async fn with_timeout<T>(
        &self,
        call: impl Future<Output = Result<T, ApiProblem>>,
    ) -> Result<T, ApiProblem> {
        tokio::time::timeout(RESPONSE_TIMEOUT, call)
            .await
            .unwrap_or_else(|_| Err(self.unreachable("it does not answer")))
    }

    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: Option<Value>,
    ) -> Result<ApiResponse, ApiProblem> {
        let base = if let Self::Remote { url, .. } = self { url.as_str() } else { "" };
        let request = Request::builder().method(method).uri(format!("{base}/api/v1{path}"));
        let json = body.as_ref().map(|_| &("content-type", "application/json"));
        let request = headers.iter().chain(json).fold(request, |request, (name, value)| request.header(*name, *value));
        let request = request.body(body.map(|body| body.to_string()).unwrap_or_default());
        let request = request.map_err(|error| self.unreachable(root_cause(&error)))?;
        let response = match self {
            Self::InProcess(router) => {
                let Ok(response) = router.clone().oneshot(request.map(Body::from)).await;
                let (head, body) = response.into_parts();
                let body = body.into_data_stream().map_err(std::io::Error::other).boxed();
                ApiResponse { status: head.status, headers: head.headers, body }
            }
            Self::Remote { client, .. } => {
                let response = async { client.execute(request.try_into()?).await }.await;
                let response = response.map_err(|error: reqwest::Error| self.unreachable(root_cause(&error)))?;
                let status = response.status();
                let headers = response.headers().clone();
                ApiResponse { status, headers, body: response.bytes_stream().map_err(std::io::Error::other).boxed() }
            }
        };
        if response.status.is_success() { Ok(response) } else { Err(self.read_problem(response).await) }
    }

    async fn read_problem(&self, response: ApiResponse) -> ApiProblem {
        let status = response.status;
        let problem = self.read_json(response).await.ok().flatten().unwrap_or_default();
        let Some((code, detail)) = problem["code"].as_str().zip(problem["detail"].as_str()) else {
            return self.unreachable(format!("the answer is {status}"));
        };
        let remedy = if status == StatusCode::UNAUTHORIZED { "; set HOLDFAST_API_KEY" } else { "" };
        ApiProblem { code: code.into(), detail: format!("{detail}{remedy}") }
    }

    /// Reads the whole body. Returns `None` if the body is not JSON.
    async fn read_json(&self, mut response: ApiResponse) -> Result<Option<Value>, ApiProblem> {
        let mut bytes = Vec::new();
        while let Some(chunk) = response.body.try_next().await.map_err(|error| self.unreachable(root_cause(&error)))? {
            if bytes.len() + chunk.len() > MAX_RESPONSE_BYTES {
                return Err(self.unreachable("its answer is over 1 GiB"));
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok(serde_json::from_slice(&bytes).ok())
    }

    pub(super) fn unreachable(&self, reason: impl std::fmt::Display) -> ApiProblem {
        let target =
            if let Self::Remote { url, .. } = self { format!("Holdfast at {url}") } else { "the runtime".into() };
        ApiProblem { code: UNREACHABLE.into(), detail: format!("cannot reach {target}: {reason}") }
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
