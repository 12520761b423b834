//! Which tools an agent has, and under what policy. No two share a name.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::entry::Entry;
use super::{
    Options, ask, catalog, client, closure, declared, delete, download, edit, execute, glob, grep, ls, oversize, read,
    remote, served, task, todos, write,
};
use crate::agent::{BadSetting, Definition};
use crate::core::protocol::{DecisionKind, ToolSpec};
use crate::extension::DynMiddleware;
use crate::mcp;
use crate::skills::Placeholders;

/// The built-in names that `<server>_<tool>` can spell. Each keeps its meaning where its tool is not attached.
const RESERVED: &[&str] = &[
    "ask_human",
    "download_files",
    "edit_file",
    "load_tools",
    "read_file",
    "search_tools",
    "write_file",
    "write_todos",
];

#[derive(Clone)]
pub(super) struct Roster {
    pub attached: Vec<Arc<Entry>>,
    pub catalog: Vec<Arc<Entry>>,
    pub approvals: BTreeMap<String, Vec<DecisionKind>>,
    pub auto_approve: bool,
    pub runs_tools: bool,
    pub result_bytes: usize,
    pub middleware: Vec<Arc<dyn DynMiddleware>>,
    sees_images: bool,
    /// The most tools that the model takes in one request.
    max_tools: usize,
}

impl Roster {
    pub fn new(definition: &Definition, options: &Options) -> Self {
        let Options { shell, sees_images, context_window, .. } = *options;
        let result_bytes = oversize::limit(context_window);
        let config = &definition.sandbox;
        let placeholders = Arc::new(Placeholders::new(definition));
        let read_file = Entry::built_in(read::ReadFile { result_bytes, sees_images, placeholders });
        let mut attached = Vec::new();
        if definition.supervisor {
            attached.push(read_file);
        } else if definition.deep_agent {
            attached.extend([
                Entry::built_in(ls::Ls),
                read_file,
                Entry::built_in(write::WriteFile),
                Entry::built_in(edit::EditFile),
                Entry::built_in(delete::Delete),
                Entry::built_in(glob::Glob),
                Entry::built_in(grep::Grep),
                Entry::built_in(download::DownloadFiles),
            ]);
            let online = !config.network.is_empty();
            let execute = execute::Execute { timeout: config.timeout, max_timeout: config.max_timeout, online };
            attached.extend(shell.then(|| Entry::built_in(execute)));
        } else if definition.download_files {
            attached.push(Entry::built_in(download::DownloadFiles));
        }
        attached.extend(definition.runs_tools.then(|| Entry::built_in(todos::WriteTodos)));
        attached.extend((!definition.subagents.is_empty()).then(|| task::entry(definition)));
        attached.extend(definition.human_supervised.then(ask::entry));
        let offline = options.offline.as_deref();
        let packs = options.packs.as_path();
        let setting = declared::Setting { config, shell: shell && definition.code.executor.is_none(), offline, packs };
        attached.extend(definition.tools.iter().map(|tool| declared::entry(tool, false, setting)));
        let mut catalog: Vec<_> = definition.catalog.iter().map(|tool| declared::entry(tool, true, setting)).collect();
        for tool in &definition.code.tools {
            let list = if tool.on_demand { &mut catalog } else { &mut attached };
            list.push(closure::entry(tool));
        }
        attached.extend(remote::entries(&options.remotes));
        Self {
            attached,
            catalog,
            middleware: definition.code.middleware.clone(),
            approvals: definition.approvals.clone(),
            auto_approve: definition.auto_approve,
            runs_tools: definition.runs_tools,
            result_bytes,
            sees_images,
            max_tools: definition.model.max_tools().unwrap_or(usize::MAX),
        }
    }

    /// Refuses an agent whose attached tools cannot fit in a request. The tools of MCP servers never stop a start,
    /// since they can go to the catalog.
    pub fn check_size(&self, has_mcp_servers: bool) -> Result<(), BadSetting> {
        let has_catalog = has_mcp_servers || !self.catalog.is_empty();
        let count = self.attached.len() + if has_catalog { catalog::TOOL_NAMES.len() } else { 0 };
        if count <= self.max_tools {
            return Ok(());
        }
        let message = format!(
            "with the built-in ones, {count} tools are attached, and the model takes at most {}; move some to `catalog`",
            self.max_tools
        );
        Err(BadSetting::new("tools", message))
    }

