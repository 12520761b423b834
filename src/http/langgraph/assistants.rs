//! `/assistants`: one for each agent that is served.

use axum::Json;
use axum::extract::State;
use axum::routing::get;
use serde_json::{Value, json};
use uuid::{Uuid, uuid};

use super::{Routes, refuse};
use crate::http::Shared;
use crate::http::extract::{Body, Path};
use crate::protocol::Error;
use crate::runtime::{AgentInfo, Runtime};

/// Clients keep the ids that follow from it, so it never changes.
const ID_NAMESPACE: Uuid = uuid!("5d1c0f0e-7b56-4c3b-9a4e-6f2d8b71c9a3");

pub fn routes() -> Routes {
    Routes::new().route("/assistants/{assistant}", get(get_assistant).patch(change))
}

/// It follows from the agent's name alone, so it is the same on every node and after a restart.
pub fn assistant_id(agent: &str) -> Uuid {
    Uuid::new_v5(&ID_NAMESPACE, agent.as_bytes())
}

/// The agent that an `assistant_id` means: it is an assistant's UUID, or an agent's name.
pub fn resolve(runtime: &Runtime, assistant: &str) -> Result<AgentInfo, Error> {
    let id = assistant.parse::<Uuid>().ok();
    let by_id = id.and_then(|id| runtime.served_names().find(|name| assistant_id(name) == id));
    runtime.agent(by_id.unwrap_or(assistant))
}

async fn get_assistant(State(app): Shared, Path(assistant): Path<String>) -> Result<Json<Value>, Error> {
    let AgentInfo { name, description, .. } = resolve(&app.runtime, &assistant)?;
    Ok(Json(json!({
        "assistant_id": assistant_id(&name),
        "graph_id": name,
        "name": name,
        "description": description,
        "config": {},
        "context": {},
        "metadata": {"created_by": "system"},
        "version": 1,
    })))
}

async fn change(state: Shared, assistant: Path<String>, Body(patch): Body<Value>) -> Result<Json<Value>, Error> {
    refuse("PATCH /assistants", &patch, "an assistant is an agent, so change its agent.yaml")?;
    get_assistant(state, assistant).await
}
