//! Finds and lists a user's threads. Its checkpoints and its search are in files of their own.

use std::sync::Arc;

use super::ThreadPosition;
use crate::core::protocol::{
    DetailedThreadStatus, JournalPosition, Owner, Page, PageRequest, RequestError, Thread, ThreadId,
};
use crate::db::{Db, ThreadRow};
use crate::engine::AgentDirectory;
use crate::engine::authorization::reauthorize_thread;

pub(in crate::engine) fn no_such_thread(id: &ThreadId) -> RequestError {
    RequestError::not_found(format!("there is no thread {id}"))
}

/// Reads threads and their checkpoints.
#[derive(Clone)]
pub struct ThreadQueries {
    pub(super) db: Arc<Db>,
    pub(super) agents: Arc<AgentDirectory>,
}

impl ThreadQueries {
    pub async fn get(&self, owner: &Owner, id: &ThreadId) -> Result<Thread, RequestError> {
        Ok(self.row(owner, id).await?.thread)
    }

    /// Returns the thread with its status, which also tells whether its last execution failed.
    pub async fn get_with_detailed_status(
        &self,
        owner: &Owner,
        id: &ThreadId,
    ) -> Result<(Thread, DetailedThreadStatus), RequestError> {
        let row = self.row(owner, id).await?;
        let status = self.db.read().await?.conn().thread_status(row.key).await?;
        Ok((row.thread, status.ok_or_else(|| no_such_thread(id))?))
    }

    /// Lists the newest thread first.
    pub async fn list(&self, owner: &Owner, paging: &PageRequest) -> Result<Page<Thread>, RequestError> {
        let before = paging.numeric_cursor()?.unwrap_or(i64::MAX);
        let limit = paging.limit()?;
        let rows = self.db.read().await?.conn().threads(owner, before, limit + 1).await?;
        paging.page(rows.into_iter().map(|row| (row.key.0, row.thread)))
    }

    /// Returns the position of the thread's last entry, or `None` if there is no such thread.
    pub async fn head(&self, owner: &Owner, id: &ThreadId) -> Result<Option<ThreadPosition>, RequestError> {
        Ok(self.find_row(owner, id).await?.as_ref().map(ThreadPosition::head_of))
    }

    /// Returns the position of a checkpoint, or of the thread's last entry if no checkpoint is named.
    pub async fn locate(
        &self,
        owner: &Owner,
        id: &ThreadId,
        checkpoint: Option<&str>,
    ) -> Result<ThreadPosition, RequestError> {
        Ok(ThreadPosition::head_of(&self.row_at(owner, id, checkpoint).await?))
    }

    /// Returns the row with its context as it is stored, which the user may no longer be allowed to use.
    pub(in crate::engine) async fn find_row(
        &self,
        owner: &Owner,
        id: &ThreadId,
    ) -> Result<Option<ThreadRow>, RequestError> {
        Ok(self.db.read().await?.conn().thread(owner, id).await?)
    }

    pub(in crate::engine) async fn row(&self, owner: &Owner, id: &ThreadId) -> Result<ThreadRow, RequestError> {
        let row = self.find_row(owner, id).await?.ok_or_else(|| no_such_thread(id))?;
        // The files API chooses the agent in the same way: a thread that has no agent gets the one that a start would get.
        let agent = self.agents.for_user(owner).of_thread(row.thread.agent.as_deref()).await?;
        Ok(reauthorize_thread(owner, agent.as_ref().map(|agent| &*agent.definition), row))
    }

    /// Returns the thread's row, with its `head` moved back to the checkpoint if one is named.
    pub(in crate::engine) async fn row_at(
        &self,
        owner: &Owner,
        id: &ThreadId,
        checkpoint: Option<&str>,
    ) -> Result<ThreadRow, RequestError> {
        let row = self.row(owner, id).await?;
        let Some(checkpoint) = checkpoint else { return Ok(row) };
        match JournalPosition::from_checkpoint_id(checkpoint).filter(|position| *position <= row.head) {
            Some(head) if self.db.read().await?.conn().last_checkpoint(row.key, head).await? == head => {
                Ok(ThreadRow { head, ..row })
            }
            _ => Err(RequestError::not_found(format!("thread {id} has no checkpoint `{checkpoint:.64}`"))),
        }
    }

    /// Returns the thread's row, with its `head` moved back to a position that an earlier query gave.
    pub(in crate::engine) async fn row_at_position(
        &self,
        owner: &Owner,
        id: &ThreadId,
        at: ThreadPosition,
    ) -> Result<ThreadRow, RequestError> {
        let row = self.row(owner, id).await?;
        if at.thread != Some(row.key) {
            return Err(no_such_thread(id));
        }
        Ok(ThreadRow { head: at.position(), ..row })
    }
}
