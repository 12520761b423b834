//! Makes, labels and deletes threads.

use serde::Deserialize;
use utoipa::ToSchema;

use super::{Command, CommandContext};
use crate::core::protocol::{ErrorCode, Metadata, Owner, RequestError, Thread, ThreadId, Timestamp, check_metadata};
use crate::engine::queries::no_such_thread;
use crate::engine::user_quota::json_bytes;

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewThread {
    /// Without one, an id is made up.
    #[serde(alias = "thread_id")]
    pub id: Option<ThreadId>,
    pub agent: Option<String>,
    #[schema(value_type = Option<Object>)]
    pub metadata: Option<Metadata>,
}

pub(super) fn thread_exists(id: &ThreadId) -> RequestError {
    RequestError::new(ErrorCode::ThreadExists, format!("there is a thread {id} already"))
}

/// Makes an empty thread.
pub struct CreateThread {
    pub owner: Owner,
    pub thread: NewThread,
}

impl Command for CreateThread {
    type Output = Thread;

    async fn execute(self, context: &CommandContext) -> Result<Thread, RequestError> {
        let NewThread { id, agent, metadata } = self.thread;
        let id = id.unwrap_or_else(ThreadId::random);
        let metadata = metadata.unwrap_or_default();
        check_metadata("metadata", &metadata)?;
        if let Some(name) = &agent {
            context.agents.for_user(&self.owner).choose(Some(name), None).await?;
        }
        let _reservation = context.user_quota.admit(self.owner.as_str(), json_bytes(&metadata)).await?;
        let mut transaction = context.db.begin().await?;
        let created = transaction.conn().create_thread(&self.owner, &id, agent.as_deref(), &metadata).await?;
        let created = created.ok_or_else(|| thread_exists(&id))?;
        transaction.commit().await?;
        Ok(created.thread)
    }
}

/// Changes a thread's metadata.
pub struct PatchThread {
    pub owner: Owner,
    pub thread_id: ThreadId,
    /// Each key replaces the thread's key of that name, and null removes it. Other keys stay.
    pub metadata: Metadata,
}

impl Command for PatchThread {
    type Output = Thread;

    async fn execute(self, context: &CommandContext) -> Result<Thread, RequestError> {
        let Self { owner, thread_id, metadata } = self;
        check_metadata("metadata", &metadata)?;
        let _reservation = if metadata.values().all(serde_json::Value::is_null) {
            None
        } else {
            Some(context.user_quota.admit(owner.as_str(), json_bytes(&metadata)).await?)
        };
        let mut transaction = context.db.begin().await?;
        let row = transaction.conn().lock_thread(&owner, &thread_id).await?;
        let mut row = row.ok_or_else(|| no_such_thread(&thread_id))?;
        for (name, value) in metadata {
            if value.is_null() {
                row.thread.metadata.shift_remove(&name);
            } else {
                row.thread.metadata.insert(name, value);
            }
        }
        check_metadata("metadata", &row.thread.metadata)?;
        row.thread.updated_at = Timestamp::now();
        transaction.conn().update_thread(&row).await?;
        transaction.commit().await?;
        Ok(row.thread)
    }
}

/// Stops whatever runs on a thread, and removes its data, its schedules and its own files. A host folder stays.
pub struct DeleteThread {
    pub owner: Owner,
    pub thread_id: ThreadId,
}

impl Command for DeleteThread {
    type Output = ();

    async fn execute(self, context: &CommandContext) -> Result<(), RequestError> {
        let Self { owner, thread_id } = self;
        let mut transaction = context.db.begin().await?;
        let mut conn = transaction.conn();
        let thread = conn.lock_thread(&owner, &thread_id).await?.ok_or_else(|| no_such_thread(&thread_id))?;
        conn.delete_thread(thread.key).await?;
        conn.delete_thread_schedules(&owner, &thread_id).await?;
        transaction.commit().await?;
        context.remover.remove(thread.key, thread.folder).await;
        Ok(())
    }
}
