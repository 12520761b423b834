//! The files of isolated subagents.
//!
//! A fork is a workspace like the thread's own, in a folder of its own, and it is captured by the same code. Its changes are
//! committed as a root that a `ForkChanged` entry names, so they never show in the thread's own files, and no commit outside
//! the fork keeps a call in it from being undone.
//!
//! - `open` keeps the forks' workspaces, and `returned` keeps a `task` result until its subagent's changes can be merged.
//! - `settlement` decides what becomes of those changes. It uses `merge` and `set_aside`, whose rules are in `path_kind`.

mod caller_files;
mod merge;
mod open;
mod path_kind;
mod report;
mod returned;
mod set_aside;
mod settlement;
mod trees;

pub(super) use caller_files::CallerFiles;
pub(super) use open::{OpenForks, fork_of_effect, record_as_fork};
pub(super) use returned::{ReturnedFork, ReturnedForks};
pub(super) use settlement::{ForkSettlement, SettledFork};
