//! Builds an agent and all below it. Each is read from up to three layers: its own keys, over its `options`, over the
//! registry entry that it uses.

use std::path::Path;

use super::approvals::{self, Overrides};
use super::draft::Written;
use super::field::{Field, Result, Table};
use super::registry::{AgentEntry, Registries, WORKSPACE_AGENT};
use super::{Definition, ModelConfig, RemoteAgent, Requirements, code, lacking_each, model, remotes, settings, tools};
use crate::extension::Code;
use crate::text::yaml::{Kind, Node};

const MAX_LEVELS: usize = 10;
/// In one file, at all levels together.
const MAX_SUBAGENTS: usize = 200;
/// What a supervisor calls its workspace worker.
const WORKSPACE_WORKER: &str = "deepagent";

impl AgentEntry {
    /// The agent by itself, under its canonical name.
    pub fn standalone(&self, model: ModelConfig, registries: &Registries) -> std::result::Result<Definition, String> {
        let nothing = Node { line: 1, kind: Kind::Map(Vec::new()) };
        let build = || {
            let request = Request::of(self, &Field::root(&nothing), None)?;
            Builder::new(Path::new(""), registries).build(request, Definition::bare(&self.name, model), None)
        };
        build().map_err(|fault| format!("{}: {}: {}", self.name, fault.key, fault.message))
    }

    /// What it and its attached tools need and this machine lacks. This blocks.
    pub fn lacking(&self, registries: &Registries) -> std::result::Result<Vec<String>, String> {
        let agent = self.standalone(ModelConfig::new(super::Provider::Scripted(String::new()), ""), registries)?;
        let agents = std::iter::once(&agent).chain(&agent.subagents).filter(|agent| agent.runs_tools);
        // One that names variables can work without the tools that need others.
        let is_essential = |tool: &&Requirements| {
            self.requires.env.is_empty() || tool.env.iter().all(|name| self.requires.env.contains(name))
        };
        let of_tools = agents.flat_map(|agent| &agent.tools).map(|tool| &tool.requires).filter(is_essential);
        let own = Some(&self.requires).filter(|_| agent.runs_tools);
        let mut lacks = Vec::new();
        for sentence in lacking_each(own.into_iter().chain(of_tools)).concat() {
            if !lacks.contains(&sentence) {
                lacks.push(sentence);
            }
        }
        Ok(lacks)
    }
}

/// The agent of a whole file. Relative paths start at `base`, the folder that holds `file`.
pub fn read(root: &Field, file: &Path, base: &Path, registries: &Registries) -> Result<Definition> {
    let request = Request::read(root, settings::THREAD_KEYS, registries)?;
    let name = request.name()?;
    let model = model::read(request.table.require("model", model::EXAMPLE)?, base)?;
    let start = Definition { file: Some(file.into()), ..Definition::bare(name, model) };
    Builder::new(base, registries).build(request, start, None)
}

/// The agent that a program describes.
pub(super) fn read_written(written: &Written, registries: &Registries) -> Result<Definition> {
    let root = written.field();
    let request = Request { written: Some(written), ..Request::read(&root, settings::THREAD_KEYS, registries)? };
    code::check_place(&root, &request.table, &written.code, true)?;
    let mut table = root.table(&[settings::KEYS, settings::THREAD_KEYS].concat())?;
    if let Some(entry) = request.entry.and_then(|entry| entry.written.as_ref()) {
        table = table.over(entry.field().table(settings::KEYS)?);
    }
    let model = match table.get("model") {
        None if request.layers().any(|layer| layer.code.provider.is_some()) => code::custom_model(),
        _ => model::read(table.require("model", model::EXAMPLE)?, &written.base)?,
    };
    let Code { backend, executor, .. } = written.code.clone();
    let code = Code { backend, executor, ..Code::default() };
    let start = Definition { file: written.file.clone(), code, ..Definition::bare(request.name()?, model) };
    Builder::new(&written.base, registries).build(request, start, None)
}

/// What the user wrote of one agent.
struct Request<'a> {
    field: Field<'a>,
    table: Table<'a>,
    entry: Option<&'a AgentEntry>,
    /// The settings of its entry, under its options.
    defaults: Option<Node>,
    default_name: Option<&'a str>,
    /// For one that a program describes.
    written: Option<&'a Written>,
}

