//! Identifies the user of a request from an API key or a JWT.

use super::credential::{AuthenticatedUser, CredentialError, unauthorized};
use super::jwt::JwtVerifier;
use super::keys::ApiKeys;

/// The limit on a key or a token. A token that lists hundreds of groups still fits.
const MAX_CREDENTIAL_BYTES: usize = 16 << 10;

/// The ways in which users prove who they are. If there are none, the server is keyless.
#[derive(Default)]
pub struct Authenticator {
    pub keys: ApiKeys,
    pub jwt: Option<JwtVerifier>,
}

impl Authenticator {
    /// Whether the server has any way to authenticate users.
    pub fn is_enabled(&self) -> bool {
        self.keys.count() > 0 || self.jwt.is_some()
    }

    pub async fn identify(&self, credential: &[u8]) -> Result<AuthenticatedUser, CredentialError> {
        if credential.len() > MAX_CREDENTIAL_BYTES {
            let detail = format!("a key or a token is at most {MAX_CREDENTIAL_BYTES} bytes");
            return Err(CredentialError::Wrong(unauthorized(detail)));
        }
        match (self.keys.find(credential), &self.jwt) {
            (Some(owner), _) => Ok(AuthenticatedUser { owner: owner.clone(), valid_for: None }),
            (None, Some(jwt)) if credential.contains(&b'.') => jwt.verify(credential).await,
            (None, _) => Err(CredentialError::Wrong(unauthorized("this is not one of the server's keys"))),
        }
    }
}
