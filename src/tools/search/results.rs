//! Collects the results of `glob` and `grep`, and reports them with notes on whatever was left out.

use std::ops::ControlFlow;

use crate::sandbox::SandboxError;
use crate::text::pluralize;
use crate::tools::deadline::ReadDeadline;
use crate::tools::handler::ToolCallOutput;

const MAX_TEXT_BYTES: usize = 4 << 20;
const MAX_NOTES: usize = 5;

/// The lines that a search has found. The report always says so if the results are incomplete.
#[derive(Default)]
pub struct SearchResults {
    text: String,
    result_count: usize,
    limit: usize,
    /// Whether a result was dropped because there was no room for it.
    truncated: bool,
    /// The number of files and folders that could not be searched.
    pub skipped: usize,
    /// Set if the search ended early, and says why.
    pub stopped: Option<SandboxError>,
    /// Sentences about anything else that was left out.
    pub notes: Vec<String>,
    /// Sentences about why the search may have found nothing. They are shown only if there are no results.
    hints: Vec<String>,
}

impl SearchResults {
    pub fn with_limit(limit: usize) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Adds one result, if there is room for it.
    pub fn push(&mut self, line: &str) {
        if self.has_room() {
            self.text.extend([line, "\n"]);
            self.result_count += 1;
        } else {
            self.truncated = true;
        }
    }

    /// Adds context lines, which do not count as results.
    pub fn push_context(&mut self, lines: &str) {
        if self.text.len() < MAX_TEXT_BYTES {
            self.text += lines;
        }
    }

    pub fn hint(&mut self, hint: impl Into<String>) {
        let hint = hint.into();
        if self.hints.len() < MAX_NOTES && !self.hints.contains(&hint) {
            self.hints.push(hint);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.result_count == 0
    }

    /// Returns whether one more result would be accepted.
    fn has_room(&self) -> bool {
        self.result_count < self.limit && self.text.len() < MAX_TEXT_BYTES
    }

    pub fn is_truncated(&self) -> bool {
        self.truncated
    }

    /// Returns whether the search should continue.
    pub fn control_flow(&mut self, deadline: &ReadDeadline<'_>) -> ControlFlow<()> {
        if self.stopped.is_none() {
            self.stopped = deadline.check().err();
        }
        if self.truncated || self.stopped.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }

    /// Builds the call's output. `if_none` is the text for a search that ran to its end and found nothing.
    pub fn report(self, if_none: &str) -> ToolCallOutput {
        let mut text =
            if self.result_count == 0 && self.stopped.is_none() { format!("{if_none}\n") } else { self.text };
        let hints = if self.result_count == 0 { self.hints.as_slice() } else { &[] };
        // If there are too many notes, the last notes are kept, since they say which files were skipped.
        for note in hints.iter().chain(&self.notes[self.notes.len().saturating_sub(MAX_NOTES)..]) {
            text += &format!("[{note}]\n");
        }
        if self.truncated {
            text += &format!(
                "[Cut after {}; there are more. Narrow the search.]\n",
                pluralize(self.result_count, "result")
            );
        }
        if self.skipped > 0 {
            text += &format!("[{} could not be searched.]\n", pluralize(self.skipped, "path"));
        }
        if let Some(reason) = &self.stopped {
            text += &format!("[{reason}]\n");
        }
        text.pop();
        ToolCallOutput { error: self.stopped.map(|reason| reason.code.into()), ..ToolCallOutput::text(text) }
    }
}
