//! Runs the middleware's hooks around a call. A result is never shown unless every hook has finished with it.

use std::sync::Arc;

use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::handler::{Result, ToolCallOutput};
use super::result_limit;
use crate::core::protocol::{ToolErrorCode, TurnBlock, join_text_blocks};
use crate::extension::{DynMiddleware, MiddlewareChain, Scope, ToolDecision, ToolOutput, ToolRequest};
use crate::sandbox::SandboxError;

/// How much of a hook's reason for asking a person is shown.
const MAX_REASON_BYTES: usize = 2_000;

/// The middleware around the tools of one agent, with the execution that it acts in.
#[derive(Clone, Default)]
pub struct ToolMiddleware {
    pub(crate) hooks: Vec<Arc<dyn DynMiddleware>>,
    pub scope: Scope,
    pub cancel: CancellationToken,
}

/// What the `before_approval` hooks want for a call that none of them has denied.
#[derive(Default)]
pub(super) struct HookApproval {
    /// Whether a hook allows the call, and no hook asks.
    pub is_allowed: bool,
    /// Set if a hook asks, and says why.
    pub reason_to_ask: Option<String>,
}

impl ToolMiddleware {
    pub(super) fn chain(&self) -> Option<MiddlewareChain<'_>> {
        MiddlewareChain::if_any(&self.hooks)
    }

    /// Runs the `before_approval` hooks on arguments that have passed the tool's schema. Fails if a hook denies the call.
    pub(super) async fn judge(&self, call_id: &str, name: &str, args: &Value) -> Result<HookApproval> {
        let Some(hooks) = self.chain() else { return Ok(HookApproval::default()) };
        let args = args.as_object().cloned().unwrap_or_default();
        let call = ToolRequest { scope: self.scope.clone(), id: call_id.into(), name: name.into(), args };
        let decision = self.cancel.run_until_cancelled(hooks.before_approval(&call)).await;
        match decision.filter(|_| !self.cancel.is_cancelled()) {
            None => Err(SandboxError::new(ToolErrorCode::Cancelled, "The call was cancelled before it started.")),
            Some(ToolDecision::Abstain) => Ok(HookApproval::default()),
            Some(ToolDecision::Allow) => Ok(HookApproval { is_allowed: true, reason_to_ask: None }),
            Some(ToolDecision::Ask(reason)) => {
                let reason = result_limit::shorten(or_if_blank(&reason, "A hook asks for approval."), MAX_REASON_BYTES);
                Ok(HookApproval { is_allowed: false, reason_to_ask: Some(reason.into_owned()) })
            }
            Some(ToolDecision::Deny(reason)) => {
                Err(SandboxError::new(ToolErrorCode::PolicyDenied, or_if_blank(&reason, "A hook denied this call.")))
            }
        }
    }
}

fn or_if_blank<'a>(text: &'a str, otherwise: &'a str) -> &'a str {
    if text.trim().is_empty() { otherwise } else { text.trim() }
}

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
