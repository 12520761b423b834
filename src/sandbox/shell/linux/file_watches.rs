//! Lets a command watch its own files with inotify under Landlock. Nothing allocates in the supervisor.
//!
//! Landlock does not judge a watch, which would tell a command the names and the times of changes anywhere on the
//! machine. So the supervisor creates each inotify instance, keeps a descriptor of it, and adds the watches itself.

use std::ffi::c_int;
use std::os::fd::{BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};
use std::path::PathBuf;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use rustix::fs::{self, MemfdFlags};
use rustix::io::{Errno, Result};

use super::bpf::SeccompRules;
use super::calling_thread::{CallingThread, MAX_PATH_BYTES, ProcPath, is_within};
use super::procfs;
use super::suspended_call::{CallOutcome, SuspendedCall};

/// How many inotify instances a command can have. By default, Linux allows a user 128.
const MAX_INSTANCES: usize = 32;

/// Adds the rules that pass inotify's calls to the supervisor.
pub(super) fn add_rules(rules: &mut SeccompRules) {
    rules.add(libc::SECCOMP_RET_USER_NOTIF, &[libc::SYS_inotify_init1, libc::SYS_inotify_add_watch], &[]);
    #[cfg(target_arch = "x86_64")]
    rules.add(libc::SECCOMP_RET_USER_NOTIF, &[libc::SYS_inotify_init], &[]);
}

/// One command's inotify instances. Their descriptors are plain numbers, because they are the supervisor's and the
/// server drops this value.
pub(super) struct FileWatches {
    instances: Vec<InotifyInstance>,
    /// A file that never changes.
    idle_file: Option<RawFd>,
}

/// All instances have the same inode, so one is known by the process that created it, and its number there.
struct InotifyInstance {
    process: i32,
    number: RawFd,
    descriptor: RawFd,
}

impl InotifyInstance {
    fn is_still_open(&self) -> bool {
        let path = ProcPath::new(format_args!("/proc/{}/fd/{}", self.process, self.number));
        let mut target = [0u8; 32];
        let length = fs::readlinkat_raw(fs::CWD, path.as_c_str(), &mut target[..]);
        length.is_ok_and(|length| target[..length] == *b"anon_inode:inotify")
    }
}

impl FileWatches {
    pub fn new() -> Self {
        Self { instances: Vec::with_capacity(MAX_INSTANCES), idle_file: None }
    }

    /// Returns `None` for a call that [`add_rules`] does not name. Only the `writable` paths are watched.
    pub fn perform(&mut self, call: &SuspendedCall, writable: &[PathBuf]) -> Option<Result<CallOutcome>> {
        let number = match call.number {
            libc::SYS_inotify_init1 => self.create(call, call.arguments[0] as c_int),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_inotify_init => self.create(call, 0),
            libc::SYS_inotify_add_watch => self.add_watch(call, writable),
            _ => return None,
        };
        Some(number.map(|number| CallOutcome::Returns(number.into())))
    }

    fn create(&mut self, call: &SuspendedCall, flags: c_int) -> Result<RawFd> {
        let process = procfs::process_of_thread(call.thread).ok_or(Errno::SRCH)?;
        // A closed instance has to go now, because the new one may get its number.
        for closed in self.instances.extract_if(.., |instance| !instance.is_still_open()) {
            // SAFETY: the entry owned the descriptor, and is gone.
            drop(unsafe { OwnedFd::from_raw_fd(closed.descriptor) });
        }
        if self.instances.len() == MAX_INSTANCES {
            return Err(Errno::MFILE);
        }
        let instance = inotify::init(CreateFlags::from_bits_retain(flags as _))?;
        let number = call.give_descriptor(&instance, flags & libc::IN_CLOEXEC != 0)?;
        self.instances.push(InotifyInstance { process, number, descriptor: instance.into_raw_fd() });
        Ok(number)
    }

    fn add_watch(&mut self, call: &SuspendedCall, writable: &[PathBuf]) -> Result<c_int> {
        let caller = CallingThread::open(call)?;
        let process = procfs::process_of_thread(call.thread);
        let with_number = self.instances.iter().filter(|instance| instance.number == call.arguments[0] as RawFd);
        // A process that has created no instance of that number has inherited one.
        let instance = with_number.max_by_key(|instance| Some(instance.process) == process).ok_or(Errno::BADF)?;
        // SAFETY: the descriptor is open until its entry is removed.
        let instance = unsafe { BorrowedFd::borrow_raw(instance.descriptor) };

        let events = WatchFlags::from_bits_retain(call.arguments[2] as _);
        let flags = if events.contains(WatchFlags::DONT_FOLLOW) { libc::AT_SYMLINK_NOFOLLOW } else { 0 };
        let file =
            caller.open_path(libc::AT_FDCWD, caller.read_text(call.arguments[1], &mut [0; MAX_PATH_BYTES])?, flags)?;
        if is_within(&file, writable)? {
            return inotify::add_watch(instance, ProcPath::of(&file).as_c_str(), events - WatchFlags::DONT_FOLLOW);
        }
        // Bundlers watch every folder above a project, and fail or complain if they cannot. Such a watch reports nothing.
        let idle_file = match self.idle_file {
            Some(file) => file,
            None => *self.idle_file.insert(fs::memfd_create(c"idle", MemfdFlags::empty())?.into_raw_fd()),
        };
        inotify::add_watch(instance, ProcPath::of(&idle_file).as_c_str(), WatchFlags::MOVE_SELF)
    }
}