    /// Adds the tools of MCP servers. Returns warnings about those that are left out, or are moved to the catalog.
    pub fn add_served(&mut self, mut tools: Vec<Arc<mcp::Tool>>) -> Vec<String> {
        let mut warnings = Vec::new();
        tools.retain(|tool| {
            let name = &tool.spec.name;
            let is_taken = self.has_name(name);
            if is_taken {
                warnings.push(format!(
                    "The MCP tool {name} is left out, since another tool has that name. Rename its server."
                ));
            }
            !is_taken
        });
        tools.iter().for_each(|tool| self.make_way_for(&tool.spec.name));
        let overflow = self.overflow(&tools);
        if !overflow.is_empty() {
            warnings.push(format!(
                "The model takes at most {} tools, so {} MCP tools are in the catalog, where the agent can search for \
                 them and load them. To choose which, set `tools` or `on_demand` on their servers.",
                self.max_tools,
                overflow.len()
            ));
        }
        for tool in tools {
            let is_on_demand = tool.on_demand || overflow.contains(&tool.spec.name);
            let list = if is_on_demand { &mut self.catalog } else { &mut self.attached };
            list.push(served::entry(tool, self.sees_images));
        }
        warnings
    }

    /// The names of the MCP tools that cannot be attached. They are taken from the largest servers first, and enough
    /// of them that a full selection can still be loaded.
    fn overflow(&self, tools: &[Arc<mcp::Tool>]) -> BTreeSet<String> {
        let mut wanted: Vec<_> = tools.iter().filter(|tool| !tool.on_demand).collect();
        let has_catalog = !self.catalog.is_empty() || wanted.len() < tools.len();
        if wanted.len() + if has_catalog { catalog::TOOL_NAMES.len() } else { 0 } <= self.free_slots() {
            return BTreeSet::new();
        }
        let mut sizes = BTreeMap::<&str, usize>::new();
        wanted.iter().for_each(|tool| *sizes.entry(tool.server()).or_default() += 1);
        wanted.sort_by_key(|tool| sizes[tool.server()]);
        let room = self.free_slots().saturating_sub(catalog::TOOL_NAMES.len() + catalog::MAX_LOADED);
        wanted.into_iter().skip(room).map(|tool| tool.spec.name.clone()).collect()
    }

    /// The same with a client's tools attached. A name that the agent has stays the agent's. Tools that have ceased to
    /// fit since the request was checked are left out.
    pub fn with_client_tools(&self, tools: &[ToolSpec]) -> Self {
        let mut roster = self.clone();
        for tool in tools.iter().filter(|tool| !self.has_name(&tool.name)).take(self.free_slots()) {
            roster.make_way_for(&tool.name);
            roster.attached.push(client::entry(tool));
        }
        // `load_tools` has to know how many slots are left.
        if let Some(position) = roster.attached.iter().position(|entry| entry.spec.name == catalog::LOAD_TOOLS) {
            roster.attached[position] = catalog::load_tools(&roster, roster.free_slots());
        }
        roster
    }

    /// How many tools a request can hold besides the attached ones.
    pub fn free_slots(&self) -> usize {
        self.max_tools.saturating_sub(self.attached.len())
    }

    /// A bundled tool in the catalog holds no name, since it makes way.
    pub fn has_name(&self, name: &str) -> bool {
        let catalog = self.catalog.iter().filter(|entry| !entry.traits.requires.bundled);
        RESERVED.contains(&name) || self.attached.iter().chain(catalog).any(|entry| entry.spec.name == name)
    }

    /// For a name that it does not [have](Self::has_name).
    pub fn make_way_for(&mut self, name: &str) {
        self.catalog.retain(|entry| entry.spec.name != name);
    }

    /// The attached ones come first.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.attached.iter().chain(&self.catalog).map(Arc::as_ref)
    }
}
