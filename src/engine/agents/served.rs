//! Builds an agent that this node serves, by joining its definition to a model, tools, a shell and a view of the host.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jsonschema::Validator;

use super::seed::AgentSeeding;
use crate::agent::{
    AgentDefinition, BadSetting, Isolation, McpServerConfig, ModelConfig, MountBacking, PermissionMode, SandboxConfig,
    SecretNeed, SkillSourceLocation,
};
use crate::config::SECRET_KEY_VARIABLE;
use crate::core::journal::StoredAgentVersion;
use crate::extension::DynExecutor;
use crate::files::{AgentFileView, DiskLayout, rules_for_saved_changes};
use crate::hooks::{HookHost, HookShells, ServedHooks};
use crate::mcp;
use crate::model::ModelChain;
use crate::remote::RemoteAgentClient;
use crate::sandbox::shell::{RemoteShell, Shell, ShellUnavailable};
use crate::sandbox::{AgentPath, Mount, Mounts, Sandbox};
use crate::tools::{self, ToolProvider};
use crate::web::SearchClient;

/// Why an agent cannot be served.
#[derive(Debug, thiserror::Error)]
#[error("{agent}: {setting}")]
pub struct AgentSetupError {
    /// The path of the agent's file, or the agent's name if it has no file.
    agent: String,
    setting: BadSetting,
}

impl AgentSetupError {
    /// Returns a function that attributes a bad setting to this agent.
    pub fn of(definition: &AgentDefinition) -> impl FnOnce(BadSetting) -> Self + use<> {
        let agent = definition.file.as_ref().map_or_else(|| definition.name.clone(), |file| file.display().to_string());
        |setting| Self { agent, setting }
    }

    /// Refuses an agent that needs users' secrets, unless the node has a key for them.
    pub fn check_secret_key(definition: &AgentDefinition, has_key: bool) -> Result<(), Self> {
        if has_key { Ok(()) } else { definition.check_runs_without_secret_key().map_err(Self::of(definition)) }
    }
}

/// The result of opening an agent's shell. It is `Ok(None)` if the agent needs no shell.
type OpenShellResult = Result<Option<Arc<Shell>>, Arc<ShellUnavailable>>;

/// A main agent or a subagent that is ready to run on this node.
pub struct ServedAgent {
    /// The definition's subagents have been moved to the `subagents` field.
    pub definition: Arc<AgentDefinition>,
    pub file_view: AgentFileView,
    pub tool_provider: ToolProvider,
    pub hooks: ServedHooks,
    pub shell: OpenShellResult,
    /// The embedding program's executor, which runs `execute` in place of a shell. It is set only if the agent offers
    /// that tool.
    pub(crate) executor: Option<Arc<dyn DynExecutor>>,
    /// Present if a new thread gets its first files from a source or from `setup`.
    pub(in crate::engine) seeding: Option<Arc<AgentSeeding>>,
    pub model: Arc<ModelChain>,
    pub remotes: Arc<[RemoteAgentClient]>,
    pub response_format: Option<Arc<Validator>>,
    /// Whether restoring the thread's files undoes everything that a call of this agent or its subagents can do in the
    /// sandbox. A call that has a network is never undone, whatever this field says.
    pub undoable: bool,
    /// The users' secrets that this agent and its subagents name.
    pub(in crate::engine) secret_needs: Vec<SecretNeed>,
    /// Present if this main agent was made over the API.
    pub(in crate::engine) stored: Option<StoredAgentVersion>,
    mcp: Arc<mcp::McpServerPool>,
    /// The shells of the hooks of this agent and its subagents.
    hook_shells: HookShells,
    has_bundled_python: bool,
    subagents: BTreeMap<String, Arc<Self>>,
}

/// The parts that a main agent and its subagents share wherever their settings are equal. A stored agent shares them with
/// its template in the same way, and a reloaded agent with its predecessor.
#[derive(Default)]
struct SharedAgentParts {
    models: Vec<(ModelConfig, Arc<ModelChain>)>,
    shells: Vec<(SandboxConfig, OpenShellResult)>,
    servers: Vec<(Vec<McpServerConfig>, Arc<mcp::McpServerPool>)>,
    /// The main agent and its subagents work on the same files, so they all have the same `python3`.
    has_bundled_python: bool,
    /// Whether any of the agents is isolated. All of them can then come upon its unmerged files.
    uses_forks: bool,
    hook_shells: HookShells,
}

