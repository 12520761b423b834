//! The conditions and additions that a caller can attach to a start. All of them take effect in its one transaction.

use std::sync::Arc;

use crate::core::protocol::{ClientDeclaration, JournalPosition, Metadata};
use crate::db::ScheduleFiring;
use crate::engine::queries::{KnownMessages, ThreadPosition};

#[derive(Default)]
pub struct StartOptions {
    /// If the user has used this key for the same request, the start returns that execution and starts nothing.
    pub idempotency_key: Option<String>,
    /// The start fails with `thread_busy` unless this is still the thread's last entry.
    pub expect_head: Option<ThreadPosition>,
    /// The start fails with `thread_busy` if one of its messages has reached the thread since these ids were read.
    pub expect_new_messages: Option<KnownMessages>,
    /// The thread first goes back to this position. It must have no unfinished execution.
    pub rewind_to: Option<ThreadPosition>,
    /// Whether an empty list of messages is taken. The agent then goes on from the conversation as it is.
    pub allow_empty_input: bool,
    pub pauses_ahead: EarlierPausePolicy,
    /// Tools and text that the client adds to the main agent.
    pub client: Option<Arc<ClientDeclaration>>,
    /// The most replies of the main agent in each run of the execution.
    pub max_replies: Option<u64>,
    /// Stored with the execution's first run.
    pub labels: Metadata,
    /// Whether the thread is made for this run alone, and is to be deleted after it.
    pub temporary_thread: bool,
    /// Added to the thread's metadata.
    pub thread_metadata: Metadata,
    /// The firing of a schedule, which is recorded together with the execution. The start fails with
    /// `precondition_failed` if the schedule has been fired, changed or deleted since it was read.
    pub firing: Option<ScheduleFiring>,
}

/// What a start does about executions ahead of it that are paused, or that pause later.
#[derive(Clone, Copy, Default)]
pub enum EarlierPausePolicy {
    /// A pause makes the thread busy, so the request's `on_busy` decides.
    #[default]
    CountAsBusy,
    /// A pause that the client has seen is cancelled, since new input shows that the client has given it up.
    ///
    /// The client sees the pauses of runs that have labels, and those up to the checkpoint that it says it stands at.
    CancelIfSeen { checkpoint: Option<JournalPosition> },
}
