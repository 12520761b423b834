//! Agent configuration: from `agent.yaml`, or from a program's description of an agent, to a checked
//! [`AgentDefinition`].
//!
//! The plain types, such as those in `definition` and `model_config`, know nothing of YAML. `reader` builds them from
//! YAML, and `registry` holds the tools and agents that a file can ask for by name. `file`, `draft` and `stored` are
//! the entry points.

mod approvals;
mod availability;
mod context;
mod definition;
mod draft;
mod effects_review;
mod file;
mod hooks;
mod isolated;
mod list_prices;
mod model_config;
mod model_families;
mod model_names;
mod network;
mod overrides;
mod pack;
mod price;
mod providers;
mod public_address;
pub mod python;
mod reader;
mod registry;
mod remote_agent;
mod review_mode;
mod reviewers;
mod schema_cost;
mod secret_needs;
mod secrets;
mod seed;
mod stored;
mod subagents;
mod substitution;
mod suggestions;
mod template;
#[cfg(test)]
mod tests;
mod tool_definition;
mod trust;
mod web;

pub use approvals::PROCESS;
pub use availability::missing_requirements;
pub use context::{ExecutionContext, NamespaceTemplate, USER_ID};
pub use definition::{
    AgentDefinition, BadSetting, HostMemoryFile, Isolation, MountBacking, MountConfig, PermissionMode, PermissionRule,
    SandboxConfig, SkillSource, SkillSourceLocation, UploadedSkills,
};
pub(crate) use draft::{AgentDraft, AgentDraftSource};
#[cfg(test)]
pub use file::load;
pub use file::{AgentFile, has_agent_file};
pub use hooks::{HookAction, HookCommand, HookDefinition, HookPoint};
pub use list_prices::list_price;
pub use model_config::{KeyCommand, ModelConfig};
pub use model_families::{ModelVendor, NeedsResponsesApi, ReasoningControl, ReasoningEfforts, ReasoningLevel};
pub use network::{NetworkAllowList, NetworkHost};
pub use overrides::{AgentOverrides, UnusedFlag};
pub use pack::BundledPack;
pub use price::ModelPrice;
#[cfg(test)]
pub use price::TokenRates;
pub use providers::{KeylessAuthentication, KnownProvider, PROVIDERS, ProviderKind, WireFormat, is_cloud_region};
pub use reader::model::{DEFAULT_MODEL, model_from_env, parse_model};
pub(crate) use registry::{AgentRegistries, WORKSPACE_AGENT};
pub use remote_agent::{REMOTE_TOOLS, RemoteAgent, RemoteProtocol};
pub use review_mode::ReviewMode;
pub use reviewers::ToolReviewers;
pub use schema_cost::can_list_errors;
pub use secret_needs::{SecretNeed, SecretPurpose};
pub use secrets::{SecretConfig, check_secret_name};
pub use seed::{GitSource, WorkspaceSource};
pub use stored::check_agent_name;
pub use subagents::GENERAL_PURPOSE;
pub use substitution::header_value;
pub use suggestions::nearest_word;
pub use template::{ContextTemplate, HeaderTemplate};
pub use tool_definition::{
    CommandWord, McpOAuthConfig, McpServerConfig, McpTransport, ToolApproval, ToolDefinition, ToolRequirements,
};
pub use trust::{RiskySetting, is_harmless_model, trust_records_folder};
pub use web::{SearchConfig, SearchProvider, WEB_FETCH, WEB_SEARCH};

/// The files that `holdfast init` writes, each as a relative path and its content. `{model}` stands for a
/// `provider:name`.
pub const STARTER_FILES: &[(&str, &str)] = &[
    ("agent.yaml", include_str!("starter/agent.yaml")),
    (".env.example", include_str!("starter/env.example")),
    ("skills/meeting-notes/SKILL.md", include_str!("starter/meeting-notes.md")),
];
