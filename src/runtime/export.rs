//! Gathers a thread for an [export](crate::export).

use serde_json::json;

use super::{Found, Paging, Runtime, blocking};
use crate::core::protocol::{ErrorCode, Owner, ThreadId};
use crate::export::{self, Export, Target};

impl Runtime {
    /// The error is for the operator.
    pub async fn export(&self, owner: &Owner, id: &ThreadId, target: Target) -> Result<(), String> {
        let row = self.thread_row(owner, id).await.map_err(|error| error.detail)?;
        let last = async { self.node.db.read().await?.conn().last_landmark(row.key, row.head).await };
        let checkpoint = last.await.map_err(|error| error.to_string())?.checkpoint_id();
        let mut messages = Vec::new();
        let mut paging = Paging::default();
        loop {
            let page =
                self.messages(owner, id, (None, Some(&checkpoint)), &paging).await.map_err(|error| error.detail)?;
            messages.extend(page.items.iter().map(|message| json!(message)));
            paging.cursor = page.next;
            if paging.cursor.is_none() {
                break;
            }
        }
        let workspace = match self.archive(owner, id, ("/workspace", Some(&checkpoint))).await {
            Ok(Found::File { content, .. }) => Some(export::spool(content).await?),
            Err(error) if error.code != ErrorCode::InvalidRequest => return Err(error.detail),
            // It has no checkpoints, so it is not the thread's own.
            _ => None,
        };
        let id = id.clone();
        blocking(move || Export { thread: json!(row.thread), messages, workspace }.write(&id, target)).await
    }
}
