//! Keeps users' secrets, and other values that must be encrypted at rest.

mod maintenance;
mod of_users;
mod store;

pub use maintenance::{AdoptedSecretCounts, RekeyCounts};
pub use store::{SecretStore, SecretStoreError};

pub use crate::db::{SecretId, SecretRevision};
