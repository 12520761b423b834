//! Decides which calls a hook sees. A hook on `execute` also sees the calls by which an agent could get round it.

use crate::agent::{AgentDefinition, HookDefinition, HookPoint, ToolApproval};
use crate::core::protocol::ToolArgs;

const EXECUTE: &str = "execute";
const PROCESS: &str = "process";

/// The `tools` of one hook.
pub(super) struct ToolFilter {
    /// `None` stands for all tools.
    named: Option<Vec<String>>,
    /// The tools that can do whatever a command can, if the hook names `execute` and not them.
    like_execute: Vec<String>,
    may_allow: Option<Vec<String>>,
    point: HookPoint,
}

impl ToolFilter {
    pub fn new(hook: &HookDefinition, agent: &AgentDefinition) -> Self {
        let mut filter = Self {
            named: hook.tools.clone(),
            like_execute: Vec::new(),
            may_allow: hook.may_allow.clone(),
            point: hook.point,
        };
        if filter.names(EXECUTE) {
            let tools = agent.tools.iter().chain(&agent.catalog);
            let like_execute = tools.filter(|tool| tool.approval == ToolApproval::AsExecute);
            filter.like_execute =
                like_execute.map(|tool| tool.spec.name.clone()).filter(|name| !filter.names(name)).collect();
        }
        filter
    }

    fn names(&self, tool: &str) -> bool {
        self.named.as_ref().is_none_or(|named| named.iter().any(|name| name == tool))
    }

    pub fn matches(&self, tool: &str, args: &ToolArgs) -> bool {
        // The output of a background command arrives as the results of `process`.
        let is_part_of_command = match self.point {
            HookPoint::AfterTool => tool == PROCESS,
            _ => process_input(tool, args).is_some(),
        };
        self.names(tool) || is_part_of_command && self.names(EXECUTE) || self.sees_only_as_command(tool)
    }

    /// Whether the hook's `allow` counts for this tool. A hook that sees a tool only as a command may not know its
    /// arguments, and so cannot vouch for the call.
    pub fn may_allow(&self, tool: &str) -> bool {
        let is_within_rights = self.may_allow.as_ref().is_none_or(|names| names.iter().any(|name| name == tool));
        is_within_rights && !self.sees_only_as_command(tool)
    }

    /// Whether the hook sees this tool only because the tool can do what a command can.
    fn sees_only_as_command(&self, tool: &str) -> bool {
        self.like_execute.iter().any(|name| name == tool)
    }
}

/// Returns the arguments as a hook is sent them. A process may be a shell, so its input is also given as `command`,
/// where a hook that was written for `execute` looks.
pub(super) fn event_args(tool: &str, args: &ToolArgs) -> ToolArgs {
    let mut shown = args.clone();
    shown.extend(process_input(tool, args).map(|input| ("command".into(), input.into())));
    shown
}

fn process_input<'a>(tool: &str, args: &'a ToolArgs) -> Option<&'a str> {
    args.get("input")?.as_str().filter(|input| tool == PROCESS && !input.is_empty())
}
