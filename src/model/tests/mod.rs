//! The door through its public face, against servers on loopback.

mod anthropic;
mod chat;
mod code;
mod credentials;
mod failures;
mod fuzz;
mod history;
mod providers;
mod responses;
mod scripted;
mod settings;
mod stand_in;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Mutex;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, DefaultBodyLimit};
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::*;
use crate::core::protocol::{Block, Part, Reply, ToolCall, ToolResult, Usage};

const KEY: &str = "sk-test-key";
const PROVIDERS: [Provider; 3] = [Provider::OpenAi, Provider::Anthropic, Provider::OpenAiResponses];

#[derive(Clone)]
struct Seen {
    peer: SocketAddr,
    path: String,
    headers: HeaderMap,
    bytes: Bytes,
    body: Value,
}

/// Gives its responses in order, then refusals, and keeps the requests.
struct Server {
    url: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

impl Server {
    async fn start(responses: impl IntoIterator<Item = Response>) -> Self {
        let queue = Arc::new(Mutex::new(VecDeque::from_iter(responses)));
        let seen = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&seen);
        let answer = move |ConnectInfo(peer), uri: Uri, headers, bytes: Bytes| async move {
            let body = serde_json::from_slice(&bytes).unwrap();
            log.lock().unwrap().push(Seen { peer, path: uri.to_string(), headers, bytes, body });
            queue.lock().unwrap().pop_front().unwrap_or_else(|| respond(400, &[], "no more"))
        };
        let app = axum::Router::new().fallback(answer).layer(DefaultBodyLimit::disable());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future());
        Self { url, seen }
    }

    fn config(&self, provider: Provider) -> ModelConfig {
        let base_url = Some(self.url.clone());
        let api_key_env = Some("TEST_KEY".into());
        ModelConfig { base_url, api_key_env, vision: Some(true), ..ModelConfig::new(provider, "m") }
    }

    fn seen(&self, at: usize) -> Seen {
        self.seen.lock().unwrap()[at].clone()
    }
}

fn try_model(config: &ModelConfig) -> Result<Model, BadSetting> {
    Model::with_env(config, None, &|name| match name {
        "TEST_KEY" => Some(format!("{KEY}\n")),
        "TEAM" => Some("team-secret".into()),
        _ => None,
    })
}

fn model(config: &ModelConfig) -> Model {
    try_model(config).unwrap()
}

fn respond(status: u16, headers: &[(&str, &str)], body: impl Into<Body>) -> Response {
    let builder = headers.iter().fold(Response::builder(), |builder, (name, value)| builder.header(*name, *value));
    builder.status(status).body(body.into()).unwrap()
}

fn frames(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn sse(events: &[Value]) -> Response {
    respond(200, &[], frames(events))
}

/// Sends `start`, then `filler` without end.
fn endless(start: String, filler: impl Into<Bytes>) -> Response {
    let rest = stream::repeat(filler.into()).then(|piece| async {
        tokio::task::yield_now().await;
        piece
    });
    respond(200, &[], Body::from_stream(stream::iter([start.into()]).chain(rest).map(Ok::<_, std::io::Error>)))
}

fn delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
}

fn finish(reason: &str) -> Value {
    json!({"choices": [{"index": 0, "finish_reason": reason}]})
}

fn says(text: &str) -> Response {
    respond(200, &[], frames(&[delta(json!({"content": text})), finish("stop")]) + "data: [DONE]\n\n")
}

fn user(text: &str) -> Arc<Turn> {
    Arc::new(Turn::User(vec![Block::Text(text.into())]))
}

fn assistant(parts: impl Into<Vec<Part>>) -> Arc<Turn> {
    Arc::new(Turn::Assistant(Reply { parts: parts.into(), ..Reply::default() }))
}

fn call(id: &str, name: &str, args: Value) -> Part {
    let args = serde_json::from_value(args).unwrap();
    Part::Call(ToolCall { id: id.into(), name: name.into(), args, ..ToolCall::default() })
}

fn result(id: &str, content: impl Into<Vec<Block>>) -> Arc<Turn> {
    Arc::new(Turn::Tool(ToolResult { call_id: id.into(), name: "ls".into(), content: content.into(), error: None }))
}

fn png() -> Block {
    Block::Image { media_type: "image/png".into(), data: "UE5H".into() }
}

fn pdf() -> Block {
    Block::Pdf { data: "UERG".into() }
}

fn tools() -> [ToolSpec; 1] {
    [ToolSpec { name: "ls".into(), description: "Lists.".into(), parameters: json!({"type": "object"}) }]
}

async fn ask_at(model: &Model, turns: &[Arc<Turn>], at: Try) -> (Attempt, Vec<String>) {
    fn sendable<F: Send>(future: F) -> F {
        future
    }
    let request = Request {
        scope: &Default::default(),
        system: "Be brief.",
        turns,
        tools: &tools(),
        cache: &Encodings::default(),
    };
    let mut deltas = Vec::new();
    let attempt = sendable(model.attempt(request, at, &mut |delta| deltas.push(format!("{delta:?}")))).await;
    (attempt, deltas)
}

async fn ask(model: &Model, turns: &[Arc<Turn>]) -> Result<Answer, Failure> {
    ask_at(model, turns, Try::default()).await.0.outcome
}

/// What comes of one response to a greeting.
async fn outcome(provider: Provider, response: Response) -> Result<Answer, Failure> {
    ask(&model(&Server::start([response]).await.config(provider)), &[user("hi")]).await
}
