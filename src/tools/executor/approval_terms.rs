//! Works out on which terms a standing approval may cover a call. Where that is in doubt, the call has no terms.

use std::sync::Arc;

use serde_json::{Value, json};

use super::ToolExecutor;
use super::review::hits_interrupt_rule;
use crate::core::journal::ApprovalTerms;
use crate::core::protocol::ToolArgs;
use crate::sandbox::{AgentPath, DirEntryKind, FinalSymlinkPolicy, Sandbox};
use crate::task::run_blocking;
use crate::tools::file_access::DeclaredFileAccess;

const DIGEST_CHARS: usize = 32;

impl ToolExecutor {
    /// Returns the terms of a call with these converted arguments, given the files as they are now. `agent` leads to the
    /// subagent that has the tool, and an approval holds only while `surroundings` stay the same.
    pub async fn approval_terms(
        &self,
        name: &str,
        args: &ToolArgs,
        sandbox: &Arc<Sandbox>,
        agent: Vec<String>,
        surroundings: Value,
    ) -> Option<ApprovalTerms> {
        let tool = self.registry.get(name)?;
        let valid_args = tool.validate_arguments(args, sandbox).ok()?;
        let acts_as_command = tool.handler.acts_as_command(&valid_args);
        if tool.attributes.is_question
            || self.registry.asks_every_time(tool, acts_as_command)
            || self.reviewers_of_call(tool, &valid_args).ok()?.is_some()
        {
            return None;
        }
        let mut guarded_path = None;
        if hits_interrupt_rule(&tool.handler, valid_args, sandbox).await {
            let access = tool.handler.file_access(args, sandbox);
            let sandbox = sandbox.approved();
            guarded_path = Some(run_blocking(move || only_file(&access, &sandbox)).await?.to_string());
        }
        let definition = json!([surroundings, tool.digest(), acts_as_command]).to_string();
        let digest = blake3::hash(definition.as_bytes()).to_hex()[..DIGEST_CHARS].into();
        Some(ApprovalTerms { digest, agent, guarded_path })
    }
}

/// Returns the one file that a call works on. A command, a search or the deletion of a folder has none, because the same
/// call may reach other guarded paths the next time. This blocks.
fn only_file(access: &DeclaredFileAccess, sandbox: &Sandbox) -> Option<AgentPath> {
    let (path, last_link) = match access {
        DeclaredFileAccess::Shows(path) => (path, FinalSymlinkPolicy::Follow),
        _ => access.changed_path()?,
    };
    let (resolved, kind) = resolve(path, last_link, sandbox)?;
    (kind != Some(DirEntryKind::Folder)).then_some(resolved)
}

/// Follows the links in a path, whose last folders may not exist yet.
fn resolve(
    path: &AgentPath,
    last_link: FinalSymlinkPolicy,
    sandbox: &Sandbox,
) -> Option<(AgentPath, Option<DirEntryKind>)> {
    if let Ok(found) = sandbox.locate(path, last_link) {
        return Some(found);
    }
    let is_broken_link = sandbox.locate(path, FinalSymlinkPolicy::Keep).is_ok();
    let (parent, name) = path.as_str().rsplit_once('/').filter(|(parent, _)| !parent.is_empty() && !is_broken_link)?;
    let (parent, _) = resolve(&AgentPath::parse(parent).ok()?, FinalSymlinkPolicy::Follow, sandbox)?;
    Some((parent.join(name).ok()?, None))
}
