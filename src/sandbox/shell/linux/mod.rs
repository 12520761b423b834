//! The isolation tiers, and the Linux calls that the supervisor and the limits need. `portable` exports the same names
//! for other systems.

mod bpf;
mod bubblewrap;
mod calling_thread;
mod cargo_settings;
mod confinement;
mod connection_owner;
mod denied_paths;
mod enforceable;
mod file_watches;
mod frozen_tree;
mod java_options;
mod kernel;
mod landlock;
mod landlock_paths;
mod metadata;
mod namespace;
mod pattern_cache;
mod pattern_search;
mod placeholders;
mod plan;
mod process;
mod procfs;
mod requests;
mod resource_monitor;
mod resource_watcher;
mod restrictions;
mod sandbox_entry;
mod seccomp;
mod shared_memory;
mod signals;
mod sockets;
mod start_gate;
mod survey;
mod suspended_call;
mod tier;

pub(super) use self::bubblewrap::{SharedLoopback, WarmSandboxes};
pub(super) use self::confinement::Confinement;
pub(super) use self::connection_owner::owns_connection;
pub(super) use self::denied_paths::DeniedPaths;
pub(super) use self::frozen_tree::FrozenTree;
pub(super) use self::kernel::KernelFeatures;
pub(super) use self::placeholders::MountPlaceholders;
pub(super) use self::process::{anonymous_file, close_from};
pub(super) use self::resource_monitor::task_limit;
pub(super) use self::resource_watcher::ResourceWatch;
pub(super) use self::start_gate::CommandStartGate;
pub(super) use self::tier::IsolationTier;

/// A note for the operator about limits that this system cannot enforce. Linux enforces all of them.
pub(super) const LIMITS_NOTE: Option<&str> = None;
