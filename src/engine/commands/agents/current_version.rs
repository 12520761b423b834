//! The commands that change which version of a stored agent is the current one, without making a version.

use crate::core::protocol::{ErrorCode, Owner, RequestError};
use crate::db::{AgentVersionRow, DbConnection, DbError};
use crate::engine::commands::context::refuse;
use crate::engine::commands::{Command, CommandContext, StorePrecondition};

/// Deletes a stored agent. The executions that have been requested go on with their versions.
pub struct DeleteAgent {
    pub owner: Owner,
    pub name: String,
    /// An agent's etag is the number of its current version.
    pub precondition: StorePrecondition,
}

impl Command for DeleteAgent {
    type Output = ();

    async fn execute(self, context: &CommandContext) -> Result<(), RequestError> {
        let Self { owner, name, precondition } = self;
        owner.require_service_or_admin("delete an agent")?;
        // A stored agent can be deleted even if a configured agent has taken its name since.
        let found = context.agents.require_stored(&name, None).await;
        if found.as_ref().is_err_and(|error| error.code == ErrorCode::UnknownAgent) {
            refuse_configured_name(context, &name)?;
        }
        found?;
        let mut transaction = context.db.begin().await?;
        let current = lock_current_version(&mut transaction.conn(), &name).await?;
        if let Err(error) = check_precondition(&precondition, &name, current.as_ref()) {
            return refuse(transaction, error).await;
        }
        transaction.conn().delete_agent(&name).await?;
        Ok(transaction.commit().await?)
    }
}

/// Makes an earlier or later version of a stored agent its current one.
pub struct SetAgentVersion {
    pub owner: Owner,
    pub name: String,
    pub version: i64,
}

impl Command for SetAgentVersion {
    type Output = ();

    async fn execute(self, context: &CommandContext) -> Result<(), RequestError> {
        let Self { owner, name, version } = self;
        owner.require_service_or_admin("change an agent")?;
        refuse_configured_name(context, &name)?;
        // A version that no longer fits its template must not replace one that works.
        context.agents.serve_stored(&name, Some(version)).await?;
        let mut transaction = context.db.begin().await?;
        let mut conn = transaction.conn();
        conn.lock_agent(&name).await?;
        let Some(row) = conn.agent_version(&name, Some(version)).await?.filter(|row| !row.is_deleted) else {
            return refuse(transaction, context.agents.for_user(&owner).unknown_agent(&name)).await;
        };
        conn.set_current_agent_version(&row).await?;
        Ok(transaction.commit().await?)
    }
}

pub(super) fn refuse_configured_name(context: &CommandContext, name: &str) -> Result<(), RequestError> {
    if context.agents.configured(name).is_none() {
        return Ok(());
    }
    let detail = format!(
        "`{name}` is an agent that the operator serves, which the API cannot change; make one of another name that uses it"
    );
    Err(RequestError::new(ErrorCode::AgentExists, detail))
}

/// Locks the agent, and returns its current version unless it is deleted or has never existed.
pub(super) async fn lock_current_version(
    conn: &mut DbConnection<'_>,
    name: &str,
) -> Result<Option<AgentVersionRow>, DbError> {
    conn.lock_agent(name).await?;
    Ok(conn.agent_version(name, None).await?.filter(|row| !row.is_deleted))
}

pub(super) fn check_precondition(
    precondition: &StorePrecondition,
    name: &str,
    current: Option<&AgentVersionRow>,
) -> Result<(), RequestError> {
    let holds = match precondition {
        StorePrecondition::None => true,
        StorePrecondition::Absent => current.is_none(),
        StorePrecondition::Present => current.is_some(),
        StorePrecondition::OneOf(etags) => {
            current.is_some_and(|row| etags.iter().any(|etag| etag.0 == row.version.to_string()))
        }
    };
    if holds {
        return Ok(());
    }
    let state = current.map_or_else(|| "does not exist".into(), |row| format!("is at version {}", row.version));
    Err(RequestError::new(ErrorCode::PreconditionFailed, format!("the agent `{name}` {state}, so nothing was changed")))
}
