//! Reads a stored agent's `hooks`, all of which must be worker hooks.

use std::path::Path;

use super::keys;
use crate::agent::definition::AgentDefinition;
use crate::agent::hooks::AgentHooks;
use crate::agent::reader::field::{FieldResult, YamlField, YamlTable};
use crate::agent::reader::hooks;

/// Adds the agent's own hooks to those that it has from its template or its parent. `own_tools` are the tools whose
/// approval is its own choice, and no hook of a stored agent lifts the approval of any other.
pub fn read(agent: &mut AgentDefinition, table: &YamlTable, own_tools: &[String]) -> FieldResult<()> {
    for (_, list) in table.read("hooks", YamlField::entries)?.unwrap_or_default() {
        for item in list.items()? {
            keys::table(&item, keys::WORKER_HOOK)?;
        }
    }
    let mut own = AgentDefinition::bare(&agent.name, agent.model.clone());
    hooks::read(&mut own, table, Path::new(""), Some(&[]))?;
    put_first(agent, &own.hooks);
    for may_allow in agent.hooks.list.iter_mut().filter_map(|hook| hook.may_allow.as_mut()) {
        *may_allow = own_tools.into();
    }
    Ok(())
}

/// The template's hooks run last, so that they judge whatever these hooks have made of a request, a reply or a result.
fn put_first(agent: &mut AgentDefinition, hooks: &AgentHooks) {
    agent.hooks.list.splice(..0, hooks.iter().cloned());
    agent.subagents.iter_mut().for_each(|subagent| put_first(subagent, &hooks.inherited()));
}
