//! The tiers, and what the supervisor and the limits need of Linux. `portable.rs` has the same names for other systems.

mod bubblewrap;
mod cargo_settings;
mod enforceable;
mod landlock;
mod likeness;
mod metadata;
mod namespace;
mod placeholders;
mod plan;
mod procfs;
mod requests;
mod seccomp;
mod signals;
mod watchdog;

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::RawFd;
use std::path::PathBuf;

use rustix::fs::{MemfdFlags, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{self, DumpableBehavior, Pid, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets};

pub(super) use self::landlock::Restrictions;
pub(super) use self::likeness::Likeness;
pub(super) use self::namespace::Hold;
pub(super) use self::placeholders::Placeholders;
use self::plan::Plan;
pub(super) use self::procfs::kill_descendants;
pub(super) use self::watchdog::{Watchdog, task_ceiling};
use super::setup::Host;
use super::supervisor::{Fault, Launch, checked};
use super::view::{View, entries};
use super::{Command, Failure, Unavailable, toolchains};
use crate::agent::{BadSetting, Isolation};
use crate::sandbox::{Mount, Mounts, Permissions};

pub(super) const LIMITS_NOTE: Option<&str> = None;

const LANDLOCK_REMEDY: &str = "Landlock needs Linux 5.13 or later, with `landlock` among its security modules (the \
                               `lsm=` boot parameter), and in a container a seccomp profile that allows it.";

pub(super) struct Kernel {
    /// Zero without Landlock.
    pub landlock_abi: i32,
    /// Whether a seccomp listener is worth a trial. Only the trial shows that one can be had.
    pub may_have_listener: bool,
}

impl Kernel {
    pub fn current() -> Self {
        const VERSION: u32 = 1;
        // SAFETY: with this flag the call reads nothing, and returns a number.
        let abi = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0usize, 0usize, VERSION) };
        Self { landlock_abi: abi.max(0) as i32, may_have_listener: true }
    }
}

#[derive(Clone, PartialEq)]
pub(super) enum Tier {
    Bubblewrap(PathBuf),
    Landlock(landlock::Landlock),
}

impl Tier {
    /// The forms of a tier that are worth a trial, the strongest first.
    pub fn find(isolation: Isolation, host: &Host) -> Result<Vec<Self>, Unavailable> {
        let unavailable = |cause: &str, remedy: &str| Unavailable { cause: cause.into(), remedy: remedy.into() };
        if isolation == Isolation::Bubblewrap {
            let mut programs = host.path().chain(["/usr/bin".into()]).map(|folder| folder.join("bwrap"));
            let program = programs.find(|program| toolchains::is_program(program));
            let missing = || unavailable("there is no bwrap on PATH", "Install the bubblewrap package.");
            Ok(vec![Self::Bubblewrap(program.ok_or_else(missing)?)])
        } else if host.kernel.landlock_abi > 0 {
            Ok(landlock::Landlock::forms(&host.kernel).map(Self::Landlock).collect())
        } else {
            Err(unavailable("the kernel does not offer it", LANDLOCK_REMEDY))
        }
    }

    pub fn isolation(&self) -> Isolation {
        match self {
            Self::Bubblewrap(_) => Isolation::Bubblewrap,
            Self::Landlock(_) => Isolation::Landlock,
        }
    }

    /// What to do when its trial fails.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Bubblewrap(_) => {
                "Bubblewrap needs user namespaces: on Ubuntu 24.04 an AppArmor profile for bwrap, and in Docker \
                 looser security options. docs/sandbox.md has the commands."
            }
            Self::Landlock(_) => LANDLOCK_REMEDY,
        }
    }

    pub fn notes(&self, view: &View) -> Vec<String> {
        let (mut notes, exposed) = match self {
            Self::Bubblewrap(_) => (Vec::new(), "can change the mode of /dev/null and the like, and "),
            Self::Landlock(landlock) => (landlock.notes(view), ""),
        };
        if process::geteuid().is_root() {
            notes.push(format!(
                "The server runs as root. Commands have no capabilities, but {exposed}the kernel puts no \
                 ceiling on their processes between two checks. Run it as an ordinary user."
            ));
        }
        notes
    }

    pub fn check(&self, view: &View, mounts: &Mounts, permissions: &Permissions) -> Result<(), BadSetting> {
        enforceable::check(self, &Plan::new(mounts, permissions, view).outline())
    }

    pub fn confine(
        &self,
        launch: &mut Launch,
        view: &View,
        command: &Command<'_>,
        placeholders: &mut Placeholders,
    ) -> Result<(), Failure> {
        let plan = Plan::new(command.mounts, command.permissions, view);
        match self {
            Self::Bubblewrap(program) => {
                let plan = plan.survey(placeholders, false)?;
                bubblewrap::confine(program, launch, &plan, command, placeholders)
            }
            Self::Landlock(landlock) => landlock.confine(launch, &plan.survey(placeholders, true)?),
        }
    }
}

