//! Commands that go to an embedding program's executor, with the approvals and the bounds of local ones.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;
use std::ops::ControlFlow;
use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::output::Output;
use super::{End, Outcome};
use crate::agent::{BadSetting, Network, SandboxConfig, SkillPlace, SkillSource};
use crate::core::protocol::ToolErrorCode;
use crate::extension::{CommandRequest, DynExecutor, Scope, TextSink, bounded, caught};
use crate::sandbox::permissions::bad_rule;
use crate::sandbox::{AgentPath, EntryKind, Permissions, Result, Sandbox, SandboxError};

const SKILLS: &str = "/holdfast/skills";
const MAX_SKILL_FILES: usize = 10_000;
const MAX_SKILL_BYTES: u64 = 64 << 20;

/// The executor, for one agent in one execution.
pub struct RemoteShell {
    executor: Arc<dyn DynExecutor>,
    scope: Scope,
    /// The folders that hold skills.
    sources: Vec<AgentPath>,
    /// What the executor has of each file. An agent may change a skill between two commands.
    uploaded: Mutex<HashMap<AgentPath, Stamp>>,
}

#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    digest: blake3::Hash,
    executable: bool,
}

struct SkillFile {
    path: AgentPath,
    content: Vec<u8>,
    stamp: Stamp,
}

impl RemoteShell {
    pub(crate) fn new(executor: Arc<dyn DynExecutor>, scope: Scope, skills: &[SkillSource]) -> Self {
        let seen = skills.iter().filter_map(|source| match &source.place {
            SkillPlace::Seen(path) => Some(path.as_str()),
            SkillPlace::Host { .. } => None,
        });
        let sources = seen.chain([SKILLS]).filter_map(|path| AgentPath::parse(path).ok()).collect();
        Self { executor, scope, sources, uploaded: Mutex::default() }
    }

    /// Refuses settings that would keep commands from a file or a host, which nothing here can do.
    pub fn check(permissions: &Permissions, network: &Network, workspace_is_writable: bool) -> Result<(), BadSetting> {
        if !network.is_empty() {
            let message = "a custom executor's commands cannot be held to a list of hosts; remove the key, and limit \
                           the network where they run";
            return Err(BadSetting::new("sandbox.network", message));
        }
        if let Some(clause) = permissions.shell_clauses().find(|clause| clause.denies()) {
            let message = "a custom executor's commands cannot be held to this rule; add `shell: false` to bind the \
                           file tools alone, or set `sandbox.shell: false`";
            return Err(bad_rule(clause.rule, message));
        }
        let message = "a custom executor's commands cannot be kept from writing; set `sandbox.shell: false`";
        if workspace_is_writable { Ok(()) } else { Err(BadSetting::new("workspace.writable", message)) }
    }

    pub fn prompt(config: &SandboxConfig) -> String {
        format!(
            "Each command starts a new shell in /workspace, with no terminal and no input. Of your files, commands see \
             only /workspace and the skills: not /tmp, nor any other mount.\n{}",
            super::time_limits(config)
        )
    }

    pub async fn run(
        &self,
        script: &str,
        timeout: Duration,
        sandbox: &Arc<Sandbox>,
        cancel: &CancellationToken,
        on_output: &mut (dyn FnMut(&str) + Send),
    ) -> Result<Outcome> {
        sandbox.check_command_approval()?;
        super::check(script)?;
        let request = CommandRequest { scope: self.scope.clone(), command: script.into(), timeout };
        let mut output = Output::unmarked();
        let mut live = |text: String| on_output(&text);
        let running = async {
            self.upload_skills(sandbox.clone()).await?;
            let mut push = |text: &str| output.push(text.as_bytes(), &mut live);
            let mut sink = TextSink(&mut push);
            let command = caught(async { self.executor.execute(&request, &mut sink).await });
            match tokio::time::timeout(timeout, command).await {
                Ok(Ok(ended)) => Ok(End::Exited(ended.exit_code)),
                Ok(Err(why)) => Err(SandboxError::new(
                    ToolErrorCode::OutcomeUnknown,
                    format!("The executor failed: {why}. The command may have run in part; check before going on."),
                )),
                Err(_) => Ok(End::TimedOut),
            }
        };
        let end = cancel.run_until_cancelled(running).await.unwrap_or(Ok(End::Cancelled))?;
        Ok(Outcome::new(end, output.finish(&mut live), String::new()))
    }

    async fn upload_skills(&self, sandbox: Arc<Sandbox>) -> Result<()> {
        let failed =
            |why: String| SandboxError::new(ToolErrorCode::IoError, format!("The command did not run: {why}."));
        let mut uploaded = self.uploaded.lock().await;
        let sources = self.sources.clone();
        let files = tokio::task::spawn_blocking(move || read_skills(&sandbox, &sources)).await;
        for SkillFile { path, content, stamp } in files.map_err(|_| failed("the skills cannot be read".into()))?? {
            if uploaded.remove(&path) != Some(stamp) {
                let upload =
                    async { self.executor.upload(&self.scope, path.as_str(), content, stamp.executable).await };
                bounded(upload).await.map_err(|why| failed(format!("the executor could not take {path}: {why}")))?;
            }
            uploaded.insert(path, stamp);
        }
        Ok(())
    }
}

/// Blocking. Those files that the agent can read, and the backend does not hold. A link to one is a copy of it.
fn read_skills(sandbox: &Sandbox, sources: &[AgentPath]) -> Result<Vec<SkillFile>> {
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
            paths.extend(matches!(visit.kind, EntryKind::File | EntryKind::Link).then(|| visit.path.clone()));
            if paths.len() > MAX_SKILL_FILES { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        });
        match walked {
            Err(error) if !is_out_of_reach(&error) => return Err(error),
            _ if paths.len() > MAX_SKILL_FILES => return Err(too_large()),
            _ => {}
        }
    }
    let mut files = Vec::new();
    let mut room = MAX_SKILL_BYTES;
    for path in paths {
        let file = match sandbox.open_file(&path) {
            Err(error) if is_out_of_reach(&error) => continue,
            opened => opened?.0,
        };
        let mut content = Vec::new();
        let failed = |error| SandboxError::io(&path, error);
        let executable = file.metadata().map_err(failed)?.permissions().mode() & 0o100 != 0;
        file.take(room + 1).read_to_end(&mut content).map_err(failed)?;
        room = room.checked_sub(content.len() as u64).ok_or_else(too_large)?;
        files.push(SkillFile { path, stamp: Stamp { digest: blake3::hash(&content), executable }, content });
    }
    Ok(files)
}
