//! The trait that every tool implements, with the context that a call receives and the output that it returns.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::dry_run::DryRun;
use super::file_access::DeclaredFileAccess;
use crate::agent::NetworkAllowList;
use crate::core::journal::{RemoteTask, UserRequest};
use crate::core::machine::{ForkId, RecordedProcesses};
use crate::core::protocol::{Todo, ToolArgs, ToolError, ToolErrorCode, ToolSpec, TurnBlock};
use crate::extension::Scope;
use crate::mcp::McpUserContact;
use crate::sandbox::shell::{CallConnections, ThreadProcesses};
use crate::sandbox::{AgentPath, Sandbox, SandboxError};

pub(super) type Result<T> = std::result::Result<T, SandboxError>;
pub(super) type ToolFuture<'a> = BoxFuture<'a, Result<ToolCallOutput>>;

/// The implementation of one tool.
///
/// Every method that takes its arguments as a `Value` gets arguments that have passed the tool's schema.
pub(super) trait ToolHandler: Send + Sync {
    /// Returns the name, description and schema that the model is sent.
    fn spec(&self) -> ToolSpec;

    /// Returns how far the effects of a call can go.
    fn effect_scope(&self) -> ToolEffectScope;

    /// Returns whether this call can do whatever a command can, although the tool's other calls cannot. It then asks for
    /// approval as `execute` does, and has the same effect scope.
    fn acts_as_command(&self, _args: &Value) -> bool {
        false
    }

    /// Returns the hosts that the command of a call may reach, or `None` if the tool starts no command.
    fn command_network<'a>(&'a self, _sandbox: &'a Sandbox) -> Option<&'a NetworkAllowList> {
        None
    }

    /// Declares what a call will do to the agent's files. Does no I/O.
    fn file_access(&self, _args: &ToolArgs, _sandbox: &Sandbox) -> DeclaredFileAccess {
        match self.effect_scope() {
            // A subagent's own calls declare what they do.
            ToolEffectScope::ReadOnly | ToolEffectScope::Idempotent | ToolEffectScope::Delegates => {
                DeclaredFileAccess::NoChange
            }
            ToolEffectScope::SandboxFiles | ToolEffectScope::External => DeclaredFileAccess::MayChangeAnything,
        }
    }

    /// Refuses a call that is meant for another tool, with a more helpful message than the schema would give.
    fn check_misdirected(&self, _args: &ToolArgs) -> Result<()> {
        Ok(())
    }

    /// Refuses a call that cannot succeed. Does no I/O.
    fn check(&self, _args: &Value, _sandbox: &Sandbox) -> Result<()> {
        Ok(())
    }

    /// Returns whether the call would reach a path that an `interrupt` rule guards, given the current files. May block.
    fn hits_interrupt_rule(&self, _args: Value, _sandbox: &Sandbox) -> Result<bool> {
        Ok(false)
    }

    /// Returns the error that the call would fail with, or else records in `dry_run` what the call would change.
    /// Changes no file. May block.
    fn dry_run(&self, _args: Value, _sandbox: &Sandbox, dry_run: &mut DryRun) -> Result<()> {
        if self.effect_scope() != ToolEffectScope::ReadOnly {
            dry_run.abandon();
        }
        Ok(())
    }

    /// Describes what the call would change, for the person who is asked to approve it. May block.
    fn preview(&self, _args: Value, _sandbox: &Sandbox) -> Result<Option<String>> {
        Ok(None)
    }

    /// Returns the remote task that must be written to the journal before the call runs, unless the journal already has
    /// it. Does no I/O.
    fn task_to_record(&self, _args: &Value, _context: &ToolCallContext) -> Option<RemoteTask> {
        None
    }

    /// Returns what to put before the application's workers, if they run this tool. Does no I/O.
    fn worker_request(&self, _args: Value) -> Option<WorkerRequest> {
        None
    }

    /// Runs the call. The executor turns an error into a result for the model.
    fn run(&self, args: Value, context: ToolCallContext) -> ToolFuture<'_>;
}

/// How far a call's effects can go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ToolEffectScope {
    /// The call only reads, so it may overlap other calls, and may run again after a crash.
    ReadOnly,
    /// The call may write, but only within the sandbox, until the sandbox's proxy records a connection.
    SandboxFiles,
    /// The call goes to an MCP server, to the network without a proxy, or to code of the embedding program.
    External,
    /// The call takes effect once however often it runs, so it runs again after a crash.
    Idempotent,
    /// The call hands work to a subagent.
    Delegates,
}

/// Everything that a tool needs for one call, apart from the arguments.
pub struct ToolCallContext {
    pub call_id: String,
    pub scope: Scope,
    pub sandbox: Arc<Sandbox>,
    /// Whether a person approved or edited this particular call.
    pub approved: bool,
    pub cancel: CancellationToken,
    /// Receives a command's output as it is written.
    pub on_output: Box<dyn FnMut(&str) + Send>,
    /// The prefix of a download link. The percent-encoded agent path follows it.
    pub files_url: String,
    /// Set for a supervisor. `read_file` then opens only these agent paths, and the paths below `/holdfast`.
    pub readable_paths: Option<Arc<BTreeSet<String>>>,
    pub remote_tasks: RemoteTaskContext,
    pub processes: ProcessContext,
    /// A call must enter a sandbox through this before it runs anything there.
    pub connections: CallConnections,
    pub user_contact: McpUserContact,
}

