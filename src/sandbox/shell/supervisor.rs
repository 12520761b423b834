//! The process that owns a command. The supervisor starts the shell and adopts the shell's orphans. When the shell
//! exits, or the server's end of the control socket closes (as it does when the server is killed), the supervisor kills
//! every remaining process, sends its report, and exits.
//!
//! The supervisor is a child of the server that never executes another program, because in a library the executable
//! belongs to somebody else. The server's threads may hold locks, so code in the supervisor only makes system calls,
//! and never allocates. The supervisor is also the parent that `--die-with-parent` refers to, so the end of a server
//! thread kills nothing.
//!
//! A fork takes time in proportion to the server's memory, so the supervisor shares that memory instead where it can.
//! When memory runs out, the kernel kills all processes that share it. So sharing is safe only for a command that dies
//! with its supervisor.

use std::convert::Infallible;
use std::ffi::{CString, OsString, c_char, c_int};
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::ptr;
use std::sync::mpsc;

use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

use super::launch::LaunchSpec;
use super::os;
use super::syscalls::{SECCOMP_LISTENER_FD, SyscallError, checked, fork, set_signal_mask, signal_set, without_signals};

/// The supervisor's end of the control socket. The descriptors below this number belong to the command.
const CONTROL_SOCKET_FD: RawFd = 9;
/// Keeps the server's end of an [`os::CommandStartGate`] open, because closing it would let the command start.
const START_GATE_FD: RawFd = 10;
/// Reported in place of a wait status when the supervisor killed the shell.
const KILLED: c_int = -1;
/// How long killed processes are given to die before the supervisor looks for survivors.
const KILL_GRACE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 10_000_000 };
const STACK_BYTES: usize = 256 << 10;

/// The descriptors to pass on, indexed by the number that each will have in the supervisor.
type DescriptorTable = [Option<RawFd>; SECCOMP_LISTENER_FD as usize];

/// What the supervisor tells the server once no process of the command is left.
pub(super) enum SupervisorReport {
    /// The shell ended by itself.
    Ended(ExitStatus),
    /// The server closed the control socket, so the supervisor killed the command.
    Killed,
}

/// The server's handle on a supervisor. Dropping the handle stops nothing. A separate thread reaps the process once the
/// process has ended and the handle has been dropped.
pub(super) struct SupervisorProcess {
    pid: Pid,
    _unreaped: mpsc::Sender<Infallible>,
}

impl SupervisorProcess {
    pub fn start(launch: &mut LaunchSpec, output: OwnedFd, control_socket: OwnedFd) -> io::Result<Self> {
        let input = File::open("/dev/null")?;
        let files = std::mem::take(&mut launch.files);
        let mut descriptors = DescriptorTable::default();
        let standard = [input.as_raw_fd(), output.as_raw_fd(), output.as_raw_fd()];
        let inherited = standard.into_iter().chain(files.iter().map(AsRawFd::as_raw_fd));
        for (slot, fd) in descriptors.iter_mut().zip(inherited) {
            *slot = Some(fd);
        }
        descriptors[CONTROL_SOCKET_FD as usize] = Some(control_socket.as_raw_fd());
        descriptors[START_GATE_FD as usize] =
            launch.start_gate.as_ref().map(|start_gate| start_gate.as_fd().as_raw_fd());
        let env = launch.env.iter().map(|(name, value)| [name.as_os_str(), value].join("=".as_ref()));
        let program = ExecSpec {
            argv: CStringArray::new(launch.argv.iter().cloned())?,
            env: CStringArray::new(env)?,
            cwd: CString::new(launch.cwd.clone().into_os_string().into_vec())?,
            limits: launch.limits.clone(),
            restrictions: launch.restrictions.take(),
            shares_memory: launch.dies_with_supervisor,
        };

        let (started, pid) = mpsc::sync_channel(1);
        let (_unreaped, dropped) = mpsc::channel();
        let meanwhile = move |pid| {
            let _ = started.send(pid);
            let _ = dropped.recv();
        };
        std::thread::Builder::new()
            .name("reaper".into())
            .spawn(move || start_and_reap(&program, descriptors, meanwhile))?;
        // The descriptors must stay open until the process has its own copies.
        let pid = pid.recv().map_err(io::Error::other)?.map_err(|error| error.errno)?;
        Ok(Self { pid, _unreaped })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Resumes the supervisor, because an unconfined command can stop it with a signal.
    pub fn wake(&self) {
        let _ = process::kill_process(self.pid, Signal::CONT);
    }

    /// Reads the supervisor's report. Call this once the control socket is readable. There is no report if the
    /// supervisor was killed.
    pub fn finish(self, mut control_socket: &UnixStream) -> Option<SupervisorReport> {
        let mut bytes = [0; size_of::<c_int>()];
        control_socket.read_exact(&mut bytes).ok().map(|()| match c_int::from_ne_bytes(bytes) {
            KILLED => SupervisorReport::Killed,
            status => SupervisorReport::Ended(ExitStatus::from_raw(status)),
        })
    }
}

/// Starts the supervisor process, calls `meanwhile`, and reaps the process. A process that shares the server's memory
/// borrows this stack frame and this thread's `errno`, so the thread does nothing but wait.
fn start_and_reap(program: &ExecSpec, descriptors: DescriptorTable, meanwhile: impl FnOnce(Result<Pid, SyscallError>)) {
    let child: &dyn Fn() = &|| supervise(program, descriptors);
    let mut stack = Box::new_uninit_slice(STACK_BYTES / size_of::<u128>());
    // SAFETY: `supervise` is async-signal-safe and does not return. The values that it borrows live until the process
    // has been reaped.
    let pid = without_signals(|| unsafe {
        if program.shares_memory { os::spawn_sharing_memory(&child, &mut stack) } else { fork(child) }
    });
    meanwhile(pid);
    if let Ok(pid) = pid {
        let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(pid), WaitOptions::empty()));
    }
}

