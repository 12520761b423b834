//! Opens the agent, reviews the call as a model's call is reviewed, and runs it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::{outputs, trimmed_agent};
use crate::agent::{AgentDefinition, ExecutionContext, ModelConfig};
use crate::config::NodeOptions;
use crate::core::protocol::{DecisionKind, ToolArgs, ToolCall, ToolError, ToolErrorCode, new_id};
use crate::engine::{AgentSetupError, ServedAgent};
use crate::extension::Scope;
use crate::files::{AgentFileView, DiskLayout, snapshot};
use crate::hooks::{HookContext, HookWorkers};
use crate::node::folders::open_layout;
use crate::sandbox::shell::ThreadProcesses;
use crate::sandbox::{Mount, Sandbox, SandboxError};
use crate::task::run_blocking;
use crate::tools::{ProcessContext, ToolCallContext, ToolCallOutput, ToolCallVerdict, ToolExecutor, ToolMiddleware};

/// The folder in the data directory that has a folder for each call.
const CALLS_FOLDER: &str = "tool-calls";
/// The name that stands for the thread's id, and for its folder.
const THREAD_NAME: &str = "tools-call";

/// One call of a tool, outside any execution.
pub struct SingleCall {
    pub agent: AgentDefinition,
    /// A model that needs no key, to take the place of the agent's. It is never asked.
    pub placeholder_model: ModelConfig,
    pub name: String,
    pub args: ToolArgs,
    pub context: ExecutionContext,
}

/// What a tool gave.
pub struct SingleCallResult {
    pub content: String,
    pub error: Option<ToolError>,
    /// The host folder with the files and images that the call made, unless they are all in host mounts.
    pub files: Option<PathBuf>,
    /// Sentences for the person who made the call.
    pub notes: Vec<String>,
}

/// An agent that is ready for one call.
struct OpenedAgent {
    agent: ServedAgent,
    mounts: Vec<Mount>,
    notes: Vec<String>,
}

/// Fails each worker hook, which therefore denies the call.
struct NoWorkers;

impl HookWorkers for NoWorkers {
    fn consult<'a>(
        &'a self,
        _name: &'a str,
        _event: Value,
        _scope: &'a Scope,
        _timeout: Duration,
        _cancel: &'a CancellationToken,
    ) -> BoxFuture<'a, Result<Value, String>> {
        Box::pin(async { Err("no worker can connect to `holdfast tools call`".into()) })
    }
}

impl SingleCall {
    /// The error says why the call could not be made. A tool's own failure is a result.
    pub async fn run(self, mut options: NodeOptions, cancel: CancellationToken) -> Result<SingleCallResult, String> {
        let Self { agent, placeholder_model, name, args, context } = self;
        trimmed_agent::check_runs_alone(&agent, &name, &args)?;
        let call = ToolCall { id: new_id(), name, args, ..ToolCall::default() };
        // A server clears away each folder among its threads' that belongs to no thread, so this folder is elsewhere.
        let folder = options.paths.data_dir.join(CALLS_FOLDER).join(&call.id);
        let folder = std::path::absolute(&folder).unwrap_or(folder);
        options.paths.workspace_dir = Some(folder.clone());
        let layout = open_layout(&options).inspect_err(|_| drop(snapshot::remove_all(&folder)))?;
        let scratch = layout.threads_folder();
        let hooks_folder = layout.thread_folder(THREAD_NAME).path().to_owned();

        let name = call.name.clone();
        let opened = run_blocking(move || open_agent(agent, &placeholder_model, &name, layout)).await;
        let OpenedAgent { agent, mounts, mut notes } = opened.inspect_err(|_| drop(snapshot::remove_all(&folder)))?;
        let scope = Scope {
            thread_id: THREAD_NAME.into(),
            call_id: Some(call.id.clone()),
            context: Arc::new(context),
            ..Scope::default()
        };
        let servers =
            agent.tool_provider.mcp_servers().for_context(&scope.context, &scope.user_secrets).map_err(|why| {
                drop(snapshot::remove_all(&folder));
                format!("{why}; pass it with --context")
            })?;
        for name in agent.tool_provider.mcp_servers().servers_that_need_user() {
            notes.push(format!("The MCP server {name} is left out, since it needs a sign-in; use `holdfast run`."));
        }
        let output = match cancel.run_until_cancelled(agent.tool_provider.new_executor_with(&servers)).await {
            Some((executor, warnings)) => {
                notes.extend(warnings);
                let sandbox = Arc::new(agent.sandbox(mounts.clone()));
                let hook_context = HookContext {
                    agent: agent.definition.name.clone(),
                    sandbox: sandbox.clone(),
                    scratch_folder: hooks_folder,
                    workers: Box::new(NoWorkers),
                    stored_agents_workers: Box::new(NoWorkers),
                    cancel: cancel.clone(),
                };
                let hooks = agent.hooks.bind(&agent.definition, hook_context).around_tools;
                let middleware = ToolMiddleware { hooks, scope: scope.clone(), cancel: cancel.clone() };
                review_and_run(&executor.with_middleware(middleware), &call, sandbox, scope, cancel).await
            }
            None => SandboxError::new(ToolErrorCode::Cancelled, "The call was cancelled before it started.").into(),
        };
        drop(agent);

        run_blocking(move || {
            let content = outputs::whole_text(&output.content, &mounts);
            let files = outputs::keep(&folder, &scratch, &mounts, &output.content).unwrap_or_else(|error| {
                notes.push(format!("The call's files could not be put in order: {error}."));
                Some(folder)
            });
            Ok(SingleCallResult { content, error: output.error, files, notes })
        })
        .await
    }
}