impl<'a> Request<'a> {
    /// `more` are the keys that belong to its place in the tree.
    fn read(field: &Field<'a>, more: &[&str], registries: &'a Registries) -> Result<Self> {
        let table = field.table(&[settings::KEYS, more].concat())?;
        let Some(used) = table.get("use") else {
            if let Some(options) = table.get("options") {
                return Err(options.fault("options are for an agent from the registry; add `use`, or remove them"));
            }
            return Ok(Self {
                field: field.clone(),
                table,
                entry: None,
                defaults: None,
                default_name: None,
                written: None,
            });
        };
        let entry = registries.agents.get(used.word()?).map_err(|message| used.fault(message))?;
        let request = Self::of(entry, field, table.get("options"))?;
        Ok(Self { table: table.over(request.table), ..request })
    }

    fn of(entry: &'a AgentEntry, field: &Field<'a>, options: Option<&Field<'a>>) -> Result<Self> {
        let table = options.map_or_else(|| Ok(Table::empty(field)), |options| options.table(&entry.option_keys()))?;
        let (defaults, table) = entry.configure(table)?;
        Ok(Self {
            field: field.clone(),
            table,
            entry: Some(entry),
            defaults: Some(defaults),
            default_name: Some(&entry.name),
            written: None,
        })
    }

    /// What brings code to it: its registry entry, and then itself.
    fn layers(&self) -> impl Iterator<Item = &'a Written> + use<'a> {
        self.entry.and_then(|entry| entry.written.as_deref()).into_iter().chain(self.written)
    }

    fn name(&self) -> Result<&'a str> {
        match self.default_name {
            Some(name) if self.table.get("name").is_none() => Ok(name),
            _ => settings::name(self.table.require("name", "reviewer")?),
        }
    }
}

#[derive(Clone, Copy)]
struct Parent<'a> {
    agent: &'a Definition,
    interrupt_on: &'a Overrides,
    /// 0 for the main agent.
    level: usize,
}

struct Builder<'a> {
    base: &'a Path,
    registries: &'a Registries,
    subagents: usize,
}

impl<'a> Builder<'a> {
    fn new(base: &'a Path, registries: &'a Registries) -> Self {
        Self { base, registries, subagents: 0 }
    }

    fn build(&mut self, request: Request, mut agent: Definition, parent: Option<Parent>) -> Result<Definition> {
        let layers: Vec<_> = request.layers().collect();
        let Request { field, table, entry, defaults, written: own, .. } = request;
        let mut table: Table = table;
        // A model that it names outranks the provider of its entry.
        let provider = match table.get("model") {
            Some(_) => own.and_then(|own| own.code.provider.clone()),
            None => layers.iter().rev().find_map(|layer| layer.code.provider.clone()),
        };
        let written = table.get("interrupt_on").cloned();
        let mut interrupt_on = match &written {
            Some(field) => approvals::read(field)?,
            None => parent.map(|parent| parent.interrupt_on.clone()).unwrap_or_default(),
        };
        let has_workers_tools = entry.is_some() && table.get("tools").is_none();
        let mut registered = None;
        if let Some((entry, defaults)) = entry.zip(defaults.as_ref()) {
            let defaults = Field::root(defaults).table(&[settings::KEYS, &entry.option_keys()].concat())?;
            // An entry's approvals are defaults, so a parent's are laid over them too.
            let approvals = defaults.read("interrupt_on", approvals::read)?.unwrap_or_default();
            interrupt_on = approvals.into_iter().chain(interrupt_on).collect();
            registered = defaults.get("interrupt_on").cloned().filter(|_| entry.written.is_some());
            agent.description = Some(entry.description.clone());
            agent.supervisor = entry.supervisor;
            table = table.over(defaults);
        }
        if table.get("model").is_some() {
            agent.code.provider = provider;
        } else if provider.is_some() {
            (agent.model, agent.code.provider) = (code::custom_model(), provider);
        }
        approvals::lay_over(&mut agent, &interrupt_on);
        settings::read(&mut agent, &table, self.base, parent.map(|parent| parent.agent))?;
        tools::read(&mut agent, &table, self.base, self.registries)?;
        // A worker is made for its own tools, wherever it runs.
        if table.get("catalog").is_none() && entry.is_some_and(|entry| entry.name != WORKSPACE_AGENT) {
            agent.catalog.clear();
        }
        tools::ask_before_services(&mut agent, &table, has_workers_tools)?;
        approvals::share_patience(&mut agent);
        let codes: Vec<_> = layers.iter().map(|layer| &layer.code).collect();
        code::attach(&mut agent, (&field, &table), &codes, self.registries)?;

        let (requests, remote) = requests(&field, &table, &layers, self.registries)?;
        self.count(remote.len(), &field)?;
        agent.remotes = remote;
        remotes::check_tool_names(&field, &agent)?;

        let level = parent.map_or(0, |parent| parent.level + 1);
        let as_parent = Parent { agent: &agent, interrupt_on: &interrupt_on, level };
        let subagents = requests.into_iter().map(|request| self.subagent(request, as_parent)).collect::<Result<_>>()?;
        let agent = agent.with_subagents(subagents);
        written.iter().chain(&registered).try_for_each(|field| approvals::check_names(field, &agent))?;
        Ok(agent)
    }

