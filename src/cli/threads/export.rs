//! Gathers a thread over the HTTP API for an [export](crate::export).

use crate::cli::CliResult;
use crate::cli::client::{ApiClient, json_str, url_encode};
use crate::core::protocol::ThreadId;
use crate::export::{ExportTarget, ThreadExport, spool_archive};
use crate::task::run_blocking;

/// Exports a thread. The messages and the files come from the same checkpoint, even while the thread runs.
pub async fn export_over_api(api: &ApiClient, id: &ThreadId, target: ExportTarget) -> CliResult {
    let thread = api.get(&format!("/threads/{id}")).await?;
    let last_checkpoint = api.get_all_pages(&format!("/threads/{id}/checkpoints")).await?.pop().unwrap_or_default();
    let checkpoint_query = format!("checkpoint={}", url_encode(json_str(&last_checkpoint["id"])));
    let messages = api.get_all_pages(&format!("/threads/{id}/messages?{checkpoint_query}")).await?;
    let workspace = match api.download(&format!("/threads/{id}/archive?{checkpoint_query}")).await {
        Ok(response) => Some(spool_archive(response.body).await?),
        // A workspace without checkpoints is not the thread's own, and is not exported.
        Err(problem) if problem.code == "invalid_request" => None,
        Err(problem) => return Err(problem.into()),
    };
    let id = id.clone();
    run_blocking(move || ThreadExport { thread, messages, workspace }.write(&id, target)).await
}
