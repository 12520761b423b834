//! Keeps changes of mode, owner, times and extended attributes within the writable mounts, which Landlock cannot do.
//!
//! Seccomp suspends each such call, and the supervisor makes the call on the command's behalf. The supervisor copies
//! the arguments, opens the file, checks where that open file is, and changes that same file. The command's own call
//! never continues, so nothing that the command does meanwhile can change what was checked. Nothing here allocates.

use std::ffi::{CStr, c_int, c_long};
use std::fmt;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, AtFlags, FileType, Gid, Mode, OFlags, ResolveFlags, Timespec, Timestamps, Uid, XattrFlags};
use rustix::io::{Errno, Result};

use super::process::drop_capabilities;

/// `libc` lacks this constant on some architectures, but the number is the same on all that seccomp filters are built
/// for.
const SYS_FCHMODAT2: c_long = 452;
const MAX_PATH_BYTES: usize = libc::PATH_MAX as usize;
const MAX_NAME_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 64 << 10;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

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

/// Makes the call in `request` if its file lies in one of the `writable` paths. Returns `None` for a call that changes
/// no metadata. `is_waiting` says whether the caller is still suspended, and so whether its id still belongs to it.
pub(super) fn perform(
    request: &libc::seccomp_notif,
    writable: &[PathBuf],
    is_waiting: impl Fn() -> bool,
) -> Option<Result<()>> {
    let &MetadataCall { naming, change, .. } =
        CALLS.iter().find(|call| call.number == c_long::from(request.data.nr))?;
    let attempt = || {
        // The supervisor must not be able to do more than the command, even if the server runs as root.
        drop_capabilities()?;
        let caller = CallingThread::open(request.pid)?;
        let arguments = &request.data.args;
        let file = caller.open_named(naming, change, arguments)?;
        if !is_waiting() {
            return Err(Errno::SRCH);
        }
        let values = &arguments[if matches!(naming, SyscallFileArgument::At { .. }) { 2 } else { 1 }..];
        if is_within(&file, writable)? {
            return apply(&caller, &file, change, values);
        }
        // Scripts often `touch` a log that is `/dev/null`. The call succeeds, and the device stays unchanged.
        let is_device = FileType::from_raw_mode(fs::fstat(&file)?.st_mode) == FileType::CharacterDevice;
        if is_device && matches!(change, MetadataChange::Times { .. }) { Ok(()) } else { Err(Errno::PERM) }
    };
    Some(attempt())
}

/// A short path below `/proc`, built without allocating.
struct ProcPath([u8; 64]);

impl ProcPath {
    fn new(text: fmt::Arguments<'_>) -> Self {
        let mut bytes = [0; 64];
        // The last byte stays a NUL. No path that is built here is long enough to be truncated.
        let _ = (&mut bytes[..63]).write_fmt(text);
        Self(bytes)
    }

    /// Returns a path that leads to exactly this open file, even if the file is a link.
    fn of(file: &OwnedFd) -> Self {
        Self::new(format_args!("/proc/self/fd/{}", file.as_raw_fd()))
    }

    fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}

/// The thread whose system call is suspended.
struct CallingThread {
    id: u32,
    memory: OwnedFd,
}

