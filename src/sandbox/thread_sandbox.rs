//! Defines [`Sandbox`]. Its file operations are in `read` and `change`, and their checks are in `access`.

use std::sync::Arc;

use super::shell::{RemoteShell, Shell};
use super::{Mounts, Permissions};
use crate::secret_values::UserSecrets;

/// The files and the shell that one thread can reach. A sandbox holds nothing open.
#[derive(Clone)]
pub struct Sandbox {
    pub(super) mounts: Mounts,
    shell: Option<Arc<Shell>>,
    remote_shell: Option<Arc<RemoteShell>>,
    /// Whether commands see the mounts at their host paths. If they do, host paths turn up in arguments and links.
    pub(super) host_paths: bool,
    pub(super) permissions: Arc<Permissions>,
    /// Whether a person has approved the current call, so that `interrupt` rules allow it.
    pub(super) approved: bool,
}

impl Sandbox {
    /// Creates a sandbox with no rules, which acts for the thread's owner.
    pub fn new(mounts: Mounts, shell: Option<Arc<Shell>>) -> Self {
        let host_paths = shell.as_ref().is_some_and(|shell| shell.sees_host_paths());
        Self { mounts, shell, remote_shell: None, host_paths, permissions: Arc::default(), approved: false }
    }

    /// Creates a sandbox with no rules and no shell. `host_paths` says whether links are written with host paths.
    #[cfg(any(test, target_os = "linux"))]
    pub(super) fn without_shell(mounts: Mounts, host_paths: bool) -> Self {
        Self { host_paths, ..Self::new(mounts, None) }
    }

    /// Makes the sandbox act for an agent. `interrupt` rules refuse until the sandbox is [approved](Self::approved).
    pub fn with_permissions(self, permissions: Arc<Permissions>) -> Self {
        Self { permissions, ..self }
    }

    /// Lets the sandbox's commands use these secrets, as far as `sandbox.secrets` lists them.
    pub fn with_user_secrets(self, secrets: &UserSecrets) -> Self {
        if secrets.is_empty() {
            return self;
        }
        Self { shell: self.shell.as_ref().map(|shell| Arc::new(shell.for_user(secrets))), ..self }
    }

    pub fn with_mounts(self, mounts: Mounts) -> Self {
        Self { mounts, ..self }
    }

    pub fn with_remote_shell(self, remote_shell: Option<Arc<RemoteShell>>) -> Self {
        Self { remote_shell, ..self }
    }

    pub fn remote_shell(&self) -> Option<&RemoteShell> {
        self.remote_shell.as_deref()
    }

    /// Returns this sandbox for a call that a person has approved.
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
}
