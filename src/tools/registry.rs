//! Which tools an agent has, and which of them need an approval. No two tools share a name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::registered_tool::{RegisteredTool, ToolAttributes};
use super::{
    ask, catalog, client, closure, declared, delete, download, edit, execute, glob, grep, ls, mcp_tool, process, read,
    remote, result_limit, task, todos, web_fetch, web_search, write,
};
use crate::agent::{AgentDefinition, BadSetting, ToolReviewers};
use crate::core::protocol::{DecisionKind, ToolSpec};
use crate::extension::{DynMiddleware, Replay};
use crate::mcp;
use crate::remote::RemoteAgentClient;
use crate::sandbox::shell::{SUPPORTS_BACKGROUND, SecretTextMasker};
use crate::skills::PlaceholderResolver;
use crate::web::SearchClient;

/// What an agent's tools need to know about the server and the model.
pub struct ToolProviderOptions {
    /// Whether the agent has a shell. Without a shell there is no `execute`, and declared tools are unavailable.
    pub has_shell: bool,
    /// Set if no command can have a network, and says why. Declared tools that need a network are then unavailable.
    pub offline_reason: Option<String>,
    pub sees_images: bool,
    pub context_window: Option<u32>,
    /// The folder into which packs are unpacked.
    pub packs_folder: PathBuf,
    pub mcp: Arc<mcp::McpServerPool>,
    pub remotes: Arc<[RemoteAgentClient]>,
    /// The client of the provider in `web.search`.
    pub search: Option<Arc<SearchClient>>,
}

/// The built-in names that an MCP tool's `<server>_<tool>` name could collide with. They stay reserved even if the
/// built-in tool is not attached.
const RESERVED_NAMES: &[&str] = &[
    "ask_human",
    "download_files",
    "edit_file",
    "load_tools",
    "read_file",
    "search_tools",
    "write_file",
    "write_todos",
];

/// The tools of one agent, with the policy that applies to their calls.
#[derive(Clone)]
pub(super) struct ToolRegistry {
    /// The tools that the model is sent in every request.
    pub attached: Vec<Arc<RegisteredTool>>,
    /// The tools that the model is sent only after it has loaded them.
    pub catalog: Vec<Arc<RegisteredTool>>,
    /// The `interrupt_on` rules: the decisions that a person may make, by tool name. An empty list turns approval off.
    approvals: BTreeMap<String, Vec<DecisionKind>>,
    /// The names of the tools whose calls no standing approval covers.
    asks_every_time: BTreeSet<String>,
    /// The rules that have reviewers, by tool name. They hold under `auto_approve` too.
    reviewers: BTreeMap<String, ToolReviewers>,
    pub auto_approve: bool,
    /// Set under `review: effects`, unless nobody is asked. Holds the mount points of the writable store mounts.
    pub guarded_stores: Option<Vec<String>>,
    /// If false, no tool runs. A call is returned as the agent's answer instead.
    pub runs_tools: bool,
    pub max_result_bytes: usize,
    pub middleware: Vec<Arc<dyn DynMiddleware>>,
    /// Answers the calls that must not run in a test.
    pub replay: Option<Arc<dyn Replay>>,
    sees_images: bool,
    /// The most tools that the model takes in one request.
    max_tools: usize,
}

impl ToolRegistry {
    pub fn new(definition: &AgentDefinition, options: &ToolProviderOptions) -> Self {
        let max_result_bytes = result_limit::max_bytes(options.context_window);
        let mut attached = built_in_tools(definition, options, max_result_bytes);
        let environment = declared::DeclaredToolEnvironment {
            config: &definition.sandbox,
            review: definition.review,
            has_shell: options.has_shell && definition.code.executor.is_none(),
            offline_reason: options.offline_reason.as_deref(),
            packs_folder: &options.packs_folder,
        };
        attached.extend(definition.tools.iter().map(|tool| declared::build(tool, false, environment)));
        let mut catalog: Vec<_> =
            definition.catalog.iter().map(|tool| declared::build(tool, true, environment)).collect();
        for tool in &definition.code.tools {
            let list = if tool.on_demand { &mut catalog } else { &mut attached };
            list.push(closure::build(tool));
        }
        attached.extend(remote::build_all(&options.remotes));
        Self {
            attached,
            catalog,
            middleware: definition.code.middleware.clone(),
            replay: definition.code.replay.clone(),
            approvals: definition.approvals.clone(),
            asks_every_time: definition.asks_every_time.clone(),
            reviewers: definition.reviewers.clone(),
            auto_approve: definition.auto_approve,
            guarded_stores: definition.asks_about_effects().then(|| definition.guarded_store_mounts()),
            runs_tools: definition.runs_tools,
            max_result_bytes,
            sees_images: options.sees_images,
            max_tools: definition.model.max_tools().unwrap_or(usize::MAX),
        }
    }

