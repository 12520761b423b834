//! The tools for remote subagents. Their names and parameters are those of deepagents, which has no wait.
//!
//! An agent reaches only the tasks that the journal says it started, whatever id its model names.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::entry::{Entry, Traits};
use super::oversize::shorten;
use super::schema::spec;
use super::tool::{Context, Output, Reach, Result, Running, Tool, check_not_blank};
use crate::agent::REMOTE_TOOLS;
use crate::core::journal::RemoteTask;
use crate::core::protocol::{ToolError, ToolErrorCode, ToolSpec};
use crate::remote::{self, Failure, MAX_DEPTH, Message, Remote, Standing, Status};
use crate::sandbox::{Sandbox, SandboxError};

const MAX_STARTS: usize = 100;
const MAX_LISTED: usize = 100;
const LOOKS_AT_ONCE: usize = 8;
const LIST_PATIENCE: Duration = Duration::from_secs(60);
const TITLE_BYTES: usize = 120;
const DEFAULT_WAIT_SECONDS: f64 = 300.0;
const MAX_WAIT_SECONDS: f64 = 3600.0;

/// What a call knows of its thread's remote tasks.
#[derive(Default)]
pub struct Tasks {
    /// Oldest first, of every agent.
    pub all: Arc<Vec<RemoteTask>>,
    /// The names that lead to the agent that calls.
    pub agent: Vec<String>,
    /// Ends a wait early, so that it does not hold up a drain.
    pub leaving: CancellationToken,
}

