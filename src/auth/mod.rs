//! From a key or a token to a user, and how often that user may ask. It knows no route and no database.
//!
//! No error and no log line from here quotes a key, a token or a secret.

mod jwks;
mod jwt;
mod keys;
mod peer;
mod rate;

use std::time::Duration;

pub use jwks::Jwks;
pub use jwt::{Jwt, Signer};
pub use keys::{ApiKeys, Digest};
pub use peer::Peer;
pub use rate::RateLimit;

use crate::core::protocol::{Error, ErrorCode, Owner};

/// Of a key or a token. One with hundreds of groups in it fits.
const MAX_CREDENTIAL_BYTES: usize = 16 << 10;

/// The ways in which users prove who they are. With none, the server is keyless.
#[derive(Default)]
pub struct Users {
    pub keys: ApiKeys,
    pub jwt: Option<Jwt>,
}

pub struct Proven {
    pub owner: Owner,
    /// How much longer the proof holds. A key does not run out.
    pub remaining: Option<Duration>,
}

pub fn unauthorized(detail: impl Into<String>) -> Error {
    Error::new(ErrorCode::Unauthorized, detail)
}

impl Users {
    pub fn exist(&self) -> bool {
        self.keys.count() > 0 || self.jwt.is_some()
    }

    pub async fn identify(&self, credential: &[u8]) -> Result<Proven, Error> {
        if credential.len() > MAX_CREDENTIAL_BYTES {
            return Err(unauthorized(format!("a key or a token is at most {MAX_CREDENTIAL_BYTES} bytes")));
        }
        match (self.keys.find(credential), &self.jwt) {
            (Some(owner), _) => Ok(Proven { owner: owner.clone(), remaining: None }),
            (None, Some(jwt)) if credential.contains(&b'.') => jwt.verify(credential).await,
            (None, _) => Err(unauthorized("this is not one of the server's keys")),
        }
    }
}
