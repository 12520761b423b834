//! An agent that this node serves: its definition, joined to a model, tools, a shell and what it sees of the host.

use std::collections::BTreeMap;
use std::sync::Arc;

use jsonschema::Validator;

use super::{Layout, View};
use crate::agent::{
    Backing, BadSetting, Definition, Isolation, McpServer, ModelConfig, RuleMode, SandboxConfig, SkillPlace,
};
use crate::extension::DynExecutor;
use crate::mcp;
use crate::model::Model;
use crate::remote::Remote;
use crate::sandbox::shell::{RemoteShell, Shell, Unavailable};
use crate::sandbox::{AgentPath, Mount, Mounts, Sandbox};
use crate::tools::{self, Toolbox};

/// Why an agent cannot be served.
#[derive(Debug, thiserror::Error)]
#[error("{agent}: {setting}")]
pub struct SetupError {
    /// Its file, or else its name.
    agent: String,
    setting: BadSetting,
}

impl SetupError {
    pub fn of(definition: &Definition) -> impl FnOnce(BadSetting) -> Self + use<> {
        let agent = definition.file.as_ref().map_or_else(|| definition.name.clone(), |file| file.display().to_string());
        |setting| Self { agent, setting }
    }
}

/// `Ok(None)` where the agent needs no shell.
type Opened = Result<Option<Arc<Shell>>, Arc<Unavailable>>;

pub struct Agent {
    /// Without its subagents.
    pub definition: Arc<Definition>,
    pub view: View,
    pub toolbox: Toolbox,
    pub shell: Opened,
    /// Where `execute` goes in place of a shell, if the agent has both.
    pub(crate) executor: Option<Arc<dyn DynExecutor>>,
    pub model: Arc<Model>,
    pub remotes: Arc<[Remote]>,
    pub response_format: Option<Arc<Validator>>,
    /// Whether restoring the thread's files undoes all that a call of its own or a subagent's can do in the sandbox.
    /// A call that has a network is never undone, whatever this says.
    pub undoable: bool,
    subagents: BTreeMap<String, Arc<Self>>,
}

/// What the agents of one tree share wherever their settings are the same.
#[derive(Default)]
struct Shared {
    models: Vec<(ModelConfig, Arc<Model>)>,
    shells: Vec<(SandboxConfig, Opened)>,
    servers: Vec<(Vec<McpServer>, Arc<mcp::Servers>)>,
}

fn share<K: Clone + PartialEq, V: Clone>(
    made: &mut Vec<(K, V)>,
    key: &K,
    make: impl FnOnce() -> Result<V, BadSetting>,
) -> Result<V, BadSetting> {
    if let Some((_, value)) = made.iter().find(|(known, _)| known == key) {
        return Ok(value.clone());
    }
    make().inspect(|value| made.push((key.clone(), value.clone())))
}

impl Agent {
    /// Blocking. Checks all that can be checked without a request, and tries the sandbox.
    pub fn open(definition: Definition, layout: Arc<Layout>) -> Result<Self, SetupError> {
        let failed = SetupError::of(&definition);
        Self::assemble(definition, &layout, &mut Shared::default()).map_err(failed)
    }

    fn assemble(mut definition: Definition, layout: &Arc<Layout>, shared: &mut Shared) -> Result<Self, BadSetting> {
        let model = match definition.code.provider.clone() {
            // Equal settings do not make two providers the same.
            custom @ Some(_) => Arc::new(Model::new(&definition.model, custom)?),
            None => share(&mut shared.models, &definition.model, || Model::new(&definition.model, None).map(Arc::new))?,
        };
        let mcp = share(&mut shared.servers, &definition.mcp_servers, || {
            mcp::Servers::new(&definition.mcp_servers).map(Arc::new)
        })?;
        let has_commands =
            !definition.tools.is_empty() || !definition.catalog.is_empty() || offers_execute(&definition);
        let executor =
            definition.code.executor.clone().filter(|_| definition.sandbox.shell && offers_execute(&definition));
        let shell = match &definition.sandbox {
            _ if definition.code.executor.is_some() => Ok(None),
            config if config.shell && has_commands => share(&mut shared.shells, config, || open_shell(config, layout))?,
            _ => Ok(None),
        };
        let ready = shell.as_ref().ok().and_then(Option::as_deref);
        let offline = ready.map_or(Ok(None), |shell| try_network(&definition, shell))?;
        let sees_images = model.sees_images();
        let context_window = model.context_window();
        let remotes: Arc<[_]> = definition.remotes.iter().map(Remote::new).collect::<Result<_, _>>()?;
        let toolbox = Toolbox::new(
            &definition,
            tools::Options {
                shell: ready.is_some() || executor.is_some(),
                offline,
                sees_images,
                context_window,
                packs: layout.packs(),
                mcp,
                remotes: remotes.clone(),
            },
        );
        toolbox.check_size(&definition)?;
        let response_format = definition.response_format.as_ref().map(jsonschema::validator_for).transpose();
        let response_format =
            response_format.map_err(|error| BadSetting::new("response_format", error.to_string()))?.map(Arc::new);

        let children = std::mem::take(&mut definition.subagents);
        let definition = Arc::new(definition);
        let view = View::new(definition.clone(), layout.clone())?;
        view.check(ready)?;
        if executor.is_some() {
            let writable = definition.mounts.get(AgentPath::workspace().as_str()).is_some_and(|mount| mount.writable);
            RemoteShell::check(&view.permissions, &definition.sandbox.network, writable)?;
        }
        let subagent = |child: Definition| {
            let name = child.name.clone();
            let within = |bad: BadSetting| BadSetting::new(format!("subagents.{name}.{}", bad.key), bad.message);
            let mut rules = definition.inherited_permissions.iter().flatten().chain(&definition.permissions);
            if child.auto_approve && !definition.auto_approve && rules.any(|rule| rule.mode == RuleMode::Interrupt) {
                return Err(within(BadSetting::new(
                    "auto_approve",
                    "it would lift an `interrupt` rule of its parent's; set `interrupt_on` instead",
                )));
            }
            Self::assemble(child, layout, shared).map_err(within).map(|agent| (name.clone(), Arc::new(agent)))
        };
        let subagents: BTreeMap<_, _> = children.into_iter().map(subagent).collect::<Result<_, _>>()?;
        let undoable = !reaches_host(&definition, ready) && subagents.values().all(|child| child.undoable);
        Ok(Self { definition, view, toolbox, shell, executor, model, remotes, response_format, undoable, subagents })
    }

