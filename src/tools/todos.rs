//! `write_todos`: replaces the agent's plan. The tool changes no state itself, and returns the plan in its output.

use serde::Deserialize;
use serde_json::{Value, json};

use super::handler::{ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, parse_arguments};
use super::schema::built_in_spec;
use crate::core::protocol::{Todo, TodoStatus, ToolSpec};

pub(super) struct WriteTodosTool;

#[derive(Deserialize)]
struct WriteTodosArguments {
    todos: Vec<Todo>,
}

impl ToolHandler for WriteTodosTool {
    fn spec(&self) -> ToolSpec {
        let status = json!({"type": "string", "enum": ["pending", "in_progress", "completed"]});
        let properties = json!({"content": {"type": "string"}, "status": status});
        let todo = json!({"type": "object", "properties": properties, "required": ["content", "status"]});
        built_in_spec(
            "write_todos",
            "Set your plan for a task of several steps, and update it as you go. Send the whole list each time.",
            &["todos"],
            json!({"todos": {"type": "array", "items": todo}}),
        )
    }

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::ReadOnly
    }

    fn run(&self, args: Value, _context: ToolCallContext) -> ToolFuture<'_> {
        Box::pin(async {
            let WriteTodosArguments { todos } = parse_arguments(args)?;
            let completed = todos.iter().filter(|todo| todo.status == TodoStatus::Completed).count();
            let text = format!("The plan is saved: {completed} of {} completed.", todos.len());
            Ok(ToolCallOutput { todos: Some(todos), ..ToolCallOutput::text(text) })
        })
    }
}
