//! Starts a background process, and the task that follows it to its end.

use std::sync::Arc;
use std::time::Duration;

use tokio::net::unix::pipe;
use tokio::sync::{Notify, Semaphore, oneshot};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::holdings::{BackgroundHoldings, ProcessConfinement};
use super::process::{BackgroundProcess, FollowedProcess};
use crate::core::machine::ForkId;
use crate::core::protocol::ToolErrorCode;
use crate::sandbox::SandboxError;
use crate::sandbox::shell::cleanup::CommandHoldings;
use crate::sandbox::shell::command::{CommandEnd, ShellCommand};
use crate::sandbox::shell::connection_gate::ConnectionGate;
use crate::sandbox::shell::error::CommandFailure;
use crate::sandbox::shell::freezer::ProcessFreezer;
use crate::sandbox::shell::local::{OwnedShellCommand, Shell};
use crate::sandbox::shell::os::MountPlaceholders;
use crate::sandbox::shell::output::OutputCollector;
use crate::sandbox::shell::startup::{PlannedCommand, StartedCommand};
use crate::sandbox::shell::workspace_permit::WorkspacePermit;
use crate::task::run_blocking;

/// The most background processes of one server, counting those that have ended with output that nobody has read.
const MAX_PROCESSES_ON_NODE: usize = 512;
/// How much of a command is stored with its process.
const RECORDED_COMMAND_CHARS: usize = 4000;
const LEFT_PROCESSES_NOTE: &str = "\n[The shell left processes running, and they were killed when it ended. To keep one \
                                   running, start it without `&`, and not as a daemon.]\n";
/// For this long, a process whose network is closed counts as starting, and is stopped if it reaches for a host.
const STARTING_TIME: Duration = Duration::from_secs(1);
const CLOSED_NETWORK_ADVICE: &str = "A background process cannot ask for one once it has started. Stop it, and start it \
                                     again with `network: true`";

static PLACES_ON_NODE: Semaphore = Semaphore::const_new(MAX_PROCESSES_ON_NODE);

/// What a background process needs besides its command.
pub struct BackgroundRequest {
    /// The command as the model wrote it.
    pub command: String,
    /// See [`BackgroundProcess::starter`].
    pub starter: Vec<String>,
    pub fork: Option<ForkId>,
    pub gate: ConnectionGate,
}

/// A background process whose shell may not have begun yet.
struct LaunchedProcess {
    started: StartedCommand,
    holdings: BackgroundHoldings,
    permit: WorkspacePermit,
    confinement: ProcessConfinement,
    input: pipe::Sender,
    shares_loopback: bool,
}

fn cancelled() -> SandboxError {
    SandboxError::new(ToolErrorCode::Cancelled, "The call was cancelled before it started.")
}

