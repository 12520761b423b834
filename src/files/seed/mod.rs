//! The files that a new thread begins with. Every function here blocks.
//!
//! `source_folder` lists the host folder of `workspace.from`, and `source_copy` copies it. `shared` keeps what one thread
//! was seeded with, so that a later thread gets the same files as one root.

mod copy_edits;
mod shared;
mod source_copy;
mod source_folder;

pub use self::source_folder::{SourceFolder, SourceListing};
