//! A tool that one of the application's workers runs. The executor checks a call as it does any other, and the driver
//! then queues it. This file also turns the way in which such a call ended into its result.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::file_access::DeclaredFileAccess;
use super::handler::{ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, WorkerRequest};
use super::input_block::stored_block;
use super::registered_tool::{RegisteredTool, ToolAttributes};
use crate::agent::ToolDefinition;
use crate::core::protocol::{
    InputBlock, ToolArgs, ToolError, ToolErrorCode, ToolSpec, TurnBlock, WorkerAnswer, WorkerCallOutcome,
};
use crate::sandbox::{Sandbox, SandboxError};
use crate::task::run_blocking;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
/// The most images and PDFs that one result shows.
const MAX_ATTACHMENTS: usize = 8;
/// An object with any other key is the application's data, even if its `type` is that of a content part.
const PART_KEYS: [&str; 10] =
    ["type", "text", "data", "base64", "media_type", "mime_type", "image_url", "source_type", "filename", "id"];
const MAY_HAVE_TAKEN_EFFECT: &str = "It may have taken effect; check before you repeat it.";

struct WorkerTool(Arc<ToolDefinition>);

/// `attributes` are those that any declared tool has.
pub(super) fn build(definition: &Arc<ToolDefinition>, attributes: ToolAttributes) -> Arc<RegisteredTool> {
    let attributes = ToolAttributes { action: Some("worker".into()), runs_on_worker: true, ..attributes };
    RegisteredTool::new(WorkerTool(Arc::clone(definition)), attributes)
}

impl ToolHandler for WorkerTool {
    fn spec(&self) -> ToolSpec {
        self.0.spec.clone()
    }

    fn effect_scope(&self) -> ToolEffectScope {
        if self.0.idempotent { ToolEffectScope::Idempotent } else { ToolEffectScope::External }
    }

    fn file_access(&self, _args: &ToolArgs, _sandbox: &Sandbox) -> DeclaredFileAccess {
        DeclaredFileAccess::NoChange
    }

    fn worker_request(&self, args: Value) -> Option<WorkerRequest> {
        let Value::Object(args) = args else { return None };
        Some(WorkerRequest { args, timeout: self.0.timeout.unwrap_or(DEFAULT_TIMEOUT), idempotent: self.0.idempotent })
    }

    /// The text is the result for a caller that cannot queue the request.
    fn run(&self, args: Value, _context: ToolCallContext) -> ToolFuture<'_> {
        let message = format!("{} is run by an application's worker, which needs a server.", self.0.spec.name);
        let unqueued = SandboxError::new(ToolErrorCode::Unavailable, message).into();
        Box::pin(async move { Ok(ToolCallOutput { worker_request: self.worker_request(args), ..unqueued }) })
    }
}

/// Returns the result of a call that has ended, before the middleware and the limit on its size.
pub async fn worker_output(outcome: WorkerCallOutcome) -> ToolCallOutput {
    let failed = |code, retryable, text: String| ToolCallOutput {
        error: Some(ToolError { code, retryable }),
        ..ToolCallOutput::text(text)
    };
    match outcome {
        WorkerCallOutcome::Answered(WorkerAnswer::Content(content)) => content_output(content).await,
        WorkerCallOutcome::Answered(WorkerAnswer::Error(text)) => {
            failed(ToolErrorCode::ToolFailed, false, unless_blank(text, "The call failed, and gave no reason."))
        }
        WorkerCallOutcome::WorkerLost {} => {
            let text = "The worker stopped answering while it had this call, so it may have done all, part or none of \
                        its work. Check what it did before you repeat it.";
            failed(ToolErrorCode::OutcomeUnknown, false, text.into())
        }
        WorkerCallOutcome::TimedOut { timeout_ms, may_have_begun } => {
            let seconds = timeout_ms as f64 / 1000.0;
            let text = if may_have_begun {
                format!("A worker began this call, but gave no result within {seconds} s. {MAY_HAVE_TAKEN_EFFECT}")
            } else {
                format!("No worker claimed this call within {seconds} s, so it did not run.")
            };
            failed(ToolErrorCode::Timeout, !may_have_begun, text)
        }
        WorkerCallOutcome::Withdrawn { .. } => failed(ToolErrorCode::Cancelled, false, withdrawal_text(&outcome)),
    }
}

/// Says how far a call had got when its execution ended. An answer is not shown, since no middleware has seen it.
pub fn withdrawal_text(outcome: &WorkerCallOutcome) -> String {
    match outcome {
        WorkerCallOutcome::Answered(_) => {
            format!(
                "A worker ran this call, but the execution ended before its result was read. {MAY_HAVE_TAKEN_EFFECT}"
            )
        }
        WorkerCallOutcome::Withdrawn { may_have_begun: false }
        | WorkerCallOutcome::TimedOut { may_have_begun: false, .. } => {
            "The execution ended before a worker claimed this call, so it did not run.".into()
        }
        _ => format!("The execution ended after a worker had begun this call. {MAY_HAVE_TAKEN_EFFECT}"),
    }
}

/// Providers refuse an empty result.
fn unless_blank(text: String, otherwise: &str) -> String {
    if text.trim().is_empty() { otherwise.into() } else { text }
}

async fn content_output(content: Value) -> ToolCallOutput {
    let text = match content {
        Value::String(text) => text,
        content => match content_parts(&content) {
            Some(parts) => {
                let blocks = run_blocking(move || to_blocks(parts)).await;
                if !blocks.is_empty() {
                    return ToolCallOutput { content: blocks, ..ToolCallOutput::text("") };
                }
                String::new()
            }
            None => content.to_string(),
        },
    };
    ToolCallOutput::text(unless_blank(text, "The call succeeded, with no output."))
}

/// Returns `None` unless the content is a list of message content parts, with at least one part.
fn content_parts(content: &Value) -> Option<Vec<InputBlock>> {
    let to_part = |item: &Value| {
        let has_only_part_keys = item.as_object()?.keys().all(|key| PART_KEYS.contains(&key.as_str()));
        has_only_part_keys.then(|| InputBlock::deserialize(item).ok())?
    };
    content.as_array().filter(|items| !items.is_empty())?.iter().map(to_part).collect()
}

/// A part that cannot be shown is replaced by a note, and does not fail the call. This function blocks.
fn to_blocks(parts: Vec<InputBlock>) -> Vec<TurnBlock> {
    let omission_note = |reason: String| TurnBlock::Text(format!("[A part of the result is left out: {reason}]"));
    let mut attachments = 0;
    let mut blocks = Vec::new();
    for part in parts {
        match part {
            InputBlock::Text { text } if text.trim().is_empty() => {}
            InputBlock::Text { text } => blocks.push(TurnBlock::Text(text)),
            _ if attachments == MAX_ATTACHMENTS => {
                blocks.push(omission_note(format!("a result shows at most {MAX_ATTACHMENTS} images and files")));
            }
            attachment => {
                attachments += 1;
                blocks.push(stored_block(attachment).unwrap_or_else(omission_note));
            }
        }
    }
    blocks
}
