//! The route `/me`, which describes the authenticated user.

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::core::protocol::{Owner, UserRole};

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
}

/// Who the key or the token stands for
#[utoipa::path(get, path = "/me", tag = "users",
    responses((status = OK, description = "The user", body = CurrentUser)))]
async fn get_me(owner: Owner) -> Json<CurrentUser> {
    let roles = match owner.role() {
        UserRole::User => vec!["user"],
        UserRole::Service => vec!["user", "service"],
        UserRole::Admin => vec!["user", "admin"],
    };
    Json(CurrentUser { user: owner.name().map(Into::into), roles })
}