impl Tasks {
    fn own(&self) -> impl DoubleEndedIterator<Item = &RemoteTask> {
        self.all.iter().filter(|task| task.agent == self.agent)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Verb {
    Start,
    Check,
    Wait,
    Update,
    Cancel,
    List,
}

struct RemoteTool {
    name: &'static str,
    verb: Verb,
    remotes: Arc<[Remote]>,
}

pub(super) fn entries(remotes: &Arc<[Remote]>) -> impl Iterator<Item = Arc<Entry>> {
    // An approval is for these places, and lapses if they change.
    let places: Value = remotes.iter().map(|it| json!([it.config.name, it.config.url, it.config.agent])).collect();
    let verbs = [Verb::Start, Verb::Check, Verb::Wait, Verb::Update, Verb::Cancel, Verb::List];
    REMOTE_TOOLS.into_iter().zip(verbs).filter(|_| !remotes.is_empty()).map(move |(name, verb)| {
        let traits = Traits { action: Some(places.clone()), ..Traits::default() };
        Entry::new(RemoteTool { name, verb, remotes: remotes.clone() }, traits)
    })
}

impl Tool for RemoteTool {
    fn spec(&self) -> ToolSpec {
        let name = self.name;
        let text = json!({"type": "string"});
        match self.verb {
            Verb::Start => {
                let mut about = "Start a task on a remote subagent, and get its task_id at once. It works in the \
                                 background, also after your turn ends, and you are not told when it is done: wait or \
                                 check. It sees neither this conversation nor your files, so say all that it needs. \
                                 Remote subagents:"
                    .to_owned();
                about
                    .extend(self.remotes.iter().map(|it| format!("\n- {}: {}", it.config.name, it.config.description)));
                let names: Vec<_> = self.remotes.iter().map(|remote| &remote.config.name).collect();
                let properties = json!({"description": text, "subagent_type": {"type": "string", "enum": names}});
                spec(name, about, &["description", "subagent_type"], properties)
            }
            Verb::Check => {
                let about = "Get a remote task's status now, with its result if it has one.";
                spec(name, about, &["task_id"], json!({"task_id": text}))
            }
            Verb::Wait => {
                let about = "Wait until a remote task ends or needs a person, and get its result. Use this rather than \
                             checking again and again. Waits in one reply run side by side.";
                let seconds = format!("Seconds. Default: {DEFAULT_WAIT_SECONDS}. The task goes on after it");
                let timeout =
                    json!({"type": "number", "minimum": 0, "maximum": MAX_WAIT_SECONDS, "description": seconds});
                spec(name, about, &["task_id"], json!({"task_id": text, "timeout": timeout}))
            }
            Verb::Update => {
                let about = "Send a remote task a further message. It keeps its conversation, and one that has ended \
                             goes on. This cannot approve anything.";
                spec(name, about, &["task_id", "message"], json!({"task_id": text, "message": text}))
            }
            Verb::Cancel => spec(name, "Stop a remote task.", &["task_id"], json!({"task_id": text})),
            Verb::List => {
                let about = "List the remote tasks that you have started in this conversation, with their ids and how \
                             they stand now.";
                let filters = ["running", "pending", "waiting", "success", "error", "cancelled", "all"];
                spec(name, about, &[], json!({"status_filter": {"type": "string", "enum": filters}}))
            }
        }
    }

    fn reach(&self) -> Reach {
        match self.verb {
            Verb::Check | Verb::Wait | Verb::List => Reach::Reads,
            Verb::Start | Verb::Update | Verb::Cancel => Reach::Repeatable,
        }
    }

    fn check(&self, args: &Value, _sandbox: &Sandbox) -> Result<()> {
        match self.verb {
            Verb::Start => check_not_blank(args, "description"),
            Verb::Update => check_not_blank(args, "message"),
            _ => Ok(()),
        }
    }

    fn announce(&self, args: &Value, context: &Context) -> Option<RemoteTask> {
        if self.verb != Verb::Start || announced(context).is_some() {
            return None;
        }
        let title = text(args, "description").split_whitespace().take(TITLE_BYTES).collect::<Vec<_>>().join(" ");
        Some(RemoteTask {
            id: remote::new_task_id(next_depth(context).ok()?),
            subagent: text(args, "subagent_type").into(),
            title: shorten(&title, TITLE_BYTES).into(),
            thread_id: context.scope.thread_id.clone(),
            execution_id: context.scope.execution_id.clone(),
            call_id: context.call_id.clone(),
            agent: context.tasks.agent.clone(),
        })
    }

    fn run(&self, args: Value, context: Context) -> Running<'_> {
        Box::pin(async move {
            let task = match self.verb {
                Verb::List => None,
                Verb::Start => Some(announced(&context).cloned().ok_or_else(|| unannounced(&context))?),
                _ => Some(self.named(&args, &context)?.clone()),
            };
            let Context { tasks, scope, call_id, cancel, .. } = context;
            let work = async {
                let Some(task) = &task else { return Ok(self.list(&tasks, args["status_filter"].as_str()).await) };
                let key = Uuid::new_v5(&task.id, format!("{}/{call_id}", scope.execution_id).as_bytes());
                let outcome = self.act(self.remote(task)?, task, key, &args, &tasks.leaving).await;
                Ok(outcome.map_or_else(|failure| self.failed(task, failure), |standing| self.report(task, standing)))
            };
            cancel.run_until_cancelled(work).await.unwrap_or_else(|| Err(self.stopped(task.as_ref())))
        })
    }
}

impl RemoteTool {
    fn named<'a>(&self, args: &Value, context: &'a Context) -> Result<&'a RemoteTask> {
        let id = Uuid::try_parse(text(args, "task_id").trim()).ok();
        let task = context.tasks.own().find(|task| Some(task.id) == id).ok_or_else(|| {
            let message = "You have started no task with that task_id. list_async_tasks shows those that you have.";
            SandboxError::new(ToolErrorCode::NotFound, message)
        })?;
        if self.reach() != Reach::Reads && task.thread_id != context.scope.thread_id {
            let message = "That task belongs to the conversation that this one was forked from. You can check it and \
                           wait for it, but not change it. Start a new one instead.";
            return Err(SandboxError::new(ToolErrorCode::PolicyDenied, message));
        }
        Ok(task)
    }

    fn remote(&self, task: &RemoteTask) -> Result<&Remote> {
        self.remotes.iter().find(|remote| remote.config.name == task.subagent).ok_or_else(|| {
            let message = format!("The remote subagent {} has been removed.", task.subagent);
            SandboxError::new(ToolErrorCode::ConfigurationError, message)
        })
    }

    async fn act(
        &self,
        remote: &Remote,
        task: &RemoteTask,
        key: Uuid,
        args: &Value,
        leaving: &CancellationToken,
    ) -> std::result::Result<Standing, Failure> {
        let message = |name, parent| Message { task: task.id, key, text: text(args, name), parent };
        match self.verb {
            Verb::Start => remote.send(message("description", Some(task.thread_id.as_str()))).await.map(Standing::from),
            // The server would make the thread anew, without the task.
            Verb::Update if remote.check(task.id).await?.status == Status::Missing => Ok(Status::Missing.into()),
            Verb::Update => remote.send(message("message", None)).await.map(Standing::from),
            Verb::Cancel => remote.cancel(task.id).await,
            Verb::Wait => {
                let seconds = args["timeout"].as_f64().unwrap_or(DEFAULT_WAIT_SECONDS).abs();
                remote.wait(task.id, Duration::from_secs_f64(seconds), leaving.cancelled()).await
            }
            Verb::Check | Verb::List => remote.check(task.id).await,
        }
    }

    /// A line of JSON, and then the server's words as they are, so that a long result can be searched in its file.
    fn report(&self, task: &RemoteTask, Standing { status, detail }: Standing) -> Output {
        let has_detail = !matches!(self.verb, Verb::Start | Verb::Update);
        let (note, error) = match (status, self.verb) {
            (Status::Missing, _) => {
                ("Its server has no such task: it never arrived, or was deleted.", Some(ToolErrorCode::NotFound))
            }
            (Status::Waiting, Verb::Cancel) => ("It is paused, and its server can cancel only what runs.", None),
            (Status::Waiting, _) => ("It waits for a person on its own server. You cannot answer for them.", None),
            _ if !has_detail => ("It was sent. Get the result with wait_async_task or check_async_task.", None),
            (Status::Pending | Status::Running, Verb::Wait) => ("The wait is over, and the task goes on.", None),
            (Status::Pending | Status::Running, Verb::Cancel) => ("It was told to stop, and has not yet.", None),
            (Status::Error, Verb::Check | Verb::Wait) => ("It failed.", Some(ToolErrorCode::SubagentFailed)),
            (Status::Success, _) if detail.trim().is_empty() => ("It finished without saying anything.", None),
            _ => ("", None),
        };
        let head = summary(task, status.as_str()).to_string();
        let lines: Vec<_> = [head.as_str(), note, &detail].into_iter().filter(|line| !line.is_empty()).collect();
        Output { error: error.map(Into::into), ..Output::text(lines.join("\n")) }
    }

    fn failed(&self, task: &RemoteTask, Failure { code, message, passing, .. }: Failure) -> Output {
        let reads = self.reach() == Reach::Reads;
        let mut text = format!("The request to the server of {} failed: {message}.", task.subagent);
        if passing && !reads {
            text += &format!(" It may have arrived all the same. Check the task {} before you repeat it.", task.id);
        }
        Output { error: Some(ToolError { code, retryable: passing && reads }), ..Output::text(text) }
    }

    fn stopped(&self, task: Option<&RemoteTask>) -> SandboxError {
        match task.filter(|_| self.reach() != Reach::Reads) {
            Some(task) => SandboxError::new(
                ToolErrorCode::OutcomeUnknown,
                format!("The call was cancelled, but may have reached its server. Check the task {}.", task.id),
            ),
            None => SandboxError::new(ToolErrorCode::Cancelled, "The call was cancelled. Remote tasks go on."),
        }
    }

    /// A task whose server does not answer passes every filter, since it may be in any state.
    async fn list(&self, tasks: &Tasks, filter: Option<&str>) -> Output {
        let deadline = Instant::now() + LIST_PATIENCE;
        let looks: Vec<_> = tasks.own().rev().take(MAX_LISTED).map(|task| self.glance(task, deadline)).collect();
        let seen: Vec<_> = stream::iter(looks).buffered(LOOKS_AT_ONCE).collect().await;
        let filter = filter.filter(|filter| *filter != "all");
        let line = |(task, status): (&RemoteTask, Option<Status>)| {
            let status = status.map(Status::as_str);
            let mut line = summary(task, status.unwrap_or("unknown"));
            line["description"] = task.title.as_str().into();
            filter.zip(status).is_none_or(|(filter, status)| filter == status).then(|| line.to_string())
        };
        let mut lines: Vec<_> = seen.into_iter().filter_map(line).collect();
        let older = tasks.own().count().saturating_sub(MAX_LISTED);
        lines.extend((older > 0).then(|| format!("[{older} older tasks are left out.]")));
        Output::text(if lines.is_empty() { "There are no such tasks.".into() } else { lines.join("\n") })
    }

    async fn glance<'a>(&self, task: &'a RemoteTask, deadline: Instant) -> (&'a RemoteTask, Option<Status>) {
        let Ok(remote) = self.remote(task) else { return (task, None) };
        let seen = timeout_at(deadline, remote.look(task.id, Duration::ZERO)).await;
        (task, seen.ok().and_then(|seen| seen.ok()).map(|standing| standing.status))
    }
}

