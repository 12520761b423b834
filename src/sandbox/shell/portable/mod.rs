//! Stands in for `linux` on other Unix systems. There is no isolation tier, and a command is only its process group.

mod background;
mod process;
mod tier;

pub(super) use self::background::{DeniedPaths, FrozenTree, SharedLoopback};
pub(super) use self::process::{
    CommandStartGate, Confinement, KernelFeatures, MountPlaceholders, ResourceWatch, WarmSandboxes, anonymous_file,
    close_from, owns_connection, task_limit,
};
pub(super) use self::tier::IsolationTier;

pub(super) const LIMITS_NOTE: Option<&str> = Some(
    "On this system `sandbox.memory_mb` and `sandbox.processes` are not enforced, and a process that leaves its \
     process group outlives its command.",
);
