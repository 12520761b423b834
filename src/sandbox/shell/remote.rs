//! Defines the shell that sends commands to an embedding program's executor, and the settings that it cannot enforce.
//! `remote_execution` runs the commands.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::Mutex;

use super::command::time_limits;
use crate::agent::{BadSetting, NetworkAllowList, SandboxConfig, SkillSource, SkillSourceLocation};
use crate::extension::{DynExecutor, Scope};
use crate::sandbox::error::Result;
use crate::sandbox::permissions::bad_rule;
use crate::sandbox::{AgentPath, Permissions};

const SKILLS: &str = "/holdfast/skills";
/// Runs the commands of one agent in one execution on a custom executor.
pub struct RemoteShell {
    pub(super) executor: Arc<dyn DynExecutor>,
    pub(super) scope: Scope,
    /// The folders that hold skills.
    pub(super) sources: Vec<AgentPath>,
    /// The version of each skill file that the executor has. An agent may change a skill between two commands.
    pub(super) uploaded: Mutex<HashMap<AgentPath, SkillFileVersion>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct SkillFileVersion {
    pub digest: blake3::Hash,
    pub executable: bool,
}

impl RemoteShell {
    pub(crate) fn new(executor: Arc<dyn DynExecutor>, scope: Scope, skills: &[SkillSource]) -> Self {
        let seen = skills.iter().filter_map(|source| match &source.location {
            SkillSourceLocation::AgentPath(path) => Some(path.as_str()),
            SkillSourceLocation::Host { .. } | SkillSourceLocation::Uploaded(_) => None,
        });
        let sources = seen.chain([SKILLS]).filter_map(|path| AgentPath::parse(path).ok()).collect();
        Self { executor, scope, sources, uploaded: Mutex::default() }
    }

    /// Refuses settings that would keep commands from a file or a host, because nothing can enforce them on a custom
    /// executor.
    pub fn check(
        permissions: &Permissions,
        network: &NetworkAllowList,
        workspace_is_writable: bool,
    ) -> Result<(), BadSetting> {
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

    /// Describes the shell to the model.
    pub fn prompt(config: &SandboxConfig) -> String {
        format!(
            "Each command starts a new shell in /workspace, with no terminal and no input. Of your files, commands see \
             only /workspace and the skills: not /tmp, nor any other mount.\n{}",
            time_limits(config)
        )
    }
}
