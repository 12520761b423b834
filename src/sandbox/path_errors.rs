//! Builds the errors that are about one agent path.

use std::io;

use rustix::io::Errno;

use super::{AgentPath, SandboxError};
use crate::core::protocol::ToolErrorCode;

impl SandboxError {
    /// Classifies an error of the operating system. The text of such an error names no path.
    pub fn io(path: &AgentPath, error: impl Into<io::Error>) -> Self {
        let error = error.into();
        let (code, why) = match Errno::from_io_error(&error) {
            Some(Errno::NOENT) => return Self::not_found(path),
            Some(Errno::ACCESS | Errno::PERM | Errno::ROFS) => (ToolErrorCode::PolicyDenied, "permission denied"),
            Some(Errno::NOSPC | Errno::DQUOT) => (ToolErrorCode::LimitExceeded, "no space is left; delete some files"),
            Some(Errno::FBIG) => (ToolErrorCode::LimitExceeded, "the file is too large"),
            Some(Errno::NAMETOOLONG) => (ToolErrorCode::InvalidArguments, "a name in the path is too long"),
            // Each entry is examined before it is opened, so these errors mean that another process replaced the entry
            // in between.
            Some(Errno::LOOP | Errno::NOTDIR | Errno::ISDIR) => (ToolErrorCode::IoError, "it changed while in use"),
            _ => return Self::new(ToolErrorCode::IoError, format!("{path}: {error}")),
        };
        Self::new(code, format!("{path}: {why}"))
    }

    pub fn not_found(path: &AgentPath) -> Self {
        Self::new(ToolErrorCode::NotFound, format!("{path} does not exist"))
    }

    pub(super) fn special(path: &AgentPath) -> Self {
        Self::invalid(format!("{path} is a pipe, socket or device, not a file"))
    }
}
