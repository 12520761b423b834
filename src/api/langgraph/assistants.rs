//! The `/assistants` routes. Each agent that is served is an assistant, which clients can read but not change.

use std::sync::Arc;

use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::assistant_id::{assistant_id, resolve_assistant};
use super::errors::unsupported;
use super::listing::{DEFAULT_LIMIT, OffsetPaging, SortOrder, check_select, select_fields};
use super::render::{MODEL_NODE, TOOLS_NODE};
use crate::api::http::access::NEXT_PAGE_HEADER;
use crate::api::http::extract::{JsonBody, Path};
use crate::api::http::{ApiState, SharedApiState};
use crate::core::protocol::{Metadata, RequestError, Timestamp, contains_fields};
use crate::engine::Engine;
use crate::engine::queries::AgentInfo;

const ASSISTANT_VERSION: u64 = 1;
const ASSISTANT_FIELDS: &[&str] = &[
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

pub fn routes() -> Router<Arc<ApiState>> {
    Router::new()
        .route("/assistants", post(refuse_change))
        .route("/assistants/search", post(search))
        .route("/assistants/count", post(count))
        .route("/assistants/{assistant}", get(get_assistant).patch(refuse_change).delete(refuse_change))
        .route("/assistants/{assistant}/graph", get(graph))
        .route("/assistants/{assistant}/schemas", get(schemas))
        .route("/assistants/{assistant}/subgraphs", get(subgraphs))
        .route("/assistants/{assistant}/subgraphs/{namespace}", get(subgraphs))
        .route("/assistants/{assistant}/versions", post(versions))
        .route("/assistants/{assistant}/latest", post(refuse_change))
}

/// The UIs look for a graph's default assistant by this metadata.
fn assistant_metadata() -> Metadata {
    Metadata::from_iter([("created_by".into(), "system".into())])
}

/// Clients require dates, which an agent does not have, so the dates are zero.
fn render_assistant(AgentInfo { name, description, .. }: &AgentInfo) -> Value {
    json!({
        "assistant_id": assistant_id(name),
        "graph_id": name,
        "name": name,
        "description": description,
        "config": {},
        "context": {},
        "metadata": assistant_metadata(),
        "version": ASSISTANT_VERSION,
        "created_at": Timestamp(0),
        "updated_at": Timestamp(0),
    })
}

#[derive(Deserialize)]
struct AssistantSearch {
    metadata: Option<Metadata>,
    graph_id: Option<String>,
    /// A part of the name, in upper or lower case.
    name: Option<String>,
    limit: Option<i64>,
    offset: Option<usize>,
    sort_by: Option<AssistantSortKey>,
    sort_order: Option<SortOrder>,
    select: Option<Vec<String>>,
}

/// Every key but `assistant_id` sorts by name.
#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum AssistantSortKey {
    AssistantId,
    GraphId,
    Name,
    CreatedAt,
    UpdatedAt,
}

impl AssistantSearch {
    fn matches(&self, agent: &str) -> bool {
        self.metadata.as_ref().is_none_or(|wanted| contains_fields(&assistant_metadata(), wanted))
            && self.graph_id.as_ref().is_none_or(|wanted| wanted == agent)
            && self.name.as_ref().is_none_or(|part| agent.to_lowercase().contains(&part.to_lowercase()))
    }

    fn respond_with_page(self, engine: &Engine, mut names: Vec<&str>) -> Result<Response, RequestError> {
        let paging = OffsetPaging::new(self.offset, self.limit.unwrap_or(DEFAULT_LIMIT))?;
        names.retain(|name| self.matches(name));
        let select = check_select(self.select, ASSISTANT_FIELDS)?;
        if self.sort_by == Some(AssistantSortKey::AssistantId) {
            names.sort_by_key(|name| assistant_id(name));
        }
        if self.sort_by.is_some() && self.sort_order != Some(SortOrder::Asc) {
            names.reverse();
        }
        let page = names.iter().skip(paging.offset).take(paging.limit);
        let page = page.map(|name| Ok(select_fields(render_assistant(&engine.agents().get(name)?), &select)));
        let next = (names.len() > paging.end()).then(|| [(NEXT_PAGE_HEADER, paging.end().to_string())]);
        Ok((next, Json(page.collect::<Result<Vec<_>, RequestError>>()?)).into_response())
    }
}

async fn search(
    State(app): SharedApiState,
    JsonBody(search): JsonBody<AssistantSearch>,
) -> Result<Response, RequestError> {
    search.respond_with_page(app.engine(), app.engine().agents().names().collect())
}

async fn count(State(app): SharedApiState, JsonBody(search): JsonBody<AssistantSearch>) -> Json<usize> {
    Json(app.engine().agents().names().filter(|name| search.matches(name)).count())
}

async fn get_assistant(State(app): SharedApiState, Path(assistant): Path<String>) -> Result<Json<Value>, RequestError> {
    Ok(Json(render_assistant(&resolve_assistant(app.engine(), &assistant)?)))
}

async fn versions(
    State(app): SharedApiState,
    Path(assistant): Path<String>,
    JsonBody(search): JsonBody<AssistantSearch>,
) -> Result<Response, RequestError> {
    search.respond_with_page(app.engine(), vec![&resolve_assistant(app.engine(), &assistant)?.name])
}

async fn refuse_change() -> RequestError {
    let instead = "each is an agent that is served, so write an agent.yaml, or send `context` with a run";
    unsupported("creating, changing or deleting assistants", instead)
}

/// Describes the loop that every agent runs as a graph.
async fn graph(State(app): SharedApiState, Path(assistant): Path<String>) -> Result<Json<Value>, RequestError> {
    resolve_assistant(app.engine(), &assistant)?;
    let start = "__start__";
    let end = "__end__";
    let nodes =
        [start, MODEL_NODE, TOOLS_NODE, end].map(|id| json!({"id": id, "type": "runnable", "data": {"name": id}}));
    let edges =
        [(start, MODEL_NODE), (MODEL_NODE, TOOLS_NODE), (MODEL_NODE, end), (TOOLS_NODE, MODEL_NODE), (TOOLS_NODE, end)];
    let edges = edges.map(|(from, to)| json!({"source": from, "target": to, "conditional": from != start}));
    Ok(Json(json!({"nodes": nodes, "edges": edges})))
}

async fn schemas(State(app): SharedApiState, Path(assistant): Path<String>) -> Result<Json<Value>, RequestError> {
    let name = resolve_assistant(app.engine(), &assistant)?.name;
    let list = json!({"type": "array", "items": {"type": "object"}});
    let files = json!({"type": "object"});
    let input = json!({"type": "object", "properties": {"messages": list, "files": files}, "required": ["messages"]});
    let mut state = input.clone();
    state["properties"]["todos"] = list;
    state["properties"]["structured_response"] = json!({});
    let context = app.engine().agents().context_schema(&name)?;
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
struct SubgraphsPath {
    assistant: String,
}

/// There are no subgraphs, because a subagent is begun by a tool call and is not a node of the graph.
async fn subgraphs(
    State(app): SharedApiState,
    Path(path): Path<SubgraphsPath>,
) -> Result<Json<Map<String, Value>>, RequestError> {
    resolve_assistant(app.engine(), &path.assistant)?;
    Ok(Json(Map::new()))
}
