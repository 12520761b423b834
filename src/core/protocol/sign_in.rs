//! A user's sign-ins to MCP servers, as clients see them.

use serde::Serialize;
use utoipa::ToSchema;

use super::Timestamp;

/// The path to which an authorization server sends the user's browser back.
pub const SIGN_IN_CALLBACK_PATH: &str = "/api/v1/sign-ins/callback";

/// A user's sign-in to one MCP server. All agents that name the server's URL use it.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct SignIn {
    /// 32 lowercase hex digits.
    pub id: String,
    /// The server's name in the agent that last asked for the sign-in.
    pub server: String,
    /// The scheme, host and port of the server.
    pub origin: String,
    /// What the user has allowed.
    pub scopes: Vec<String>,
    /// Null if the user was asked and has not signed in, or if the sign-in has run out.
    pub signed_in_at: Option<Timestamp>,
}
