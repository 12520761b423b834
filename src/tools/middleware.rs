//! Runs the middleware's hooks around a call. A result is never shown unless every hook has finished with it.

use tokio_util::sync::CancellationToken;

use super::handler::{Result, ToolCallOutput};
use crate::core::protocol::{ToolErrorCode, TurnBlock, join_text_blocks};
use crate::extension::{MiddlewareChain, ToolOutput, ToolRequest};
use crate::sandbox::SandboxError;

/// Runs the `before_tool` hooks, and fails if one of them denies the call.
pub(super) async fn before_call(
    hooks: MiddlewareChain<'_>,
    call: &ToolRequest,
    cancel: &CancellationToken,
) -> Result<()> {
    // If the call is cancelled here, the executor reports that before it starts the tool.
    let outcome = cancel.run_until_cancelled(hooks.before_tool(call)).await.unwrap_or(Ok(()));
    outcome.map_err(|reason| SandboxError::new(ToolErrorCode::PolicyDenied, reason))
}

/// Runs the `after_tool` hooks, which may change or withhold the result.
pub(super) async fn after_call(
    hooks: MiddlewareChain<'_>,
    call: &ToolRequest,
    mut output: ToolCallOutput,
    cancel: &CancellationToken,
) -> ToolCallOutput {
    let text = join_text_blocks(&output.content);
    let mut hook_output = ToolOutput { text: text.clone(), is_error: output.error.is_some() };
    // The hooks are polled first, so hooks that do not wait also see the result of a cancelled call.
    let outcome = tokio::select! {
        biased;
        outcome = hooks.after_tool(call, &mut hook_output) => {
            outcome.map_err(|reason| SandboxError::new(ToolErrorCode::ToolFailed, reason))
        }
        () = cancel.cancelled() => {
            Err(SandboxError::new(ToolErrorCode::Cancelled, "The call ran, but was cancelled before it gave its result."))
        }
    };
    if let Err(error) = outcome {
        return ToolCallOutput { touched: output.touched, ..error.into() };
    }
    if hook_output.text != text {
        output.content.retain(|block| !matches!(block, TurnBlock::Text(_)));
        output.content.insert(0, TurnBlock::Text(hook_output.text));
    }
    if !hook_output.is_error {
        output.error = None;
    } else if output.error.is_none() {
        output.error = Some(ToolErrorCode::ToolFailed.into());
    }
    output
}
