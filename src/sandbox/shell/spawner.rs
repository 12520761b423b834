//! The one thread that creates and reaps all supervisors.
//!
//! A supervisor that shares the server's memory also shares the thread-local storage of the thread that created it, and
//! the C library writes `errno` there. So that thread must outlive the supervisor, and this thread never ends. Since
//! all such supervisors have the same `errno`, they may read it only to word a failure.

use std::io;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use rustix::process::{self, Pid, WaitOptions};

use super::os::Confinement;
use super::service_thread::ServiceThread;
use super::syscalls::{SyscallError, without_signals};

const STACK_BYTES: usize = 256 << 10;
/// How long a process that has ended may wait to be reaped.
const REAP_INTERVAL: Duration = Duration::from_millis(250);

static SPAWNER: ServiceThread<SpawnRequest> = ServiceThread::new("spawner", serve);

/// A child of the server. It is not reaped while this value exists, so its id is not reused.
pub(super) struct SpawnedProcess {
    pub pid: Pid,
    _handle: Arc<()>,
}

struct SpawnRequest {
    confinement: Arc<Confinement>,
    supervise: Box<dyn Fn() + Send>,
    reply: SyncSender<Result<SpawnedProcess, SyscallError>>,
}

/// A process, and the memory that it may use until it has been reaped.
struct UnreapedProcess {
    pid: Pid,
    handle: Arc<()>,
    _supervise: Box<dyn Fn() + Send>,
    _stack: Box<[MaybeUninit<u128>]>,
}

/// Runs `supervise` in a new process, and blocks until that process has its own copies of the server's descriptors.
///
/// # Safety
/// `supervise` must only make system calls, and must not return.
pub(super) unsafe fn spawn(
    confinement: Arc<Confinement>,
    supervise: Box<dyn Fn() + Send>,
) -> io::Result<SpawnedProcess> {
    let (reply, spawned) = mpsc::sync_channel(1);
    SPAWNER.send(SpawnRequest { confinement, supervise, reply })?;
    Ok(spawned.recv().map_err(io::Error::other)??)
}

fn serve(requests: Receiver<SpawnRequest>) {
    let mut unreaped: Vec<UnreapedProcess> = Vec::new();
    without_signals(|| {
        loop {
            let request =
                if unreaped.is_empty() { requests.recv().ok() } else { requests.recv_timeout(REAP_INTERVAL).ok() };
            unreaped.extend(request.and_then(start));
            unreaped.retain(|process| !process.try_reap());
        }
    })
}

fn start(SpawnRequest { confinement, supervise, reply }: SpawnRequest) -> Option<UnreapedProcess> {
    let mut stack = Box::new_uninit_slice(STACK_BYTES / size_of::<u128>());
    // SAFETY: the caller of `spawn` vouches for `supervise`. Signals are blocked, this thread never ends, and both boxes
    // are kept until the process has been reaped.
    let pid = unsafe { confinement.start_supervisor(&*supervise, &mut stack) };
    let handle = Arc::new(());
    let _ = reply.send(pid.map(|pid| SpawnedProcess { pid, _handle: handle.clone() }));
    Some(UnreapedProcess { pid: pid.ok()?, handle, _supervise: supervise, _stack: stack })
}

impl UnreapedProcess {
    /// Returns whether the process is gone. A program that embeds Holdfast may have reaped it already.
    fn try_reap(&self) -> bool {
        Arc::strong_count(&self.handle) == 1
            && !matches!(process::waitpid(Some(self.pid), WaitOptions::NOHANG), Ok(None))
    }
}
