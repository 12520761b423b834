//! The door to files and the shell. One mount table serves the file tools, the shell and the files API.
//!
//! Every file operation starts in `resolve`, which turns an agent path into directory handles and asks `access` whether
//! the operation is allowed. One list of `permissions` binds the file tools and the shell. In host folders,
//! `protection` and `secrets` bind them further. File operations block.

mod access;
mod change;
mod error;
#[cfg(test)]
pub mod fixture;
mod git;
mod host_form;
mod look_alike;
mod mounts;
mod path;
mod permissions;
mod protection;
mod read;
mod resolve;
mod secrets;
pub mod shell;
mod stray_rules;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use change::Written;
pub use error::SandboxError;
pub use git::GitLink;
pub use look_alike::did_you_mean;
pub use mounts::{Mount, Mounts};
pub use path::AgentPath;
pub use permissions::{Operation, Permissions};
pub use protection::{Protector, ServerFiles};
pub use read::{DirEntry, EntryKind, Guide, Listing, Opened, Visit};
pub use resolve::LastLink;
use shell::{RemoteShell, Shell, Spare};

type Result<T, E = SandboxError> = std::result::Result<T, E>;

/// What one thread can reach. It holds nothing open until a command has run, and then only a [`Spare`].
#[derive(Clone)]
pub struct Sandbox {
    mounts: Mounts,
    shell: Option<Arc<Shell>>,
    spare: Arc<Spare>,
    remote_shell: Option<Arc<RemoteShell>>,
    /// Whether commands see the mounts at their host paths, which then turn up in arguments and links.
    host_paths: bool,
    permissions: Arc<Permissions>,
    /// Whether `interrupt` rules allow.
    approved: bool,
}

impl Sandbox {
    /// With no rules, it acts for the thread's owner.
    pub fn new(mounts: Mounts, shell: Option<Arc<Shell>>) -> Self {
        let host_paths = shell.as_ref().is_some_and(|shell| shell.sees_host_paths());
        let (spare, permissions) = Default::default();
        Self { mounts, shell, spare, remote_shell: None, host_paths, permissions, approved: false }
    }

    /// Makes it act for an agent. Until it is [approved](Self::approved), an `interrupt` rule refuses.
    pub fn with_permissions(self, permissions: Arc<Permissions>) -> Self {
        Self { permissions, ..self }
    }

    pub fn with_remote_shell(self, remote_shell: Option<Arc<RemoteShell>>) -> Self {
        Self { remote_shell, ..self }
    }

    pub fn remote_shell(&self) -> Option<&RemoteShell> {
        self.remote_shell.as_deref()
    }

    /// The same, for a call that a person has approved.
    pub fn approved(self: &Arc<Self>) -> Arc<Self> {
        if self.permissions.interrupts() {
            Arc::new(Self { approved: true, ..Self::clone(self) })
        } else {
            self.clone()
        }
    }

    pub fn permissions(&self) -> &Arc<Permissions> {
        &self.permissions
    }

    pub fn mounts(&self) -> &Mounts {
        &self.mounts
    }

    pub fn shell(&self) -> Option<&Shell> {
        self.shell.as_deref()
    }

    pub fn spare(&self) -> Arc<Spare> {
        self.spare.clone()
    }
}
