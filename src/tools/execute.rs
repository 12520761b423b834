//! `execute`: runs a command in the sandbox's shell.
//!
//! The result's last line says how the command ended. That line is still shown if the result is too long.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::dry_run::DryRun;
use super::file_access::DeclaredFileAccess;
use super::handler::{
    Result, ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, TouchedFiles, parse_arguments,
};
use super::process::{awaits_approval, start_in_background, with_line_break};
use super::schema::built_in_spec;
use crate::agent::NetworkAllowList;
use crate::core::protocol::{ToolArgs, ToolErrorCode, ToolSpec};
use crate::sandbox::shell::{CommandEnd, CommandOutcome, NetworkNeed, ScriptOrProgram, Shell, ShellCommand};
use crate::sandbox::{AgentPath, DirEntryKind, FinalSymlinkPolicy, Sandbox, SandboxError};

const LEFT_PROCESSES_NOTE: &str = "[The command left processes running, and they were killed when it ended. To keep one \
                                   running, start it in a call of its own with `background: true`, and without `&`.]";
const BACKGROUND_DESCRIPTION: &str = "For a server or a long job. The call returns at once with the number of a process, \
    for the process tool. The process has no timeout, lasts through later calls and turns, and is paused while you wait \
    for the user. Do not end the command with `&`";
const NETWORK_DESCRIPTION: &str = "Ask the user for the network before the command starts. A background process needs \
    this if it reaches a host later than at its start";

pub(super) struct ExecuteTool {
    pub timeout: Duration,
    pub max_timeout: Duration,
    /// Whether a command can run in the background.
    pub has_background: bool,
    /// Whether a command starts with its network closed.
    pub closes_network: bool,
}

#[derive(Deserialize)]
struct ExecuteArguments {
    command: String,
    timeout: Option<f64>,
    #[serde(default)]
    cwd: String,
    #[serde(default)]
    background: bool,
    #[serde(default)]
    network: bool,
}