/// Builds the agent, and creates the folders of its own mounts. This function blocks.
fn open_agent(
    mut definition: AgentDefinition,
    model: &ModelConfig,
    tool: &str,
    layout: Arc<DiskLayout>,
) -> Result<OpenedAgent, String> {
    // The view of the whole agent protects the scripts of the parts that are trimmed away.
    AgentFileView::new(Arc::new(definition.clone()), layout.clone())
        .map_err(|setting| AgentSetupError::of(&definition)(setting).to_string())?;
    let notes = trimmed_agent::trim(&mut definition, tool);
    definition.set_model(model);
    definition
        .check_needs_no_user_secret("`holdfast tools call` acts for no user")
        .map_err(|setting| AgentSetupError::of(&definition)(setting).to_string())?;
    let agent = ServedAgent::open(definition, layout.clone()).map_err(|error| error.to_string())?;
    let topology = agent.file_view.known_topology(&ExecutionContext::new());
    let skills = agent.file_view.host_skills(&topology).map_err(|setting| setting.to_string())?;
    let mounts = agent.file_view.mounts(THREAD_NAME, &topology, &skills);
    let mut own_mounts = mounts.iter().filter(|mount| mount.thread_owned);
    let created = layout.thread_folder(THREAD_NAME).create();
    let created = created.and_then(|()| own_mounts.try_for_each(|mount| std::fs::create_dir_all(&mount.host)));
    created.map_err(|error| format!("cannot create the call's folder: {error}"))?;
    Ok(OpenedAgent { agent, mounts, notes })
}

async fn review_and_run(
    executor: &ToolExecutor,
    call: &ToolCall,
    sandbox: Arc<Sandbox>,
    scope: Scope,
    cancel: CancellationToken,
) -> ToolCallOutput {
    let loaded = std::slice::from_ref(&call.name);
    let review = executor.review_reply(&[call], loaded, &sandbox).await.pop();
    if review.as_ref().is_some_and(|review| !review.reviewers.is_empty()) {
        let message = format!("The agent's `interrupt_on` lets only its `reviewers` approve {}.", call.name);
        return SandboxError::new(ToolErrorCode::PolicyDenied, message).into();
    }
    match review.map(|review| review.verdict) {
        Some(ToolCallVerdict::Refuse { error, message }) => {
            return ToolCallOutput { error: Some(error), ..ToolCallOutput::text(message) };
        }
        Some(ToolCallVerdict::Allow { allowed_decisions: Some(decisions), .. })
            if !decisions.iter().any(|decision| matches!(decision, DecisionKind::Approve | DecisionKind::Edit)) =>
        {
            let message = format!("The agent's `interrupt_on` lets nobody approve {}.", call.name);
            return SandboxError::new(ToolErrorCode::PolicyDenied, message).into();
        }
        _ => {}
    }
    let processes = Arc::new(ThreadProcesses::default());
    let context = ToolCallContext {
        call_id: call.id.clone(),
        scope,
        sandbox,
        approved: true,
        cancel,
        on_output: Box::new(|_| {}),
        files_url: String::new(),
        readable_paths: None,
        user_contact: Default::default(),
        remote_tasks: Default::default(),
        connections: processes.connections.for_call(&call.id, None),
        processes: ProcessContext { live: processes, ..ProcessContext::default() },
    };
    executor.run(&call.name, &call.args, context).await
}
