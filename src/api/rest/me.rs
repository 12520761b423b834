//! `/me`.

use axum::Json;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use crate::core::protocol::Owner;

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_me))
}

#[derive(Serialize, ToSchema)]
struct Me {
    /// Null on a server without keys.
    user: Option<String>,
    /// `user`, and for an admin also `admin`.
    roles: Vec<&'static str>,
}

/// Who the key or the token stands for
#[utoipa::path(get, path = "/me", tag = "users", responses((status = OK, description = "The user", body = Me)))]
async fn get_me(owner: Owner) -> Json<Me> {
    let roles = if owner.is_admin() { vec!["user", "admin"] } else { vec!["user"] };
    Json(Me { user: owner.name().map(Into::into), roles })
}
