//! Commands that outlive their calls.
//!
//! A [`BackgroundProcess`] is started and confined as any command is, and a task of its own then follows it. What a
//! command holds only briefly, a background process must be able to give back, and `holdings` does that. The processes of
//! one thread are a [`ThreadProcesses`], which the thread's driver freezes for each of its commits.

mod holdings;
mod process;
mod start;
mod thread;

pub use self::process::BackgroundProcess;
pub use self::start::BackgroundRequest;
pub use self::thread::ThreadProcesses;

/// Whether this system can have background processes. Only on Linux can the server find and freeze all their children.
pub const SUPPORTS_BACKGROUND: bool = cfg!(target_os = "linux");
