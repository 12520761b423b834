//! Allows or denies each file operation, first by the mounts and then by the agent's permissions. No other module makes
//! that decision.

use super::error::Result;
use super::{AgentPath, FileOperation, Sandbox, SandboxError};
use crate::agent::PermissionMode;

/// What a caller wants to do with a path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum PathAccessKind {
    /// Passing through a folder. A path below the folder may be allowed even though the folder is not.
    Traverse(FileOperation),
    /// Seeing an entry's name, kind and size, which needs no approval.
    List,
    Read,
    Write,
    /// A write by Holdfast itself, to a folder of the thread that the agent may only read.
    SystemWrite,
}

impl Sandbox {
    /// Refuses a read that is forbidden regardless of what is on disk. Does no I/O.
    pub fn check_read(&self, path: &AgentPath) -> Result<()> {
        self.check(path, PathAccessKind::Read)
    }

    /// Refuses a write that is forbidden regardless of what is on disk. Does no I/O.
    pub fn check_write(&self, path: &AgentPath) -> Result<()> {
        self.check(path, PathAccessKind::Write)
    }

    /// Checks one path against the mounts and the rules. This is applied to the requested path, to the path that its
    /// links lead to, and to each entry of a listing.
    pub(super) fn check(&self, path: &AgentPath, access: PathAccessKind) -> Result<()> {
        self.check_mounts(path, access)?;
        let allows = |operation| self.permissions.mode(path, operation) != PermissionMode::Deny;
        let (allowed, verb) = match access {
            PathAccessKind::Traverse(operation) => (self.permissions.may_traverse(path, operation), "used"),
            PathAccessKind::List | PathAccessKind::Read => (allows(FileOperation::Read), "read"),
            PathAccessKind::Write => (allows(FileOperation::Write), "changed"),
            PathAccessKind::SystemWrite => return Ok(()),
        };
        if allowed { Ok(()) } else { Err(SandboxError::denied(format!("{path} may not be {verb}: a rule denies it"))) }
    }

    fn check_mounts(&self, path: &AgentPath, access: PathAccessKind) -> Result<()> {
        let Some((mount, rest)) = self.mounts.find(path) else {
            if !matches!(access, PathAccessKind::Write | PathAccessKind::SystemWrite) && self.leads_to_mount(path) {
                return Ok(());
            }
            return Err(SandboxError::denied(format!("{path} is outside the sandbox; work in /workspace or /tmp")));
        };
        if mount.hide_dot_files && rest.starts_with('.') && !self.leads_to_mount(path) {
            return Err(SandboxError::denied(format!("{path} is hidden")));
        }
        // Letter case is ignored, because some file systems ignore it.
        if mount.hidden_files.iter().any(|file| file.as_os_str().eq_ignore_ascii_case(rest)) {
            return Err(SandboxError::denied(format!("{path} is hidden, because it holds the server's settings")));
        }
        match access {
            PathAccessKind::Traverse(_) | PathAccessKind::List | PathAccessKind::Read => Ok(()),
            PathAccessKind::Write if mount.writable => Ok(()),
            PathAccessKind::SystemWrite if mount.thread_owned => Ok(()),
            _ => Err(SandboxError::denied(format!("{path} is read-only"))),
        }
    }

    /// Whether using `path` needs a person's approval: an `interrupt` rule covers the path, or the operation reads a
    /// secret file. Follows no link and does no I/O.
    pub fn is_guarded(&self, path: &AgentPath, operation: FileOperation) -> bool {
        self.permissions.mode(path, operation) == PermissionMode::Interrupt
            || operation == FileOperation::Read && self.is_secret(path)
    }

    /// Refuses a call that has reached a guarded path without a person's approval.
    pub fn check_approval(&self, path: &AgentPath, operation: FileOperation) -> Result<()> {
        if self.approved || !self.is_guarded(path, operation) { Ok(()) } else { Err(approval_required(path.as_str())) }
    }

    /// Refuses a command that lacks approval while any `interrupt` rule applies to commands, since a command may reach
    /// any path.
    pub fn check_command_approval(&self) -> Result<()> {
        if self.approved || !self.permissions.interrupts_commands() {
            Ok(())
        } else {
            Err(approval_required("A command"))
        }
    }
}

fn approval_required(what: &str) -> SandboxError {
    SandboxError::denied(format!(
        "{what} needs a person's approval, which this call did not have. Repeat the call by itself, and it will ask."
    ))
}
