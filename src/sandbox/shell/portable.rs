//! Unix other than Linux: there is no tier, and a command is no more than its process group.

use std::convert::Infallible;
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd, RawFd};

use rustix::process::Pid;

use super::setup::Host;
use super::supervisor::{Fault, Launch, fork};
use super::view::View;
use super::{Command, Failure, Unavailable};
use crate::agent::{BadSetting, Isolation, SandboxConfig};
use crate::sandbox::{Mounts, Permissions};

pub(super) const LIMITS_NOTE: Option<&str> = Some(
    "On this system `sandbox.memory_mb` and `sandbox.processes` are not enforced, and a process that leaves its \
     process group outlives its command.",
);

pub(super) struct Kernel;

impl Kernel {
    pub fn current() -> Self {
        Self
    }
}

#[derive(Clone, PartialEq)]
pub(super) struct Tier(Infallible);

impl Tier {
    pub fn find(_: Isolation, _: &Host) -> Result<Vec<Self>, Unavailable> {
        Err(Unavailable {
            cause: "it needs Linux".into(),
            remedy: "Run Holdfast in a Linux container, or set `sandbox.isolation: none` to run commands unconfined."
                .into(),
        })
    }

    pub fn isolation(&self) -> Isolation {
        match self.0 {}
    }

    pub fn remedy(&self) -> &'static str {
        match self.0 {}
    }

    pub fn notes(&self, _: &View) -> Vec<String> {
        match self.0 {}
    }

    pub fn check(&self, _: &View, _: &Mounts, _: &Permissions) -> Result<(), BadSetting> {
        match self.0 {}
    }

    pub fn confine(&self, _: &mut Launch, _: &View, _: &Command<'_>, _: &mut Placeholders) -> Result<(), Failure> {
        match self.0 {}
    }
}

#[derive(Default)]
pub(super) struct Placeholders {}

pub(super) struct Restrictions(Infallible);

impl Restrictions {
    pub fn makes_requests(&self) -> bool {
        match self.0 {}
    }

    pub fn answer_request(&self) {
        match self.0 {}
    }

    pub fn apply(&self) -> Result<(), Fault> {
        match self.0 {}
    }
}

pub(super) struct Hold(Infallible);

impl Hold {
    pub fn release(&self) -> io::Result<Option<TcpListener>> {
        match self.0 {}
    }
}

impl AsFd for Hold {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self.0 {}
    }
}

pub(super) struct Likeness(Infallible);

impl Likeness {
    pub fn can_stand_for(&self, _: &Self) -> bool {
        match self.0 {}
    }
}

pub(super) struct Watchdog;

impl Watchdog {
    pub fn new(_: Pid, _: &SandboxConfig, _: Isolation) -> Self {
        Self
    }

    pub fn broken_limit(&mut self) -> Option<String> {
        None
    }
}

pub(super) fn task_ceiling(_: &SandboxConfig) -> Option<u64> {
    None
}

pub(super) fn nameless_file() -> io::Result<File> {
    tempfile::tempfile()
}

pub(super) fn spawn(child: &dyn Fn()) -> Result<Pid, Fault> {
    // SAFETY: the supervisor has one thread, and `child` executes a program or exits.
    unsafe { fork(child) }
}

pub(super) unsafe fn share_memory(child: &&dyn Fn(), _: &mut [MaybeUninit<u128>]) -> Result<Pid, Fault> {
    // SAFETY: the caller promises more than a fork needs.
    unsafe { fork(*child) }
}

pub(super) fn lock_memory() {}

pub(super) unsafe fn close_from(_: RawFd) -> bool {
    false
}

pub(super) fn kill_descendants() {}
