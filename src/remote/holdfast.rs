//! Tasks on another Holdfast, through its own API, where an idempotency key makes a message safe to send again.

use std::time::Duration;

use reqwest::Method;
use serde_json::{Value, json};
use uuid::Uuid;

use super::link::{Link, Request, found};
use super::{Failure, Message, Result, Standing, Status, list, text, words};
use crate::agent::RemoteProtocol;
use crate::core::protocol::ExecutionStatus;

/// As many as one thread can have unfinished.
const MAX_EXECUTIONS: usize = 100;

fn request<'a>(link: &'a Link, method: Method, path: &[&str]) -> Request<'a> {
    link.request(RemoteProtocol::Holdfast, method, path)
}

/// Any other server answers this route with something else, or refuses it.
pub async fn answers(link: &Link) -> Result<bool> {
    match request(link, Method::GET, &["me"]).send().await {
        Ok(me) => Ok(me["roles"].is_array() && me.get("user").is_some()),
        Err(failure) if failure.passing || failure.from_holdfast => Err(failure),
        Err(_) => Ok(false),
    }
}

pub async fn serves(link: &Link, agent: &str) -> Result<bool> {
    Ok(found(request(link, Method::GET, &["agents", agent]).send().await)?.is_some())
}

/// A later message steers a task that is under way, so none of its work is lost.
pub async fn send(link: &Link, agent: &str, message: Message<'_>, labels: Option<&Value>) -> Result<Status> {
    let body = json!({"agent": agent, "thread_id": message.task, "input": message.text, "metadata": labels, "on_busy": "steer"});
    let start = request(link, Method::POST, &["executions"]).header("idempotency-key", &message.key.to_string());
    Ok(standing(&start.json(body).send().await?)?.status)
}

pub async fn look(link: &Link, task: Uuid, hold: Duration) -> Result<Standing> {
    let page = executions(link, task, 1).await?;
    let Some(last) = list(&page["items"])?.first() else { return Ok(Status::Missing.into()) };
    let now = standing(last)?;
    if hold.is_zero() || !now.status.is_moving() {
        return Ok(now);
    }
    let held = request(link, Method::GET, &["executions", text(last, "id")?]).query("wait", hold.as_secs_f64());
    found(held.longer_by(hold).send().await)?.map_or(Ok(Status::Missing.into()), |execution| standing(&execution))
}

pub async fn cancel(link: &Link, task: Uuid) -> Result<()> {
    for execution in list(&executions(link, task, MAX_EXECUTIONS).await?["items"])? {
        if !status(execution)?.has_ended() {
            let cancel = request(link, Method::POST, &["executions", text(execution, "id")?, "cancel"]);
            found(cancel.query("wait", 0).send().await)?;
        }
    }
    Ok(())
}

/// Newest first.
async fn executions(link: &Link, task: Uuid, limit: usize) -> Result<Value> {
    request(link, Method::GET, &["executions"]).query("thread_id", task).query("limit", limit).send().await
}

fn status(execution: &Value) -> Result<ExecutionStatus> {
    serde_json::from_value(execution["status"].clone()).map_err(|_| Failure::unreadable("the status is unknown"))
}

fn standing(execution: &Value) -> Result<Standing> {
    let (status, detail) = match status(execution)? {
        ExecutionStatus::Queued => (Status::Pending, String::new()),
        ExecutionStatus::Running => (Status::Running, String::new()),
        ExecutionStatus::Interrupted => {
            let call = |interrupt: &Value| format!("{} {}", words(&interrupt["name"]), interrupt["args"]);
            (Status::Waiting, list(&execution["interrupts"])?.iter().map(call).collect::<Vec<_>>().join("\n"))
        }
        ExecutionStatus::Completed => (Status::Success, words(&execution["output"])),
        ExecutionStatus::Failed => (Status::Error, words(&execution["error"]["message"])),
        ExecutionStatus::Cancelled => (Status::Cancelled, String::new()),
    };
    Ok(Standing { status, detail })
}