    /// Refuses an agent whose attached tools do not fit in a request. The tools of MCP servers never prevent a start,
    /// since they can be moved to the catalog.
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

    /// Adds the tools of MCP servers. Returns warnings about the tools that were left out or moved to the catalog.
    pub fn add_mcp_tools(&mut self, mut tools: Vec<Arc<mcp::McpTool>>) -> Vec<String> {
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
        for tool in &tools {
            self.remove_bundled_tool(&tool.spec.name);
        }
        let overflow = self.overflowing_mcp_tools(&tools);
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
            list.push(mcp_tool::build(tool, self.sees_images));
        }
        warnings
    }

    /// Returns the names of the MCP tools that cannot be attached. They are taken from the largest servers first.
    /// Enough are taken to leave room for loading the maximum number of catalog tools.
    fn overflowing_mcp_tools(&self, tools: &[Arc<mcp::McpTool>]) -> BTreeSet<String> {
        let mut to_attach: Vec<_> = tools.iter().filter(|tool| !tool.on_demand).collect();
        let has_catalog = !self.catalog.is_empty() || to_attach.len() < tools.len();
        let catalog_slots = if has_catalog { catalog::TOOL_NAMES.len() } else { 0 };
        if to_attach.len() + catalog_slots <= self.free_slots() {
            return BTreeSet::new();
        }
        let mut server_sizes = BTreeMap::<&str, usize>::new();
        for tool in &to_attach {
            *server_sizes.entry(tool.server()).or_default() += 1;
        }
        to_attach.sort_by_key(|tool| server_sizes[tool.server()]);
        let room = self.free_slots().saturating_sub(catalog::TOOL_NAMES.len() + catalog::MAX_LOADED);
        to_attach.into_iter().skip(room).map(|tool| tool.spec.name.clone()).collect()
    }

    /// Attaches `search_tools` and `load_tools`, if there is a catalog. Call this after all other tools are added.
    pub fn attach_catalog_tools(&mut self) {
        if self.catalog.is_empty() {
            return;
        }
        let free_slots = self.free_slots().saturating_sub(catalog::TOOL_NAMES.len());
        let load_tools = catalog::build_load_tools(&self.catalog, &self.attached, free_slots);
        self.attached.extend([catalog::build_search_tools(&self.catalog), load_tools]);
    }

    /// Returns a copy with a client's tools attached. A client's tool is left out if the agent has a tool of that name,
    /// or if the tool has ceased to fit since the request was checked.
    pub fn with_client_tools(&self, tools: &[ToolSpec]) -> Self {
        let mut registry = self.clone();
        for tool in tools.iter().filter(|tool| !self.has_name(&tool.name)).take(self.free_slots()) {
            registry.remove_bundled_tool(&tool.name);
            registry.attached.push(client::build(tool));
        }
        // `load_tools` has to know how many slots are left.
        if let Some(position) = registry.attached.iter().position(|tool| tool.spec.name == catalog::LOAD_TOOLS) {
            registry.attached[position] =
                catalog::build_load_tools(&registry.catalog, &registry.attached, registry.free_slots());
        }
        registry
    }

    /// Returns how many tools a request can hold besides the attached tools.
    pub fn free_slots(&self) -> usize {
        self.max_tools.saturating_sub(self.attached.len())
    }

    /// Returns whether `name` is taken. A bundled tool in the catalog does not take its name, since another tool may
    /// replace it.
    pub fn has_name(&self, name: &str) -> bool {
        let catalog = self.catalog.iter().filter(|tool| !tool.attributes.requires.bundled);
        RESERVED_NAMES.contains(&name) || self.attached.iter().chain(catalog).any(|tool| tool.spec.name == name)
    }

    /// Removes the bundled tool of this name from the catalog, if there is one. The name must not be
    /// [taken](Self::has_name).
    fn remove_bundled_tool(&mut self, name: &str) {
        self.catalog.retain(|tool| tool.spec.name != name);
    }

    /// Returns the attached tools, and then the tools in the catalog.
    pub fn tools(&self) -> impl Iterator<Item = &RegisteredTool> {
        self.attached.iter().chain(&self.catalog).map(Arc::as_ref)
    }

    pub fn get(&self, name: &str) -> Option<&RegisteredTool> {
        self.tools().find(|tool| tool.spec.name == name)
    }

    /// Returns whether the operator wants a decision on each call of the tool, whatever was decided before.
    pub fn asks_every_time(&self, tool: &RegisteredTool, acts_as_command: bool) -> bool {
        let is_like_execute = acts_as_command || tool.attributes.inherits_execute_rule;
        self.asks_every_time.contains(&tool.spec.name) || (is_like_execute && self.asks_every_time.contains("execute"))
    }

    /// Returns who decides on every call of the tool, unless that is the thread's owner.
    pub fn reviewers(&self, tool: &RegisteredTool) -> Option<&ToolReviewers> {
        let of_execute = || self.reviewers.get("execute").filter(|_| tool.attributes.inherits_execute_rule);
        self.reviewers.get(&tool.spec.name).or_else(of_execute)
    }

    /// Returns the decisions that a person may make, if every call of the tool needs an approval. The `interrupt` rules
    /// for paths are not considered here.
    pub fn approval_decisions(&self, tool: &RegisteredTool) -> Option<Vec<DecisionKind>> {
        let decisions = self.decisions_without_reviewers(tool);
        self.reviewers(tool).map(|reviewers| reviewers.allowed_among(decisions.as_deref())).or(decisions)
    }

    /// Returns whether `interrupt_on` says `false` for the tool.
    pub fn is_exempt(&self, tool: &RegisteredTool) -> bool {
        self.approvals.get(&tool.spec.name).is_some_and(Vec::is_empty)
    }

    fn decisions_without_reviewers(&self, tool: &RegisteredTool) -> Option<Vec<DecisionKind>> {
        if tool.attributes.is_question {
            return Some(vec![DecisionKind::Reject, DecisionKind::Respond]);
        }
        if self.auto_approve {
            return None;
        }
        let mut rule = self.approvals.get(&tool.spec.name);
        if rule.is_none() && tool.attributes.inherits_execute_rule {
            rule = self.approvals.get("execute");
        }
        match rule {
            Some(decisions) if decisions.is_empty() => None,
            Some(decisions) => Some(decisions.clone()),
            None => tool.attributes.needs_approval_by_default.then(DecisionKind::all),
        }
    }
}

