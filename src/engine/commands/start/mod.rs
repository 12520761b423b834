//! Starts an execution.

mod busy;
mod check;
mod command;
mod join;
mod options;
mod validated;

pub use check::CheckStart;
pub use command::Start;
pub use options::{EarlierPausePolicy, StartOptions};
