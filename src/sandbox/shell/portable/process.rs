//! Process handling for systems other than Linux. The types that only a tier can create have no values.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd, RawFd};

use rustix::process::Pid;

use crate::agent::{Isolation, SandboxConfig};
use crate::sandbox::shell::syscalls::{SyscallError, fork};

pub(in crate::sandbox::shell) struct KernelFeatures;

impl KernelFeatures {
    pub fn current() -> Self {
        Self
    }
}

#[derive(Default)]
pub(in crate::sandbox::shell) struct MountPlaceholders {}

pub(in crate::sandbox::shell) struct LandlockRestrictions(Infallible);

impl LandlockRestrictions {
    pub fn makes_requests(&self) -> bool {
        match self.0 {}
    }

    pub fn answer_request(&self) {
        match self.0 {}
    }

    pub fn apply(&self) -> Result<(), SyscallError> {
        match self.0 {}
    }
}

pub(in crate::sandbox::shell) struct CommandStartGate(Infallible);

impl CommandStartGate {
    pub fn release(&self) -> io::Result<Option<TcpListener>> {
        match self.0 {}
    }
}

impl AsFd for CommandStartGate {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self.0 {}
    }
}

pub(in crate::sandbox::shell) struct SandboxFingerprint(Infallible);

impl SandboxFingerprint {
    pub fn can_replace(&self, _: &Self) -> bool {
        match self.0 {}
    }
}

pub(in crate::sandbox::shell) struct ResourceMonitor;

impl ResourceMonitor {
    pub fn new(_: Pid, _: &SandboxConfig, _: Isolation) -> Self {
        Self
    }

    pub fn exceeded_limit(&mut self) -> Option<String> {
        None
    }
}

pub(in crate::sandbox::shell) fn task_limit(_: &SandboxConfig) -> Option<u64> {
    None
}

pub(in crate::sandbox::shell) fn anonymous_file() -> io::Result<File> {
    tempfile::tempfile()
}

pub(in crate::sandbox::shell) fn spawn(child: &dyn Fn()) -> Result<Pid, SyscallError> {
    // SAFETY: the supervisor has one thread, and `child` executes a program or exits.
    unsafe { fork(child) }
}

pub(in crate::sandbox::shell) unsafe fn spawn_sharing_memory(
    child: &&dyn Fn(),
    _: &mut [MaybeUninit<u128>],
) -> Result<Pid, SyscallError> {
    // SAFETY: the caller guarantees more than a fork needs.
    unsafe { fork(*child) }
}

pub(in crate::sandbox::shell) fn forbid_memory_access() {}

pub(in crate::sandbox::shell) unsafe fn close_from(_: RawFd) -> bool {
    false
}

pub(in crate::sandbox::shell) fn kill_descendants() {}
