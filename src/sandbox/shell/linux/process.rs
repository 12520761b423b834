//! The Linux system calls that create and restrict the supervisor's processes. Nothing here allocates.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;

use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::sandbox::shell::syscalls::{SyscallError, checked, without_signals};

const VFORK_STACK_BYTES: usize = 32 << 10;

/// Creates a file that has no name and lives in memory.
pub(in crate::sandbox::shell) fn anonymous_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create(c"holdfast", MemfdFlags::CLOEXEC)?.into())
}

/// In the supervisor: runs `child`, which executes a program or exits, in a new process whose orphans the supervisor
/// adopts.
///
/// Sharing the supervisor's memory saves copying the server's page tables again. Sharing its descriptors lets
/// `LandlockRestrictions::apply` leave it the seccomp listener.
pub(super) fn spawn_shell(child: &dyn Fn()) -> Result<Pid, SyscallError> {
    // If supervisors had the server's name, `killall -9` would kill them too and leave the commands running.
    let _ = rustix::thread::set_name(c"supervisor");
    process::set_child_subreaper(Some(process::getpid())).map_err(SyscallError::during("becoming a subreaper"))?;
    vfork(&|| {
        let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
        // When the machine runs out of memory, the kernel should kill the command before the server.
        if let Ok(score) = rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty()) {
            let _ = rustix::io::write(score, b"1000");
        }
        child();
    })
}

/// Permanently removes all capabilities from the calling thread. This makes only a system call.
pub(super) fn drop_capabilities() -> rustix::io::Result<()> {
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
}

/// Keeps the calling thread from ever having a capability. This also keeps root from regaining its capabilities when it
/// executes a program.
pub(super) fn give_up_privileges() -> Result<(), SyscallError> {
    rustix::thread::set_no_new_privs(true).map_err(SyscallError::during("setting no_new_privs"))?;
    drop_capabilities().map_err(SyscallError::during("dropping capabilities"))
}

/// Runs `work` in a helper process, which can join namespaces as no thread of the server can. The helper shares the
/// server's memory and descriptors, and `work` may only make system calls.
pub(super) fn in_helper_process<T>(work: impl FnOnce() -> Result<T, SyscallError>) -> Result<T, SyscallError> {
    let work = Cell::new(Some(work));
    let result = Cell::new(None);
    let helper = without_signals(|| vfork(&|| result.set(work.take().map(|work| work()))))?;
    let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(helper), WaitOptions::empty()));
    result.into_inner().unwrap_or(Err(SyscallError { step: "the helper", errno: Errno::INTR }))
}

/// Runs `child` in a new process that shares the caller's memory and descriptors, and waits until that process ends or
/// executes a program. Signals must be blocked, and `child` may only make system calls.
fn vfork(child: &dyn Fn()) -> Result<Pid, SyscallError> {
    let mut stack = [MaybeUninit::uninit(); VFORK_STACK_BYTES / size_of::<u128>()];
    // SAFETY: the child uses this thread's local variables, and this thread does not run until the child is done with
    // them.
    unsafe { clone(child, &mut stack, libc::CLONE_VFORK | libc::CLONE_FILES) }
}

/// Runs `child` in a new process that shares the caller's memory. `flags` are further flags for `clone`.
///
/// # Safety
/// Signals must be blocked, and `child` must only make system calls. `child`, `stack` and the calling thread's local
/// storage must live, and nothing else may use `stack`, until the process has ended or executed a program.
pub(super) unsafe fn clone(
    child: &dyn Fn(),
    stack: &mut [MaybeUninit<u128>],
    flags: c_int,
) -> Result<Pid, SyscallError> {
    extern "C" fn enter(child: *mut c_void) -> c_int {
        // SAFETY: the pointer leads to the reference that `clone` stored above the stack.
        unsafe { (*child.cast::<&dyn Fn()>())() };
        1
    }

    // The process may outlive this call, so its reference to `child` goes in the last word of its own stack.
    const { assert!(size_of::<&dyn Fn()>() <= size_of::<u128>()) };
    let top = stack.as_mut_ptr_range().end.wrapping_sub(1).cast::<&dyn Fn()>();
    // SAFETY: `top` is aligned and within `stack`. The caller guarantees that `child` and `stack` outlive their use.
    let pid = checked("clone", unsafe {
        top.write(child);
        libc::clone(enter, top.cast(), flags | libc::CLONE_VM | libc::SIGCHLD, top.cast())
    })?;
    Pid::from_raw(pid).ok_or(SyscallError { step: "clone", errno: Errno::CHILD })
}

/// Closes every descriptor from `first` onwards. Returns false if the kernel has no call for that.
///
/// # Safety
/// Nothing may use the closed descriptors afterwards.
pub(in crate::sandbox::shell) unsafe fn close_from(first: RawFd) -> bool {
    // SAFETY: the caller guarantees that the descriptors are no longer used.
    unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, 0) == 0 }
}
