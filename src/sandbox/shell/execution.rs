//! Runs one command on the calling thread: starts the command, reads its output, and stops it at its time-out or at a
//! limit. The run ends once the supervisor reports that no process of the command is left.

use std::io;
use std::net::{Shutdown, TcpListener};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::command::{CommandEnd, CommandOutcome, ScriptOrProgram, ShellCommand};
use super::error::CommandFailure;
use super::os::{CommandStartGate, MountPlaceholders, ResourceMonitor};
use super::setup::ShellSetup;
use super::spare::SpareSandboxes;
use super::startup::{PlannedCommand, StartedCommand, wait_for_report};
use super::supervisor::SupervisorReport;

/// How often the time-out and the limits are checked.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);
/// How long killing may take. Only a process that is stuck in the kernel needs longer.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a pipe is read after the command has ended. This is enough to empty the largest pipe. There is a limit
/// because, on a system where a process can escape the supervisor, that process might write forever.
const LAST_READS: usize = 32;

/// Kills a command from another thread, even before the command has a supervisor.
#[derive(Default)]
pub(super) struct KillSwitch(Mutex<KillSwitchState>);

#[derive(Default)]
struct KillSwitchState {
    is_triggered: bool,
    /// The server's end of the control socket, which the supervisor watches.
    socket: Option<Arc<UnixStream>>,
}

impl KillSwitch {
    /// Makes the supervisor kill the command.
    pub fn trigger(&self) {
        self.update(|state| state.is_triggered = true);
    }

    /// Applies `update`, and closes the control socket if the switch has been triggered. Returns whether it has been
    /// triggered.
    fn update(&self, update: impl FnOnce(&mut KillSwitchState)) -> bool {
        let mut state = self.0.lock();
        update(&mut state);
        if let KillSwitchState { is_triggered: true, socket: Some(socket) } = &*state {
            let _ = socket.shutdown(Shutdown::Write);
        }
        state.is_triggered
    }
}

/// Runs a command to its end. If the command has a network, `on_listener` receives the listener for its proxy. The
/// command may use a sandbox from `spare`, and may leave another sandbox there.
pub(super) fn run_command(
    setup: &ShellSetup,
    command: &ShellCommand<'_>,
    kill_switch: &KillSwitch,
    spare: Option<&SpareSandboxes>,
    on_listener: impl FnOnce(TcpListener),
    live: &mut dyn FnMut(String),
) -> Result<CommandOutcome, CommandFailure> {
    let mut placeholders = MountPlaceholders::default();
    let planned = PlannedCommand::new(setup, command, &mut placeholders)?;
    let taken = spare.and_then(|spare| spare.take(planned.launch.fingerprint.as_ref()));
    let spare = if planned.launch.fingerprint.is_some() { spare } else { None };
    let input_bytes = match command.work {
        ScriptOrProgram::Script(script) => script.as_bytes(),
        ScriptOrProgram::Program(program) => &program.input,
    };
    // The command shares the file's position, and this write leaves the position at the start.
    taken.as_ref().map_or(&planned.input, |started| &started.input).write_all_at(input_bytes, 0)?;
    let mut unused_plan = None;
    let started = match taken {
        Some(started) => {
            unused_plan = Some(planned);
            started
        }
        None => planned.start()?,
    };

    if kill_switch.update(|state| state.socket = Some(started.control_socket.clone())) {
        return wait_for_end(setup, command.timeout, started, None, live);
    }
    let mut release_error = None;
    match started.start_gate.as_ref().map(CommandStartGate::release) {
        Some(Ok(Some(listener))) => on_listener(listener),
        Some(Err(error)) => release_error = Some(error),
        Some(Ok(None)) | None => {}
    }
    if release_error.is_some() {
        kill_switch.trigger();
    } else if let Some(spare) = spare {
        // Any failure here will also fail the next command, which reports it.
        spare.refill(|| {
            let mut next =
                unused_plan.take().or_else(|| PlannedCommand::new(setup, command, &mut placeholders).ok())?;
            Some((next.launch.fingerprint.take()?, next.start().ok()?))
        });
    }
    wait_for_end(setup, command.timeout, started, release_error, live)
}

/// Reads the command's output and enforces its limits until the supervisor reports. `release_error` is the reason why
/// the command could not be let through its start gate, if there is one.
fn wait_for_end(
    setup: &ShellSetup,
    timeout: Duration,
    started: StartedCommand,
    release_error: Option<io::Error>,
    live: &mut dyn FnMut(String),
) -> Result<CommandOutcome, CommandFailure> {
    let StartedCommand { supervisor, control_socket, mut reader, mut errors, .. } = started;
    let server_end = &*control_socket;
    let mut monitor = ResourceMonitor::new(supervisor.pid(), &setup.config, setup.isolation());
    let began = Instant::now();
    let mut next_check = CHECK_INTERVAL;
    let mut stopped: Option<(CommandEnd, Instant)> = None;
    while !wait_for_report(server_end, errors.iter().chain([&reader]), next_check.saturating_sub(began.elapsed())) {
        for reader in errors.iter_mut().chain([&mut reader]) {
            reader.read(live);
        }
        if began.elapsed() < next_check {
            continue;
        }
        supervisor.wake();
        if stopped.is_none() {
            let end = if began.elapsed() >= timeout {
                Some(CommandEnd::TimedOut)
            } else if reader.output.started() {
                monitor.exceeded_limit().map(CommandEnd::OverLimit)
            } else {
                None
            };
            stopped = end.map(|end| (end, Instant::now()));
        }
        if let Some((_, since)) = &stopped {
            let _ = server_end.shutdown(Shutdown::Write);
            if since.elapsed() > KILL_TIMEOUT {
                // The supervisor keeps trying to kill the command.
                return Err(CommandFailure::Lost(format!("it was still there {KILL_TIMEOUT:?} after it was killed")));
            }
        }
        next_check = began.elapsed() + CHECK_INTERVAL;
    }
    let report = supervisor.finish(server_end);
    for reader in errors.iter_mut().chain([&mut reader]) {
        let _ = (0..LAST_READS).all(|_| reader.read(live));
    }

    let output = reader.output;
    if let Some(error) = release_error {
        return Err(CommandFailure::NotStarted(
            output.setup_messages().unwrap_or_else(|| format!("it cannot be started: {error}")),
        ));
    }
    let end = match (report, stopped) {
        (Some(SupervisorReport::Killed), None) => CommandEnd::Cancelled,
        (Some(_), Some((end, _))) => end,
        (Some(SupervisorReport::Ended(status)), None) if output.started() => end_of(status, setup.config.file_size_mb),
        (None, _) if output.started() => return Err(CommandFailure::Lost("its supervisor was killed".into())),
        _ => {
            return Err(CommandFailure::NotStarted(
                output.setup_messages().unwrap_or_else(|| "it ended before the shell began".into()),
            ));
        }
    };
    let errors = errors.map(|errors| errors.output.finish(live)).unwrap_or_default();
    Ok(CommandOutcome::new(end, output.finish(live), errors))
}

fn end_of(status: ExitStatus, file_size_mb: u64) -> CommandEnd {
    match (status.code(), status.signal().unwrap_or_default()) {
        // A shell reports the signal that killed its last program as 128 plus the signal's number.
        (code, signal) if code == Some(128 + libc::SIGXFSZ) || signal == libc::SIGXFSZ => {
            CommandEnd::OverLimit(format!("the limit of {file_size_mb} MB on the size of a file"))
        }
        (Some(code), _) => CommandEnd::Exited(code),
        (None, signal) => CommandEnd::Signalled(signal),
    }
}
