//! Making, listing, labelling and deleting threads.

use serde::Deserialize;
use utoipa::ToSchema;

use super::{Paging, Runtime, input};
use crate::core::protocol::{Error, ErrorCode, Metadata, Owner, Page, Thread, ThreadId, Timestamp};
use crate::db::ThreadRow;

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

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ThreadPatch {
    /// Each key replaces the thread's of that name, and null removes it. Other keys stay.
    #[schema(value_type = Object)]
    pub metadata: Metadata,
}

pub(super) fn taken(id: &ThreadId) -> Error {
    Error::new(ErrorCode::ThreadExists, format!("there is a thread {id} already"))
}

pub(super) fn missing(id: &ThreadId) -> Error {
    Error::not_found(format!("there is no thread {id}"))
}

impl Runtime {
    pub(super) async fn thread_row(&self, owner: &Owner, id: &ThreadId) -> Result<ThreadRow, Error> {
        let row = self.node.db.read().await?.conn().thread(owner, id).await?.ok_or_else(|| missing(id))?;
        Ok(self.confine(owner, row))
    }

    pub async fn thread(&self, owner: &Owner, id: &ThreadId) -> Result<Thread, Error> {
        Ok(self.thread_row(owner, id).await?.thread)
    }

    /// Newest first.
    pub async fn threads(&self, owner: &Owner, paging: &Paging) -> Result<Page<Thread>, Error> {
        let before = paging.number()?.unwrap_or(i64::MAX);
        let limit = paging.limit()?;
        let rows = self.node.db.read().await?.conn().threads(owner, before, limit + 1).await?;
        paging.page(rows.into_iter().map(|row| (row.key.0, row.thread)))
    }

    pub async fn create_thread(&self, owner: &Owner, new: NewThread) -> Result<Thread, Error> {
        let id = new.id.unwrap_or_else(ThreadId::random);
        let metadata = new.metadata.unwrap_or_default();
        input::check_size("metadata", &metadata)?;
        new.agent.as_deref().map(|name| self.served(name)).transpose()?;
        let mut transaction = self.node.db.begin().await?;
        let made = transaction.conn().create_thread(owner, &id, new.agent.as_deref(), &metadata).await?;
        let made = made.ok_or_else(|| taken(&id))?;
        transaction.commit().await?;
        Ok(made.thread)
    }

    pub async fn patch_thread(&self, owner: &Owner, id: &ThreadId, patch: ThreadPatch) -> Result<Thread, Error> {
        input::check_size("metadata", &patch.metadata)?;
        let mut transaction = self.node.db.begin().await?;
        let mut row = transaction.conn().lock_thread(owner, id).await?.ok_or_else(|| missing(id))?;
        let thread = &mut row.thread;
        for (name, value) in patch.metadata {
            if value.is_null() {
                thread.metadata.shift_remove(&name);
            } else {
                thread.metadata.insert(name, value);
            }
        }
        input::check_size("metadata", &thread.metadata)?;
        thread.updated_at = Timestamp::now();
        transaction.conn().update_thread(&row).await?;
        transaction.commit().await?;
        Ok(row.thread)
    }

    /// Stops whatever runs on it, and removes its data, its schedules and its own files. A host folder stays.
    pub async fn delete_thread(&self, owner: Owner, id: ThreadId) -> Result<(), Error> {
        self.detached(|this| async move {
            let mut transaction = this.node.db.begin().await?;
            let thread = transaction.conn().lock_thread(&owner, &id).await?.ok_or_else(|| missing(&id))?;
            transaction.conn().delete_thread(&thread).await?;
            transaction.conn().delete_schedules_of(&owner, &id).await?;
            transaction.commit().await?;
            Ok(this.node.forget(thread.key, thread.folder).await?)
        })
        .await
    }
}