/// Returns the built-in tools that the agent's settings call for, in the order in which the model is sent them.
fn built_in_tools(
    definition: &AgentDefinition,
    options: &ToolProviderOptions,
    max_result_bytes: usize,
) -> Vec<Arc<RegisteredTool>> {
    let placeholders = Arc::new(PlaceholderResolver::new(definition));
    let read_file = RegisteredTool::built_in(read::ReadFileTool {
        max_result_bytes,
        sees_images: options.sees_images,
        placeholders,
    });
    let mut tools = Vec::new();
    if definition.supervisor {
        tools.push(read_file);
    } else if definition.deep_agent {
        tools.extend([
            RegisteredTool::built_in(ls::LsTool),
            read_file,
            RegisteredTool::built_in(write::WriteFileTool),
            RegisteredTool::built_in(edit::EditFileTool),
            RegisteredTool::built_in(delete::DeleteTool),
            RegisteredTool::built_in(glob::GlobTool),
            RegisteredTool::built_in(grep::GrepTool),
            RegisteredTool::built_in(download::DownloadFilesTool),
        ]);
        if options.has_shell {
            let config = &definition.sandbox;
            let has_background = SUPPORTS_BACKGROUND && definition.code.executor.is_none();
            tools.push(RegisteredTool::built_in(execute::ExecuteTool {
                timeout: config.timeout,
                max_timeout: config.max_timeout,
                has_background,
                closes_network: definition.asks_about_effects() && !config.network.is_empty(),
            }));
            if has_background {
                tools.push(RegisteredTool::built_in(process::ProcessTool { max_wait: config.max_timeout }));
            }
        }
    } else if definition.download_files {
        tools.push(RegisteredTool::built_in(download::DownloadFilesTool));
    }
    if !definition.web.fetch.is_empty() {
        let network = definition.web.fetch.clone();
        let secrets = Arc::new(SecretTextMasker::new(definition.sandbox.secrets.clone()));
        tools.push(RegisteredTool::new(
            web_fetch::WebFetchTool { network, secrets, max_result_bytes, sees_images: options.sees_images },
            ToolAttributes { needs_approval_by_default: definition.web.fetch_asks, ..ToolAttributes::default() },
        ));
    }
    if let Some(client) = &options.search {
        tools.push(RegisteredTool::built_in(web_search::WebSearchTool(Arc::clone(client))));
    }
    if definition.runs_tools {
        tools.push(RegisteredTool::built_in(todos::WriteTodosTool));
    }
    if !definition.subagents.is_empty() {
        tools.push(task::build(definition));
    }
    if definition.human_supervised {
        tools.push(ask::build());
    }
    tools
}
