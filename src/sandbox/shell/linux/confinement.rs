//! What each tier does in a command's supervisor, and in the process that becomes its shell. Nothing here allocates.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{self, DumpableBehavior, Pid};

use super::namespace::SandboxNamespaces;
use super::process::{clone, spawn_shell};
use super::procfs;
use super::restrictions::LandlockRestrictions;
use super::sandbox_entry::SandboxEntry;
use crate::sandbox::shell::syscalls::{SyscallError, fork};

/// How one command is confined.
#[derive(Default)]
pub enum Confinement {
    #[default]
    None,
    Landlock(LandlockRestrictions),
    /// The supervisor runs bubblewrap, which builds a sandbox for this command alone. If another sandbox is named, the
    /// new one is built inside that sandbox's network.
    NewSandbox(Option<Arc<SandboxNamespaces>>),
    /// The supervisor is the init process of the command's process namespace, in a sandbox that exists already.
    WarmSandbox(SandboxEntry),
}

impl Confinement {
    /// Whether the supervisor shares the server's memory. When memory runs out, the kernel kills all processes that
    /// share it. So sharing is safe only for a command that dies with its supervisor, or that the kernel kills first.
    fn shares_memory(&self) -> bool {
        match self {
            Self::None => false,
            Self::Landlock(restrictions) => restrictions.is_killed_before_server,
            Self::NewSandbox(_) | Self::WarmSandbox(_) => true,
        }
    }

    /// Whether the command can send its supervisor a signal that stops it.
    pub fn exposes_supervisor(&self) -> bool {
        match self {
            Self::None => true,
            Self::Landlock(restrictions) => !restrictions.confines_signals,
            Self::NewSandbox(_) | Self::WarmSandbox(_) => false,
        }
    }

    /// Whether the supervisor's children are the command's own processes. A new sandbox has an init process that adopts those.
    pub fn adopts_orphans(&self) -> bool {
        !matches!(self, Self::NewSandbox(_))
    }

    /// Identifies the warm sandbox that the command enters, unless the command adds mounts that last only as long as it
    /// does. The id is not reused while this value exists.
    pub fn sandbox_id(&self) -> Option<usize> {
        match self {
            Self::WarmSandbox(entry) if entry.masks.is_empty() => Some(Arc::as_ptr(&entry.namespaces).addr()),
            _ => None,
        }
    }

    /// Runs `supervise` in a new child of the server.
    ///
    /// # Safety
    /// The requirements of [`clone`] apply.
    pub unsafe fn start_supervisor(
        &self,
        supervise: &dyn Fn(),
        stack: &mut [MaybeUninit<u128>],
    ) -> Result<Pid, SyscallError> {
        // SAFETY: the caller meets the requirements of `clone`, which include those of a fork.
        unsafe {
            match self {
                Self::WarmSandbox(entry) => entry.start_supervisor(supervise, stack),
                Self::NewSandbox(Some(other)) => other.network.start_process(supervise, stack),
                _ if self.shares_memory() => clone(supervise, stack, 0),
                _ => fork(supervise),
            }
        }
    }

    /// In the supervisor: runs `become_shell`, which executes a program or exits, in a new process.
    pub fn start_shell(&self, become_shell: &dyn Fn()) -> Result<Pid, SyscallError> {
        if let Self::WarmSandbox(entry) = self {
            entry.mount_own_folders()?;
        }
        let shell = spawn_shell(become_shell)?;
        // This keeps other processes from reading a copy of the server's memory. The tier already keeps commands out,
        // so it is a second defence.
        if !self.shares_memory() {
            let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
        }
        Ok(shell)
    }

    /// Restricts the process that is about to execute the shell.
    pub fn restrict(&self) -> Result<(), SyscallError> {
        match self {
            Self::None | Self::NewSandbox(_) => Ok(()),
            Self::Landlock(restrictions) => restrictions.apply(),
            Self::WarmSandbox(entry) => entry.restrict(),
        }
    }

    /// Whether [`Self::restrict`] leaves the supervisor a seccomp listener.
    pub fn makes_requests(&self) -> bool {
        matches!(self, Self::Landlock(restrictions) if restrictions.makes_requests())
    }

    /// In the supervisor: answers the system call that seccomp has suspended, if there is one. Returns the time after
    /// which this must be called again, even if no further call arrives.
    pub fn answer_request(&self) -> Option<Duration> {
        match self {
            Self::Landlock(restrictions) => restrictions.answer_request(),
            _ => None,
        }
    }

    /// In the supervisor: kills the command's processes. The supervisor repeats this until it has no child.
    pub fn kill_descendants(&self) {
        if matches!(self, Self::WarmSandbox(_)) && process::getpid().is_init() {
            // SAFETY: the call takes only numbers. It reaches every other process of the command's namespace.
            unsafe { libc::kill(-1, libc::SIGKILL) };
        } else {
            procfs::kill_descendants();
        }
    }
}
