//! The `/assistants` routes. Each agent that is served is an assistant.

use std::sync::Arc;

use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::assistant_changes::{AssistantFields, create_assistant, update_assistant};
use super::assistant_id::{Assistant, assistant_id, resolve_assistant};
use super::errors::unsupported;
use super::listing::{DEFAULT_LIMIT, OffsetPaging, SortOrder, check_select, select_fields};
use super::parse::QueryPairs;
use super::render::{MODEL_NODE, TOOLS_NODE};
use crate::api::http::access::NEXT_PAGE_HEADER;
use crate::api::http::extract::{JsonBody, Path, Query};
use crate::api::http::{ApiState, SharedApiState};
use crate::core::protocol::{Metadata, Owner, RequestError, Timestamp, UserRole, contains_fields};
use crate::engine::Engine;
use crate::engine::commands::{DeleteAgent, SetAgentVersion, StorePrecondition};
use crate::engine::queries::StoredAgentInfo;

/// How many stored agents a search reads at once.
const BATCH_SIZE: usize = 500;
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
        .route("/assistants", post(create))
        .route("/assistants/search", post(search))
        .route("/assistants/count", post(count))
        .route("/assistants/{assistant}", get(get_assistant).patch(update).delete(delete))
        .route("/assistants/{assistant}/graph", get(graph))
        .route("/assistants/{assistant}/schemas", get(schemas))
        .route("/assistants/{assistant}/subgraphs", get(subgraphs))
        .route("/assistants/{assistant}/subgraphs/{namespace}", get(subgraphs))
        .route("/assistants/{assistant}/versions", post(versions))
        .route("/assistants/{assistant}/latest", post(set_latest))
}

