//! The one place that allows or denies a file operation, by the mounts and then by the agent's permissions.

use super::{AgentPath, LastLink, Operation, Result, Sandbox, SandboxError};
use crate::agent::RuleMode;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// Going through, to something below that may be allowed where the path itself is not.
    Pass(Operation),
    /// Seeing the name, kind and size, which needs no approval.
    List,
    Read,
    Write,
    /// A write by Holdfast itself, to a folder of the thread's that the agent may only read.
    Record,
}

impl Sandbox {
    /// Refuses a read that cannot be allowed, whatever is on disk. Does no I/O.
    pub fn check_read(&self, path: &AgentPath) -> Result<()> {
        self.check(path, Access::Read)
    }

    /// Refuses a write that cannot be allowed, whatever is on disk. Does no I/O.
    pub fn check_write(&self, path: &AgentPath) -> Result<()> {
        self.check(path, Access::Write)
    }

    /// For the path as given, the path that it leads to, and each entry listed.
    pub(super) fn check(&self, path: &AgentPath, access: Access) -> Result<()> {
        self.check_mounts(path, access)?;
        let allows = |operation| self.permissions.mode(path, operation) != RuleMode::Deny;
        let (allowed, verb) = match access {
            Access::Pass(operation) => (self.permissions.may_pass(path, operation), "used"),
            Access::List | Access::Read => (allows(Operation::Read), "read"),
            Access::Write => (allows(Operation::Write), "changed"),
            Access::Record => return Ok(()),
        };
        if allowed { Ok(()) } else { Err(SandboxError::denied(format!("{path} may not be {verb}: a rule denies it"))) }
    }

    fn check_mounts(&self, path: &AgentPath, access: Access) -> Result<()> {
        let Some((mount, rest)) = self.mounts.find(path) else {
            if !matches!(access, Access::Write | Access::Record) && self.leads_to_mount(path) {
                return Ok(());
            }
            return Err(SandboxError::denied(format!("{path} is outside the sandbox; work in /workspace or /tmp")));
        };
        if mount.hide_dot_files && rest.starts_with('.') && !self.leads_to_mount(path) {
            return Err(SandboxError::denied(format!("{path} is hidden")));
        }
        match access {
            Access::Pass(_) | Access::List | Access::Read => Ok(()),
            Access::Write if mount.writable => Ok(()),
            Access::Record if mount.own => Ok(()),
            _ => Err(SandboxError::denied(format!("{path} is read-only"))),
        }
    }

    /// Whether an `interrupt` rule covers `path` as it stands, or it is a secret file to be read. Does no I/O.
    pub fn is_guarded(&self, path: &AgentPath, operation: Operation) -> bool {
        self.permissions.mode(path, operation) == RuleMode::Interrupt
            || operation == Operation::Read && self.is_secret(path)
    }

    /// The same, for `path` or the path that it leads to.
    pub fn leads_to_guarded(&self, path: &AgentPath, operation: Operation, last_link: LastLink) -> bool {
        let place = || self.resolve(path, Access::Pass(operation), last_link);
        self.is_guarded(path, operation) || place().is_ok_and(|place| self.is_guarded(&place.path, operation))
    }

    /// Refuses a call that has come to a guarded path without a person's approval.
    pub fn check_approval(&self, path: &AgentPath, operation: Operation) -> Result<()> {
        if self.approved || !self.is_guarded(path, operation) { Ok(()) } else { Err(unapproved(path.as_str())) }
    }

    /// Likewise for a command, which may come to any path.
    pub fn check_command_approval(&self) -> Result<()> {
        if self.approved || !self.permissions.interrupts_commands() { Ok(()) } else { Err(unapproved("A command")) }
    }
}

fn unapproved(what: &str) -> SandboxError {
    SandboxError::denied(format!(
        "{what} needs a person's approval, which this call did not have. Repeat the call by itself, and it will ask."
    ))
}
