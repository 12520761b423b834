//! Defines [`Shell`], which runs an agent's commands on the server's own machine.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::cleanup::{CommandCleanup, CommandHoldings};
use super::command::{CommandOutcome, ProgramInvocation, ScriptOrProgram, ShellCommand, check_script, time_limits};
use super::command_protection::{CommandProtection, PROTECTION_PROMPT};
use super::connection_gate::ConnectionGate;
use super::error::{CommandFailure, ShellUnavailable};
use super::host::HostEnvironment;
use super::os::MountPlaceholders;
use super::setup::{ShellSetup, prepare_own_folders};
use super::standby::StandbyShells;
use super::startup::{PlannedCommand, StartedCommand};
use super::workspace_permit::WorkspacePermit;
use crate::agent::{BadSetting, Isolation, NetworkAllowList, SandboxConfig};
use crate::sandbox::{Mount, Mounts, Permissions, SandboxError};
use crate::secret_values::UserSecrets;
use crate::task::run_blocking;

/// Runs the commands of one agent.
pub struct Shell {
    pub(super) setup: Arc<ShellSetup>,
    standby: Arc<StandbyShells>,
    notes: Vec<String>,
    /// This is empty in the shell that all threads share. See [`Self::for_user`].
    pub(super) user_secrets: UserSecrets,
}

impl Shell {
    /// Chooses an isolation tier, blocking while a trial command runs. No command sees the canonical host paths in
    /// `private`, except through its own mounts inside them.
    pub fn open(config: &SandboxConfig, private: &[PathBuf]) -> Result<Self, ShellUnavailable> {
        Self::open_on(&HostEnvironment::current(), config, private)
    }

    /// Like [`Self::open`], but no program is looked up in the canonical `folders`, where an agent could put its own.
    pub fn open_apart_from(
        folders: &[PathBuf],
        config: &SandboxConfig,
        private: &[PathBuf],
    ) -> Result<Self, ShellUnavailable> {
        let mut host = HostEnvironment::current();
        let is_inside =
            |path: &Path| path.canonicalize().is_ok_and(|real| folders.iter().any(|it| real.starts_with(it)));
        // A link on the way to a folder could be made to lead elsewhere, so each step of the way counts.
        let path = std::env::join_paths(host.path().filter(|folder| !folder.ancestors().any(is_inside)));
        host.vars.insert("PATH".into(), path.unwrap_or_default());
        Self::open_on(&host, config, private)
    }

    pub(super) fn open_on(
        host: &HostEnvironment,
        config: &SandboxConfig,
        private: &[PathBuf],
    ) -> Result<Self, ShellUnavailable> {
        let (setup, notes) = ShellSetup::choose(host, config, private)?;
        Ok(Self { setup: Arc::new(setup), standby: Arc::default(), notes, user_secrets: UserSecrets::default() })
    }

    /// Returns this shell for one execution. Only the proxies of its commands get the user's secrets, and no sandbox does.
    pub fn for_user(&self, secrets: &UserSecrets) -> Self {
        let Self { setup, standby, notes, .. } = self;
        Self { setup: setup.clone(), standby: standby.clone(), notes: notes.clone(), user_secrets: secrets.clone() }
    }

    /// Looks up the agent's secrets, and keeps the files that commands need for them in `folder`. This blocks.
    pub fn open_secrets(&self, folder: &Path) -> Result<(), BadSetting> {
        self.setup.open_secrets(folder)
    }

    /// Refuses rules and mount layouts that this tier cannot enforce. Each command runs the same check. The folders of
    /// a thread's own mounts need not exist.
    pub fn check(&self, permissions: &Permissions, mounts: &Mounts) -> Result<(), BadSetting> {
        self.setup.check(permissions, mounts)
    }

    /// Checks that commands can have `network`, blocking while a trial command runs. The error says why they cannot.
    pub fn check_network(&self, network: &NetworkAllowList) -> Result<(), String> {
        self.check_tier_for_network()?;
        self.setup.trial(network).map_err(|failure| format!("a trial command with a network failed: {failure}"))
    }

