//! What a subagent inherits from its parent, and the built-in `general-purpose` subagent.

use super::definition::AgentDefinition;
use super::model_config::ModelConfig;
use crate::extension::AgentExtensions;

/// The name of the subagent that `task` uses by default.
pub const GENERAL_PURPOSE: &str = "general-purpose";
const COPY_DESCRIPTION: &str = "Has your own tools and skills, and a fresh context.";

impl AgentDefinition {
    /// Sets the model of this agent and of all its subagents.
    pub fn set_model(&mut self, model: &ModelConfig) {
        self.model = model.clone();
        for subagent in &mut self.subagents {
            subagent.set_model(model);
        }
    }

    /// Returns what a declared subagent inherits, before its own keys are read.
    pub(super) fn child(&self, name: &str) -> Self {
        let mut inherited_permissions = self.inherited_permissions.clone();
        if !self.permissions.is_empty() {
            inherited_permissions.push(self.permissions.clone());
        }
        Self {
            file: self.file.clone(),
            is_subagent: true,
            review: self.review,
            auto_approve: self.auto_approve,
            mounts: self.mounts.clone(),
            inherited_permissions,
            context_schema: self.context_schema.clone(),
            sandbox: self.sandbox.clone(),
            web: self.web.clone(),
            discover_memory: self.discover_memory,
            discover_skills: false,
            hooks: self.hooks.inherited(),
            code: AgentExtensions { tools: Vec::new(), middleware: Vec::new(), ..self.code.clone() },
            max_steps: self.max_steps,
            approval_timeouts: self.approval_timeouts.inherited(&self.reviewers),
            asks_every_time: self.asks_every_time.clone(),
            reviewers: self.reviewers.clone(),
            ..Self::bare(name, self.model.clone())
        }
    }

    /// Whether this is the built-in `general-purpose` subagent, and not a declared subagent of that name.
    pub fn is_built_in_copy(&self) -> bool {
        self.name == GENERAL_PURPOSE && self.description.as_deref() == Some(COPY_DESCRIPTION)
    }

    /// Gives an agent that has no subagents yet the `declared` subagents, and adds `general-purpose` if the agent
    /// delegates.
    pub(super) fn with_subagents(self, mut declared: Vec<Self>) -> Self {
        let delegates = (!self.is_subagent && self.runs_tools) || !declared.is_empty();
        if delegates && !declared.iter().any(|subagent| subagent.name == GENERAL_PURPOSE) {
            declared.push(self.copy_as_subagent());
        }
        Self { subagents: declared, ..self }
    }

    /// Returns the built-in `general-purpose` subagent of an agent that has no subagents yet.
    pub(super) fn copy_as_subagent(&self) -> Self {
        Self {
            name: GENERAL_PURPOSE.into(),
            description: Some(COPY_DESCRIPTION.into()),
            system_prompt: None,
            is_subagent: true,
            response_format: None,
            capture_output: false,
            isolated: false,
            remotes: Vec::new(),
            seed: Default::default(),
            budget: Default::default(),
            hooks: self.hooks.inherited(),
            ..self.clone()
        }
    }
}
