//! Describing an agent.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use serde_json::Value;

use crate::agent::{Draft, Source};
use crate::extension::{Executor, FileBackend, Middleware, Provider, Tool};

/// What an `agent.yaml` says, and the parts that only code can supply. It is checked at
/// [`start`](crate::Builder::start).
///
/// Relative paths start at the agent's file, or else at the working directory.
#[derive(Clone)]
#[must_use]
pub struct Agent(pub(super) Draft);

impl Agent {
    /// An agent with every default. It needs a [`model`](Self::model) or a [`provider`](Self::provider).
    pub fn new(name: impl Into<String>) -> Self {
        Self::from_source(Source::Name(name.into()))
    }

    /// From the text of an `agent.yaml`.
    pub fn from_yaml(text: impl Into<String>) -> Self {
        Self::from_source(Source::Text(text.into()))
    }

    /// From an `agent.yaml`, or the folder that holds one.
    pub fn from_yaml_file(path: impl Into<PathBuf>) -> Self {
        Self::from_source(Source::File(path.into()))
    }

    fn from_source(source: Source) -> Self {
        Self(Draft { source, settings: Vec::new(), code: Default::default(), subagents: Vec::new() })
    }

    /// Sets any top-level key of `agent.yaml`, in place of its earlier value.
    pub fn set(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.0.settings.push((key.into(), value.into()));
        self
    }

    /// As `provider:name`.
    pub fn model(self, model: impl Into<String>) -> Self {
        self.set("model", model.into())
    }

    /// What it is for. A subagent needs one, since its parent chooses by it.
    pub fn description(self, text: impl Into<String>) -> Self {
        self.set("description", text.into())
    }

    /// Stands in place of the built-in prompt.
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

    /// Adds an agent that this one can hand a task to.
    pub fn subagent(mut self, subagent: Agent) -> Self {
        self.0.subagents.push(subagent.0);
        self
    }

    /// Answers in the model's place, here and in each subagent that names no model or provider.
    pub fn provider(mut self, provider: impl Provider) -> Self {
        self.0.code.provider = Some(Arc::new(provider));
        self
    }

    /// Keeps `/workspace` for this agent and all below it, in place of the key `workspace`. Not for a subagent.
    pub fn backend(mut self, backend: impl FileBackend) -> Self {
        self.0.code.backend = Some(Arc::new(backend));
        self
    }

    /// Runs the commands of this agent and all below it. It needs a [`backend`](Self::backend).
    pub fn executor(mut self, executor: impl Executor) -> Self {
        self.0.code.executor = Some(Arc::new(executor));
        self
    }
}

impl fmt::Debug for Agent {
    // Its settings may hold a secret.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Agent").finish_non_exhaustive()
    }
}
