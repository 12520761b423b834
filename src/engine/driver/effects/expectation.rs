//! Checks the `expect` of a script or of a test against the thread's files, before a model is asked.

use std::io::Read;
use std::sync::Arc;

use super::environment::AgentEnvironment;
use super::runner::{ActingAgent, EffectRunner};
use crate::agent::NetworkAllowList;
use crate::core::journal::JournalFact;
use crate::core::machine::AgentFrame;
use crate::core::protocol::{ExecutionError, ToolErrorCode};
use crate::engine::driver::effect_output::EffectOutput;
use crate::expectation::{ExpectationCheck, excerpt};
use crate::sandbox::shell::{CommandEnd, ScriptOrProgram, ShellCommand};
use crate::sandbox::{AgentPath, DirEntryKind, FinalSymlinkPolicy, Mount, Mounts, Sandbox, SandboxError};
use crate::task::run_blocking;
use crate::tools::TouchedFiles;

/// The largest file that `expect` reads.
const MAX_FILE_BYTES: u64 = 64 << 20;

impl EffectRunner {
    /// Returns an output that has entries if the model must not be asked. `task_call` is the call that began a subagent.
    pub(super) async fn check_expectations(
        &self,
        acting: &ActingAgent,
        frame: &AgentFrame,
        task_call: Option<&str>,
    ) -> Result<EffectOutput, ExecutionError> {
        let environment = self.environment(&acting.path, acting.fork).await?;
        let replay = environment.agent.definition.code.replay.as_ref();
        if let Some((replay, task_call)) = replay.zip(task_call) {
            replay.note_subagent(acting.frame, task_call);
        }
        let mut message = None;
        let mut has_run_command = false;
        if let Some(replay) = replay
            && let Some(check) = replay.final_check()
        {
            replay.report_final_check(self.failures_of(&check, &environment).await);
            message = Some("the test is over".to_owned());
        } else {
            let mut failures = Vec::new();
            for check in environment.agent.model.script_checks(&frame.history.turns) {
                has_run_command |= check.expect.command.is_some();
                failures.extend(self.failures_of(&check, &environment).await);
            }
            if !failures.is_empty() && !self.cancel.is_cancelled() {
                message = Some(format!("the script's `expect` is not met:\n{}", failures.join("\n")));
            }
        }
        let failed = message.map(|message| JournalFact::ModelFailed {
            call: None,
            message,
            retryable: false,
            retry: None,
            window: None,
            refused: false,
        });
        let touched = Vec::from_iter(has_run_command.then_some(TouchedFiles::Anything));
        Ok(EffectOutput { touched, ..self.output_of(acting.frame, failed) })
    }

    async fn failures_of(&self, check: &ExpectationCheck, environment: &Arc<AgentEnvironment>) -> Vec<String> {
        let mut failures = check.failures_of_output_and_calls();
        for (path, expected) in &check.expect.files {
            let sandbox = environment.sandbox.clone();
            let asked = path.clone();
            match run_blocking(move || read_text(&asked, &sandbox)).await {
                Ok(found) => failures.extend(expected.failures(path, found.as_deref())),
                Err(error) => failures.push(format!("expect.files: {path}: {}", error.message)),
            }
        }
        if let Some(command) = &check.expect.command
            && let Err(why) = self.run_expected_command(command, environment).await
        {
            failures.push(format!("expect.command: `{}` {why}", command.trim()));
        }
        failures
    }

    /// Nobody has approved the command, so it has no network, and writes to no host folder but a test's private copy.
    async fn run_expected_command(&self, script: &str, environment: &AgentEnvironment) -> Result<(), String> {
        let AgentEnvironment { sandbox, agent, .. } = environment;
        let shell = sandbox.shell().ok_or("cannot run, because the agent has no shell")?;
        let is_test = agent.definition.code.replay.is_some();
        let restrict = |mount: &Mount| {
            if mount.thread_owned || is_test {
                return mount.clone();
            }
            Mount { writable: false, protection: None, ..mount.clone() }
        };
        let command = ShellCommand {
            work: ScriptOrProgram::Script(script),
            mounts: &Mounts::new(sandbox.mounts().iter().map(restrict).collect()),
            permissions: sandbox.permissions(),
            network: NetworkAllowList::NONE,
            timeout: agent.definition.sandbox.max_timeout,
        };
        let outcome = shell.run(command, &self.cancel, &mut |_| {}).await;
        let outcome = outcome.map_err(|error| format!("cannot run: {}", error.message))?;
        let ending = match outcome.end {
            CommandEnd::Exited(0) => return Ok(()),
            CommandEnd::Exited(code) => format!("exited with {code}"),
            CommandEnd::TimedOut => "timed out".into(),
            _ => "was stopped".into(),
        };
        Err(format!("{ending}.\n{}", excerpt(&outcome.output)).trim_end().into())
    }
}

/// Returns `None` if nothing is at the path. A folder reads as an empty text. This function blocks.
fn read_text(path: &str, sandbox: &Sandbox) -> Result<Option<String>, SandboxError> {
    let path = AgentPath::parse(path)?;
    match sandbox.locate(&path, FinalSymlinkPolicy::Follow) {
        Ok((_, None)) => return Ok(None),
        Ok((_, Some(DirEntryKind::Folder))) => return Ok(Some(String::new())),
        Err(error) if error.code == ToolErrorCode::NotFound => return Ok(None),
        found => found?,
    };
    let (mut file, size) = sandbox.open_file(&path)?;
    if size > MAX_FILE_BYTES {
        return Err(SandboxError::invalid(format!("it is larger than {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes).map_err(|error| SandboxError::new(ToolErrorCode::IoError, error.to_string()))?;
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}