/// What a call needs to know about its thread's background processes.
#[derive(Default)]
pub struct ProcessContext {
    /// The processes that this node has.
    pub live: Arc<ThreadProcesses>,
    pub recorded: Arc<RecordedProcesses>,
    /// Looks up the highest id that any branch of the thread has used. It yields `None` if the database gives no answer.
    pub last_stored_id: Option<BoxFuture<'static, Option<u32>>>,
    /// The subagent names that lead from the main agent to the calling agent.
    pub agent_path: Vec<String>,
    /// The fork that the calling agent works on.
    pub fork: Option<ForkId>,
    /// The mount points that a background process gets read-only, because nobody could be asked about its writes there.
    pub read_only_mounts: Vec<String>,
    /// Cancelled when the node drains, which ends a wait early.
    pub draining: CancellationToken,
}

/// What a call needs to know about its thread's remote tasks.
#[derive(Default)]
pub struct RemoteTaskContext {
    /// The tasks of every agent in the thread, oldest first.
    pub all: Arc<Vec<RemoteTask>>,
    /// The subagent names that lead from the main agent to the calling agent.
    pub agent_path: Vec<String>,
    /// Cancelled when the node drains. It ends a wait early, so that the wait does not hold up the drain.
    pub draining: CancellationToken,
}

impl RemoteTaskContext {
    /// Returns the tasks that the calling agent started, oldest first.
    pub(super) fn of_calling_agent(&self) -> impl DoubleEndedIterator<Item = &RemoteTask> {
        self.all.iter().filter(|task| task.agent == self.agent_path)
    }
}

/// The result of a call, together with its effects on the agent's state and files.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolCallOutput {
    pub content: Vec<TurnBlock>,
    pub error: Option<ToolError>,
    /// The agent's new plan.
    pub todos: Option<Vec<Todo>>,
    /// The names of the catalog tools that the agent has loaded from now on.
    pub loaded: Option<Vec<String>>,
    /// Work for a subagent, whose answer is the call's real result.
    pub delegate: Option<SubagentDelegation>,
    /// Work for one of the application's workers, whose answer is the call's real result.
    pub worker_request: Option<WorkerRequest>,
    /// What the call's MCP server needs from the user. The call then has no result yet.
    pub user_request: Option<Arc<UserRequest>>,
    /// The files for which the call returned download links.
    pub linked_files: Vec<AgentPath>,
    pub touched: TouchedFiles,
}

/// A task for a subagent.
#[derive(Clone, Debug, PartialEq)]
pub struct SubagentDelegation {
    pub subagent: String,
    pub description: String,
}

/// A call for the application's workers.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkerRequest {
    pub args: ToolArgs,
    pub timeout: Duration,
    pub idempotent: bool,
}

/// The files that a call may have changed.
#[derive(Clone, Debug, PartialEq)]
pub enum TouchedFiles {
    Nothing,
    /// Each path has its links resolved. It names a written file, and then covers any parent folders that were created,
    /// or it names something deleted, and then covers everything below.
    Paths(Vec<AgentPath>),
    Anything,
}

impl ToolCallOutput {
    /// Creates the output of a successful call that changed nothing.
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            content: vec![TurnBlock::Text(text.into())],
            error: None,
            todos: None,
            loaded: None,
            delegate: None,
            worker_request: None,
            user_request: None,
            linked_files: Vec::new(),
            touched: TouchedFiles::Nothing,
        }
    }

    /// Creates the output of a successful call that changed `path`.
    pub(super) fn changed(text: String, path: AgentPath) -> Self {
        Self { touched: TouchedFiles::Paths(vec![path]), ..Self::text(text) }
    }

    /// Creates the output for a change that failed after it had begun.
    pub(super) fn partly_failed(error: SandboxError) -> Self {
        Self { touched: TouchedFiles::Anything, ..error.into() }
    }

    /// Creates the output for a tool that panicked.
    pub(super) fn panicked() -> Self {
        let message = "The tool stopped on an internal fault, and may have done part of its work.";
        Self::partly_failed(SandboxError::new(ToolErrorCode::OutcomeUnknown, message))
    }
}

impl From<SandboxError> for ToolCallOutput {
    fn from(error: SandboxError) -> Self {
        Self { error: Some(error.code.into()), ..Self::text(error.message) }
    }
}

/// Deserializes a call's arguments.
pub(super) fn parse_arguments<T: DeserializeOwned>(args: Value) -> Result<T> {
    serde_json::from_value(args).map_err(|error| SandboxError::invalid(format!("Invalid arguments: {error}.")))
}

/// Parses the arguments and runs all of a tool's work in a single blocking task.
pub(super) fn run_blocking<T: DeserializeOwned>(
    args: Value,
    work: impl FnOnce(T) -> Result<ToolCallOutput> + Send + 'static,
) -> ToolFuture<'static> {
    let task = tokio::task::spawn_blocking(move || work(parse_arguments(args)?));
    Box::pin(async { task.await.unwrap_or_else(|_| Ok(ToolCallOutput::panicked())) })
}

/// Parses the `file_path` argument.
pub(super) fn file_path_argument(args: &Value, sandbox: &Sandbox) -> Result<AgentPath> {
    sandbox.parse_path(args["file_path"].as_str().unwrap_or_default())
}

/// Refuses a call whose argument `name` is missing or holds only white space.
pub(super) fn check_not_blank(args: &Value, name: &str) -> Result<()> {
    let is_blank = args[name].as_str().unwrap_or_default().trim().is_empty();
    if is_blank { Err(SandboxError::invalid(format!("{name} is empty"))) } else { Ok(()) }
}

/// Formats a path for a list that has one entry on each line. A path with control characters is quoted, so that a line
/// break in a name cannot forge an entry.
pub(super) fn listable_path(path: &AgentPath) -> Cow<'_, str> {
    let path = path.as_str();
    if path.contains(char::is_control) { format!("{path:?}").into() } else { path.into() }
}
