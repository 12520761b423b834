//! `holdfast test`, which replays recorded threads and reports on them.

mod command;
mod junit;
mod report;

pub use command::{EXIT_BAD_SETUP, TestFlags, run};
