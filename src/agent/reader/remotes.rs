//! Reads the entries of `subagents` that are on another server.

use std::time::Duration;

use super::field::{FieldResult, YamlField};
use super::settings::AGENT_KEYS;
use super::values;
use crate::agent::definition::AgentDefinition;
use crate::agent::remote_agent::{REMOTE_TOOLS, RemoteAgent, RemoteProtocol};
use crate::agent::subagents::GENERAL_PURPOSE;
use crate::text::parse_boolean;
use crate::text::yaml::YamlKind;

/// The keys that make a subagent remote.
pub const REMOTE_MARKER_KEYS: [&str; 2] = ["url", "agent"];
const KEYS: &[&str] = &["name", "description", "url", "agent", "protocol", "api_key_env", "headers", "timeout"];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Returns `None` for a local subagent.
pub fn read(item: &YamlField) -> FieldResult<Option<RemoteAgent>> {
    if !item.is_map() {
        return Ok(None);
    }
    let entries = item.entries()?;
    if !entries.iter().any(|(key, field)| REMOTE_MARKER_KEYS.contains(key) && !is_off(field)) {
        return Ok(None);
    }
    if let Some((_, field)) = entries.iter().find(|(key, _)| !KEYS.contains(key) && AGENT_KEYS.contains(key)) {
        return Err(field.error("a remote subagent is set up on its own server; remove the key"));
    }
    let table = item.table(KEYS)?;
    let name_field = table.require("name", "analyst")?;
    let name = values::agent_name(name_field)?;
    if name == GENERAL_PURPOSE {
        return Err(
            name_field.error("this is the default subagent of `task`, which cannot be remote; choose another name")
        );
    }
    let protocols =
        [("auto", None), ("holdfast", Some(RemoteProtocol::Holdfast)), ("langgraph", Some(RemoteProtocol::LangGraph))];
    Ok(Some(RemoteAgent {
        name: name.into(),
        url: values::url(table.require("url", "https://agents.example.com")?)?,
        agent: table.require("agent", "analyst")?.trimmed_text()?.into(),
        description: table.require("description", "Finds sources.")?.trimmed_text()?.into(),
        protocol: table.read("protocol", |field| field.choice(&protocols))?.flatten(),
        api_key_env: table.read("api_key_env", YamlField::variable_name)?,
        headers: table.read("headers", super::user_secrets::headers_without_secrets)?.unwrap_or_default(),
        timeout: table.read("timeout", YamlField::seconds)?.unwrap_or(DEFAULT_TIMEOUT),
    }))
}

/// Whether the value is null, false or empty.
fn is_off(field: &YamlField) -> bool {
    match &field.node.kind {
        YamlKind::Null => true,
        YamlKind::Scalar { text, .. } => parse_boolean(text) == Some(false),
        YamlKind::List(items) => items.is_empty(),
        YamlKind::Map(entries) => entries.is_empty(),
    }
}

/// Checks that no added tool has the name of a tool that remote subagents bring.
pub fn check_tool_names(field: &YamlField, agent: &AgentDefinition) -> FieldResult<()> {
    if agent.remotes.is_empty() {
        return Ok(());
    }
    match agent.added_tool_names().find(|name| REMOTE_TOOLS.contains(name)) {
        Some(name) => Err(field.error(format!("`{name}` is a tool that remote subagents bring; rename yours"))),
        None => Ok(()),
    }
}
