//! Commands, confined.
//!
//! [`Shell::open`] picks a tier by trying it. [`Shell::run`] gives each command a thread (`watch`), which starts a
//! `supervisor`, which starts the shell inside the tier. Whichever of them ends first, the command does not outlive it.
//!
//! A command sees its mounts and the host's `view`: the system folders, and the `toolchains` on the server's `PATH`.
//! It has no network, but for the hosts that its `proxy` lets it reach. Its sandbox may be a `spare`, made ahead.

#[cfg(target_os = "linux")]
mod linux;
mod output;
#[cfg(not(target_os = "linux"))]
mod portable;
mod protected;
mod proxy;
mod remote;
mod setup;
mod spare;
mod supervisor;
mod terminal;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod toolchains;
mod turn;
mod view;
mod watch;

#[cfg(target_os = "linux")]
use self::linux as os;
#[cfg(not(target_os = "linux"))]
use self::portable as os;

use std::ffi::OsString;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use self::protected::Guards;
use self::proxy::Proxy;
pub use self::remote::RemoteShell;
pub use self::setup::HOME_FILE;
use self::setup::{Host, Setup};
pub use self::spare::Spare;
use self::turn::Turn;
use self::watch::Lifeline;
use super::{Mount, Mounts, Permissions, SandboxError};
use crate::agent::{BadSetting, Isolation, Network, SandboxConfig};
use crate::core::protocol::ToolErrorCode;

const MAX_SCRIPT_BYTES: usize = 8 << 20;

/// Runs the commands of one agent.
pub struct Shell {
    setup: Arc<Setup>,
    notes: Vec<String>,
}

/// Why commands cannot be confined as asked.
#[derive(Debug, thiserror::Error)]
#[error("{cause}. {remedy}")]
pub struct Unavailable {
    pub cause: String,
    pub remedy: String,
}

pub struct Command<'a> {
    pub work: Work<'a>,
    pub mounts: &'a Mounts,
    pub permissions: &'a Arc<Permissions>,
    pub network: &'a Network,
    pub timeout: Duration,
}

