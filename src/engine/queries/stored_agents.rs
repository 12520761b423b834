//! Reads stored agents and their versions as they were put, without deriving them from their templates.

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::core::protocol::{Metadata, Owner, Page, PageRequest, RequestError, Timestamp};
use crate::db::{AgentVersionRow, Db, DbError};
use crate::engine::AgentDirectory;

/// How many agents or versions are read with one query.
const BATCH_ROWS: i64 = 500;

/// One version of an agent that was made over the API.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct AgentVersion {
    pub version: i64,
    pub created_at: Timestamp,
    /// Null on a server without keys.
    pub created_by: Option<String>,
    /// The keys that were put, with a `digest` in place of the `files` of each skill. They can be put again as they are.
    #[schema(value_type = std::collections::HashMap<String, serde_json::Value>)]
    pub definition: Metadata,
}

/// One version of a stored agent, without its definition.
#[derive(Clone, Debug)]
pub struct StoredAgentInfo {
    pub name: String,
    pub version: i64,
    pub template: String,
    pub description: Option<String>,
    /// What an API keeps with the version for its own clients.
    pub labels: Metadata,
    pub version_created_at: Timestamp,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub is_deleted: bool,
}

impl From<AgentVersionRow> for StoredAgentInfo {
    fn from(row: AgentVersionRow) -> Self {
        Self {
            name: row.name,
            version: row.version,
            template: row.template,
            description: row.description,
            labels: row.labels,
            version_created_at: row.created_at,
            created_at: row.agent_created_at,
            updated_at: row.agent_updated_at,
            is_deleted: row.is_deleted,
        }
    }
}

/// Returns the next `limit` stored agents that the user sees and this node serves, in the order of their names. One whose
/// name a configured agent has taken is left out.
pub(super) async fn visible_stored_agents(
    db: &Db,
    directory: &AgentDirectory,
    owner: &Owner,
    after: &str,
    limit: usize,
) -> Result<Vec<AgentVersionRow>, DbError> {
    let agents = directory.for_user(owner);
    let templates = agents.configured_names();
    let mut after = after.to_owned();
    let mut found = Vec::new();
    while found.len() < limit {
        let batch = db.read().await?.conn().stored_agents(&templates, &after, BATCH_ROWS).await?;
        let next = batch.get(BATCH_ROWS as usize - 1).map(|last| last.name.clone());
        let is_listed = |row: &AgentVersionRow| agents.sees_version(row) && directory.configured(&row.name).is_none();
        found.extend(batch.into_iter().filter(is_listed));
        let Some(next) = next else { break };
        after = next;
    }
    found.truncate(limit);
    Ok(found)
}

/// Reads the agents that were made over the API.
pub struct StoredAgentQueries {
    pub(super) db: Arc<Db>,
    pub(super) agents: Arc<AgentDirectory>,
}

impl StoredAgentQueries {
    /// Returns the current version of an agent that the user sees. The agent may have been deleted.
    pub async fn find(&self, owner: &Owner, name: &str) -> Result<Option<StoredAgentInfo>, RequestError> {
        let row = self.agents.stored(name, None).await?;
        Ok(row.filter(|row| self.agents.for_user(owner).sees_version(row)).map(Into::into))
    }

    /// Returns the name of the stored agent that has this id.
    pub async fn name_of_id(&self, id: Uuid) -> Result<Option<String>, RequestError> {
        Ok(self.db.read().await?.conn().agent_name_of_id(&id.to_string()).await?)
    }

    /// Returns the next `limit` agents that the user sees, in the order of their names.
    pub async fn list(&self, owner: &Owner, after: &str, limit: usize) -> Result<Vec<StoredAgentInfo>, RequestError> {
        let rows = visible_stored_agents(&self.db, &self.agents, owner, after, limit).await?;
        Ok(rows.into_iter().map(Into::into).collect())
    }

    /// Returns some of the versions below `before` that the user sees, newest first. It returns none only if there are none.
    pub async fn history(
        &self,
        owner: &Owner,
        name: &str,
        mut before: i64,
    ) -> Result<Vec<StoredAgentInfo>, RequestError> {
        let agents = self.agents.for_user(owner);
        agents.find_stored(name).await?;
        loop {
            let mut rows = self.db.read().await?.conn().agent_versions(name, before, BATCH_ROWS).await?;
            let Some(last) = rows.last() else { return Ok(Vec::new()) };
            before = last.version;
            // An earlier version may have been for other groups. Whoever manages agents sees all of them.
            rows.retain(|row| agents.sees_version(row));
            if !rows.is_empty() {
                return Ok(rows.into_iter().map(Into::into).collect());
            }
        }
    }

    /// Returns the keys of one version.
    pub async fn definition(&self, owner: &Owner, name: &str, version: i64) -> Result<Metadata, RequestError> {
        owner.require_service_or_admin("read an agent's definition")?;
        let row = self.agents.require_stored(name, Some(version)).await?;
        Ok(self.describe(row).await?.definition)
    }

    /// Lists the newest version first. A configured agent has no versions.
    pub async fn versions(
        &self,
        owner: &Owner,
        name: &str,
        paging: &PageRequest,
    ) -> Result<Page<AgentVersion>, RequestError> {
        owner.require_service_or_admin("read an agent's versions")?;
        let before = paging.numeric_cursor()?.unwrap_or(i64::MAX);
        let limit = paging.limit()?;
        if self.agents.configured(name).is_some() {
            return Ok(Page { items: Vec::new(), next: None });
        }
        self.agents.require_stored(name, None).await?;
        let rows = self.db.read().await?.conn().agent_versions(name, before, limit + 1).await?;
        let Page { items: rows, next } = paging.page(rows.into_iter().map(|row| (row.version, row)))?;
        let mut items = Vec::new();
        for row in rows {
            items.push(self.describe(row).await?);
        }
        Ok(Page { items, next })
    }

    async fn describe(&self, row: AgentVersionRow) -> Result<AgentVersion, DbError> {
        let definition = self.db.read().await?.conn().agent_definition(&row).await?;
        Ok(AgentVersion {
            version: row.version,
            created_at: row.created_at,
            created_by: Some(row.created_by).filter(|name| !name.is_empty()),
            definition: serde_json::from_str(&definition)?,
        })
    }
}
