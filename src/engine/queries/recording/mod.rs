//! Turns a thread into a test. `turns` reads the journal, `changes` reads the files, and `query` joins the two.

mod changes;
mod query;
mod steps;
mod turns;

pub use query::{RecordingQueries, ThreadRecording};
