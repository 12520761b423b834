//! A tool that the embedding program supplies as a closure. It runs in this process, outside the sandbox.

use std::sync::Arc;

use serde_json::Value;

use super::file_access::DeclaredFileAccess;
use super::handler::{ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, TouchedFiles};
use super::registered_tool::{RegisteredTool, ToolAttributes};
use crate::core::protocol::{ToolArgs, ToolErrorCode, ToolSpec};
use crate::extension;
use crate::sandbox::{Sandbox, SandboxError};

struct ClosureTool(extension::Tool);

pub(super) fn build(tool: &extension::Tool) -> Arc<RegisteredTool> {
    let attributes = ToolAttributes {
        action: Some("closure".into()),
        tags: tool.tags.clone(),
        needs_approval_by_default: tool.needs_approval,
        return_direct: tool.return_direct,
        ..ToolAttributes::default()
    };
    RegisteredTool::new(ClosureTool(tool.clone()), attributes)
}

impl ToolHandler for ClosureTool {
    fn spec(&self) -> ToolSpec {
        self.0.spec.clone()
    }

    fn effect_scope(&self) -> ToolEffectScope {
        if self.0.read_only {
            ToolEffectScope::ReadOnly
        } else if self.0.idempotent {
            ToolEffectScope::Idempotent
        } else {
            ToolEffectScope::External
        }
    }

    fn file_access(&self, _args: &ToolArgs, _sandbox: &Sandbox) -> DeclaredFileAccess {
        if self.0.read_only { DeclaredFileAccess::NoChange } else { DeclaredFileAccess::MayChangeAnything }
    }

    fn run(&self, args: Value, ToolCallContext { scope, cancel, .. }: ToolCallContext) -> ToolFuture<'_> {
        Box::pin(async move {
            let output = match cancel.run_until_cancelled((self.0.function)(args, scope)).await {
                Some(Ok(text)) => ToolCallOutput::text(text),
                Some(Err(error)) => SandboxError::new(ToolErrorCode::ToolFailed, error.to_string()).into(),
                None => {
                    let message = "The call was cancelled, and may have done part of its work.";
                    SandboxError::new(ToolErrorCode::Cancelled, message).into()
                }
            };
            // The closure may work in a mounted folder.
            Ok(ToolCallOutput {
                touched: if self.0.read_only { TouchedFiles::Nothing } else { TouchedFiles::Anything },
                ..output
            })
        })
    }
}
