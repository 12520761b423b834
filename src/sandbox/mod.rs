//! The single entry point to files and the shell. One mount table serves the file tools, the shell and the files API.
//!
//! Every file operation starts in `resolve`, which turns an agent path into directory handles and asks `access` whether
//! the operation is allowed. One list of `permissions` applies to both the file tools and the shell. In host folders,
//! `protection` and `secrets` add further restrictions. File operations block the calling thread.

mod access;
mod change;
mod error;
#[cfg(test)]
pub mod fixture;
mod git;
mod git_discovery;
mod handles;
mod listing;
mod look_alike;
mod mounts;
mod parallel_walk;
mod path;
mod path_errors;
mod path_translation;
mod permissions;
mod protection;
mod read;
mod resolve;
mod secrets;
pub mod shell;
mod short_tmp;
#[cfg(test)]
mod tests;
mod thread_sandbox;
mod unmatchable_rules;

pub use change::WrittenFile;
pub use error::SandboxError;
pub use git::GitLink;
pub use listing::DirEntryKind;
pub use look_alike::did_you_mean;
pub use mounts::{Mount, Mounts};
pub use parallel_walk::{FolderListing, WalkReport, WalkVisitor};
pub use path::AgentPath;
pub use permissions::{FileOperation, Permissions};
pub use protection::{PathProtector, ProposedChange, ProposedKind, ServerFiles, is_git_name};
pub use read::{DirEntry, OpenedPath, WalkEntry};
pub use resolve::FinalSymlinkPolicy;
pub use secrets::has_secret_name;
pub use thread_sandbox::Sandbox;
