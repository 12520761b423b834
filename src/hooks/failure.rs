//! Why a hook gave no usable answer.

use std::borrow::Cow;
use std::fmt;
use std::time::Duration;

use crate::sandbox::SandboxError;
use crate::sandbox::shell::CommandEnd;

/// How much of the start of a hook's long output is kept.
const HEAD_BYTES: usize = 2_000;
/// Test runners print their summary last, so more of the end is kept.
const TAIL_BYTES: usize = 10_000;

/// A hook's failure. Its text completes a sentence that begins with "the hook".
#[derive(Debug)]
pub(super) struct HookFailure {
    /// What happened, in words that repeat nothing of the event or of the answer.
    pub summary: String,
    /// What the hook printed, or what was wrong with its answer. This may repeat the event.
    pub detail: String,
}

impl HookFailure {
    pub fn new(summary: impl Into<String>) -> Self {
        Self { summary: summary.into(), detail: String::new() }
    }

    pub fn with_detail(self, detail: &str) -> Self {
        Self { detail: shorten_hook_output(detail.trim()).into_owned(), ..self }
    }

    pub fn unreadable(why: impl fmt::Display) -> Self {
        Self::new("gave an unreadable answer").with_detail(&why.to_string())
    }

    pub fn timed_out(timeout: Duration) -> Self {
        Self::new(format!("timed out after {} s", timeout.as_secs_f64()))
    }

    pub fn cancelled() -> Self {
        Self::new("was cancelled")
    }

    /// Returns `None` if the command succeeded.
    pub fn of_command(end: CommandEnd, timeout: Duration) -> Option<Self> {
        Some(match end {
            CommandEnd::Exited(0) => return None,
            CommandEnd::Exited(code) => Self::new(format!("exited with code {code}")),
            CommandEnd::Signalled(signal) => Self::new(format!("was killed by signal {signal}")),
            CommandEnd::TimedOut => Self::timed_out(timeout),
            CommandEnd::Cancelled => Self::cancelled(),
            CommandEnd::OverLimit(limit) => Self::new(format!("was stopped at {limit}")),
        })
    }
}

impl From<SandboxError> for HookFailure {
    fn from(error: SandboxError) -> Self {
        Self::new(format!("could not run: {}", error.message))
    }
}

impl fmt::Display for HookFailure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separator = if self.detail.is_empty() { "" } else { ":\n" };
        write!(formatter, "{}{separator}{}", self.summary, self.detail)
    }
}

/// Leaves out the middle of a text that is too long for a model to be sent.
pub fn shorten_hook_output(text: &str) -> Cow<'_, str> {
    // The margin keeps a text that has been shortened, and has been given an opening, from being shortened again.
    if text.len() <= HEAD_BYTES + TAIL_BYTES + 500 {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(HEAD_BYTES)];
    let tail = &text[text.ceil_char_boundary(text.len() - TAIL_BYTES)..];
    format!("{head}\n[{} bytes left out]\n{tail}", text.len() - head.len() - tail.len()).into()
}
