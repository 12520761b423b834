//! Builds a sandbox that outlives its commands.
//!
//! Bubblewrap runs a shell that only waits, the holder. The server opens the holder's namespaces, and kills it. So a
//! warm sandbox is a few descriptors, with no process and no thread, and it ends with the server.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use super::fingerprint::{MountTableWatch, SandboxFingerprint};
use crate::sandbox::shell::error::CommandFailure;
use crate::sandbox::shell::launch::LaunchSpec;
use crate::sandbox::shell::linux::namespace::{BubblewrapInfo, SETUP_TIMEOUT, SandboxNamespaces};
use crate::sandbox::shell::output::OutputCollector;
use crate::sandbox::shell::supervisor_process::SupervisorProcess;

/// Says that the sandbox is ready, and waits on its output, which is a socket.
pub(super) const HOLDER_SCRIPT: &str = r"printf '\0'; read -r _ <&1";
/// The most descriptors that a warm sandbox holds.
pub(super) const DESCRIPTORS_PER_SANDBOX: u64 = 5;
const MAX_SETUP_OUTPUT_BYTES: u64 = 64 << 10;

/// A sandbox that commands can enter.
pub(super) struct WarmSandbox {
    pub namespaces: Arc<SandboxNamespaces>,
    /// This is `None` if a path was replaced while bubblewrap mounted it, so that the sandbox must not be used again.
    fingerprint: Option<SandboxFingerprint>,
    /// The sandbox's own mounts. The kernel removes a mount whose mount point the host has removed or replaced, which
    /// uncovers the new entry.
    mount_table: MountTableWatch,
}

impl WarmSandbox {
    /// Runs `holder`, in which bubblewrap writes to `info` and then runs [`HOLDER_SCRIPT`].
    pub fn build(mut holder: LaunchSpec, info: File, fingerprint: SandboxFingerprint) -> Result<Self, CommandFailure> {
        let (output, holders_end) = UnixStream::pair()?;
        output.set_read_timeout(Some(SETUP_TIMEOUT))?;
        let supervisor = SupervisorProcess::start(&mut holder, holders_end.into())?;
        let sandbox = wait_until_ready(&output).and_then(|()| Self::open(info, fingerprint));
        supervisor.kill_and_wait();
        sandbox
    }

    fn open(mut info: File, fingerprint: SandboxFingerprint) -> Result<Self, CommandFailure> {
        info.rewind()?;
        let info = BubblewrapInfo::read(BufReader::new(info))?;
        let process = info.process_folder();
        let mount_table = MountTableWatch::open(&process)?;
        let fingerprint = fingerprint.is_mounted_in(&process.join("root")).then_some(fingerprint);
        Ok(Self { namespaces: Arc::new(SandboxNamespaces::open(&process, &info)?), fingerprint, mount_table })
    }

    /// Whether this sandbox is the same as one that bubblewrap would now build for `wanted`.
    pub fn matches(&mut self, wanted: &SandboxFingerprint) -> bool {
        self.fingerprint.as_ref() == Some(wanted) && self.mount_table.changes() == 0
    }
}

fn wait_until_ready(output: &UnixStream) -> Result<(), CommandFailure> {
    let mut printed = Vec::new();
    BufReader::new(output.take(MAX_SETUP_OUTPUT_BYTES)).read_until(0, &mut printed)?;
    let mut collector = OutputCollector::exact();
    collector.push(&printed, &mut drop);
    if collector.started() { Ok(()) } else { Err(collector.failure_to_start()) }
}
