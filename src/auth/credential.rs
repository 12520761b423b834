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

/// Why a key or a token identifies nobody.
pub enum CredentialError {
    /// Neither the operator nor the issuer has made it, so it may be a guess.
    Wrong(RequestError),
    /// Any other cause, such as a genuine token that has expired.
    Unusable(RequestError),
}

impl From<RequestError> for CredentialError {
    fn from(error: RequestError) -> Self {
        Self::Unusable(error)
    }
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
