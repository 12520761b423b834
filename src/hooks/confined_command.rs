//! Runs a hook's command where the agent cannot sway it.
//!
//! Each run has a new sandbox, with no network and with an empty home. The agent's mounts are there, but read-only, and
//! nothing is looked up in them: the working directory is the copy of the hook's own files, and the shell's `PATH` has
//! no folder that the agent can write.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use serde_json::Value;
use tempfile::TempDir;

use super::answer::parse_answer;
use super::context::HookContext;
use super::failure::HookFailure;
use super::own_files::CopiedCommand;
use crate::agent::NetworkAllowList;
use crate::sandbox::shell::{ProgramInvocation, ScriptOrProgram, Shell, ShellCommand};
use crate::sandbox::{AgentPath, Mount, Mounts, Sandbox};
use crate::task::run_blocking;

const HOME_FOLDER: &str = "home";
const TMP_FOLDER: &str = "tmp";

/// The command of any hook but a `before_stop` hook.
pub(super) struct ConfinedCommand {
    pub copy: CopiedCommand,
    pub shell: Arc<Shell>,
}

impl ConfinedCommand {
    /// Returns the JSON that the command printed.
    pub async fn run(&self, event: &Value, timeout: Duration, context: &HookContext) -> Result<Value, HookFailure> {
        let parent = context.scratch_folder.clone();
        let scratch = run_blocking(move || create_scratch(&parent))
            .await
            .map_err(|error| HookFailure::new(format!("could not run, because its home could not be made: {error}")))?;
        let answer = self.run_in(scratch.path(), event, timeout, context).await;
        run_blocking(move || drop(scratch)).await;
        answer
    }

    async fn run_in(
        &self,
        scratch: &Path,
        event: &Value,
        timeout: Duration,
        context: &HookContext,
    ) -> Result<Value, HookFailure> {
        let files = self.copy.mount()?;
        let files_path = files.at.clone();
        let home_path = AgentPath::parse(&format!("{}/{HOME_FOLDER}", Mount::HOOK_PATH))?;
        let writable =
            |at, name| Mount { writable: true, thread_owned: true, ..Mount::read_only(at, scratch.join(name)) };
        let own_mounts = [files, writable(home_path.clone(), HOME_FOLDER), writable(AgentPath::tmp(), TMP_FOLDER)];
        let agents_mounts = context.sandbox.mounts().iter().filter(|mount| mount.at.below(&AgentPath::tmp()).is_none());
        let agents_mounts = agents_mounts.map(|mount| Mount { writable: false, protection: None, ..mount.clone() });
        let sandbox = Sandbox::new(Mounts::new(agents_mounts.chain(own_mounts).collect()), Some(self.shell.clone()));

        let working_folder = sandbox.to_shell_path(&files_path);
        let home = sandbox.to_shell_path(&home_path);
        let program = ProgramInvocation {
            argv: self.copy.words(&working_folder).map(Into::into).collect(),
            input: format!("{event}\n").into_bytes(),
            env: ["HOME", "TMPDIR"].map(|name| (name.into(), home.clone().into())).into(),
            working_folder: Some(working_folder),
            ..ProgramInvocation::default()
        };
        let command = ShellCommand {
            work: ScriptOrProgram::Program(&program),
            mounts: sandbox.mounts(),
            // What the hook says may reach the model, so it is kept from the same files.
            permissions: context.sandbox.permissions(),
            network: NetworkAllowList::NONE,
            timeout,
        };
        let outcome = self.shell.run(command, &context.cancel, &mut |_| {}).await?;
        match HookFailure::of_command(outcome.end, timeout) {
            None => parse_answer(outcome.output.as_bytes()),
            Some(failure) => Err(failure.with_detail(&sandbox.hide_host_paths(&(outcome.output + &outcome.errors)))),
        }
    }
}

/// Creates the folders that one run may write. This function blocks.
fn create_scratch(parent: &Path) -> io::Result<TempDir> {
    let scratch = TempDir::with_prefix_in("hook-", parent.canonicalize()?)?;
    for name in [HOME_FOLDER, TMP_FOLDER] {
        fs::create_dir(scratch.path().join(name))?;
    }
    Ok(scratch)
}
