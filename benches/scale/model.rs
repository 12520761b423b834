//! A Chat Completions server on loopback.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::DefaultBodyLimit;
use axum::serve::ListenerExt;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::net::TcpSocket;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::BenchResult;

const BACKLOG: u32 = 4096;

pub struct Model {
    pub url: String,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

/// The body of a request. It is searched rather than parsed, so that the model costs little.
pub struct ModelRequestBody(String);

impl ModelRequestBody {
    pub fn has(&self, text: &str) -> bool {
        self.0.contains(text)
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    /// Returns the number that follows the last `mark` in the conversation.
    pub fn number_after(&self, mark: char) -> Option<usize> {
        self.0.rsplit_once(mark)?.1.split(|character: char| !character.is_ascii_digit()).next()?.parse().ok()
    }

    /// Returns the number of tool results in the conversation.
    pub fn results(&self) -> usize {
        self.0.matches(r#""tool_call_id":"#).count()
    }
}

#[derive(Default)]
pub struct Reply {
    words: usize,
    calls: Vec<(&'static str, Value)>,
    /// The signal that the reply waits for before it begins, and the pause before each word.
    pace: Option<(CancellationToken, Duration)>,
}

impl Reply {
    pub fn words(words: usize) -> Self {
        Self { words, ..Self::default() }
    }

    pub fn call(mut self, name: &'static str, args: Value) -> Self {
        self.calls.push((name, args));
        self
    }

    /// Makes the reply begin once `gate` is cancelled, and pause before each word.
    pub fn paced(self, gate: &CancellationToken, pause: Duration) -> Self {
        Self { pace: Some((gate.clone(), pause)), ..self }
    }

    fn into_body(self) -> Body {
        let frame = |delta: Value, reason: Option<&str>| {
            format!("data: {}\n\n", json!({"choices": [{"delta": delta, "finish_reason": reason}]}))
        };
        let words = (0..self.words).map(|word| frame(json!({"content": format!("word{word} ")}), None));
        let calls = self.calls.iter().enumerate().map(|(index, (name, args))| {
            let id = uuid::Uuid::new_v4().simple();
            let function = json!({"name": name, "arguments": args.to_string()});
            json!({"index": index, "id": format!("call_{id}"), "function": function})
        });
        let end = if self.calls.is_empty() {
            frame(json!({}), Some("stop"))
        } else {
            frame(json!({"tool_calls": calls.collect::<Value>()}), Some("tool_calls"))
        };
        let frames: Vec<_> = words.chain([end + "data: [DONE]\n\n"]).collect();
        let Some((gate, pause)) = self.pace else { return frames.concat().into() };
        Body::from_stream(stream::iter(frames).then(move |frame| {
            let opened = gate.clone().cancelled_owned();
            async move {
                opened.await;
                tokio::time::sleep(pause).await;
                Ok::<_, Infallible>(frame)
            }
        }))
    }
}

impl Model {
    pub fn start(answer: impl Fn(ModelRequestBody) -> Reply + Send + Sync + 'static) -> BenchResult<Self> {
        let socket = TcpSocket::new_v4()?;
        let answer = Arc::new(answer);
        socket.bind(([127, 0, 0, 1], 0).into())?;
        let url = format!("http://{}/v1", socket.local_addr()?);
        let listener = socket.listen(BACKLOG)?.tap_io(|stream| _ = stream.set_nodelay(true));
        let serve = async move |body: String| {
            ([("content-type", "text/event-stream")], answer(ModelRequestBody(body)).into_body())
        };
        let router = Router::new().fallback(serve).layer(DefaultBodyLimit::disable());
        Ok(Self { url, _server: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future())) })
    }
}
