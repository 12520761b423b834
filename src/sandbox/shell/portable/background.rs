//! Stands in for what background processes need. These systems have none, because nothing here could freeze one.

use std::path::PathBuf;

use rustix::process::Pid;

use super::process::{MountPlaceholders, WarmSandboxes};
use crate::sandbox::shell::command::ShellCommand;
use crate::sandbox::shell::error::CommandFailure;
use crate::sandbox::shell::host_view::HostView;
use crate::sandbox::{Mounts, Permissions};

#[derive(Default)]
pub(in crate::sandbox::shell) struct FrozenTree {}

impl FrozenTree {
    pub fn freeze(&mut self, _: Pid) -> Result<(), &'static str> {
        Err("that needs Linux")
    }

    pub fn is_empty(&self) -> bool {
        true
    }

    pub fn mapped_files(&self) -> Vec<PathBuf> {
        Vec::new()
    }
}

/// Nothing can be denied to a command that is not confined.
pub(in crate::sandbox::shell) struct DeniedPaths;

impl DeniedPaths {
    pub fn find(
        _: &Mounts,
        _: &Permissions,
        _: &HostView,
        _: bool,
        _: &mut MountPlaceholders,
    ) -> Result<Self, CommandFailure> {
        Ok(Self)
    }

    pub fn covers(&self, _: &Self) -> bool {
        true
    }
}

/// Every command is on the host's own loopback.
pub(in crate::sandbox::shell) struct SharedLoopback;

impl SharedLoopback {
    pub fn exists(&self) -> bool {
        true
    }
}

impl WarmSandboxes {
    pub fn share_loopback(&self, _: &ShellCommand<'_>) -> SharedLoopback {
        SharedLoopback
    }
}
