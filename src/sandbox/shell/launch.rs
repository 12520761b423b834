//! Describes how to start a command. `setup` builds the description, the tier extends it, and `supervisor` carries it
//! out.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::{OwnedFd, RawFd};
use std::path::PathBuf;

use rustix::process::Resource;

use super::os;
use super::proxy_listener::ProxyListener;
use super::syscalls::FIRST_FILE_FD;

/// Everything that is needed to start a command.
#[derive(Default)]
pub(super) struct LaunchSpec {
    /// The program's absolute path, followed by its arguments.
    pub argv: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
    pub cwd: PathBuf,
    /// The program's standard input. Without one, it reads from `/dev/null`.
    pub stdin: Option<OwnedFd>,
    /// The files that are open in the program, numbered from [`FIRST_FILE_FD`].
    pub files: Vec<OwnedFd>,
    pub limits: Vec<(Resource, u64)>,
    pub confinement: os::Confinement,
    /// Present if the command waits in its finished sandbox until the server lets it start.
    pub start_gate: Option<os::CommandStartGate>,
    /// The listener for the command's proxy, if the command has a network and its sandbox exists already.
    pub proxy_listener: Option<ProxyListener>,
    /// The sandbox writes to this file if processes outlive the shell, where the supervisor cannot tell.
    pub leftover_mark: Option<File>,
}

impl LaunchSpec {
    /// Adds a file that is open in the program, and returns its number there.
    pub fn pass_file(&mut self, file: impl Into<OwnedFd>) -> RawFd {
        self.files.push(file.into());
        FIRST_FILE_FD + self.files.len() as RawFd - 1
    }
}
