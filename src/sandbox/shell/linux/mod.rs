//! The isolation tiers, and the Linux calls that the supervisor and the limits need. `portable` exports the same names
//! for other systems.

mod bubblewrap;
mod cargo_settings;
mod enforceable;
mod fingerprint;
mod kernel;
mod landlock;
mod landlock_paths;
mod metadata;
mod namespace;
mod placeholders;
mod plan;
mod process;
mod procfs;
mod requests;
mod resource_monitor;
mod restrictions;
mod seccomp;
mod signals;
mod survey;
mod tier;

pub(super) use self::fingerprint::SandboxFingerprint;
pub(super) use self::kernel::KernelFeatures;
pub(super) use self::namespace::CommandStartGate;
pub(super) use self::placeholders::MountPlaceholders;
pub(super) use self::process::{anonymous_file, close_from, forbid_memory_access, spawn, spawn_sharing_memory};
pub(super) use self::procfs::kill_descendants;
pub(super) use self::resource_monitor::{ResourceMonitor, task_limit};
pub(super) use self::restrictions::LandlockRestrictions;
pub(super) use self::tier::IsolationTier;

/// A note for the operator about limits that this system cannot enforce. Linux enforces all of them.
pub(super) const LIMITS_NOTE: Option<&str> = None;
