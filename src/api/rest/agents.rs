//! The routes under `/agents`, which describe the served agents with their tools and skills, and make and delete agents.

use axum::Json;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use super::store::precondition;
use crate::api::http::SharedApiState;
use crate::api::http::extract::{JsonBody, Path, Query};
use crate::core::protocol::{Metadata, Owner, Page, PageRequest, RequestError, StoreEtag};
use crate::engine::commands::{DeleteAgent, PutAgent, SavedAgent, StorePrecondition};
use crate::engine::queries::{AgentInfo, AgentVersion, SkillList, ToolInfo};

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new()
        .routes(routes!(list_agents))
        .routes(routes!(get_agent, put_agent, delete_agent))
        .routes(routes!(list_agent_versions))
        .routes(routes!(list_tools))
        .routes(routes!(list_skills))
}

/// List the agents, by name
#[utoipa::path(get, path = "/agents", tag = "agents", params(PageRequest),
    responses((status = OK, description = "A page of agents", body = Page<AgentInfo>)))]
async fn list_agents(
    State(app): SharedApiState,
    owner: Owner,
    Query(paging): Query<PageRequest>,
) -> Result<Json<Page<AgentInfo>>, RequestError> {
    app.engine().agents().list(&owner, &paging).await.map(Json)
}

/// Get an agent
#[utoipa::path(get, path = "/agents/{name}", tag = "agents", params(("name" = String, Path)),
    responses((status = OK, description = "The agent", body = AgentInfo,
        headers(("ETag" = String, description = "Only for an agent that was made over the API")))))]
async fn get_agent(
    State(app): SharedApiState,
    owner: Owner,
    Path(name): Path<String>,
) -> Result<Response, RequestError> {
    app.engine().agents().get(&owner, &name).await.map(with_etag)
}

/// An agent's etag is the number of its current version.
fn with_etag(agent: AgentInfo) -> Response {
    (agent.version.map(|version| [(header::ETAG, format!("\"{version}\""))]), Json(agent)).into_response()
}

/// `If-Match` may also be a version's number without the quotes of an etag.
fn version_precondition(headers: &HeaderMap) -> Result<StorePrecondition, RequestError> {
    let conditions = [header::IF_MATCH, header::IF_NONE_MATCH].map(|name| headers.get_all(name).iter().count());
    match headers.get(header::IF_MATCH).and_then(|value| value.to_str().ok()?.parse::<u64>().ok()) {
        Some(version) if conditions == [1, 0] => Ok(StorePrecondition::OneOf(vec![StoreEtag(version.to_string())])),
        _ => precondition(headers),
    }
}

/// Keys of `agent.yaml`. `use` names the agent's template, which it can only narrow, and may be left out where the operator
/// serves one agent. Each item of `skills` is `{name, files}`, and each file is text or `{base64}`.
#[derive(Deserialize, ToSchema)]
#[serde(transparent)]
#[schema(value_type = std::collections::HashMap<String, serde_json::Value>)]
struct AgentKeys(Metadata);

/// Make an agent, or its next version
///
/// For the roles `service` and `admin`. The same keys again make no new version.
#[utoipa::path(put, path = "/agents/{name}", tag = "agents", request_body = AgentKeys,
    params(("name" = String, Path),
        ("If-Match" = Option<String>, Header, description = "Only if the agent has this ETag, or exists, for `*`"),
        ("If-None-Match" = Option<String>, Header, description = "`*`: only if there is no such agent")),
    responses((status = CREATED, description = "The new agent", body = AgentInfo, headers(("ETag" = String))),
        (status = OK, description = "The agent, which existed", body = AgentInfo, headers(("ETag" = String)))))]
async fn put_agent(
    State(app): SharedApiState,
    owner: Owner,
    Path(name): Path<String>,
    headers: HeaderMap,
    JsonBody(AgentKeys(keys)): JsonBody<AgentKeys>,
) -> Result<impl IntoResponse, RequestError> {
    let put = PutAgent { owner, name, keys, labels: None, precondition: version_precondition(&headers)? };
    let SavedAgent { agent, is_new, .. } = app.engine().execute(put).await?;
    Ok((if is_new { StatusCode::CREATED } else { StatusCode::OK }, with_etag(agent)))
}

/// Delete an agent that was made over the API
///
/// For the roles `service` and `admin`. Its threads stay, and its unfinished executions go on.
#[utoipa::path(delete, path = "/agents/{name}", tag = "agents",
    params(("name" = String, Path),
        ("If-Match" = Option<String>, Header, description = "Only if the agent has this ETag")),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_agent(
    State(app): SharedApiState,
    owner: Owner,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Result<StatusCode, RequestError> {
    app.engine().execute(DeleteAgent { owner, name, precondition: version_precondition(&headers)? }).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// List an agent's versions, newest first
///
/// For the roles `service` and `admin`. Only an agent that was made over the API has any.
#[utoipa::path(get, path = "/agents/{name}/versions", tag = "agents", params(("name" = String, Path), PageRequest),
    responses((status = OK, description = "A page of versions", body = Page<AgentVersion>)))]
async fn list_agent_versions(
    State(app): SharedApiState,
    owner: Owner,
    Path(name): Path<String>,
    Query(paging): Query<PageRequest>,
) -> Result<Json<Page<AgentVersion>>, RequestError> {
    app.engine().stored_agents().versions(&owner, &name, &paging).await.map(Json)
}

/// List an agent's tools, by name
#[utoipa::path(get, path = "/agents/{name}/tools", tag = "agents", params(("name" = String, Path), PageRequest),
    responses((status = OK, description = "A page of tools", body = Page<ToolInfo>)))]
async fn list_tools(
    State(app): SharedApiState,
    owner: Owner,
    Path(name): Path<String>,
    Query(paging): Query<PageRequest>,
) -> Result<Json<Page<ToolInfo>>, RequestError> {
    app.engine().agents().tools(&owner, &name, &paging).await.map(Json)
}

/// List the skills that an agent's next turn would find
///
/// With no `limit` and no `cursor`, all of them.
#[utoipa::path(get, path = "/agents/{name}/skills", tag = "agents", params(("name" = String, Path), PageRequest),
    responses((status = OK, description = "The skills, and what is wrong with any", body = SkillList)))]
async fn list_skills(
    State(app): SharedApiState,
    owner: Owner,
    Path(name): Path<String>,
    Query(paging): Query<PageRequest>,
) -> Result<Json<SkillList>, RequestError> {
    app.engine().agents().skills(&owner, &name, &paging).await.map(Json)
}
