//! Derives a stored agent and all of its subagents. Each begins as a copy: the main agent of the template, and a new
//! subagent of its parent. So a setting that is not mentioned here is inherited.

use std::collections::HashSet;
use std::path::Path;

use super::restrictions::Restrictions;
use super::tools::{self, ListedTools};
use super::{context, hooks, keys, model, skills};
use crate::agent::context::ContextSchema;
use crate::agent::definition::AgentDefinition;
use crate::agent::model_config::ModelConfig;
use crate::agent::reader::field::{FieldResult, YamlField, YamlTable};
use crate::agent::reader::tree::{MAX_LEVELS, MAX_SUBAGENTS};
use crate::agent::reader::{self, access, approvals, remotes, reviewers, values, web};
use crate::agent::review_mode::ReviewMode;
use crate::agent::subagents::GENERAL_PURPOSE;

/// Returns the agent that the keys at `root` make of `template`.
pub fn read(
    template: &AgentDefinition,
    name: &str,
    root: &YamlField,
    uploads_folder: &Path,
) -> FieldResult<AgentDefinition> {
    let table = keys::table(root, &[keys::AGENT, keys::MAIN_AGENT_ONLY].concat())?;
    let mut agent = AgentDefinition { name: name.into(), ..template.clone() };
    // The copy is made again at the end, of the agent as it has become.
    agent.subagents.retain(|subagent| !subagent.is_built_in_copy());
    if let Some(field) = table.get("context_schema") {
        let schema = context::read(field, template.context_schema.as_ref())?;
        context::check_mounts(field, &schema, template)?;
        set_context_schema(&mut agent, &schema);
    }
    if let Some(field) = table.get("access") {
        agent.access_groups = Some(access::read(field, template.access_groups.as_deref())?);
    }
    // Neither value is narrower than the other: `calls` asks more often, but stages no folder and closes no network.
    if let Some(field) = table.get("review")
        && field.variant::<ReviewMode>()? != template.review
    {
        let inherited: &str = template.review.into();
        return Err(field.error(format!(
            "is `{inherited}` in the agent that this one derives from, and cannot be changed; `interrupt_on` adds approvals"
        )));
    }
    let place = TreePlace { level: 0, keeps_auto_approve: false };
    StoredTreeBuilder { template, uploads_folder, subagent_count: 0 }.build(agent, root, &table, place)
}

/// What a subagent takes from the keys of the agents above it, besides their settings.
#[derive(Clone, Copy)]
struct TreePlace {
    /// The main agent is at level 0.
    level: usize,
    keeps_auto_approve: bool,
}

struct StoredTreeBuilder<'a> {
    template: &'a AgentDefinition,
    uploads_folder: &'a Path,
    /// Counts the new subagents. The template's have been counted against its own limit.
    subagent_count: usize,
}

