//! What an effect hands back to the driver.

use super::stopped_calls::{UnapprovedCall, WorkspaceTurn};
use crate::core::journal::JournalEntry;
use crate::db::NewWorkerCall;
use crate::files::{PendingChunks, PreparedRoot};
use crate::sandbox::AgentPath;
use crate::tools::TouchedFiles;

/// The journal entries of one or more finished effects, and what those effects did with files.
#[derive(Default)]
pub(super) struct EffectOutput {
    pub entries: Vec<JournalEntry>,
    pub touched: Vec<TouchedFiles>,
    /// The ids of the calls that may have changed files.
    pub writing_calls: Vec<String>,
    /// The files whose content was shown to a model.
    pub shown_files: Vec<AgentPath>,
    /// Whether one of the effects started the execution, or seeded its thread.
    pub started_execution: bool,
    /// The files that replace the thread's own: an earlier thread's seed, or its own with a person's edits taken in.
    pub seed_root: Option<PreparedRoot>,
    /// The new chunks of the trees that the entries name by their roots.
    pub side_chunks: Vec<PendingChunks>,
    /// One row for each `WorkerCallQueued` entry.
    pub worker_calls: Vec<NewWorkerCall>,
    /// A call that may have to be undone. No other of the effects has then touched a file.
    pub unapproved_call: Option<UnapprovedCall>,
    /// These are given up once the files have been captured.
    pub turns: Vec<WorkspaceTurn>,
}

impl EffectOutput {
    pub fn merge(&mut self, other: Self) {
        // Changes to files belong to the first checkpoint after them, so that must be the result of a call that wrote.
        let comes_first = self.writing_calls.is_empty() && !other.writing_calls.is_empty();
        let index = if comes_first { 0 } else { self.entries.len() };
        self.entries.splice(index..index, other.entries);
        self.touched.extend(other.touched);
        self.side_chunks.extend(other.side_chunks);
        self.worker_calls.extend(other.worker_calls);
        self.writing_calls.extend(other.writing_calls);
        self.shown_files.extend(other.shown_files);
        self.unapproved_call = self.unapproved_call.take().or(other.unapproved_call);
        self.turns.extend(other.turns);
        self.started_execution |= other.started_execution;
        self.seed_root = self.seed_root.take().or(other.seed_root);
    }
}
