//! A running server, and a client for its REST API. Paths are relative to `/api/v1`.

use std::sync::Mutex;
use std::time::Instant;

use bytes::Bytes;
use reqwest::header::HeaderMap;
use reqwest::{Client, Method, RequestBuilder};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::process::{Process, ProcessExit};
use super::{Event, Events, TEST_TIMEOUT, list, text, wait_for};

/// The thread of a test that needs only one.
pub const THREAD: &str = "main";
/// This wait is shorter than [`TEST_TIMEOUT`], so that a failing test shows the state of a stuck execution.
const WAIT: &str = "wait=45";

pub struct Server {
    /// The server's address, as `http://127.0.0.1:PORT`.
    pub url: String,
    process: Process,
    client: Client,
    /// The key or the token that goes with each request below `/api/v1`.
    key: Mutex<Option<String>>,
}

/// Returns an execution's path.
pub fn at(execution: &Value) -> String {
    format!("/executions/{}", text(&execution["id"]))
}

/// Returns the body of a resume that answers the execution's interrupts in order, until the answers run out.
pub fn decisions(paused: &Value, answers: &[Value]) -> Value {
    let ids = list(&paused["interrupts"]).iter().map(|interrupt| text(&interrupt["id"]));
    json!({"decisions": ids.zip(answers.iter().cloned()).collect::<Value>()})
}

impl Server {
    pub(super) fn new(process: Process, url: String) -> Self {
        let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { url, process, client, key: Mutex::default() }
    }

    /// Makes all later requests carry this key or token.
    pub fn sign_in(&self, key: &str) -> &Self {
        *self.key.lock().unwrap() = Some(key.to_owned());
        self
    }

    /// Builds a request with no key, for a path from the server's root.
    pub fn bare(&self, method: Method, path: &str) -> RequestBuilder {
        self.client.request(method, format!("{}{path}", self.url))
    }

    /// Waits for `marker` in the log, and returns the word that follows it.
    #[track_caller]
    pub fn await_log(&self, marker: &str) -> String {
        self.process.word_after(marker).expect("the server exited")
    }

    /// Sends SIGKILL, and waits for the exit.
    pub fn kill(self) -> ProcessExit {
        self.process.signal(Signal::KILL);
        self.exit()
    }

    /// Sends SIGTERM, and waits for the exit.
    pub fn terminate(self) -> ProcessExit {
        self.process.signal(Signal::TERM);
        self.exit()
    }

    /// Sends SIGTERM, and waits until the server says that it takes no more work. Some work must be delaying the exit.
    pub fn begin_drain(&self) {
        self.process.signal(Signal::TERM);
        let began = Instant::now();
        while self.get_root("/readyz").status == 200 {
            assert!(began.elapsed() < TEST_TIMEOUT, "the server is still ready");
        }
    }

    pub fn hang_up(&self) {
        self.process.signal(Signal::HUP);
    }

    /// Stops the server with SIGSTOP, until [`Self::thaw`] is called.
    pub fn freeze(&self) {
        self.process.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.process.signal(Signal::CONT);
    }

    pub fn exit(self) -> ProcessExit {
        self.process.exit()
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.bare(method, &format!("/api/v1{path}"));
        self.key.lock().unwrap().iter().fold(request, RequestBuilder::bearer_auth)
    }

    /// Gets a route outside `/api/v1`.
    pub fn get_root(&self, path: &str) -> Reply {
        self.client.get(format!("{}{path}", self.url)).fetch()
    }

    pub fn get(&self, path: &str) -> Reply {
        self.request(Method::GET, path).fetch()
    }

    pub fn post(&self, path: &str, body: Value) -> Reply {
        self.request(Method::POST, path).json(&body).fetch()
    }

    pub fn put(&self, path: &str, content: impl Into<reqwest::Body>) -> Reply {
        self.request(Method::PUT, path).body(content).fetch()
    }

