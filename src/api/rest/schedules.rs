//! The routes under `/schedules`, which manage the schedules that start executions.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::api::http::extract::{JsonBody, Path, Query};
use crate::core::protocol::{Owner, Page, PageRequest, RequestError};
use crate::jobs::schedules::{Schedule, ScheduleFields};

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new()
        .routes(routes!(create_schedule, list_schedules))
        .routes(routes!(get_schedule, patch_schedule, delete_schedule))
        .routes(routes!(disable_schedules))
}

/// Make a schedule
#[utoipa::path(post, path = "/schedules", tag = "schedules", request_body = ScheduleFields,
    responses((status = CREATED, description = "The schedule", body = Schedule)))]
async fn create_schedule(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(fields): JsonBody<ScheduleFields>,
) -> Result<(StatusCode, Json<Schedule>), RequestError> {
    Ok((StatusCode::CREATED, Json(app.node.schedules().create(&owner, fields).await?)))
}

/// List schedules, newest first
#[utoipa::path(get, path = "/schedules", tag = "schedules", params(PageRequest),
    responses((status = OK, description = "A page of schedules", body = Page<Schedule>)))]
async fn list_schedules(
    State(app): SharedApiState,
    owner: Owner,
    Query(paging): Query<PageRequest>,
) -> Result<Json<Page<Schedule>>, RequestError> {
    app.node.schedules().list(&owner, &paging).await.map(Json)
}

/// Get a schedule
#[utoipa::path(get, path = "/schedules/{id}", tag = "schedules", params(("id" = String, Path)),
    responses((status = OK, description = "The schedule", body = Schedule)))]
async fn get_schedule(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
) -> Result<Json<Schedule>, RequestError> {
    app.node.schedules().get(&owner, &id).await.map(Json)
}

/// Change, disable or enable a schedule
#[utoipa::path(patch, path = "/schedules/{id}", tag = "schedules", params(("id" = String, Path)),
    request_body = ScheduleFields, responses((status = OK, description = "The schedule", body = Schedule)))]
async fn patch_schedule(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
    JsonBody(fields): JsonBody<ScheduleFields>,
) -> Result<Json<Schedule>, RequestError> {
    app.node.schedules().patch(&owner, &id, fields).await.map(Json)
}

/// Delete a schedule
///
/// What it has started goes on.
#[utoipa::path(delete, path = "/schedules/{id}", tag = "schedules", params(("id" = String, Path)),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_schedule(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
) -> Result<StatusCode, RequestError> {
    app.node.schedules().delete(&owner, &id).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ScheduleOwner {
    /// The empty name stands for the time when the server had no keys.
    user: String,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Disabled)]
struct DisabledScheduleCount {
    /// How many were enabled.
    count: u64,
}

/// Disable all of a user's schedules
///
/// For an admin who has taken away that user's key.
#[utoipa::path(post, path = "/schedules/disable", tag = "schedules", request_body = ScheduleOwner,
    responses((status = OK, description = "They are disabled", body = DisabledScheduleCount)))]
async fn disable_schedules(
    State(app): SharedApiState,
    owner: Owner,
    JsonBody(ScheduleOwner { user }): JsonBody<ScheduleOwner>,
) -> Result<Json<DisabledScheduleCount>, RequestError> {
    Ok(Json(DisabledScheduleCount { count: app.node.schedules().disable_all_of(&owner, &user).await? }))
}
