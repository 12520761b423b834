//! Runs tasks on another Holdfast, through its REST API. An idempotency key makes a message safe to send again.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use super::error::{RemoteAgentError, Result, none_if_not_found};
use super::http::{RemoteHttpClient, RemoteHttpRequest};
use super::json::{display_text, required_array, required_string};
use super::task::{RemoteTaskMessage, RemoteTaskState, RemoteTaskStatus};
use crate::agent::RemoteProtocol;
use crate::core::protocol::ExecutionStatus;

/// The most unfinished executions that one thread can have.
const MAX_EXECUTIONS: usize = 100;

fn request<'a>(http: &'a RemoteHttpClient, method: Method, path: &[&str]) -> RemoteHttpRequest<'a> {
    http.request(RemoteProtocol::Holdfast, method, path)
}

/// Returns whether the server is a Holdfast. Any other server refuses this route, or answers it with something else.
pub async fn is_spoken_by(http: &RemoteHttpClient) -> Result<bool> {
    match request(http, Method::GET, &["me"]).send().await {
        Ok(me) => Ok(me["roles"].is_array() && me.get("user").is_some()),
        Err(error) if error.is_transient || error.from_holdfast => Err(error),
        Err(_) => Ok(false),
    }
}

/// Returns whether the server has the agent.
pub async fn has_agent(http: &RemoteHttpClient, agent: &str) -> Result<bool> {
    Ok(none_if_not_found(request(http, Method::GET, &["agents", agent]).send().await)?.is_some())
}

/// Sends a message. A later message steers a task that is in progress, so none of the task's work is lost.
pub async fn send(
    http: &RemoteHttpClient,
    agent: &str,
    message: RemoteTaskMessage<'_>,
    labels: Option<&Value>,
) -> Result<RemoteTaskStatus> {
    let body = json!({"agent": agent, "thread_id": message.task_id, "input": message.text, "metadata": labels, "on_busy": "steer"});
    let start =
        request(http, Method::POST, &["executions"]).header("idempotency-key", &message.idempotency_key.to_string());
    Ok(task_state(&start.json(body).send().await?)?.status)
}

/// Returns the state of the task's last execution. Waits up to `long_poll` for an execution in progress to stop.
pub async fn fetch_state(http: &RemoteHttpClient, task_id: Uuid, long_poll: Duration) -> Result<RemoteTaskState> {
    let page = list_executions(http, task_id, 1).await?;
    let Some(last) = required_array(&page["items"])?.first() else { return Ok(RemoteTaskStatus::Missing.into()) };
    let state = task_state(last)?;
    if long_poll.is_zero() || !state.status.is_in_progress() {
        return Ok(state);
    }
    let poll = request(http, Method::GET, &["executions", required_string(last, "id")?])
        .query("wait", long_poll.as_secs_f64());
    match none_if_not_found(poll.extend_timeout(long_poll).send().await)? {
        Some(execution) => task_state(&execution),
        None => Ok(RemoteTaskStatus::Missing.into()),
    }
}

pub async fn cancel(http: &RemoteHttpClient, task_id: Uuid) -> Result<()> {
    for execution in required_array(&list_executions(http, task_id, MAX_EXECUTIONS).await?["items"])? {
        if !execution_status(execution)?.has_ended() {
            let cancel = request(http, Method::POST, &["executions", required_string(execution, "id")?, "cancel"]);
            none_if_not_found(cancel.query("wait", 0).send().await)?;
        }
    }
    Ok(())
}

/// Lists the task's executions, newest first.
async fn list_executions(http: &RemoteHttpClient, task_id: Uuid, limit: usize) -> Result<Value> {
    request(http, Method::GET, &["executions"]).query("thread_id", task_id).query("limit", limit).send().await
}

fn execution_status(execution: &Value) -> Result<ExecutionStatus> {
    serde_json::from_value(execution["status"].clone())
        .map_err(|_| RemoteAgentError::unreadable("the status is unknown"))
}

fn task_state(execution: &Value) -> Result<RemoteTaskState> {
    let (status, detail) = match execution_status(execution)? {
        ExecutionStatus::Queued => (RemoteTaskStatus::Pending, String::new()),
        ExecutionStatus::Running => (RemoteTaskStatus::Running, String::new()),
        ExecutionStatus::Interrupted => {
            let describe_call =
                |interrupt: &Value| format!("{} {}", display_text(&interrupt["name"]), interrupt["args"]);
            (
                RemoteTaskStatus::Waiting,
                required_array(&execution["interrupts"])?.iter().map(describe_call).collect::<Vec<_>>().join("\n"),
            )
        }
        ExecutionStatus::Completed => (RemoteTaskStatus::Success, display_text(&execution["output"])),
        ExecutionStatus::Failed => (RemoteTaskStatus::Error, display_text(&execution["error"]["message"])),
        ExecutionStatus::Cancelled => (RemoteTaskStatus::Cancelled, String::new()),
    };
    Ok(RemoteTaskState { status, detail })
}