    fn subagent(&mut self, request: Request, parent: Parent) -> Result<Definition> {
        let Some(written) = request.written else { return self.descend(request, parent) };
        // It has a folder of its own for relative paths.
        let mut builder = Builder { base: &written.base, registries: self.registries, subagents: self.subagents };
        let built = builder.descend(request, parent).map_err(|fault| written.pass_up(fault));
        self.subagents = builder.subagents;
        built
    }

    fn count(&mut self, more: usize, field: &Field) -> Result<()> {
        self.subagents += more;
        match self.subagents > MAX_SUBAGENTS {
            true => Err(field.fault(format!("more than {MAX_SUBAGENTS} subagents in all; remove some"))),
            false => Ok(()),
        }
    }

    fn descend(&mut self, request: Request, parent: Parent) -> Result<Definition> {
        if parent.level == MAX_LEVELS {
            return Err(request.field.fault(format!("subagents go more than {MAX_LEVELS} levels deep; move some up")));
        }
        self.count(1, &request.field)?;
        if request.entry.is_none() {
            request.table.require("description", "Finds sources.")?.word()?;
        }
        let mut start = parent.agent.child(request.name()?);
        start.file = request.written.and_then(|written| written.file.clone()).or(start.file);
        self.build(request, start, Some(parent))
    }
}

/// An agent's subagents and workers, local and remote. All their names and options are checked before any is built.
fn requests<'a>(
    field: &Field<'a>,
    table: &Table<'a>,
    layers: &[&'a Written],
    registries: &'a Registries,
) -> Result<(Vec<Request<'a>>, Vec<RemoteAgent>)> {
    let entry = |name, field: &Field| registries.agents.get(name).map_err(|message| field.fault(message));
    let mut requests = Vec::new();
    let mut remote = Vec::new();
    for key in ["workers", "subagents"] {
        for item in table.read(key, Field::items)?.unwrap_or_default() {
            if let Some(agent) = remotes::read(&item)? {
                remote.push((item, agent));
                continue;
            }
            requests.push(match item.is_map() {
                true => declared(&item, registries)?,
                false => Request::of(entry(item.word()?, &item)?, &item, None)?,
            });
        }
    }
    for written in layers.iter().flat_map(|layer| &layer.subagents) {
        if let Some(agent) = remotes::read(&written.field()).map_err(|fault| written.pass_up(fault))? {
            remote.push((field.clone(), agent));
            continue;
        }
        let read = || {
            let request = declared(&written.field(), registries)?;
            code::check_place(&request.field, &request.table, &written.code, false)?;
            request.name()?;
            Ok(Request { written: Some(written), ..request })
        };
        requests.push(read().map_err(|fault| written.pass_up(fault))?);
    }
    if let Some(option) = table.get(WORKSPACE_WORKER)
        && (option.is_map() || option.flag()?)
    {
        let request = Request::of(entry(WORKSPACE_AGENT, field)?, option, option.is_map().then_some(option))?;
        requests.push(Request { default_name: Some(WORKSPACE_WORKER), ..request });
    }
    let twice =
        |field: &Field, name: &str| field.fault(format!("two subagents are called `{name}`; give one another `name`"));
    let mut names = std::collections::HashSet::new();
    for request in &requests {
        if let Some(entry) = request.entry.filter(|entry| entry.supervisor) {
            let message = format!("`{}` uses workers and cannot be one; use it at the top of the file", entry.name);
            return Err(request.field.fault(message));
        }
        let name = request.name()?;
        if !names.insert(name) {
            return Err(twice(&request.field, name));
        }
    }
    if let Some((field, agent)) = remote.iter().find(|(_, agent)| !names.insert(&agent.name)) {
        return Err(twice(field, &agent.name));
    }
    Ok((requests, remote.into_iter().map(|(_, agent)| agent).collect()))
}

fn declared<'a>(item: &Field<'a>, registries: &'a Registries) -> Result<Request<'a>> {
    if let Some((_, field)) = item.entries()?.iter().find(|(key, _)| settings::THREAD_KEYS.contains(key)) {
        return Err(field.fault("belongs to the thread, which subagents share; set it at the top of the file"));
    }
    Request::read(item, &[&["capture_output"][..], &remotes::SIGNS].concat(), registries)
}