/// `config` and `context` may hold a prompt or the application's own values, so an ordinary user is not shown them.
fn render_assistant(assistant: &Assistant, owner: &Owner) -> Value {
    let labels = assistant.labels();
    let unless_hidden = |settings: Metadata| if owner.role() == UserRole::User { Metadata::new() } else { settings };
    // Clients require a version and dates, which a configured agent does not have.
    let (description, stored) = match assistant {
        Assistant::Configured(agent) => (&agent.description, None),
        Assistant::Stored(stored) => (&stored.description, Some(stored)),
    };
    json!({
        "assistant_id": assistant_id(assistant.agent()),
        "graph_id": assistant.graph_id(),
        "name": labels.name.as_deref().unwrap_or(assistant.agent()),
        "description": description,
        "config": unless_hidden(labels.config),
        "context": unless_hidden(labels.context),
        "metadata": labels.metadata,
        "version": stored.map_or(1, |stored| stored.version),
        "created_at": stored.map_or(Timestamp(0), |stored| stored.created_at),
        "updated_at": stored.map_or(Timestamp(0), |stored| stored.updated_at),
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

#[derive(Clone, Copy, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
enum AssistantSortKey {
    AssistantId,
    GraphId,
    Name,
    CreatedAt,
    UpdatedAt,
}

impl AssistantSearch {
    fn matches(&self, assistant: &Assistant) -> bool {
        let labels = assistant.labels();
        let name = labels.name.as_deref().unwrap_or(assistant.agent());
        self.metadata.as_ref().is_none_or(|wanted| contains_fields(&labels.metadata, wanted))
            && self.graph_id.as_ref().is_none_or(|wanted| wanted == assistant.graph_id())
            && self.name.as_ref().is_none_or(|part| name.to_lowercase().contains(&part.to_lowercase()))
    }

    /// Returns the matching assistants: the configured agents, and then the stored agents, newest first.
    async fn find(&self, engine: &Engine, owner: &Owner) -> Result<Vec<Assistant>, RequestError> {
        let mut found = Vec::new();
        let mut after = String::new();
        loop {
            let batch = engine.stored_agents().list(owner, &after, BATCH_SIZE).await?;
            let Some(last) = batch.last() else { break };
            after.clone_from(&last.name);
            found.extend(batch.into_iter().map(Assistant::Stored).filter(|assistant| self.matches(assistant)));
        }
        for name in engine.agents().configured_names_for(owner) {
            let assistant = Assistant::Configured(engine.agents().get(owner, &name).await?);
            found.extend(Some(assistant).filter(|it| self.matches(it)));
        }
        found.sort_by_key(|assistant| match assistant {
            Assistant::Configured(_) => i64::MIN,
            Assistant::Stored(stored) => -stored.created_at.0,
        });
        Ok(found)
    }

    fn paging(&self) -> Result<OffsetPaging, RequestError> {
        OffsetPaging::new(self.offset, self.limit.unwrap_or(DEFAULT_LIMIT))
    }

    fn respond_with_page(self, mut found: Vec<Assistant>, owner: &Owner) -> Result<Response, RequestError> {
        let paging = self.paging()?;
        let select = check_select(self.select, ASSISTANT_FIELDS)?;
        if let Some(key) = self.sort_by {
            // The value of every sort key sorts correctly as text.
            found.sort_by_cached_key(|it| render_assistant(it, owner)[<&str>::from(key)].as_str().map(str::to_owned));
            if self.sort_order != Some(SortOrder::Asc) {
                found.reverse();
            }
        }
        let page = found.iter().skip(paging.offset).take(paging.limit);
        let page: Vec<_> = page.map(|assistant| select_fields(render_assistant(assistant, owner), &select)).collect();
        let next = (found.len() > paging.end()).then(|| [(NEXT_PAGE_HEADER, paging.end().to_string())]);
        Ok((next, Json(page)).into_response())
    }
}

async fn search(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(search): JsonBody<AssistantSearch>,
) -> Result<Response, RequestError> {
    let found = search.find(app.engine(), &owner).await?;
    search.respond_with_page(found, &owner)
}

async fn count(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(search): JsonBody<AssistantSearch>,
) -> Result<Json<usize>, RequestError> {
    Ok(Json(search.find(app.engine(), &owner).await?.len()))
}

async fn get_assistant(
    State(app): SharedApiState,
    owner: Owner,
    Path(assistant): Path<String>,
) -> Result<Json<Value>, RequestError> {
    Ok(Json(render_assistant(&resolve_assistant(app.engine(), &owner, &assistant).await?, &owner)))
}

async fn versions(
    State(app): SharedApiState,
    owner: Owner,
    Path(assistant): Path<String>,
    JsonBody(search): JsonBody<AssistantSearch>,
) -> Result<Response, RequestError> {
    let name = match resolve_assistant(app.engine(), &owner, &assistant).await? {
        Assistant::Stored(stored) => stored.name,
        only => {
            let found = Vec::from_iter(Some(only).filter(|only| search.matches(only)));
            return search.respond_with_page(found, &owner);
        }
    };
    let as_version = |stored: StoredAgentInfo| {
        let made_at = stored.version_created_at;
        Assistant::Stored(StoredAgentInfo { created_at: made_at, updated_at: made_at, ..stored })
    };
    let mut found = Vec::new();
    let mut before = i64::MAX;
    while found.len() <= search.paging()?.end() {
        let batch = app.engine().stored_agents().history(&owner, &name, before).await?;
        let Some(last) = batch.last() else { break };
        before = last.version;
        found.extend(batch.into_iter().map(as_version).filter(|version| search.matches(version)));
    }
    search.respond_with_page(found, &owner)
}

async fn create(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(fields): JsonBody<AssistantFields>,
) -> Result<Json<Value>, RequestError> {
    Ok(Json(render_assistant(&create_assistant(app.engine(), &owner, fields).await?, &owner)))
}

async fn update(
    State(app): SharedApiState,
    owner: Owner,
    Path(assistant): Path<String>,
    JsonBody(fields): JsonBody<AssistantFields>,
) -> Result<Json<Value>, RequestError> {
    Ok(Json(render_assistant(&update_assistant(app.engine(), &owner, &assistant, fields).await?, &owner)))
}

async fn delete(
    State(app): SharedApiState,
    owner: Owner,
    Path(assistant): Path<String>,
    Query(query): Query<QueryPairs>,
) -> Result<StatusCode, RequestError> {
    if query.is_true("delete_threads") {
        return Err(unsupported("`delete_threads`", "threads belong to their users, who can delete them"));
    }
    let name = resolve_assistant(app.engine(), &owner, &assistant).await?.agent().to_owned();
    app.engine().execute(DeleteAgent { owner, name, precondition: StorePrecondition::None }).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize)]
struct LatestVersion {
    version: i64,
}

async fn set_latest(
    State(app): SharedApiState,
    owner: Owner,
    Path(assistant): Path<String>,
    JsonBody(LatestVersion { version }): JsonBody<LatestVersion>,
) -> Result<Json<Value>, RequestError> {
    let name = resolve_assistant(app.engine(), &owner, &assistant).await?.agent().to_owned();
    app.engine().execute(SetAgentVersion { owner: owner.clone(), name, version }).await?;
    Ok(Json(render_assistant(&resolve_assistant(app.engine(), &owner, &assistant).await?, &owner)))
}

/// Describes the loop that every agent runs as a graph.
async fn graph(
    State(app): SharedApiState,
    owner: Owner,
    Path(assistant): Path<String>,
) -> Result<Json<Value>, RequestError> {
    resolve_assistant(app.engine(), &owner, &assistant).await?;
    let start = "__start__";
    let end = "__end__";
    let nodes =
        [start, MODEL_NODE, TOOLS_NODE, end].map(|id| json!({"id": id, "type": "runnable", "data": {"name": id}}));
    let edges =
        [(start, MODEL_NODE), (MODEL_NODE, TOOLS_NODE), (MODEL_NODE, end), (TOOLS_NODE, MODEL_NODE), (TOOLS_NODE, end)];
    let edges = edges.map(|(from, to)| json!({"source": from, "target": to, "conditional": from != start}));
    Ok(Json(json!({"nodes": nodes, "edges": edges})))
}

async fn schemas(
    State(app): SharedApiState,
    owner: Owner,
    Path(assistant): Path<String>,
) -> Result<Json<Value>, RequestError> {
    let assistant = resolve_assistant(app.engine(), &owner, &assistant).await?;
    let list = json!({"type": "array", "items": {"type": "object"}});
    let files = json!({"type": "object"});
    let input = json!({"type": "object", "properties": {"messages": list, "files": files}, "required": ["messages"]});
    let mut state = input.clone();
    state["properties"]["todos"] = list;
    state["properties"]["structured_response"] = json!({});
    let context = app.engine().agents().run_rules(&owner, assistant.agent()).await?.context_schema;
    Ok(Json(json!({
        "graph_id": assistant.graph_id(),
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
    owner: Owner,
    Path(path): Path<SubgraphsPath>,
) -> Result<Json<Map<String, Value>>, RequestError> {
    resolve_assistant(app.engine(), &owner, &path.assistant).await?;
    Ok(Json(Map::new()))
}
