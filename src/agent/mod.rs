//! From `agent.yaml` to a checked [`Definition`], and from that to the prompt.

mod approvals;
mod context;
mod definition;
mod field;
mod file;
mod model;
mod mounts;
mod nearest;
mod paths;
mod permissions;
mod prompt;
mod settings;
#[cfg(test)]
mod tests;
mod tool_definition;
mod unsupported;

pub use context::{Context, ContextSchema, Namespace};
pub use definition::*;
pub use file::{exists_in, load};
pub use model::{EXAMPLE as DEFAULT_MODEL, model_from_env, parse_model};
pub use nearest::nearest;
pub use prompt::instructions;
pub use tool_definition::{McpServer, McpTransport, Requirements, ToolDefinition, Word};

/// What `holdfast init` writes: each file's relative path and content. `{model}` stands for a `provider:name`.
pub const STARTER: &[(&str, &str)] = &[
    ("agent.yaml", include_str!("starter/agent.yaml")),
    ("skills/meeting-notes/SKILL.md", include_str!("starter/meeting-notes.md")),
];
