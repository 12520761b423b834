//! `/assistants`: one for each agent that is served. They are read, and never changed here.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use uuid::{Uuid, uuid};

use super::shapes::{self, MODEL, TOOLS};
use super::{DEFAULT_LIMIT, Routes, SortOrder, check_select, unsupported};
use crate::api::http::Shared;
use crate::api::http::access::NEXT_PAGE;
use crate::api::http::extract::{Body, Path};
use crate::core::protocol::{Error, Metadata, Timestamp};
use crate::runtime::{AgentInfo, Runtime, Window, contains};

/// Clients keep the ids that follow from it, so it never changes.
const ID_NAMESPACE: Uuid = uuid!("5d1c0f0e-7b56-4c3b-9a4e-6f2d8b71c9a3");
const VERSION: u64 = 1;
const FIELDS: &[&str] = &[
    "assistant_id",
    "graph_id",
    "name",
    "description",
    "config",
    "context",
    "metadata",
    "version",
    "created_at",
    "updated_at",
];

pub fn routes() -> Routes {
    Routes::new()
        .route("/assistants", post(change))
        .route("/assistants/search", post(search))
        .route("/assistants/count", post(count))
        .route("/assistants/{assistant}", get(get_assistant).patch(change).delete(change))
        .route("/assistants/{assistant}/graph", get(graph))
        .route("/assistants/{assistant}/schemas", get(schemas))
        .route("/assistants/{assistant}/subgraphs", get(subgraphs))
        .route("/assistants/{assistant}/subgraphs/{namespace}", get(subgraphs))
        .route("/assistants/{assistant}/versions", post(versions))
        .route("/assistants/{assistant}/latest", post(change))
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

/// The UIs look for a graph's default assistant by it.
fn metadata() -> Metadata {
    Metadata::from_iter([("created_by".into(), "system".into())])
}

/// An agent has no dates, and clients require them.
fn shape(AgentInfo { name, description, .. }: &AgentInfo) -> Value {
    json!({
        "assistant_id": assistant_id(name),
        "graph_id": name,
        "name": name,
        "description": description,
        "config": {},
        "context": {},
        "metadata": metadata(),
        "version": VERSION,
        "created_at": Timestamp(0),
        "updated_at": Timestamp(0),
    })
}

#[derive(Deserialize)]
struct Search {
    metadata: Option<Metadata>,
    graph_id: Option<String>,
    /// A part of it, in any case.
    name: Option<String>,
    limit: Option<i64>,
    offset: Option<usize>,
    sort_by: Option<SortBy>,
    sort_order: Option<SortOrder>,
    select: Option<Vec<String>>,
}

/// All but the first come to the order of the names.
#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum SortBy {
    AssistantId,
    GraphId,
    Name,
    CreatedAt,
    UpdatedAt,
}

impl Search {
    fn matches(&self, agent: &str) -> bool {
        self.metadata.as_ref().is_none_or(|wanted| contains(&metadata(), wanted))
            && self.graph_id.as_ref().is_none_or(|wanted| wanted == agent)
            && self.name.as_ref().is_none_or(|part| agent.to_lowercase().contains(&part.to_lowercase()))
    }

    fn page(self, runtime: &Runtime, mut found: Vec<&str>) -> Result<Response, Error> {
        let window = Window::new(self.offset, self.limit.unwrap_or(DEFAULT_LIMIT))?;
        found.retain(|name| self.matches(name));
        let select = check_select(self.select, FIELDS)?;
        if self.sort_by == Some(SortBy::AssistantId) {
            found.sort_by_key(|name| assistant_id(name));
        }
        if self.sort_by.is_some() && self.sort_order != Some(SortOrder::Asc) {
            found.reverse();
        }
        let page = found.iter().skip(window.offset).take(window.limit);
        let page = page.map(|name| Ok(shapes::select(shape(&runtime.agent(name)?), &select)));
        let next = (found.len() > window.end()).then(|| [(NEXT_PAGE, window.end().to_string())]);
        Ok((next, Json(page.collect::<Result<Vec<_>, Error>>()?)).into_response())
    }
}

async fn search(State(app): Shared, Body(search): Body<Search>) -> Result<Response, Error> {
    search.page(&app.runtime, app.runtime.served_names().collect())
}

async fn count(State(app): Shared, Body(search): Body<Search>) -> Json<usize> {
    Json(app.runtime.served_names().filter(|name| search.matches(name)).count())
}

async fn get_assistant(State(app): Shared, Path(assistant): Path<String>) -> Result<Json<Value>, Error> {
    Ok(Json(shape(&resolve(&app.runtime, &assistant)?)))
}

async fn versions(
    State(app): Shared,
    Path(assistant): Path<String>,
    Body(search): Body<Search>,
) -> Result<Response, Error> {
    search.page(&app.runtime, vec![&resolve(&app.runtime, &assistant)?.name])
}

async fn change() -> Error {
    let instead = "each is an agent that is served, so write an agent.yaml, or send `context` with a run";
    unsupported("creating, changing or deleting assistants", instead)
}

/// The loop that every agent runs.
async fn graph(State(app): Shared, Path(assistant): Path<String>) -> Result<Json<Value>, Error> {
    resolve(&app.runtime, &assistant)?;
    let start = "__start__";
    let end = "__end__";
    let nodes = [start, MODEL, TOOLS, end].map(|id| json!({"id": id, "type": "runnable", "data": {"name": id}}));
    let edges = [(start, MODEL), (MODEL, TOOLS), (MODEL, end), (TOOLS, MODEL), (TOOLS, end)];
    let edges = edges.map(|(from, to)| json!({"source": from, "target": to, "conditional": from != start}));
    Ok(Json(json!({"nodes": nodes, "edges": edges})))
}

async fn schemas(State(app): Shared, Path(assistant): Path<String>) -> Result<Json<Value>, Error> {
    let name = resolve(&app.runtime, &assistant)?.name;
    let list = json!({"type": "array", "items": {"type": "object"}});
    let files = json!({"type": "object"});
    let input = json!({"type": "object", "properties": {"messages": list, "files": files}, "required": ["messages"]});
    let mut state = input.clone();
    (state["properties"]["todos"], state["properties"]["structured_response"]) = (list, json!({}));
    let context = app.runtime.context_schema(&name)?;
    Ok(Json(json!({
        "graph_id": name,
        "input_schema": input,
        "output_schema": state,
        "state_schema": state,
        "config_schema": context,
        "context_schema": context,
    })))
}

#[derive(Deserialize)]
struct Place {
    assistant: String,
}

/// None: a subagent is begun by a call, and is no node of the graph.
async fn subgraphs(State(app): Shared, Path(place): Path<Place>) -> Result<Json<Map<String, Value>>, Error> {
    resolve(&app.runtime, &place.assistant).map(|_| Json(Map::new()))
}
