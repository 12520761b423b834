//! The route `/me`, which describes the authenticated user.

use axum::Json;
use axum::extract::State;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::core::protocol::{Metadata, Owner, RequestError, UserRole, UserStorage};

pub fn routes() -> DocumentedRouter {
    DocumentedRouter::new().routes(routes!(get_me))
}

#[derive(Serialize, ToSchema)]
#[schema(as = Me)]
struct CurrentUser {
    /// Null on a server without keys.
    user: Option<String>,
    /// `user`, and also `service` or `admin` for one who has that role.
    roles: Vec<&'static str>,
    storage: UserStorage,
    /// Absent where the user is in none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    groups: Vec<String>,
    /// The trusted context. Absent where the user has none.
    #[serde(skip_serializing_if = "Metadata::is_empty")]
    #[schema(required = false, value_type = Object)]
    context: Metadata,
}

/// Who the key or the token stands for, and how much they have stored
#[utoipa::path(get, path = "/me", tag = "users",
    responses((status = OK, description = "The user", body = CurrentUser)))]
async fn get_me(State(app): SharedApiState, owner: Owner) -> Result<Json<CurrentUser>, RequestError> {
    let roles = match owner.role() {
        UserRole::User => vec!["user"],
        UserRole::Service => vec!["user", "service"],
        UserRole::Admin => vec!["user", "admin"],
    };
    let storage = app.engine().user_storage(&owner).await?;
    Ok(Json(CurrentUser {
        user: owner.name().map(Into::into),
        roles,
        storage,
        groups: owner.groups().to_vec(),
        context: owner.trusted_context().clone(),
    }))
}
