//! The rules of an execution, as a state machine over the journal. It is pure: it has no I/O, clock or randomness.
//!
//! A driver repeats three steps:
//!
//! 1. It passes each new entry to [`MachineState::apply`]: first the entries that others wrote, then the outcomes of
//!    finished effects.
//! 2. It applies the entries that [`MachineState::decide`] returns until there is none, and commits all the new entries.
//! 3. It starts each effect of [`MachineState::effects`] that is not running yet.
//!
//! The machine takes the time from the entries that it reads, and from [`MachineState::set_clock`] for entries that are
//! about to be written.
//!
//! An effect therefore starts only after the entry that announces it is durable. The effects are a function of the
//! state, so a new lease holder needs only the journal and a `Recovered` entry.
//!
//! A state is serialised only as a cache, which the same code reads back. Its layout may change freely. The cache's
//! version is a digest of the files directly in this folder, so the folder must have no subfolders.

mod batch;
mod budget_meter;
mod change_review;
mod decide;
mod driver_interface;
mod execution;
mod forks;
mod frame;
mod frame_tree;
mod history;
mod loop_detection;
mod processes;
mod repair;
mod staging_state;
mod standing_approvals;
mod state;
#[cfg(test)]
mod tests;
mod transition;

pub use batch::{OpenToolCall, UndecidedCall};
pub use driver_interface::{DriverEffect, DriverStatus, DueWork, InvalidTransition};
pub use execution::ExecutionState;
pub use forks::{FileFork, ForkId};
pub use frame::AgentFrame;
pub use history::ModelHistory;
pub use loop_detection::LoopVerdict;
pub use processes::{LostProcess, RecordedProcesses};
pub use repair::turn_as_plain_text;
pub use staging_state::{ReviewStep, StagingState};
pub use state::MachineState;