impl SharedAgentParts {
    /// Begins with the parts of an agent and its subagents.
    fn of(agent: &ServedAgent, has_bundled_python: bool) -> Self {
        let mut shared = Self { has_bundled_python, hook_shells: agent.hook_shells.clone(), ..Self::default() };
        let mut to_visit = vec![agent];
        while let Some(agent) = to_visit.pop() {
            let definition = &agent.definition;
            if definition.code.provider.is_none() {
                shared.models.push((definition.model.clone(), agent.model.clone()));
            }
            if !matches!(agent.shell, Ok(None)) {
                let config =
                    SandboxConfig { has_bundled_python: agent.has_bundled_python, ..definition.sandbox.clone() };
                shared.shells.push((config, agent.shell.clone()));
            }
            shared.servers.push((definition.mcp_servers.clone(), agent.mcp.clone()));
            to_visit.extend(agent.subagents().map(Arc::as_ref));
        }
        shared
    }

    fn model(&mut self, definition: &AgentDefinition) -> Result<Arc<ModelChain>, BadSetting> {
        let create = || ModelChain::new(&definition.model, definition.code.provider.clone()).map(Arc::new);
        // A custom provider is never shared, because equal settings do not make two providers the same.
        if definition.code.provider.is_some() {
            return create();
        }
        get_or_create(&mut self.models, &definition.model, create)
    }

    fn mcp_servers(&mut self, definition: &AgentDefinition) -> Result<Arc<mcp::McpServerPool>, BadSetting> {
        let configs = &definition.mcp_servers;
        get_or_create(&mut self.servers, configs, || mcp::McpServerPool::new(configs).map(Arc::new))
    }

    fn shell(&mut self, definition: &AgentDefinition, layout: &DiskLayout) -> Result<OpenShellResult, BadSetting> {
        let config = &SandboxConfig { has_bundled_python: self.has_bundled_python, ..definition.sandbox.clone() };
        let has_commands = !definition.tools.is_empty()
            || !definition.catalog.is_empty()
            || offers_execute(definition)
            || definition.hooks.has_check_command()
            || definition.seed.key_that_needs_shell().is_some();
        if definition.code.executor.is_some() || !config.shell || !has_commands {
            return Ok(Ok(None));
        }
        get_or_create(&mut self.shells, config, || open_shell(config, layout))
    }
}

fn get_or_create<K: Clone + PartialEq, V: Clone>(
    cache: &mut Vec<(K, V)>,
    key: &K,
    create: impl FnOnce() -> Result<V, BadSetting>,
) -> Result<V, BadSetting> {
    if let Some((_, value)) = cache.iter().find(|(known, _)| known == key) {
        return Ok(value.clone());
    }
    create().inspect(|value| cache.push((key.clone(), value.clone())))
}

impl ServedAgent {
    /// Builds the agent, checks everything that can be checked without a request, and tests the sandbox. This function
    /// blocks.
    pub fn open(definition: AgentDefinition, layout: Arc<DiskLayout>) -> Result<Self, AgentSetupError> {
        let to_setup_error = AgentSetupError::of(&definition);
        let mut shared = SharedAgentParts {
            has_bundled_python: definition.needs_bundled_python(),
            hook_shells: HookShells::of(&definition),
            ..Default::default()
        };
        Self::assemble(definition, &layout, &mut shared).map_err(to_setup_error)
    }

    /// Builds the agent that takes this one's place. Whatever has the same settings as before goes on running. This
    /// function blocks.
    pub(super) fn reopen(
        &self,
        definition: AgentDefinition,
        layout: &Arc<DiskLayout>,
    ) -> Result<Self, AgentSetupError> {
        let to_setup_error = AgentSetupError::of(&definition);
        let mut shared = SharedAgentParts::of(self, definition.needs_bundled_python());
        // These shells are kept apart from the folders that the agent can write, which may have changed.
        shared.hook_shells = HookShells::of(&definition);
        Self::assemble(definition, layout, &mut shared).map_err(to_setup_error)
    }

