//! Runs a recorded thread again, in a node and a data directory of its own.
//!
//! `confinement` takes from the agent every way to the network and to the host's folders. `player` stands in for the
//! model and for outside calls, `owner` stands in for the person, and `run` joins them and judges the outcome.

mod confinement;
mod host_copies;
mod owner;
mod player;
mod recorded_hooks;
mod run;

pub use run::{ReplayMode, TestFailure, TestOutcome, TestRun};
