//! A thread's files.

pub mod snapshot;
