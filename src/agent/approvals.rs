//! The names of the built-in tools, and which of those tools ask a person for approval by default.

use std::collections::BTreeMap;

use crate::core::protocol::DecisionKind;

pub const EXECUTE: &str = "execute";
pub const PROCESS: &str = "process";
pub const ASK_HUMAN: &str = "ask_human";
/// The built-in tools that have no alias and are not part of the default policy.
const OTHER_TOOLS: [&str; 4] = ["task", "search_tools", "load_tools", ASK_HUMAN];

/// A built-in tool's row in the default approval policy.
struct DefaultApproval {
    name: &'static str,
    /// Another name that configuration may use for the tool.
    alias: Option<&'static str>,
    asks: bool,
}

const DEFAULT_POLICY: &[DefaultApproval] = &[
    DefaultApproval { name: "ls", alias: Some("filesystem_ls"), asks: false },
    DefaultApproval { name: "read_file", alias: Some("filesystem_read"), asks: false },
    DefaultApproval { name: "write_file", alias: Some("filesystem_write"), asks: true },
    DefaultApproval { name: "edit_file", alias: Some("filesystem_edit"), asks: true },
    DefaultApproval { name: "delete", alias: Some("filesystem_delete"), asks: true },
    DefaultApproval { name: "glob", alias: Some("filesystem_glob"), asks: false },
    DefaultApproval { name: "grep", alias: Some("filesystem_grep"), asks: false },
    DefaultApproval { name: "download_files", alias: Some("filesystem_download"), asks: false },
    DefaultApproval { name: EXECUTE, alias: Some("shell_execute"), asks: true },
    // A call with `input` asks as `execute` does.
    DefaultApproval { name: PROCESS, alias: None, asks: false },
    DefaultApproval { name: "write_todos", alias: None, asks: false },
];

/// Returns the built-in tools that ask by default, each with the decisions that it allows.
pub fn default_policy() -> BTreeMap<String, Vec<DecisionKind>> {
    DEFAULT_POLICY.iter().filter(|tool| tool.asks).map(|tool| (tool.name.into(), DecisionKind::all())).collect()
}

pub fn is_in_default_policy(name: &str) -> bool {
    DEFAULT_POLICY.iter().any(|tool| tool.name == name)
}

/// Returns the names and the aliases of all built-in tools.
pub fn built_in_tool_names() -> impl Iterator<Item = &'static str> {
    DEFAULT_POLICY.iter().flat_map(|tool| [Some(tool.name), tool.alias]).flatten().chain(OTHER_TOOLS)
}

pub fn is_built_in_tool(name: &str) -> bool {
    built_in_tool_names().any(|built_in| built_in == name)
}

/// Turns an alias into the name that the model sees. Any other name is returned unchanged.
pub fn canonical_tool_name(name: &str) -> &str {
    DEFAULT_POLICY.iter().find(|tool| tool.alias == Some(name)).map_or(name, |tool| tool.name)
}