#[derive(Clone, Copy)]
pub enum Work<'a> {
    /// For the shell to interpret, with no input.
    Script(&'a str),
    Program(&'a Program),
}

/// Runs as it is: no shell interprets its words.
#[derive(Clone, Default)]
pub struct Program {
    /// The first is looked for on `PATH`.
    pub argv: Vec<OsString>,
    pub input: Vec<u8>,
    /// Beyond the variables that every command gets.
    pub env: Vec<(OsString, OsString)>,
    /// Programs and folders of the host that it may read too, as if they were on `PATH`.
    pub readable: Vec<PathBuf>,
    /// One more such program, whose installation comes first on its `PATH`.
    pub interpreter: Option<PathBuf>,
    /// Folders that are no secret, though they lie in a private one. That alone does not show them.
    pub public: Vec<PathBuf>,
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub end: End,
    /// A script's standard output and error as a terminal would show them, or exactly a program's standard output. Of
    /// a long one, the head and the tail.
    pub output: String,
    /// A program's standard error, as a terminal would show it. Then a line for each cause for which the proxy failed a request.
    pub errors: String,
    /// Lines that tell the model of protected paths that the command could not change, or that were put back.
    pub protection_notes: String,
}

#[derive(Debug, PartialEq)]
pub enum End {
    Exited(i32),
    /// The shell itself was killed. Bubblewrap reports that as an exit with 128 plus the signal.
    Signalled(i32),
    TimedOut,
    Cancelled,
    /// Says which limit, for the model.
    OverLimit(String),
}

impl Outcome {
    pub fn new(end: End, output: String, errors: String) -> Self {
        Self { end, output, errors, protection_notes: String::new() }
    }

    /// Before it began.
    fn cancelled() -> Self {
        Self::new(End::Cancelled, String::new(), String::new())
    }
}

impl Shell {
    /// Blocks for a trial of the tier. No command sees the canonical host paths in `private`, but for its own mounts
    /// inside them.
    pub fn open(config: &SandboxConfig, private: &[PathBuf]) -> Result<Self, Unavailable> {
        Self::open_on(&Host::current(), config, private)
    }

    fn open_on(host: &Host, config: &SandboxConfig, private: &[PathBuf]) -> Result<Self, Unavailable> {
        let (setup, notes) = Setup::choose(host, config, private)?;
        Ok(Self { setup: Arc::new(setup), notes })
    }

    /// Refuses rules and mount layouts that this tier cannot enforce, as each command would. The folders of a thread's
    /// own mounts need not exist.
    pub fn check(&self, permissions: &Permissions, mounts: &Mounts) -> Result<(), BadSetting> {
        self.setup.check(permissions, mounts)
    }

    /// Blocks for a trial. The error says why commands cannot have that network.
    pub fn check_network(&self, network: &Network) -> Result<(), String> {
        self.check_tier_for_network()?;
        self.setup.trial(network).map_err(|failure| format!("a trial command with a network failed: {failure}"))
    }

    /// The same, as far as it can be told with no trial.
    pub fn check_tier_for_network(&self) -> Result<(), String> {
        self.setup.holds_allow_list().map_err(|why| format!("{why}; that takes bubblewrap"))
    }

    /// The tier in force: never `Auto`.
    pub fn isolation(&self) -> Isolation {
        self.setup.isolation()
    }

    /// For the operator: why a stronger tier was passed over, and what this one cannot do here.
    pub fn notes(&self) -> Vec<String> {
        self.notes.clone()
    }

    /// Whether a command knows its mounts by their host paths.
    pub fn sees_host_paths(&self) -> bool {
        self.setup.sees_host_paths()
    }

    pub fn config(&self) -> &SandboxConfig {
        &self.setup.config
    }

    /// What the model should know of the shell. The same mounts give the same bytes.
    pub fn prompt(&self, mounts: &Mounts) -> String {
        let config = self.config();
        let mut lines = vec![
            "Each command starts a new shell in the workspace, with no terminal and no input. Whatever it leaves \
             running is killed when it ends."
                .to_owned(),
            time_limits(config),
        ];
        if !config.network.is_empty() {
            lines.push(format!(
                "Commands can reach only these hosts, on ports 80 and 443 where none is given: {}. They must go \
                 through the proxy in $HTTPS_PROXY, as curl, git and pip do by themselves. There is no DNS or UDP.",
                config.network
            ));
        } else if self.isolation() != Isolation::None {
            lines.push("Commands have no network access.".into());
        }
        let is_users_folder = |mount: &Mount| mount.protection.is_some();
        if self.isolation() != Isolation::None && mounts.iter().any(is_users_folder) {
            lines.push(protected::PROMPT.into());
        }
        if self.sees_host_paths() {
            lines.push("In commands, use relative paths, $WORKSPACE and $TMPDIR: the shell has other paths for".into());
            lines.extend(mounts.iter().map(|mount| format!("- {}: {}", mount.at, mount.host.display())));
        }
        if self.isolation() == Isolation::Landlock {
            lines.extend(mounts.iter().filter_map(Self::landlock_git_limit));
        }
        lines.join("\n")
    }

    /// What git cannot do in a mount under Landlock, where the mount's repository lies outside it.
    pub fn landlock_git_limit(mount: &Mount) -> Option<String> {
        let link = mount.git.as_ref().filter(|_| mount.writable)?;
        let limit = if link.is_writable_under_landlock() {
            "can commit, but cannot delete a ref, which a rebase or a cherry-pick needs. A commit succeeds despite its \
             error about packed-refs.lock"
        } else {
            "can read the repository, but cannot stage or commit"
        };
        Some(format!("In {}, git {limit}.", mount.at))
    }

    /// When this returns, nothing of the command is running. Dropping the future kills the command.
    pub async fn run(
        &self,
        command: Command<'_>,
        cancel: &CancellationToken,
        on_output: &mut (dyn FnMut(&str) + Send),
    ) -> Result<Outcome, SandboxError> {
        self.run_with(None, command, cancel, on_output).await
    }

    /// The same, for one of a series of scripts, each of which leaves the sandbox for the next in `spare`.
    pub async fn run_with(
        &self,
        spare: Option<Arc<Spare>>,
        command: Command<'_>,
        cancel: &CancellationToken,
        on_output: &mut (dyn FnMut(&str) + Send),
    ) -> Result<Outcome, SandboxError> {
        let (script, program) = match command.work {
            Work::Script(script) => (check(script).map(|()| script.to_owned())?, None),
            Work::Program(program) => (String::new(), Some(program.clone())),
        };
        let Some(turn) = cancel.run_until_cancelled(Turn::take(command.mounts, command.permissions)).await else {
            return Ok(Outcome::cancelled());
        };
        let lifeline = CutOnDrop(Arc::default());
        // The live output has a bound of its own, and so this queue has.
        let (live, mut pieces) = mpsc::unbounded_channel();
        let (finish, finished) = oneshot::channel();
        let (listening, listener) = oneshot::channel();

        let setup = self.setup.clone();
        let ours = lifeline.0.clone();
        let span = tracing::Span::current();
        let mounts = command.mounts.clone();
        let timeout = command.timeout;
        let permissions = command.permissions.clone();
        let network = command.network.clone();
        let work = move || {
            let _entered = span.enter();
            setup::prepare_own_folders(&mounts);
            let work = program.as_ref().map_or(Work::Script(&script), Work::Program);
            let listening = |listener| drop(listening.send(listener));
            let result = Guards::begin(&mounts, &permissions, setup.isolation(), timeout).and_then(|guards| {
                let mounts = &guards.mounts;
                let command = Command { work, mounts, permissions: &permissions, network: &network, timeout };
                let live = &mut |text| drop(live.send(text));
                let mut result = watch::run(&setup, &command, &ours, spare.as_deref(), listening, live);
                guards.finish(result.as_mut().ok());
                result
            });
            drop((turn, spare));
            let _ = finish.send(result);
        };
        std::thread::Builder::new().name("command".into()).spawn(work).map_err(Failure::from)?;

        let is_own = *command.network != self.config().network;
        let proxy =
            Proxy::new(command.network.clone(), if is_own { "this tool's `network`" } else { "`sandbox.network`" });
        let mut serving = pin!(async {
            if let Ok(listener) = listener.await {
                let Err(error) = proxy.serve(listener).await;
                tracing::warn!(%error, "a command's proxy cannot serve");
            }
            std::future::pending().await
        });
        let mut cancelled = false;
        loop {
            tokio::select! {
                piece = pieces.recv() => match piece {
                    Some(text) => on_output(&text),
                    None => break,
                },
                () = cancel.cancelled(), if !cancelled => {
                    cancelled = true;
                    lifeline.0.cut();
                }
                () = &mut serving => {}
            }
        }
        let mut outcome = match finished.await.unwrap_or_else(|_| Err(Failure::Lost("its thread ended".into()))) {
            Err(Failure::NotStarted(_)) if cancelled => Outcome::cancelled(),
            result => result?,
        };
        for note in proxy.notes() {
            if !outcome.errors.is_empty() && !outcome.errors.ends_with('\n') {
                outcome.errors.push('\n');
            }
            outcome.errors += &note;
        }
        Ok(outcome)
    }
}

fn time_limits(config: &SandboxConfig) -> String {
    let default = config.timeout.as_secs();
    let most = config.max_timeout.as_secs();
    format!("A command is stopped after {default} seconds, unless you set `timeout` (at most {most}).")
}

fn check(script: &str) -> Result<(), SandboxError> {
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

struct CutOnDrop(Arc<Lifeline>);

impl Drop for CutOnDrop {
    fn drop(&mut self) {
        self.0.cut();
    }
}

/// Why a command has no outcome. Only `Refused` is worded for the model; the others may name host paths.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NotStarted(String),
    #[error("{0}")]
    Lost(String),
}

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self::NotStarted(error.to_string())
    }
}

impl From<BadSetting> for Failure {
    fn from(setting: BadSetting) -> Self {
        Self::Refused(setting.to_string())
    }
}

impl From<Failure> for SandboxError {
    fn from(failure: Failure) -> Self {
        tracing::warn!(cause = %failure, "the sandbox could not run a command");
        match failure {
            Failure::Refused(message) => Self::new(ToolErrorCode::ConfigurationError, message),
            Failure::NotStarted(_) => Self::new(
                ToolErrorCode::IoError,
                "the command did not run, because its sandbox could not be set up; the server's log has the cause",
            ),
            Failure::Lost(_) => Self::new(
                ToolErrorCode::OutcomeUnknown,
                "the server lost track of the command, which may have run in part; check what it did before going on",
            ),
        }
    }
}
