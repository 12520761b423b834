//! Which tools an agent has, and under what policy. No two share a name.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::entry::Entry;
use super::{
    Options, ask, closure, declared, delete, download, edit, execute, glob, grep, ls, oversize, read, remote, served,
    task, todos, write,
};
use crate::agent::Definition;
use crate::extension::DynMiddleware;
use crate::mcp;
use crate::protocol::DecisionKind;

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
}

impl Roster {
    pub fn new(definition: &Definition, options: &Options) -> Self {
        let Options { shell, sees_images, context_window, .. } = *options;
        let (result_bytes, config) = (oversize::limit(context_window), &definition.sandbox);
        let read_file = Entry::built_in(read::ReadFile { result_bytes, sees_images });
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
        let (offline, packs) = (options.offline.as_deref(), options.packs.as_path());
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
        }
    }

    /// The error is a warning that the tool is left out.
    pub fn add_served(&mut self, tool: Arc<mcp::Tool>) -> Result<(), String> {
        let name = tool.spec.name.as_str();
        if self.has_name(name) {
            return Err(format!(
                "The MCP tool {name} is left out, since another tool has that name. Rename its server."
            ));
        }
        self.make_way_for(name);
        let list = if tool.on_demand { &mut self.catalog } else { &mut self.attached };
        list.push(served::entry(tool, self.sees_images));
        Ok(())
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
