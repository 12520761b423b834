//! Reads the answer of a token endpoint.

use serde::{Deserialize, Serialize};

use super::http::OAuthResponse;
use crate::core::protocol::Timestamp;

/// A token is replaced this long before it runs out, or after half of its life if that is later.
const REFRESH_MARGIN_MS: i64 = 60_000;
const MAX_TOKEN_BYTES: usize = 16 << 10;

/// What a token endpoint has given. It has no `Debug`, so that it cannot reach the log.
#[derive(Clone, Serialize, Deserialize)]
pub struct OAuthTokens {
    pub access_token: String,
    pub refresh_token: Option<String>,
    pub scopes: Vec<String>,
    /// When the access token should be replaced, in milliseconds since 1970.
    refresh_at: Option<i64>,
}

#[derive(Debug, thiserror::Error)]
pub enum TokenError {
    /// The authorization server does not know the client, or the client's credentials are wrong.
    #[error("its authorization server refused the client")]
    InvalidClient,
    /// The same request would be refused again. This holds the error code of OAuth.
    #[error("its authorization server refused to give a token ({0})")]
    Refused(String),
    /// The same request may succeed later.
    #[error("{0}")]
    Failed(String),
}

impl OAuthTokens {
    /// `asked` has the scopes that the token has unless the answer names others.
    pub(super) fn read(response: &OAuthResponse, asked: &[String]) -> Result<Self, TokenError> {
        let OAuthResponse { status, body, .. } = response;
        let token = |name: &str| body[name].as_str().filter(|token| (1..=MAX_TOKEN_BYTES).contains(&token.len()));
        let Some(access_token) = token("access_token").filter(|_| status.is_success()) else {
            return Err(error_of(response));
        };
        let is_bearer = body["token_type"].as_str().is_none_or(|kind| kind.eq_ignore_ascii_case("bearer"));
        if !is_bearer || !access_token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(TokenError::Failed("its authorization server gave a token that is no bearer token".into()));
        }
        // Some servers write the number as text.
        let seconds = body["expires_in"].as_f64().or_else(|| body["expires_in"].as_str()?.parse().ok());
        let lifetime_ms = seconds.filter(|seconds| *seconds > 0.0).map(|seconds| (seconds * 1000.0) as i64);
        let granted = body["scope"].as_str().map(|scopes| scopes.split_whitespace().map(Into::into).collect());
        Ok(Self {
            access_token: access_token.into(),
            refresh_token: token("refresh_token").map(Into::into),
            scopes: granted.unwrap_or_else(|| asked.to_vec()),
            refresh_at: lifetime_ms
                .map(|life| Timestamp::now().0.saturating_add(life - REFRESH_MARGIN_MS.min(life / 2))),
        })
    }

    /// Returns whether the access token has run out, or is about to.
    pub fn is_due(&self) -> bool {
        self.refresh_at.is_some_and(|at| at <= Timestamp::now().0)
    }
}

/// Only a known error code is quoted. Any other text of the answer might repeat what was sent.
fn error_of(response: &OAuthResponse) -> TokenError {
    match response.body["error"].as_str() {
        Some("invalid_client") => TokenError::InvalidClient,
        Some(
            code @ ("invalid_grant"
            | "invalid_request"
            | "invalid_scope"
            | "invalid_target"
            | "invalid_token"
            | "unauthorized_client"
            | "unsupported_grant_type"
            | "access_denied"
            | "bad_refresh_token"),
        ) => TokenError::Refused(code.into()),
        _ if matches!(response.status.as_u16(), 400 | 401) => {
            TokenError::Refused(format!("HTTP {}", response.status.as_u16()))
        }
        _ => TokenError::Failed(format!("its authorization server gave no token (HTTP {})", response.status.as_u16())),
    }
}
