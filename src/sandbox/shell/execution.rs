//! Follows a command that has started: reads its output, and stops it at its time-out, at a limit or on a cancel. The
//! run ends once the supervisor reports that no process of the command is left.

use std::os::unix::process::ExitStatusExt;
use std::pin::pin;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::Interest;
use tokio::sync::oneshot;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::command::{CommandEnd, CommandOutcome};
use super::error::CommandFailure;
use super::os::ResourceWatch;
use super::proxy::CommandProxy;
use super::setup::ShellSetup;
use super::startup::StartedCommand;
use super::supervisor_process::{KILL_TIMEOUT, SupervisorProcess, SupervisorReport};
use crate::agent::Isolation;

/// How often a supervisor that its command can stop is resumed, and how often a killed command is checked on.
const WAKE_INTERVAL: Duration = Duration::from_secs(5);
/// After a read of more than this, other tasks get a turn.
const YIELD_BYTES: usize = 1 << 10;

/// A supervisor's report, and the time-out or limit for which the server killed the command, if it did.
struct CommandEnding {
    report: SupervisorReport,
    stopped_for: Option<CommandEnd>,
}

impl StartedCommand {
    /// Like [`Self::finish`], and meanwhile serves the command's proxy, if the command has a network.
    pub async fn finish_with_proxy(
        mut self,
        proxy: &Arc<CommandProxy>,
        setup: &ShellSetup,
        timeout: Duration,
        cancel: &CancellationToken,
        live: &mut (dyn FnMut(String) + Send),
    ) -> Result<CommandOutcome, CommandFailure> {
        let listener = self.proxy_listener.take();
        let supervisor = self.supervisor.get_ref().pid();
        let serving = async {
            if let Some(listener) = listener {
                let Err(error) = proxy.serve(listener, supervisor).await;
                tracing::warn!(%error, "a command's proxy cannot serve");
            }
            std::future::pending().await
        };
        tokio::select! {
            result = self.finish(setup, timeout, cancel, live) => result,
            never = serving => never,
        }
    }

    /// Follows the command to its end, and passes its first output to `live`.
    pub async fn finish(
        mut self,
        setup: &ShellSetup,
        timeout: Duration,
        cancel: &CancellationToken,
        live: &mut (dyn FnMut(String) + Send),
    ) -> Result<CommandOutcome, CommandFailure> {
        let CommandEnding { report, stopped_for } = self.wait_for_report(setup, timeout, cancel, live).await?;
        let errors = self.errors.drain(live);
        let output = self.output.drain(live);
        if let Some(error) = self.release_error {
            let cause = output.setup_messages().unwrap_or_else(|| format!("it cannot be started: {error}"));
            return Err(CommandFailure::NotStarted(cause));
        }
        let left_processes = matches!(report, SupervisorReport::Ended { left_processes: true, .. });
        let end = match (report, stopped_for) {
            (SupervisorReport::Killed, None) => CommandEnd::Cancelled,
            (SupervisorReport::Killed | SupervisorReport::Ended { .. }, Some(end)) => end,
            _ if !output.started() => return Err(output.failure_to_start()),
            (SupervisorReport::Ended { status, .. }, None) => end_of(status, setup),
            (SupervisorReport::Missing, _) => return Err(CommandFailure::Lost("its supervisor was killed".into())),
        };
        let errors = errors.finish(live);
        Ok(CommandOutcome { left_processes, ..CommandOutcome::new(end, output.finish(live), errors) })
    }