/// A null-terminated array of C strings, for `execve`.
struct CStringArray {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

// SAFETY: the pointers point into `_owned`, which moves with them and never changes.
unsafe impl Send for CStringArray {}

impl CStringArray {
    fn new(strings: impl Iterator<Item = OsString>) -> io::Result<Self> {
        let owned = strings.map(|string| CString::new(string.into_vec())).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { pointers: owned.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect(), _owned: owned })
    }
}

/// A [`LaunchSpec`] converted to a form that the supervisor can use without allocating.
struct ExecSpec {
    argv: CStringArray,
    env: CStringArray,
    cwd: CString,
    limits: Vec<(Resource, u64)>,
    restrictions: Option<os::LandlockRestrictions>,
    shares_memory: bool,
}

// Everything below runs in the supervisor process.

fn supervise(program: &ExecSpec, descriptors: DescriptorTable) -> ! {
    extern "C" fn interrupt(_: c_int) {}

    if arrange_descriptors(descriptors).is_err() {
        exit(1);
    }
    // Once the supervisor has left the server's session, signals to the server's process group or from its terminal do
    // not reach the supervisor.
    let _ = process::setsid();
    // SAFETY: the handler does nothing. It exists so that the end of a child interrupts `wait_for_event`.
    unsafe { libc::signal(libc::SIGCHLD, interrupt as *const () as libc::sighandler_t) };
    let shell = os::spawn(&|| {
        let Err(error) = execute(program);
        fail(error)
    })
    .unwrap_or_else(|error| fail(error));
    if !program.shares_memory {
        os::forbid_memory_access();
    }
    for fd in 0..CONTROL_SOCKET_FD {
        // SAFETY: nothing in this process owns or uses these descriptors.
        unsafe { libc::close(fd) };
    }

    let mut status = KILLED;
    let requester = program.restrictions.as_ref().filter(|restrictions| restrictions.makes_requests());
    while reap(shell, &mut status) && status == KILLED {
        let watched: &[RawFd] =
            if requester.is_some() { &[CONTROL_SOCKET_FD, SECCOMP_LISTENER_FD] } else { &[CONTROL_SOCKET_FD] };
        if wait_for_event(watched, None) == Some(CONTROL_SOCKET_FD) {
            break;
        }
        if let Some(restrictions) = requester {
            restrictions.answer_request();
        }
    }

    // Usually the process group contains every process of the command, which saves the search through /proc.
    let _ = process::kill_process_group(shell, Signal::KILL);
    let mut first = true;
    while reap(shell, &mut 0) {
        if !std::mem::take(&mut first) {
            os::kill_descendants();
        }
        wait_for_event(&[], Some(&KILL_GRACE));
    }
    let report = status.to_ne_bytes();
    // SAFETY: the buffer is as long as stated. SIGPIPE is blocked.
    unsafe { libc::write(CONTROL_SOCKET_FD, report.as_ptr().cast(), report.len()) };
    exit(0)
}

