//! `/webhooks`, for admins.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use crate::api::http::Shared;
use crate::api::http::extract::{Path, Query};
use crate::core::protocol::{Delivery, DeliveryStatus, Error, Owner, Page, Webhook};
use crate::runtime::Paging;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_webhooks))
        .routes(routes!(redeliver_failed))
        .routes(routes!(list_deliveries))
        .routes(routes!(redeliver))
}

/// List the destinations of webhooks
#[utoipa::path(get, path = "/webhooks", tag = "webhooks", params(Paging),
    responses((status = OK, description = "A page of destinations", body = Page<Webhook>)))]
async fn list_webhooks(
    State(app): Shared,
    owner: Owner,
    Query(paging): Query<Paging>,
) -> Result<Json<Page<Webhook>>, Error> {
    app.runtime.webhooks(&owner, &paging).await.map(Json)
}

#[derive(Serialize, ToSchema)]
struct Redelivered {
    /// How many deliveries are pending again.
    count: u64,
}

/// Send a destination's failed deliveries again
///
/// This also enables a destination that has answered 410.
#[utoipa::path(post, path = "/webhooks/{name}/redeliver", tag = "webhooks", params(("name" = String, Path)),
    responses((status = OK, description = "They are pending", body = Redelivered)))]
async fn redeliver_failed(
    State(app): Shared,
    owner: Owner,
    Path(name): Path<String>,
) -> Result<Json<Redelivered>, Error> {
    Ok(Json(Redelivered { count: app.runtime.redeliver_failed(&owner, &name).await? }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Filter {
    /// Its name.
    destination: Option<String>,
    #[param(inline)]
    status: Option<DeliveryStatus>,
    /// The most items to give. The default is 100.
    #[param(minimum = 1, maximum = 1000)]
    limit: Option<i64>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// List deliveries, newest first
#[utoipa::path(get, path = "/webhooks/deliveries", tag = "webhooks", params(Filter),
    responses((status = OK, description = "A page of deliveries", body = Page<Delivery>)))]
async fn list_deliveries(
    State(app): Shared,
    owner: Owner,
    Query(Filter { destination, status, limit, cursor }): Query<Filter>,
) -> Result<Json<Page<Delivery>>, Error> {
    app.runtime.deliveries(&owner, destination.as_deref(), status, &Paging { limit, cursor }).await.map(Json)
}

/// Send one delivery again
///
/// It keeps its `webhook-id`. This also enables a destination that has answered 410.
#[utoipa::path(post, path = "/webhooks/deliveries/{webhook_id}/redeliver", tag = "webhooks",
    params(("webhook_id" = String, Path)),
    responses((status = OK, description = "The delivery", body = Delivery)))]
async fn redeliver(State(app): Shared, owner: Owner, Path(id): Path<String>) -> Result<Json<Delivery>, Error> {
    app.runtime.redeliver(&owner, &id).await.map(Json)
}
