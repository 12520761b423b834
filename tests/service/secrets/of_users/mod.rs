//! Each user's own secrets: how they are kept, and where they go.

mod commands;
mod headers;
mod keys;
mod routes;

use crate::support::*;
use crate::users::with_keys;

const KEY_VARIABLE: &str = "HOLDFAST_SECRET_KEY";
const OF_ANN: &str = "dummy/of+ann";
const OF_BOB: &str = "dummy/of+bob";

/// Returns a key that repeats these two hex digits.
fn key(digits: &str) -> String {
    digits.repeat(32)
}

fn with_users(site: &mut Site) -> &mut Site {
    with_keys(site).env(KEY_VARIABLE, key("ab"))
}

fn put(server: &Server, name: &str, value: impl Into<Value>) -> Reply {
    server.request(Method::PUT, &format!("/secrets/{name}")).json(&json!({"value": value.into()})).fetch()
}

#[track_caller]
fn set(server: &Server, name: &str, value: &str) {
    let reply = put(server, name, value);
    assert_eq!(reply.status, 204, "{reply:?}");
}

fn names(server: &Server) -> Vec<Value> {
    column(&server.items("/secrets"), "name")
}

fn start(server: &Server, thread: &str) -> Reply {
    server.post("/executions", json!({"input": "Go.", "thread_id": thread}))
}

/// Makes the secret `TOKEN` the key of the agent's model.
fn with_users_model_key<'a>(site: &'a mut Site, model: &Model) -> &'a mut Site {
    let mut settings = model.settings();
    settings["api_key_secret"] = "TOKEN".into();
    site.agent(json!({"model": settings}))
}

/// Runs an execution, and returns the key that its model was sent.
#[track_caller]
fn key_sent(server: &Server, model: &Model) -> String {
    let execution = start(server, THREAD).json();
    let request = model.request();
    let sent = request.headers["authorization"].to_str().unwrap().trim_start_matches("Bearer ").to_owned();
    request.say("Done.");
    assert_eq!(server.settle(&execution)["status"], "completed");
    sent
}

/// Stops the server, and checks that no value is in its log or in its files.
#[track_caller]
fn assert_nothing_leaked(site: &Site, server: Server) {
    let log = server.terminate().stderr;
    assert!(!log.contains("dummy"), "{log}");
    assert_eq!(site.files_holding("data", "dummy/of"), [] as [std::path::PathBuf; 0]);
}