    /// Builds a stored agent whose template is this agent. This function blocks.
    pub(super) fn open_derived(
        &self,
        definition: AgentDefinition,
        stored: Option<StoredAgentVersion>,
        layout: &Arc<DiskLayout>,
    ) -> Result<Self, BadSetting> {
        let seeding = self.seeding.as_ref().map(|seeding| seeding.for_derived(&self.definition, &definition, layout));
        let seeding = seeding.transpose()?.flatten();
        let agent = Self::assemble(definition, layout, &mut SharedAgentParts::of(self, self.has_bundled_python))?;
        Ok(Self { seeding, stored, ..agent })
    }

    fn assemble(
        mut definition: AgentDefinition,
        layout: &Arc<DiskLayout>,
        shared: &mut SharedAgentParts,
    ) -> Result<Self, BadSetting> {
        if definition.exposes_variable(SECRET_KEY_VARIABLE) {
            let message = "the agent gives this to a command, an MCP server or a hook, which could then decrypt every \
                           user's secrets; remove it there";
            return Err(BadSetting::new(SECRET_KEY_VARIABLE, message));
        }
        definition.check_can_be_isolated()?;
        // The main agent comes first, and still has all its subagents here.
        shared.uses_forks |= definition.uses_forks();
        definition.check_calls_can_be_undone()?;
        let secret_needs = definition.secret_needs();
        let model = shared.model(&definition)?;
        let mcp = shared.mcp_servers(&definition)?;
        let may_execute = definition.sandbox.shell && offers_execute(&definition);
        let executor = if may_execute { definition.code.executor.clone() } else { None };
        let shell = shared.shell(&definition, layout)?;
        let usable_shell = shell.as_ref().ok().and_then(Option::as_deref);
        if let Some(key) =
            definition.seed.key_that_needs_shell().filter(|_| usable_shell.is_none() && executor.is_none())
        {
            let cause = shell.as_ref().err().map_or_else(|| "`sandbox.shell` is false".into(), ToString::to_string);
            return Err(BadSetting::new(key, format!("this needs a shell, and there is none: {cause}")));
        }
        let hook_host = HookHost {
            agents_shell: shell.as_ref().ok().and_then(Option::as_ref),
            private_paths: &layout.private_paths(),
            copies_folder: &layout.hooks_folder(),
        };
        let hooks = ServedHooks::open(&definition, &hook_host, &mut shared.hook_shells)?;
        let seeding = AgentSeeding::of(&definition, layout)?.map(Arc::new);
        let offline = usable_shell.map_or(Ok(None), |shell| check_network(&definition, shell))?;
        let sees_images = model.sees_images();
        let context_window = model.context_window();
        let remotes: Arc<[_]> = definition.remotes.iter().map(RemoteAgentClient::new).collect::<Result<_, _>>()?;
        let tool_provider = ToolProvider::new(
            &definition,
            tools::ToolProviderOptions {
                has_shell: usable_shell.is_some() || executor.is_some(),
                offline_reason: offline,
                sees_images,
                context_window,
                packs_folder: layout.packs_folder(),
                mcp: mcp.clone(),
                remotes: remotes.clone(),
                search: definition.web.search.as_ref().map(SearchClient::new).transpose()?.map(Arc::new),
            },
        );
        tool_provider.check_size(&definition)?;
        let response_format = definition.response_format.as_ref().map(jsonschema::validator_for).transpose();
        let response_format =
            response_format.map_err(|error| BadSetting::new("response_format", error.to_string()))?.map(Arc::new);

        let children = std::mem::take(&mut definition.subagents);
        let definition = Arc::new(definition);
        let more_rules = if shared.uses_forks { rules_for_saved_changes(&definition) } else { Vec::new() };
        let view = AgentFileView::with_more_rules(definition.clone(), layout.clone(), &more_rules)?;
        view.check(usable_shell.or(hooks.check_shell()))?;
        if executor.is_some() {
            let writable = definition.mounts.get(AgentPath::workspace().as_str()).is_some_and(|mount| mount.writable);
            RemoteShell::check(&view.permissions, &definition.sandbox.network, writable)?;
        }
        let mut subagents = BTreeMap::new();
        for child in children {
            let name = child.name.clone();
            let in_subagent =
                |setting: BadSetting| BadSetting::new(format!("subagents.{name}.{}", setting.key), setting.message);
            check_auto_approve(&definition, &child).map_err(in_subagent)?;
            let subagent = Self::assemble(child, layout, shared).map_err(in_subagent)?;
            subagents.insert(name, Arc::new(subagent));
        }
        let undoable = !can_change_host(&definition, usable_shell) && subagents.values().all(|child| child.undoable);
        let agent = Self {
            definition,
            file_view: view,
            tool_provider,
            hooks,
            shell,
            executor,
            seeding,
            model,
            remotes,
            response_format,
            undoable,
            secret_needs,
            stored: None,
            hook_shells: shared.hook_shells.clone(),
            mcp,
            has_bundled_python: shared.has_bundled_python,
            subagents,
        };
        if agent.definition.budget.max_cost.is_some() {
            agent.require_prices("it").map_err(|why| BadSetting::new("limits.max_cost", why))?;
        }
        Ok(agent)
    }

