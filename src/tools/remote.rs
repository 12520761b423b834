//! The tools for remote subagents. Their names and parameters follow deepagents, except that deepagents has no tool to
//! wait.
//!
//! An agent can reach only the tasks that it started according to the journal, whatever id its model names.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use strum::VariantArray;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::handler::{
    RemoteTaskContext, Result, ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler,
    check_not_blank,
};
use super::registered_tool::{RegisteredTool, ToolAttributes};
use super::result_limit::shorten;
use super::schema::built_in_spec;
use crate::agent::REMOTE_TOOLS;
use crate::core::journal::RemoteTask;
use crate::core::protocol::{ToolError, ToolErrorCode, ToolSpec};
use crate::remote::{
    self, MAX_TASK_DEPTH, RemoteAgentClient, RemoteAgentError, RemoteTaskMessage, RemoteTaskState, RemoteTaskStatus,
};
use crate::sandbox::{Sandbox, SandboxError};

const MAX_STARTS_PER_EXECUTION: usize = 100;
const MAX_LISTED_TASKS: usize = 100;
const MAX_CONCURRENT_CHECKS: usize = 8;
const LIST_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_TITLE_BYTES: usize = 120;
const DEFAULT_WAIT_SECONDS: f64 = 300.0;
const MAX_WAIT_SECONDS: f64 = 3600.0;

/// What a remote tool does. The variants are in the order of [`REMOTE_TOOLS`].
#[derive(Clone, Copy, PartialEq, strum::VariantArray)]
enum RemoteOperation {
    Start,
    Check,
    Wait,
    Update,
    Cancel,
    List,
}

struct RemoteTool {
    name: &'static str,
    operation: RemoteOperation,
    remotes: Arc<[RemoteAgentClient]>,
}

/// Returns the remote tools, or nothing if the agent has no remote subagents.
pub(super) fn build_all(remotes: &Arc<[RemoteAgentClient]>) -> Vec<Arc<RegisteredTool>> {
    if remotes.is_empty() {
        return Vec::new();
    }
    // An approval holds only for these destinations, and lapses if they change.
    let destinations: Value =
        remotes.iter().map(|remote| json!([remote.config.name, remote.config.url, remote.config.agent])).collect();
    let mut tools = Vec::new();
    for (name, &operation) in REMOTE_TOOLS.into_iter().zip(RemoteOperation::VARIANTS) {
        let attributes = ToolAttributes { action: Some(destinations.clone()), ..ToolAttributes::default() };
        tools.push(RegisteredTool::new(RemoteTool { name, operation, remotes: remotes.clone() }, attributes));
    }
    tools
}

impl ToolHandler for RemoteTool {
    fn spec(&self) -> ToolSpec {
        let name = self.name;
        let string_schema = json!({"type": "string"});
        match self.operation {
            RemoteOperation::Start => {
                let mut description =
                    "Start a task on a remote subagent, and get its task_id at once. It works in the \
                                 background, also after your turn ends, and you are not told when it is done: wait or \
                                 check. It sees neither this conversation nor your files, so say all that it needs. \
                                 Remote subagents:"
                        .to_owned();
                for remote in self.remotes.iter() {
                    description += &format!("\n- {}: {}", remote.config.name, remote.config.description);
                }
                let names: Vec<_> = self.remotes.iter().map(|remote| &remote.config.name).collect();
                let properties =
                    json!({"description": string_schema, "subagent_type": {"type": "string", "enum": names}});
                built_in_spec(name, description, &["description", "subagent_type"], properties)
            }
            RemoteOperation::Check => {
                let description = "Get a remote task's status now, with its result if it has one.";
                built_in_spec(name, description, &["task_id"], json!({"task_id": string_schema}))
            }
            RemoteOperation::Wait => {
                let description = "Wait until a remote task ends or needs a person, and get its result. Use this rather than \
                             checking again and again. Waits in one reply run side by side.";
                let seconds = format!("Seconds. Default: {DEFAULT_WAIT_SECONDS}. The task goes on after it");
                let timeout =
                    json!({"type": "number", "minimum": 0, "maximum": MAX_WAIT_SECONDS, "description": seconds});
                built_in_spec(name, description, &["task_id"], json!({"task_id": string_schema, "timeout": timeout}))
            }
            RemoteOperation::Update => {
                let description = "Send a remote task a further message. It keeps its conversation, and one that has ended \
                             goes on. This cannot approve anything.";
                built_in_spec(
                    name,
                    description,
                    &["task_id", "message"],
                    json!({"task_id": string_schema, "message": string_schema}),
                )
            }
            RemoteOperation::Cancel => {
                built_in_spec(name, "Stop a remote task.", &["task_id"], json!({"task_id": string_schema}))
            }
            RemoteOperation::List => {
                let description = "List the remote tasks that you have started in this conversation, with their ids and how \
                             they stand now.";
                let filters = ["running", "pending", "waiting", "success", "error", "cancelled", "all"];
                built_in_spec(name, description, &[], json!({"status_filter": {"type": "string", "enum": filters}}))
            }
        }
    }

