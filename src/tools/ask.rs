//! `ask_human`: a question, whose result is a person's answer.

use std::sync::Arc;

use serde_json::{Value, json};

use super::entry::{Entry, Traits};
use super::schema::spec;
use super::tool::{Context, Reach, Result, Running, Tool, check_not_blank};
use crate::core::protocol::{ToolErrorCode, ToolSpec};
use crate::sandbox::{Sandbox, SandboxError};

struct AskHuman;

pub(super) fn entry() -> Arc<Entry> {
    Entry::new(AskHuman, Traits { question: true, ..Traits::default() })
}

impl Tool for AskHuman {
    fn spec(&self) -> ToolSpec {
        spec(
            "ask_human",
            "Ask the user a question, and wait for the answer. Use it for what only they can know or decide.",
            &["question"],
            json!({"question": {"type": "string"}}),
        )
    }

    fn reach(&self) -> Reach {
        Reach::Reads
    }

    fn check(&self, args: &Value, _sandbox: &Sandbox) -> Result<()> {
        check_not_blank(args, "question")
    }

    /// Neither of the decisions that it allows lets it run.
    fn run(&self, _args: Value, _context: Context) -> Running<'_> {
        Box::pin(async { Err(SandboxError::new(ToolErrorCode::Rejected, "The question was not answered.")) })
    }
}
