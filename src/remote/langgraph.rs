//! Tasks on a LangGraph server. It has no idempotency key, so each run is labelled with its message's key, and the
//! thread's runs are searched for that before anything is sent.

use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use uuid::Uuid;

use super::link::{Link, Request, found};
use super::{Failure, Message, Result, Standing, Status, list, text, words};
use crate::agent::RemoteProtocol;

const KEY_LABEL: &str = "holdfast_key";
/// Nothing else is sent to a task while a message is in doubt, so only a person's runs can come after that one's.
const RECENT_RUNS: usize = 50;

fn request<'a>(link: &'a Link, method: Method, path: &[&str]) -> Request<'a> {
    link.request(RemoteProtocol::LangGraph, method, path)
}

/// A server that has only the core of the protocol lacks `/info`.
pub async fn answers(link: &Link) -> Result<bool> {
    for route in ["info", "ok"] {
        match request(link, Method::GET, &[route]).send().await {
            Ok(answer) if answer.is_object() => return Ok(true),
            Err(failure) if failure.passing || failure.is_misdirected() => return Err(failure),
            _ => {}
        }
    }
    Ok(false)
}

/// `agent` is a graph's name or an assistant's id.
pub async fn serves(link: &Link, agent: &str) -> Result<bool> {
    if Uuid::try_parse(agent).is_ok() {
        return Ok(found(request(link, Method::GET, &["assistants", agent]).send().await)?.is_some());
    }
    let search = request(link, Method::POST, &["assistants", "search"]).json(json!({"graph_id": agent, "limit": 1}));
    found(search.send().await)?.map_or(Ok(false), |assistants| Ok(!list(&assistants)?.is_empty()))
}

/// A later message stops the run that is under way, and the next goes on from its last checkpoint.
pub async fn send(link: &Link, agent: &str, message: Message<'_>, labels: Option<&Value>) -> Result<Status> {
    let task = message.task.to_string();
    let key = message.key.to_string();
    let is_first = labels.is_some();
    if is_first {
        let thread = json!({"thread_id": task, "metadata": labels, "if_exists": "do_nothing"});
        request(link, Method::POST, &["threads"]).json(thread).send().await?;
    }
    // Where the runs cannot be seen, nothing is sent.
    let runs = runs(link, &task, RECENT_RUNS).await?;
    if list(&runs)?.iter().any(|run| is_first || run["metadata"][KEY_LABEL] == key) {
        return Ok(look(link, message.task).await?.status);
    }
    // An earlier try may still be on its way. The server then refuses a second start while the first runs, and the
    // message's id keeps it from joining the conversation twice.
    let run = json!({
        "assistant_id": agent,
        "input": {"messages": [{"role": "user", "content": message.text, "id": key}]},
        "metadata": {KEY_LABEL: key},
        "multitask_strategy": if is_first { "reject" } else { "interrupt" },
    });
    match request(link, Method::POST, &["threads", &task, "runs"]).json(run).send().await {
        Ok(run) => Ok(if run["status"] == "pending" { Status::Pending } else { Status::Running }),
        Err(failure) => Err(Failure { passing: failure.passing || failure.is(StatusCode::CONFLICT), ..failure }),
    }
}

/// A pause is a run that succeeded on a thread that is interrupted, and a person's answer to it is a new run.
pub async fn look(link: &Link, task: Uuid) -> Result<Standing> {
    let task = task.to_string();
    let Some(runs) = found(runs(link, &task, 1).await)? else { return Ok(Status::Missing.into()) };
    let Some(run) = list(&runs)?.first() else { return Ok(Status::Missing.into()) };
    let ended = match text(run, "status")? {
        "pending" => return Ok(Status::Pending.into()),
        "running" => return Ok(Status::Running.into()),
        ended => ended,
    };
    let Some(thread) = found(request(link, Method::GET, &["threads", &task]).send().await)? else {
        return Ok(Status::Missing.into());
    };
    let (status, detail) = match (ended, text(&thread, "status")?) {
        (_, "busy") => (Status::Running, String::new()),
        ("success", "interrupted") => (Status::Waiting, interrupts(&thread)),
        ("error", _) | ("success", "error") => (Status::Error, error(run, &thread)),
        ("success", _) => (Status::Success, answer(&thread["values"])),
        ("timeout", _) => (Status::Error, "It ran out of time.".into()),
        ("interrupted", "interrupted") if !interrupts(&thread).is_empty() => (Status::Waiting, interrupts(&thread)),
        ("interrupted", _) => (Status::Cancelled, String::new()),
        _ => return Err(Failure::unreadable("the status is unknown")),
    };
    Ok(Standing { status, detail })
}

pub async fn cancel(link: &Link, task: Uuid) -> Result<()> {
    let task = task.to_string();
    let Some(runs) = found(runs(link, &task, RECENT_RUNS).await)? else { return Ok(()) };
    for run in list(&runs)?.iter().filter(|run| run["status"] == "pending" || run["status"] == "running") {
        let cancel = request(link, Method::POST, &["threads", &task, "runs", text(run, "run_id")?, "cancel"]);
        match cancel.query("wait", 0).query("action", "interrupt").send().await {
            // It has ended meanwhile.
            Err(failure) if failure.is(StatusCode::NOT_FOUND) || failure.is(StatusCode::CONFLICT) => {}
            outcome => drop(outcome?),
        }
    }
    Ok(())
}

/// Newest first.
async fn runs(link: &Link, task: &str, limit: usize) -> Result<Value> {
    request(link, Method::GET, &["threads", task, "runs"]).query("limit", limit).send().await
}

fn interrupts(thread: &Value) -> String {
    let of_tasks = thread["interrupts"].as_object().into_iter().flat_map(|by_task| by_task.values());
    let asked = of_tasks.filter_map(Value::as_array).flatten().map(|interrupt| words(&interrupt["value"]));
    asked.collect::<Vec<_>>().join("\n")
}

fn error(run: &Value, thread: &Value) -> String {
    let error = if run["error"].is_null() { &thread["error"] } else { &run["error"] };
    words(error.get("message").unwrap_or(error))
}

/// The text of the last message, or the whole state of a graph that has no messages.
fn answer(values: &Value) -> String {
    let Some(last) = values["messages"].as_array().and_then(|messages| messages.last()) else { return words(values) };
    let Some(blocks) = last["content"].as_array() else { return words(&last["content"]) };
    let piece = |block: &Value| match block["type"].as_str() {
        Some("text") => words(&block["text"]),
        Some(kind @ ("image" | "image_url" | "audio" | "video" | "file")) => format!("[Left out: {kind}]"),
        _ => block.as_str().unwrap_or_default().into(),
    };
    blocks.iter().map(piece).collect()
}
