//! `task`: names a subagent and its work. The delegation is in the result, and whoever made the call runs it.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::entry::Entry;
use super::schema::spec;
use super::tool::{Context, Delegation, Output, Reach, Result, Running, Tool, check_not_blank, parse};
use crate::agent::{Definition, GENERAL_PURPOSE};
use crate::core::protocol::{Args, ToolSpec};
use crate::sandbox::{Sandbox, SandboxError};

struct Task {
    /// Each one's name and description.
    subagents: Vec<(String, Option<String>)>,
    /// The names of those on other servers.
    remotes: Vec<String>,
}

#[derive(Deserialize)]
struct Arguments {
    description: String,
    subagent_type: Option<String>,
}

pub(super) fn entry(Definition { subagents, remotes, .. }: &Definition) -> Arc<Entry> {
    let subagents = subagents.iter().map(|agent| (agent.name.clone(), agent.description.clone())).collect();
    Entry::built_in(Task { subagents, remotes: remotes.iter().map(|remote| remote.name.clone()).collect() })
}

impl Tool for Task {
    fn spec(&self) -> ToolSpec {
        let mut text = "Hand a task to a subagent, and get its answer. It shares your files but sees none of this \
                        conversation, so say all that it needs. Calls in one reply run side by side. Subagents:"
            .to_owned();
        for (name, description) in &self.subagents {
            text += &format!("\n- {name}");
            text.extend(description.iter().flat_map(|description| [": ", description.trim()]));
        }
        let names: Vec<&String> = self.subagents.iter().map(|(name, _)| name).collect();
        let kind = json!({"type": "string", "enum": names, "description": format!("Default: {GENERAL_PURPOSE}")});
        spec("task", text, &["description"], json!({"description": {"type": "string"}, "subagent_type": kind}))
    }

    fn reach(&self) -> Reach {
        Reach::Delegates
    }

    fn redirect(&self, args: &Args) -> Result<()> {
        match self.remotes.iter().find(|name| args.get("subagent_type").is_some_and(|given| given == *name)) {
            Some(name) => Err(SandboxError::invalid(format!(
                "{name} is a remote subagent. Start it with start_async_task, and get its answer with wait_async_task."
            ))),
            None => Ok(()),
        }
    }

    fn check(&self, args: &Value, _sandbox: &Sandbox) -> Result<()> {
        if args.get("subagent_type").is_none() && !self.subagents.iter().any(|(name, _)| name == GENERAL_PURPOSE) {
            return Err(SandboxError::invalid("subagent_type is missing"));
        }
        check_not_blank(args, "description")
    }

    fn run(&self, args: Value, _context: Context) -> Running<'_> {
        Box::pin(async {
            let Arguments { description, subagent_type } = parse(args)?;
            let subagent = subagent_type.unwrap_or_else(|| GENERAL_PURPOSE.into());
            Ok(Output { delegate: Some(Delegation { subagent, description }), ..Output::text("") })
        })
    }
}
