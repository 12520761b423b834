//! A call's change to one file in a store mount, and what happens to that change in a conflict.

use crate::core::protocol::{Metadata, StoreEtag};
use crate::db::{DbConnection, DbError, ExpectedStoreItem, StoreExpiry};
use crate::sandbox::AgentPath;

/// A conditional write or deletion of one item of the store.
#[derive(Clone, Debug)]
pub struct StoreWrite {
    pub(super) at: AgentPath,
    pub(super) namespace: Vec<String>,
    pub(super) key: String,
    /// `None` deletes the item.
    pub(super) value: Option<Metadata>,
    /// The version that the item must have. `None` means that the item must not exist.
    pub(super) expected: Option<StoreEtag>,
    /// Whether the write only adds to the end of the old content, and so loses nothing.
    pub only_appends: bool,
}

/// When someone else made the change that a write conflicts with.
#[derive(Clone, Copy)]
pub enum StoreConflict {
    DuringTheCall,
    /// Before the call, but after the agent last saw the file.
    Unseen,
}

impl StoreWrite {
    /// Returns the file's agent path.
    pub fn path(&self) -> String {
        format!("{}{}", self.at, self.key)
    }

    /// Returns the version that the write creates, or `None` for a deletion.
    pub fn version(&self) -> Option<StoreEtag> {
        self.value.as_ref().map(StoreEtag::of)
    }

    pub fn is_deletion(&self) -> bool {
        self.value.is_none()
    }

    /// Returns the item's new value, or `None` for a deletion.
    pub fn value(&self) -> Option<&Metadata> {
        self.value.as_ref()
    }

    /// Performs the write for the user `writer`. Returns false if someone else has changed the item.
    pub async fn apply(&self, conn: &mut DbConnection<'_>, writer: &str) -> Result<bool, DbError> {
        let namespace = &self.namespace;
        let key = &self.key;
        let expect = self.expected.as_ref().map_or(ExpectedStoreItem::Absent, ExpectedStoreItem::Etag);
        let written = match &self.value {
            Some(value) => conn.put_store_item(writer, namespace, key, value, StoreExpiry::Keep, expect).await?,
            None => conn.delete_store_item(namespace, key, expect).await?,
        };
        // Two threads that made the same change have no conflict.
        Ok(written
            || conn.store_item(namespace, key).await?.map(|(_, etag)| etag) == self.value.as_ref().map(StoreEtag::of))
    }

    /// Resolves a conflict. Returns the write that saves this version under a new name beside the other version, and a
    /// note for the model. A deletion is dropped instead.
    pub fn set_aside(self, conflict: StoreConflict) -> (Option<Self>, String) {
        let path = self.path();
        let cause = match conflict {
            StoreConflict::DuringTheCall => format!("Another thread changed {path} during this call"),
            StoreConflict::Unseen => format!("Someone else has changed {path} since you last saw it"),
        };
        let advice = match conflict {
            StoreConflict::DuringTheCall => "",
            StoreConflict::Unseen => " Read it with read_file first.",
        };
        if self.value.is_none() {
            return (None, format!("{cause}, so it was not deleted.{advice}"));
        }
        let (folder, name) = self.key.rsplit_once('/').unwrap_or_default();
        let key = format!("{folder}/{}.conflict-{:08x}", &name[..name.floor_char_boundary(200)], fastrand::u32(..));
        let note = format!(
            "{cause}, and that version stands.{advice} Yours is at {}{key}: merge it in, then delete it.",
            self.at
        );
        (Some(Self { key, expected: None, ..self }), note)
    }
}
