//! The settings that are part of the format but that this version cannot honour. They are refused, never ignored.

use crate::text::yaml::{Kind, Node};

/// Each setting's place, and what it asks for. `[]` stands for any item of a list; a final `{}` means the key's form
/// as a map.
const UNSUPPORTED: &[(&str, &str)] = &[
    ("use", "the agent registry"),
    ("human_supervised", "asking a person questions"),
    ("mounts", "mounting further folders"),
    ("permissions", "a list of permissions"),
    ("context_schema", "a context schema"),
    ("memory", "memory"),
    ("discover_skills", "finding personal and project skills"),
    ("tools", "adding tools"),
    ("catalog", "a tool catalog"),
    ("mcp_servers", "MCP"),
    ("subagents", "delegating to subagents"),
    ("response_format", "structured output"),
    ("workspace{}", "a mount as the workspace"),
    ("sandbox.network", "network access for commands"),
    ("skills[].path", "a skill source at one of the agent's own paths"),
    ("skills[].writable", "a writable skill source"),
    ("interrupt_on.task", "this tool"),
    ("interrupt_on.search_tools", "this tool"),
    ("interrupt_on.load_tools", "this tool"),
    ("interrupt_on.ask_human", "this tool"),
];

/// The unsupported keys of the map at `place`, which is empty for the top of the file.
pub fn keys(place: &str) -> impl Iterator<Item = &'static str> {
    UNSUPPORTED.iter().filter_map(move |(path, _)| {
        let (parent, key) = path.rsplit_once('.').unwrap_or(("", path));
        (parent == place && !key.ends_with("{}")).then_some(key)
    })
}

/// Why `value` cannot stand at `place`, if it asks for something that is missing.
pub fn refusal(place: &str, value: &Node) -> Option<String> {
    let is_map = matches!(value.kind, Kind::Map(_));
    let (_, what) =
        UNSUPPORTED.iter().find(|(path, _)| *path == place || (is_map && path.strip_suffix("{}") == Some(place)))?;
    (!asks_nothing(value)).then(|| format!("{what} is not supported by this version; remove the key"))
}

pub fn asks_nothing(value: &Node) -> bool {
    match &value.kind {
        Kind::Null => true,
        Kind::Scalar { text, .. } => super::field::boolean(text) == Some(false),
        Kind::List(items) => items.is_empty(),
        Kind::Map(entries) => entries.is_empty(),
    }
}
