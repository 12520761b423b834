//! Keeps changes of mode, owner, times and extended attributes within the writable mounts, which Landlock cannot do.
//!
//! Seccomp suspends each such call, and the supervisor makes the call on the command's behalf. The supervisor copies
//! the arguments, opens the file, checks where that open file is, and changes that same file. The command's own call
//! never continues, so nothing that the command does meanwhile can change what was checked. Nothing here allocates.

use std::ffi::{c_int, c_long};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::{Errno, Result};

use super::calling_thread::{CallingThread, MAX_PATH_BYTES, ProcPath, is_within};
use super::suspended_call::{CallOutcome, SuspendedCall};

/// `libc` lacks this constant on some architectures, but the number is the same on all that seccomp filters are built
/// for.
const SYS_FCHMODAT2: c_long = 452;
const MAX_NAME_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 64 << 10;

/// How a system call names its file.
#[derive(Clone, Copy)]
enum SyscallFileArgument {
    Path,
    /// A path whose last link is not followed.
    Link,
    Descriptor,
    /// A folder's descriptor and a path. `flags` is the position of the flags argument, if the call has one.
    At {
        flags: Option<usize>,
    },
}

/// What a system call changes. The new values follow the arguments that name the file.
#[derive(Clone, Copy, PartialEq)]
enum MetadataChange {
    Mode,
    Owner,
    /// Two times, each given as seconds and a fraction. The fraction counts units of `unit` nanoseconds.
    Times {
        unit: i64,
    },
    /// Two times, given in whole seconds.
    #[cfg(target_arch = "x86_64")]
    Seconds,
    SetAttribute,
    RemoveAttribute,
}

/// A system call that changes a file's metadata.
struct MetadataCall {
    number: c_long,
    naming: SyscallFileArgument,
    change: MetadataChange,
}

const fn call(number: c_long, naming: SyscallFileArgument, change: MetadataChange) -> MetadataCall {
    MetadataCall { number, naming, change }
}

const CALLS: &[MetadataCall] = &[
    call(libc::SYS_fchmod, SyscallFileArgument::Descriptor, MetadataChange::Mode),
    call(libc::SYS_fchmodat, SyscallFileArgument::At { flags: None }, MetadataChange::Mode),
    call(SYS_FCHMODAT2, SyscallFileArgument::At { flags: Some(3) }, MetadataChange::Mode),
    call(libc::SYS_fchown, SyscallFileArgument::Descriptor, MetadataChange::Owner),
    call(libc::SYS_fchownat, SyscallFileArgument::At { flags: Some(4) }, MetadataChange::Owner),
    call(libc::SYS_utimensat, SyscallFileArgument::At { flags: Some(3) }, MetadataChange::Times { unit: 1 }),
    call(libc::SYS_setxattr, SyscallFileArgument::Path, MetadataChange::SetAttribute),
    call(libc::SYS_lsetxattr, SyscallFileArgument::Link, MetadataChange::SetAttribute),
    call(libc::SYS_fsetxattr, SyscallFileArgument::Descriptor, MetadataChange::SetAttribute),
    call(libc::SYS_removexattr, SyscallFileArgument::Path, MetadataChange::RemoveAttribute),
    call(libc::SYS_lremovexattr, SyscallFileArgument::Link, MetadataChange::RemoveAttribute),
    call(libc::SYS_fremovexattr, SyscallFileArgument::Descriptor, MetadataChange::RemoveAttribute),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_chmod, SyscallFileArgument::Path, MetadataChange::Mode),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_chown, SyscallFileArgument::Path, MetadataChange::Owner),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_lchown, SyscallFileArgument::Link, MetadataChange::Owner),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_utime, SyscallFileArgument::Path, MetadataChange::Seconds),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_utimes, SyscallFileArgument::Path, MetadataChange::Times { unit: 1000 }),
    #[cfg(target_arch = "x86_64")]
    call(libc::SYS_futimesat, SyscallFileArgument::At { flags: None }, MetadataChange::Times { unit: 1000 }),
];

/// Returns the numbers of the system calls that [`perform`] handles.
pub(super) fn calls() -> Vec<c_long> {
    CALLS.iter().map(|call| call.number).collect()
}

