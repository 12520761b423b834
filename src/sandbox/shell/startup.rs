//! Takes a command from its launch specification to a running supervisor with output pipes.

use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::command::{ScriptOrProgram, ShellCommand};
use super::error::CommandFailure;
use super::launch::LaunchSpec;
use super::os::{self, CommandStartGate, MountPlaceholders};
use super::output::OutputCollector;
use super::setup::ShellSetup;
use super::supervisor::SupervisorProcess;

const READ_BYTES: usize = 64 << 10;

/// A command that is ready to start, and has no process yet.
pub(super) struct PlannedCommand {
    pub launch: LaunchSpec,
    /// The file from which the command reads its script, or a program reads its input.
    pub input: File,
    errors: Option<OutputPipe>,
}

/// A command that has a supervisor. Dropping this value closes the control socket, unless a `KillSwitch` also holds the
/// socket.
pub(super) struct StartedCommand {
    pub supervisor: SupervisorProcess,
    pub control_socket: Arc<UnixStream>,
    pub start_gate: Option<CommandStartGate>,
    pub input: File,
    pub reader: OutputPipe,
    pub errors: Option<OutputPipe>,
}

impl PlannedCommand {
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
        Ok(Self {
            launch: setup.launch(command, input.try_clone()?.into(), error_writer, placeholders)?,
            input,
            errors,
        })
    }

    pub fn start(mut self) -> io::Result<StartedCommand> {
        // Only a program has a separate pipe for its standard error.
        let (reader, writer) = OutputPipe::open(if self.errors.is_some() {
            OutputCollector::exact()
        } else {
            OutputCollector::as_shown()
        })?;
        let (server_end, supervisor_end) = UnixStream::pair()?;
        let supervisor = SupervisorProcess::start(&mut self.launch, writer, supervisor_end.into())?;
        let Self { launch: LaunchSpec { start_gate, .. }, input, errors } = self;
        Ok(StartedCommand { supervisor, control_socket: Arc::new(server_end), start_gate, input, reader, errors })
    }
}

impl StartedCommand {
    pub fn is_alive(&self) -> bool {
        !wait_for_report(&self.control_socket, std::iter::empty(), Duration::ZERO)
    }
}

/// Waits for output or for the supervisor's report, and returns whether the report has arrived.
pub(super) fn wait_for_report<'a>(
    control_socket: &UnixStream,
    readers: impl Iterator<Item = &'a OutputPipe>,
    at_most: Duration,
) -> bool {
    let mut sources = vec![PollFd::new(control_socket, PollFlags::IN)];
    sources.extend(readers.filter_map(|reader| reader.pipe.as_ref()).map(|pipe| PollFd::new(pipe, PollFlags::IN)));
    poll(&mut sources, Timespec::try_from(at_most).ok().as_ref()).is_ok() && !sources[0].revents().is_empty()
}

/// The reading end of a command's output pipe, with the output that has been read so far.
pub(super) struct OutputPipe {
    /// This is `None` once every writer has closed the pipe.
    pipe: Option<PipeReader>,
    buffer: Vec<u8>,
    pub output: OutputCollector,
}

impl OutputPipe {
    /// Creates a pipe, and also returns its writing end.
    fn open(output: OutputCollector) -> io::Result<(Self, OwnedFd)> {
        let (pipe, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&pipe, true)?;
        Ok((Self { pipe: Some(pipe), buffer: vec![0; READ_BYTES], output }, writer.into()))
    }

    /// Reads the available bytes without waiting, and returns whether there were any.
    pub fn read(&mut self, live: &mut dyn FnMut(String)) -> bool {
        let Some(pipe) = &mut self.pipe else { return false };
        match pipe.read(&mut self.buffer) {
            Ok(0) => self.pipe = None,
            Ok(count) => {
                self.output.push(&self.buffer[..count], live);
                return true;
            }
            Err(_) => {}
        }
        false
    }
}
