//! Helpers for the tests. A test sets up a [`Site`] and starts it, which returns a [`Server`] to talk to.
//!
//! Every call blocks, and fails the test if it is kept waiting for [`TEST_TIMEOUT`].

mod bucket;
mod client;
mod collector;
pub mod environment;
mod events;
mod gate;
mod git_server;
mod grpc;
mod model;
mod process;
mod receiver;
pub mod samples;
mod site;
mod stored;
mod terminal;
mod tls;
mod tool_results;

use std::sync::{Barrier, LazyLock};
use std::time::Duration;

pub use bucket::{Bucket, LinkState};
pub use client::{BlockingRequest, Reply, Server, THREAD, at, decisions};
pub use collector::TraceCollector;
pub use events::{Event, Events, kinds, parse_event, results};
pub use gate::{CommandGate, held_command};
pub use git_server::GitServer;
pub use grpc::GrpcClient;
pub use model::{Model, Request};
pub use receiver::WebhookReceiver;
pub use reqwest::Method;
pub use serde_json::{Value, json};
pub use site::{Site, shell_works};
pub use stored::{noise, until};
pub use terminal::Terminal;
pub use tls::TestAuthority;
pub use tool_results::{assert_failed, results_of};

/// Only a test that is failing waits this long.
pub const TEST_TIMEOUT: Duration = Duration::from_secs(60);

pub static RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| tokio::runtime::Runtime::new().unwrap());

/// Makes two tests of each `fn(Site)`: `name::sqlite` and `name::postgres`.
macro_rules! on_each_database {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn sqlite() {
                super::$test($crate::support::Site::new());
            }

            #[test]
            fn postgres() {
                if let Some(site) = $crate::support::Site::on_postgres() {
                    super::$test(site);
                }
            }
        }
    )+};
}

#[track_caller]
pub fn wait_for<T>(what: &str, future: impl Future<Output = T>) -> T {
    match RUNTIME.block_on(async { tokio::time::timeout(TEST_TIMEOUT, future).await }) {
        Ok(value) => value,
        Err(_) => panic!("gave up waiting for {what}"),
    }
}

/// Starts a server on loopback that sends this response to every request. Returns the server's URL.
pub fn publish(status: u16, body: Value) -> String {
    let answer = (axum::http::StatusCode::from_u16(status).unwrap(), body.to_string());
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    RUNTIME.spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
    url
}

/// Runs `work` on `racers` threads at once, and passes each thread its number.
pub fn race<T: Send>(racers: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let line = Barrier::new(racers);
    let run = |number| {
        line.wait();
        work(number)
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..racers).map(|number| scope.spawn(move || run(number))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// Returns a scripted reply that ends the execution.
pub fn say(text: &str) -> Value {
    json!({"text": text})
}

/// Returns a scripted reply with one call.
pub fn call(name: &str, args: Value) -> Value {
    json!({"calls": [{"name": name, "args": args}]})
}

/// Merges the calls of several scripted replies into one reply.
pub fn together<const N: usize>(replies: [Value; N]) -> Value {
    json!({"calls": replies.iter().flat_map(|reply| list(&reply["calls"])).collect::<Vec<_>>()})
}

pub fn read_file(path: &str) -> Value {
    call("read_file", json!({"file_path": path}))
}

pub fn write_file(path: &str, content: &str) -> Value {
    call("write_file", json!({"file_path": path, "content": content}))
}

pub fn execute(command: &str) -> Value {
    call("execute", json!({"command": command}))
}

pub fn approve() -> Value {
    json!({"type": "approve"})
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("expected text, not {value}"))
}

#[track_caller]
pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("expected a list, not {value}"))
}

/// Returns one field of each item.
pub fn column(items: &[Value], field: &str) -> Vec<Value> {
    items.iter().map(|item| item[field].clone()).collect()
}

/// Asserts that an object has these fields, each with exactly this value. The object may have other fields too.
#[track_caller]
pub fn assert_fields(object: &Value, expected: Value) {
    let names = expected.as_object().unwrap().keys();
    let found: Value = names.filter_map(|name| Some((name.clone(), object.get(name)?.clone()))).collect();
    assert_eq!(found, expected, "in {object}");
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}
