//! Runs a command on an embedding program's executor, with the same approvals and limits as a local command.

use std::collections::BTreeSet;
use std::io::Read;
use std::ops::ControlFlow;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::command::{CommandEnd, CommandOutcome, check_script};
use super::output::OutputCollector;
use super::remote::{RemoteShell, SkillFileVersion};
use crate::core::protocol::ToolErrorCode;
use crate::extension::{CommandRequest, TextSink, catch_failure, catch_failure_with_timeout};
use crate::sandbox::error::Result;
use crate::sandbox::{AgentPath, DirEntryKind, Sandbox, SandboxError};

const MAX_SKILL_FILES: usize = 10_000;
const MAX_SKILL_BYTES: u64 = 64 << 20;

struct SkillUpload {
    path: AgentPath,
    content: Vec<u8>,
    version: SkillFileVersion,
}

impl RemoteShell {
    /// Uploads any skill files that have changed, and then runs `script` on the executor.
    pub async fn run(
        &self,
        script: &str,
        timeout: Duration,
        sandbox: &Arc<Sandbox>,
        cancel: &CancellationToken,
        on_output: &mut (dyn FnMut(&str) + Send),
    ) -> Result<CommandOutcome> {
        sandbox.check_command_approval()?;
        check_script(script)?;
        let request = CommandRequest { scope: self.scope.clone(), command: script.into(), timeout };
        let mut output = OutputCollector::unmarked();
        let mut live = |text: String| on_output(&text);
        let running = async {
            self.upload_skills(sandbox.clone()).await?;
            let mut push = |text: &str| output.push(text.as_bytes(), &mut live);
            let mut sink = TextSink(&mut push);
            let command = catch_failure(async { self.executor.execute(&request, &mut sink).await });
            match tokio::time::timeout(timeout, command).await {
                Ok(Ok(ended)) => Ok(CommandEnd::Exited(ended.exit_code)),
                Ok(Err(why)) => Err(SandboxError::new(
                    ToolErrorCode::OutcomeUnknown,
                    format!("The executor failed: {why}. The command may have run in part; check before going on."),
                )),
                Err(_) => Ok(CommandEnd::TimedOut),
            }
        };
        let end = cancel.run_until_cancelled(running).await.unwrap_or(Ok(CommandEnd::Cancelled))?;
        Ok(CommandOutcome::new(end, output.finish(&mut live), String::new()))
    }

    async fn upload_skills(&self, sandbox: Arc<Sandbox>) -> Result<()> {
        let failed =
            |why: String| SandboxError::new(ToolErrorCode::IoError, format!("The command did not run: {why}."));
        let mut uploaded = self.uploaded.lock().await;
        let sources = self.sources.clone();
        let files = tokio::task::spawn_blocking(move || read_skills(&sandbox, &sources)).await;
        for SkillUpload { path, content, version } in
            files.map_err(|_| failed("the skills cannot be read".into()))??
        {
            if uploaded.remove(&path) != Some(version) {
                let upload =
                    async { self.executor.upload(&self.scope, path.as_str(), content, version.executable).await };
                catch_failure_with_timeout(upload)
                    .await
                    .map_err(|why| failed(format!("the executor could not take {path}: {why}")))?;
            }
            uploaded.insert(path, version);
        }
        Ok(())
    }
}

/// Reads the skill files that the agent can read and that the workspace backend does not hold. A link to a file is read
/// as a copy of that file. This blocks.
fn read_skills(sandbox: &Sandbox, sources: &[AgentPath]) -> Result<Vec<SkillUpload>> {
    let too_large = || {
        let limit = format!("{MAX_SKILL_FILES} files or {} MiB", MAX_SKILL_BYTES >> 20);
        let message =
            format!("The command did not run: the skills are over {limit}, too much to copy to the executor.");
        SandboxError::new(ToolErrorCode::LimitExceeded, message)
    };
    let is_out_of_reach = |error: &SandboxError| error.code != ToolErrorCode::IoError;
    let is_backed =
        |path: &AgentPath| sandbox.mounts().find(path).is_some_and(|(mount, _)| mount.at == AgentPath::workspace());
    let mut paths = BTreeSet::new();
    for source in sources.iter().filter(|source| !is_backed(source)) {
        let walked = sandbox.walk(source, |visit| {
            if matches!(visit.kind, DirEntryKind::File | DirEntryKind::Link) {
                paths.insert(visit.path.clone());
            }
            if paths.len() > MAX_SKILL_FILES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        match walked {
            Err(error) if !is_out_of_reach(&error) => return Err(error),
            _ if paths.len() > MAX_SKILL_FILES => return Err(too_large()),
            _ => {}
        }
    }
    let mut files = Vec::new();
    let mut remaining_bytes = MAX_SKILL_BYTES;
    for path in paths {
        let file = match sandbox.open_file(&path) {
            Err(error) if is_out_of_reach(&error) => continue,
            opened => opened?.0,
        };
        let mut content = Vec::new();
        let failed = |error| SandboxError::io(&path, error);
        let executable = file.metadata().map_err(failed)?.permissions().mode() & 0o100 != 0;
        file.take(remaining_bytes + 1).read_to_end(&mut content).map_err(failed)?;
        remaining_bytes = remaining_bytes.checked_sub(content.len() as u64).ok_or_else(too_large)?;
        files.push(SkillUpload {
            path,
            version: SkillFileVersion { digest: blake3::hash(&content), executable },
            content,
        });
    }
    Ok(files)
}
