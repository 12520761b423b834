//! Writes a set of changes into a person's folder: all of them or none, also across a crash.
//!
//! A write holds the folder's `lock`. It makes a `plan`, which compares each path with what the caller expects there.
//! It then has `prepare` build the new entries in a `scratch` folder, and stores a `journal` of the `steps`. Each step
//! is one rename, and whatever it takes out of the folder is compared once more, so a late edit is found and put back.
//! After a crash, `recovery` goes on from the journal. The `records` in the data directory say which folders may need
//! that, and which writes took effect.
//!
//! Everything here works through directory handles, follows no link, and blocks the calling thread.

mod attributes;
mod change;
mod disk;
mod error;
mod faults;
mod journal;
mod lock;
mod names;
mod plan;
mod prepare;
mod records;
mod recovery;
mod scratch;
mod steps;
#[cfg(test)]
mod tests;
mod writer;

pub use change::{FileContents, PathChange, PathState, UnexpectedPath, WriteOutcome};
pub use error::FolderWriteError;
pub use lock::FolderLock;
pub use names::is_scratch_name;
pub use writer::FolderWriter;
