//! Describes how to start a command. `setup` builds the description, the tier extends it, and `supervisor` carries it
//! out.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::process::Resource;

use super::os;

/// Everything that is needed to start a command.
pub(super) struct LaunchSpec {
    /// The program's absolute path, followed by its arguments.
    pub argv: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
    pub cwd: PathBuf,
    /// The files that are open in the program, numbered from [`FIRST_FILE_FD`](super::syscalls::FIRST_FILE_FD).
    pub files: Vec<OwnedFd>,
    pub limits: Vec<(Resource, u64)>,
    pub restrictions: Option<os::LandlockRestrictions>,
    /// Present if the tier can make the command wait in its finished sandbox.
    pub start_gate: Option<os::CommandStartGate>,
    /// Present if a sandbox that was created earlier could be used instead of a new sandbox.
    pub fingerprint: Option<os::SandboxFingerprint>,
    /// Whether the tier kills every process of the command when its supervisor is killed.
    pub dies_with_supervisor: bool,
}
