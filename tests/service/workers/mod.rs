//! Tools that an application's workers run. The test is the worker.

mod claims;
mod ends;
mod identity;
mod losses;
mod results;

use crate::support::*;

fn refund_tool(keys: Value) -> Value {
    let parameters = json!({"type": "object", "properties": {"cents": {"type": "integer"}}});
    let mut tool = json!({"name": "refund", "description": "Pays back.", "parameters": parameters, "worker": true});
    tool.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    tool
}

fn refund(cents: i64) -> Value {
    call("refund", json!({"cents": cents}))
}

/// Gives the agent the worker tool `refund`, with these further keys, and has the agent call it once.
fn with_refund(site: &mut Site, keys: Value) -> &mut Site {
    site.agent(json!({"tools": [refund_tool(keys)]})).replies([refund(5), say("Done.")])
}

fn claim_request(server: &Server, wait: f64) -> reqwest::RequestBuilder {
    let body = json!({"agent": "tester", "tools": ["refund"]});
    server.request(Method::POST, &format!("/tool-calls/claim?wait={wait}")).json(&body)
}

fn claim_now(server: &Server) -> Vec<Value> {
    list(&claim_request(server, 0.0).fetch().json()["items"]).to_vec()
}

/// Waits for a call.
#[track_caller]
fn claim(server: &Server) -> Value {
    let claimed = claim_request(server, 45.0).fetch().json();
    let [job] = list(&claimed["items"]) else { panic!("expected one call: {claimed}") };
    job.clone()
}

fn post_about(server: &Server, job: &Value, route: &str, body: Value) -> Reply {
    server.post(&format!("/tool-calls/{}/{route}", text(&job["id"])), body)
}

fn answer(server: &Server, job: &Value, content: impl Into<Value>) -> Reply {
    post_about(server, job, "result", json!({"content": content.into()}))
}

fn is_cancelled(server: &Server, job: &Value) -> bool {
    post_about(server, job, "heartbeat", json!({})).json()["cancelled"].as_bool().unwrap()
}

/// Waits until this many calls have a row, and no thread is held by a node or waits for one.
fn until_at_rest(site: &Site, calls: i64) {
    let busy = "SELECT count(*) FROM holdfast_threads WHERE lease_node IS NOT NULL OR due IS NOT NULL";
    until("the threads to rest", || site.rows("worker_calls") == calls && site.sql(busy) == [0]);
}

/// Waits for the execution's end, and returns its only tool result.
#[track_caller]
fn only_result(server: &Server, execution: &Value) -> Value {
    let results = results(&server.history(execution));
    let [result] = &results[..] else { panic!("expected one result: {results:?}") };
    result.clone()
}
