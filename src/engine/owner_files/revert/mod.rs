//! Works out the thread's files without one step's changes. Everything here blocks.
//!
//! This is a three-way merge whose base is the files after the step, whose source is those before it, and whose target is
//! the present. Saved tool results always stay, because the messages that name them stay.

mod plan;
mod selection;

pub use plan::{PreparedRevert, RevertSource, prepare_revert};