impl CallingThread {
    fn open(id: u32) -> Result<Self> {
        let path = ProcPath::new(format_args!("/proc/{id}/mem"));
        let memory = fs::open(path.as_c_str(), OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
        Ok(Self { id, memory: memory.map_err(|_| Errno::PERM)? })
    }

    fn read_exact(&self, address: u64, buffer: &mut [u8]) -> Result<()> {
        let length = buffer.len();
        let is_whole = length == 0 || rustix::io::pread(&self.memory, buffer, address) == Ok(length);
        if is_whole { Ok(()) } else { Err(Errno::FAULT) }
    }

    fn read_text<'a>(&self, address: u64, buffer: &'a mut [u8]) -> Result<&'a CStr> {
        // The read ends early where the caller's memory does.
        let length = rustix::io::pread(&self.memory, &mut *buffer, address).map_err(|_| Errno::FAULT)?;
        CStr::from_bytes_until_nul(&buffer[..length]).map_err(|_| Errno::NAMETOOLONG)
    }

    fn read_numbers<const COUNT: usize>(&self, address: u64) -> Result<[i64; COUNT]> {
        let mut bytes = [[0; size_of::<i64>()]; COUNT];
        self.read_exact(address, bytes.as_flattened_mut())?;
        Ok(bytes.map(i64::from_ne_bytes))
    }

    /// Opens the file behind one of the caller's descriptors, or its working directory for `AT_FDCWD`.
    fn open_descriptor(&self, descriptor: c_int) -> Result<OwnedFd> {
        let path = match descriptor {
            libc::AT_FDCWD => ProcPath::new(format_args!("/proc/{}/cwd", self.id)),
            _ => ProcPath::new(format_args!("/proc/{}/fd/{descriptor}", self.id)),
        };
        let opened = fs::open(path.as_c_str(), HANDLE, Mode::empty());
        opened.map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { errno })
    }

    fn open_named(&self, naming: SyscallFileArgument, change: MetadataChange, arguments: &[u64; 6]) -> Result<OwnedFd> {
        let descriptor = arguments[0] as c_int;
        match naming {
            SyscallFileArgument::Path => self.open_path(libc::AT_FDCWD, arguments[0], 0),
            SyscallFileArgument::Link => self.open_path(libc::AT_FDCWD, arguments[0], libc::AT_SYMLINK_NOFOLLOW),
            SyscallFileArgument::Descriptor if descriptor < 0 => Err(Errno::BADF),
            SyscallFileArgument::Descriptor => self.open_descriptor(descriptor),
            // This is how `futimens` names an open file.
            SyscallFileArgument::At { .. }
                if arguments[1] == 0 && descriptor >= 0 && matches!(change, MetadataChange::Times { .. }) =>
            {
                self.open_descriptor(descriptor)
            }
            SyscallFileArgument::At { flags } => {
                self.open_path(descriptor, arguments[1], flags.map_or(0, |position| arguments[position] as c_int))
            }
        }
    }

    fn open_path(&self, folder: c_int, address: u64, flags: c_int) -> Result<OwnedFd> {
        if flags & !(libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH) != 0 {
            return Err(Errno::INVAL);
        }
        let mut buffer = [0; MAX_PATH_BYTES];
        let path = self.read_text(address, &mut buffer)?;
        let follows = flags & libc::AT_SYMLINK_NOFOLLOW == 0;
        let (folder, path) = match through_descriptor(path) {
            Some((descriptor, rest)) if rest.is_empty() && follows => return self.open_descriptor(descriptor),
            Some((descriptor, rest)) if !rest.is_empty() => (descriptor, rest),
            _ if path.is_empty() && flags & libc::AT_EMPTY_PATH != 0 => return self.open_descriptor(folder),
            _ => (folder, path),
        };
        let start = self.open_descriptor(if path.to_bytes().starts_with(b"/") { libc::AT_FDCWD } else { folder })?;
        let how = if follows { HANDLE } else { HANDLE | OFlags::NOFOLLOW };
        // The magic links of `/proc` would lead to the supervisor's own files, or into another mount namespace.
        fs::openat2(&start, path, how, Mode::empty(), ResolveFlags::NO_MAGICLINKS)
    }
}

/// Splits a path such as `/proc/self/fd/3/name` into the descriptor and the rest. The C library and other programs use
/// such paths to name an open file.
fn through_descriptor(path: &CStr) -> Option<(c_int, &CStr)> {
    let prefixes: [&[u8]; 3] = [b"/proc/self/fd/", b"/proc/thread-self/fd/", b"/dev/fd/"];
    let rest = prefixes.iter().find_map(|prefix| path.to_bytes_with_nul().strip_prefix(*prefix))?;
    let (digits, rest) = rest.split_at(rest.iter().position(|byte| !byte.is_ascii_digit())?);
    let rest = if rest == b"\0" { rest } else { rest.strip_prefix(b"/")? };
    Some((str::from_utf8(digits).ok()?.parse().ok()?, CStr::from_bytes_with_nul(rest).ok()?))
}

fn is_within(file: &OwnedFd, folders: &[PathBuf]) -> Result<bool> {
    let mut buffer = [0u8; MAX_PATH_BYTES];
    let length = fs::readlinkat_raw(fs::CWD, ProcPath::of(file).as_c_str(), &mut buffer[..])?;
    let path = Path::new(std::ffi::OsStr::from_bytes(&buffer[..length]));
    Ok(folders.iter().any(|folder| path.starts_with(folder)))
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
