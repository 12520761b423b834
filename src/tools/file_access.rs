//! What a tool declares about a call's use of files before the call runs, so that no caller knows tools by name.

use serde_json::Value;

use crate::core::protocol::ToolArgs;
use crate::sandbox::{AgentPath, FinalSymlinkPolicy, Sandbox};

/// What a call will do to the agent's files, judged from its arguments alone.
///
/// Each path is the one that the call names, so its links are not yet resolved.
#[derive(Clone, Debug, PartialEq)]
pub enum DeclaredFileAccess {
    /// The call changes no file. It may still list or search files.
    NoChange,
    /// The call shows this file's content to the model, and changes nothing.
    Shows(AgentPath),
    /// The call creates this file, or replaces all of its content.
    Replaces(AgentPath),
    /// The call changes a part of this file, and keeps the rest as it finds it.
    Edits(AgentPath),
    /// The call removes this file, link or folder.
    Deletes(AgentPath),
    /// The call may change any file, as a command may.
    MayChangeAnything,
}

impl DeclaredFileAccess {
    /// Applies `variant` to the call's `file_path`. A call without a valid path is refused, so it changes nothing.
    pub(super) fn of_file_path(variant: fn(AgentPath) -> Self, args: &ToolArgs, sandbox: &Sandbox) -> Self {
        let path = args.get("file_path").and_then(Value::as_str).and_then(|path| sandbox.parse_path(path).ok());
        path.map_or(Self::NoChange, variant)
    }

    /// Returns the single path that the call changes, and how to resolve that path if it names a link.
    pub fn changed_path(&self) -> Option<(&AgentPath, FinalSymlinkPolicy)> {
        match self {
            Self::Replaces(path) | Self::Edits(path) => Some((path, FinalSymlinkPolicy::Follow)),
            Self::Deletes(path) => Some((path, FinalSymlinkPolicy::Keep)),
            Self::NoChange | Self::Shows(_) | Self::MayChangeAnything => None,
        }
    }
}
