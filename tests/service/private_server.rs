//! The server that an SDK starts for one program.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use reqwest::Client;

use crate::support::*;

const KEY: &str = "key-of-the-program-0123456789";

/// A private server, with this test as its program.
struct PrivateServer {
    child: Child,
    ready: Value,
}

impl PrivateServer {
    fn start(site: &Site, agent: Value) -> Self {
        let mut command = site.command(&["serve", "--private"]).into_std();
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        writeln!(child.stdin.as_ref().unwrap(), "{}", json!({"key": KEY, "agent": agent})).unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { child, ready: serde_json::from_str(&line).unwrap() }
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        let client = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        client.request(method, format!("{}/api/v1{path}", text(&self.ready["url"])))
    }

    fn get(&self, path: &str) -> Value {
        self.request(Method::GET, path).bearer_auth(KEY).fetch().json()
    }

    fn join(&self, input: &str) -> Value {
        self.start_execution(json!({"input": input, "thread_id": THREAD, "on_busy": "join"}))
    }

    fn start_execution(&self, body: Value) -> Value {
        self.request(Method::POST, "/executions").bearer_auth(KEY).json(&body).fetch().json()
    }
}

impl Drop for PrivateServer {
    /// Waiting closes the server's standard input, which must be enough to end it.
    fn drop(&mut self) {
        assert!(self.child.wait().unwrap().success());
    }
}

#[test]
fn it_takes_only_its_programs_key_and_none_of_a_real_servers_settings() {
    let mut site = Site::new();
    site.write("holdfast.toml", "not TOML");
    site.env("HOLDFAST_API_KEYS", format!("ann:{}", crate::users::ANN)).env("HOLDFAST_DATABASE", "sqlite://real.db");
    let server = PrivateServer::start(&site, json!({"name": "own", "model": "scripted:agent/script.json"}));

    server.request(Method::GET, "/threads").fetch().assert_problem(401, "unauthorized");
    server.request(Method::GET, "/threads").bearer_auth(crate::users::ANN).fetch().assert_problem(401, "unauthorized");
    assert_eq!(server.get(&format!("{}?wait=45", at(&server.join("Hello."))))["output"], "Done.");
    assert!(text(&server.ready["data_dir"]).starts_with(site.path("data/programs/own-").to_str().unwrap()));
    assert!(!site.path("real.db").exists());
}

#[test]
fn a_program_that_runs_again_joins_what_it_left_unfinished_once() {
    let site = Site::new();
    let model = Model::new();
    let agent = json!({"name": "own", "model": model.settings()});
    let server = PrivateServer::start(&site, agent.clone());
    let first = server.join("Go on.");
    let request = model.request();
    drop(server);
    request.assert_abandoned();

    let server = PrivateServer::start(&site, agent);
    model.request().say("Finished meanwhile.");
    assert_eq!(server.get(&format!("{}?wait=45", at(&first)))["status"], "completed");
    assert_fields(&server.join("Go on."), json!({"id": first["id"], "output": "Finished meanwhile."}));
    assert_ne!(server.join("Go on.")["id"], first["id"]);
}

#[test]
fn a_request_that_names_no_thread_joins_its_earlier_self_once() {
    let site = Site::new();
    let model = Model::new();
    let agent = json!({"name": "own", "model": model.settings()});
    let body = json!({"input": "Pay.", "context": {"order": 1}, "on_busy": "join"});
    let server = PrivateServer::start(&site, agent.clone());
    let first = server.start_execution(body.clone());
    let _request = model.request();
    drop(server);

    let server = PrivateServer::start(&site, agent);
    assert_ne!(server.start_execution(json!({"input": "Pay.", "on_busy": "join"}))["id"], first["id"]);
    assert_eq!(server.start_execution(body.clone())["id"], first["id"]);
    assert_ne!(server.start_execution(body)["thread_id"], first["thread_id"]);
}

#[test]
fn two_programs_never_share_an_agent() {
    let site = Site::new();
    let agent = |name: &str| json!({"name": name, "model": "scripted:agent/script.json"});
    let _first = PrivateServer::start(&site, agent("own"));
    let _other = PrivateServer::start(&site, agent("other"));
    let greeting = json!({"key": KEY, "agent": agent("own")});
    // The pipe stays open until the server has ended, which the next write shows.
    let program = format!("echo '{greeting}'; while echo; do sleep 0.1; done");
    let exit = site.shell(&format!("({program}) | holdfast serve --private")).exit();
    assert_eq!(exit.code, Some(1));
    assert_contains(&exit.stderr, "another program is running the agent `own`");
}

#[test]
fn a_bad_agent_is_refused_with_its_key() {
    let site = Site::new();
    let greeting = json!({"key": KEY, "agent": {"name": "own", "model": "scripted:agent/script.json", "tols": []}});
    let exit = site.shell(&format!("echo '{greeting}' | holdfast serve --private")).exit();
    assert_eq!(exit.code, Some(1));
    assert_contains(&exit.stderr, "agent `own`: tols: unknown key; did you mean `tools`?");
}
