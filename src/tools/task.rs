//! `task`: delegates work to a subagent. The tool only returns the delegation in its output, and the caller runs it.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::handler::{
    Result, SubagentDelegation, ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler,
    check_not_blank, parse_arguments,
};
use super::registered_tool::RegisteredTool;
use super::schema::built_in_spec;
use crate::agent::{AgentDefinition, GENERAL_PURPOSE};
use crate::core::protocol::{ToolArgs, ToolSpec};
use crate::sandbox::{Sandbox, SandboxError};

struct TaskTool {
    subagents: Vec<SubagentSummary>,
    /// The names of the subagents that are on other servers.
    remotes: Vec<String>,
}

/// What the model is told about a subagent.
struct SubagentSummary {
    name: String,
    description: Option<String>,
    isolated: bool,
}

#[derive(Deserialize)]
struct TaskArguments {
    description: String,
    subagent_type: Option<String>,
}

pub(super) fn build(definition: &AgentDefinition) -> Arc<RegisteredTool> {
    let summarize = |agent: &AgentDefinition| SubagentSummary {
        name: agent.name.clone(),
        description: agent.description.clone(),
        isolated: agent.isolated,
    };
    RegisteredTool::built_in(TaskTool {
        subagents: definition.subagents.iter().map(summarize).collect(),
        remotes: definition.remotes.iter().map(|remote| remote.name.clone()).collect(),
    })
}

impl ToolHandler for TaskTool {
    fn spec(&self) -> ToolSpec {
        let mut text = "Hand a task to a subagent, and get its answer. It shares your files but sees none of this \
                        conversation, so say all that it needs. Calls in one reply run side by side. Subagents:"
            .to_owned();
        for SubagentSummary { name, description, isolated } in &self.subagents {
            text += &format!("\n- {name}");
            if *isolated {
                text += " (isolated: it works on a copy of your files, which is merged when it returns)";
            }
            if let Some(description) = description {
                text.extend([": ", description.trim()]);
            }
        }
        let names: Vec<&String> = self.subagents.iter().map(|subagent| &subagent.name).collect();
        let subagent_type =
            json!({"type": "string", "enum": names, "description": format!("Default: {GENERAL_PURPOSE}")});
        built_in_spec(
            "task",
            text,
            &["description"],
            json!({"description": {"type": "string"}, "subagent_type": subagent_type}),
        )
    }

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::Delegates
    }

    fn check_misdirected(&self, args: &ToolArgs) -> Result<()> {
        match self.remotes.iter().find(|name| args.get("subagent_type").is_some_and(|given| given == *name)) {
            Some(name) => Err(SandboxError::invalid(format!(
                "{name} is a remote subagent. Start it with start_async_task, and get its answer with wait_async_task."
            ))),
            None => Ok(()),
        }
    }

    fn check(&self, args: &Value, _sandbox: &Sandbox) -> Result<()> {
        if args.get("subagent_type").is_none()
            && !self.subagents.iter().any(|subagent| subagent.name == GENERAL_PURPOSE)
        {
            return Err(SandboxError::invalid("subagent_type is missing"));
        }
        check_not_blank(args, "description")
    }

    fn run(&self, args: Value, _context: ToolCallContext) -> ToolFuture<'_> {
        Box::pin(async {
            let TaskArguments { description, subagent_type } = parse_arguments(args)?;
            let subagent = subagent_type.unwrap_or_else(|| GENERAL_PURPOSE.into());
            Ok(ToolCallOutput {
                delegate: Some(SubagentDelegation { subagent, description }),
                ..ToolCallOutput::text("")
            })
        })
    }
}