    /// Runs the part of [`Self::check_network`] that needs no trial command.
    pub fn check_tier_for_network(&self) -> Result<(), String> {
        self.setup.check_allow_list_support().map_err(String::from)
    }

    /// Returns the tier in force, which is never `Auto`.
    pub fn isolation(&self) -> Isolation {
        self.setup.isolation()
    }

    /// Returns notes for the operator: why a stronger tier was skipped, and what the chosen tier cannot do on this
    /// machine.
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

    /// Describes the shell to the model. The same mounts always produce the same text.
    pub fn prompt(&self, mounts: &Mounts) -> String {
        let config = self.config();
        let mut lines = vec![
            "Each command starts a new shell in the workspace, with no terminal and no input. Whatever it leaves \
             running is killed when it ends."
                .to_owned(),
            time_limits(config),
        ];
        lines.extend(self.setup.network_prompt());
        let is_users_folder = |mount: &Mount| mount.protection.is_some();
        if self.isolation() != Isolation::None && mounts.iter().any(is_users_folder) {
            lines.push(PROTECTION_PROMPT.into());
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

    /// Describes what git cannot do under Landlock in a mount whose repository lies outside the mount.
    pub fn landlock_git_limit(mount: &Mount) -> Option<String> {
        let link = mount.git.as_ref()?;
        if !mount.writable {
            return None;
        }
        let limit = if link.is_writable_under_landlock() {
            "can commit, but cannot delete a ref, which a rebase or a cherry-pick needs. A commit succeeds despite its \
             error about packed-refs.lock"
        } else {
            "can read the repository, but cannot stage or commit"
        };
        Some(format!("In {}, git {limit}.", mount.at))
    }

    /// Ends the sandboxes that are kept warm for this shell's next commands. Dropping the shell does the same.
    pub fn end_warm_sandboxes(&self) {
        self.standby.clear();
        self.setup.warm_sandboxes.clear();
    }

    /// Runs a command whose use of the network nobody needs to know of. See [`Self::run_gated`].
    pub async fn run(
        &self,
        command: ShellCommand<'_>,
        cancel: &CancellationToken,
        on_output: &mut (dyn FnMut(&str) + Send),
    ) -> Result<CommandOutcome, SandboxError> {
        self.run_gated(command, ConnectionGate::default(), cancel, on_output).await
    }

    /// Runs a command whose connections must pass `gate`. When this returns, no process of the command is running.
    /// Dropping the future kills the command.
    pub async fn run_gated(
        &self,
        command: ShellCommand<'_>,
        gate: ConnectionGate,
        cancel: &CancellationToken,
        on_output: &mut (dyn FnMut(&str) + Send),
    ) -> Result<CommandOutcome, SandboxError> {
        let owned_command = OwnedShellCommand::new(&command)?;
        let setup = self.setup.clone();
        let standby = self.standby.clone();
        let start =
            move |permit, abandoned: &CancellationToken| owned_command.start(&setup, &standby, permit, abandoned);
        let Some((started, cleanup)) = self.start_in_turn(&command, cancel, start).await? else {
            return Ok(CommandOutcome::cancelled());
        };

        let proxy = self.setup.proxy_for(&command, gate, &self.user_secrets);
        let mut live = |text: String| on_output(&text);
        let result = started.finish_with_proxy(&proxy, &self.setup, command.timeout, cancel, &mut live).await;
        let mut outcome = match cleanup.finish(result).await {
            Err(CommandFailure::NotStarted(_)) if cancel.is_cancelled() => CommandOutcome::cancelled(),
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

    /// Waits until the command may start, and calls `start` on a blocking thread. The token that `start` gets says that
    /// nobody waits for it any more. Returns `None` after a cancel.
    pub(super) async fn start_in_turn<T: Send + 'static>(
        &self,
        command: &ShellCommand<'_>,
        cancel: &CancellationToken,
        start: impl FnOnce(WorkspacePermit, &CancellationToken) -> Result<T, CommandFailure> + Send + 'static,
    ) -> Result<Option<T>, CommandFailure> {
        let admission = async {
            let permit = WorkspacePermit::acquire(command.mounts, command.permissions).await;
            let starting = permit.wait_to_start().await;
            (permit, starting)
        };
        let Some((permit, starting)) = cancel.run_until_cancelled(admission).await else { return Ok(None) };
        let abandoned = cancel.child_token();
        let _abandon_on_drop = abandoned.clone().drop_guard();
        let span = tracing::Span::current();
        let start = move || {
            let _starting = starting;
            span.in_scope(|| start(permit, &abandoned))
        };
        match run_blocking(start).await {
            Err(CommandFailure::NotStarted(_)) if cancel.is_cancelled() => Ok(None),
            started => started.map(Some),
        }
    }
}

/// A copy of a command that can move to the thread that starts it.
pub(super) struct OwnedShellCommand {
    /// The script, which is empty if there is a `program`.
    script: String,
    program: Option<ProgramInvocation>,
    mounts: Mounts,
    permissions: Arc<Permissions>,
    network: NetworkAllowList,
    timeout: Duration,
}

impl OwnedShellCommand {
    /// Copies `command`. Refuses a script that cannot be passed to a shell.
    pub fn new(command: &ShellCommand<'_>) -> Result<Self, SandboxError> {
        let mut script = String::new();
        let mut program = None;
        match command.work {
            ScriptOrProgram::Script(text) => {
                check_script(text)?;
                script = text.to_owned();
            }
            ScriptOrProgram::Program(invocation) => program = Some(invocation.clone()),
        }
        Ok(Self {
            script,
            program,
            mounts: command.mounts.clone(),
            permissions: command.permissions.clone(),
            network: command.network.clone(),
            timeout: command.timeout,
        })
    }

    /// Starts the command in the foreground, unless it has been `abandoned` by then. This blocks.
    fn start(
        &self,
        setup: &ShellSetup,
        standby: &StandbyShells,
        permit: WorkspacePermit,
        abandoned: &CancellationToken,
    ) -> Result<(StartedCommand, CommandCleanup), CommandFailure> {
        let start = |command: &ShellCommand<'_>, placeholders: &mut MountPlaceholders| {
            let mut plan = || PlannedCommand::new(setup, command, placeholders);
            let planned = plan()?;
            if abandoned.is_cancelled() {
                return Err(CommandFailure::NotStarted("it was cancelled".into()));
            }
            Ok((standby.start(command, planned, plan)?, ()))
        };
        let (started, holdings, ()) = self.start_with(setup, permit, start)?;
        let cleanup = CommandCleanup::new(started.supervisor.get_ref().clone(), holdings);
        Ok((started, cleanup))
    }

    /// Protects the command's host folders, and has `start` plan and start it. Also returns whatever else `start` has
    /// made. This blocks.
    pub fn start_with<T>(
        &self,
        setup: &ShellSetup,
        permit: WorkspacePermit,
        start: impl FnOnce(&ShellCommand<'_>, &mut MountPlaceholders) -> Result<(StartedCommand, T), CommandFailure>,
    ) -> Result<(StartedCommand, CommandHoldings, T), CommandFailure> {
        let frozen_residents = permit.freeze_other_residents();
        prepare_own_folders(&self.mounts);
        let protection = CommandProtection::begin(&self.mounts, &self.permissions, setup.isolation(), self.timeout)?;
        let mut holdings = CommandHoldings { placeholders: MountPlaceholders::default(), protection, permit };
        let command = ShellCommand {
            work: self.program.as_ref().map_or(ScriptOrProgram::Script(&self.script), ScriptOrProgram::Program),
            mounts: &holdings.protection.mounts,
            permissions: &self.permissions,
            network: &self.network,
            timeout: self.timeout,
        };
        match start(&command, &mut holdings.placeholders) {
            Ok((mut started, made)) => {
                started.output.collector.when_started(move || drop(frozen_residents));
                Ok((started, holdings, made))
            }
            Err(failure) => {
                holdings.release(None);
                Err(failure)
            }
        }
    }
}
