//! `execute`: runs a command in the sandbox's shell.
//!
//! How the command ended is the result's last line, which is also shown of a result that is too long.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use super::rehearsal::Rehearsal;
use super::schema::spec;
use super::tool::{Context, Output, Reach, Result, Running, Tool, Touched, parse};
use crate::core::protocol::{ToolErrorCode, ToolSpec};
use crate::sandbox::shell::{Command, End, Outcome, Shell, Work};
use crate::sandbox::{AgentPath, EntryKind, LastLink, Sandbox, SandboxError};

pub(super) struct Execute {
    pub timeout: Duration,
    pub max_timeout: Duration,
    /// Whether its commands have a network.
    pub online: bool,
}

#[derive(Deserialize)]
struct Arguments {
    command: String,
    timeout: Option<f64>,
    #[serde(default)]
    cwd: String,
}

impl Tool for Execute {
    fn spec(&self) -> ToolSpec {
        let default = self.timeout.as_secs_f64();
        let most = self.max_timeout.as_secs_f64();
        let timeout = format!("Seconds. Default: {default}; at most {most}");
        spec(
            "execute",
            "Run a shell command in the workspace, and get its output and exit code. Each call has a new shell, with \
             no input. Whatever it leaves running is killed.",
            &["command"],
            json!({
                "command": {"type": "string"},
                "timeout": {"type": "number", "minimum": 0, "description": timeout},
                "cwd": {"type": "string", "description": "The folder to run in. Default: /workspace"},
            }),
        )
    }

    fn reach(&self) -> Reach {
        if self.online { Reach::Outside } else { Reach::Files }
    }

    fn check(&self, args: &Value, _sandbox: &Sandbox) -> Result<()> {
        match args["command"].as_str().unwrap_or_default() {
            command if command.trim().is_empty() => Err(SandboxError::invalid("command is empty")),
            command if command.contains('\0') => Err(SandboxError::invalid("command holds a NUL character")),
            _ => Ok(()),
        }
    }

    fn meets_guard(&self, _args: Value, sandbox: &Sandbox) -> Result<bool> {
        Ok(sandbox.permissions().interrupts_commands())
    }

    fn rehearse(&self, args: Value, sandbox: &Sandbox, rehearsal: &mut Rehearsal) -> Result<()> {
        let Arguments { cwd, .. } = parse(args)?;
        if !cwd.is_empty() && !rehearsal.changes_files() {
            working_folder(&cwd, sandbox)?;
        }
        rehearsal.lose_track();
        Ok(())
    }

    fn run(&self, args: Value, mut context: Context) -> Running<'_> {
        Box::pin(async move {
            let args: Arguments = parse(args)?;
            let timeout = self.timeout_for(args.timeout);
            let script = script(args, &context.sandbox).await?;
            if let Some(remote) = context.sandbox.remote_shell() {
                // It touches no local file: the next refresh brings what it changed.
                let running = remote.run(&script, timeout, &context.sandbox, &context.cancel, &mut *context.on_output);
                return Ok(self.report(running.await?, timeout));
            }
            let shell = shell_of(&context.sandbox)?;
            let mounts = context.sandbox.mounts();
            let permissions = context.sandbox.permissions();
            let network = &shell.config().network;
            let command = Command { work: Work::Script(&script), mounts, permissions, network, timeout };
            let spare = Some(context.sandbox.spare());
            let outcome = shell.run_with(spare, command, &context.cancel, &mut *context.on_output).await;
            let output = outcome.map_or_else(Output::from, |outcome| self.report(outcome, timeout));
            Ok(Output { touched: Touched::Anything, ..output })
        })
    }
}

/// The command, after a change to its `cwd`. That goes on the first line, so the shell's errors keep their line numbers.
async fn script(Arguments { command, cwd, .. }: Arguments, sandbox: &Arc<Sandbox>) -> Result<String> {
    if cwd.is_empty() {
        return Ok(command);
    }
    let sandbox = Arc::clone(sandbox);
    let finding = tokio::task::spawn_blocking(move || working_folder(&cwd, &sandbox));
    let folder =
        finding.await.map_err(|_| SandboxError::new(ToolErrorCode::IoError, "cwd could not be looked up"))??;
    Ok(format!("cd '{}' || exit; {command}", folder.replace('\'', r"'\''")))
}

