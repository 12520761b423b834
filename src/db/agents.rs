//! The rows of stored agents, of their versions, and of the skills that they upload.
//!
//! A version never changes and is never deleted, because an execution may need it at any later time.

use std::collections::BTreeMap;

use super::connection::DbConnection;
use super::error::DbError;
use super::rows::DbRow;
use super::sql::{SqlParam, params, sql};
use crate::core::protocol::{Metadata, Owner, Timestamp, agent_id};

/// One version of a stored agent, without its definition.
#[derive(Clone, Debug)]
pub struct AgentVersionRow {
    pub name: String,
    pub version: i64,
    pub template: String,
    pub description: Option<String>,
    /// What an API keeps with the version for its own clients.
    pub labels: Metadata,
    pub created_at: Timestamp,
    /// It is empty on a server without keys.
    pub created_by: String,
    /// Whether the agent has been deleted since. Another agent may have its name now.
    pub is_deleted: bool,
    pub agent_created_at: Timestamp,
    pub agent_updated_at: Timestamp,
    /// The groups that the version itself is restricted to, besides those of its template.
    pub access_groups: Option<Vec<String>>,
}

/// What is stored when a version is made.
pub struct NewAgentVersion<'a> {
    pub name: &'a str,
    pub template: &'a str,
    pub description: Option<&'a str>,
    pub labels: &'a Metadata,
    pub created_by: &'a Owner,
    pub access_groups: Option<&'a [String]>,
    /// The agent's keys, as JSON.
    pub definition: &'a str,
}

/// How much an uploaded skill holds.
#[derive(Clone, Copy, Debug, Default)]
pub struct SkillSize {
    pub files: usize,
    pub bytes: usize,
}

macro_rules! select_versions {
    () => {
        "SELECT v.name, v.version, v.template, v.description, v.labels, v.created_at, v.created_by,
            a.deleted, a.first_version, a.created_at, a.updated_at, v.access_groups
         FROM holdfast_agents a JOIN holdfast_agent_versions v ON v.name = a.name "
    };
}

fn read_version(row: &DbRow) -> Result<AgentVersionRow, DbError> {
    let version = row.get(1)?;
    Ok(AgentVersionRow {
        name: row.get(0)?,
        version,
        template: row.get(2)?,
        description: serde_json::from_str(row.get(3)?)?,
        labels: serde_json::from_str(row.get(4)?)?,
        created_at: Timestamp(row.get(5)?),
        created_by: row.get(6)?,
        is_deleted: row.get::<i64>(7)? != 0 || version < row.get::<i64>(8)?,
        agent_created_at: Timestamp(row.get(9)?),
        agent_updated_at: Timestamp(row.get(10)?),
        access_groups: serde_json::from_str(row.get(11)?)?,
    })
}