    async fn wait_for_report(
        &mut self,
        setup: &ShellSetup,
        timeout: Duration,
        cancel: &CancellationToken,
        live: &mut (dyn FnMut(String) + Send),
    ) -> Result<CommandEnding, CommandFailure> {
        let supervisor = self.supervisor.get_ref();
        let lost = |error: std::io::Error| {
            supervisor.kill_and_wait();
            CommandFailure::Lost(error.to_string())
        };
        let (limit_sender, mut exceeded_limit) = oneshot::channel();
        let mut limit_sender = Some(limit_sender);
        let mut _watch = None;
        let mut stopped_for = None;
        let mut time_out = pin!(sleep(timeout));
        let mut next_wake = pin!(sleep(WAKE_INTERVAL));
        let can_be_stopped = supervisor.confinement.exposes_supervisor();
        loop {
            let is_running = supervisor.killed_at().is_none();
            let mut read_bytes = 0;
            tokio::select! {
                report = self.supervisor.async_io(Interest::READABLE, |supervisor| supervisor.read_report()) => {
                    let over_limit = exceeded_limit.try_recv().ok().map(CommandEnd::OverLimit);
                    return Ok(CommandEnding { report: report.map_err(lost)?, stopped_for: stopped_for.or(over_limit) });
                }
                bytes = self.output.next_bytes() => {
                    read_bytes = bytes.len();
                    self.output.collector.push(&bytes, live);
                }
                bytes = self.errors.next_bytes() => {
                    read_bytes = bytes.len();
                    self.errors.collector.push(&bytes, live);
                }
                () = cancel.cancelled(), if is_running => supervisor.kill(),
                () = &mut time_out, if is_running => {
                    stopped_for = Some(CommandEnd::TimedOut);
                    supervisor.kill();
                }
                Ok(limit) = &mut exceeded_limit, if !exceeded_limit.is_terminated() => {
                    stopped_for.get_or_insert(CommandEnd::OverLimit(limit));
                    supervisor.kill();
                }
                () = &mut next_wake, if can_be_stopped || !is_running => {
                    if supervisor.killed_at().is_some_and(|since| since.elapsed() > KILL_TIMEOUT) {
                        // The supervisor keeps trying to kill the command.
                        return Err(CommandFailure::Lost(format!("it was still there {KILL_TIMEOUT:?} after it was killed")));
                    }
                    supervisor.wake();
                    next_wake.set(sleep(WAKE_INTERVAL));
                }
            }
            // Until the shell has begun, the processes are the tier's own.
            if let Some(sender) = limit_sender.take_if(|_| self.output.collector.started()) {
                _watch = Some(watch_limits(supervisor, setup, sender).map_err(lost)?);
            }
            // A command that prints without end must not keep other tasks from this thread.
            if read_bytes > YIELD_BYTES {
                tokio::task::yield_now().await;
            }
        }
    }
}

/// Has the command killed if it exceeds a limit, which is then named to `exceeded`.
fn watch_limits(
    supervisor: &Arc<SupervisorProcess>,
    setup: &ShellSetup,
    exceeded: oneshot::Sender<String>,
) -> std::io::Result<ResourceWatch> {
    let to_kill = Arc::downgrade(supervisor);
    let on_exceeded = move |limit| {
        let _ = exceeded.send(limit);
        if let Some(supervisor) = to_kill.upgrade() {
            supervisor.kill();
        }
    };
    ResourceWatch::start(supervisor.pid(), &supervisor.confinement, &setup.config, Box::new(on_exceeded))
}

fn end_of(status: ExitStatus, setup: &ShellSetup) -> CommandEnd {
    match (status.code(), status.signal().unwrap_or_default()) {
        // A shell reports the signal that killed its last program as 128 plus the signal's number.
        (code, signal) if code == Some(128 + libc::SIGXFSZ) || signal == libc::SIGXFSZ => {
            CommandEnd::OverLimit(format!("the limit of {} MB on the size of a file", setup.config.file_size_mb))
        }
        (Some(code), _) => CommandEnd::Exited(code),
        // Bubblewrap does the same, and a result must not depend on whether the sandbox was warm.
        (None, signal) if setup.isolation() == Isolation::Bubblewrap => CommandEnd::Exited(128 + signal),
        (None, signal) => CommandEnd::Signalled(signal),
    }
}
