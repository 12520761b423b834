//! Plans a command, and takes it to a running supervisor with output pipes. This blocks, and needs a tokio runtime.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::command::{ScriptOrProgram, ShellCommand};
use super::error::CommandFailure;
use super::launch::LaunchSpec;
use super::moved_venv;
use super::os::{self, MountPlaceholders};
use super::output::OutputCollector;
use super::output_pipe::OutputPipe;
use super::proxy_listener::ProxyListener;
use super::setup::ShellSetup;
use super::supervisor_process::SupervisorProcess;

/// A command that is ready to start, and has no process yet.
pub(super) struct PlannedCommand {
    pub launch: LaunchSpec,
    /// The file from which the shell reads its script, or a program its input.
    pub input: File,
    /// Only a program has a separate pipe for its standard error.
    errors: Option<OutputPipe>,
    /// Lines for the model, which follow a script's output.
    notes: String,
}

/// A command that has a supervisor.
pub(super) struct StartedCommand {
    pub supervisor: AsyncFd<Arc<SupervisorProcess>>,
    pub output: OutputPipe,
    pub errors: OutputPipe,
    /// The listener for the command's proxy, if the command has a network.
    pub proxy_listener: Option<ProxyListener>,
    /// Why the command could not be let through its start gate. Such a command has been killed.
    pub release_error: Option<io::Error>,
}

impl PlannedCommand {
    /// Keep `placeholders` until the command has ended.
    pub fn new(
        setup: &ShellSetup,
        command: &ShellCommand<'_>,
        placeholders: &mut MountPlaceholders,
    ) -> Result<Self, CommandFailure> {
        let errors = matches!(command.work, ScriptOrProgram::Program(_))
            .then(|| OutputPipe::open(OutputCollector::unmarked()))
            .transpose()?;
        let (errors, error_writer) = errors.unzip();
        let input = os::anonymous_file()?;
        let launch = setup.launch(command, input.try_clone()?.into(), error_writer, placeholders)?;
        let notes = match command.work {
            ScriptOrProgram::Script(script) if setup.sees_host_paths() => moved_venv::notes(script, &launch.cwd),
            _ => String::new(),
        };
        Ok(Self { launch, input, errors, notes })
    }

    /// If this fails, no process of the command is running.
    pub fn start(self, input_bytes: &[u8]) -> Result<StartedCommand, CommandFailure> {
        let Self { mut launch, input, errors, notes } = self;
        // The command shares the file's position, and this write leaves the position at the start.
        input.write_all_at(input_bytes, 0)?;
        let collector = if errors.is_some() { OutputCollector::exact() } else { OutputCollector::as_shown() };
        let (output, writer) = OutputPipe::open(collector)?;
        let process = Arc::new(SupervisorProcess::start(&mut launch, writer)?);
        // SAFETY: the process's handle owns its control socket.
        let supervisor = unsafe { AsyncFd::register_with_interest(process.clone(), Interest::READABLE) };
        let supervisor = supervisor.map_err(|error| {
            process.kill_and_wait();
            CommandFailure::Lost(error.to_string())
        })?;
        let mut started = StartedCommand {
            supervisor,
            output,
            errors: errors.unwrap_or_else(|| closed_pipe_holding(&notes)),
            proxy_listener: launch.proxy_listener,
            release_error: None,
        };
        match launch.start_gate.map(|start_gate| start_gate.release()) {
            Some(Ok(listener)) => started.proxy_listener = Some(listener),
            Some(Err(error)) => {
                process.kill();
                started.release_error = Some(error);
            }
            None => {}
        }
        Ok(started)
    }
}

fn closed_pipe_holding(text: &str) -> OutputPipe {
    let mut pipe = OutputPipe::closed();
    if !text.is_empty() {
        pipe.collector = OutputCollector::unmarked();
        pipe.collector.push(text.as_bytes(), &mut drop);
    }
    pipe
}
