//! Gathers a thread over the API for an [export](crate::export).

use crate::cli::Outcome;
use crate::cli::client::{Api, escaped, text};
use crate::core::protocol::ThreadId;
use crate::export::{Export, Target, spool};
use crate::runtime::blocking;

/// The messages and the files are those of one checkpoint, even while the thread runs.
pub async fn export(api: &Api, id: &ThreadId, target: Target) -> Outcome {
    let thread = api.get(&format!("/threads/{id}")).await?;
    let last = api.all(&format!("/threads/{id}/checkpoints")).await?.pop().unwrap_or_default();
    let at = format!("checkpoint={}", escaped(text(&last["id"])));
    let messages = api.all(&format!("/threads/{id}/messages?{at}")).await?;
    let workspace = match api.download(&format!("/threads/{id}/archive?{at}")).await {
        Ok(answer) => Some(spool(answer.body).await?),
        // It has no checkpoints, so it is not the thread's own.
        Err(refusal) if refusal.code == "invalid_request" => None,
        Err(refusal) => return Err(refusal.into()),
    };
    let id = id.clone();
    blocking(move || Export { thread, messages, workspace }.write(&id, target)).await
}