    fn effect_scope(&self) -> ToolEffectScope {
        match self.operation {
            RemoteOperation::Check | RemoteOperation::Wait | RemoteOperation::List => ToolEffectScope::ReadOnly,
            RemoteOperation::Start | RemoteOperation::Update | RemoteOperation::Cancel => ToolEffectScope::Idempotent,
        }
    }

    fn check(&self, args: &Value, _sandbox: &Sandbox) -> Result<()> {
        match self.operation {
            RemoteOperation::Start => check_not_blank(args, "description"),
            RemoteOperation::Update => check_not_blank(args, "message"),
            _ => Ok(()),
        }
    }

    fn task_to_record(&self, args: &Value, context: &ToolCallContext) -> Option<RemoteTask> {
        if self.operation != RemoteOperation::Start || recorded_task(context).is_some() {
            return None;
        }
        let title =
            string_argument(args, "description").split_whitespace().take(MAX_TITLE_BYTES).collect::<Vec<_>>().join(" ");
        Some(RemoteTask {
            id: remote::new_task_id(next_depth(context).ok()?),
            subagent: string_argument(args, "subagent_type").into(),
            title: shorten(&title, MAX_TITLE_BYTES).into(),
            thread_id: context.scope.thread_id.clone(),
            execution_id: context.scope.execution_id.clone(),
            call_id: context.call_id.clone(),
            agent: context.remote_tasks.agent_path.clone(),
        })
    }

    fn run(&self, args: Value, context: ToolCallContext) -> ToolFuture<'_> {
        Box::pin(async move {
            let task = match self.operation {
                RemoteOperation::List => None,
                RemoteOperation::Start => {
                    Some(recorded_task(&context).cloned().ok_or_else(|| unrecorded_error(&context))?)
                }
                _ => Some(self.requested_task(&args, &context)?.clone()),
            };
            let ToolCallContext { remote_tasks: tasks, scope, call_id, cancel, .. } = context;
            let work = async {
                let Some(task) = &task else { return Ok(self.list(&tasks, args["status_filter"].as_str()).await) };
                let idempotency_key = Uuid::new_v5(&task.id, format!("{}/{call_id}", scope.execution_id).as_bytes());
                let outcome = self.perform(self.client_for(task)?, task, idempotency_key, &args, &tasks.draining).await;
                Ok(outcome.map_or_else(|error| self.error_output(task, error), |state| self.state_output(task, state)))
            };
            cancel.run_until_cancelled(work).await.unwrap_or_else(|| Err(self.cancelled_error(task.as_ref())))
        })
    }
}

