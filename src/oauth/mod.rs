//! The client side of OAuth 2.1, as the authorization part of the MCP specification has it.
//!
//! Nothing here keeps state. An [`OAuthRegistration`] holds all that a later request needs and can be stored, so one node
//! can finish a sign-in that another began. No error quotes a token, a code or a secret.

mod assertion;
mod challenge;
mod client;
mod discovery;
mod http;
mod link;
mod registration;
mod tokens;

pub use assertion::check_private_key;
pub use challenge::OAuthChallenge;
pub use client::OAuthClient;
pub use discovery::{OAuthDiscovery, OAuthResource};
pub use http::OAUTH_REQUEST_TIMEOUT;
pub use link::SignInLink;
pub use registration::OAuthRegistration;
pub use tokens::{OAuthTokens, TokenError};
