//! The process that owns a command. It starts the shell and adopts its orphans. When the shell exits, or the server's
//! end of the lifeline closes (as it does when the server is killed), it kills all that is left, reports, and exits.
//!
//! It is a child of the server that never executes another program: in a library, the executable is somebody else's.
//! The server's threads may hold locks, so all that runs in it makes system calls only, and never allocates.
//! It is also the parent that `--die-with-parent` refers to, so the end of a server thread kills nothing.
//!
//! A fork takes time in proportion to the server's memory, so where it can the supervisor shares that memory instead.
//! Out of memory, the kernel kills all who share: that is safe only for a command that dies with its supervisor.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::{CString, OsString, c_char, c_int};
use std::fs::File;
use std::io::{self, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::ptr;
use std::sync::mpsc;

use rustix::io::Errno;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};

use super::os;

/// The descriptor of the first of [`Launch::files`].
pub(super) const FIRST_FILE: RawFd = 3;
/// The descriptors below this one are the command's.
const LIFELINE: RawFd = 9;
/// Keeps the server's end of an [`os::Hold`] open, since its closing would let the command start.
const HOLD: RawFd = 10;
/// Where [`os::Restrictions`] may leave a descriptor, on which the command asks the supervisor for leave.
pub(super) const REQUESTS: RawFd = 11;
/// In place of a wait status.
const KILLED: c_int = -1;
/// How long the killed are given to die before the survivors are looked for.
const GRACE: libc::timespec = libc::timespec { tv_sec: 0, tv_nsec: 10_000_000 };
const STACK_BYTES: usize = 256 << 10;

/// By the number that each is to have.
type Descriptors = [Option<RawFd>; REQUESTS as usize];

/// All that it takes to start a command.
pub(super) struct Launch {
    /// The first is the program's absolute path.
    pub argv: Vec<OsString>,
    pub env: BTreeMap<OsString, OsString>,
    pub cwd: PathBuf,
    /// Open in the program, from [`FIRST_FILE`] on.
    pub files: Vec<OwnedFd>,
    pub limits: Vec<(Resource, u64)>,
    pub restrictions: Option<os::Restrictions>,
    /// Where the tier can make the command wait in its finished sandbox.
    pub hold: Option<os::Hold>,
    /// Where a sandbox that was made earlier could stand in for this one.
    pub likeness: Option<os::Likeness>,
    /// Whether the tier kills all of the command when its supervisor is killed.
    pub dies_with_supervisor: bool,
}

pub(super) enum Report {
    /// The shell ended by itself.
    Ended(ExitStatus),
    /// The lifeline was cut.
    Killed,
}

/// Dropping it stops nothing. The process is reaped, on a thread of its own, once it has ended and this is gone.
pub(super) struct Supervisor {
    pid: Pid,
    _unreaped: mpsc::Sender<Infallible>,
}

impl Supervisor {
    pub fn start(launch: &mut Launch, output: OwnedFd, lifeline: OwnedFd) -> io::Result<Self> {
        let input = File::open("/dev/null")?;
        let files = std::mem::take(&mut launch.files);
        let mut descriptors = Descriptors::default();
        let standard = [input.as_raw_fd(), output.as_raw_fd(), output.as_raw_fd()];
        for (slot, fd) in descriptors.iter_mut().zip(standard.into_iter().chain(files.iter().map(|f| f.as_raw_fd()))) {
            *slot = Some(fd);
        }
        descriptors[LIFELINE as usize] = Some(lifeline.as_raw_fd());
        descriptors[HOLD as usize] = launch.hold.as_ref().map(|hold| hold.as_fd().as_raw_fd());
        let env = launch.env.iter().map(|(name, value)| [name.as_os_str(), value].join("=".as_ref()));
        let program = Program {
            argv: Strings::new(launch.argv.iter().cloned())?,
            env: Strings::new(env)?,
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
        std::thread::Builder::new().name("reaper".into()).spawn(move || host(&program, descriptors, meanwhile))?;
        // The descriptors stay open until the process has its own.
        let pid = pid.recv().map_err(io::Error::other)?.map_err(|(_, errno)| errno)?;
        Ok(Self { pid, _unreaped })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// An unconfined command can stop its supervisor.
    pub fn wake(&self) {
        let _ = process::kill_process(self.pid, Signal::CONT);
    }

    /// Call once the lifeline is readable. There is no report if the supervisor was killed.
    pub fn finish(self, mut lifeline: &UnixStream) -> Option<Report> {
        let mut bytes = [0; size_of::<c_int>()];
        lifeline.read_exact(&mut bytes).ok().map(|()| match c_int::from_ne_bytes(bytes) {
            KILLED => Report::Killed,
            status => Report::Ended(ExitStatus::from_raw(status)),
        })
    }
}

/// Starts the process, calls `meanwhile`, and reaps it. A process that shares our memory borrows this frame and this
/// thread's `errno`, so the thread does nothing but wait.
fn host(program: &Program, descriptors: Descriptors, meanwhile: impl FnOnce(Result<Pid, Fault>)) {
    let child: &dyn Fn() = &|| supervise(program, descriptors);
    let mut stack = Box::new_uninit_slice(STACK_BYTES / size_of::<u128>());
    // SAFETY: `supervise` is async-signal-safe and does not return. What it borrows lasts until it has been reaped.
    let pid = without_signals(|| unsafe {
        if program.shares_memory { os::share_memory(&child, &mut stack) } else { fork(child) }
    });
    meanwhile(pid);
    if let Ok(pid) = pid {
        let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(pid), WaitOptions::empty()));
    }
}