impl RemoteTool {
    /// Returns the task that the call's `task_id` names, if the calling agent may use it for this operation.
    fn requested_task<'a>(&self, args: &Value, context: &'a ToolCallContext) -> Result<&'a RemoteTask> {
        let id = Uuid::try_parse(string_argument(args, "task_id").trim()).ok();
        let task = context.remote_tasks.of_calling_agent().find(|task| Some(task.id) == id).ok_or_else(|| {
            let message = "You have started no task with that task_id. list_async_tasks shows those that you have.";
            SandboxError::new(ToolErrorCode::NotFound, message)
        })?;
        if self.effect_scope() != ToolEffectScope::ReadOnly && task.thread_id != context.scope.thread_id {
            let message = "That task belongs to the conversation that this one was forked from. You can check it and \
                           wait for it, but not change it. Start a new one instead.";
            return Err(SandboxError::new(ToolErrorCode::PolicyDenied, message));
        }
        Ok(task)
    }

    fn client_for(&self, task: &RemoteTask) -> Result<&RemoteAgentClient> {
        self.remotes.iter().find(|remote| remote.config.name == task.subagent).ok_or_else(|| {
            let message = format!("The remote subagent {} has been removed.", task.subagent);
            SandboxError::new(ToolErrorCode::ConfigurationError, message)
        })
    }

    /// Sends the operation to the task's server, and returns the task's state afterwards.
    async fn perform(
        &self,
        remote: &RemoteAgentClient,
        task: &RemoteTask,
        idempotency_key: Uuid,
        args: &Value,
        draining: &CancellationToken,
    ) -> std::result::Result<RemoteTaskState, RemoteAgentError> {
        let message = |name, parent_thread_id| RemoteTaskMessage {
            task_id: task.id,
            idempotency_key,
            text: string_argument(args, name),
            parent_thread_id,
        };
        match self.operation {
            RemoteOperation::Start => {
                remote.send(message("description", Some(task.thread_id.as_str()))).await.map(RemoteTaskState::from)
            }
            // If the task is missing, sending would make the server create the thread anew, without the original task.
            RemoteOperation::Update if remote.check(task.id).await?.status == RemoteTaskStatus::Missing => {
                Ok(RemoteTaskStatus::Missing.into())
            }
            RemoteOperation::Update => remote.send(message("message", None)).await.map(RemoteTaskState::from),
            RemoteOperation::Cancel => remote.cancel(task.id).await,
            RemoteOperation::Wait => {
                let seconds = args["timeout"].as_f64().unwrap_or(DEFAULT_WAIT_SECONDS).abs();
                remote.wait(task.id, Duration::from_secs_f64(seconds), draining.cancelled()).await
            }
            RemoteOperation::Check | RemoteOperation::List => remote.check(task.id).await,
        }
    }

    /// Returns a line of JSON, followed by the server's text unchanged, so that a long result can be searched in its
    /// saved file.
    fn state_output(&self, task: &RemoteTask, state: RemoteTaskState) -> ToolCallOutput {
        let RemoteTaskState { status, detail } = state;
        let has_detail = !matches!(self.operation, RemoteOperation::Start | RemoteOperation::Update);
        let (note, error) = match (status, self.operation) {
            (RemoteTaskStatus::Missing, _) => {
                ("Its server has no such task: it never arrived, or was deleted.", Some(ToolErrorCode::NotFound))
            }
            (RemoteTaskStatus::Waiting, RemoteOperation::Cancel) => {
                ("It is paused, and its server can cancel only what runs.", None)
            }
            (RemoteTaskStatus::Waiting, _) => {
                ("It waits for a person on its own server. You cannot answer for them.", None)
            }
            _ if !has_detail => ("It was sent. Get the result with wait_async_task or check_async_task.", None),
            (RemoteTaskStatus::Pending | RemoteTaskStatus::Running, RemoteOperation::Wait) => {
                ("The wait is over, and the task goes on.", None)
            }
            (RemoteTaskStatus::Pending | RemoteTaskStatus::Running, RemoteOperation::Cancel) => {
                ("It was told to stop, and has not yet.", None)
            }
            (RemoteTaskStatus::Error, RemoteOperation::Check | RemoteOperation::Wait) => {
                ("It failed.", Some(ToolErrorCode::SubagentFailed))
            }
            (RemoteTaskStatus::Success, _) if detail.trim().is_empty() => {
                ("It finished without saying anything.", None)
            }
            _ => ("", None),
        };
        let head = summary(task, status.into()).to_string();
        let lines: Vec<_> = [head.as_str(), note, &detail].into_iter().filter(|line| !line.is_empty()).collect();
        ToolCallOutput { error: error.map(Into::into), ..ToolCallOutput::text(lines.join("\n")) }
    }

    fn error_output(&self, task: &RemoteTask, error: RemoteAgentError) -> ToolCallOutput {
        let RemoteAgentError { code, message, is_transient, .. } = error;
        let is_read_only = self.effect_scope() == ToolEffectScope::ReadOnly;
        let mut text = format!("The request to the server of {} failed: {message}.", task.subagent);
        if is_transient && !is_read_only {
            text += &format!(" It may have arrived all the same. Check the task {} before you repeat it.", task.id);
        }
        ToolCallOutput {
            error: Some(ToolError { code, retryable: is_transient && is_read_only }),
            ..ToolCallOutput::text(text)
        }
    }

    fn cancelled_error(&self, task: Option<&RemoteTask>) -> SandboxError {
        match task {
            Some(task) if self.effect_scope() != ToolEffectScope::ReadOnly => SandboxError::new(
                ToolErrorCode::OutcomeUnknown,
                format!("The call was cancelled, but may have reached its server. Check the task {}.", task.id),
            ),
            _ => SandboxError::new(ToolErrorCode::Cancelled, "The call was cancelled. Remote tasks go on."),
        }
    }

    /// Lists the calling agent's tasks, newest first. A task whose server does not answer passes every filter, since it
    /// may be in any state.
    async fn list(&self, tasks: &RemoteTaskContext, filter: Option<&str>) -> ToolCallOutput {
        let deadline = Instant::now() + LIST_TIMEOUT;
        let checks: Vec<_> = tasks
            .of_calling_agent()
            .rev()
            .take(MAX_LISTED_TASKS)
            .map(|task| self.fetch_status(task, deadline))
            .collect();
        let statuses: Vec<_> = stream::iter(checks).buffered(MAX_CONCURRENT_CHECKS).collect().await;
        let filter = filter.filter(|filter| *filter != "all");
        let mut lines = Vec::new();
        for (task, status) in statuses {
            let status = status.map(<&str>::from);
            if filter.zip(status).is_none_or(|(filter, status)| filter == status) {
                let mut line = summary(task, status.unwrap_or("unknown"));
                line["description"] = task.title.as_str().into();
                lines.push(line.to_string());
            }
        }
        let older = tasks.of_calling_agent().count().saturating_sub(MAX_LISTED_TASKS);
        if older > 0 {
            lines.push(format!("[{older} older tasks are left out.]"));
        }
        ToolCallOutput::text(if lines.is_empty() { "There are no such tasks.".into() } else { lines.join("\n") })
    }

    /// Returns the task with its status, which is `None` if the server does not report it by the deadline.
    async fn fetch_status<'a>(
        &self,
        task: &'a RemoteTask,
        deadline: Instant,
    ) -> (&'a RemoteTask, Option<RemoteTaskStatus>) {
        let Ok(remote) = self.client_for(task) else { return (task, None) };
        let outcome = timeout_at(deadline, remote.fetch_state(task.id, Duration::ZERO)).await;
        (task, outcome.ok().and_then(|outcome| outcome.ok()).map(|state| state.status))
    }
}

