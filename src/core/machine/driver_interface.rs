//! The values that pass between the machine and its driver, besides journal entries.

use crate::core::journal::ModelRetry;
use crate::core::protocol::{FrameId, JournalPosition};

/// The error for a journal entry that the state before it does not allow.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("the journal's `{kind}` entry at position {} cannot follow those before it: {why}", position.0)]
pub struct InvalidTransition {
    pub(super) position: JournalPosition,
    pub(super) kind: &'static str,
    pub(super) why: &'static str,
}

/// The result of applying an entry to a part of the state. The error is the reason in an `InvalidTransition`.
pub(super) type TransitionResult<T = ()> = Result<T, &'static str>;

/// Work that the driver must do for the current execution.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum DriverEffect {
    /// Write the request's files and work out the agent's setup. The outcome is `Started`, or `Seeded` if the
    /// thread has to get its first files before that. Before either, it takes in the edits to any staged folders.
    Prepare,
    /// Send a request to the model. The outcome is `ModelReplied`, `Compacted`, `ModelFailed`, `ModelStopped` or
    /// `LoopDetected`, after any number of `ModelCut` entries. If the user must first sign in somewhere, it is `UserAsked`,
    /// or `Warned` if that cannot be done.
    AskModel { frame: FrameId, retry: ModelRetry },
    /// Run a tool call. The outcome is `CallFinished`, `Delegated`, `RemoteTaskOpened`, `WorkerCallQueued`,
    /// `PreviewOutdated`, `CallStopped` or `UserAsked`.
    RunCall { frame: FrameId, call_id: String },
    /// Have the `before_stop` hooks check an agent's answer. The outcome is `CheckPassed` or `CheckFailed`.
    CheckAnswer { frame: FrameId },
    /// Take the next step with the turn's changes to staged folders. The outcome is `Paused`, `Staging` or
    /// `ChangesReturned`.
    ReviewChanges,
    /// Ask a person about the undecided calls. The outcome is `Paused`.
    Pause,
}

/// What the driver knows about itself, which the journal does not record.
#[derive(Clone, Copy, Debug)]
pub struct DriverStatus {
    /// Whether no effect is running.
    pub idle: bool,
    /// Whether the driver is about to release the thread, so that no new call may start.
    pub leaving: bool,
    /// Whether restoring the thread's files would undo everything that a call can do.
    pub undoable: bool,
}

/// Whether a thread has work to do, and which nodes can do that work.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DueWork {
    /// The thread is idle, or waits for a person, a worker or a timer.
    Nothing,
    /// An execution only needs closing, which any node can do, whatever agents it serves.
    ForAnyNode,
    /// The thread needs a node that has the configured agent with this name. For a stored agent, that is its template.
    ForAgent(String),
}
