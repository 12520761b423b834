//! An agent that this node serves: its definition, joined to a model, tools and a shell.

use std::sync::Arc;

use super::Layout;
use crate::agent::{BadSetting, Definition, Isolation};
use crate::journal::{Place, Topology};
use crate::model::Model;
use crate::protocol::{ExecutionError, ExecutionErrorCode};
use crate::sandbox::shell::{Shell, Unavailable};
use crate::sandbox::{AgentPath, Mount, Mounts, Sandbox};
use crate::skills::{Catalog, Scanner};
use crate::tools::{self, Toolbox};

/// Why an agent cannot be served.
#[derive(Debug, thiserror::Error)]
#[error("{agent}: {setting}")]
pub struct SetupError {
    /// Its file, or else its name.
    agent: String,
    setting: BadSetting,
}

pub struct Agent {
    pub definition: Definition,
    pub toolbox: Toolbox,
    /// `Ok(None)` where the agent asks for no shell.
    pub shell: Result<Option<Arc<Shell>>, Unavailable>,
    pub model: Model,
    layout: Arc<Layout>,
    scanner: Scanner,
    /// The mounts that are the same for every thread and turn.
    fixed: Vec<Mount>,
}

impl Agent {
    /// Blocking. Checks all that can be checked without a request, and tries the sandbox.
    pub fn open(definition: Definition, layout: Arc<Layout>) -> Result<Self, SetupError> {
        let agent = definition.file.as_ref().map_or_else(|| definition.name.clone(), |file| file.display().to_string());
        Self::assemble(definition, layout).map_err(|setting| SetupError { agent, setting })
    }

    fn assemble(definition: Definition, layout: Arc<Layout>) -> Result<Self, BadSetting> {
        let model = Model::new(&definition.model)?;
        let fixed = fixed_mounts(&definition, &layout)?;
        let config = &definition.sandbox;
        let wanted = config.shell && definition.deep_agent;
        let shell = match wanted.then(|| Shell::open(config, &layout.private())).transpose() {
            Err(Unavailable { cause, remedy }) if config.isolation != Isolation::Auto => {
                return Err(BadSetting::new("sandbox.isolation", format!("{cause}; {remedy}")));
            }
            shell => shell.map(|shell| shell.map(Arc::new)),
        };
        let toolbox = Toolbox::new(tools::Options {
            deep_agent: definition.deep_agent,
            shell: matches!(shell, Ok(Some(_))).then(|| config.clone()),
            approvals: definition.approvals.clone(),
            sees_images: model.sees_images(),
            context_window: model.context_window(),
        });
        let agent = Self { definition, toolbox, shell, model, layout, scanner: Scanner::default(), fixed };
        agent.skills()?;
        Ok(agent)
    }

    pub fn shell(&self) -> Option<&Arc<Shell>> {
        self.shell.as_ref().ok()?.as_ref()
    }

    /// Blocking. The skills as they are now.
    pub fn skills(&self) -> Result<Catalog, BadSetting> {
        let catalog = self.scanner.discover(&self.definition.skills)?;
        for (_, host) in &catalog.mounts {
            let checked = self.layout.check_apart(host).and_then(|()| self.layout.check_visible(host, false));
            checked.map_err(|why| BadSetting::new("skills", why))?;
        }
        Ok(catalog)
    }

    pub fn topology(&self) -> Topology {
        let workspace = host_workspace(&self.definition);
        let place = workspace.map_or(Place::Thread, |host| Place::Host(host.to_string_lossy().into_owned()));
        Topology([(AgentPath::workspace().to_string(), place)].into())
    }

    /// Whether a request's `files` may name this path.
    pub fn may_write(&self, path: &AgentPath) -> bool {
        let below = |mount: &AgentPath| path.below(mount).is_some_and(|rest| !rest.is_empty());
        [AgentPath::workspace(), AgentPath::tmp()].iter().any(below)
            && !self.fixed.iter().any(|mount| !mount.writable && path.below(&mount.at).is_some())
    }

    /// Blocking. What the agent sees in a thread, with the skills that it holds.
    pub fn sandbox(&self, folder: &str) -> Result<(Sandbox, Catalog), ExecutionError> {
        let misconfigured = |why: String| ExecutionError::lasting(ExecutionErrorCode::ConfigurationError, why);
        let catalog = self.skills().map_err(|setting| misconfigured(setting.to_string()))?;
        let mut mounts = self.layout.own_mounts(folder).map_err(|error| ExecutionError {
            code: ExecutionErrorCode::WorkspaceError,
            message: format!("cannot make the thread's folder: {error}"),
            retryable: true,
        })?;
        mounts.extend(self.fixed.iter().cloned());
        for (at, host) in &catalog.mounts {
            let at = AgentPath::parse(at).map_err(|error| misconfigured(error.message))?;
            mounts.push(Mount::read_only(at, host.clone()));
        }
        Ok((Sandbox::new(Mounts::new(mounts), self.shell().cloned()), catalog))
    }
}

fn host_workspace(definition: &Definition) -> Option<&std::path::PathBuf> {
    match &definition.mounts.get("/workspace")?.backing {
        crate::agent::Backing::Host(host) => Some(host),
        _ => None,
    }
}

fn fixed_mounts(definition: &Definition, layout: &Layout) -> Result<Vec<Mount>, BadSetting> {
    let mut mounts = layout.resources().to_vec();
    if let Some(folder) = definition.file.as_ref().and_then(|file| file.parent()) {
        layout.check_apart(folder).map_err(|why| BadSetting::new("the agent's folder", why))?;
        // Nobody asked for this one, so where it is absent or cannot be shown, it is left out.
        mounts.extend(layout.at_own_path(&folder.join("skills"), false).unwrap_or_default());
    }
    if let Some(host) = host_workspace(definition) {
        layout.check_visible(host, false).map_err(|why| BadSetting::new("workspace", why))?;
        mounts.push(Mount { writable: true, ..Mount::read_only(AgentPath::workspace(), host.clone()) });
    }
    Ok(mounts)
}
