//! Runs the command of a `before_stop` hook, which is a check such as `make test`.
//!
//! A check builds and runs the agent's work, so it runs as `execute` does: in the workspace, with the agent's home,
//! toolchains, network and permissions, and beside its background processes.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::context::HookContext;
use super::failure::HookFailure;
use super::own_files::CopiedCommand;
use crate::sandbox::shell::{ScriptOrProgram, Shell, ShellCommand};
use crate::sandbox::{Mounts, Sandbox};

/// The command of a `before_stop` hook.
pub(super) struct CheckCommand {
    pub copy: CopiedCommand,
    /// `None` if the agent's commands go to a custom executor.
    pub shell: Option<Arc<Shell>>,
}

impl CheckCommand {
    /// Returns the check's answer, which is `null` unless it printed one. No process of the check is left by then.
    pub async fn run(&self, event: &Value, timeout: Duration, context: &HookContext) -> Result<Value, HookFailure> {
        let files = self.copy.mount()?;
        let files_path = files.at.clone();
        // With the same mounts as the agent's commands, the check enters their warm sandbox.
        let own_mount = (!self.copy.command.files.is_empty()).then_some(files);
        let mounts = Mounts::new(context.sandbox.mounts().iter().cloned().chain(own_mount).collect());
        let sandbox = Sandbox::new(mounts, self.shell.clone());

        let words: Vec<_> = self.copy.words(&sandbox.to_shell_path(&files_path)).collect();
        // The reader refuses a word with a NUL, and JSON escapes it.
        let command_line = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
        let event = event.to_string();
        let script = format!("printf '%s\\n' {} | {command_line}", shlex::try_quote(&event).unwrap_or_default());
        let outcome = match (&self.shell, context.sandbox.remote_shell()) {
            (Some(shell), _) => {
                let command = ShellCommand {
                    work: ScriptOrProgram::Script(&script),
                    mounts: sandbox.mounts(),
                    permissions: context.sandbox.permissions(),
                    network: &shell.config().network,
                    timeout,
                };
                shell.run(command, &context.cancel, &mut |_| {}).await?
            }
            (None, Some(remote)) => {
                remote.run(&script, timeout, &context.sandbox.approved(), &context.cancel, &mut |_| {}).await?
            }
            (None, None) => return Err(HookFailure::new("could not run, because the agent has no shell")),
        };
        let Some(failure) = HookFailure::of_command(outcome.end, timeout) else {
            return Ok(find_answer(&outcome.output));
        };
        let printed = sandbox.hide_host_paths(&(outcome.output + &outcome.errors));
        if printed.trim().is_empty() {
            // The command is then the model's only clue.
            return Err(failure.with_detail(&format!("`{}` printed nothing.", sandbox.hide_host_paths(&command_line))));
        }
        Err(failure.with_detail(&printed))
    }
}

/// Finds an answer in the output of a check that succeeded. Most checks print no JSON, or print it among other lines.
fn find_answer(output: &str) -> Value {
    let is_answer = |value: &Value| {
        let is_answer_key = |key: &String| key == "decision" || key == "reason";
        value.as_object().is_some_and(|fields| fields.contains_key("decision") && fields.keys().all(is_answer_key))
    };
    let candidates = std::iter::once(output).chain(output.lines().rev());
    let objects =
        candidates.map(|text| text.trim_start_matches('\u{feff}').trim()).filter(|text| text.starts_with('{'));
    objects.filter_map(|text| serde_json::from_str(text).ok()).find(is_answer).unwrap_or_default()
}
