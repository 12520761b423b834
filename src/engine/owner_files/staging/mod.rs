//! Compares and merges the trees of staged folders. Everything here blocks, and none of it touches the host.
//!
//! `incoming` merges a person's edits into the thread's files, and `outgoing` finds the thread's changes that can be
//! offered. An offer is two trees. `changed_files` lists all in which they differ, and both the diff that `file_diff`
//! shows and the write are made from that list. So nothing can be written that was not shown.

mod changed_files;
mod file_diff;
mod incoming;
mod outgoing;
mod selection;
mod tree_edits;

pub use changed_files::{ChangedFile, agent_path, changed_files, staged_mounts};
pub use file_diff::{cut_diff, describe_file};
pub use incoming::IncomingEdits;
pub use outgoing::OutgoingChanges;
pub use selection::SelectedChanges;
