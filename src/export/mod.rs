//! Writes a thread to a folder: its messages as JSON and as Markdown, and its workspace.
//!
//! Nothing is written outside the folder. Only an earlier export of the same thread is replaced, and only if nobody has
//! changed its workspace since. The thread is passed in as the API's JSON, so that it may come from another machine.

mod digest;
mod gather;
mod transcript;
mod unpack;
mod writer;

pub use gather::export_thread;
pub use transcript::content_text;
pub use writer::{ExportTarget, ThreadExport, log_dir, spool_archive};
