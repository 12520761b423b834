//! A workspace and a shell of your own, such as those of a remote sandbox.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{BoxError, Scope, TextSink};

/// For each call but `execute`.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Keeps the files of `/workspace`. A path is relative to that, as in `src/a.py`.
///
/// The file tools work on a local copy, under the agent's permissions and approvals. It is brought up to date before a
/// call, and what the call changed is written here before its result is stored. All agents of a thread share that copy,
/// so the scope names no subagent.
///
/// A call has 60 seconds, and the text of its error is shown to the model and to clients. A workspace holds up to
/// 100,000 files and 4 GiB. The file tools do not see a file over 64 MiB, or one whose path is not plain and relative.
pub trait FileBackend: Send + Sync + 'static {
    /// Every file of the thread's workspace, at any depth.
    fn list(&self, scope: &Scope) -> impl Future<Output = Result<Vec<FileEntry>, BoxError>> + Send;

    /// `None` where there is no such file.
    fn read(&self, scope: &Scope, path: &str) -> impl Future<Output = Result<Option<Vec<u8>>, BoxError>> + Send;

    /// Creates or replaces a file, with its folders.
    fn write(&self, scope: &Scope, path: &str, content: Vec<u8>) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// A file that is not there is no error.
    fn delete(&self, scope: &Scope, path: &str) -> impl Future<Output = Result<(), BoxError>> + Send;
}

/// One file of a [`FileBackend`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FileEntry {
    /// Below `/workspace`.
    pub path: String,
    /// Any text that changes whenever the content does. A file is read again only then.
    pub version: String,
}

impl FileEntry {
    /// See the fields.
    pub fn new(path: impl Into<String>, version: impl Into<String>) -> Self {
        Self { path: path.into(), version: version.into() }
    }
}

/// Runs commands in place of Holdfast's own shell, where the [`FileBackend`]'s files are at `/workspace`. Confining
/// them is up to you.
pub trait Executor: Send + Sync + 'static {
    /// Puts a file at an absolute path, with its folders. Before each command, the skills' new and changed files
    /// arrive this way: up to 10,000 files and 64 MiB in all, with 60 seconds for each.
    fn upload(
        &self,
        scope: &Scope,
        path: &str,
        content: Vec<u8>,
        executable: bool,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Runs a shell command in `/workspace`, and sends its output to `output` as it comes. At a cancel or the time-out
    /// the future is dropped, which must stop the command.
    fn execute(
        &self,
        command: &CommandRequest,
        output: &mut TextSink<'_>,
    ) -> impl Future<Output = Result<CommandOutput, BoxError>> + Send;
}

/// A command that has passed the policy and any approval.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CommandRequest {
    /// Whose command it is.
    pub scope: Scope,
    /// For a shell.
    pub command: String,
    /// When it will be given up.
    pub timeout: Duration,
}

/// How a command ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CommandOutput {
    /// Not zero is still a result, and no error.
    pub exit_code: i32,
}

impl CommandOutput {
    /// It ran to its end.
    pub fn exited(exit_code: i32) -> Self {
        Self { exit_code }
    }
}

/// Words the error or the panic of a call.
pub(crate) async fn caught<T>(call: impl Future<Output = Result<T, BoxError>>) -> Result<T, String> {
    match AssertUnwindSafe(call).catch_unwind().await {
        Ok(result) => result.map_err(|error| format!("{:.500}", error.to_string())),
        Err(_) => Err("it panicked".into()),
    }
}

/// The same, within [`CALL_TIMEOUT`].
pub(crate) async fn bounded<T>(call: impl Future<Output = Result<T, BoxError>>) -> Result<T, String> {
    let late = |_| Err(format!("it gave no answer in {} s", CALL_TIMEOUT.as_secs()));
    tokio::time::timeout(CALL_TIMEOUT, caught(call)).await.unwrap_or_else(late)
}

type Pending<'a, T> = BoxFuture<'a, Result<T, BoxError>>;

pub(crate) trait DynBackend: Send + Sync {
    fn list<'a>(&'a self, scope: &'a Scope) -> Pending<'a, Vec<FileEntry>>;
    fn read<'a>(&'a self, scope: &'a Scope, path: &'a str) -> Pending<'a, Option<Vec<u8>>>;
    fn write<'a>(&'a self, scope: &'a Scope, path: &'a str, content: Vec<u8>) -> Pending<'a, ()>;
    fn delete<'a>(&'a self, scope: &'a Scope, path: &'a str) -> Pending<'a, ()>;
}

impl<B: FileBackend> DynBackend for B {
    fn list<'a>(&'a self, scope: &'a Scope) -> Pending<'a, Vec<FileEntry>> {
        Box::pin(FileBackend::list(self, scope))
    }

    fn read<'a>(&'a self, scope: &'a Scope, path: &'a str) -> Pending<'a, Option<Vec<u8>>> {
        Box::pin(FileBackend::read(self, scope, path))
    }

    fn write<'a>(&'a self, scope: &'a Scope, path: &'a str, content: Vec<u8>) -> Pending<'a, ()> {
        Box::pin(FileBackend::write(self, scope, path, content))
    }

    fn delete<'a>(&'a self, scope: &'a Scope, path: &'a str) -> Pending<'a, ()> {
        Box::pin(FileBackend::delete(self, scope, path))
    }
}

pub(crate) trait DynExecutor: Send + Sync {
    fn upload<'a>(&'a self, scope: &'a Scope, path: &'a str, content: Vec<u8>, executable: bool) -> Pending<'a, ()>;
    fn execute<'a>(&'a self, command: &'a CommandRequest, output: &'a mut TextSink<'a>) -> Pending<'a, CommandOutput>;
}

impl<E: Executor> DynExecutor for E {
    fn upload<'a>(&'a self, scope: &'a Scope, path: &'a str, content: Vec<u8>, executable: bool) -> Pending<'a, ()> {
        Box::pin(Executor::upload(self, scope, path, content, executable))
    }

    fn execute<'a>(&'a self, command: &'a CommandRequest, output: &'a mut TextSink<'a>) -> Pending<'a, CommandOutput> {
        Box::pin(Executor::execute(self, command, output))
    }
}
