//! Lists the names of a user's own secrets. No query returns a value.

use serde::Serialize;
use utoipa::ToSchema;

use crate::core::protocol::{Owner, Page, PageRequest, RequestError, Timestamp};
use crate::db::SecretNameRow;
use crate::secrets::SecretStore;

/// One of the caller's secrets, without its value.
#[derive(Serialize, ToSchema)]
#[schema(as = Secret)]
pub struct SecretInfo {
    pub name: String,
    pub created_at: Timestamp,
    /// When its value was last set.
    pub updated_at: Timestamp,
}

pub struct SecretQueries<'a>(pub(in crate::engine) &'a SecretStore);

impl SecretQueries<'_> {
    /// Returns the user's secrets by name.
    pub async fn list(&self, owner: &Owner, paging: &PageRequest) -> Result<Page<SecretInfo>, RequestError> {
        let rows = self.0.user_secret_names(owner).await?;
        let describe = |SecretNameRow { name, created_at, updated_at }| SecretInfo { name, created_at, updated_at };
        let all: Vec<SecretInfo> = rows.into_iter().map(describe).collect();
        paging.page_by_name(all, |secret| secret.name.as_str())
    }
}
