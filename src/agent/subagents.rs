//! What a subagent gets from its parent, and what it may not exceed.

use super::field::{Field, Result};
use super::{Backing, Definition, Isolation, SandboxConfig, SkillPlace};
use crate::extension::Code;

pub const GENERAL_PURPOSE: &str = "general-purpose";
const COPY_DESCRIPTION: &str = "Has your own tools and skills, and a fresh context.";

impl Definition {
    /// Sets the model of this agent and of all below it.
    pub fn set_model(&mut self, model: &super::ModelConfig) {
        self.model = model.clone();
        self.subagents.iter_mut().for_each(|subagent| subagent.set_model(model));
    }

    /// Where a declared subagent starts, before its own keys are read.
    pub(super) fn child(&self, name: &str) -> Self {
        let mut inherited_permissions = self.inherited_permissions.clone();
        inherited_permissions.extend((!self.permissions.is_empty()).then(|| self.permissions.clone()));
        Self {
            file: self.file.clone(),
            is_subagent: true,
            auto_approve: self.auto_approve,
            mounts: self.mounts.clone(),
            inherited_permissions,
            context_schema: self.context_schema.clone(),
            sandbox: self.sandbox.clone(),
            discover_memory: self.discover_memory,
            discover_skills: false,
            code: Code { tools: Vec::new(), middleware: Vec::new(), ..self.code.clone() },
            max_steps: self.max_steps,
            patience: self.patience.inherited(),
            ..Self::bare(name, self.model.clone())
        }
    }

    /// Whether it is the `general-purpose` that nobody declared.
    pub(super) fn is_built_in_copy(&self) -> bool {
        self.name == GENERAL_PURPOSE && self.description.as_deref() == Some(COPY_DESCRIPTION)
    }

    /// Gives an agent that has no subagents yet the `declared` ones, and `general-purpose`.
    pub(super) fn with_subagents(self, mut declared: Vec<Self>) -> Self {
        let delegates = !self.is_subagent && self.runs_tools || !declared.is_empty();
        if delegates && !declared.iter().any(|subagent| subagent.name == GENERAL_PURPOSE) {
            declared.push(Self {
                name: GENERAL_PURPOSE.into(),
                description: Some(COPY_DESCRIPTION.into()),
                system_prompt: None,
                is_subagent: true,
                response_format: None,
                capture_output: false,
                remotes: Vec::new(),
                budget: Default::default(),
                ..self.clone()
            });
        }
        Self { subagents: declared, ..self }
    }
}

pub fn check_sandbox(field: &Field, own: &SandboxConfig, parent: &SandboxConfig) -> Result<()> {
    // `auto` stands between the two tiers that it chooses from.
    let strength = |isolation| match isolation {
        Isolation::None => 0,
        Isolation::Landlock => 1,
        Isolation::Auto => 2,
        Isolation::Bubblewrap => 3,
    };
    let widenings = [
        ("isolation", strength(own.isolation) < strength(parent.isolation)),
        ("shell", own.shell && !parent.shell),
        ("env", own.env.iter().any(|name| !parent.env.contains(name))),
        ("network", !own.network.is_within(&parent.network)),
        ("timeout", own.timeout > parent.max_timeout),
        ("max_timeout", own.max_timeout > parent.max_timeout),
        ("memory_mb", own.memory_mb > parent.memory_mb),
        ("processes", own.processes > parent.processes),
        ("file_size_mb", own.file_size_mb > parent.file_size_mb),
    ];
    match widenings.iter().find(|(_, wider)| *wider) {
        Some((key, _)) => Err(field.fault(format!("`{key}` is wider than the parent's; narrow it, or widen that"))),
        None => Ok(()),
    }
}

/// A writable source is a writable mount, so it must lie where the parent can write.
pub fn check_skills(field: &Field, own: &Definition, parent: &Definition) -> Result<()> {
    let writable = |place: &SkillPlace| match place {
        SkillPlace::Host { dir, writable: true } => Some(dir.clone()),
        _ => None,
    };
    let mounts = parent.mounts.values().filter_map(|mount| match &mount.backing {
        Backing::Host(dir) if mount.writable => Some(dir.clone()),
        _ => None,
    });
    let allowed: Vec<_> = mounts.chain(parent.skills.iter().filter_map(|source| writable(&source.place))).collect();
    for (item, source) in field.items()?.iter().zip(&own.skills) {
        if writable(&source.place).is_some_and(|dir| !allowed.iter().any(|above| dir.starts_with(above))) {
            return Err(item.fault("the parent cannot write there; remove `writable`, or give the parent this source"));
        }
    }
    Ok(())
}