/// The host paths inside a mount that a command must not reach.
fn hidden_in(mount: &Mount, view: &View) -> io::Result<Vec<PathBuf>> {
    let mut hidden: Vec<_> = view.private_in(&mount.host).cloned().collect();
    if mount.hide_dot_files && mount.host.is_dir() {
        for entry in mount.host.read_dir()? {
            let entry = entry?;
            // What a link leads to is shown or hidden in its own right.
            if entry.file_name().as_encoded_bytes().starts_with(b".") && !entry.file_type()?.is_symlink() {
                hidden.push(entry.path());
            }
        }
    }
    Ok(hidden)
}

pub(super) fn nameless_file() -> io::Result<File> {
    Ok(rustix::fs::memfd_create(c"holdfast", MemfdFlags::CLOEXEC)?.into())
}

/// In the supervisor: runs `child`, which executes a program or exits, in a new process whose orphans we adopt.
///
/// Sharing our memory saves copying the server's page tables again. Sharing our descriptors lets
/// [`Restrictions::apply`] leave us one.
pub(super) fn spawn(child: &dyn Fn()) -> Result<Pid, Fault> {
    // Under the server's name, `killall -9` would take the supervisors with it and leave the commands.
    let _ = rustix::thread::set_name(c"supervisor");
    process::set_child_subreaper(Some(process::getpid())).map_err(|errno| ("becoming a subreaper", errno))?;
    vfork(&|| {
        let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
        // When the machine runs out of memory, the command is to go before the server.
        if let Ok(score) = rustix::fs::open(c"/proc/self/oom_score_adj", OFlags::WRONLY, Mode::empty()) {
            let _ = rustix::io::write(score, b"1000");
        }
        child();
    })
}

/// Takes all capabilities from the calling thread, for good. It makes a system call only.
fn drop_capabilities() -> rustix::io::Result<()> {
    let none = CapabilitySet::empty();
    rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })
}

/// In a supervisor whose memory is a copy of the server's. The tier keeps a command out of it; this is a second lock.
pub(super) fn lock_memory() {
    let _ = process::set_dumpable_behavior(DumpableBehavior::NotDumpable);
}

/// Runs `child` in a new process that shares our memory and descriptors, and waits until that ends or executes a
/// program. Signals must be blocked, and `child` may make system calls only.
fn vfork(child: &dyn Fn()) -> Result<Pid, Fault> {
    let mut stack = [MaybeUninit::uninit(); (64 << 10) / size_of::<u128>()];
    // SAFETY: this thread, whose locals the child uses, does not run while they share.
    unsafe { clone(&child, &mut stack, libc::CLONE_VFORK | libc::CLONE_FILES) }
}

/// Runs `child` in a new process that shares our memory, and nothing else.
///
/// # Safety
/// As for [`clone`].
pub(super) unsafe fn share_memory(child: &&dyn Fn(), stack: &mut [MaybeUninit<u128>]) -> Result<Pid, Fault> {
    // SAFETY: the caller's promise.
    unsafe { clone(child, stack, 0) }
}

/// # Safety
/// Signals are blocked, and `child` makes system calls only. Both arguments and the calling thread last, and the stack
/// is left alone, until the process has ended or executed a program.
unsafe fn clone(child: &&dyn Fn(), stack: &mut [MaybeUninit<u128>], flags: c_int) -> Result<Pid, Fault> {
    extern "C" fn enter(child: *mut c_void) -> c_int {
        // SAFETY: it is `clone`'s first argument.
        unsafe { (*child.cast::<&dyn Fn()>())() };
        1
    }

    let top = stack.as_mut_ptr_range().end.cast();
    let argument = std::ptr::from_ref(child).cast_mut().cast();
    // SAFETY: the caller's promise.
    let pid = checked("clone", unsafe { libc::clone(enter, top, flags | libc::CLONE_VM | libc::SIGCHLD, argument) })?;
    Pid::from_raw(pid).ok_or(("clone", Errno::CHILD))
}

/// Closes every descriptor from `first` on, if the kernel has a call for it.
///
/// # Safety
/// Nothing may use them afterwards.
pub(super) unsafe fn close_from(first: RawFd) -> bool {
    // SAFETY: the caller's promise.
    unsafe { libc::syscall(libc::SYS_close_range, first, u32::MAX, 0) == 0 }
}
