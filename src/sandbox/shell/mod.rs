//! Runs commands in isolation.
//!
//! [`Shell::open`] picks an isolation tier by trying it. [`Shell::run`] gives each command a thread (`execution`). That
//! thread starts a `supervisor` process, which starts the shell inside the tier. If the thread or the supervisor ends,
//! the command does not outlive it.
//!
//! A command sees its mounts and the `host_view`: the system folders, and the `toolchains` on the server's `PATH`. It
//! has no network, except for the hosts that its `proxy` lets it reach. Its sandbox may be a `spare` that was created
//! in advance.

mod command;
mod command_protection;
mod error;
mod execution;
mod host;
mod host_view;
mod launch;
#[cfg(target_os = "linux")]
mod linux;
mod local;
mod output;
#[cfg(not(target_os = "linux"))]
mod portable;
mod proxy;
mod remote;
mod remote_execution;
mod setup;
mod spare;
mod startup;
mod supervisor;
mod syscalls;
mod terminal;
#[cfg(all(test, target_os = "linux"))]
mod tests;
mod tier_selection;
mod toolchains;
mod workspace_permit;

pub use self::command::{CommandEnd, CommandOutcome, ProgramInvocation, ScriptOrProgram, ShellCommand};
pub use self::error::ShellUnavailable;
#[cfg(target_os = "linux")]
use self::linux as os;
pub use self::local::Shell;
#[cfg(not(target_os = "linux"))]
use self::portable as os;
pub use self::remote::RemoteShell;
pub use self::setup::HOME_FILE;
pub use self::spare::SpareSandboxes;
