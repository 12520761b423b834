//! The process that parses one document.
//!
//! It is the running program, started again. A program that embeds Holdfast has a `main` of its own, so `entry` takes
//! the process over before `main` runs. Unlike a fork, the process holds none of the server's memory, keys or locks.

#[cfg(target_os = "linux")]
mod confinement;
#[cfg(target_os = "linux")]
mod entry;
#[cfg(not(target_os = "linux"))]
#[path = "unsupported.rs"]
mod entry;
mod launch;
mod limits;

pub use self::launch::{DocumentSource, convert};
