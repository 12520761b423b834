//! Reads an execution's events as one stream, across pauses, broken connections and restarts of the server.

use std::time::{Duration, Instant};

use axum::http::{Method, StatusCode, header};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::Value;
use sse_stream::{Sse, SseStream};

use super::api_client::{ApiClient, ApiProblem, ApiResponse, UNREACHABLE, url_encode};

/// How long a server may be unavailable before the client gives up.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(60);
/// A connection that is silent for three default heartbeats is replaced. If the server's heartbeats are set to be
/// rarer, the new connection does no harm.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(45);
const RETRY_DELAY: Duration = Duration::from_millis(250);
const ACCEPT: (&str, &str) = ("accept", "text/event-stream");

/// The events of one execution. Each stored event arrives once. After a reconnection, streamed text may arrive again,
/// with its `offset`.
pub type ExecutionEventStream = BoxStream<'static, Result<Value, ApiProblem>>;

struct ReconnectingEventReader {
    api: ApiClient,
    execution: String,
    connection: Option<BoxStream<'static, Result<Sse, String>>>,
    last_id: Option<String>,
}

impl ApiClient {
    /// Posts to a route that starts an execution. Returns the execution's id and its events.
    pub async fn start(&self, route: &str, body: Value) -> Result<(String, ExecutionEventStream), ApiProblem> {
        let response = self.with_timeout(self.send(Method::POST, route, &[ACCEPT], Some(body))).await?;
        let location = response.headers.get(header::LOCATION).and_then(|value| value.to_str().ok());
        let id = location.and_then(|path| path.rsplit('/').next()).map(str::to_owned);
        let id = id.ok_or_else(|| self.unreachable("its answer names no execution"))?;
        Ok((id.clone(), self.events(id, Some(response))))
    }

    /// Returns all the events of an execution, from its start.
    pub fn watch(&self, execution: &str) -> ExecutionEventStream {
        self.events(execution.into(), None)
    }

    /// Repeats a call while the server is unavailable. The call must be safe to make twice.
    pub async fn retry_until_available<T, F>(&self, call: impl Fn() -> F) -> Result<T, ApiProblem>
    where
        F: Future<Output = Result<T, ApiProblem>>,
    {
        let started_at = Instant::now();
        loop {
            match call().await {
                Err(problem) if is_transient(&problem) && started_at.elapsed() < OUTAGE_TIMEOUT => {
                    tokio::time::sleep(RETRY_DELAY).await
                }
                result => return result,
            }
        }
    }

    async fn connect(&self, execution: &str, after: &str) -> Result<ApiResponse, ApiProblem> {
        let path = format!("/executions/{}/events", url_encode(execution));
        self.with_timeout(self.send(Method::GET, &path, &[ACCEPT, ("last-event-id", after)], None)).await
    }

    fn events(&self, execution: String, response: Option<ApiResponse>) -> ExecutionEventStream {
        let reader = ReconnectingEventReader {
            api: self.clone(),
            execution,
            connection: response.map(parse_sse),
            last_id: None,
        };
        let step =
            |mut reader: ReconnectingEventReader| async move { Ok(reader.next().await?.map(|event| (event, reader))) };
        stream::try_unfold(reader, step).boxed()
    }
}

fn is_transient(problem: &ApiProblem) -> bool {
    matches!(&*problem.code, UNREACHABLE | "unavailable" | "rate_limited")
}

fn parse_sse(response: ApiResponse) -> BoxStream<'static, Result<Sse, String>> {
    let step = |mut body: BoxStream<'static, _>| async move {
        Some((tokio::time::timeout(SILENCE_TIMEOUT, body.next()).await.ok()??, body))
    };
    SseStream::from_bytes_stream(stream::unfold(response.body, step).fuse().boxed())
        .map_err(|error| error.to_string())
        .boxed()
}

impl ReconnectingEventReader {
    async fn next(&mut self) -> Result<Option<Value>, ApiProblem> {
        // The response that started the execution ends at its first pause, so the first reconnection needs no delay.
        let mut delay = Duration::ZERO;
        loop {
            if let Some(connection) = &mut self.connection {
                while let Some(Ok(Sse { id, data, .. })) = connection.next().await {
                    self.last_id = id.or(self.last_id.take());
                    if let Some(event) = data.and_then(|data| serde_json::from_str(&data).ok()).filter(Value::is_object)
                    {
                        return Ok(Some(event));
                    }
                }
            }
            self.connection = None;
            tokio::time::sleep(std::mem::replace(&mut delay, RETRY_DELAY)).await;
            let api = &self.api;
            let execution = &self.execution;
            let after = self.last_id.as_deref().unwrap_or("0");
            let response = api.retry_until_available(|| api.connect(execution, after)).await?;
            if response.status == StatusCode::NO_CONTENT {
                return Ok(None);
            }
            self.connection = Some(parse_sse(response));
        }
    }
}
