//! Agents that are made over the API, and agents' files that are read again.

mod bounds;
mod reloading;
mod schemas;
mod skills;
mod versions;

use crate::support::*;

fn put(server: &Server, name: &str, keys: Value) -> Reply {
    server.request(Method::PUT, &format!("/agents/{name}")).json(&keys).fetch()
}

/// Starts the agent `poet` on [`THREAD`]. `fields` are added to the request.
fn start(server: &Server, fields: Value) -> Reply {
    let mut body = json!({"input": "Go.", "agent": "poet", "thread_id": THREAD});
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    server.post("/executions", body)
}

#[track_caller]
fn run(server: &Server, fields: Value) -> Value {
    server.settle(&start(server, fields).json())
}

/// Runs one turn, and returns the system prompt that the model was sent.
#[track_caller]
fn prompt_of(server: &Server, model: &Model, fields: Value) -> String {
    let execution = start(server, fields).json();
    let request = model.request();
    let prompt = request.system_prompt().to_owned();
    request.say("Done.");
    assert_eq!(server.settle(&execution)["status"], "completed");
    prompt
}

/// Returns one of an agent's tools, or null.
fn tool_of(server: &Server, agent: &str, name: &str) -> Value {
    let tools = server.items(&format!("/agents/{agent}/tools?limit=1000"));
    tools.into_iter().find(|tool| tool["name"] == name).unwrap_or_default()
}

fn worker_tool(name: &str) -> Value {
    json!({"name": name, "description": "Runs in the application.", "worker": true})
}

fn delegate(subagent: &str) -> Value {
    call("task", json!({"description": "Child.", "subagent_type": subagent}))
}
