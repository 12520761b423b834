//! The server's side of a [`supervisor`](super::supervisor).

use std::ffi::c_int;
use std::fs::File;
use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{self, Pid, Signal};

use super::launch::LaunchSpec;
use super::os::Confinement;
use super::spawner::{self, SpawnedProcess};
use super::supervisor::{
    CONTROL_SOCKET_FD, DescriptorTable, ExecSpec, KILLED, LEFT_PROCESSES, START_GATE_FD, supervise,
};

/// How long killing may take. Only a process that is stuck in the kernel needs longer.
pub(super) const KILL_TIMEOUT: Duration = Duration::from_secs(30);

/// How a supervisor's command ended.
pub(super) enum SupervisorReport {
    /// The shell ended by itself, and no process of the command is left.
    Ended {
        status: ExitStatus,
        /// Whether the supervisor had to kill processes that outlived the shell.
        left_processes: bool,
    },
    /// The server closed the control socket, and no process of the command is left.
    Killed,
    /// The supervisor itself was killed.
    Missing,
}

/// The server's handle on a supervisor. Dropping the handle kills the command.
pub(super) struct SupervisorProcess {
    process: SpawnedProcess,
    /// Becomes readable once the command has ended.
    control_socket: UnixStream,
    pub confinement: Arc<Confinement>,
    killed_at: OnceLock<Instant>,
    /// See [`LaunchSpec::leftover_mark`].
    leftover_mark: Option<File>,
}

impl SupervisorProcess {
    /// Starts the command, with `output` as its standard output and error. Takes the files and the confinement out of
    /// `launch`.
    pub fn start(launch: &mut LaunchSpec, output: OwnedFd) -> io::Result<Self> {
        let (control_socket, supervisor_end) = UnixStream::pair()?;
        control_socket.set_nonblocking(true)?;
        let input = launch.stdin.take().map_or_else(|| File::open("/dev/null").map(OwnedFd::from), Ok)?;
        let files = std::mem::take(&mut launch.files);
        let mut descriptors = DescriptorTable::default();
        let standard = [input.as_raw_fd(), output.as_raw_fd(), output.as_raw_fd()];
        let inherited = standard.into_iter().chain(files.iter().map(AsRawFd::as_raw_fd));
        for (slot, fd) in descriptors.iter_mut().zip(inherited) {
            *slot = Some(fd);
        }
        descriptors[CONTROL_SOCKET_FD as usize] = Some(supervisor_end.as_raw_fd());
        descriptors[START_GATE_FD as usize] =
            launch.start_gate.as_ref().map(|start_gate| start_gate.as_fd().as_raw_fd());

        let confinement = Arc::new(std::mem::take(&mut launch.confinement));
        let program = ExecSpec::new(launch, confinement.clone())?;
        // SAFETY: `supervise` only makes system calls, and does not return.
        let process =
            unsafe { spawner::spawn(confinement.clone(), Box::new(move || supervise(&program, descriptors))) }?;
        Ok(Self {
            process,
            control_socket,
            confinement,
            killed_at: OnceLock::new(),
            leftover_mark: launch.leftover_mark.take(),
        })
    }

    pub fn pid(&self) -> Pid {
        self.process.pid
    }

    /// Resumes the supervisor, because an unconfined command can stop it with a signal.
    pub fn wake(&self) {
        let _ = process::kill_process(self.pid(), Signal::CONT);
    }

    /// Makes the supervisor kill the command.
    pub fn kill(&self) {
        self.killed_at.get_or_init(Instant::now);
        let _ = self.control_socket.shutdown(Shutdown::Write);
        self.wake();
    }

    /// Returns when [`Self::kill`] was first called.
    pub fn killed_at(&self) -> Option<Instant> {
        self.killed_at.get().copied()
    }

    /// Kills the command, and blocks until its processes are gone or [`KILL_TIMEOUT`] has passed.
    pub fn kill_and_wait(&self) {
        self.kill();
        let timeout = Timespec::try_from(KILL_TIMEOUT).ok();
        let mut sources = [PollFd::new(&self.control_socket, PollFlags::IN)];
        let _ = rustix::io::retry_on_intr(|| poll(&mut sources, timeout.as_ref()));
    }

    /// Reads the report. Fails with `WouldBlock` while the command runs.
    pub fn read_report(&self) -> io::Result<SupervisorReport> {
        let mut bytes = [0; size_of::<c_int>()];
        let is_marked = |mark: &File| mark.metadata().is_ok_and(|mark| mark.len() > 0);
        match (&self.control_socket).read_exact(&mut bytes).map(|()| c_int::from_ne_bytes(bytes)) {
            Ok(KILLED) => Ok(SupervisorReport::Killed),
            Ok(report) => Ok(SupervisorReport::Ended {
                status: ExitStatus::from_raw(report & !LEFT_PROCESSES),
                left_processes: report & LEFT_PROCESSES != 0 || self.leftover_mark.as_ref().is_some_and(is_marked),
            }),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Err(error),
            Err(_) => Ok(SupervisorReport::Missing),
        }
    }
}

impl AsRawFd for SupervisorProcess {
    fn as_raw_fd(&self) -> RawFd {
        self.control_socket.as_raw_fd()
    }
}
