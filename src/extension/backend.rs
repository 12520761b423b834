//! The traits for supplying your own workspace and shell, such as a remote sandbox's.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::{BoxError, Scope, TextSink};

/// The time limit for every call to a backend or an executor, except `execute`.
const CALL_TIMEOUT: Duration = Duration::from_secs(60);

/// Stores the files of `/workspace`. Every path is relative to that folder, as in `src/a.py`.
///
/// The file tools work on a local copy of the workspace, under the agent's permissions and approvals. Holdfast updates
/// the copy before each tool call, and writes the call's changes to the backend before it stores the call's result. All
/// agents of a thread share the copy, so the scope never names a subagent.
///
/// Each method must finish within 60 seconds, and the text of its error is shown to the model and to clients. A
/// workspace holds up to 100,000 files and 4 GiB. The file tools do not see a file that is over 64 MiB, or whose path
/// is not plain and relative.
pub trait FileBackend: Send + Sync + 'static {
    /// Lists every file in the thread's workspace, at any depth.
    fn list(&self, scope: &Scope) -> impl Future<Output = Result<Vec<FileEntry>, BoxError>> + Send;

    /// Returns a file's content, or `None` if the file does not exist.
    fn read(&self, scope: &Scope, path: &str) -> impl Future<Output = Result<Option<Vec<u8>>, BoxError>> + Send;

    /// Creates or replaces a file, and creates any missing parent folders.
    fn write(&self, scope: &Scope, path: &str, content: Vec<u8>) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Deletes a file. Deleting a file that does not exist is not an error.
    fn delete(&self, scope: &Scope, path: &str) -> impl Future<Output = Result<(), BoxError>> + Send;
}

/// One file of a [`FileBackend`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct FileEntry {
    /// The file's path, relative to `/workspace`.
    pub path: String,
    /// Any text that changes whenever the content changes. Holdfast reads a file again only if its version has changed.
    pub version: String,
}

impl FileEntry {
    /// Creates an entry from a file's path and version.
    pub fn new(path: impl Into<String>, version: impl Into<String>) -> Self {
        Self { path: path.into(), version: version.into() }
    }
}

/// Runs commands in place of Holdfast's own shell.
///
/// The commands must see the [`FileBackend`]'s files at `/workspace`. Holdfast does not confine these commands, so your
/// executor must.
pub trait Executor: Send + Sync + 'static {
    /// Writes a file at an absolute path, and creates any missing parent folders.
    ///
    /// Before each command, Holdfast uploads the new and changed files of the skills. It uploads at most 10,000 files
    /// and 64 MiB in all, and allows 60 seconds for each file.
    fn upload(
        &self,
        scope: &Scope,
        path: &str,
        content: Vec<u8>,
        executable: bool,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;

    /// Runs a shell command in `/workspace`, and streams what the command prints to `output`.
    ///
    /// On a cancel or a time-out, Holdfast drops the future. Dropping the future must stop the command.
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
    /// The thread, the execution and the agent that the command belongs to.
    pub scope: Scope,
    /// The command line, which a shell must interpret.
    pub command: String,
    /// How long the command may run before Holdfast drops its future.
    pub timeout: Duration,
}

/// How a command ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CommandOutput {
    /// The command's exit code. A code other than zero is an ordinary result, not an error.
    pub exit_code: i32,
}

impl CommandOutput {
    /// Reports that the command ran to its end with this exit code.
    pub fn exited(exit_code: i32) -> Self {
        Self { exit_code }
    }
}

/// Awaits a call to an extension, and turns its error or its panic into a message.
pub(crate) async fn catch_failure<T>(call: impl Future<Output = Result<T, BoxError>>) -> Result<T, String> {
    match AssertUnwindSafe(call).catch_unwind().await {
        Ok(result) => result.map_err(|error| format!("{:.500}", error.to_string())),
        Err(_) => Err("it panicked".into()),
    }
}

/// Like [`catch_failure`], but also fails if the call takes longer than [`CALL_TIMEOUT`].
pub(crate) async fn catch_failure_with_timeout<T>(
    call: impl Future<Output = Result<T, BoxError>>,
) -> Result<T, String> {
    let timed_out = |_| Err(format!("it gave no answer in {} s", CALL_TIMEOUT.as_secs()));
    tokio::time::timeout(CALL_TIMEOUT, catch_failure(call)).await.unwrap_or_else(timed_out)
}

type BackendFuture<'a, T> = BoxFuture<'a, Result<T, BoxError>>;

/// A [`FileBackend`] that can be used as a trait object.
pub(crate) trait DynFileBackend: Send + Sync {
    fn list<'a>(&'a self, scope: &'a Scope) -> BackendFuture<'a, Vec<FileEntry>>;
    fn read<'a>(&'a self, scope: &'a Scope, path: &'a str) -> BackendFuture<'a, Option<Vec<u8>>>;
    fn write<'a>(&'a self, scope: &'a Scope, path: &'a str, content: Vec<u8>) -> BackendFuture<'a, ()>;
    fn delete<'a>(&'a self, scope: &'a Scope, path: &'a str) -> BackendFuture<'a, ()>;
}

impl<B: FileBackend> DynFileBackend for B {
    fn list<'a>(&'a self, scope: &'a Scope) -> BackendFuture<'a, Vec<FileEntry>> {
        Box::pin(FileBackend::list(self, scope))
    }

    fn read<'a>(&'a self, scope: &'a Scope, path: &'a str) -> BackendFuture<'a, Option<Vec<u8>>> {
        Box::pin(FileBackend::read(self, scope, path))
    }

    fn write<'a>(&'a self, scope: &'a Scope, path: &'a str, content: Vec<u8>) -> BackendFuture<'a, ()> {
        Box::pin(FileBackend::write(self, scope, path, content))
    }

    fn delete<'a>(&'a self, scope: &'a Scope, path: &'a str) -> BackendFuture<'a, ()> {
        Box::pin(FileBackend::delete(self, scope, path))
    }
}

/// An [`Executor`] that can be used as a trait object.
pub(crate) trait DynExecutor: Send + Sync {
    fn upload<'a>(
        &'a self,
        scope: &'a Scope,
        path: &'a str,
        content: Vec<u8>,
        executable: bool,
    ) -> BackendFuture<'a, ()>;
    fn execute<'a>(
        &'a self,
        command: &'a CommandRequest,
        output: &'a mut TextSink<'a>,
    ) -> BackendFuture<'a, CommandOutput>;
}

impl<E: Executor> DynExecutor for E {
    fn upload<'a>(
        &'a self,
        scope: &'a Scope,
        path: &'a str,
        content: Vec<u8>,
        executable: bool,
    ) -> BackendFuture<'a, ()> {
        Box::pin(Executor::upload(self, scope, path, content, executable))
    }

    fn execute<'a>(
        &'a self,
        command: &'a CommandRequest,
        output: &'a mut TextSink<'a>,
    ) -> BackendFuture<'a, CommandOutput> {
        Box::pin(Executor::execute(self, command, output))
    }
}
