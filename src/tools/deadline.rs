//! The time limit that all tools that read files share, and how a cancel ends a read.

use std::io::{self, Read};
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::handler::Result;
use crate::core::protocol::ToolErrorCode;
use crate::sandbox::{AgentPath, SandboxError};

const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// Stops blocking work when the call is cancelled, or when the work has taken too long.
pub(super) struct ReadDeadline<'a> {
    cancel: &'a CancellationToken,
    expires_at: Instant,
}

impl<'a> ReadDeadline<'a> {
    pub fn start(cancel: &'a CancellationToken) -> Self {
        Self { cancel, expires_at: Instant::now() + READ_TIMEOUT }
    }

    /// Fails if the work must stop.
    pub fn check(&self) -> Result<()> {
        if self.cancel.is_cancelled() {
            Err(cancelled_error())
        } else if Instant::now() > self.expires_at {
            let message = format!("Stopped after {} seconds. Ask for less.", READ_TIMEOUT.as_secs());
            Err(SandboxError::new(ToolErrorCode::Timeout, message))
        } else {
            Ok(())
        }
    }

    /// Returns a reader that fails once the work must stop.
    pub fn wrap_reader<R: Read>(&self, reader: R) -> impl Read {
        DeadlineReader { deadline: self, reader }
    }
}

/// Drops `work` if the call is cancelled before the work is done.
pub(super) async fn until_cancelled<T>(cancel: &CancellationToken, work: impl Future<Output = Result<T>>) -> Result<T> {
    cancel.run_until_cancelled(work).await.unwrap_or_else(|| Err(cancelled_error()))
}

fn cancelled_error() -> SandboxError {
    SandboxError::new(ToolErrorCode::Cancelled, "The call was cancelled.")
}

struct DeadlineReader<'a, R> {
    deadline: &'a ReadDeadline<'a>,
    reader: R,
}

impl<R: Read> Read for DeadlineReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.deadline.check().map_err(io::Error::other)?;
        self.reader.read(buffer)
    }
}

/// Converts the error of a failed read. An error that came from a [`ReadDeadline`] is returned as it was.
pub(super) fn read_error(path: &AgentPath, error: io::Error) -> SandboxError {
    error.downcast().unwrap_or_else(|error| SandboxError::io(path, error))
}
