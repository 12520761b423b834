//! The routes under `/secrets`, by which users set their own secrets. No route returns a value.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::api::http::extract::{JsonBody, Path, Query};
use crate::core::protocol::{Owner, Page, PageRequest, RequestError};
use crate::engine::commands::{DeleteSecret, PutSecret};
use crate::engine::queries::SecretInfo;

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new().routes(routes!(list_secrets)).routes(routes!(put_secret, delete_secret))
}

/// List the names of your secrets
#[utoipa::path(get, path = "/secrets", tag = "secrets", params(PageRequest),
    responses((status = OK, description = "A page of secrets, by name", body = Page<SecretInfo>)))]
async fn list_secrets(
    State(app): SharedApiState,
    owner: Owner,
    Query(paging): Query<PageRequest>,
) -> Result<Json<Page<SecretInfo>>, RequestError> {
    app.node.engine().secrets().list(&owner, &paging).await.map(Json)
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewSecret {
    /// 8 to 8,192 printable ASCII characters. White space around them is dropped.
    // Any JSON is taken here, because serde's error for a wrong type would quote the value.
    #[schema(value_type = String)]
    value: Value,
}

/// Set a secret of yours
///
/// The value can never be read back. Your next execution uses it, where its agent names this secret.
#[utoipa::path(put, path = "/secrets/{name}", tag = "secrets", params(("name" = String, Path)),
    request_body = NewSecret, responses((status = NO_CONTENT, description = "It is set")))]
async fn put_secret(
    State(app): SharedApiState,
    owner: Owner,
    Path(name): Path<String>,
    JsonBody(NewSecret { value }): JsonBody<NewSecret>,
) -> Result<StatusCode, RequestError> {
    let Value::String(value) = value else { return Err(RequestError::invalid("value must be text")) };
    app.node.engine().execute(PutSecret { owner, name, value }).await.map(|()| StatusCode::NO_CONTENT)
}

/// Delete a secret of yours
#[utoipa::path(delete, path = "/secrets/{name}", tag = "secrets", params(("name" = String, Path)),
    responses((status = NO_CONTENT, description = "It is gone")))]
async fn delete_secret(
    State(app): SharedApiState,
    owner: Owner,
    Path(name): Path<String>,
) -> Result<StatusCode, RequestError> {
    app.node.engine().execute(DeleteSecret { owner, name }).await.map(|()| StatusCode::NO_CONTENT)
}
