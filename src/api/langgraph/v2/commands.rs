//! Commands to a thread. Each is a run's body in other words.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};

use super::outbox::last_seq;
use crate::api::http::Shared;
use crate::api::http::extract::{Body, Path, thread_id};
use crate::api::langgraph::run_body::RunBody;
use crate::api::langgraph::{shapes, unsupported};
use crate::core::protocol::{Error, ErrorCode, Metadata, Owner, ThreadId};
use crate::runtime::Runtime;
use crate::runtime::body::typed;

#[derive(Deserialize)]
pub struct Command {
    id: u64,
    method: String,
    #[serde(default)]
    params: Metadata,
}

/// A refusal is an answer of the protocol. A fault of the server stays an HTTP error, which clients may retry.
pub async fn handle(
    State(app): Shared,
    owner: Owner,
    Path(thread): Path<String>,
    Body(Command { id, method, params }): Body<Command>,
) -> Result<Json<Value>, Error> {
    let runtime = &app.runtime;
    let thread = thread_id(&thread)?;
    let refusal = |code: &str, error: Error| json!({"type": "error", "id": id, "error": code, "message": error.detail});
    // What follows this is the command's doing, or later.
    let meta = json!({"applied_through_seq": last_seq(runtime.thread_head(&owner, &thread).await?)});
    let result = match method.as_str() {
        "run.start" => begin(runtime, &owner, thread, params).await,
        "input.respond" => respond(runtime, &owner, thread, params).await,
        "state.get" => state(runtime, &owner, &thread, params).await,
        _ => {
            let error =
                unsupported(&format!("the command `{method:.100}`"), "it takes run.start, input.respond and state.get");
            return Ok(Json(refusal("not_supported", error)));
        }
    };
    Ok(Json(match result {
        Ok(result) => json!({"type": "success", "id": id, "result": result, "meta": meta}),
        Err(error) => match error.code {
            ErrorCode::Internal | ErrorCode::Unavailable | ErrorCode::QueueFull => return Err(error),
            ErrorCode::NotInterrupted => refusal("no_such_interrupt", error),
            ErrorCode::Forbidden => refusal("permission_denied", error),
            _ => refusal("invalid_argument", error),
        },
    }))
}

/// The client has made up the thread's id.
async fn begin(runtime: &Runtime, owner: &Owner, thread: ThreadId, mut body: Metadata) -> Result<Value, Error> {
    body.insert("if_not_exists".into(), "create".into());
    let run = typed::<RunBody>(body)?.check(runtime)?.begin(runtime, owner, Some(thread)).await?;
    Ok(json!({"run_id": run.id}))
}

#[derive(Deserialize)]
struct Answer {
    interrupt_id: String,
    response: Value,
}

async fn respond(runtime: &Runtime, owner: &Owner, thread: ThreadId, mut params: Metadata) -> Result<Value, Error> {
    let mut take = |name: &str| params.remove(name).unwrap_or_default();
    let goto = take("goto");
    let update = take("update");
    let config = take("config");
    let metadata = take("metadata");
    let answers: Vec<Answer> = match take("responses") {
        Value::Null => vec![typed(params)?],
        many => typed(many)?,
    };
    let (_, pending) = runtime.pause(owner, &thread, None).await?;
    let id = pending.first().map_or("", |first| first.id.as_str());
    let Some([answer]) = <[Answer; 1]>::try_from(answers).ok().filter(|[it]| it.interrupt_id == id) else {
        return Err(Error::new(ErrorCode::NotInterrupted, format!("the one interrupt that waits is {id}")));
    };
    let body = json!({
        "assistant_id": runtime.thread(owner, &thread).await?.agent,
        // Under its id, so that it cannot answer a pause that has come since.
        "command": {"resume": {id: answer.response}, "goto": goto, "update": update},
        "config": config,
        "metadata": metadata,
    });
    begin(runtime, owner, thread, typed(body)?).await
}

#[derive(Deserialize)]
struct Wanted {
    #[serde(default)]
    namespace: Vec<String>,
    keys: Option<Vec<String>>,
}

async fn state(runtime: &Runtime, owner: &Owner, thread: &ThreadId, params: Metadata) -> Result<Value, Error> {
    let Wanted { namespace, keys } = typed(params)?;
    let snapshot = runtime.snapshot(owner, thread, None, namespace.last().and_then(|it| shapes::task_of(it))).await?;
    let checkpoint = json!({"id": snapshot.step.position.checkpoint_id(), "ns": shapes::namespace(&snapshot.speaker)});
    let mut values: Metadata = typed(shapes::values(&snapshot))?;
    values.retain(|name, _| keys.as_ref().is_none_or(|keys| keys.contains(name)));
    Ok(json!({"values": values, "checkpoint": checkpoint}))
}
