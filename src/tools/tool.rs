//! What a tool is, what it is given, and what it gives back.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use super::Tasks;
use super::rehearsal::Rehearsal;
use crate::core::journal::RemoteTask;
use crate::core::protocol::{Args, Block, Todo, ToolError, ToolErrorCode, ToolSpec};
use crate::extension::Scope;
use crate::sandbox::{AgentPath, Sandbox, SandboxError};

pub(super) type Result<T> = std::result::Result<T, SandboxError>;
pub(super) type Running<'a> = BoxFuture<'a, Result<Output>>;

/// Each method but `redirect` gets arguments that have passed the tool's schema.
pub(super) trait Tool: Send + Sync {
    fn spec(&self) -> ToolSpec;

    fn reach(&self) -> Reach;

    /// Refuses a call that is meant for another tool, in better words than the schema has.
    fn redirect(&self, _args: &Args) -> Result<()> {
        Ok(())
    }

    /// Refuses a call that cannot succeed. Does no I/O.
    fn check(&self, _args: &Value, _sandbox: &Sandbox) -> Result<()> {
        Ok(())
    }

    /// Whether the call comes to a path that an `interrupt` rule guards, as the files stand. May block.
    fn meets_guard(&self, _args: Value, _sandbox: &Sandbox) -> Result<bool> {
        Ok(false)
    }

    /// Fails as the call is going to fail, and otherwise notes what it will change. Alters no file. May block.
    fn rehearse(&self, _args: Value, _sandbox: &Sandbox, rehearsal: &mut Rehearsal) -> Result<()> {
        if self.reach() != Reach::Reads {
            rehearsal.lose_track();
        }
        Ok(())
    }

    /// What the call would change, for a person to judge. May block.
    fn preview(&self, _args: Value, _sandbox: &Sandbox) -> Result<Option<String>> {
        Ok(None)
    }

    /// A task that has to be in the journal before the call runs, and is not yet. Does no I/O.
    fn announce(&self, _args: &Value, _context: &Context) -> Option<RemoteTask> {
        None
    }

    fn run(&self, args: Value, context: Context) -> Running<'_>;
}

/// How far a call's effects can go.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    /// It may overlap other calls, and run again after a crash.
    Reads,
    /// It may write, but only within the sandbox.
    Files,
    /// It goes to the network, to an MCP server, or to code of the embedding program.
    Outside,
    /// It goes to another server, and takes effect there once however often it runs.
    Repeatable,
    /// It hands work to a subagent.
    Delegates,
}

/// The surroundings of one call.
pub struct Context {
    pub call_id: String,
    pub scope: Scope,
    pub sandbox: Arc<Sandbox>,
    /// Whether a person approved or edited this very call.
    pub approved: bool,
    pub cancel: CancellationToken,
    /// Gets a command's output as it comes.
    pub on_output: Box<dyn FnMut(&str) + Send>,
    /// A download link is this, followed by the percent-encoded agent path.
    pub files_url: String,
    /// For a supervisor: the only agent paths that `read_file` opens, apart from those below `/holdfast`.
    pub readable: Option<Arc<BTreeSet<String>>>,
    pub tasks: Tasks,
}

/// What came of a call.
#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    pub content: Vec<Block>,
    pub error: Option<ToolError>,
    /// The agent's new plan.
    pub todos: Option<Vec<Todo>>,
    /// The agent's new selection from the catalog.
    pub loaded: Option<Vec<String>>,
    /// Work for a subagent, whose answer is the call's real result.
    pub delegate: Option<Delegation>,
    /// The files that it gave links for.
    pub handed: Vec<AgentPath>,
    pub touched: Touched,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Delegation {
    pub subagent: String,
    pub description: String,
}

/// The files that a call may have changed.
#[derive(Clone, Debug, PartialEq)]
pub enum Touched {
    Nothing,
    /// After links: a file that was written, with any parents that it needed, or what was deleted, with all in it.
    Paths(Vec<AgentPath>),
    Anything,
}

impl Output {
    pub fn text(text: impl Into<String>) -> Self {
        Self {
            content: vec![Block::Text(text.into())],
            error: None,
            todos: None,
            loaded: None,
            delegate: None,
            handed: Vec::new(),
            touched: Touched::Nothing,
        }
    }

    pub(super) fn changed(text: String, path: AgentPath) -> Self {
        Self { touched: Touched::Paths(vec![path]), ..Self::text(text) }
    }

    /// The answer for a change that failed once it had begun.
    pub(super) fn broke_off(error: SandboxError) -> Self {
        Self { touched: Touched::Anything, ..error.into() }
    }

    /// The answer for a tool that panicked.
    pub(super) fn crashed() -> Self {
        let message = "The tool stopped on an internal fault, and may have done part of its work.";
        Self::broke_off(SandboxError::new(ToolErrorCode::OutcomeUnknown, message))
    }
}

impl From<SandboxError> for Output {
    fn from(error: SandboxError) -> Self {
        Self { error: Some(error.code.into()), ..Self::text(error.message) }
    }
}

pub(super) fn parse<T: DeserializeOwned>(args: Value) -> Result<T> {
    serde_json::from_value(args).map_err(|error| SandboxError::invalid(format!("Invalid arguments: {error}.")))
}

/// Runs a tool's whole work in one hop off the async threads.
pub(super) fn blocking<T: DeserializeOwned>(
    args: Value,
    work: impl FnOnce(T) -> Result<Output> + Send + 'static,
) -> Running<'static> {
    let task = tokio::task::spawn_blocking(move || work(parse(args)?));
    Box::pin(async { task.await.unwrap_or_else(|_| Ok(Output::crashed())) })
}

/// The `file_path` among a tool's arguments.
pub(super) fn file_path(args: &Value, sandbox: &Sandbox) -> Result<AgentPath> {
    sandbox.parse_path(args["file_path"].as_str().unwrap_or_default())
}

pub(super) fn check_not_blank(args: &Value, name: &str) -> Result<()> {
    let blank = args[name].as_str().unwrap_or_default().trim().is_empty();
    if blank { Err(SandboxError::invalid(format!("{name} is empty"))) } else { Ok(()) }
}

/// A path for a list with one entry to a line, which a line break in a name must not forge.
pub(super) fn one_line(path: &AgentPath) -> Cow<'_, str> {
    let path = path.as_str();
    if path.contains(char::is_control) { format!("{path:?}").into() } else { path.into() }
}
