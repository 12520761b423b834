//! The top-level keys of an agent, and the function that reads them into a definition.

use std::path::Path;

use super::field::{FieldResult, YamlField, YamlTable};
use super::{
    access, context, hooks, limits, mcp_servers, memory, model, mounts, paths, permissions, sandbox, seed, skills,
    values, web,
};
use crate::agent::definition::AgentDefinition;

/// The keys that every agent may have.
pub const AGENT_KEYS: &[&str] = &[
    "name",
    "description",
    "model",
    "use",
    "options",
    "system_prompt",
    "features",
    "auto_approve",
    "interrupt_on",
    "human_supervised",
    "permissions",
    "hooks",
    "memory",
    "discover_memory",
    "sandbox",
    "web",
    "discover_skills",
    "user_skills_dir",
    "skills",
    "tools",
    "catalog",
    "mcp_servers",
    "subagents",
    "response_format",
    "limits",
];
/// The keys that belong to the thread. Only the main agent may have them.
pub const THREAD_KEYS: &[&str] = &["workspace", "mounts", "setup", "context_schema", "access", "review"];

/// Reads every setting except an agent's name, approvals, tools and subagents. Relative paths start at `base`.
pub fn read(
    agent: &mut AgentDefinition,
    table: &YamlTable,
    base: &Path,
    parent: Option<&AgentDefinition>,
) -> FieldResult<()> {
    if parent.is_none() {
        agent.context_schema = table.read("context_schema", context::schema)?;
        agent.access_groups = table.read("access", |field| access::read(field, None))?;
        mounts::read(agent, table.get("workspace"), table.get("mounts"), base)?;
    } else if let Some(model) = table.get("model") {
        agent.model = model::read(model, base)?;
    }
    if let Some(description) = table.read("description", YamlField::text)? {
        agent.description = Some(description.trim().into());
    }
    agent.system_prompt = table.read("system_prompt", YamlField::text)?.map(String::from);
    if let Some(features) = table.get("features") {
        let features = features.table(&["deep_agent", "download_files", "run_tools"])?;
        agent.deep_agent = features.read("deep_agent", YamlField::boolean)?.unwrap_or(agent.deep_agent);
        agent.download_files = features.read("download_files", YamlField::boolean)?.unwrap_or(agent.download_files);
        agent.runs_tools = features.read("run_tools", YamlField::boolean)?.unwrap_or(agent.runs_tools);
    }
    agent.auto_approve = table.read("auto_approve", YamlField::boolean)?.unwrap_or(agent.auto_approve);
    if agent.auto_approve {
        agent.approvals.clear();
    }
    agent.human_supervised = table.read("human_supervised", YamlField::boolean)?.unwrap_or_default();
    agent.mcp_servers = table.read("mcp_servers", |field| mcp_servers::read(field, base))?.unwrap_or_default();
    context::check_headers(agent, table)?;
    agent.response_format = table.read("response_format", values::json_schema)?;
    agent.capture_output = table.read("capture_output", YamlField::boolean)?.unwrap_or_default();
    agent.isolated = table.read("isolated", YamlField::boolean)?.unwrap_or_default();
    agent.permissions = table.read("permissions", permissions::read)?.unwrap_or_default();
    memory::read(agent, table, base)?;
    agent.discover_skills = table.read("discover_skills", YamlField::boolean)?.unwrap_or(agent.discover_skills);
    agent.user_skills_dir = table.read("user_skills_dir", |field| paths::optional_folder(field, base))?;
    if let Some(field) = table.get("sandbox") {
        agent.sandbox = sandbox::read(field, agent.sandbox.clone())?;
        if let Some(parent) = parent {
            sandbox::check_within_parent(field, &agent.sandbox, &parent.sandbox)?;
        }
    }
    if parent.is_none() {
        agent.seed = seed::read(table, agent, base)?;
    }
    hooks::read(agent, table, base, None)?;
    if let Some(field) = table.get("web") {
        agent.web = web::read(field, parent.map(|parent| &parent.web))?;
    }
    if let Some(field) = table.get("skills") {
        skills::read(agent, field, base, parent)?;
    }
    agent.discover_skills &= !agent.supervisor;
    agent.bundled_skills = !agent.supervisor && (parent.is_none() || agent.discover_skills || !agent.skills.is_empty());
    if let Some(field) = table.get("limits") {
        limits::read(agent, field)?;
    }
    Ok(())
}
