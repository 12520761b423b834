//! Shows an admin all users' executions, and none of their content.

use std::time::Duration;

use super::executions::{ExecutionQueries, ExecutionQuery, no_such_execution};
use crate::core::protocol::{
    Execution, ExecutionError, ExecutionId, Metadata, Owner, Page, PageRequest, RequestError, UserRole,
};

/// An error's own message may quote the conversation.
const HIDDEN_MESSAGE: &str = "only the execution's owner can read the cause";

impl ExecutionQueries {
    /// Lists the executions of all users, or of `user`, newest first.
    pub async fn list_for_admin(
        &self,
        caller: &Owner,
        user: Option<&str>,
        query: ExecutionQuery,
        paging: &PageRequest,
    ) -> Result<Page<Execution>, RequestError> {
        caller.require_admin("list all users' executions")?;
        if query.thread_id.is_some() {
            return Err(RequestError::invalid("thread_id cannot go with all=true; filter by user or status"));
        }
        if let Some(name) = user {
            Owner::named(name, UserRole::User).map_err(|why| RequestError::invalid(format!("user: {why}")))?;
        }
        let before = paging.numeric_cursor()?.unwrap_or(i64::MAX);
        let limit = paging.limit()?;
        let rows = self.db.read().await?.conn().executions_of_all_users(user, query.status, before, limit + 1).await?;
        paging.page(rows.into_iter().map(|row| (row.key, without_content(row.execution, &row.owner))))
    }

    /// Waits up to `wait` for any user's execution that the admin has cancelled, and returns it as it then is.
    pub async fn get_for_admin(
        &self,
        caller: &Owner,
        id: ExecutionId,
        wait: Duration,
    ) -> Result<Execution, RequestError> {
        caller.require_admin("see another user's execution")?;
        let owner = self.db.read().await?.conn().execution_owner(id).await?.ok_or_else(|| no_such_execution(id))?;
        Ok(without_content(self.get_with_early_cancel(&owner, id, wait).await?, owner.as_str()))
    }
}

/// Every field is named, so that whoever adds one must decide whether an admin sees it.
fn without_content(execution: Execution, owner: &str) -> Execution {
    Execution {
        id: execution.id,
        thread_id: execution.thread_id,
        agent: execution.agent,
        agent_version: execution.agent_version,
        status: execution.status,
        output: None,
        structured_output: None,
        interrupts: Vec::new(),
        error: execution.error.map(|error| ExecutionError {
            code: error.code,
            message: HIDDEN_MESSAGE.into(),
            retryable: error.retryable,
        }),
        usage: execution.usage,
        checkpoint_id: execution.checkpoint_id,
        metadata: Metadata::new(),
        created_at: execution.created_at,
        updated_at: execution.updated_at,
        state: None,
        user: (!owner.is_empty()).then(|| owner.to_owned()),
        cancelled_by_admin: execution.cancelled_by_admin,
    }
}
