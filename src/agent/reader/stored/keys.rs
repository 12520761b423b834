//! The keys that a stored agent may have. None of them names a folder, a mount, a program, a variable, a URL, a network or
//! an isolation tier.

use serde_json::Value;

use crate::agent::reader::field::{FieldResult, YamlField, YamlTable};
use crate::agent::schema_cost::check_cost;

/// The keys of a main agent and of a subagent.
pub const AGENT: &[&str] = &[
    "name",
    "description",
    "system_prompt",
    "model",
    "tools",
    "catalog",
    "mcp_servers",
    "subagents",
    "skills",
    "hooks",
    "response_format",
    "human_supervised",
    "auto_approve",
    "interrupt_on",
    "permissions",
    "features",
    "limits",
    "sandbox",
    "web",
    "discover_memory",
    "discover_skills",
];
pub const MAIN_AGENT_ONLY: &[&str] = &["use", "context_schema", "access", "review"];
pub const SUBAGENT_ONLY: &[&str] = &["capture_output", "isolated"];
pub const WORKER_TOOL: &[&str] =
    &["name", "description", "parameters", "worker", "approval", "idempotent", "timeout", "return_direct", "tags"];
pub const WORKER_HOOK: &[&str] = &["worker", "tools", "timeout"];
pub const MODEL: &[&str] = &["provider", "name", "reasoning", "context_window", "max_tokens", "vision", "extra_body"];
/// Other fields of a request can give the model tools of its provider, with URLs of their own.
pub const EXTRA_BODY: &[&str] = &["temperature", "top_p", "top_k", "seed"];
pub const INTERRUPT_RULE: &[&str] = &["allowed_decisions", "timeout", "reviewers"];
pub const PERMISSION_RULE: &[&str] = &["operations", "paths", "mode", "shell"];
pub const FEATURES: &[&str] = &["deep_agent", "download_files", "run_tools"];
pub const LIMITS: &[&str] = &["max_steps", "max_tokens", "max_seconds", "max_cost", "approval_timeout"];
pub const SANDBOX: &[&str] = &["shell"];
pub const WEB: &[&str] = &["fetch", "search"];
pub const CONTEXT_PROPERTY: &[&str] = &["type", "required", "default", "description"];
/// By the time that an agent is read, the `files` of each skill have been replaced by their digest.
pub const UPLOADED_SKILL: &[&str] = &["name", "digest"];

/// Reads a map that may hold only the `allowed` keys.
pub fn table<'a>(field: &YamlField<'a>, allowed: &[&str]) -> FieldResult<YamlTable<'a>> {
    if let Some((_, refused)) = field.entries()?.iter().find(|(key, _)| !allowed.contains(key)) {
        return Err(refused.error(format!(
            "an agent that is made over the API cannot have this key, and gets whatever is of the host from its `use`; \
             the keys here are {}",
            allowed.join(", ")
        )));
    }
    field.table(allowed)
}

/// Reads a switch that can be turned off, but not on.
pub fn switch(table: &YamlTable, key: &str, inherited: bool) -> FieldResult<bool> {
    let Some(field) = table.get(key) else { return Ok(inherited) };
    match field.boolean()? {
        true if !inherited => {
            Err(field.error("is off in the agent that this one derives from, and cannot be turned on"))
        }
        is_on => Ok(is_on),
    }
}

/// Refuses a JSON Schema that is not safe to compile and to apply.
pub fn check_schema(field: &YamlField) -> FieldResult<()> {
    let schema: Value = field.node.to_json();
    check_cost(&schema).map_err(|message| field.error(message))
}
