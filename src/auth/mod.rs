//! Identifies a user from a key or a token, and limits how often that user may call. This module knows no route and no
//! database.
//!
//! No error and no log line from this module quotes a key, a token or a secret.

mod authenticator;
mod credential;
mod jwks;
mod jwt;
mod keys;
mod peer;
mod rate;
mod throttle;

pub use authenticator::Authenticator;
pub use credential::{AuthenticatedUser, CredentialError, unauthorized};
pub use jwks::JwksClient;
pub use jwt::{JwtKeySource, JwtVerifier};
pub use keys::{ApiKeyDigest, ApiKeys};
pub use peer::TcpPeer;
pub use rate::UserRateLimiter;
pub use throttle::{MAX_WRONG_KEYS_PER_MINUTE, THROTTLED_ANSWER_DELAY, WrongKeyThrottle};
