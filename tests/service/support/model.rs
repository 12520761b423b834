//! A Chat Completions server on loopback. Each request waits until the test answers it.

use std::convert::Infallible;
use std::sync::mpsc::{Receiver, channel};

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{HeaderMap, StatusCode};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

use super::{RUNTIME, TEST_TIMEOUT, list, text, wait_for};

pub struct Model {
    /// The base URL, which ends in `/v1`.
    pub url: String,
    requests: Receiver<Request>,
    server: JoinHandle<std::io::Result<()>>,
}

/// A request to the model. Its reply stays open until the request is finished or dropped.
pub struct Request {
    pub headers: HeaderMap,
    pub body: Value,
    /// The pieces of the reply. The status of the first piece becomes the status of the reply.
    pieces: UnboundedSender<(StatusCode, String)>,
}

impl Model {
    pub fn new() -> Self {
        let (arrivals, requests) = channel();
        let serve = async move |headers: HeaderMap, body: Bytes| {
            let (pieces, mut reply) = unbounded_channel();
            let _ = arrivals.send(Request { headers, body: serde_json::from_slice(&body).unwrap_or_default(), pieces });
            let (status, first) = reply.recv().await.unwrap_or((StatusCode::GONE, String::new()));
            let rest = stream::poll_fn(move |context| reply.poll_recv(context)).map(|(_, piece)| piece);
            let body = Body::from_stream(stream::iter([first]).chain(rest).map(Ok::<_, Infallible>));
            let media_type = if status.is_success() { "text/event-stream" } else { "application/json" };
            (status, [("content-type", media_type)], body)
        };
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        Self {
            url,
            requests,
            server: RUNTIME.spawn(axum::serve(listener, Router::new().fallback(serve)).into_future()),
        }
    }

    /// Returns the `model` setting for an agent that uses this server.
    pub fn settings(&self) -> Value {
        json!({"provider": "openai", "name": "mock", "base_url": self.url, "vision": true})
    }

    /// Waits for the next request.
    #[track_caller]
    pub fn request(&self) -> Request {
        self.requests.recv_timeout(TEST_TIMEOUT).expect("the model was not asked")
    }

    #[track_caller]
    pub fn assert_not_asked(&self) {
        assert_eq!(self.requests.try_recv().ok().map(|request| request.body), None);
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl Request {
    pub fn system_prompt(&self) -> &str {
        text(&self.body["messages"][0]["content"])
    }

    /// Returns the messages after the system prompt, each as `role: content`, without Holdfast's reminders.
    pub fn transcript(&self) -> Vec<String> {
        let line = |message: &Value| {
            let content = message["content"].as_str().unwrap_or_default();
            let (said, reminders) = part_reminders(content);
            (!said.is_empty() || reminders.is_empty()).then(|| format!("{}: {said}", text(&message["role"])))
        };
        list(&self.body["messages"])[1..].iter().filter_map(line).collect()
    }

    /// Returns the reminders that Holdfast has added to the messages, oldest first.
    pub fn reminders(&self) -> Vec<String> {
        let contents = list(&self.body["messages"])[1..].iter().filter_map(|message| message["content"].as_str());
        contents.flat_map(|content| part_reminders(content).1).collect()
    }

    /// Streams some text, and keeps the reply open.
    pub fn stream(&self, text: &str) {
        self.send(json!({"choices": [{"delta": {"content": text}}]}));
    }

    pub fn count_tokens(&self, input: u64, output: u64) {
        self.send(json!({"choices": [], "usage": {"prompt_tokens": input, "completion_tokens": output}}));
    }

    /// Ends the reply with this text.
    pub fn say(self, text: &str) {
        self.finish(json!({"content": text}), "stop");
    }

    /// Ends the reply with this text, as if the reply had reached the token limit.
    pub fn cut_off(self, text: &str) {
        self.finish(json!({"content": text}), "length");
    }

    /// Ends the reply with a call.
    pub fn call(self, name: &str, args: Value) {
        self.calls(&[(name, &args.to_string())]);
    }

    /// Sends `wire` unchanged, and keeps the reply open. Returns false once Holdfast has closed the connection.
    pub fn write(&self, wire: &str) -> bool {
        self.pieces.send((StatusCode::OK, wire.into())).is_ok()
    }

    /// Ends the reply with calls. Each call is a tool's name and the text of its arguments.
    pub fn calls(self, calls: &[(&str, &str)]) {
        let call =
            |(index, (name, arguments))| json!({"index": index, "function": {"name": name, "arguments": arguments}});
        self.finish(
            json!({"tool_calls": calls.iter().copied().enumerate().map(call).collect::<Value>()}),
            "tool_calls",
        );
    }

    pub fn refuse(self, status: u16, message: &str) {
        let error = json!({"error": {"message": message}});
        self.pieces.send((StatusCode::from_u16(status).unwrap(), error.to_string())).unwrap();
    }

    /// Returns once Holdfast has closed the connection.
    pub fn assert_abandoned(self) {
        wait_for("the model's request to be dropped", self.pieces.closed());
    }

    fn finish(self, delta: Value, reason: &str) {
        self.send(json!({"choices": [{"delta": delta, "finish_reason": reason}]}));
        // A client may disconnect as soon as it has read the finish reason.
        let _ = self.pieces.send((StatusCode::OK, "data: [DONE]\n\n".into()));
    }

    fn send(&self, chunk: Value) {
        self.pieces.send((StatusCode::OK, format!("data: {chunk}\n\n"))).unwrap();
    }
}

/// Splits a message's content into the text without reminders, and the reminders.
fn part_reminders(content: &str) -> (String, Vec<String>) {
    let mut said = content.to_owned();
    let mut reminders = Vec::new();
    while let Some((before, rest)) = said.split_once("<reminder>\n")
        && let Some((reminder, after)) = rest.split_once("\n</reminder>")
    {
        reminders.push(reminder.to_owned());
        said = format!("{before}{}", after.trim_start()).trim_end().to_owned();
    }
    (said, reminders)
}
