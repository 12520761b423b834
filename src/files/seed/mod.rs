//! The files that a new thread begins with. Every function here blocks.
//!
//! `source_folder` lists the host folder of `workspace.from`, and `source_copy` copies it. `shared` keeps what one thread
//! was seeded with, so that a later thread gets the same files as one root. A staged folder is listed by the same rules,
//! and `source_tree` and `source_paths` read it into a stored tree.

mod copy_edits;
mod shared;
mod source_copy;
mod source_folder;
mod source_paths;
mod source_tree;

pub use self::source_folder::{SourceFolder, SourceListing};
pub use self::source_tree::TreeUpdate;
