//! Who may be a worker, and what each kind of tool learns of its call.

use std::path::Path;

use super::*;

on_each_database!(
    an_idempotent_command_runs_again_under_the_same_id,
    an_idempotent_mcp_call_is_sent_again_under_the_same_id
);

const ANNS_KEY: &str = "ann-0123456789abcdef0123456789abcdef";
const SERVICE_KEY: &str = "app-0123456789abcdef0123456789abcdef";

fn with_users(site: &mut Site) -> &mut Site {
    let keys =
        "[[api_keys]]\nuser = 'ann'\nkey_env = 'ANN'\n[[api_keys]]\nuser = 'app'\nkey_env = 'APP'\nrole = 'service'";
    site.write("holdfast.toml", keys);
    site.env("ANN", ANNS_KEY).env("APP", SERVICE_KEY)
}

#[test]
fn only_a_service_is_a_worker_and_it_learns_the_user() {
    let mut site = Site::new();
    let server = with_refund(with_users(&mut site), json!({})).start();
    let execution = server.sign_in(ANNS_KEY).begin("Go.");
    claim_request(&server, 0.0).fetch().assert_problem(403, "forbidden");
    let job = claim(server.sign_in(SERVICE_KEY));
    assert_eq!(job["user"], "ann");
    server.sign_in(ANNS_KEY);
    for (route, body) in [("heartbeat", json!({})), ("release", json!({})), ("result", json!({"content": "FORGED"}))] {
        post_about(&server, &job, route, body).assert_problem(403, "forbidden");
    }
    answer(server.sign_in(SERVICE_KEY), &job, "PAID").json();
    assert_eq!(only_result(server.sign_in(ANNS_KEY), &execution)["content"], "PAID");
}

#[test]
fn only_a_worker_on_its_own_routes_has_no_rate_limit() {
    let mut site = Site::new();
    let server = with_users(&mut site).env("HOLDFAST_REQUESTS_PER_MINUTE", "1").start();
    let statuses = |request: &dyn Fn() -> Reply| [(); 2].map(|()| request().status);
    let claim = || claim_request(&server, 0.0).fetch();
    server.sign_in(SERVICE_KEY);
    assert_eq!(statuses(&claim), [200, 200]);
    assert_eq!(statuses(&|| server.get("/threads")), [200, 429]);
    server.sign_in(ANNS_KEY);
    assert_eq!(statuses(&claim), [403, 429]);
}

#[test]
fn a_command_learns_its_user_thread_context_and_call() {
    if !shell_works("auto") {
        return;
    }
    let print = r#"printf '%s\n' "$HOLDFAST_USER" "$HOLDFAST_THREAD_ID" "$HOLDFAST_CONTEXT" "$HOLDFAST_CALL_ID""#;
    let mut site = Site::new();
    with_users(&mut site).replies([call("who", json!({})), call("who", json!({})), say("Done.")]).agent(json!({
        "tools": [{"name": "who", "description": "Says who calls.", "command": ["sh", "-c", print]}],
        "context_schema": {"tenant": {"type": "string"}},
    }));
    let server = site.start();
    let start = json!({"input": "Go.", "thread_id": THREAD, "context": {"tenant": "$(a) 'b'"}});
    let execution = server.sign_in(ANNS_KEY).post("/executions", start).json();
    let contents = column(&results(&server.history(&execution)), "content");
    let [first, second] = [0, 1].map(|index| text(&contents[index]).lines().collect::<Vec<_>>());
    assert_eq!(first[..2], ["ann", THREAD]);
    assert_eq!(serde_json::from_str::<Value>(first[2]).unwrap()["tenant"], "$(a) 'b'");
    assert!(first[3].len() == 36 && first[3] != second[3], "{contents:?}");
}

fn an_idempotent_command_runs_again_under_the_same_id(mut site: Site) {
    if !shell_works("auto") {
        return;
    }
    let script = "echo $HOLDFAST_CALL_ID >> ids; until [ -e go ]; do sleep 0.02; done; echo paid";
    let tool = json!({"name": "pay", "description": "Pays.", "command": ["sh", "-c", script], "idempotent": true});
    site.host_workspace().agent(json!({"tools": [tool]})).replies([call("pay", json!({})), say("Done.")]);
    let (result, ids) = crash_during_the_call(&site, "workspace/ids", "workspace/go");
    assert_fields(&result, json!({"content": "paid\n", "error": null}));
    assert!(ids.len() == 2 && ids[0] == ids[1] && ids[0].len() == 36, "{ids:?}");
}

fn an_idempotent_mcp_call_is_sent_again_under_the_same_id(mut site: Site) {
    if !Path::new("/usr/bin/python3").exists() {
        return environment::skip("python3 is not installed");
    }
    site.write("agent/server.py", include_str!("../support/mcp_server.py"));
    site.agent(json!({"mcp_servers": {"m": {"command": ["python3", "server.py"], "idempotent": ["hold"]}}}));
    site.auto_approve().replies([call("m_hold", json!({})), say("Done.")]);
    let (result, sent) = crash_during_the_call(&site, "agent/meta", "agent/go");
    assert_contains(text(&result["content"]), "No luck.");
    let metas: Vec<Value> = sent.iter().map(|line| serde_json::from_str(line).unwrap()).collect();
    let ids = column(&metas, "holdfast/call_id");
    assert!(ids.len() == 2 && ids[0] == ids[1] && text(&ids[0]).len() == 36, "{metas:?}");
    assert!(metas[0].as_object().unwrap().keys().eq(["holdfast/call_id", "progressToken"]), "{metas:?}");
}

/// Kills the server once the call has written a line to `log`, and lets the call finish by writing the file `gate`.
/// Returns the call's result, and the lines of the log.
fn crash_during_the_call(site: &Site, log: &str, gate: &str) -> (Value, Vec<String>) {
    let server = site.start();
    let execution = server.begin("Go.");
    until("the call", || std::fs::read(site.path(log)).is_ok_and(|bytes| bytes.ends_with(b"\n")));
    server.kill();
    site.write(gate, "");
    let result = only_result(&site.start(), &execution);
    (result, site.read(log).lines().map(String::from).collect())
}
