//! The one three-way merge, which serves staged folders, isolated subagents and reverts. Every function here blocks.
//!
//! It brings the changes between a *base* and a *source* into a *target*, which may have changed since the base as well.

mod conflict;
#[cfg(test)]
mod tests;
mod text;
mod tree;

pub use conflict::{ConflictCause, MergeConflict};
pub use tree::{MergedChanges, TreeMerge, now_in_nanoseconds};
