//! A thread's files as its owner reads and changes them, through the agent's mount table but without its permissions.
//!
//! The file commands and the file queries share this code.

mod access;
pub(super) mod archive;
mod archive_turns;
mod archive_walk;
mod backend_workspace;
pub(super) mod baseline;
mod checks;
pub(super) mod diff;
pub(super) mod edit;
mod errors;
mod git_index;
mod ignore_walk;
pub(super) mod ignored_changes;
mod listing;
pub(super) mod patch;
pub(super) mod revert;
pub(super) mod staging;
pub(super) mod steps;
pub(super) mod unpack;
pub(super) mod view;

pub(super) use access::OwnerFiles;
pub(super) use archive_turns::UnpackingTicket;
pub(super) use checks::{check_path, check_store_size};
pub(super) use errors::unavailable;
pub(super) use ignored_changes::IgnoredChanges;
pub(super) use listing::ListingWindow;
