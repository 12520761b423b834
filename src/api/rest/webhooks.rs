//! The routes under `/webhooks`, with which an admin inspects deliveries and sends them again.

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::api::http::extract::{Path, Query};
use crate::core::protocol::{Delivery, DeliveryStatus, Owner, Page, PageRequest, RequestError, Webhook};
use crate::jobs::DeliveryFilter;

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new()
        .routes(routes!(list_webhooks))
        .routes(routes!(redeliver_failed))
        .routes(routes!(list_deliveries))
        .routes(routes!(redeliver))
}

/// List the destinations of webhooks
#[utoipa::path(get, path = "/webhooks", tag = "webhooks", params(PageRequest),
    responses((status = OK, description = "A page of destinations", body = Page<Webhook>)))]
async fn list_webhooks(
    State(app): SharedApiState,
    owner: Owner,
    Query(paging): Query<PageRequest>,
) -> Result<Json<Page<Webhook>>, RequestError> {
    app.node.webhooks().list(&owner, &paging).await.map(Json)
}

#[derive(Serialize, ToSchema)]
#[schema(as = Redelivered)]
struct RedeliveredCount {
    /// How many deliveries are pending again.
    count: u64,
}

/// Send a destination's failed deliveries again
///
/// This also enables a destination that has answered 410.
#[utoipa::path(post, path = "/webhooks/{name}/redeliver", tag = "webhooks", params(("name" = String, Path)),
    responses((status = OK, description = "They are pending", body = RedeliveredCount)))]
async fn redeliver_failed(
    State(app): SharedApiState,
    owner: Owner,
    Path(name): Path<String>,
) -> Result<Json<RedeliveredCount>, RequestError> {
    Ok(Json(RedeliveredCount { count: app.node.webhooks().redeliver_failed(&owner, &name).await? }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct DeliveryListParams {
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
#[utoipa::path(get, path = "/webhooks/deliveries", tag = "webhooks", params(DeliveryListParams),
    responses((status = OK, description = "A page of deliveries", body = Page<Delivery>)))]
async fn list_deliveries(
    State(app): SharedApiState,
    owner: Owner,
    Query(DeliveryListParams { destination, status, limit, cursor }): Query<DeliveryListParams>,
) -> Result<Json<Page<Delivery>>, RequestError> {
    let filter = DeliveryFilter { destination: destination.as_deref(), status };
    app.node.webhooks().deliveries(&owner, filter, &PageRequest { limit, cursor }).await.map(Json)
}

/// Send one delivery again
///
/// It keeps its `webhook-id`. This also enables a destination that has answered 410.
#[utoipa::path(post, path = "/webhooks/deliveries/{webhook_id}/redeliver", tag = "webhooks",
    params(("webhook_id" = String, Path)),
    responses((status = OK, description = "The delivery", body = Delivery)))]
async fn redeliver(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
) -> Result<Json<Delivery>, RequestError> {
    app.node.webhooks().redeliver(&owner, &id).await.map(Json)
}