    /// Refuses the money budget that `budget` names, unless every model that this agent can come to call has a price.
    pub fn require_prices(&self, budget: &str) -> Result<(), String> {
        match self.model.model_without_price() {
            Some(model) => Err(format!(
                "{budget} cannot be enforced, because the model {model} of `{}` has no known price; use a model that has \
                 one, or give it a `price` in the agent's file",
                self.definition.name
            )),
            None => self.subagents().try_for_each(|subagent| subagent.require_prices(budget)),
        }
    }

    /// Returns the subagent that this path of names leads to. An empty path leads to this agent.
    pub fn find<'a>(self: &'a Arc<Self>, names: &[String]) -> Option<&'a Arc<Self>> {
        names.iter().try_fold(self, |agent, name| agent.subagents.get(name))
    }

    pub fn subagents(&self) -> impl Iterator<Item = &Arc<Self>> {
        self.subagents.values()
    }

    pub fn has_isolated_subagent(&self) -> bool {
        self.subagents().any(|subagent| subagent.definition.isolated || subagent.has_isolated_subagent())
    }

    /// Returns the name of the configured agent that a node must have in order to run this main agent.
    pub fn configured_name(&self) -> &str {
        self.stored.as_ref().map_or(&self.definition.name, |stored| &stored.template)
    }

    /// Returns the name under which workers claim a tool of this main agent, or of its subagent at `path`. A template's tool
    /// is run by the template's workers, which cannot know the names of the stored agents.
    pub fn declarer_of_tool<'a>(self: &'a Arc<Self>, path: &[String], tool: &str) -> &'a str {
        let caller = self.find(path);
        let is_own = caller.is_some_and(|caller| caller.definition.own_worker_tools.iter().any(|own| own == tool));
        if is_own { self.definition.name.as_str() } else { self.configured_name() }
    }

    /// Returns whether this agent or a subagent has a worker tool or a worker hook of this name.
    pub fn has_worker(&self, name: &str) -> bool {
        let AgentDefinition { tools, catalog, hooks, .. } = &*self.definition;
        tools.iter().chain(catalog).any(|tool| tool.worker && tool.spec.name == name)
            || hooks.iter().any(|hook| hook.goes_to_worker(name))
            || self.subagents().any(|subagent| subagent.has_worker(name))
    }

    /// Returns whether a stored agent has itself declared a worker tool or a worker hook of this name.
    pub fn has_own_worker(&self, name: &str) -> bool {
        self.definition.own_worker_tools.iter().any(|own| own == name)
            || self.definition.hooks.iter().any(|hook| hook.is_from_stored_agent() && hook.goes_to_worker(name))
            || self.subagents().any(|subagent| subagent.has_own_worker(name))
    }

    /// Returns a digest of what confines the commands of this agent and its subagents. A background process outlasts a
    /// reload or a new version only if this stays the same.
    pub fn confinement_digest(&self) -> blake3::Hash {
        let mut settings = BTreeSet::new();
        let mut to_visit = vec![self];
        while let Some(agent) = to_visit.pop() {
            let AgentDefinition { sandbox, mounts, permissions, inherited_permissions, .. } = &*agent.definition;
            let rules =
                Vec::from_iter(inherited_permissions.iter().chain([permissions]).filter(|list| !list.is_empty()));
            let is_gated = agent.definition.asks_about_effects();
            settings.insert(format!("{sandbox:?} {mounts:?} {rules:?} {is_gated}"));
            to_visit.extend(agent.subagents().map(Arc::as_ref));
        }
        blake3::hash(format!("{:?} {settings:?}", self.definition.name).as_bytes())
    }

    pub fn shell(&self) -> Option<&Arc<Shell>> {
        self.shell.as_ref().ok()?.as_ref()
    }

    pub fn has_execute(&self) -> bool {
        self.executor.is_some() || (self.shell().is_some() && offers_execute(&self.definition))
    }

    /// Returns a sandbox with the agent's permissions and shell.
    pub fn sandbox(&self, mounts: Vec<Mount>) -> Sandbox {
        Sandbox::new(Mounts::new(mounts), self.shell().cloned()).with_permissions(self.file_view.permissions.clone())
    }

    /// Returns a sandbox for the thread's owner. No permission rules apply, and all of the thread's own mounts are
    /// writable except for the mount of oversized results.
    pub fn owners_sandbox(&self, mut mounts: Vec<Mount>) -> Sandbox {
        mounts.iter_mut().for_each(|mount| mount.writable |= mount.thread_owned && mount.at != AgentPath::results());
        Sandbox::new(Mounts::new(mounts), self.shell().cloned())
    }
}