impl ToolHandler for ExecuteTool {
    fn spec(&self) -> ToolSpec {
        let default = self.timeout.as_secs_f64();
        let maximum = self.max_timeout.as_secs_f64();
        let timeout = format!("Seconds. Default: {default}; at most {maximum}");
        let mut parameters = json!({
            "command": {"type": "string"},
            "timeout": {"type": "number", "minimum": 0, "description": timeout},
            "cwd": {"type": "string", "description": "The folder to run in. Default: /workspace"},
        });
        if self.has_background {
            parameters["background"] = json!({"type": "boolean", "description": BACKGROUND_DESCRIPTION});
        }
        if self.closes_network {
            parameters["network"] = json!({"type": "boolean", "description": NETWORK_DESCRIPTION});
        }
        built_in_spec(
            "execute",
            "Run a shell command in the workspace, and get its output and exit code. Each call has a new shell, with \
             no input. Whatever the shell leaves running is killed when it ends.",
            &["command"],
            parameters,
        )
    }

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::SandboxFiles
    }

    fn check(&self, args: &Value, _sandbox: &Sandbox) -> Result<()> {
        match args["command"].as_str().unwrap_or_default() {
            command if command.trim().is_empty() => Err(SandboxError::invalid("command is empty")),
            command if command.contains('\0') => Err(SandboxError::invalid("command holds a NUL character")),
            _ => Ok(()),
        }
    }

    fn command_network<'a>(&'a self, sandbox: &'a Sandbox) -> Option<&'a NetworkAllowList> {
        Some(sandbox.shell().map_or(NetworkAllowList::NONE, |shell| &shell.config().network))
    }

    fn file_access(&self, _args: &ToolArgs, _sandbox: &Sandbox) -> DeclaredFileAccess {
        DeclaredFileAccess::MayChangeAnything
    }

    fn hits_interrupt_rule(&self, _args: Value, sandbox: &Sandbox) -> Result<bool> {
        Ok(sandbox.permissions().interrupts_commands())
    }

    fn dry_run(&self, args: Value, sandbox: &Sandbox, dry_run: &mut DryRun) -> Result<()> {
        let ExecuteArguments { cwd, .. } = parse_arguments(args)?;
        if !cwd.is_empty() && !dry_run.changes_files() {
            working_folder(&cwd, sandbox)?;
        }
        dry_run.abandon();
        Ok(())
    }

    fn run(&self, args: Value, mut context: ToolCallContext) -> ToolFuture<'_> {
        Box::pin(async move {
            let args: ExecuteArguments = parse_arguments(args)?;
            if args.network && context.connections.access.stop_if_closed(NetworkNeed::Declared) {
                return Err(awaits_approval());
            }
            let timeout = self.timeout_for(args.timeout);
            let background_command = args.background.then(|| args.command.clone());
            let script = build_script(args, &context.sandbox).await?;
            if let Some(remote) = context.sandbox.remote_shell() {
                // The command touches no local file. The next refresh fetches what it changed.
                let running = remote.run(&script, timeout, &context.sandbox, &context.cancel, &mut *context.on_output);
                return Ok(self.to_output(running.await?, timeout));
            }
            let sandbox = context.sandbox.clone();
            let shell = approved_shell(&sandbox)?;
            let mounts = sandbox.mounts();
            let permissions = sandbox.permissions();
            let network = &shell.config().network;
            let command =
                ShellCommand { work: ScriptOrProgram::Script(&script), mounts, permissions, network, timeout };
            let output = match background_command {
                Some(written) => start_in_background(shell, command, written, &mut context).await,
                None => {
                    let gate = context.connections.enter_shared_sandbox().await?;
                    let outcome = shell.run_gated(command, gate, &context.cancel, &mut *context.on_output).await;
                    outcome.map(|outcome| self.to_output(outcome, timeout))
                }
            };
            let output = output.unwrap_or_else(ToolCallOutput::from);
            Ok(ToolCallOutput { touched: TouchedFiles::Anything, ..output })
        })
    }
}

/// Returns the command, preceded by a `cd` to its `cwd`. The `cd` shares the first line, so that the shell's errors
/// keep their line numbers.
async fn build_script(
    ExecuteArguments { command, cwd, .. }: ExecuteArguments,
    sandbox: &Arc<Sandbox>,
) -> Result<String> {
    if cwd.is_empty() {
        return Ok(command);
    }
    let sandbox = Arc::clone(sandbox);
    let lookup = tokio::task::spawn_blocking(move || working_folder(&cwd, &sandbox));
    let folder =
        lookup.await.map_err(|_| SandboxError::new(ToolErrorCode::IoError, "cwd could not be looked up"))??;
    Ok(format!("cd '{}' || exit; {command}", folder.replace('\'', r"'\''")))
}

/// Returns the path by which the shell knows the folder `cwd`.
fn working_folder(cwd: &str, sandbox: &Sandbox) -> Result<String> {
    let requested = sandbox.parse_path(cwd)?;
    let (path, kind) = sandbox.locate(&requested, FinalSymlinkPolicy::Follow)?;
    match (kind, path.below(&AgentPath::workspace())) {
        // A custom executor starts in the workspace, but may keep the workspace at any path.
        (Some(DirEntryKind::Folder), Some(rest)) if sandbox.remote_shell().is_some() => Ok(format!("./{rest}")),
        (Some(DirEntryKind::Folder), _) => Ok(sandbox.to_shell_path(&path).to_string_lossy().into_owned()),
        (Some(_), _) => Err(SandboxError::invalid(format!("cwd must be a folder, and {requested} is not one"))),
        (None, _) => Err(sandbox.offer_look_alike(&requested, SandboxError::not_found(&requested))),
    }
}

