//! A thread's files as its owner reads and changes them, through the agent's mount table but without its permissions.
//!
//! The file commands and the file queries share this code.

mod access;
pub(super) mod archive;
mod archive_turns;
mod archive_walk;
mod backend_workspace;
mod checks;
pub(super) mod diff;
pub(super) mod edit;
mod errors;
mod listing;
pub(super) mod view;

pub(super) use access::OwnerFiles;
pub(super) use checks::{check_path, check_store_size};
pub(super) use errors::unavailable;
pub(super) use listing::ListingWindow;
