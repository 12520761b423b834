//! A thread as a test: the format, its file on the disk, the removal of secrets, and the comparison of two recordings.
//!
//! A replay is recorded by the same query as the original thread, so a test compares like with like.

mod compare;
mod files;
mod first_expectation;
mod format;
mod masks;
mod redaction;
mod side_files;
mod test_file;

pub use compare::compare;
pub(crate) use files::replayed_files;
pub use files::{FileDetails, RecordedFile, RecordedFiles};
pub use first_expectation::add_first_expectation;
pub use format::{
    RecordedAsk, RecordedCall, RecordedStep, RecordedTool, RecordedTurn, Recording, TurnStatus, WorkspaceOrigin,
};
pub use masks::Masks;
pub use redaction::Redactor;
pub use test_file::{TestFile, read_test_file, side_folder, write_test_file};