/// Gives each descriptor the number of its slot, and closes every other descriptor.
fn arrange_descriptors(mut descriptors: DescriptorTable) -> Result<(), SyscallError> {
    // SAFETY: the owners of this process's descriptors are in the server, and never run here.
    unsafe {
        for fd in descriptors.iter_mut().flatten() {
            *fd = checked("dup", libc::fcntl(*fd, libc::F_DUPFD, SECCOMP_LISTENER_FD))?;
        }
        for (slot, fd) in (0..).zip(descriptors) {
            match fd {
                Some(fd) => drop(checked("dup2", libc::dup2(fd, slot))?),
                None => drop(libc::close(slot)),
            }
        }
        for fd in [CONTROL_SOCKET_FD, START_GATE_FD].into_iter().filter(|&fd| descriptors[fd as usize].is_some()) {
            checked("fcntl", libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC))?;
        }
        if !os::close_from(SECCOMP_LISTENER_FD) {
            let limit = process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
            for fd in SECCOMP_LISTENER_FD..limit.min(1 << 20) as RawFd {
                libc::close(fd);
            }
        }
    }
    Ok(())
}

/// In the supervisor's child: applies the limits and restrictions, and executes the program.
fn execute(program: &ExecSpec) -> Result<Infallible, SyscallError> {
    process::setsid().map_err(SyscallError::during("setsid"))?;
    process::chdir(program.cwd.as_c_str()).map_err(SyscallError::during("entering the workspace"))?;
    for &(resource, wanted) in &program.limits {
        let limit = Some(process::getrlimit(resource).current.map_or(wanted, |held| held.min(wanted)));
        process::setrlimit(resource, Rlimit { current: limit, maximum: limit })
            .map_err(SyscallError::during("setrlimit"))?;
    }
    if let Some(restrictions) = &program.restrictions {
        restrictions.apply()?;
    }
    for signal in 1..=64 {
        // SAFETY: this restores the default action. A number that is not a signal is refused.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    set_signal_mask(&signal_set(libc::sigemptyset));
    let argv = &program.argv.pointers;
    let env = &program.env.pointers;
    // SAFETY: both are lists of C strings that end with a null pointer, and so have a first item.
    checked("exec", unsafe { libc::execve(argv[0], argv.as_ptr(), env.as_ptr()) })?;
    Err(SyscallError { step: "exec", errno: Errno::IO })
}

/// Reaps the children that have ended, and stores the shell's wait status in `status`. Returns whether any children are
/// left.
fn reap(shell: Pid, status: &mut c_int) -> bool {
    loop {
        match process::wait(WaitOptions::NOHANG) {
            Ok(Some((pid, ended))) if pid == shell => *status = ended.as_raw(),
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// Waits until a child ends, the timeout expires, or one of `fds` is readable. Returns the first readable descriptor.
fn wait_for_event(fds: &[RawFd], timeout: Option<&libc::timespec>) -> Option<RawFd> {
    let mut mask = signal_set(libc::sigfillset);
    // SAFETY: a zeroed set is empty, the descriptors are far below FD_SETSIZE, and the pointers are valid or null.
    unsafe {
        libc::sigdelset(&mut mask, libc::SIGCHLD);
        let mut set: libc::fd_set = std::mem::zeroed();
        fds.iter().for_each(|&fd| libc::FD_SET(fd, &mut set));
        let timeout = timeout.map_or(ptr::null(), ptr::from_ref);
        let ready = libc::pselect(SECCOMP_LISTENER_FD + 1, &mut set, ptr::null_mut(), ptr::null_mut(), timeout, &mask);
        fds.iter().copied().find(|&fd| ready > 0 && libc::FD_ISSET(fd, &set))
    }
}

/// Prints the error to standard error and exits.
fn fail(error: SyscallError) -> ! {
    let mut line = io::Cursor::new([0; 128]);
    let _ = write!(line, "{} failed (os error {})", error.step, error.errno.raw_os_error());
    // SAFETY: the cursor's position is within its buffer.
    unsafe { libc::write(libc::STDERR_FILENO, line.get_ref().as_ptr().cast(), line.position() as usize) };
    exit(127)
}

fn exit(code: c_int) -> ! {
    // SAFETY: ends the process without running the server's exit handlers.
    unsafe { libc::_exit(code) }
}
