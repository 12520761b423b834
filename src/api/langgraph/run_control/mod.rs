//! Starts, resumes, cancels and watches runs by LangGraph's rules, through the engine's commands and queries.

mod cancel;
mod pause;
mod start;
mod thread_runs;
mod watch;

pub use cancel::{CancelAction, cancel_run, cancel_runs, delete_run};
pub use pause::find_paused_execution;
pub use start::{MultitaskStrategy, NewRun, start_run};
pub use thread_runs::ThreadRunStream;
pub use watch::{FilesAroundStep, RunProgress, RunWatch, RunWatchStart};
