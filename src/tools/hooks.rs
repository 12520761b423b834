//! Middleware around a call. A result that a hook has not finished with is never shown.

use tokio_util::sync::CancellationToken;

use super::tool::{Output, Result};
use crate::core::protocol::{Block, ToolErrorCode, text_of};
use crate::extension::{Hooks, ToolOutput, ToolRequest};
use crate::sandbox::SandboxError;

pub(super) async fn before(hooks: Hooks<'_>, call: &ToolRequest, cancel: &CancellationToken) -> Result<()> {
    // The door answers for a call that is cancelled before it starts.
    let verdict = cancel.run_until_cancelled(hooks.before_tool(call)).await.unwrap_or(Ok(()));
    verdict.map_err(|why| SandboxError::new(ToolErrorCode::PolicyDenied, why))
}

pub(super) async fn after(
    hooks: Hooks<'_>,
    call: &ToolRequest,
    mut output: Output,
    cancel: &CancellationToken,
) -> Output {
    let text = text_of(&output.content);
    let mut seen = ToolOutput { text: text.clone(), is_error: output.error.is_some() };
    // Hooks that need not wait also see the result of a call that was cancelled.
    let verdict = tokio::select! {
        biased;
        verdict = hooks.after_tool(call, &mut seen) => {
            verdict.map_err(|why| SandboxError::new(ToolErrorCode::ToolFailed, why))
        }
        () = cancel.cancelled() => {
            Err(SandboxError::new(ToolErrorCode::Cancelled, "The call ran, but was cancelled before it gave its result."))
        }
    };
    if let Err(error) = verdict {
        return Output { touched: output.touched, ..error.into() };
    }
    if seen.text != text {
        output.content.retain(|block| !matches!(block, Block::Text(_)));
        output.content.insert(0, Block::Text(seen.text));
    }
    output.error = seen.is_error.then(|| output.error.unwrap_or(ToolErrorCode::ToolFailed.into()));
    output
}
