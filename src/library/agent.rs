//! The description of an agent that a program gives to the builder.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use crate::agent::{AgentDraft, AgentDraftSource};
use crate::extension::{Executor, FileBackend, Middleware, Provider, Tool};

/// The description of an agent: what an `agent.yaml` says, and the parts that only code can supply. The description is
/// checked by [`start`](crate::Builder::start).
///
/// Relative paths start at the agent's file, or else at the working directory.
#[derive(Clone)]
#[must_use]
pub struct Agent(pub(super) AgentDraft);

impl Agent {
    /// Creates an agent with every default. It needs a [`model`](Self::model) or a [`provider`](Self::provider).
    pub fn new(name: impl Into<String>) -> Self {
        Self::from_source(AgentDraftSource::Name(name.into()))
    }

    /// Creates an agent from the text of an `agent.yaml`.
    pub fn from_yaml(text: impl Into<String>) -> Self {
        Self::from_source(AgentDraftSource::Text(text.into()))
    }

    /// Creates an agent from an `agent.yaml`, or from the folder that holds that file.
    pub fn from_yaml_file(path: impl Into<PathBuf>) -> Self {
        Self::from_source(AgentDraftSource::File(path.into()))
    }

    fn from_source(source: AgentDraftSource) -> Self {
        Self(AgentDraft { source, settings: Vec::new(), code: Default::default(), subagents: Vec::new() })
    }

    /// Sets any top-level key of `agent.yaml`, in place of its earlier value.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.0.settings.push((key.into(), value.into()));
        self
    }

    /// Sets the model, in the form `provider:name`.
    pub fn model(self, model: impl Into<String>) -> Self {
        self.set("model", model.into())
    }

    /// Says what the agent is for. A subagent needs a description, because its parent chooses among subagents by it.
    pub fn description(self, text: impl Into<String>) -> Self {
        self.set("description", text.into())
    }

    /// Replaces the built-in system prompt.
    pub fn system_prompt(self, text: impl Into<String>) -> Self {
        self.set("system_prompt", text.into())
    }

    /// Adds a tool. Of the subagents, only `general-purpose` inherits it.
    pub fn tool(mut self, tool: Tool) -> Self {
        self.0.code.tools.push(tool);
        self
    }

    /// Adds hooks. Of the subagents, only `general-purpose` inherits them.
    pub fn middleware(mut self, middleware: impl Middleware) -> Self {
        self.0.code.middleware.push(Arc::new(middleware));
        self
    }

    /// Adds a subagent, to which this agent can delegate a task.
    pub fn subagent(mut self, subagent: Agent) -> Self {
        self.0.subagents.push(subagent.0);
        self
    }

    /// Gives each task of this subagent its own copy of its caller's files, which is merged when it returns.
    pub fn isolated(self, isolated: bool) -> Self {
        self.set("isolated", isolated)
    }

    /// Sets a provider that answers in place of a model, for this agent and for each subagent that names no model or
    /// provider.
    pub fn provider(mut self, provider: impl Provider) -> Self {
        self.0.code.provider = Some(Arc::new(provider));
        self
    }

    /// Sets the backend that stores `/workspace` for this agent and its subagents, in place of the key `workspace`. A
    /// subagent cannot have a backend of its own.
    pub fn backend(mut self, backend: impl FileBackend) -> Self {
        self.0.code.backend = Some(Arc::new(backend));
        self
    }

    /// Sets the executor that runs the commands of this agent and its subagents. It needs a [`backend`](Self::backend).
    pub fn executor(mut self, executor: impl Executor) -> Self {
        self.0.code.executor = Some(Arc::new(executor));
        self
    }
}

impl fmt::Debug for Agent {
    // The settings are left out, because they may hold a secret.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Agent").finish_non_exhaustive()
    }
}
