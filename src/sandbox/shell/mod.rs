//! Runs commands in isolation.
//!
//! [`Shell::open`] picks an isolation tier by trying it. [`Shell::run`] plans a command on a blocking thread (`startup`),
//! and has the `spawner` create its `supervisor`, the process that starts the shell inside the tier. From then on the
//! command needs no thread: a future reads its output (`execution`). If that future or the server ends, the command does
//! not outlive it. A `standby` shell may have been started for it in advance. A `background` process is a command that
//! outlives its call.
//!
//! A command sees its mounts and the `host_view`: the system folders, and the `toolchains` on the server's `PATH`. It
//! has no network, except for the hosts that its `proxy` lets it reach.

mod background;
mod cleanup;
mod command;
mod command_protection;
mod connection_gate;
mod error;
mod execution;
mod freezer;
mod host;
mod host_view;
mod launch;
#[cfg(target_os = "linux")]
mod linux;
mod local;
mod maven_settings;
mod moved_venv;
mod network_access;
mod output;
mod output_pipe;
#[cfg(not(target_os = "linux"))]
mod portable;
mod proxy;
mod proxy_listener;
mod remote;
mod remote_execution;
mod service_thread;
mod setup;
mod spawner;
mod standby;
mod startup;
mod supervisor;
mod supervisor_process;
mod syscalls;
mod terminal;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod tier_selection;
mod toolchains;
mod workspace_permit;

pub use self::background::{BackgroundProcess, BackgroundRequest, SUPPORTS_BACKGROUND, ThreadProcesses};
pub use self::command::{CommandEnd, CommandOutcome, ProgramInvocation, ScriptOrProgram, ShellCommand};
pub use self::connection_gate::{CallConnections, ConnectionGate};
pub use self::error::ShellUnavailable;
#[cfg(target_os = "linux")]
use self::linux as os;
pub use self::local::Shell;
pub use self::network_access::{NetworkAccess, NetworkNeed};
#[cfg(not(target_os = "linux"))]
use self::portable as os;
pub use self::proxy::SecretTextMasker;
pub use self::remote::RemoteShell;
pub use self::setup::HOME_FILE;