/// Returns the shell, unless the call needs an approval and has none.
pub(super) fn approved_shell(sandbox: &Sandbox) -> Result<&Shell> {
    sandbox.check_command_approval()?;
    let no_shell_error =
        || SandboxError::new(ToolErrorCode::ConfigurationError, "This server has no shell. Use the file tools.");
    sandbox.shell().ok_or_else(no_shell_error)
}

/// Returns everything that a command wrote, followed by how it ended. `advice` is added after a timeout.
pub(super) fn command_output(outcome: CommandOutcome, timeout: Duration, advice: &str) -> ToolCallOutput {
    let (code, ending) = match outcome.end {
        CommandEnd::Exited(code) => (None, format!("Exit code {code}")),
        CommandEnd::Signalled(signal) => (None, format!("Killed by signal {signal}")),
        CommandEnd::TimedOut => {
            (Some(ToolErrorCode::Timeout), format!("Timed out after {} s ({advice})", timeout.as_secs_f64()))
        }
        CommandEnd::Cancelled => (Some(ToolErrorCode::Cancelled), "Cancelled while it ran".into()),
        CommandEnd::OverLimit(limit) => (Some(ToolErrorCode::LimitExceeded), format!("Stopped at a limit: {limit}")),
    };
    let mut text = String::new();
    for stream in [outcome.output, outcome.errors, outcome.protection_notes] {
        text = with_line_break(text + &stream);
    }
    ToolCallOutput { error: code.map(Into::into), ..ToolCallOutput::text(format!("{text}[{ending}]")) }
}

impl ExecuteTool {
    /// Brings a requested timeout into range. Small models ask for absurd times, or pass zero to mean no limit. Neither
    /// mistake is worth a failed call.
    fn timeout_for(&self, seconds: Option<f64>) -> Duration {
        match seconds.filter(|seconds| *seconds > 0.0) {
            Some(seconds) => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX).min(self.max_timeout),
            None => self.timeout,
        }
    }

    fn to_output(&self, mut outcome: CommandOutcome, timeout: Duration) -> ToolCallOutput {
        if outcome.left_processes && self.has_background {
            outcome.errors += LEFT_PROCESSES_NOTE;
        }
        let advice = if timeout >= self.max_timeout { "the most allowed" } else { "timeout can be raised" };
        command_output(outcome, timeout, advice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOOL: ExecuteTool = ExecuteTool {
        timeout: Duration::from_secs(120),
        max_timeout: Duration::from_secs(600),
        has_background: true,
        closes_network: false,
    };

    #[test]
    fn a_timeout_is_brought_into_range() {
        let requested = [None, Some(0.0), Some(1.5), Some(1e15), Some(1e300)];
        assert_eq!(requested.map(|seconds| TOOL.timeout_for(seconds).as_secs_f64()), [120.0, 120.0, 1.5, 600.0, 600.0]);
    }

    #[test]
    fn a_result_is_the_output_and_then_how_the_command_ended() {
        use ToolErrorCode::*;
        for (end, seconds, code, ending) in [
            (CommandEnd::Exited(93), 1, None, "[Exit code 93]"),
            (CommandEnd::Signalled(9), 1, None, "[Killed by signal 9]"),
            (CommandEnd::TimedOut, 1, Some(Timeout), "[Timed out after 1 s (timeout can be raised)]"),
            (CommandEnd::TimedOut, 600, Some(Timeout), "[Timed out after 600 s (the most allowed)]"),
            (CommandEnd::Cancelled, 1, Some(Cancelled), "[Cancelled while it ran]"),
            (CommandEnd::OverLimit("memory".into()), 1, Some(LimitExceeded), "[Stopped at a limit: memory]"),
        ] {
            let output =
                TOOL.to_output(CommandOutcome::new(end, "so far".into(), String::new()), Duration::from_secs(seconds));
            assert_eq!(
                output,
                ToolCallOutput { error: code.map(Into::into), ..ToolCallOutput::text(format!("so far\n{ending}")) }
            );
        }
    }
}
