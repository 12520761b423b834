//! The checks that every call passes: once before it is planned, and again when it runs.

mod approval_terms;
mod review;

use std::borrow::Cow;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::FutureExt;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::file_access::DeclaredFileAccess;
use super::handler::{Result, ToolCallContext, ToolCallOutput, ToolEffectScope, WorkerRequest};
use super::middleware::ToolMiddleware;
use super::registered_tool::{RegisteredTool, unmet_requirements_of_each};
use super::registry::ToolRegistry;
use super::{catalog, client, middleware, replayed, result_limit};
use crate::core::journal::RemoteTask;
use crate::core::protocol::{DecisionKind, ToolArgs, ToolError, ToolErrorCode, ToolSpec, TurnBlock};
use crate::extension::ToolRequest;
use crate::sandbox::{Sandbox, SandboxError};

/// What should happen to a call that the model has made.
#[derive(Clone, Debug, PartialEq)]
pub enum ToolCallVerdict {
    /// The call does not run, and the model gets this error.
    Refuse { error: ToolError, message: String },
    /// The client that declared the tool runs the call.
    Client,
    /// The call may run, after an approval if it needs one.
    Allow {
        effect_scope: ToolEffectScope,
        /// Set if a person must be asked first. Holds the decisions that the person may make.
        allowed_decisions: Option<Vec<DecisionKind>>,
        /// Whether the person's answer is the call's result.
        is_question: bool,
        /// Whether the call's result is the agent's answer.
        return_direct: bool,
    },
}

/// The outcome of checking one call before it is planned.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolCallReview {
    pub verdict: ToolCallVerdict,
    /// The arguments to approve and to run, if conversion made them differ from the model's arguments.
    pub converted: Option<ToolArgs>,
    /// Why a hook wants a person to be asked.
    pub reason_to_ask: Option<String>,
    /// The groups that decide. If there are none, the thread's owner does.
    pub reviewers: Vec<String>,
}

impl From<ToolCallVerdict> for ToolCallReview {
    fn from(verdict: ToolCallVerdict) -> Self {
        Self { verdict, converted: None, reason_to_ask: None, reviewers: Vec::new() }
    }
}

impl ToolCallReview {
    fn needs_approval(&self) -> bool {
        matches!(self.verdict, ToolCallVerdict::Allow { allowed_decisions: Some(_), .. })
    }
}

/// A description of one tool, for an operator.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolSummary {
    pub spec: ToolSpec,
    /// Whether the model is always sent the tool. Otherwise the tool is in the catalog.
    pub attached: bool,
    pub tags: Vec<String>,
    /// Set if every call of the tool needs an approval. Holds the decisions that a person may make.
    pub allowed_decisions: Option<Vec<DecisionKind>>,
    /// One sentence for each reason why the tool cannot run.
    pub unmet_requirements: Vec<String>,
}

/// Reviews and runs the tool calls of one agent in one execution.
///
/// A parameter named `loaded` always holds the names of the catalog tools that the agent has loaded.
#[derive(Clone)]
pub struct ToolExecutor {
    registry: Arc<ToolRegistry>,
    attached_specs: Arc<[ToolSpec]>,
    middleware: Arc<ToolMiddleware>,
}

impl ToolExecutor {
    pub(super) fn new(mut registry: ToolRegistry) -> Self {
        registry.attach_catalog_tools();
        let middleware = ToolMiddleware { hooks: registry.middleware.clone(), ..ToolMiddleware::default() };
        Self::from_complete_registry(registry, Arc::new(middleware))
    }

    fn from_complete_registry(registry: ToolRegistry, middleware: Arc<ToolMiddleware>) -> Self {
        let attached_specs = registry.attached.iter().map(|tool| tool.spec.clone()).collect();
        Self { registry: Arc::new(registry), attached_specs, middleware }
    }

    /// Returns an executor for one execution, with all of the agent's middleware in place of that which is Rust code.
    pub fn with_middleware(self, middleware: ToolMiddleware) -> Self {
        Self { middleware: Arc::new(middleware), ..self }
    }

    /// Checks the tools that a request declares. The error is a message for the client. May block.
    pub fn check_client_tools(&self, tools: &[ToolSpec]) -> std::result::Result<(), String> {
        client::check(tools, self.registry.free_slots(), |name| self.registry.has_name(name))
    }

