//! The types that all ways of verifying a credential share.

use std::time::Duration;

use jsonwebtoken::{Algorithm, DecodingKey};

use crate::core::protocol::{ErrorCode, Owner, RequestError};

/// The user that a key or a token has identified.
pub struct AuthenticatedUser {
    pub owner: Owner,
    /// How much longer the credential is valid. An API key does not expire.
    pub valid_for: Option<Duration>,
}

/// A key that verifies the signature of a token, and the algorithms that the key may be used with.
pub struct VerificationKey {
    pub(super) id: Option<String>,
    pub(super) algorithms: Vec<Algorithm>,
    pub(super) decoding: DecodingKey,
}

pub fn unauthorized(detail: impl Into<String>) -> RequestError {
    RequestError::new(ErrorCode::Unauthorized, detail)
}
