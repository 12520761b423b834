//! Keeps an agent from changing, in a writable host folder, anything that the host will later run or obey: the server's
//! own files, and git's hooks and configuration.
//!
//! The file tools consult `file_checks` before they write. For a command, a `baseline` of the protected paths is
//! recorded first, and bubblewrap mounts the most important paths read-only. After the command has ended, and before
//! its result is recorded, `repair` restores whatever else has changed. Everything here blocks the calling thread.

mod baseline;
mod baseline_store;
mod disk;
mod file_checks;
mod git_config;
mod paths;
mod proposed;
mod protector;
mod repair;
mod repository;
mod scan;
mod server_files;

pub(super) use self::baseline::FileIdentity;
pub(super) use self::baseline_store::BaselineHandle;
pub use self::proposed::{ProposedChange, ProposedKind, is_git_name};
pub use self::protector::{FolderProtection, PathProtector};
pub use self::server_files::ServerFiles;
