//! Tests of the `model` module through its public API, against servers on loopback.

mod anthropic;
mod chat;
mod credentials;
mod custom;
mod failures;
mod fuzz;
mod history;
mod mock_provider;
mod providers;
mod responses;
mod scripted;
mod settings;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{ConnectInfo, DefaultBodyLimit};
use axum::http::{HeaderMap, Uri};
use axum::response::Response;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::*;
use crate::agent::{BadSetting, ModelConfig, ProviderKind};
use crate::core::protocol::{
    AssistantReply, ConversationTurn, ReplyPart, RetryProgress, ToolCall, ToolResult, ToolSpec, TurnBlock, Usage,
};
use crate::extension::Scope;

const KEY: &str = "sk-test-key";
const PROVIDERS: [ProviderKind; 3] = [ProviderKind::OpenAi, ProviderKind::Anthropic, ProviderKind::OpenAiResponses];

#[derive(Clone)]
struct RecordedRequest {
    peer: SocketAddr,
    path: String,
    headers: HeaderMap,
    bytes: Bytes,
    body: Value,
}

/// A server that sends the given responses in order and then errors, and that records every request.
struct QueuedResponseServer {
    url: String,
    requests: Arc<Mutex<Vec<RecordedRequest>>>,
}

impl QueuedResponseServer {
    async fn start(responses: impl IntoIterator<Item = Response>) -> Self {
        let queue = Arc::new(Mutex::new(VecDeque::from_iter(responses)));
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&requests);
        let handler = move |ConnectInfo(peer), uri: Uri, headers, bytes: Bytes| async move {
            let body = serde_json::from_slice(&bytes).unwrap();
            log.lock().unwrap().push(RecordedRequest { peer, path: uri.to_string(), headers, bytes, body });
            queue.lock().unwrap().pop_front().unwrap_or_else(|| respond(400, &[], "no more"))
        };
        let app = axum::Router::new().fallback(handler).layer(DefaultBodyLimit::disable());
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).into_future());
        Self { url, requests }
    }

    fn config(&self, provider: ProviderKind) -> ModelConfig {
        let base_url = Some(self.url.clone());
        let api_key_env = Some("TEST_KEY".into());
        ModelConfig { base_url, api_key_env, vision: Some(true), ..ModelConfig::new(provider, "m") }
    }

    fn request(&self, index: usize) -> RecordedRequest {
        self.requests.lock().unwrap()[index].clone()
    }
}

fn try_model(config: &ModelConfig) -> Result<ModelChain, BadSetting> {
    ModelChain::with_env(config, None, &|name| match name {
        "TEST_KEY" => Some(format!("{KEY}\n")),
        "TEAM" => Some("team-secret".into()),
        _ => None,
    })
}

fn model(config: &ModelConfig) -> ModelChain {
    try_model(config).unwrap()
}

fn respond(status: u16, headers: &[(&str, &str)], body: impl Into<Body>) -> Response {
    let builder = headers.iter().fold(Response::builder(), |builder, (name, value)| builder.header(*name, *value));
    builder.status(status).body(body.into()).unwrap()
}

fn sse_frames(events: &[Value]) -> String {
    events.iter().map(|event| format!("data: {event}\n\n")).collect()
}

fn sse(events: &[Value]) -> Response {
    respond(200, &[], sse_frames(events))
}

/// Returns a response that sends `start`, and then repeats `filler` forever.
fn endless_response(start: String, filler: impl Into<Bytes>) -> Response {
    let rest = stream::repeat(filler.into()).then(|piece| async {
        tokio::task::yield_now().await;
        piece
    });
    respond(200, &[], Body::from_stream(stream::iter([start.into()]).chain(rest).map(Ok::<_, std::io::Error>)))
}

fn chat_delta(delta: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]})
}

fn chat_finish(reason: &str) -> Value {
    json!({"choices": [{"index": 0, "finish_reason": reason}]})
}

fn chat_reply(text: &str) -> Response {
    respond(200, &[], sse_frames(&[chat_delta(json!({"content": text})), chat_finish("stop")]) + "data: [DONE]\n\n")
}

fn user(text: &str) -> Arc<ConversationTurn> {
    Arc::new(ConversationTurn::User(vec![TurnBlock::Text(text.into())]))
}

fn assistant(parts: impl Into<Vec<ReplyPart>>) -> Arc<ConversationTurn> {
    Arc::new(ConversationTurn::Assistant(AssistantReply { parts: parts.into(), ..AssistantReply::default() }))
}

fn call(id: &str, name: &str, args: Value) -> ReplyPart {
    let args = serde_json::from_value(args).unwrap();
    ReplyPart::Call(ToolCall { id: id.into(), name: name.into(), args, ..ToolCall::default() })
}

fn result(id: &str, content: impl Into<Vec<TurnBlock>>) -> Arc<ConversationTurn> {
    Arc::new(ConversationTurn::Tool(ToolResult {
        call_id: id.into(),
        name: "ls".into(),
        content: content.into(),
        error: None,
    }))
}

fn png() -> TurnBlock {
    TurnBlock::Image { media_type: "image/png".into(), data: "UE5H".into() }
}

fn pdf() -> TurnBlock {
    TurnBlock::Pdf { data: "UERG".into() }
}

fn tools() -> [ToolSpec; 1] {
    [ToolSpec { name: "ls".into(), description: "Lists.".into(), parameters: json!({"type": "object"}) }]
}

async fn attempt_with_deltas(
    model: &ModelChain,
    turns: &[Arc<ConversationTurn>],
    index: RetryProgress,
) -> (ModelAttempt, Vec<String>) {
    fn assert_send<F: Send>(future: F) -> F {
        future
    }
    let request = ModelAttemptRequest {
        scope: &Default::default(),
        system: "Be brief.",
        turns,
        tools: &tools(),
        cache: &RequestBodyCache::default(),
    };
    let mut deltas = Vec::new();
    let attempt = assert_send(model.attempt(request, index, &mut |delta| deltas.push(format!("{delta:?}")))).await;
    (attempt, deltas)
}

async fn ask(model: &ModelChain, turns: &[Arc<ConversationTurn>]) -> Result<FinishedReply, ModelFailure> {
    attempt_with_deltas(model, turns, RetryProgress::default()).await.0.outcome
}

/// Returns the outcome of a greeting to which the server sends this response.
async fn outcome_of_response(provider: ProviderKind, response: Response) -> Result<FinishedReply, ModelFailure> {
    ask(&model(&QueuedResponseServer::start([response]).await.config(provider)), &[user("hi")]).await
}