fn string_argument<'a>(args: &'a Value, name: &str) -> &'a str {
    args[name].as_str().unwrap_or_default()
}

fn summary(task: &RemoteTask, status: &str) -> Value {
    json!({"task_id": task.id, "subagent_type": task.subagent, "status": status})
}

fn tasks_of_this_execution(context: &ToolCallContext) -> impl Iterator<Item = &RemoteTask> {
    context.remote_tasks.all.iter().rev().take_while(|task| task.execution_id == context.scope.execution_id)
}

/// Returns the task that the journal has recorded for this call.
fn recorded_task(context: &ToolCallContext) -> Option<&RemoteTask> {
    tasks_of_this_execution(context).find(|task| task.call_id == context.call_id)
}

/// Returns the depth of a new task, or fails if a limit forbids starting another task.
fn next_depth(context: &ToolCallContext) -> Result<u8> {
    let depth = remote::task_depth_of(&context.scope.thread_id);
    let message = if depth >= MAX_TASK_DEPTH {
        format!(
            "This work has been passed to a remote subagent {MAX_TASK_DEPTH} times, which is the limit. Do it yourself."
        )
    } else if tasks_of_this_execution(context).count() >= MAX_STARTS_PER_EXECUTION {
        format!("{MAX_STARTS_PER_EXECUTION} remote tasks have been started in this turn, which is the limit.")
    } else {
        return Ok(depth + 1);
    };
    Err(SandboxError::new(ToolErrorCode::LimitExceeded, message))
}

/// Explains why no task was recorded for a call that starts one.
fn unrecorded_error(context: &ToolCallContext) -> SandboxError {
    next_depth(context).err().unwrap_or_else(|| SandboxError::new(ToolErrorCode::ToolFailed, "No task was recorded."))
}