/// Refuses a subagent whose `auto_approve` would skip an approval that its parent's permissions require.
fn check_auto_approve(parent: &AgentDefinition, subagent: &AgentDefinition) -> Result<(), BadSetting> {
    let mut rules = parent.inherited_permissions.iter().flatten().chain(&parent.permissions);
    if subagent.auto_approve && !parent.auto_approve && rules.any(|rule| rule.mode == PermissionMode::Interrupt) {
        return Err(BadSetting::new(
            "auto_approve",
            "it would lift an `interrupt` rule of its parent's; set `interrupt_on` instead",
        ));
    }
    Ok(())
}

fn offers_execute(definition: &AgentDefinition) -> bool {
    definition.deep_agent && !definition.supervisor
}

/// An isolation tier that was asked for by name must work. With `auto`, a failure only leaves the agent without a
/// shell.
fn open_shell(config: &SandboxConfig, layout: &DiskLayout) -> Result<OpenShellResult, BadSetting> {
    match Shell::open(config, &layout.private_paths()) {
        Err(reason) if config.isolation != Isolation::Auto => {
            Err(BadSetting::new("sandbox.isolation", reason.to_string()))
        }
        Err(reason) => Ok(Err(Arc::new(reason))),
        Ok(shell) => {
            shell.open_secrets(&layout.tls_roots_folder())?;
            Ok(Ok(Some(Arc::new(shell))))
        }
    }
}

/// Checks that the agent's commands can have a network. If they cannot, that is an error, unless only the catalog or a
/// bundled tool needs a network. In that case the reason is returned.
fn check_network(definition: &AgentDefinition, shell: &Shell) -> Result<Option<String>, BadSetting> {
    let AgentDefinition { sandbox, tools, catalog, .. } = definition;
    let tool_networks =
        tools.iter().chain(catalog).filter(|tool| !tool.is_bundled()).filter_map(|tool| tool.network.as_ref());
    let wanted = tool_networks.chain([&sandbox.network]).find(|network| !network.is_empty());
    // Nearly every agent has the bundled tools, so a real network test for their sake would slow every start.
    let checked = wanted.map_or_else(|| shell.check_tier_for_network(), |network| shell.check_network(network));
    let Err(reason) = checked else { return Ok(None) };
    if !sandbox.network.is_empty() {
        return Err(BadSetting::new("sandbox.network", format!("{reason}. Remove the key, or see docs/sandbox.md")));
    }
    match tools.iter().find(|tool| tool.needs_network() && !tool.is_bundled()) {
        Some(tool) => Err(BadSetting::new(
            format!("tools.{}.network", tool.spec.name),
            format!("{reason}. Move the tool to `catalog`, or see docs/sandbox.md"),
        )),
        None => Ok(Some(reason)),
    }
}

/// Returns whether a call can change something that restoring the thread's files does not undo.
fn can_change_host(definition: &AgentDefinition, shell: Option<&Shell>) -> bool {
    let AgentDefinition { mounts, skills, code, .. } = definition;
    code.backend.is_some()
        || shell.is_some_and(|shell| shell.isolation() == Isolation::None)
        || mounts
            .values()
            .any(|mount| mount.writable && matches!(mount.backing, MountBacking::Host(_)) && !definition.stages(mount))
        || skills.iter().any(|source| matches!(source.location, SkillSourceLocation::Host { writable: true, .. }))
}