/// # Safety
/// `child` makes system calls only, and executes a program or exits.
pub(super) unsafe fn fork(child: &dyn Fn()) -> Result<Pid, Fault> {
    // SAFETY: the caller's promise.
    let pid = checked("fork", unsafe { libc::fork() })?;
    if pid == 0 {
        child();
    }
    Pid::from_raw(pid).ok_or(("fork", Errno::CHILD))
}

/// So that none of the server's handlers ever runs in a process that `start` makes.
pub(super) fn without_signals<T>(start: impl FnOnce() -> T) -> T {
    let mask = set_signal_mask(&signals(libc::sigfillset));
    let started = start();
    set_signal_mask(&mask);
    started
}

/// A list for `execve`.
struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

// SAFETY: the pointers lead into `_owned`, which goes with them and never changes.
unsafe impl Send for Strings {}

impl Strings {
    fn new(strings: impl Iterator<Item = OsString>) -> io::Result<Self> {
        let owned = strings.map(|string| CString::new(string.into_vec())).collect::<Result<Vec<_>, _>>()?;
        Ok(Self { pointers: owned.iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect(), _owned: owned })
    }
}

struct Program {
    argv: Strings,
    env: Strings,
    cwd: CString,
    limits: Vec<(Resource, u64)>,
    restrictions: Option<os::Restrictions>,
    shares_memory: bool,
}

// All below runs in the supervisor.

/// The step that failed, and why.
pub(super) type Fault = (&'static str, Errno);

pub(super) fn checked(step: &'static str, result: impl Into<i64>) -> Result<c_int, Fault> {
    let errno = || Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO);
    c_int::try_from(result.into()).ok().filter(|&value| value >= 0).ok_or_else(|| (step, errno()))
}

fn supervise(program: &Program, descriptors: Descriptors) -> ! {
    extern "C" fn interrupt(_: c_int) {}

    if arrange(descriptors).is_err() {
        exit(1);
    }
    // Out of the server's session, a signal to its process group or from its terminal does not reach us.
    let _ = process::setsid();
    // SAFETY: the handler does nothing. It is there so that a child's end interrupts `pause`.
    unsafe { libc::signal(libc::SIGCHLD, interrupt as *const () as libc::sighandler_t) };
    let shell = os::spawn(&|| {
        let Err(fault) = execute(program);
        fail(fault)
    })
    .unwrap_or_else(|fault| fail(fault));
    if !program.shares_memory {
        os::lock_memory();
    }
    for fd in 0..LIFELINE {
        // SAFETY: nothing in this process owns or uses these.
        unsafe { libc::close(fd) };
    }

    let mut status = KILLED;
    let requester = program.restrictions.as_ref().filter(|restrictions| restrictions.makes_requests());
    while reap(shell, &mut status) && status == KILLED {
        if pause(&[LIFELINE, REQUESTS][..if requester.is_some() { 2 } else { 1 }], None) == Some(LIFELINE) {
            break;
        }
        if let Some(restrictions) = requester {
            restrictions.answer_request();
        }
    }

    // Most of the time the process group is all there is, and the search through /proc is saved.
    let _ = process::kill_process_group(shell, Signal::KILL);
    let mut first = true;
    while reap(shell, &mut 0) {
        if !std::mem::take(&mut first) {
            os::kill_descendants();
        }
        pause(&[], Some(&GRACE));
    }
    let report = status.to_ne_bytes();
    // SAFETY: the buffer is as long as stated. SIGPIPE is blocked.
    unsafe { libc::write(LIFELINE, report.as_ptr().cast(), report.len()) };
    exit(0)
}

