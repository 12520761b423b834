//! The reasons why a shell cannot be opened, or why a command has no outcome.

use crate::agent::BadSetting;
use crate::core::protocol::ToolErrorCode;
use crate::sandbox::SandboxError;

/// Why commands cannot be isolated in the way that the configuration asks.
#[derive(Debug, thiserror::Error)]
#[error("{cause}. {remedy}")]
pub struct ShellUnavailable {
    pub cause: String,
    pub remedy: String,
}

/// Why a command has no outcome. Only `Refused` is worded for the model. The other variants may name host paths.
#[derive(Debug, thiserror::Error)]
pub(super) enum CommandFailure {
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    NotStarted(String),
    #[error("{0}")]
    Lost(String),
}

impl From<std::io::Error> for CommandFailure {
    fn from(error: std::io::Error) -> Self {
        Self::NotStarted(error.to_string())
    }
}

impl From<BadSetting> for CommandFailure {
    fn from(setting: BadSetting) -> Self {
        Self::Refused(setting.to_string())
    }
}

impl From<CommandFailure> for SandboxError {
    fn from(failure: CommandFailure) -> Self {
        tracing::warn!(cause = %failure, "the sandbox could not run a command");
        match failure {
            CommandFailure::Refused(message) => Self::new(ToolErrorCode::ConfigurationError, message),
            CommandFailure::NotStarted(_) => Self::new(
                ToolErrorCode::IoError,
                "the command did not run, because its sandbox could not be set up; the server's log has the cause",
            ),
            CommandFailure::Lost(_) => Self::new(
                ToolErrorCode::OutcomeUnknown,
                "the server lost track of the command, which may have run in part; check what it did before going on",
            ),
        }
    }
}
