//! An entry of the journal, before and after it is committed.

use super::fact::JournalFact;
use crate::core::protocol::{ExecutionId, FrameId, JournalPosition, Timestamp};

/// The highest format number that an entry can have. Every entry is stored with its number.
pub const LATEST_JOURNAL_FORMAT: i64 = 5;

/// A fact, with the execution and the agent that it is about.
#[derive(Clone, Debug, PartialEq)]
pub struct JournalEntry {
    /// The entry's execution. An upload or a rewind belongs to no execution.
    pub execution: Option<ExecutionId>,
    pub frame: FrameId,
    pub fact: JournalFact,
}

impl JournalEntry {
    /// Returns an entry about the main agent, or about the execution as a whole.
    pub fn for_main_agent(execution: ExecutionId, fact: JournalFact) -> Self {
        Self { execution: Some(execution), frame: FrameId::MAIN, fact }
    }

    /// Returns an entry that belongs to no execution.
    pub fn without_execution(fact: JournalFact) -> Self {
        Self { execution: None, frame: FrameId::MAIN, fact }
    }
}

/// A journal entry that has been committed, with its position and its time.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordedEntry {
    pub position: JournalPosition,
    pub at: Timestamp,
    pub entry: JournalEntry,
}

impl JournalEntry {
    /// Returns the lowest format number whose readers understand the entry.
    ///
    /// Format 2 has the same JSON as format 1. It says that the entry's files may be stored as a root or in packs, so
    /// that a node which knows neither leaves the thread alone.
    ///
    /// Format 3 has the same JSON too. It says that a node which knows no stored agents could not run the execution.
    ///
    /// Format 4 says that the entry names reviewers. A node that knows none would let the thread's owner decide.
    ///
    /// Format 5 says that the entry belongs to `review: effects`, a standing approval, a revert or an isolated subagent. A
    /// node that knows none of those would open every network, and let an agent work on files that it should only copy.
    pub fn format(&self) -> i64 {
        let is_staging_or_revert = matches!(self.fact, JournalFact::Staging(_) | JournalFact::Reverted(_));
        let begins_fork = matches!(self.fact, JournalFact::Delegated { fork: Some(_), .. });
        if is_staging_or_revert || begins_fork || self.fact.gates_call() || self.fact.involves_standing_approval() {
            return 5;
        }
        if self.fact.names_reviewers() {
            return 4;
        }
        if matches!(&self.fact, JournalFact::Requested(request) if request.stored_agent.is_some()) {
            return 3;
        }
        if matches!(self.fact, JournalFact::FilesChanged {} | JournalFact::Rewound { .. }) { 2 } else { 1 }
    }
}