    /// The subagent that those names lead to.
    pub fn find<'a>(self: &'a Arc<Self>, names: &[String]) -> Option<&'a Arc<Self>> {
        names.iter().try_fold(self, |agent, name| agent.subagents.get(name))
    }

    pub fn subagents(&self) -> impl Iterator<Item = &Arc<Self>> {
        self.subagents.values()
    }

    pub fn shell(&self) -> Option<&Arc<Shell>> {
        self.shell.as_ref().ok()?.as_ref()
    }

    pub fn has_execute(&self) -> bool {
        self.executor.is_some() || (self.shell().is_some() && offers_execute(&self.definition))
    }

    /// With its permissions and its shell.
    pub fn sandbox(&self, mounts: Vec<Mount>) -> Sandbox {
        Sandbox::new(Mounts::new(mounts), self.shell().cloned()).with_permissions(self.view.permissions.clone())
    }

    /// With no permissions, and with all of the thread's own mounts writable but that of its results.
    pub fn owners_sandbox(&self, mut mounts: Vec<Mount>) -> Sandbox {
        mounts.iter_mut().for_each(|mount| mount.writable |= mount.own && mount.at != AgentPath::results());
        Sandbox::new(Mounts::new(mounts), self.shell().cloned())
    }
}

fn offers_execute(definition: &Definition) -> bool {
    definition.deep_agent && !definition.supervisor
}

/// A tier that was asked for by name has to work.
fn open_shell(config: &SandboxConfig, layout: &Layout) -> Result<Opened, BadSetting> {
    match Shell::open(config, &layout.private()) {
        Err(why) if config.isolation != Isolation::Auto => Err(BadSetting::new("sandbox.isolation", why.to_string())),
        shell => Ok(shell.map(|shell| Some(Arc::new(shell))).map_err(Arc::new)),
    }
}

/// Gives why its commands can have no network, where only the catalog or a bundled tool asks for one.
fn try_network(
    Definition { sandbox, tools, catalog, .. }: &Definition,
    shell: &Shell,
) -> Result<Option<String>, BadSetting> {
    let of_tools =
        tools.iter().chain(catalog).filter(|tool| !tool.is_bundled()).filter_map(|tool| tool.network.as_ref());
    let wanted = of_tools.chain([&sandbox.network]).find(|network| !network.is_empty());
    // Nearly every agent has the bundled tools, and a trial for their sake would slow each start.
    let checked = wanted.map_or_else(|| shell.check_tier_for_network(), |network| shell.check_network(network));
    let Err(why) = checked else { return Ok(None) };
    if !sandbox.network.is_empty() {
        return Err(BadSetting::new("sandbox.network", format!("{why}. Remove the key, or see docs/sandbox.md")));
    }
    match tools.iter().find(|tool| tool.needs_network() && !tool.is_bundled()) {
        Some(tool) => Err(BadSetting::new(
            format!("tools.{}.network", tool.spec.name),
            format!("{why}. Move the tool to `catalog`, or see docs/sandbox.md"),
        )),
        None => Ok(Some(why)),
    }
}

fn reaches_host(Definition { mounts, skills, code, .. }: &Definition, shell: Option<&Shell>) -> bool {
    code.backend.is_some()
        || shell.is_some_and(|shell| shell.isolation() == Isolation::None)
        || mounts.values().any(|mount| mount.writable && matches!(mount.backing, Backing::Host(_)))
        || skills.iter().any(|source| matches!(source.place, SkillPlace::Host { writable: true, .. }))
}
