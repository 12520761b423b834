//! The strongest tier. A command gets its own namespaces, and a root folder that holds only the host view and the
//! mounts. No option newer than bubblewrap 0.4 is used.
//!
//! Bubblewrap takes far longer to build a sandbox than a shell takes to start. So a thread's sandbox is kept `warm` in
//! a `cache`, and serves each command whose `fingerprint` it has.

mod cache;
mod fingerprint;
mod git;
mod loopback;
mod options;
mod root;
mod tier;
mod warm;

pub(in crate::sandbox::shell) use self::cache::WarmSandboxes;
pub(in crate::sandbox::shell) use self::loopback::SharedLoopback;
pub(super) use self::tier::BubblewrapTier;
