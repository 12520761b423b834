//! The routes for a user's sign-ins to MCP servers, and the callback that a browser comes back to.

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::documented_router::DocumentedRouter;
use crate::api::http::SharedApiState;
use crate::api::http::extract::{Path, Query};
use crate::core::protocol::{Owner, Page, PageRequest, RequestError, SignIn};
use crate::engine::commands::{DeleteSignIn, FinishSignIn, FinishedSignIn};

pub fn routes() -> DocumentedRouter {
    callback_route().routes(routes!(list_sign_ins)).routes(routes!(delete_sign_in))
}

pub fn callback_route() -> DocumentedRouter {
    DocumentedRouter::new().routes(routes!(finish_sign_in))
}

/// Authorization servers add parameters of their own, so unknown ones are ignored.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SignInCallback {
    /// As it was in the interrupt's `url`.
    state: String,
    /// Absent if the sign-in was refused.
    code: Option<String>,
    /// Why the sign-in was refused.
    error: Option<String>,
    /// The authorization server that answers.
    iss: Option<String>,
}

/// List your sign-ins to MCP servers
#[utoipa::path(get, path = "/sign-ins", tag = "users", params(PageRequest),
    responses((status = OK, description = "A page of sign-ins", body = Page<SignIn>)))]
async fn list_sign_ins(
    State(app): SharedApiState,
    owner: Owner,
    Query(paging): Query<PageRequest>,
) -> Result<Json<Page<SignIn>>, RequestError> {
    app.engine().sign_ins(&owner, &paging).await.map(Json)
}

/// Remove one of your sign-ins
///
/// Its tokens are deleted, and revoked if the authorization server offers that.
#[utoipa::path(delete, path = "/sign-ins/{id}", tag = "users", params(("id" = String, Path)),
    responses((status = NO_CONTENT, description = "It is removed")))]
async fn delete_sign_in(
    State(app): SharedApiState,
    owner: Owner,
    Path(id): Path<String>,
) -> Result<StatusCode, RequestError> {
    app.engine().execute(DeleteSignIn { owner, id }).await.map(|()| StatusCode::NO_CONTENT)
}

/// Finish a sign-in
///
/// An authorization server sends the user's browser here. It needs no key, and ends the `authorization` interrupt.
#[utoipa::path(get, path = "/sign-ins/callback", tag = "users", params(SignInCallback),
    responses((status = OK, description = "A note for the user", body = String, content_type = "text/plain")))]
async fn finish_sign_in(
    State(app): SharedApiState,
    Query(callback): Query<SignInCallback>,
) -> Result<impl IntoResponse, RequestError> {
    let SignInCallback { state, code, error, iss: issuer } = callback;
    if code.is_none() && error.is_none() {
        return Err(RequestError::invalid("the callback has neither `code` nor `error`"));
    }
    let command = FinishSignIn { state, code: code.filter(|_| error.is_none()), issuer };
    let FinishedSignIn { server, owner, is_granted } = app.engine().execute(command).await?;
    let outcome = match owner.name() {
        _ if !is_granted => format!("The sign-in to {server} was refused, so the agent goes on without it."),
        Some(user) => format!("You are signed in to {server}. The agents of the user {user} can now use it as you."),
        None => format!("You are signed in to {server}."),
    };
    let headers = [(header::CACHE_CONTROL, "no-store"), (header::X_CONTENT_TYPE_OPTIONS, "nosniff")];
    Ok((headers, format!("{outcome}\nYou can close this page.\n")))
}
