//! What a tool is, what it is given, and what it gives back.

use std::borrow::Cow;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::protocol::{Block, Todo, ToolError, ToolErrorCode, ToolSpec};
use crate::sandbox::{AgentPath, Sandbox, SandboxError};

pub(super) type Result<T> = std::result::Result<T, SandboxError>;
pub(super) type Running<'a> = BoxFuture<'a, Result<Output>>;

/// Each method gets arguments that have passed the tool's schema.
pub(super) trait Tool: Send + Sync {
    fn spec(&self) -> ToolSpec;

    /// Whether calls may overlap, and run again after a crash.
    fn reads_only(&self) -> bool;

    /// Refuses a call that cannot succeed. Does no I/O.
    fn check(&self, _args: &Value, _sandbox: &Sandbox) -> Result<()> {
        Ok(())
    }

    /// Whether the call comes to a path that an `interrupt` rule guards, as the files stand. May block.
    fn meets_guard(&self, _args: Value, _sandbox: &Sandbox) -> Result<bool> {
        Ok(false)
    }

    /// What the call would change, for a person to judge. May block.
    fn preview(&self, _args: Value, _sandbox: &Sandbox) -> Result<Option<String>> {
        Ok(None)
    }

    fn run(&self, args: Value, context: Context) -> Running<'_>;
}

/// The surroundings of one call.
pub struct Context {
    pub call_id: String,
    pub sandbox: Arc<Sandbox>,
    /// Whether a person approved or edited this very call.
    pub approved: bool,
    pub cancel: CancellationToken,
    /// Gets a command's output as it comes.
    pub on_output: Box<dyn FnMut(&str) + Send>,
    /// A download link is this, followed by the percent-encoded agent path.
    pub files_url: String,
}

/// What came of a call.
#[derive(Clone, Debug, PartialEq)]
pub struct Output {
    pub content: Vec<Block>,
    pub error: Option<ToolError>,
    /// The agent's new plan.
    pub todos: Option<Vec<Todo>>,
    pub touched: Touched,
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
    pub(super) fn text(text: impl Into<String>) -> Self {
        Self { content: vec![Block::Text(text.into())], error: None, todos: None, touched: Touched::Nothing }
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

/// A path for a list with one entry to a line, which a line break in a name must not forge.
pub(super) fn one_line(path: &AgentPath) -> Cow<'_, str> {
    let path = path.as_str();
    if path.contains(char::is_control) { format!("{path:?}").into() } else { path.into() }
}

/// "1 line", "2 lines".
pub(super) fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}