/// Gives each descriptor the number of its slot, and closes every other.
fn arrange(mut descriptors: Descriptors) -> Result<(), Fault> {
    // SAFETY: the owners of this process's descriptors are in the server, and never run here.
    unsafe {
        for fd in descriptors.iter_mut().flatten() {
            *fd = checked("dup", libc::fcntl(*fd, libc::F_DUPFD, REQUESTS))?;
        }
        for (slot, fd) in (0..).zip(descriptors) {
            match fd {
                Some(fd) => drop(checked("dup2", libc::dup2(fd, slot))?),
                None => drop(libc::close(slot)),
            }
        }
        for fd in [LIFELINE, HOLD].into_iter().filter(|&fd| descriptors[fd as usize].is_some()) {
            checked("fcntl", libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC))?;
        }
        if !os::close_from(REQUESTS) {
            let limit = process::getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
            for fd in REQUESTS..limit.min(1 << 20) as RawFd {
                libc::close(fd);
            }
        }
    }
    Ok(())
}

fn execute(program: &Program) -> Result<Infallible, Fault> {
    process::setsid().map_err(|errno| ("setsid", errno))?;
    process::chdir(program.cwd.as_c_str()).map_err(|errno| ("entering the workspace", errno))?;
    for &(resource, wanted) in &program.limits {
        let limit = Some(process::getrlimit(resource).current.map_or(wanted, |held| held.min(wanted)));
        process::setrlimit(resource, Rlimit { current: limit, maximum: limit })
            .map_err(|errno| ("setrlimit", errno))?;
    }
    if let Some(restrictions) = &program.restrictions {
        restrictions.apply()?;
    }
    for signal in 1..=64 {
        // SAFETY: restores the default. A number that is no signal is refused.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    set_signal_mask(&signals(libc::sigemptyset));
    let argv = &program.argv.pointers;
    let env = &program.env.pointers;
    // SAFETY: both are lists of C strings that end with a null pointer, and so have a first item.
    checked("exec", unsafe { libc::execve(argv[0], argv.as_ptr(), env.as_ptr()) })?;
    Err(("exec", Errno::IO))
}

/// Reaps the children that have ended, keeping the shell's status, and says whether any are left.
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

/// Waits until a child ends, the time is up, or one of `fds` is readable: then the first such is returned.
fn pause(fds: &[RawFd], timeout: Option<&libc::timespec>) -> Option<RawFd> {
    let mut mask = signals(libc::sigfillset);
    // SAFETY: a zeroed set is empty, the descriptors are far below FD_SETSIZE, and the pointers are valid or null.
    unsafe {
        libc::sigdelset(&mut mask, libc::SIGCHLD);
        let mut set: libc::fd_set = std::mem::zeroed();
        fds.iter().for_each(|&fd| libc::FD_SET(fd, &mut set));
        let timeout = timeout.map_or(ptr::null(), ptr::from_ref);
        let ready = libc::pselect(REQUESTS + 1, &mut set, ptr::null_mut(), ptr::null_mut(), timeout, &mask);
        fds.iter().copied().find(|&fd| ready > 0 && libc::FD_ISSET(fd, &set))
    }
}

fn signals(init: unsafe extern "C" fn(*mut libc::sigset_t) -> c_int) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `init` is `sigemptyset` or `sigfillset`, and a set is plain bits.
    unsafe {
        init(set.as_mut_ptr());
        set.assume_init()
    }
}

/// Returns the mask that this thread had.
fn set_signal_mask(mask: &libc::sigset_t) -> libc::sigset_t {
    let mut before = signals(libc::sigemptyset);
    // SAFETY: both are valid sets.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, &mut before) };
    before
}

fn fail((step, errno): Fault) -> ! {
    let mut line = io::Cursor::new([0; 128]);
    let _ = write!(line, "{step} failed (os error {})", errno.raw_os_error());
    // SAFETY: the cursor's position is within its buffer.
    unsafe { libc::write(libc::STDERR_FILENO, line.get_ref().as_ptr().cast(), line.position() as usize) };
    exit(127)
}

fn exit(code: c_int) -> ! {
    // SAFETY: ends the process without running the server's exit handlers.
    unsafe { libc::_exit(code) }
}
