//! `write_todos`: replaces the agent's plan. The plan is in the result, and nothing else changes.

use serde::Deserialize;
use serde_json::{Value, json};

use super::schema::spec;
use super::tool::{Context, Output, Reach, Running, Tool, parse};
use crate::core::protocol::{Todo, TodoStatus, ToolSpec};

pub(super) struct WriteTodos;

#[derive(Deserialize)]
struct Arguments {
    todos: Vec<Todo>,
}

impl Tool for WriteTodos {
    fn spec(&self) -> ToolSpec {
        let status = json!({"type": "string", "enum": ["pending", "in_progress", "completed"]});
        let properties = json!({"content": {"type": "string"}, "status": status});
        let todo = json!({"type": "object", "properties": properties, "required": ["content", "status"]});
        spec(
            "write_todos",
            "Set your plan for a task of several steps, and update it as you go. Send the whole list each time.",
            &["todos"],
            json!({"todos": {"type": "array", "items": todo}}),
        )
    }

    fn reach(&self) -> Reach {
        Reach::Reads
    }

    fn run(&self, args: Value, _context: Context) -> Running<'_> {
        Box::pin(async {
            let Arguments { todos } = parse(args)?;
            let completed = todos.iter().filter(|todo| todo.status == TodoStatus::Completed).count();
            let text = format!("The plan is saved: {completed} of {} completed.", todos.len());
            Ok(Output { todos: Some(todos), ..Output::text(text) })
        })
    }
}
