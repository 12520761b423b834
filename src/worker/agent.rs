//! An agent that this node serves: its definition, joined to a model, tools, a shell and what it sees of the host.

use std::sync::Arc;

use super::{Layout, View};
use crate::agent::{Backing, BadSetting, Definition, Isolation, SkillPlace};
use crate::model::Model;
use crate::sandbox::shell::{Shell, Unavailable};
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

pub struct Agent {
    pub definition: Arc<Definition>,
    pub view: View,
    pub toolbox: Toolbox,
    /// `Ok(None)` where the agent asks for no shell.
    pub shell: Result<Option<Arc<Shell>>, Unavailable>,
    pub model: Model,
}

impl Agent {
    /// Blocking. Checks all that can be checked without a request, and tries the sandbox.
    pub fn open(definition: Definition, layout: Arc<Layout>) -> Result<Self, SetupError> {
        let failed = SetupError::of(&definition);
        Self::assemble(Arc::new(definition), layout).map_err(failed)
    }

    fn assemble(definition: Arc<Definition>, layout: Arc<Layout>) -> Result<Self, BadSetting> {
        let model = Model::new(&definition.model)?;
        let view = View::new(definition.clone(), layout.clone())?;
        let config = &definition.sandbox;
        let wanted = config.shell && definition.deep_agent;
        let shell = match wanted.then(|| Shell::open(config, &layout.private())).transpose() {
            Err(unavailable) if config.isolation != Isolation::Auto => {
                return Err(BadSetting::new("sandbox.isolation", unavailable.to_string()));
            }
            shell => shell.map(|shell| shell.map(Arc::new)),
        };
        view.check(shell.as_ref().ok().and_then(Option::as_deref))?;
        let toolbox = Toolbox::new(tools::Options {
            deep_agent: definition.deep_agent,
            shell: matches!(shell, Ok(Some(_))).then(|| config.clone()),
            approvals: definition.approvals.clone(),
            auto_approve: definition.auto_approve,
            sees_images: model.sees_images(),
            context_window: model.context_window(),
        });
        Ok(Self { definition, view, toolbox, shell, model })
    }

    pub fn shell(&self) -> Option<&Arc<Shell>> {
        self.shell.as_ref().ok()?.as_ref()
    }

    /// Whether restoring the thread's files undoes all that any call can do.
    pub fn is_undoable(&self) -> bool {
        let Definition { mounts, skills, .. } = &*self.definition;
        self.shell().is_none_or(|shell| shell.isolation() != Isolation::None)
            && !mounts.values().any(|mount| mount.writable && matches!(mount.backing, Backing::Host(_)))
            && !skills.iter().any(|source| matches!(source.place, SkillPlace::Host { writable: true, .. }))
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
