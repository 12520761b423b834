//! A tool that the embedding program wrote. It runs in this process, outside the sandbox.

use std::sync::Arc;

use serde_json::Value;

use super::entry::{Entry, Traits};
use super::tool::{Context, Output, Reach, Running, Tool, Touched};
use crate::core::protocol::{ToolErrorCode, ToolSpec};
use crate::extension;
use crate::sandbox::SandboxError;

struct Closure(extension::Tool);

pub(super) fn entry(tool: &extension::Tool) -> Arc<Entry> {
    let traits = Traits {
        action: Some("closure".into()),
        tags: tool.tags.clone(),
        asks: tool.approval,
        direct: tool.return_direct,
        ..Traits::default()
    };
    Entry::new(Closure(tool.clone()), traits)
}

impl Tool for Closure {
    fn spec(&self) -> ToolSpec {
        self.0.spec.clone()
    }

    fn reach(&self) -> Reach {
        if self.0.read_only { Reach::Reads } else { Reach::Outside }
    }

    fn run(&self, args: Value, Context { scope, cancel, .. }: Context) -> Running<'_> {
        Box::pin(async move {
            let output = match cancel.run_until_cancelled((self.0.function)(args, scope)).await {
                Some(Ok(text)) => Output::text(text),
                Some(Err(error)) => SandboxError::new(ToolErrorCode::ToolFailed, error.to_string()).into(),
                None => {
                    let message = "The call was cancelled, and may have done part of its work.";
                    SandboxError::new(ToolErrorCode::Cancelled, message).into()
                }
            };
            // It may work in a mounted folder.
            Ok(Output { touched: if self.0.read_only { Touched::Nothing } else { Touched::Anything }, ..output })
        })
    }
}
