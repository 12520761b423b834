//! Gathers a thread from the engine of this process, for an export.

use serde_json::json;

use super::{ExportTarget, ThreadExport, spool_archive};
use crate::core::protocol::{ErrorCode, Owner, PageRequest, ThreadId};
use crate::engine::Engine;
use crate::engine::queries::MessageRange;
use crate::task::run_blocking;

/// Exports a thread as it was at its last checkpoint. The error is a message for the operator.
pub async fn export_thread(engine: &Engine, owner: &Owner, id: &ThreadId, target: ExportTarget) -> Result<(), String> {
    let thread = engine.threads().get(owner, id).await.map_err(|error| error.detail)?;
    let checkpoint = engine.threads().last_checkpoint(owner, id).await.map_err(|error| error.detail)?;
    let range = MessageRange { from: None, at: Some(&checkpoint) };
    let mut messages = Vec::new();
    let mut paging = PageRequest::default();
    loop {
        let page = engine.conversations().messages(owner, id, range, &paging).await.map_err(|error| error.detail)?;
        messages.extend(page.items.iter().map(|message| json!(message)));
        paging.cursor = page.next;
        if paging.cursor.is_none() {
            break;
        }
    }
    let workspace = match engine.files().archive(owner, id, "/workspace", Some(&checkpoint)).await {
        Ok(archive) => Some(spool_archive(archive.bytes).await?),
        // A workspace without checkpoints is not the thread's own.
        Err(error) if error.code == ErrorCode::InvalidRequest => None,
        Err(error) => return Err(error.detail),
    };
    let id = id.clone();
    run_blocking(move || ThreadExport { thread: json!(thread), messages, workspace }.write(&id, target)).await
}
