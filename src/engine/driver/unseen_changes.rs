//! Keeps a file tool from overwriting a change in a store mount that the agent has never seen.

use std::sync::Arc;

use crate::core::protocol::ToolErrorCode;
use crate::sandbox::{AgentPath, FinalSymlinkPolicy, Sandbox, SandboxError};
use crate::tools::DeclaredFileAccess;

/// The files in store mounts that someone else has changed since the agent last saw them.
pub(super) struct UnseenStoreChanges(pub Vec<AgentPath>);

impl UnseenStoreChanges {
    /// Refuses a call that would replace or delete one of these files. Otherwise returns the file that the call shows
    /// to the model, if there is such a file. This function blocks.
    pub fn check(
        &self,
        access: &DeclaredFileAccess,
        sandbox: &Arc<Sandbox>,
    ) -> Result<Option<AgentPath>, SandboxError> {
        let resolve = |path: &AgentPath, last_link| Some(sandbox.approved().locate(path, last_link).ok()?.0);
        let replaced = match access {
            DeclaredFileAccess::Shows(path) => return Ok(resolve(path, FinalSymlinkPolicy::Follow)),
            DeclaredFileAccess::Replaces(path) => resolve(path, FinalSymlinkPolicy::Follow),
            DeclaredFileAccess::Deletes(path) => resolve(path, FinalSymlinkPolicy::Keep),
            DeclaredFileAccess::Edits(_) | DeclaredFileAccess::NoChange | DeclaredFileAccess::MayChangeAnything => None,
        };
        match replaced.and_then(|replaced| self.0.iter().find(|path| path.below(&replaced).is_some())) {
            None => Ok(None),
            Some(path) => Err(SandboxError::new(
                ToolErrorCode::Conflict,
                format!("Someone else has changed {path}, so it was left alone. Read it with read_file first."),
            )),
        }
    }
}