fn text<'a>(args: &'a Value, name: &str) -> &'a str {
    args[name].as_str().unwrap_or_default()
}

fn summary(task: &RemoteTask, status: &str) -> Value {
    json!({"task_id": task.id, "subagent_type": task.subagent, "status": status})
}

fn of_this_execution(context: &Context) -> impl Iterator<Item = &RemoteTask> {
    context.tasks.all.iter().rev().take_while(|task| task.execution_id == context.scope.execution_id)
}

/// The task that this very call starts.
fn announced(context: &Context) -> Option<&RemoteTask> {
    of_this_execution(context).find(|task| task.call_id == context.call_id)
}

/// That of a new task, if there may be one.
fn next_depth(context: &Context) -> Result<u8> {
    let depth = remote::depth_of(&context.scope.thread_id);
    let message = if depth >= MAX_DEPTH {
        format!("This work has been passed to a remote subagent {MAX_DEPTH} times, which is the limit. Do it yourself.")
    } else if of_this_execution(context).count() >= MAX_STARTS {
        format!("{MAX_STARTS} remote tasks have been started in this turn, which is the limit.")
    } else {
        return Ok(depth + 1);
    };
    Err(SandboxError::new(ToolErrorCode::LimitExceeded, message))
}

fn unannounced(context: &Context) -> SandboxError {
    next_depth(context).err().unwrap_or_else(|| SandboxError::new(ToolErrorCode::ToolFailed, "No task was recorded."))
}