impl DbConnection<'_> {
    /// Returns that version of the agent, or its current one. The agent may have been deleted.
    pub async fn agent_version(
        &mut self,
        name: &str,
        version: Option<i64>,
    ) -> Result<Option<AgentVersionRow>, DbError> {
        let select = sql!((select_versions!) "WHERE a.name = $1 AND v.version = COALESCE($2, a.version)");
        self.fetch_optional(select, params![name, version], read_version).await
    }

    /// Returns the name of the stored agent that has this [id](agent_id).
    pub async fn agent_name_of_id(&mut self, id: &str) -> Result<Option<String>, DbError> {
        self.fetch_optional(sql!("SELECT name FROM holdfast_agents WHERE id = $1"), params![id], |row| row.get(0)).await
    }

    /// Returns the current versions of the agents that use one of `templates`, in the order of their names.
    pub async fn stored_agents(
        &mut self,
        templates: &[String],
        after: &str,
        limit: i64,
    ) -> Result<Vec<AgentVersionRow>, DbError> {
        let select = sql!((select_versions!)
            "WHERE v.version = a.version AND a.deleted = 0 AND a.name > $2 AND a.template IN " (TEXTS "$1") "
             ORDER BY a.name LIMIT $3");
        let templates = SqlParam::list(templates.iter().map(String::as_str));
        self.fetch_all(select, params![templates, after, limit], read_version).await
    }

    /// Returns the agent's versions below `before`, newest first. Those of a deleted agent are left out.
    pub async fn agent_versions(
        &mut self,
        name: &str,
        before: i64,
        limit: i64,
    ) -> Result<Vec<AgentVersionRow>, DbError> {
        let select = sql!((select_versions!)
            "WHERE a.name = $1 AND a.deleted = 0 AND v.version >= a.first_version AND v.version < $2
             ORDER BY v.version DESC LIMIT $3");
        self.fetch_all(select, params![name, before, limit], read_version).await
    }

    /// Returns the keys of a version, as JSON.
    pub async fn agent_definition(&mut self, row: &AgentVersionRow) -> Result<String, DbError> {
        let select = sql!("SELECT definition FROM holdfast_agent_versions WHERE name = $1 AND version = $2");
        let found = self.fetch_optional(select, params![&*row.name, row.version], |row| row.get(0)).await?;
        found.ok_or_else(|| DbError::Unreadable(format!("version {} of the agent `{}` is gone", row.version, row.name)))
    }

    /// Makes a row to lock for a name that may be new. Until it has a version, it stands for a deleted agent.
    pub async fn reserve_agent_name(&mut self, name: &str) -> Result<(), DbError> {
        let insert = sql!("INSERT INTO holdfast_agents (name, id) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        self.execute(insert, params![name, &*agent_id(name).to_string()]).await?;
        Ok(())
    }

    /// Keeps other writers off the agent until the transaction ends. Returns `false` if the name has no row.
    pub async fn lock_agent(&mut self, name: &str) -> Result<bool, DbError> {
        self.exists(sql!("SELECT version FROM holdfast_agents WHERE name = $1" LOCK), params![name]).await
    }

    /// Adds the next version to a locked agent, and makes it the current one.
    pub async fn add_agent_version(&mut self, new: NewAgentVersion<'_>) -> Result<(), DbError> {
        let now = Timestamp::now().0;
        let update = sql!(
            "UPDATE holdfast_agents
             SET template = $2, version = last_version + 1, last_version = last_version + 1, deleted = 0, updated_at = $3,
                first_version = CASE WHEN deleted = 0 THEN first_version ELSE last_version + 1 END,
                created_at = CASE WHEN deleted = 0 THEN created_at ELSE $3 END
             WHERE name = $1"
        );
        self.execute(update, params![new.name, new.template, now]).await?;
        let insert = sql!(
            "INSERT INTO holdfast_agent_versions
                (name, version, template, description, labels, created_at, created_by, definition, access_groups)
             SELECT name, version, template, $2, $3, updated_at, $4, $5, $6 FROM holdfast_agents WHERE name = $1"
        );
        // The description is stored as JSON, because it may hold a NUL.
        let description = serde_json::to_string(&new.description)?;
        let labels = serde_json::to_string(new.labels)?;
        let groups = serde_json::to_string(&new.access_groups)?;
        let values = params![new.name, &*description, &*labels, new.created_by.as_str(), new.definition, &*groups];
        self.execute(insert, values).await?;
        Ok(())
    }

    /// Makes this version the current one of its agent, which must be locked.
    pub async fn set_current_agent_version(&mut self, row: &AgentVersionRow) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_agents SET version = $2, template = $3, updated_at = $4 WHERE name = $1");
        self.execute(update, params![&*row.name, row.version, &*row.template, Timestamp::now().0]).await?;
        Ok(())
    }

    /// Marks the agent as deleted. Its row stays, so that no later agent of its name repeats a version's number.
    pub async fn delete_agent(&mut self, name: &str) -> Result<(), DbError> {
        let update = sql!("UPDATE holdfast_agents SET deleted = 1, updated_at = $2 WHERE name = $1");
        self.execute(update, params![name, Timestamp::now().0]).await?;
        Ok(())
    }

    /// Returns `None` if no skill with this digest has been uploaded.
    pub async fn skill_size(&mut self, digest: &str) -> Result<Option<SkillSize>, DbError> {
        let select = sql!(
            "SELECT count(*), CAST(COALESCE(sum(length(content)), 0) AS BIGINT) FROM holdfast_skill_files WHERE skill = $1"
        );
        let count = |row: &DbRow, column| row.get::<i64>(column).map(|count| count as usize);
        let read_row = |row: &DbRow| Ok(SkillSize { files: count(row, 0)?, bytes: count(row, 1)? });
        Ok(self.fetch_optional(select, params![digest], read_row).await?.filter(|size| size.files > 0))
    }

    /// Returns the contents of an uploaded skill's files, by their paths.
    pub async fn skill_files(&mut self, digest: &str) -> Result<BTreeMap<String, Vec<u8>>, DbError> {
        let select = sql!("SELECT path, content FROM holdfast_skill_files WHERE skill = $1");
        Ok(self.fetch_all(select, params![digest], |row| Ok((row.get(0)?, row.get(1)?))).await?.into_iter().collect())
    }

    /// Stores a skill's files. A transaction that stores several skills does so in the order of their digests.
    pub async fn add_skill_files(&mut self, digest: &str, files: &BTreeMap<String, Vec<u8>>) -> Result<(), DbError> {
        let rows: Vec<[SqlParam; 3]> = files
            .iter()
            .map(|(path, content)| [digest.into(), path.as_str().into(), content.as_slice().into()])
            .collect();
        self.insert_rows("holdfast_skill_files (skill, path, content)", &rows, "ON CONFLICT DO NOTHING").await
    }
}
