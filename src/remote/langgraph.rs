//! Runs tasks on a LangGraph server. That protocol has no idempotency key. So each run is labelled with its message's
//! key, and the thread's runs are searched for the key before anything is sent.

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use uuid::Uuid;

use super::error::{RemoteAgentError, Result, none_if_not_found};
use super::http::{RemoteHttpClient, RemoteHttpRequest};
use super::json::{display_text, required_array, required_string};
use super::task::{RemoteTaskMessage, RemoteTaskState, RemoteTaskStatus};
use crate::agent::RemoteProtocol;

const KEY_LABEL: &str = "holdfast_key";
/// How many runs are searched for a key. Nothing else is sent to a task while a message's delivery is in doubt, so only
/// runs that a person starts can follow that message's run.
const RECENT_RUNS: usize = 50;

fn request<'a>(http: &'a RemoteHttpClient, method: Method, path: &[&str]) -> RemoteHttpRequest<'a> {
    http.request(RemoteProtocol::LangGraph, method, path)
}

/// Returns whether the server is a LangGraph server. A server that implements only the core of the protocol lacks
/// `/info`.
pub async fn is_spoken_by(http: &RemoteHttpClient) -> Result<bool> {
    for route in ["info", "ok"] {
        match request(http, Method::GET, &[route]).send().await {
            Ok(answer) if answer.is_object() => return Ok(true),
            Err(error) if error.is_transient || error.is_misconfigured() => return Err(error),
            _ => {}
        }
    }
    Ok(false)
}

/// Returns whether the server has the agent. `agent` is a graph's name or an assistant's id.
pub async fn has_agent(http: &RemoteHttpClient, agent: &str) -> Result<bool> {
    if Uuid::try_parse(agent).is_ok() {
        return Ok(none_if_not_found(request(http, Method::GET, &["assistants", agent]).send().await)?.is_some());
    }
    let search = request(http, Method::POST, &["assistants", "search"]).json(json!({"graph_id": agent, "limit": 1}));
    match none_if_not_found(search.send().await)? {
        Some(assistants) => Ok(!required_array(&assistants)?.is_empty()),
        None => Ok(false),
    }
}

/// Sends a message. A later message stops the run that is in progress, and the next run continues from the last
/// checkpoint.
pub async fn send(
    http: &RemoteHttpClient,
    agent: &str,
    message: RemoteTaskMessage<'_>,
    labels: Option<&Value>,
) -> Result<RemoteTaskStatus> {
    let task_id = message.task_id.to_string();
    let key = message.idempotency_key.to_string();
    let is_first = labels.is_some();
    if is_first {
        let thread = json!({"thread_id": task_id, "metadata": labels, "if_exists": "do_nothing"});
        request(http, Method::POST, &["threads"]).json(thread).send().await?;
    }
    // If the runs cannot be listed, nothing is sent.
    let runs = list_runs(http, &task_id, RECENT_RUNS).await?;
    if required_array(&runs)?.iter().any(|run| is_first || run["metadata"][KEY_LABEL] == key) {
        return Ok(fetch_state(http, message.task_id).await?.status);
    }
    // An earlier attempt may still be on its way. The server then refuses a second start while the first run is in
    // progress, and the message's id keeps the message from joining the conversation twice.
    let run = json!({
        "assistant_id": agent,
        "input": {"messages": [{"role": "user", "content": message.text, "id": key}]},
        "metadata": {KEY_LABEL: key},
        "multitask_strategy": if is_first { "reject" } else { "interrupt" },
    });
    match request(http, Method::POST, &["threads", &task_id, "runs"]).json(run).send().await {
        Ok(run) => Ok(if run["status"] == "pending" { RemoteTaskStatus::Pending } else { RemoteTaskStatus::Running }),
        Err(error) => Err(RemoteAgentError {
            is_transient: error.is_transient || error.has_status(StatusCode::CONFLICT),
            ..error
        }),
    }
}

