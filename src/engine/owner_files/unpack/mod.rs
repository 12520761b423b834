//! Checks an uploaded archive, and prepares its files for one commit. Everything here blocks.
//!
//! The archive is read twice. The first pass makes a `listing`, so that an archive which is too large, escapes its
//! folder or has no `placement` is refused before anything is stored. The second pass stores the `contents`. No entry is
//! ever written to a disk here, and no link in the archive is followed.

mod contents;
mod formats;
mod listing;
mod member;
mod placement;
mod tar_members;
mod zip_members;

pub use contents::{PreparedArchive, StoreFileWrite, prepare_archive};
