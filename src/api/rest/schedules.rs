//! `/schedules`.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::api::http::Shared;
use crate::api::http::extract::{Body, Path, Query};
use crate::core::protocol::{Error, Owner, Page};
use crate::runtime::{Paging, Schedule, ScheduleFields};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(create_schedule, list_schedules))
        .routes(routes!(get_schedule, patch_schedule, delete_schedule))
        .routes(routes!(disable_schedules))
}

/// Make a schedule
#[utoipa::path(post, path = "/schedules", tag = "schedules", request_body = ScheduleFields,
    responses((status = CREATED, description = "The schedule", body = Schedule)))]
async fn create_schedule(
    State(app): Shared,
    owner: Owner,
    Body(fields): Body<ScheduleFields>,
) -> Result<(StatusCode, Json<Schedule>), Error> {
    Ok((StatusCode::CREATED, Json(app.runtime.create_schedule(&owner, fields).await?)))
}

/// List schedules, newest first
#[utoipa::path(get, path = "/schedules", tag = "schedules", params(Paging),
    responses((status = OK, description = "A page of schedules", body = Page<Schedule>)))]
async fn list_schedules(
    State(app): Shared,
    owner: Owner,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Schedule>>, Error> {
    app.runtime.schedules(&owner, &paging).await.map(Json)
}

/// Get a schedule
#[utoipa::path(get, path = "/schedules/{id}", tag = "schedules", params(("id" = String, Path)),
    responses((status = OK, description = "The schedule", body = Schedule)))]
async fn get_schedule(State(app): Shared, owner: Owner, Path(id): Path<String>) -> Result<Json<Schedule>, Error> {
    app.runtime.schedule(&owner, &id).await.map(Json)
}

/// Change, disable or enable a schedule
#[utoipa::path(patch, path = "/schedules/{id}", tag = "schedules", params(("id" = String, Path)),
    request_body = ScheduleFields, responses((status = OK, description = "The schedule", body = Schedule)))]
async fn patch_schedule(
    State(app): Shared,
    owner: Owner,
    Path(id): Path<String>,
    Body(fields): Body<ScheduleFields>,
) -> Result<Json<Schedule>, Error> {
    app.runtime.patch_schedule(&owner, &id, fields).await.map(Json)
}

/// Delete a schedule
///
/// What it has started goes on.
#[utoipa::path(delete, path = "/schedules/{id}", tag = "schedules", params(("id" = String, Path)),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_schedule(State(app): Shared, owner: Owner, Path(id): Path<String>) -> Result<StatusCode, Error> {
    app.runtime.delete_schedule(&owner, &id).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ScheduleOwner {
    /// The empty name stands for the time when the server had no keys.
    user: String,
}

#[derive(Serialize, ToSchema)]
struct Disabled {
    /// How many were enabled.
    count: u64,
}

/// Disable all of a user's schedules
///
/// For an admin who has taken away that user's key.
#[utoipa::path(post, path = "/schedules/disable", tag = "schedules", request_body = ScheduleOwner,
    responses((status = OK, description = "They are disabled", body = Disabled)))]
async fn disable_schedules(
    State(app): Shared,
    owner: Owner,
    Body(ScheduleOwner { user }): Body<ScheduleOwner>,
) -> Result<Json<Disabled>, Error> {
    Ok(Json(Disabled { count: app.runtime.disable_schedules(&owner, &user).await? }))
}