/// Makes `suspended` if its file lies in one of the `writable` paths. Returns `None` for a call that changes no metadata.
pub(super) fn perform(suspended: &SuspendedCall, writable: &[PathBuf]) -> Option<Result<CallOutcome>> {
    let &MetadataCall { naming, change, .. } = CALLS.iter().find(|call| call.number == suspended.number)?;
    let attempt = || {
        let caller = CallingThread::open(suspended)?;
        let arguments = &suspended.arguments;
        let file = open_named(&caller, naming, change, arguments)?;
        suspended.check_still_waiting()?;
        let values = &arguments[if matches!(naming, SyscallFileArgument::At { .. }) { 2 } else { 1 }..];
        if is_within(&file, writable)? {
            return apply(&caller, &file, change, values);
        }
        // Scripts often `touch` a log that is `/dev/null`. The call succeeds, and the device stays unchanged.
        let is_device = FileType::from_raw_mode(fs::fstat(&file)?.st_mode) == FileType::CharacterDevice;
        if is_device && matches!(change, MetadataChange::Times { .. }) { Ok(()) } else { Err(Errno::PERM) }
    };
    Some(attempt().map(|()| CallOutcome::DONE))
}

fn open_named(
    caller: &CallingThread,
    naming: SyscallFileArgument,
    change: MetadataChange,
    arguments: &[u64; 6],
) -> Result<OwnedFd> {
    let open_path =
        |folder, address, flags| caller.open_path(folder, caller.read_text(address, &mut [0; MAX_PATH_BYTES])?, flags);
    let descriptor = arguments[0] as c_int;
    match naming {
        SyscallFileArgument::Path => open_path(libc::AT_FDCWD, arguments[0], 0),
        SyscallFileArgument::Link => open_path(libc::AT_FDCWD, arguments[0], libc::AT_SYMLINK_NOFOLLOW),
        SyscallFileArgument::Descriptor if descriptor < 0 => Err(Errno::BADF),
        SyscallFileArgument::Descriptor => caller.open_descriptor(descriptor),
        // This is how `futimens` names an open file.
        SyscallFileArgument::At { .. }
            if arguments[1] == 0 && descriptor >= 0 && matches!(change, MetadataChange::Times { .. }) =>
        {
            caller.open_descriptor(descriptor)
        }
        SyscallFileArgument::At { flags } => {
            open_path(descriptor, arguments[1], flags.map_or(0, |position| arguments[position] as c_int))
        }
    }
}

fn apply(caller: &CallingThread, file: &OwnedFd, change: MetadataChange, values: &[u64]) -> Result<()> {
    let path = ProcPath::of(file);
    let path = path.as_c_str();
    let set_times = |times: Option<[i64; 4]>| {
        let times = times.unwrap_or([0, fs::UTIME_NOW as _, 0, fs::UTIME_NOW as _]);
        let time = |seconds: i64, nanoseconds: i64| Timespec { tv_sec: seconds, tv_nsec: nanoseconds as _ };
        let times = Timestamps { last_access: time(times[0], times[1]), last_modification: time(times[2], times[3]) };
        fs::utimensat(fs::CWD, path, &times, AtFlags::empty())
    };
    // An id of -1 leaves the owner or the group as it is.
    let id = |value: u64| Some(value as u32).filter(|&id| id != u32::MAX);
    let mut name = [0; MAX_NAME_BYTES];
    // These calls avoid the C library, whose `errno` other supervisors may overwrite.
    match change {
        MetadataChange::Mode if FileType::from_raw_mode(fs::fstat(file)?.st_mode).is_symlink() => Err(Errno::OPNOTSUPP),
        MetadataChange::Mode => fs::chmod(path, Mode::from_raw_mode(values[0] as u32)),
        MetadataChange::Owner => fs::chown(path, id(values[0]).map(Uid::from_raw), id(values[1]).map(Gid::from_raw)),
        MetadataChange::Times { .. } if values[0] == 0 => set_times(None),
        MetadataChange::Times { unit } => {
            let mut times: [i64; 4] = caller.read_numbers(values[0])?;
            times[1] = times[1].saturating_mul(unit);
            times[3] = times[3].saturating_mul(unit);
            set_times(Some(times))
        }
        #[cfg(target_arch = "x86_64")]
        MetadataChange::Seconds => {
            let seconds = (values[0] != 0).then(|| caller.read_numbers::<2>(values[0])).transpose()?;
            set_times(seconds.map(|[accessed, modified]| [accessed, 0, modified, 0]))
        }
        MetadataChange::SetAttribute => {
            let name = caller.read_text(values[0], &mut name)?;
            let mut value = [0; MAX_VALUE_BYTES];
            let value = value.get_mut(..values[2] as usize).ok_or(Errno::TOOBIG)?;
            caller.read_exact(values[1], value)?;
            fs::setxattr(path, name, value, XattrFlags::from_bits_retain(values[3] as u32))
        }
        MetadataChange::RemoveAttribute => fs::removexattr(path, caller.read_text(values[0], &mut name)?),
    }
}
