//! The process that owns a command. The supervisor starts the shell and adopts the shell's orphans. When the shell
//! exits, or the server's end of the control socket closes (as it does when the server is killed), the supervisor kills
//! every remaining process, sends its report, and exits.
//!
//! The supervisor is a child of the server that never executes another program, because in a library the executable
//! belongs to somebody else. The server's threads may hold locks, so code in the supervisor only makes system calls,
//! and never allocates. The supervisor is also the parent that `--die-with-parent` refers to, so the end of a server
//! thread kills nothing.
//!
//! A fork takes time in proportion to the server's memory, so the supervisor shares that memory instead where its
//! [`Confinement`] allows that.

use std::convert::Infallible;
use std::ffi::{CString, OsString, c_char, c_int};
use std::io::{self, Write};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStringExt;
use std::ptr;
use std::sync::Arc;

use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

use super::launch::LaunchSpec;
use super::os::{self, Confinement};
use super::syscalls::{SECCOMP_LISTENER_FD, SyscallError, checked, set_signal_mask, signal_set};

/// The supervisor's end of the control socket. The descriptors below this number belong to the command.
pub(super) const CONTROL_SOCKET_FD: RawFd = 9;
/// Keeps the server's end of an [`os::CommandStartGate`] open, because closing it would let the command start.
pub(super) const START_GATE_FD: RawFd = 10;
/// Reported in place of a wait status when the supervisor killed the shell.
pub(super) const KILLED: c_int = -1;
/// Added to the shell's wait status if other processes of the command outlived the shell.
pub(super) const LEFT_PROCESSES: c_int = 1 << 30;
/// How long killed processes are given to die before the supervisor looks for survivors.
const KILL_GRACE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 10_000_000 };
/// How many times the supervisor waits for [`KILL_GRACE`] before a process counts as having outlived the shell.
const DYING_WAITS: usize = 2;

/// The descriptors to pass on, indexed by the number that each will have in the supervisor.
pub(super) type DescriptorTable = [Option<RawFd>; SECCOMP_LISTENER_FD as usize];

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
pub(super) struct ExecSpec {
    argv: CStringArray,
    env: CStringArray,
    cwd: CString,
    limits: Vec<(Resource, u64)>,
    confinement: Arc<Confinement>,
}

impl ExecSpec {
    pub fn new(launch: &LaunchSpec, confinement: Arc<Confinement>) -> io::Result<Self> {
        let env = launch.env.iter().map(|(name, value)| [name.as_os_str(), value].join("=".as_ref()));
        Ok(Self {
            argv: CStringArray::new(launch.argv.iter().cloned())?,
            env: CStringArray::new(env)?,
            cwd: CString::new(launch.cwd.clone().into_os_string().into_vec())?,
            limits: launch.limits.clone(),
            confinement,
        })
    }
}

// Everything below runs in the supervisor process.

pub(super) fn supervise(program: &ExecSpec, descriptors: DescriptorTable) -> ! {
    extern "C" fn interrupt(_: c_int) {}

    if arrange_descriptors(descriptors).is_err() {
        exit(1);
    }
    // Once the supervisor has left the server's session, signals to the server's process group or from its terminal do
    // not reach the supervisor.
    let _ = process::setsid();
    // SAFETY: the handler does nothing. It exists so that the end of a child interrupts `wait_for_event`.
    unsafe { libc::signal(libc::SIGCHLD, interrupt as *const () as libc::sighandler_t) };
    let confinement = &*program.confinement;
    let become_shell = || {
        let Err(error) = execute(program);
        fail(error)
    };
    let shell = confinement.start_shell(&|| become_shell()).unwrap_or_else(|error| fail(error));
    for fd in 0..CONTROL_SOCKET_FD {
        // SAFETY: nothing in this process owns or uses these descriptors.
        unsafe { libc::close(fd) };
    }

    let mut status = KILLED;
    let watched: &[RawFd] =
        if confinement.makes_requests() { &[CONTROL_SOCKET_FD, SECCOMP_LISTENER_FD] } else { &[CONTROL_SOCKET_FD] };
    let mut timeout = None;
    while reap(shell, &mut status) && status == KILLED {
        if wait_for_event(watched, timeout.as_ref()) == Some(CONTROL_SOCKET_FD) {
            break;
        }
        timeout = confinement
            .answer_request()
            .map(|time| libc::timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos() as _ });
    }

    if status != KILLED && confinement.adopts_orphans() && has_lasting_children(shell) {
        status |= LEFT_PROCESSES;
    }
    let _ = process::kill_process_group(shell, Signal::KILL);
    while reap(shell, &mut 0) {
        confinement.kill_descendants();
        wait_for_event(&[], Some(&KILL_GRACE));
    }
    // The report goes first, because the exit may have to wait for the kernel to take namespaces apart.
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
    // This comes before the restrictions, because root may need its capabilities for a folder on the way.
    process::chdir(program.cwd.as_c_str()).map_err(SyscallError::during("entering the workspace"))?;
    program.confinement.restrict()?;
    for &(resource, wanted) in &program.limits {
        let limit = Some(process::getrlimit(resource).current.map_or(wanted, |held| held.min(wanted)));
        process::setrlimit(resource, Rlimit { current: limit, maximum: limit })
            .map_err(SyscallError::during("setrlimit"))?;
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

/// Whether children are left, other than those that the shell killed just before it ended.
fn has_lasting_children(shell: Pid) -> bool {
    for _ in 0..DYING_WAITS {
        if !reap(shell, &mut 0) {
            return false;
        }
        wait_for_event(&[], Some(&KILL_GRACE));
    }
    reap(shell, &mut 0)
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