    pub fn delete(&self, path: &str) -> Reply {
        self.request(Method::DELETE, path).fetch()
    }

    /// Returns the items of a list that fits on one page.
    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        let page = self.get(path).json();
        assert_eq!(page["next"], Value::Null);
        list(&page["items"]).to_vec()
    }

    /// Starts an execution on [`THREAD`].
    #[track_caller]
    pub fn begin(&self, input: impl Into<Value>) -> Value {
        self.post("/executions", json!({"input": input.into(), "thread_id": THREAD})).json()
    }

    /// Waits until the execution is neither queued nor running, and returns it.
    #[track_caller]
    pub fn settle(&self, execution: &Value) -> Value {
        self.get(&format!("{}?{WAIT}", at(execution))).json()
    }

    /// Runs an execution on [`THREAD`] to its first pause or its end.
    #[track_caller]
    pub fn run(&self, input: impl Into<Value>) -> Value {
        self.settle(&self.begin(input))
    }

    /// Answers the interrupts in their order, and waits for the next pause or the end.
    pub fn resume(&self, paused: &Value, answers: &[Value]) -> Reply {
        self.post(&format!("{}/resume?{WAIT}", at(paused)), decisions(paused, answers))
    }

    #[track_caller]
    pub fn cancel(&self, execution: &Value) -> Value {
        self.post(&format!("{}/cancel?{WAIT}", at(execution)), json!({})).json()
    }

    /// Subscribes to an execution's events from the first one.
    pub fn watch(&self, execution: &Value) -> Events {
        self.request(Method::GET, &format!("{}/events", at(execution))).stream()
    }

    /// Waits for the execution to end, and returns all its stored events.
    pub fn history(&self, execution: &Value) -> Vec<Event> {
        self.watch(execution).stored()
    }

    /// Returns the messages of [`THREAD`], each as `role: content`.
    pub fn transcript(&self) -> Vec<String> {
        let line = |message: &Value| format!("{}: {}", text(&message["role"]), text(&message["content"]));
        self.items(&format!("/threads/{THREAD}/messages")).iter().map(line).collect()
    }

    /// Gets a file in the workspace of [`THREAD`].
    pub fn file(&self, name: &str) -> Reply {
        self.get(&format!("/threads/{THREAD}/files/workspace/{name}"))
    }
}

pub trait BlockingRequest {
    fn fetch(self) -> Reply;
    /// Sends the request, and reads the response as server-sent events.
    fn stream(self) -> Events;
}

impl BlockingRequest for RequestBuilder {
    fn fetch(self) -> Reply {
        wait_for("an answer", async {
            let response = self.send().await.unwrap();
            let status = response.status().as_u16();
            let headers = response.headers().clone();
            Reply { status, headers, body: response.bytes().await.unwrap() }
        })
    }

    fn stream(self) -> Events {
        Events::new(wait_for("a stream", async { self.header("accept", "text/event-stream").send().await.unwrap() }))
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub body: Bytes,
    headers: HeaderMap,
}

impl Reply {
    /// Returns a header's value, or an empty string if the header is missing.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", |value| value.to_str().unwrap())
    }

    /// Returns the body as text. The response must be a success.
    #[track_caller]
    pub fn text(&self) -> &str {
        assert!((200..300).contains(&self.status), "{self:?}");
        std::str::from_utf8(&self.body).unwrap()
    }

    /// Returns the body as JSON. The response must be a success.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self.text()).unwrap()
    }

    /// Asserts that this is a problem with that status and code, and returns its detail.
    #[track_caller]
    pub fn assert_problem(&self, status: u16, code: &str) -> String {
        assert_eq!((self.status, self.header("content-type")), (status, "application/problem+json"), "{self:?}");
        let problem = serde_json::from_slice(&self.body).unwrap();
        super::assert_fields(&problem, json!({"status": status, "code": code}));
        text(&problem["detail"]).to_owned()
    }
}
