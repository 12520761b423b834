//! `ask_human`: asks a person a question. The person's answer is the call's result.

use std::sync::Arc;

use serde_json::{Value, json};

use super::handler::{Result, ToolCallContext, ToolEffectScope, ToolFuture, ToolHandler, check_not_blank};
use super::registered_tool::{RegisteredTool, ToolAttributes};
use super::schema::built_in_spec;
use crate::core::protocol::{ToolErrorCode, ToolSpec};
use crate::sandbox::{Sandbox, SandboxError};

struct AskHumanTool;

pub(super) fn build() -> Arc<RegisteredTool> {
    RegisteredTool::new(AskHumanTool, ToolAttributes { is_question: true, ..ToolAttributes::default() })
}

impl ToolHandler for AskHumanTool {
    fn spec(&self) -> ToolSpec {
        built_in_spec(
            "ask_human",
            "Ask the user a question, and wait for the answer. Use it for what only they can know or decide.",
            &["question"],
            json!({"question": {"type": "string"}}),
        )
    }

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::ReadOnly
    }

    fn check(&self, args: &Value, _sandbox: &Sandbox) -> Result<()> {
        check_not_blank(args, "question")
    }

    /// A person can only reject the question or respond to it, and neither decision runs the tool.
    fn run(&self, _args: Value, _context: ToolCallContext) -> ToolFuture<'_> {
        Box::pin(async { Err(SandboxError::new(ToolErrorCode::Rejected, "The question was not answered.")) })
    }
}
