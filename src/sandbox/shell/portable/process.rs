//! Process handling for systems other than Linux. The types that only a tier can create have no values.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, RawFd};

use rustix::process::Pid;

use crate::agent::SandboxConfig;
use crate::sandbox::shell::proxy_listener::ProxyListener;
use crate::sandbox::shell::syscalls::{SyscallError, fork};

pub(in crate::sandbox::shell) struct KernelFeatures;

impl KernelFeatures {
    pub fn current() -> Self {
        Self
    }
}

#[derive(Default)]
pub(in crate::sandbox::shell) struct MountPlaceholders {}

impl MountPlaceholders {
    pub fn is_empty(&self) -> bool {
        true
    }
}

#[derive(Default)]
pub(in crate::sandbox::shell) struct WarmSandboxes {}

impl WarmSandboxes {
    pub fn clear(&self) {}
}

/// Nothing confines a command, and its processes are created by `fork`.
#[derive(Default)]
pub(in crate::sandbox::shell) struct Confinement {}

impl Confinement {
    pub fn sandbox_id(&self) -> Option<usize> {
        None
    }

    pub fn adopts_orphans(&self) -> bool {
        false
    }

    pub fn exposes_supervisor(&self) -> bool {
        true
    }

    pub unsafe fn start_supervisor(
        &self,
        supervise: &dyn Fn(),
        _: &mut [MaybeUninit<u128>],
    ) -> Result<Pid, SyscallError> {
        // SAFETY: the caller guarantees more than a fork needs.
        unsafe { fork(supervise) }
    }

    pub fn start_shell(&self, become_shell: &dyn Fn()) -> Result<Pid, SyscallError> {
        // SAFETY: the supervisor has one thread, and `become_shell` executes a program or exits.
        unsafe { fork(become_shell) }
    }

    pub fn restrict(&self) -> Result<(), SyscallError> {
        Ok(())
    }

    pub fn makes_requests(&self) -> bool {
        false
    }

    pub fn answer_request(&self) -> Option<std::time::Duration> {
        None
    }

    pub fn kill_descendants(&self) {}
}

pub(in crate::sandbox::shell) struct CommandStartGate(Infallible);

impl CommandStartGate {
    pub fn release(&self) -> io::Result<ProxyListener> {
        match self.0 {}
    }
}

impl AsFd for CommandStartGate {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self.0 {}
    }
}

pub(in crate::sandbox::shell) struct ResourceWatch;

impl ResourceWatch {
    pub fn start(_: Pid, _: &Confinement, _: &SandboxConfig, _: Box<dyn FnOnce(String) + Send>) -> io::Result<Self> {
        Ok(Self)
    }
}

pub(in crate::sandbox::shell) fn task_limit(_: &SandboxConfig) -> Option<u64> {
    None
}

pub(in crate::sandbox::shell) fn anonymous_file() -> io::Result<File> {
    tempfile::tempfile()
}

pub(in crate::sandbox::shell) unsafe fn close_from(_: RawFd) -> bool {
    false
}

/// No command has a proxy on this system.
pub fn owns_connection(_: rustix::process::Pid, _client: std::net::SocketAddr, _proxy: std::net::SocketAddr) -> bool {
    false
}
