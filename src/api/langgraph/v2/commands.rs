//! The protocol's commands to a thread. A command that begins a run is translated into a run's body.

use axum::Json;
use axum::extract::State;
use serde::Deserialize;
use serde_json::{Value, json};

use super::writer::last_seq;
use crate::api::http::SharedApiState;
use crate::api::http::extract::{JsonBody, Path, parse_thread_id};
use crate::api::langgraph::decisions::{InterruptAnswer, shown_interrupt_id};
use crate::api::langgraph::errors::unsupported;
use crate::api::langgraph::history::read_state;
use crate::api::langgraph::parse::{parse_field, parse_json};
use crate::api::langgraph::render;
use crate::api::langgraph::run_body::{GraphCommand, RunBody};
use crate::api::langgraph::run_control::find_paused_execution;
use crate::api::langgraph::run_request::CheckedRunRequest;
use crate::core::protocol::{ErrorCode, Metadata, Owner, RequestError, ThreadId};
use crate::engine::Engine;

#[derive(Deserialize)]
pub struct ThreadCommand {
    id: u64,
    method: String,
    #[serde(default)]
    params: Metadata,
}

/// A refusal is sent as a response of the protocol. A fault of the server stays an HTTP error, which clients may retry.
pub async fn handle(
    State(app): SharedApiState,
    owner: Owner,
    Path(thread): Path<String>,
    JsonBody(ThreadCommand { id, method, params }): JsonBody<ThreadCommand>,
) -> Result<Json<Value>, RequestError> {
    let engine = app.engine();
    let thread = parse_thread_id(&thread)?;
    let refusal =
        |code: &str, error: RequestError| json!({"type": "error", "id": id, "error": code, "message": error.detail});
    // The head is read first, so that every event which the command causes has a greater `seq`.
    let head = engine.threads().head(&owner, &thread).await?.unwrap_or_default();
    let meta = json!({"applied_through_seq": last_seq(head.position())});
    let result = match method.as_str() {
        "run.start" => start_run(engine, &owner, thread, params).await,
        "input.respond" => respond(engine, &owner, thread, params).await,
        "state.get" => get_state(engine, &owner, &thread, params).await,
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

async fn start_run(
    engine: &Engine,
    owner: &Owner,
    thread: ThreadId,
    mut params: Metadata,
) -> Result<Value, RequestError> {
    params.shift_remove("if_not_exists");
    begin_run(engine, owner, thread, parse_json(params)?).await
}

/// The thread is always made if it does not exist, since the client has made up the thread's id.
async fn begin_run(engine: &Engine, owner: &Owner, thread: ThreadId, body: RunBody) -> Result<Value, RequestError> {
    let request = CheckedRunRequest { creates_thread: true, ..body.check(engine, owner).await? };
    let run = request.begin(engine, owner, Some(thread)).await?;
    Ok(json!({"run_id": run.id}))
}

#[derive(Deserialize)]
#[serde(expecting = "struct Answer")]
struct InterruptResponse {
    interrupt_id: String,
    response: Value,
}

async fn respond(
    engine: &Engine,
    owner: &Owner,
    thread: ThreadId,
    mut params: Metadata,
) -> Result<Value, RequestError> {
    let mut take = |name: &str| params.remove(name).unwrap_or_default();
    let goto = take("goto");
    let update = take("update");
    let config = take("config");
    let metadata = take("metadata");
    let responses: Vec<InterruptResponse> = match take("responses") {
        Value::Null => vec![parse_json(params)?],
        list => parse_json(list)?,
    };
    let paused = find_paused_execution(engine, owner, &thread, None).await?;
    let id = shown_interrupt_id(&paused.interrupts);
    let answer = match <[InterruptResponse; 1]>::try_from(responses) {
        // The answer keeps its id, so that it cannot be applied to a pause that has come since.
        Ok([only]) if only.interrupt_id == id => {
            InterruptAnswer::ForInterrupt { id: only.interrupt_id, response: only.response }
        }
        _ => return Err(RequestError::new(ErrorCode::NotInterrupted, format!("the one interrupt that waits is {id}"))),
    };
    let agent = engine.threads().get(owner, &thread).await?.agent;
    let command = GraphCommand { resume: Some(answer), goto, update };
    let body = RunBody::of_command(agent, command, parse_field("config", config)?, parse_field("metadata", metadata)?);
    begin_run(engine, owner, thread, body).await
}

#[derive(Deserialize)]
struct GetStateParams {
    #[serde(default)]
    namespace: Vec<String>,
    keys: Option<Vec<String>>,
}

async fn get_state(engine: &Engine, owner: &Owner, thread: &ThreadId, params: Metadata) -> Result<Value, RequestError> {
    let GetStateParams { namespace, keys } = parse_json(params)?;
    let task_call = namespace.last().and_then(|label| render::task_call_of(label));
    let state = read_state(engine, owner, thread, None, task_call).await?;
    let checkpoint = json!({"id": state.step.position.checkpoint_id(), "ns": render::namespace(&state.agent)});
    let mut values = render::values(&state);
    if let (Some(keys), Some(fields)) = (keys, values.as_object_mut()) {
        fields.retain(|name, _| keys.contains(name));
    }
    Ok(json!({"values": values, "checkpoint": checkpoint}))
}
