//! Builds an agent and all of its subagents. Each agent is read from up to three layers: its own keys override its
//! `options`, which override the registry entry that it uses.

use std::path::Path;

use super::approvals::{self, InterruptRules};
use super::declarations::{self, AgentDeclaration};
use super::document::ParsedAgent;
use super::field::{FieldResult, YamlField, YamlTable};
use super::model::{self, DEFAULT_MODEL};
use super::settings::{self, AGENT_KEYS, THREAD_KEYS};
use super::{code, hooks, remotes, reviewers, tools, web};
use crate::agent::definition::AgentDefinition;
use crate::agent::model_config::ModelConfig;
use crate::agent::registry::{AgentEntry, AgentRegistries, WORKSPACE_AGENT};
use crate::agent::review_mode::ReviewMode;
use crate::extension::AgentExtensions;
use crate::text::yaml::{YamlKind, YamlNode};

pub(super) const MAX_LEVELS: usize = 10;
/// The limit is for one file, and counts all levels together.
pub(super) const MAX_SUBAGENTS: usize = 200;

/// Builds the agent of a whole file. Relative paths start at `base`, the folder that holds `file`. `default_model` is
/// for a file that uses an agent of the registry, and names no model. `review` replaces the file's own `review`.
pub fn read(
    root: &YamlField,
    file: &Path,
    base: &Path,
    default_model: Option<&ModelConfig>,
    review: Option<ReviewMode>,
    registries: &AgentRegistries,
) -> FieldResult<AgentDefinition> {
    let declaration = AgentDeclaration::read(root, THREAD_KEYS, registries)?;
    let name = declaration.name()?;
    let model = match default_model {
        Some(model) if declaration.entry.is_some() && declaration.table.get("model").is_none() => model.clone(),
        _ => model::read(declaration.table.require("model", DEFAULT_MODEL)?, base)?,
    };
    let initial = AgentDefinition { file: Some(file.into()), ..AgentDefinition::bare(name, model) };
    AgentTreeBuilder { review, ..AgentTreeBuilder::new(base, registries) }.build(declaration, initial, None)
}

/// Builds the agent that a program describes.
pub fn read_parsed(
    parsed: &ParsedAgent,
    default_model: Option<&ModelConfig>,
    registries: &AgentRegistries,
) -> FieldResult<AgentDefinition> {
    let root = parsed.field();
    let declaration =
        AgentDeclaration { parsed: Some(parsed), ..AgentDeclaration::read(&root, THREAD_KEYS, registries)? };
    code::check_backend(&root, &declaration.table, &parsed.code)?;
    let mut table = root.table(&[AGENT_KEYS, THREAD_KEYS].concat())?;
    if let Some(registered) = declaration.entry.and_then(|entry| entry.parsed.as_ref()) {
        table = table.with_defaults(registered.field().table(AGENT_KEYS)?);
    }
    let model = match table.get("model") {
        None if declaration.code_layers().any(|layer| layer.code.provider.is_some()) => code::custom_model(),
        None if let Some(model) = default_model => model.clone(),
        _ => model::read(table.require("model", DEFAULT_MODEL)?, &parsed.base)?,
    };
    let AgentExtensions { backend, executor, .. } = parsed.code.clone();
    let code = AgentExtensions { backend, executor, ..AgentExtensions::default() };
    let initial =
        AgentDefinition { file: parsed.file.clone(), code, ..AgentDefinition::bare(declaration.name()?, model) };
    AgentTreeBuilder::new(&parsed.base, registries).build(declaration, initial, None)
}

/// Builds the agent of a registry entry, with no options.
pub fn read_entry(
    entry: &AgentEntry,
    model: ModelConfig,
    review: Option<ReviewMode>,
    registries: &AgentRegistries,
) -> FieldResult<AgentDefinition> {
    let empty_map = YamlNode { line: 1, kind: YamlKind::Map(Vec::new()) };
    let declaration = AgentDeclaration::from_entry(entry, &YamlField::root(&empty_map), None)?;
    let mut builder = AgentTreeBuilder { review, ..AgentTreeBuilder::new(Path::new(""), registries) };
    builder.build(declaration, AgentDefinition::bare(&entry.name, model), None)
}

/// The agent whose subagents are being built.
#[derive(Clone, Copy)]
struct ParentAgent<'a> {
    agent: &'a AgentDefinition,
    interrupt_on: &'a InterruptRules,
    /// The main agent is at level 0.
    level: usize,
}

struct AgentTreeBuilder<'a> {
    /// The folder that relative paths start from.
    base: &'a Path,
    registries: &'a AgentRegistries,
    subagent_count: usize,
    /// Takes the place of the main agent's `review`.
    review: Option<ReviewMode>,
}

impl<'a> AgentTreeBuilder<'a> {
    fn new(base: &'a Path, registries: &'a AgentRegistries) -> Self {
        Self { base, registries, subagent_count: 0, review: None }
    }