    /// Returns an executor that also has the client's tools. If the agent has gained a tool of the same name since the
    /// client's tools were checked, the agent's tool wins.
    pub fn with_client_tools(&self, tools: &[ToolSpec]) -> Cow<'_, Self> {
        if tools.is_empty() {
            return Cow::Borrowed(self);
        }
        Cow::Owned(Self::from_complete_registry(self.registry.with_client_tools(tools), self.middleware.clone()))
    }

    /// Returns the specs of the attached tools, followed by the specs of the loaded tools. The order is always the
    /// same, so that a provider's prompt cache hits.
    pub fn specs(&self, loaded: &[String]) -> Cow<'_, [ToolSpec]> {
        if loaded.is_empty() {
            return Cow::Borrowed(&self.attached_specs);
        }
        let catalog_specs = self.registry.catalog.iter().map(|tool| &tool.spec);
        let loaded_specs = catalog_specs.filter(|spec| loaded.contains(&spec.name)).take(self.registry.free_slots());
        self.attached_specs.iter().chain(loaded_specs).cloned().collect()
    }

    /// Converts arguments that a person has edited, in the same way as the model's arguments. The arguments of a
    /// delegation stay as they are, because the subagent takes its task from the journal.
    pub fn convert_arguments<'a>(&self, name: &str, args: &'a ToolArgs) -> Cow<'a, ToolArgs> {
        match self.registry.get(name) {
            Some(tool) if self.registry.runs_tools && tool.handler.effect_scope() != ToolEffectScope::Delegates => {
                tool.convert_arguments(args)
            }
            _ => Cow::Borrowed(args),
        }
    }

    /// Returns what the call would do to a file, as a unified diff.
    pub async fn preview(&self, name: &str, args: &ToolArgs, sandbox: &Arc<Sandbox>) -> Option<String> {
        let tool = self.registry.get(name)?;
        let args = tool.validate_arguments(&self.convert_arguments(name, args), sandbox).ok()?;
        let handler = Arc::clone(&tool.handler);
        let sandbox = sandbox.approved();
        tokio::task::spawn_blocking(move || handler.preview(args, &sandbox).ok()?).await.ok()?
    }

    /// Returns the request that [`Self::run`] would make of the workers, if the tool is a worker tool and no middleware
    /// must see the call first. Does no I/O.
    pub fn worker_request(&self, name: &str, args: &ToolArgs, sandbox: &Sandbox) -> Option<WorkerRequest> {
        let tool = self.registry.get(name).filter(|tool| tool.attributes.runs_on_worker)?;
        if !self.registry.runs_tools || self.middleware.chain().is_some() || self.registry.replay.is_some() {
            return None;
        }
        tool.handler.worker_request(tool.validate_arguments(&tool.convert_arguments(args), sandbox).ok()?)
    }

    /// Returns the remote task that must be written to the journal before the call runs, unless the journal has it.
    pub fn task_to_record(&self, name: &str, args: &ToolArgs, context: &ToolCallContext) -> Option<RemoteTask> {
        if self.effect_scope(name) != Some(ToolEffectScope::Idempotent) || self.registry.replay.is_some() {
            return None;
        }
        let tool = self.registry.get(name)?;
        let args = tool.validate_arguments(&self.convert_arguments(name, args), &context.sandbox).ok()?;
        tool.handler.task_to_record(&args, context)
    }

    /// Checks the call again, since a person may have edited it, and runs it. The tool need not still be loaded.
    pub async fn run(&self, name: &str, args: &ToolArgs, mut context: ToolCallContext) -> ToolCallOutput {
        if context.approved || self.registry.auto_approve {
            context.sandbox = context.sandbox.approved();
        }
        let sandbox = Arc::clone(&context.sandbox);
        let call_id = context.call_id.clone();
        let cancel = context.cancel.clone();
        let access = context.connections.access.clone();
        let mut started_request = None;
        let attempt = self.check_and_run(name, args, context, &mut started_request);
        let mut output = match AssertUnwindSafe(attempt).catch_unwind().await {
            Ok(result) => result.unwrap_or_else(ToolCallOutput::from),
            Err(_) => ToolCallOutput::panicked(),
        };
        // A call that was stopped has no result, so there is nothing for the middleware to see or for a file to hold.
        if access.need().is_some() {
            return output;
        }
        if output.error.is_some() {
            for block in &mut output.content {
                if let TurnBlock::Text(text) = block {
                    *text = sandbox.hide_host_paths(text);
                }
            }
        }
        match started_request {
            Some(request)
                if output.delegate.is_none() && output.worker_request.is_none() && output.user_request.is_none() =>
            {
                self.finish_call(request, output, sandbox, &cancel).await
            }
            _ => result_limit::enforce(output, self.registry.max_result_bytes, sandbox, call_id).await,
        }
    }

    /// Sets `started_request` when the tool starts, if there is middleware that must see the result. It is not a
    /// return value, because the middleware must also see the result of a tool that panics.
    async fn check_and_run(
        &self,
        name: &str,
        args: &ToolArgs,
        context: ToolCallContext,
        started_request: &mut Option<ToolRequest>,
    ) -> Result<ToolCallOutput> {
        if !self.registry.runs_tools {
            return Ok(ToolCallOutput::text(json!({"name": name, "args": args}).to_string()));
        }
        let tool = self.require_tool(name)?;
        if let Some(replay) = &self.registry.replay
            && let Some(answer) = replay.take_answer(&context.call_id, name, args)
        {
            return Ok(replayed::output_of(answer, &context.sandbox).await);
        }
        tool.check_available().await?;
        let args = tool.validate_arguments(&self.convert_arguments(name, args), &context.sandbox)?;
        let mut request = None;
        if let Some(hooks) = self.middleware.chain() {
            let request = request.insert(ToolRequest {
                scope: context.scope.clone(),
                id: context.call_id.clone(),
                name: name.into(),
                args: args.as_object().cloned().unwrap_or_default(),
            });
            middleware::before_call(hooks, request, &context.cancel).await?;
        }
        if context.cancel.is_cancelled() {
            return Err(SandboxError::new(ToolErrorCode::Cancelled, "The call was cancelled before it started."));
        }
        *started_request = request;
        tool.handler.run(args, context).await
    }

    /// Passes a result through the middleware, and limits its size. The result of a delegation is passed here once
    /// the subagent has ended.
    pub async fn finish_call(
        &self,
        call: ToolRequest,
        mut output: ToolCallOutput,
        sandbox: Arc<Sandbox>,
        cancel: &CancellationToken,
    ) -> ToolCallOutput {
        if let Some(hooks) = self.middleware.chain() {
            output = middleware::after_call(hooks, &call, output, cancel).await;
        }
        result_limit::enforce(output, self.registry.max_result_bytes, sandbox, call.id).await
    }

    /// Returns how far the effects of a tool's calls can go, or `None` if there is no such tool.
    pub fn effect_scope(&self, name: &str) -> Option<ToolEffectScope> {
        let tool = self.registry.get(name)?;
        Some(if self.registry.runs_tools { tool.handler.effect_scope() } else { ToolEffectScope::ReadOnly })
    }

    /// Returns what a call will do to the agent's files. `args` must already be converted. Does no I/O.
    pub fn file_access(&self, name: &str, args: &ToolArgs, sandbox: &Sandbox) -> DeclaredFileAccess {
        match self.registry.get(name) {
            Some(tool) if self.registry.runs_tools => tool.handler.file_access(args, sandbox),
            _ => DeclaredFileAccess::NoChange,
        }
    }

    /// Returns a digest of a tool's schema, command and network, or `None` if there is no such tool. The digest of a
    /// built-in tool is empty, so that an upgrade never changes it.
    pub fn definition_digest(&self, name: &str) -> Option<String> {
        self.registry.get(name).map(RegisteredTool::digest)
    }

    /// Describes the attached tools, and then the tools in the catalog.
    pub async fn list(&self) -> Vec<ToolSummary> {
        let tools: Vec<&RegisteredTool> = self.registry.tools().collect();
        let unmet_by_tool = unmet_requirements_of_each(&tools).await;
        let summaries = tools.into_iter().zip(unmet_by_tool).enumerate().map(|(position, (tool, unmet))| ToolSummary {
            spec: tool.spec.clone(),
            attached: position < self.attached_specs.len(),
            tags: tool.attributes.tags.clone(),
            allowed_decisions: self.registry.approval_decisions(tool),
            unmet_requirements: unmet,
        });
        summaries.collect()
    }

    /// Returns the tool, or an error that tells the model which tools exist.
    fn require_tool(&self, name: &str) -> Result<&RegisteredTool> {
        self.registry.get(name).ok_or_else(|| {
            let name = result_limit::shorten(name, 100);
            let hint = catalog::suggest_name(&name, self.registry.tools());
            let names: Vec<&str> = self.attached_specs.iter().map(|spec| spec.name.as_str()).collect();
            let message = format!("There is no tool named {name:?}.{hint} The tools are: {}.", names.join(", "));
            SandboxError::new(ToolErrorCode::UnknownTool, message)
        })
    }
}
