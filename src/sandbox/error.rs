//! Why the sandbox did not do something, in words that are safe to show a model.

use std::io;

use rustix::io::Errno;

use super::AgentPath;
use crate::core::protocol::ToolErrorCode;

/// The message speaks of agent paths, never of host paths.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct SandboxError {
    pub code: ToolErrorCode,
    pub message: String,
}

impl SandboxError {
    pub fn new(code: ToolErrorCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    /// Classes a failure of the system, whose own words name no path.
    pub fn io(path: &AgentPath, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let (code, why) = match Errno::from_io_error(&error) {
            Some(Errno::NOENT) => return Self::not_found(path),
            Some(Errno::ACCESS | Errno::PERM | Errno::ROFS) => (ToolErrorCode::PolicyDenied, "permission denied"),
            Some(Errno::NOSPC | Errno::DQUOT) => (ToolErrorCode::LimitExceeded, "no space is left; delete some files"),
            Some(Errno::FBIG) => (ToolErrorCode::LimitExceeded, "the file is too large"),
            Some(Errno::NAMETOOLONG) => (ToolErrorCode::InvalidArguments, "a name in the path is too long"),
            // Each name is examined before it is opened, so these mean that something else replaced it in between.
            Some(Errno::LOOP | Errno::NOTDIR | Errno::ISDIR) => (ToolErrorCode::IoError, "it changed while in use"),
            _ => return Self::new(ToolErrorCode::IoError, format!("{path}: {error}")),
        };
        Self::new(code, format!("{path}: {why}"))
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ToolErrorCode::InvalidArguments, message)
    }

    pub(super) fn denied(message: impl Into<String>) -> Self {
        Self::new(ToolErrorCode::PolicyDenied, message)
    }

    pub fn not_found(path: &AgentPath) -> Self {
        Self::new(ToolErrorCode::NotFound, format!("{path} does not exist"))
    }

    pub(super) fn special(path: &AgentPath) -> Self {
        Self::invalid(format!("{path} is a pipe, socket or device, not a file"))
    }
}
