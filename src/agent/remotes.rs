//! The entries of `subagents` that are on another server.

use std::collections::BTreeMap;
use std::time::Duration;

use super::field::{Field, Result, boolean};
use super::subagents::GENERAL_PURPOSE;
use super::{Definition, model, settings};
use crate::text::yaml::Kind;

/// What makes an entry remote.
pub(super) const SIGNS: [&str; 2] = ["url", "agent"];
const KEYS: &[&str] = &["name", "description", "url", "agent", "protocol", "api_key_env", "headers", "timeout"];
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// The tools of an agent that has remote subagents. In any other, the names are free.
pub const REMOTE_TOOLS: [&str; 6] = [
    "start_async_task",
    "check_async_task",
    "wait_async_task",
    "update_async_task",
    "cancel_async_task",
    "list_async_tasks",
];

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteAgent {
    pub name: String,
    pub description: String,
    pub url: String,
    /// Its name on that server, or an assistant's id.
    pub agent: String,
    /// `None` has the server asked.
    pub protocol: Option<RemoteProtocol>,
    pub api_key_env: Option<String>,
    /// `${NAME}` in a value stands for that environment variable.
    pub headers: BTreeMap<String, String>,
    /// For one request.
    pub timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemoteProtocol {
    Holdfast,
    LangGraph,
}

/// `None` for a subagent of this server's.
pub(super) fn read(item: &Field) -> Result<Option<RemoteAgent>> {
    if !item.is_map() {
        return Ok(None);
    }
    let entries = item.entries()?;
    if !entries.iter().any(|(key, field)| SIGNS.contains(key) && !is_off(field)) {
        return Ok(None);
    }
    if let Some((_, field)) = entries.iter().find(|(key, _)| !KEYS.contains(key) && settings::KEYS.contains(key)) {
        return Err(field.fault("a remote subagent is set up on its own server; remove the key"));
    }
    let table = item.table(KEYS)?;
    let name = table.require("name", "analyst")?;
    if settings::name(name)? == GENERAL_PURPOSE {
        return Err(name.fault("this is the default subagent of `task`, which cannot be remote; choose another name"));
    }
    let protocols =
        [("auto", None), ("holdfast", Some(RemoteProtocol::Holdfast)), ("langgraph", Some(RemoteProtocol::LangGraph))];
    Ok(Some(RemoteAgent {
        name: settings::name(name)?.into(),
        url: model::url(table.require("url", "https://agents.example.com")?)?,
        agent: table.require("agent", "analyst")?.word()?.into(),
        description: table.require("description", "Finds sources.")?.word()?.into(),
        protocol: table.read("protocol", |field| field.choice(&protocols))?.flatten(),
        api_key_env: table.read("api_key_env", Field::variable)?,
        headers: table.read("headers", model::headers)?.unwrap_or_default(),
        timeout: table.read("timeout", Field::seconds)?.unwrap_or(DEFAULT_TIMEOUT),
    }))
}

fn is_off(field: &Field) -> bool {
    match &field.node.kind {
        Kind::Null => true,
        Kind::Scalar { text, .. } => boolean(text) == Some(false),
        Kind::List(items) => items.is_empty(),
        Kind::Map(entries) => entries.is_empty(),
    }
}

pub(super) fn check_tool_names(field: &Field, agent: &Definition) -> Result<()> {
    let declared = agent.tools.iter().chain(&agent.catalog).map(|tool| tool.spec.name.as_str());
    let mut names = declared.chain(agent.code.tools.iter().map(|tool| tool.spec.name.as_str()));
    match names.find(|name| !agent.remotes.is_empty() && REMOTE_TOOLS.contains(name)) {
        Some(name) => Err(field.fault(format!("`{name}` is a tool that remote subagents bring; rename yours"))),
        None => Ok(()),
    }
}
