//! From `agent.yaml` to a checked [`Definition`].

mod approvals;
mod availability;
mod code;
mod context;
mod definition;
mod draft;
mod field;
mod file;
mod limits;
mod mcp_servers;
mod memory;
mod model;
mod model_config;
mod model_families;
mod model_names;
mod mounts;
mod nearest;
mod network;
mod overrides;
mod pack;
mod paths;
mod permissions;
mod providers;
pub mod python;
mod registry;
mod remotes;
mod settings;
mod subagents;
#[cfg(test)]
mod tests;
mod tool_definition;
mod tools;
mod tree;
mod trust;

pub use availability::lacking_each;
pub use context::{Context, ContextSchema, Namespace, USER_ID};
pub use definition::{
    Backing, BadSetting, Definition, Isolation, MountConfig, Rule, RuleMode, SandboxConfig, SkillPlace, SkillSource,
};
pub(crate) use draft::{Draft, Source};
pub use field::boolean;
#[cfg(test)]
pub use file::load;
pub use file::{AgentFile, exists_in};
pub use memory::HostMemory;
pub use model::{EXAMPLE as DEFAULT_MODEL, model_from_env, parse_model};
pub use model_config::{KeyCommand, ModelConfig};
pub use model_families::{Efforts, NeedsResponses, Reasoning, ReasoningControl, Vendor};
pub use nearest::nearest;
pub use network::{Host, Network};
pub use overrides::{Overrides, UnusedFlag};
pub use pack::Pack;
pub use providers::{Provider, ProviderRow, WireFormat, WithoutKey, is_cloud_region};
pub(crate) use registry::{Registries, WORKSPACE_AGENT};
pub use remotes::{REMOTE_TOOLS, RemoteAgent, RemoteProtocol};
pub use subagents::GENERAL_PURPOSE;
pub use tool_definition::{Approval, McpServer, McpTransport, Requirements, ToolDefinition, Word};
pub use trust::{RiskySetting, is_harmless_model, trust_records_folder};

/// What `holdfast init` writes: each file's relative path and content. `{model}` stands for a `provider:name`.
pub const STARTER: &[(&str, &str)] = &[
    ("agent.yaml", include_str!("starter/agent.yaml")),
    ("skills/meeting-notes/SKILL.md", include_str!("starter/meeting-notes.md")),
];
