//! Starts a command in a sandbox that bubblewrap built earlier. Nothing here allocates.
//!
//! The sandbox supplies the file tree and the network. All else is new for each command, so that no command finds
//! another's processes or leftovers: a process namespace and its `/proc`, an IPC namespace, `/dev/shm` and the
//! pseudo-terminals.
//!
//! The supervisor is the init process of the new process namespace, so the kernel drops the signals that the command
//! sends it, and kills the command if it dies. It shares the server's memory, and each of these keeps the command out:
//! the supervisor has capabilities that the command lacks, which fails every check for the right to trace it; seccomp
//! refuses the calls that name process 1; and `/proc` shows no process that the command may not trace.

use std::ffi::{CStr, CString, c_int, c_ulong};
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::ptr;
use std::sync::Arc;

use libc::{MS_BIND, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY, MS_REMOUNT};
use rustix::io::Errno;
use rustix::process::Pid;
use rustix::thread::{CapabilitySet, LinkNameSpaceType, remove_capability_from_bounding_set};

use super::bpf::SeccompProgram;
use super::namespace::{self, SandboxNamespaces};
use super::process::{clone, give_up_privileges, in_helper_process};
use crate::sandbox::shell::syscalls::{SyscallError, checked};

const OWN_NAMESPACES: c_int =
    libc::CLONE_NEWPID | libc::CLONE_NEWNS | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS | libc::CLONE_NEWCGROUP;
const PROC_FLAGS: c_ulong = MS_NOSUID | MS_NODEV | MS_NOEXEC;

/// What one command needs to enter a warm sandbox.
pub struct SandboxEntry {
    pub(super) namespaces: Arc<SandboxNamespaces>,
    /// The command's descriptor of the nested user namespace, if the sandbox has one.
    pub(super) nested_user: Option<RawFd>,
    /// The folders to cover with an empty read-only folder, because their mount points last only for this command.
    pub(super) masks: Vec<CString>,
    pub(super) filter: SeccompProgram,
}

impl SandboxEntry {
    /// Runs `supervise` as the first process of new namespaces inside the sandbox, and as a child of the server.
    ///
    /// # Safety
    /// The requirements of [`clone`] apply.
    pub(super) unsafe fn start_supervisor(
        &self,
        supervise: &dyn Fn(),
        stack: &mut [MaybeUninit<u128>],
    ) -> Result<Pid, SyscallError> {
        in_helper_process(|| {
            self.namespaces.join()?;
            // SAFETY: the caller meets the requirements, and the helper has the caller's local storage.
            unsafe { clone(supervise, stack, OWN_NAMESPACES | libc::CLONE_PARENT) }
        })
    }

    /// In the supervisor: mounts what belongs to this command alone.
    pub(super) fn mount_own_folders(&self) -> Result<(), SyscallError> {
        mount(c"proc", c"/proc", PROC_FLAGS, c"hidepid=ptraceable")?;
        mount(c"tmpfs", c"/dev/shm", MS_NOSUID | MS_NODEV, c"mode=755")?;
        mount(c"devpts", c"/dev/pts", MS_NOSUID | MS_NOEXEC, c"newinstance,ptmxmode=0666,mode=620")?;
        self.masks.iter().try_for_each(|at| mount(c"tmpfs", at, MS_NOSUID | MS_NODEV | MS_RDONLY, c"mode=755"))
    }

    /// Restricts the process that is about to execute the shell, as bubblewrap would.
    pub(super) fn restrict(&self) -> Result<(), SyscallError> {
        // Even without capabilities, root can write to /proc/sys if /proc is writable. It was writable until now so
        // that this process could set its `oom_score_adj`.
        let flags = MS_REMOUNT | MS_BIND | MS_RDONLY | PROC_FLAGS;
        // SAFETY: the path is a C string, and a remount takes no other.
        checked("remounting /proc", unsafe {
            libc::mount(ptr::null(), c"/proc".as_ptr(), ptr::null(), flags, ptr::null())
        })?;
        if let Some(fd) = self.nested_user {
            // SAFETY: nothing else in this process owns the descriptor, and the command must not inherit it.
            namespace::join(unsafe { OwnedFd::from_raw_fd(fd) }, LinkNameSpaceType::User)?;
        }
        for number in 0..u64::BITS {
            match remove_capability_from_bounding_set(CapabilitySet::from_bits_retain(1 << number)) {
                // The kernel knows no further capability.
                Err(Errno::INVAL) => break,
                removed => removed.map_err(SyscallError::during("emptying the bounding set"))?,
            }
        }
        give_up_privileges()?;
        self.filter.install(0).map(drop)
    }
}

fn mount(kind: &CStr, at: &CStr, flags: c_ulong, options: &CStr) -> Result<(), SyscallError> {
    // SAFETY: all four pointers are C strings.
    let result = unsafe { libc::mount(kind.as_ptr(), at.as_ptr(), kind.as_ptr(), flags, options.as_ptr().cast()) };
    checked("mount", result).map(drop)
}
