//! What an effect hands back to the driver.

use crate::core::journal::JournalEntry;
use crate::db::NewWorkerCall;
use crate::files::PreparedRoot;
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
    /// The files of an earlier thread's seed, which replace the thread's own.
    pub seed_root: Option<PreparedRoot>,
    /// One row for each `WorkerCallQueued` entry.
    pub worker_calls: Vec<NewWorkerCall>,
}

impl EffectOutput {
    pub fn merge(&mut self, other: Self) {
        self.entries.extend(other.entries);
        self.touched.extend(other.touched);
        self.worker_calls.extend(other.worker_calls);
        self.writing_calls.extend(other.writing_calls);
        self.shown_files.extend(other.shown_files);
        self.started_execution |= other.started_execution;
        self.seed_root = self.seed_root.take().or(other.seed_root);
    }
}
