//! Runs the command of a `before_stop` hook, which is a check such as `make test`.
//!
//! A check builds and runs the agent's work, so it runs as `execute` does: in the workspace, with the agent's home,
//! toolchains, network and permissions, and beside its background processes. Nobody can be asked about a check, so under
//! `review: effects` its network is closed and its store mounts are read-only.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};

use super::context::HookContext;
use super::failure::HookFailure;
use super::own_files::CopiedCommand;
use crate::agent::{AgentDefinition, ReviewMode};
use crate::sandbox::shell::{ConnectionGate, NetworkAccess, ScriptOrProgram, Shell, ShellCommand};
use crate::sandbox::{Mounts, Sandbox};

const CLOSED_NETWORK_ADVICE: &str = "A check cannot ask for one. Fetch what it needs with a command of your own";

/// The command of a `before_stop` hook.
pub(super) struct CheckCommand {
    pub copy: CopiedCommand,
    /// `None` if the agent's commands go to a custom executor.
    pub shell: Option<Arc<Shell>>,
    access: NetworkAccess,
    /// The mount points of the mounts that the agent can write and the check cannot.
    read_only_mounts: Vec<String>,
}

impl CheckCommand {
    pub fn new(copy: CopiedCommand, shell: Option<Arc<Shell>>, agent: &AgentDefinition) -> Self {
        let access = match agent.review {
            ReviewMode::Calls => NetworkAccess::Shared,
            ReviewMode::Effects if agent.auto_approve => NetworkAccess::Private,
            ReviewMode::Effects => NetworkAccess::refusing(CLOSED_NETWORK_ADVICE),
        };
        Self { copy, shell, access, read_only_mounts: agent.guarded_store_mounts() }
    }

    /// Returns the check's answer, which is `null` unless it printed one. No process of the check is left by then.
    pub async fn run(&self, event: &Value, timeout: Duration, context: &HookContext) -> Result<Value, HookFailure> {
        let files = self.copy.mount()?;
        let files_path = files.at.clone();
        // With the same mounts as the agent's commands, the check enters their warm sandbox.
        let own_mount = (!self.copy.command.files.is_empty()).then_some(files);
        let mounts = Mounts::new(context.sandbox.mounts().iter().cloned().chain(own_mount).collect());
        let sandbox = Sandbox::new(mounts.with_read_only(&self.read_only_mounts), self.shell.clone());

        let words: Vec<_> = self.copy.words(&sandbox.to_shell_path(&files_path)).collect();
        // The reader refuses a word with a NUL, and JSON escapes it.
        let command_line = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
        let event = event.to_string();
        let script = format!("printf '%s\\n' {} | {command_line}", shlex::try_quote(&event).unwrap_or_default());
        let outcome = match (&self.shell, context.sandbox.remote_shell()) {
            (Some(shell), _) => {
                // Where the agent has a shell, the check has the same one. The sandbox's copy has the user's secrets.
                let shell = context.sandbox.shell().unwrap_or(&**shell);
                let command = ShellCommand {
                    work: ScriptOrProgram::Script(&script),
                    mounts: sandbox.mounts(),
                    permissions: context.sandbox.permissions(),
                    network: &shell.config().network,
                    timeout,
                };
                let gate = ConnectionGate::with_access(self.access.clone());
                shell.run_gated(command, gate, &context.cancel, &mut |_| {}).await?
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
///
/// An object with a decision that ends the output is the answer, even if it is unreadable. An earlier line counts only if
/// it has the keys of an answer and no others, since it may be from the log of a program under test.
fn find_answer(output: &str) -> Value {
    let output = output.trim_start_matches('\u{feff}').trim();
    let parse = |text: &str| serde_json::from_str::<Map<String, Value>>(text).ok();
    // An object that is spread over several lines has only its own braces at the margin.
    let last_block = output.rfind("\n{").map(|start| &output[start..]);
    let endings = [Some(output), last_block, output.lines().next_back()];
    let mut final_objects = endings.into_iter().flatten().filter_map(parse);
    let final_answer = final_objects.find(|fields| fields.keys().any(|key| key.eq_ignore_ascii_case("decision")));

    let is_plain_answer = |fields: &Map<String, Value>| {
        fields.contains_key("decision") && fields.keys().all(|key| key == "decision" || key == "reason")
    };
    let lines = output.lines().rev().map(|line| line.trim_start_matches('\u{feff}').trim());
    let mut line_objects = lines.filter(|line| line.starts_with('{')).filter_map(parse);
    final_answer.or_else(|| line_objects.find(is_plain_answer)).map_or(Value::Null, Value::Object)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_decision_that_ends_the_output_is_never_ignored() {
        for answer in [json!({"decision": "deny", "output": "Done."}), json!({"Decision": "deny"})] {
            for output in [format!("{answer}"), format!("log\n{answer}\n"), format!("log\n{answer:#}\n")] {
                assert_eq!(find_answer(&output), answer, "{output}");
            }
        }
    }

    #[test]
    fn an_earlier_line_counts_only_if_it_is_a_plain_answer() {
        let answer = json!({"decision": "deny"});
        assert_eq!(find_answer(&format!("{answer}\nok")), answer);
        let log_line = json!({"decision": "deny", "user": "ann"});
        assert_eq!(find_answer(&format!("{log_line}\nok")), Value::Null);
    }
}