/// The shell's path for the folder `cwd`.
fn working_folder(cwd: &str, sandbox: &Sandbox) -> Result<String> {
    let asked = sandbox.parse_path(cwd)?;
    let (path, kind) = sandbox.locate(&asked, LastLink::Follow)?;
    match (kind, path.below(&AgentPath::workspace())) {
        // A custom executor starts in the workspace, wherever it keeps that.
        (Some(EntryKind::Folder), Some(rest)) if sandbox.remote_shell().is_some() => Ok(format!("./{rest}")),
        (Some(EntryKind::Folder), _) => Ok(sandbox.shell_form(&path).to_string_lossy().into_owned()),
        (Some(_), _) => Err(SandboxError::invalid(format!("cwd must be a folder, and {asked} is not one"))),
        (None, _) => Err(sandbox.offer_look_alike(&asked, SandboxError::not_found(&asked))),
    }
}

/// Refuses a call that needed an approval and has none.
pub(super) fn shell_of(sandbox: &Sandbox) -> Result<&Shell> {
    sandbox.check_command_approval()?;
    let missing =
        || SandboxError::new(ToolErrorCode::ConfigurationError, "This server has no shell. Use the file tools.");
    sandbox.shell().ok_or_else(missing)
}

/// All that a command wrote, and then how it ended. `advice` follows a time-out.
pub(super) fn report(outcome: Outcome, timeout: Duration, advice: &str) -> Output {
    let (code, ending) = match outcome.end {
        End::Exited(code) => (None, format!("Exit code {code}")),
        End::Signalled(signal) => (None, format!("Killed by signal {signal}")),
        End::TimedOut => {
            (Some(ToolErrorCode::Timeout), format!("Timed out after {} s ({advice})", timeout.as_secs_f64()))
        }
        End::Cancelled => (Some(ToolErrorCode::Cancelled), "Cancelled while it ran".into()),
        End::OverLimit(limit) => (Some(ToolErrorCode::LimitExceeded), format!("Stopped at a limit: {limit}")),
    };
    let mut text = String::new();
    for stream in [outcome.output, outcome.errors, outcome.protection_notes] {
        text += &stream;
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
    }
    Output { error: code.map(Into::into), ..Output::text(format!("{text}[{ending}]")) }
}

impl Execute {
    /// Small models ask for absurd times, or for none at all with a zero. Neither is worth a failed call.
    fn timeout_for(&self, seconds: Option<f64>) -> Duration {
        match seconds.filter(|seconds| *seconds > 0.0) {
            Some(seconds) => Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX).min(self.max_timeout),
            None => self.timeout,
        }
    }

    fn report(&self, outcome: Outcome, timeout: Duration) -> Output {
        report(outcome, timeout, if timeout >= self.max_timeout { "the most allowed" } else { "timeout can be raised" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOOL: Execute =
        Execute { timeout: Duration::from_secs(120), max_timeout: Duration::from_secs(600), online: false };

    #[test]
    fn a_timeout_is_brought_into_range() {
        let asked = [None, Some(0.0), Some(1.5), Some(1e15), Some(1e300)];
        assert_eq!(asked.map(|seconds| TOOL.timeout_for(seconds).as_secs_f64()), [120.0, 120.0, 1.5, 600.0, 600.0]);
    }

    #[test]
    fn a_result_is_the_output_and_then_how_the_command_ended() {
        use ToolErrorCode::*;
        for (end, seconds, code, ending) in [
            (End::Exited(93), 1, None, "[Exit code 93]"),
            (End::Signalled(9), 1, None, "[Killed by signal 9]"),
            (End::TimedOut, 1, Some(Timeout), "[Timed out after 1 s (timeout can be raised)]"),
            (End::TimedOut, 600, Some(Timeout), "[Timed out after 600 s (the most allowed)]"),
            (End::Cancelled, 1, Some(Cancelled), "[Cancelled while it ran]"),
            (End::OverLimit("memory".into()), 1, Some(LimitExceeded), "[Stopped at a limit: memory]"),
        ] {
            let output = TOOL.report(Outcome::new(end, "so far".into(), String::new()), Duration::from_secs(seconds));
            assert_eq!(output, Output { error: code.map(Into::into), ..Output::text(format!("so far\n{ending}")) });
        }
    }
}
