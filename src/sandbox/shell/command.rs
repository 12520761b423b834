//! The types that describe a command and its outcome, for both the local and the remote shell.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::agent::python::{self, PythonEnvironment};
use crate::agent::{NetworkAllowList, SandboxConfig};
use crate::core::protocol::ToolErrorCode;
use crate::sandbox::{Mounts, Permissions, SandboxError};

pub(super) const MAX_SCRIPT_BYTES: usize = 8 << 20;

/// A command to run, with the mounts, rules and limits that apply to it.
pub struct ShellCommand<'a> {
    pub work: ScriptOrProgram<'a>,
    pub mounts: &'a Mounts,
    pub permissions: &'a Arc<Permissions>,
    pub network: &'a NetworkAllowList,
    pub timeout: Duration,
}

/// What a command runs.
#[derive(Clone, Copy)]
pub enum ScriptOrProgram<'a> {
    /// A script for the shell to interpret. It gets no input.
    Script(&'a str),
    Program(&'a ProgramInvocation),
}

/// A program and its arguments, which no shell interprets.
#[derive(Clone, Default)]
pub struct ProgramInvocation {
    /// The program, which is looked up on `PATH`, followed by its arguments.
    pub argv: Vec<OsString>,
    pub input: Vec<u8>,
    /// Environment variables in addition to those that every command gets.
    pub env: Vec<(OsString, OsString)>,
    /// Further programs and folders of the host that the program may read, as if they were on `PATH`.
    pub readable: Vec<PathBuf>,
    /// One more readable program, whose installation comes first on the command's `PATH`.
    pub interpreter: Option<PathBuf>,
    /// Folders that are not secret although they lie in a private folder. Listing a folder here does not by itself make
    /// it readable.
    pub public: Vec<PathBuf>,
    /// The folder to start in, as the shell knows it. `None` means the workspace.
    pub working_folder: Option<PathBuf>,
}

/// How a command ended, and what it printed.
#[derive(Debug, PartialEq)]
pub struct CommandOutcome {
    pub end: CommandEnd,
    /// For a script, its standard output and error as a terminal would show them. For a program, its exact standard
    /// output. Long output is reduced to its head and tail.
    pub output: String,
    /// A program's standard error, as a terminal would show it, followed by one line for each reason for which the
    /// proxy failed a request.
    pub errors: String,
    /// Lines that tell the model which protected paths the command could not change, and which were restored.
    pub protection_notes: String,
    /// Whether the shell ended by itself and left other processes running, which were then killed.
    pub left_processes: bool,
}

/// The way in which a command ended.
#[derive(Debug, PartialEq)]
pub enum CommandEnd {
    Exited(i32),
    /// The shell itself was killed. Bubblewrap reports that as an exit with 128 plus the signal.
    Signalled(i32),
    TimedOut,
    Cancelled,
    /// The command exceeded a limit, which the text names for the model.
    OverLimit(String),
}

impl ProgramInvocation {
    /// Returns an invocation with no words, that can read the interpreter of the bundled tools. This function blocks.
    pub fn of_bundled_python() -> Self {
        let public = PythonEnvironment::all().map(|environment| environment.0).collect();
        Self { interpreter: Some(python::interpreter()), public, ..Self::default() }
    }

    /// Returns whether the program needs more of the host than every command sees.
    pub(super) fn needs_host_files(&self) -> bool {
        self.interpreter.as_ref().is_some_and(|path| path.is_absolute()) || !self.readable.is_empty()
    }
}

impl<'a> ScriptOrProgram<'a> {
    /// Returns what the shell is given to read: the script, or the program's input.
    pub(super) fn input(self) -> &'a [u8] {
        match self {
            Self::Script(script) => script.as_bytes(),
            Self::Program(program) => &program.input,
        }
    }
}

impl CommandOutcome {
    pub fn new(end: CommandEnd, output: String, errors: String) -> Self {
        Self { end, output, errors, protection_notes: String::new(), left_processes: false }
    }

    /// Returns the outcome of a command that was cancelled before it began.
    pub(super) fn cancelled() -> Self {
        Self::new(CommandEnd::Cancelled, String::new(), String::new())
    }
}

/// Describes the time limits of commands to the model.
pub(super) fn time_limits(config: &SandboxConfig) -> String {
    let default = config.timeout.as_secs();
    let maximum = config.max_timeout.as_secs();
    format!("A command is stopped after {default} seconds, unless you set `timeout` (at most {maximum}).")
}

/// Refuses a script that cannot be passed to a shell.
pub(super) fn check_script(script: &str) -> Result<(), SandboxError> {
    if script.len() > MAX_SCRIPT_BYTES {
        let message = format!("the command is longer than {} MB; put long text in a file", MAX_SCRIPT_BYTES >> 20);
        return Err(SandboxError::new(ToolErrorCode::LimitExceeded, message));
    }
    if script.contains('\0') {
        let message = "the command holds a NUL character; write it as an escape, such as printf '\\0'";
        return Err(SandboxError::new(ToolErrorCode::InvalidArguments, message));
    }
    Ok(())
}
