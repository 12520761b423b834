//! Turns failures to read or write a file into errors for the thread's owner.

use std::io;

use crate::core::protocol::{ErrorCode, RequestError, ToolErrorCode};
use crate::sandbox::{AgentPath, SandboxError};

/// A database error that is wrapped in the I/O error keeps its own code.
pub fn unavailable(error: io::Error) -> RequestError {
    match error.downcast::<crate::db::DbError>() {
        Ok(error) => error.into(),
        Err(error) => RequestError::new(ErrorCode::Unavailable, format!("cannot reach the thread's files: {error}")),
    }
}

pub(super) fn no_such_path(path: &AgentPath) -> RequestError {
    RequestError::not_found(format!("{path} does not exist"))
}

pub(super) fn folder_in_place_of_file(path: &AgentPath) -> RequestError {
    RequestError::invalid(format!("{path} is a folder, not a file"))
}

pub(super) fn path_through_file(path: &AgentPath) -> RequestError {
    RequestError::invalid(format!("{path} goes through a file, not a folder"))
}

impl From<SandboxError> for RequestError {
    fn from(SandboxError { code, message }: SandboxError) -> Self {
        let code = match code {
            ToolErrorCode::NotFound => ErrorCode::NotFound,
            ToolErrorCode::PolicyDenied => ErrorCode::Forbidden,
            ToolErrorCode::LimitExceeded => ErrorCode::TooLarge,
            ToolErrorCode::IoError | ToolErrorCode::Timeout => ErrorCode::Unavailable,
            _ => ErrorCode::InvalidRequest,
        };
        Self::new(code, message)
    }
}