    /// Applies a declaration to `agent`, which holds the defaults and whatever is inherited.
    fn build(
        &mut self,
        declaration: AgentDeclaration,
        mut agent: AgentDefinition,
        parent: Option<ParentAgent>,
    ) -> FieldResult<AgentDefinition> {
        let layers: Vec<_> = declaration.code_layers().collect();
        let provider = declaration.custom_provider();
        let AgentDeclaration { field, table, entry, entry_settings, .. } = declaration;
        // Binding the table again shortens its lifetime, so that the table can borrow from `entry_settings`.
        let mut table: YamlTable = table;
        let own_rules = table.get("interrupt_on").cloned();
        let mut interrupt_on = match &own_rules {
            Some(field) => approvals::read(field)?,
            None => parent.map(|parent| parent.interrupt_on.clone()).unwrap_or_default(),
        };
        let tools_come_from_entry = entry.is_some() && table.get("tools").is_none();
        let mut registered_rules = None;
        let mut entry_rules = None;
        if let Some((entry, entry_settings)) = entry.zip(entry_settings.as_ref()) {
            let defaults = YamlField::root(entry_settings).table(&[AGENT_KEYS, &entry.option_keys()].concat())?;
            // An entry's approvals are only defaults, so the parent's approvals override them too.
            let default_rules = defaults.read("interrupt_on", approvals::read)?.unwrap_or_default();
            interrupt_on = default_rules.into_iter().chain(interrupt_on).collect();
            entry_rules = defaults.get("interrupt_on").cloned();
            if entry.parsed.is_some() {
                registered_rules = defaults.get("interrupt_on").cloned();
            }
            agent.description = Some(entry.description.clone());
            agent.supervisor = entry.supervisor;
            table = table.with_defaults(defaults);
        }
        if table.get("model").is_some() {
            agent.code.provider = provider;
        } else if provider.is_some() {
            agent.model = code::custom_model();
            agent.code.provider = provider;
        }
        if parent.is_none() {
            agent.review = self.review.or(table.read("review", YamlField::variant)?).unwrap_or(agent.review);
        }
        approvals::apply(&mut agent, &interrupt_on);
        settings::read(&mut agent, &table, self.base, parent.map(|parent| parent.agent))?;
        tools::read(&mut agent, &table, self.base, self.registries)?;
        // A worker is designed for its own tools, so it gets no default catalog, wherever it runs.
        if table.get("catalog").is_none() && entry.is_some_and(|entry| entry.name != WORKSPACE_AGENT) {
            agent.catalog.clear();
        }
        tools::require_approval_for_services(&mut agent, &table, tools_come_from_entry)?;
        approvals::share_execute_timeout(&mut agent);
        for rules in entry_rules.iter().chain(&own_rules) {
            reviewers::apply(&mut agent, rules, None)?;
        }
        code::attach(&mut agent, &field, &table, &layers, self.registries)?;

        let declared = declarations::read_subagents(&field, &table, &layers, self.registries)?;
        self.count_subagents(declared.remote.len(), &field)?;
        agent.remotes = declared.remote;
        remotes::check_tool_names(&field, &agent)?;
        web::check_tool_names(&field, &agent)?;

        let level = parent.map_or(0, |parent| parent.level + 1);
        let as_parent = ParentAgent { agent: &agent, interrupt_on: &interrupt_on, level };
        let mut subagents = Vec::new();
        for declaration in declared.local {
            subagents.push(self.build_subagent(declaration, as_parent)?);
        }
        let agent = agent.with_subagents(subagents);
        for rules in own_rules.iter().chain(&registered_rules) {
            approvals::check_names(rules, &agent)?;
        }
        hooks::check_tool_names(&table, &agent)?;
        Ok(agent)
    }

    fn build_subagent(&mut self, declaration: AgentDeclaration, parent: ParentAgent) -> FieldResult<AgentDefinition> {
        let Some(parsed) = declaration.parsed else { return self.build_child(declaration, parent) };
        // A subagent that a program describes has its own folder for relative paths.
        let mut builder = AgentTreeBuilder { base: &parsed.base, ..*self };
        let built = builder.build_child(declaration, parent).map_err(|error| parsed.error_in_parent(error));
        self.subagent_count = builder.subagent_count;
        built
    }

    /// Checks the limits on depth and number, and builds a subagent from what it inherits.
    fn build_child(&mut self, declaration: AgentDeclaration, parent: ParentAgent) -> FieldResult<AgentDefinition> {
        if parent.level == MAX_LEVELS {
            let message = format!("subagents go more than {MAX_LEVELS} levels deep; move some up");
            return Err(declaration.field.error(message));
        }
        self.count_subagents(1, &declaration.field)?;
        if declaration.entry.is_none() {
            declaration.table.require("description", "Finds sources.")?.trimmed_text()?;
        }
        let mut initial = parent.agent.child(declaration.name()?);
        initial.file = declaration.parsed.and_then(|parsed| parsed.file.clone()).or(initial.file);
        self.build(declaration, initial, Some(parent))
    }

    fn count_subagents(&mut self, added: usize, field: &YamlField) -> FieldResult<()> {
        self.subagent_count += added;
        if self.subagent_count > MAX_SUBAGENTS {
            return Err(field.error(format!("more than {MAX_SUBAGENTS} subagents in all; remove some")));
        }
        Ok(())
    }
}