impl StoredTreeBuilder<'_> {
    /// Applies one agent's keys to `agent`, which holds what it inherits.
    fn build(
        &mut self,
        mut agent: AgentDefinition,
        field: &YamlField,
        table: &YamlTable,
        place: TreePlace,
    ) -> FieldResult<AgentDefinition> {
        let listed_tools = ListedTools::read(table, self.template)?;
        let restrictions = Restrictions::read(&agent, table, listed_tools.has_asking_tool())?;
        let keeps_auto_approve = restrictions.auto_approve().unwrap_or(place.keeps_auto_approve);
        let new_subagents = table.read("subagents", |field| pick_subagents(&mut agent, field))?.unwrap_or_default();
        restrictions.apply(&mut agent, keeps_auto_approve);
        self.read_settings(&mut agent, table)?;
        let own_tools = listed_tools.apply(&mut agent, self.template);
        restrictions.apply_interrupt_on(&mut agent, self.template, table, &own_tools)?;
        table.read("interrupt_on", |rules| reviewers::apply(&mut agent, rules, Some(self.template)))?;
        approvals::share_execute_timeout(&mut agent);
        remotes::check_tool_names(field, &agent)?;
        web::check_tool_names(field, &agent)?;
        hooks::read(&mut agent, table, &own_tools)?;

        let mut subagents = std::mem::take(&mut agent.subagents);
        for item in new_subagents {
            let below = TreePlace { level: place.level + 1, keeps_auto_approve };
            subagents.push(self.build_subagent(&agent, &item, below)?);
        }
        let mut agent = agent.with_subagents(subagents);
        restrictions.lift_subagents_approvals(&mut agent);
        table.read("interrupt_on", |rules| approvals::check_names(rules, &agent))?;
        reader::hooks::check_tool_names(table, &agent)?;
        Ok(agent)
    }

    /// Reads the keys that concern this agent alone, and its model.
    fn read_settings(&self, agent: &mut AgentDefinition, table: &YamlTable) -> FieldResult<()> {
        if let Some(description) = table.read("description", YamlField::text)? {
            agent.description = Some(description.trim().into());
        }
        // The template's prompt may hold the operator's rules, so it stays, after the agent's own.
        if let Some(own) = table.read("system_prompt", YamlField::text)? {
            let parts = [own].into_iter().chain(agent.system_prompt.as_deref()).filter(|part| !part.is_empty());
            agent.system_prompt = Some(Vec::from_iter(parts).join("\n\n"));
        }
        if let Some(field) = table.get("model") {
            let inherited = agent.model.clone();
            replace_model(agent, &inherited, &model::read(field, self.template)?);
        }
        if let Some(field) = table.get("features") {
            let features = keys::table(field, keys::FEATURES)?;
            let may_download = agent.download_files || agent.deep_agent && !agent.supervisor;
            if features.get("download_files").is_some() {
                agent.download_files = keys::switch(&features, "download_files", may_download)?;
            }
            agent.deep_agent = keys::switch(&features, "deep_agent", agent.deep_agent)?;
            agent.runs_tools = keys::switch(&features, "run_tools", agent.runs_tools)?;
        }
        agent.discover_memory = keys::switch(table, "discover_memory", agent.discover_memory)?;
        agent.discover_skills = keys::switch(table, "discover_skills", agent.discover_skills)?;
        agent.human_supervised = table.read("human_supervised", YamlField::boolean)?.unwrap_or(agent.human_supervised);
        agent.capture_output = table.read("capture_output", YamlField::boolean)?.unwrap_or_default();
        agent.isolated = table.read("isolated", YamlField::boolean)?.unwrap_or_default();
        if let Some(field) = table.get("response_format") {
            keys::check_schema(field)?;
            agent.response_format = Some(values::json_schema(field)?);
        }
        table.read("mcp_servers", |field| tools::read_mcp_servers(agent, field))?;
        table.read("skills", |field| skills::read(agent, field, self.uploads_folder))?;
        Ok(())
    }

    fn build_subagent(
        &mut self,
        parent: &AgentDefinition,
        item: &YamlField,
        place: TreePlace,
    ) -> FieldResult<AgentDefinition> {
        self.subagent_count += 1;
        if self.subagent_count > MAX_SUBAGENTS {
            return Err(item.error(format!("more than {MAX_SUBAGENTS} subagents in all; remove some")));
        }
        if place.level > MAX_LEVELS {
            return Err(item.error(format!("subagents go more than {MAX_LEVELS} levels deep; move some up")));
        }
        let table = subagent_table(item)?;
        table.require("description", "Finds sources.")?.trimmed_text()?;
        // As in a file, a new subagent has none of its parent's tools, skills and memory.
        let mut initial = AgentDefinition {
            name: subagent_name(item)?.into(),
            human_supervised: false,
            tools: Vec::new(),
            catalog: Vec::new(),
            mcp_servers: Vec::new(),
            memory: Vec::new(),
            host_memory: Vec::new(),
            skills: Vec::new(),
            bundled_skills: false,
            discover_skills: false,
            ..parent.copy_as_subagent()
        };
        initial.code.tools.clear();
        self.build(initial, item, &table, place)
    }
}

/// Keeps only those of the agent's inherited subagents that the list names. Returns the items that add a subagent.
fn pick_subagents<'a>(agent: &mut AgentDefinition, list: &YamlField<'a>) -> FieldResult<Vec<YamlField<'a>>> {
    let mut names = HashSet::new();
    let mut picked = HashSet::new();
    let mut added = Vec::new();
    for item in list.items()? {
        let name = subagent_name(&item)?;
        if !names.insert(name) {
            return Err(item.error(format!("two subagents are called `{name}`; give one another `name`")));
        }
        let local = agent.subagents.iter().map(|subagent| &subagent.name);
        let mut inherited = local.chain(agent.remotes.iter().map(|remote| &remote.name));
        if item.is_map() {
            added.push(item);
        } else if name == GENERAL_PURPOSE || inherited.any(|other| other == name) {
            picked.insert(name);
        } else if agent.is_subagent {
            return Err(item.error("only the main agent can pick among the template's subagents; describe this one"));
        } else {
            return Err(
                item.error(format!("the template has no subagent `{name}`; describe it, as {{name, description}}"))
            );
        }
    }
    // Every agent has this subagent, so a template's own is not dropped for the built-in one.
    if !names.contains(GENERAL_PURPOSE) {
        picked.insert(GENERAL_PURPOSE);
    }
    agent.subagents.retain(|subagent| picked.contains(subagent.name.as_str()));
    agent.remotes.retain(|remote| picked.contains(remote.name.as_str()));
    Ok(added)
}

fn subagent_table<'a>(item: &YamlField<'a>) -> FieldResult<YamlTable<'a>> {
    keys::table(item, &[keys::AGENT, keys::SUBAGENT_ONLY].concat())
}

fn subagent_name<'a>(item: &YamlField<'a>) -> FieldResult<&'a str> {
    if item.is_map() {
        values::agent_name(subagent_table(item)?.require("name", "reviewer")?)
    } else {
        values::agent_name(item)
    }
}

fn set_context_schema(agent: &mut AgentDefinition, schema: &ContextSchema) {
    agent.context_schema = Some(schema.clone());
    agent.subagents.iter_mut().for_each(|subagent| set_context_schema(subagent, schema));
}

/// Gives the `new` model to the agent, and to those of its subagents that have followed it in having the `old` one.
fn replace_model(agent: &mut AgentDefinition, old: &ModelConfig, new: &ModelConfig) {
    if agent.model == *old {
        agent.model = new.clone();
        agent.code.provider = None;
        agent.subagents.iter_mut().for_each(|subagent| replace_model(subagent, old, new));
    }
}
