//! The door to files and the shell. One mount table serves the file tools, the shell and the files API.
//!
//! Every file operation starts in `resolve`, which turns an agent path into directory handles and decides whether the
//! operation is allowed. File operations block.

mod change;
mod error;
#[cfg(test)]
pub mod fixture;
mod host_form;
mod mounts;
mod path;
mod read;
mod resolve;
pub mod shell;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use change::Written;
pub use error::SandboxError;
pub use mounts::{Mount, Mounts};
pub use path::AgentPath;
pub use read::{DirEntry, EntryKind, Opened, Visit};
pub use resolve::LastLink;
use shell::Shell;

type Result<T, E = SandboxError> = std::result::Result<T, E>;

/// What one thread can reach. It holds nothing open.
pub struct Sandbox {
    mounts: Mounts,
    shell: Option<Arc<Shell>>,
    /// Whether commands see the mounts at their host paths, which then turn up in arguments and links.
    host_paths: bool,
}

impl Sandbox {
    pub fn new(mounts: Mounts, shell: Option<Arc<Shell>>) -> Self {
        let host_paths = shell.as_ref().is_some_and(|shell| shell.sees_host_paths());
        Self { mounts, shell, host_paths }
    }

    pub fn mounts(&self) -> &Mounts {
        &self.mounts
    }

    pub fn shell(&self) -> Option<&Shell> {
        self.shell.as_deref()
    }
}
