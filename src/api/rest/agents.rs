//! The routes under `/agents`, which describe the served agents with their tools and skills.

use axum::Json;
use axum::extract::State;
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::api::http::extract::{Path, Query};
use crate::core::protocol::{Page, PageRequest, RequestError};
use crate::engine::queries::{AgentInfo, SkillList, ToolInfo};

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new()
        .routes(routes!(list_agents))
        .routes(routes!(get_agent))
        .routes(routes!(list_tools))
        .routes(routes!(list_skills))
}

/// List the agents, by name
#[utoipa::path(get, path = "/agents", tag = "agents", params(PageRequest),
    responses((status = OK, description = "A page of agents", body = Page<AgentInfo>)))]
async fn list_agents(
    State(app): SharedApiState,
    Query(paging): Query<PageRequest>,
) -> Result<Json<Page<AgentInfo>>, RequestError> {
    app.engine().agents().list(&paging).map(Json)
}

/// Get an agent
#[utoipa::path(get, path = "/agents/{name}", tag = "agents", params(("name" = String, Path)),
    responses((status = OK, description = "The agent", body = AgentInfo)))]
async fn get_agent(State(app): SharedApiState, Path(name): Path<String>) -> Result<Json<AgentInfo>, RequestError> {
    app.engine().agents().get(&name).map(Json)
}

/// List an agent's tools, by name
#[utoipa::path(get, path = "/agents/{name}/tools", tag = "agents", params(("name" = String, Path), PageRequest),
    responses((status = OK, description = "A page of tools", body = Page<ToolInfo>)))]
async fn list_tools(
    State(app): SharedApiState,
    Path(name): Path<String>,
    Query(paging): Query<PageRequest>,
) -> Result<Json<Page<ToolInfo>>, RequestError> {
    app.engine().agents().tools(&name, &paging).await.map(Json)
}

/// List the skills that an agent's next turn would find
///
/// With no `limit` and no `cursor`, all of them.
#[utoipa::path(get, path = "/agents/{name}/skills", tag = "agents", params(("name" = String, Path), PageRequest),
    responses((status = OK, description = "The skills, and what is wrong with any", body = SkillList)))]
async fn list_skills(
    State(app): SharedApiState,
    Path(name): Path<String>,
    Query(paging): Query<PageRequest>,
) -> Result<Json<SkillList>, RequestError> {
    app.engine().agents().skills(&name, &paging).await.map(Json)
}
