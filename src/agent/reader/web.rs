//! Reads `web`. A subagent begins with its parent's settings, and can only narrow them.

use reqwest::Url;

use super::field::{FieldResult, YamlField};
use super::{network, values};
use crate::agent::definition::AgentDefinition;
use crate::agent::network::NetworkAllowList;
use crate::agent::web::{SearchConfig, SearchProvider, WebConfig};

/// `parent` is `None` for the main agent.
pub fn read(field: &YamlField, parent: Option<&WebConfig>) -> FieldResult<WebConfig> {
    if is_false(field) {
        return Ok(WebConfig::default());
    }
    if !field.is_map() {
        return Err(field.expected("false, or a map such as {fetch: [docs.python.org]}"));
    }
    let table = field.table(&["fetch", "search"])?;
    let mut web = parent.cloned().unwrap_or_default();
    if let Some(field) = table.get("fetch") {
        web.fetch = fetch_hosts(field)?;
        web.fetch_asks |= web.fetch.includes_public();
        if parent.is_some_and(|parent| !web.fetch.is_within(&parent.fetch)) {
            return Err(field.error("is wider than the parent's; narrow it, or widen that"));
        }
    }
    if let Some(field) = table.get("search") {
        web.search = if is_false(field) { None } else { Some(search(field)?) };
        if web.search.is_some() && parent.is_some_and(|parent| parent.search != web.search) {
            return Err(field.error("a subagent searches as its parent does; set this on the parent, or to false"));
        }
    }
    Ok(web)
}

fn is_false(field: &YamlField) -> bool {
    field.boolean().is_ok_and(|is_on| !is_on)
}

fn fetch_hosts(field: &YamlField) -> FieldResult<NetworkAllowList> {
    match field.boolean() {
        Ok(true) => Ok(NetworkAllowList::public()),
        Err(_) if field.items().is_err() => Err(field.expected("true, false or a list of hosts, such as [docs.rs]")),
        _ => network::network(field),
    }
}

fn search(field: &YamlField) -> FieldResult<SearchConfig> {
    let table = field.table(&["provider", "url", "api_key_env"])?;
    let provider: SearchProvider = table.require("provider", "brave")?.variant()?;
    let url = match provider.service() {
        Some(service) if table.get("url").is_none() => service.url.into(),
        _ => values::url(table.require("url", "http://127.0.0.1:8888")?)?,
    };
    Ok(SearchConfig {
        provider,
        url: Url::parse(&url).map_err(|error| field.error(error.to_string()))?,
        api_key_env: table.read("api_key_env", YamlField::variable_name)?,
    })
}

/// Checks that no added tool has the name of a tool that `web` attaches.
pub fn check_tool_names(field: &YamlField, agent: &AgentDefinition) -> FieldResult<()> {
    match agent.web.tool_names().find(|name| agent.added_tool_names().any(|added| added == *name)) {
        Some(name) => Err(field.error(format!("`{name}` is a tool that `web` brings; rename yours, or turn that off"))),
        None => Ok(()),
    }
}