/// Returns the task's state. A pause shows as a successful run on an interrupted thread, and a person's answer to the
/// pause is a new run.
pub async fn fetch_state(http: &RemoteHttpClient, task_id: Uuid) -> Result<RemoteTaskState> {
    let task_id = task_id.to_string();
    let Some(runs) = none_if_not_found(list_runs(http, &task_id, 1).await)? else {
        return Ok(RemoteTaskStatus::Missing.into());
    };
    let Some(run) = required_array(&runs)?.first() else { return Ok(RemoteTaskStatus::Missing.into()) };
    let ended = match required_string(run, "status")? {
        "pending" => return Ok(RemoteTaskStatus::Pending.into()),
        "running" => return Ok(RemoteTaskStatus::Running.into()),
        ended => ended,
    };
    let Some(thread) = none_if_not_found(request(http, Method::GET, &["threads", &task_id]).send().await)? else {
        return Ok(RemoteTaskStatus::Missing.into());
    };
    let (status, detail) = match (ended, required_string(&thread, "status")?) {
        (_, "busy") => (RemoteTaskStatus::Running, String::new()),
        ("success", "interrupted") => (RemoteTaskStatus::Waiting, interrupts_text(&thread)),
        ("error", _) | ("success", "error") => (RemoteTaskStatus::Error, error_text(run, &thread)),
        ("success", _) => (RemoteTaskStatus::Success, answer_text(&thread["values"])),
        ("timeout", _) => (RemoteTaskStatus::Error, "It ran out of time.".into()),
        ("interrupted", "interrupted") if !interrupts_text(&thread).is_empty() => {
            (RemoteTaskStatus::Waiting, interrupts_text(&thread))
        }
        ("interrupted", _) => (RemoteTaskStatus::Cancelled, String::new()),
        _ => return Err(RemoteAgentError::unreadable("the status is unknown")),
    };
    Ok(RemoteTaskState { status, detail })
}

pub async fn cancel(http: &RemoteHttpClient, task_id: Uuid) -> Result<()> {
    let task_id = task_id.to_string();
    let Some(runs) = none_if_not_found(list_runs(http, &task_id, RECENT_RUNS).await)? else { return Ok(()) };
    for run in required_array(&runs)?.iter().filter(|run| run["status"] == "pending" || run["status"] == "running") {
        let cancel =
            request(http, Method::POST, &["threads", &task_id, "runs", required_string(run, "run_id")?, "cancel"]);
        match cancel.query("wait", 0).query("action", "interrupt").send().await {
            // The run has ended in the meantime.
            Err(error) if error.has_status(StatusCode::NOT_FOUND) || error.has_status(StatusCode::CONFLICT) => {}
            Err(error) => return Err(error),
            Ok(_) => {}
        }
    }
    Ok(())
}

/// Lists the task's runs, newest first.
async fn list_runs(http: &RemoteHttpClient, task_id: &str, limit: usize) -> Result<Value> {
    request(http, Method::GET, &["threads", task_id, "runs"]).query("limit", limit).send().await
}

fn interrupts_text(thread: &Value) -> String {
    let lists = thread["interrupts"].as_object().into_iter().flat_map(|by_task| by_task.values());
    let questions = lists.filter_map(Value::as_array).flatten().map(|interrupt| display_text(&interrupt["value"]));
    questions.collect::<Vec<_>>().join("\n")
}

fn error_text(run: &Value, thread: &Value) -> String {
    let error = if run["error"].is_null() { &thread["error"] } else { &run["error"] };
    display_text(error.get("message").unwrap_or(error))
}

/// Returns the text of the last message, or the whole state if the graph has no messages.
fn answer_text(values: &Value) -> String {
    let Some(last) = values["messages"].as_array().and_then(|messages| messages.last()) else {
        return display_text(values);
    };
    let Some(blocks) = last["content"].as_array() else { return display_text(&last["content"]) };
    let block_text = |block: &Value| match block["type"].as_str() {
        Some("text") => display_text(&block["text"]),
        Some(kind @ ("image" | "image_url" | "audio" | "video" | "file")) => format!("[Left out: {kind}]"),
        _ => block.as_str().unwrap_or_default().into(),
    };
    blocks.iter().map(block_text).collect()
}