impl BackgroundProcess {
    /// Returns once the shell has begun. The command's time-out does not apply. `ended` is notified at the process's end.
    pub(super) async fn start(
        shell: &Shell,
        command: ShellCommand<'_>,
        request: BackgroundRequest,
        ended: Arc<Notify>,
        cancel: &CancellationToken,
    ) -> Result<Self, SandboxError> {
        let place_on_node = PLACES_ON_NODE.try_acquire().map_err(|_| {
            let message = format!(
                "This server has {MAX_PROCESSES_ON_NODE} background processes, which is the most it allows. Stop one of \
                 yours, or run the command in the foreground."
            );
            SandboxError::new(ToolErrorCode::LimitExceeded, message)
        })?;
        let confinement = ProcessConfinement {
            setup: shell.setup.clone(),
            mounts: command.mounts.clone(),
            permissions: command.permissions.clone(),
        };
        let command = ShellCommand { timeout: confinement.step_limit(), ..command };
        let owned_command = OwnedShellCommand::new(&command)?;
        let launch = move |permit, _: &CancellationToken| launch(&owned_command, confinement, permit);
        let launched = shell.start_in_turn(&command, cancel, launch).await?.ok_or_else(cancelled)?;
        let LaunchedProcess { mut started, holdings, permit, confinement, input, shares_loopback } = launched;

        let (has_begun, begun) = oneshot::channel();
        started.output.collector.when_started(move || {
            drop(permit);
            let _ = has_begun.send(());
        });
        let access = request.gate.access.clone();
        let proxy = shell.setup.proxy_for(&command, request.gate, &shell.user_secrets);
        let shared = Arc::new(FollowedProcess::new(confinement, proxy, holdings));
        let kill_on_drop = shared.kill.clone().drop_guard();
        let mut follower = tokio::spawn(follow(started, shared.clone(), ended).in_current_span());
        if !matches!(cancel.run_until_cancelled(begun).await, Some(Ok(()))) {
            drop(kill_on_drop);
            return Err(follower.await.ok().flatten().map_or_else(cancelled, SandboxError::from));
        }
        if let Some(closed) = access.closed() {
            let _ = cancel.run_until_cancelled(tokio::time::timeout(STARTING_TIME, &mut follower)).await;
            if !closed.refuse_from_now(CLOSED_NETWORK_ADVICE) {
                drop(kill_on_drop);
                shared.wait_for_end().await;
                return Err(cancelled());
            }
        }
        Ok(Self {
            command: request.command.chars().take(RECORDED_COMMAND_CHARS).collect(),
            starter: request.starter,
            fork: request.fork,
            shares_loopback,
            has_network: !command.network.is_empty() && access.closed().is_none(),
            shared,
            input: input.into(),
            is_checkpointed: false.into(),
            mapped_files: Default::default(),
            _kill_on_drop: kill_on_drop,
            _place_on_node: place_on_node,
        })
    }
}

/// This blocks.
fn launch(
    command: &OwnedShellCommand,
    confinement: ProcessConfinement,
    permit: WorkspacePermit,
) -> Result<LaunchedProcess, CommandFailure> {
    let setup = &*confinement.setup;
    let (input, reader) = pipe::pipe()?;
    let reader = reader.into_blocking_fd()?;
    let mut own_placeholders = MountPlaceholders::default();
    let start = |command: &ShellCommand<'_>, placeholders: &mut MountPlaceholders| {
        // These are found first, so that a file which appears meanwhile does not pass for one that the sandbox covers.
        let denied_at_start = confinement.denied_paths(&mut own_placeholders)?;
        let loopback = setup.warm_sandboxes.share_loopback(command);
        let mut planned = PlannedCommand::new(setup, command, placeholders)?;
        planned.launch.stdin = Some(reader);
        let mut started = planned.start(command.work.input())?;
        started.output.collector = OutputCollector::passing_on();
        Ok((started, (denied_at_start, loopback)))
    };
    let (started, held, kept) = command.start_with(setup, permit, start)?;
    let (denied_at_start, loopback) = kept;
    let CommandHoldings { placeholders, protection, permit } = held;
    let freezer = ProcessFreezer::new(started.supervisor.get_ref().clone());
    let shares_loopback = setup.sees_host_paths() || loopback.exists();
    let holdings = BackgroundHoldings {
        _resident: permit.add_resident(freezer.clone()),
        freezer,
        hold: None,
        protection: protection.into_background(),
        denied_at_start,
        _placeholders: [placeholders, own_placeholders],
        _loopback: loopback,
    };
    Ok(LaunchedProcess { started, holdings, permit, confinement, input, shares_loopback })
}

/// Reads the output as it comes, so that the process never waits for a reader. Returns why there is no outcome, if so.
async fn follow(started: StartedCommand, process: Arc<FollowedProcess>, ended: Arc<Notify>) -> Option<CommandFailure> {
    let FollowedProcess { confinement, proxy, kill, .. } = &*process;
    let mut on_output = |text: String| process.push_output(&text);
    let result = started.finish_with_proxy(proxy, &confinement.setup, Duration::MAX, kill, &mut on_output).await;
    let (end, failure) = match result {
        Ok(outcome) => {
            process.push_output(&outcome.errors);
            if outcome.left_processes && matches!(outcome.end, CommandEnd::Exited(_)) {
                process.push_output(LEFT_PROCESSES_NOTE);
            }
            (Some(outcome.end), None)
        }
        Err(failure) => (None, Some(failure)),
    };
    let finished = process.clone();
    run_blocking(move || finished.finish(end)).await;
    ended.notify_one();
    failure
}
