//! The outcomes of effects on their way to a commit, and how a problem with files is reported in them.

use std::collections::BTreeMap;

use crate::core::journal::{JournalEntry, JournalFact, StagingFact};
use crate::core::protocol::{ExecutionId, ToolErrorCode, TurnBlock, join_text_blocks};
use crate::db::NewWorkerCall;
use crate::files::CapturedChanges;
use crate::files::StoreConflict;

/// The most refusals and conflicts that one tool result lists.
const MAX_NOTES: usize = 20;

/// The outcomes of effects, with the changes to files that must be committed together with them.
#[derive(Default)]
pub(super) struct PendingCommit {
    pub entries: Vec<JournalEntry>,
    pub captured: CapturedChanges,
    /// The ids of the calls that may have changed files.
    pub writing_calls: Vec<String>,
    /// Whether the thread's files were put back, because the changes passed the quota or a call was stopped.
    pub has_undone_files: bool,
    /// One row for each `WorkerCallQueued` entry.
    pub worker_calls: Vec<NewWorkerCall>,
}

impl From<Vec<JournalEntry>> for PendingCommit {
    fn from(entries: Vec<JournalEntry>) -> Self {
        Self { entries, ..Self::default() }
    }
}

impl PendingCommit {
    /// Redirects the store writes at these ascending `indexes` to new files beside the items that they conflict with,
    /// and tells the model.
    pub fn set_aside_writes(&mut self, conflict: StoreConflict, indexes: &[usize]) {
        let mut notes = Vec::new();
        let mut versions = BTreeMap::new();
        for &index in indexes.iter().rev() {
            let (redirected, note) = self.captured.store_writes.remove(index).set_aside(conflict);
            versions.extend(redirected.as_ref().and_then(|write| Some((write.path(), write.version()?.0))));
            self.captured.store_writes.extend(redirected);
            notes.insert(0, note);
        }
        self.report_file_errors(ToolErrorCode::Conflict, notes);
        // The agent wrote the files that were set aside, so it knows them and may delete them without reading them.
        if !versions.is_empty()
            && let Some(execution) = self.execution()
        {
            self.entries.insert(0, JournalEntry::for_main_agent(execution, JournalFact::StoreSeen { versions }));
        }
    }

    /// Adds the outcomes of the effects in a fork, whose changes are in its entries and its side chunks by now.
    pub fn add_fork(&mut self, fork: Self) {
        self.entries.extend(fork.entries);
        self.captured.store_writes.extend(fork.captured.store_writes);
        self.captured.side_chunks.extend(fork.captured.side_chunks);
        self.writing_calls.extend(fork.writing_calls);
        self.worker_calls.extend(fork.worker_calls);
    }

    /// Removes the entry that says that the thread has been seeded or has taken in edits, because its files cannot be saved.
    pub fn forget_seeding(&mut self) {
        self.entries.retain(|entry| {
            !matches!(entry.fact, JournalFact::Seeded { .. } | JournalFact::Staging(StagingFact::TakenIn { .. }))
        });
    }

    /// Puts `stop` in the place of a call's result, because the call has been undone.
    pub fn replace_result(&mut self, call_id: &str, stop: JournalFact) {
        let is_result = |entry: &&mut JournalEntry| matches!(&entry.fact, JournalFact::CallFinished { result } if result.call_id == call_id);
        if let Some(entry) = self.entries.iter_mut().find(is_result) {
            entry.fact = stop;
        }
        self.writing_calls.retain(|id| id != call_id);
    }

    /// Returns the text that the writing calls have shown to the model.
    pub fn output_of_writing_calls(&self) -> String {
        let outputs = self.entries.iter().filter_map(|entry| match &entry.fact {
            JournalFact::CallFinished { result } if self.writing_calls.contains(&result.call_id) => {
                Some(join_text_blocks(&result.content))
            }
            _ => None,
        });
        outputs.collect::<Vec<_>>().join("\n")
    }

    /// Appends the `notes` to the result of each writing call, and marks that result as an error. If there is no
    /// writing call, the notes are about the files of a request, and they become a warning.
    pub fn report_file_errors(&mut self, code: ToolErrorCode, mut notes: Vec<String>) {
        if notes.is_empty() {
            return;
        }
        let Some(execution) = self.execution() else { return };
        if notes.len() > MAX_NOTES {
            let more = notes.len() - MAX_NOTES;
            notes.splice(MAX_NOTES.., [format!("The same goes for {more} more.")]);
        }
        let message = notes.join("\n");
        for entry in &mut self.entries {
            if let JournalFact::CallFinished { result } = &mut entry.fact
                && self.writing_calls.contains(&result.call_id)
            {
                result.content.push(TurnBlock::Text(message.clone()));
                result.error.get_or_insert(code.into());
            }
        }
        if self.writing_calls.is_empty() {
            self.entries.push(JournalEntry::for_main_agent(execution, JournalFact::Warned { message }));
        }
    }

    fn execution(&self) -> Option<ExecutionId> {
        self.entries.last()?.execution
    }
}
