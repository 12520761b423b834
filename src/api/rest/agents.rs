//! `/agents`.

use axum::Json;
use axum::extract::State;
use utoipa_axum::routes;

use super::Routes;
use crate::api::http::Shared;
use crate::api::http::extract::{Path, Query};
use crate::core::protocol::{Error, Page};
use crate::runtime::{AgentInfo, Paging, SkillList, ToolInfo};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_agents))
        .routes(routes!(get_agent))
        .routes(routes!(list_tools))
        .routes(routes!(list_skills))
}

/// List the agents, by name
#[utoipa::path(get, path = "/agents", tag = "agents", params(Paging),
    responses((status = OK, description = "A page of agents", body = Page<AgentInfo>)))]
async fn list_agents(State(app): Shared, Query(paging): Query<Paging>) -> Result<Json<Page<AgentInfo>>, Error> {
    app.runtime.agents(&paging).map(Json)
}

/// Get an agent
#[utoipa::path(get, path = "/agents/{name}", tag = "agents", params(("name" = String, Path)),
    responses((status = OK, description = "The agent", body = AgentInfo)))]
async fn get_agent(State(app): Shared, Path(name): Path<String>) -> Result<Json<AgentInfo>, Error> {
    app.runtime.agent(&name).map(Json)
}

/// List an agent's tools, by name
#[utoipa::path(get, path = "/agents/{name}/tools", tag = "agents", params(("name" = String, Path), Paging),
    responses((status = OK, description = "A page of tools", body = Page<ToolInfo>)))]
async fn list_tools(
    State(app): Shared,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<ToolInfo>>, Error> {
    app.runtime.tools(&name, &paging).await.map(Json)
}

/// List the skills that an agent's next turn would find
///
/// With no `limit` and no `cursor`, all of them.
#[utoipa::path(get, path = "/agents/{name}/skills", tag = "agents", params(("name" = String, Path), Paging),
    responses((status = OK, description = "The skills, and what is wrong with any", body = SkillList)))]
async fn list_skills(
    State(app): Shared,
    Path(name): Path<String>,
    Query(paging): Query<Paging>,
) -> Result<Json<SkillList>, Error> {
    app.runtime.skills(&name, &paging).await.map(Json)
}
