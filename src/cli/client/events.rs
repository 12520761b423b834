//! An execution's events as one stream, through pauses, broken connections and a server's restart.

use std::time::{Duration, Instant};

use axum::http::{Method, StatusCode, header};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::Value;
use sse_stream::{Sse, SseStream};

use super::{Answer, Api, Refusal, UNREACHABLE, escaped};

/// How long a server may stay away.
const OUTAGE: Duration = Duration::from_secs(60);
/// Three heartbeats. Where they are set to be rarer, a new connection does no harm.
const SILENCE: Duration = Duration::from_secs(45);
const RETRY: Duration = Duration::from_millis(250);
const ACCEPT: (&str, &str) = ("accept", "text/event-stream");

/// Each stored event comes once. After a break, live text may come again, with its `offset`.
pub type Events = BoxStream<'static, Result<Value, Refusal>>;

struct Reader {
    api: Api,
    execution: String,
    connection: Option<BoxStream<'static, Result<Sse, String>>>,
    last_id: Option<String>,
}

impl Api {
    /// Posts to a route that starts an execution, and gives its id.
    pub async fn start(&self, route: &str, body: Value) -> Result<(String, Events), Refusal> {
        let answer = self.in_time(self.send(Method::POST, route, &[ACCEPT], Some(body))).await?;
        let location = answer.headers.get(header::LOCATION).and_then(|value| value.to_str().ok());
        let id = location.and_then(|path| path.rsplit('/').next()).map(str::to_owned);
        let id = id.ok_or_else(|| self.unreachable("its answer names no execution"))?;
        Ok((id.clone(), self.events(id, Some(answer))))
    }

    /// From the execution's start.
    pub fn watch(&self, execution: &str) -> Events {
        self.events(execution.into(), None)
    }

    /// Tries a call again while the server is away. It must do no harm if it arrives twice.
    pub async fn patiently<T, F>(&self, call: impl Fn() -> F) -> Result<T, Refusal>
    where
        F: Future<Output = Result<T, Refusal>>,
    {
        let began = Instant::now();
        loop {
            match call().await {
                Err(refusal) if may_pass(&refusal) && began.elapsed() < OUTAGE => tokio::time::sleep(RETRY).await,
                answer => return answer,
            }
        }
    }

    async fn connect(&self, execution: &str, after: &str) -> Result<Answer, Refusal> {
        let path = format!("/executions/{}/events", escaped(execution));
        self.in_time(self.send(Method::GET, &path, &[ACCEPT, ("last-event-id", after)], None)).await
    }

    fn events(&self, execution: String, answer: Option<Answer>) -> Events {
        let reader = Reader { api: self.clone(), execution, connection: answer.map(parse), last_id: None };
        let step = |mut reader: Reader| async move { Ok(reader.next().await?.map(|event| (event, reader))) };
        stream::try_unfold(reader, step).boxed()
    }
}

fn may_pass(refusal: &Refusal) -> bool {
    matches!(&*refusal.code, UNREACHABLE | "unavailable" | "rate_limited")
}

fn parse(answer: Answer) -> BoxStream<'static, Result<Sse, String>> {
    let step = |mut body: BoxStream<'static, _>| async move {
        Some((tokio::time::timeout(SILENCE, body.next()).await.ok()??, body))
    };
    SseStream::from_bytes_stream(stream::unfold(answer.body, step).fuse().boxed())
        .map_err(|error| error.to_string())
        .boxed()
}

impl Reader {
    async fn next(&mut self) -> Result<Option<Value>, Refusal> {
        // The stream of a start ends at the first pause, so one break is no reason to wait.
        let mut pause = Duration::ZERO;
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
            tokio::time::sleep(std::mem::replace(&mut pause, RETRY)).await;
            let api = &self.api;
            let execution = &self.execution;
            let after = self.last_id.as_deref().unwrap_or("0");
            let answer = api.patiently(|| api.connect(execution, after)).await?;
            if answer.status == StatusCode::NO_CONTENT {
                return Ok(None);
            }
            self.connection = Some(parse(answer));
        }
    }
}
