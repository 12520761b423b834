//! An entry of the journal, before and after it is committed.

use super::fact::JournalFact;
use crate::core::protocol::{ExecutionId, FrameId, JournalPosition, Timestamp};

/// The version of the journal's format, which is stored with every entry.
pub const JOURNAL_FORMAT: i64 = 1;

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
