//! How much a user has stored.

use serde::Serialize;
use utoipa::ToSchema;

/// What a user's threads, with all their history, and store items amount to.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema)]
pub struct UserStorage {
    pub used_bytes: u64,
    /// The server's `user_quota_bytes`, or null if there is no limit.
    pub quota_bytes: Option<u64>,
}
