//! Keeps changes of mode, owner, times and extended attributes within the writable mounts, which Landlock cannot.
//!
//! Seccomp holds each such call, and the supervisor makes it on the command's behalf. It copies the arguments, opens the
//! file, checks where that open file is, and changes that same file. The command's own call never goes on, so nothing that
//! the command does meanwhile can change what was checked. Nothing here allocates.

use std::ffi::{CStr, c_int, c_long};
use std::fmt;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{self, FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};

use super::super::supervisor::checked;

/// Not in `libc` for every machine, though it has this number on all that seccomp filters are made for.
const SYS_FCHMODAT2: c_long = 452;
const MAX_PATH_BYTES: usize = libc::PATH_MAX as usize;
const MAX_NAME_BYTES: usize = 256;
const MAX_VALUE_BYTES: usize = 64 << 10;
const HANDLE: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// How a call names its file. The numbers are positions among its arguments.
#[derive(Clone, Copy)]
enum Naming {
    Path,
    /// A path whose last link is not followed.
    Link,
    Descriptor,
    /// A folder's descriptor and a path, and perhaps flags.
    At {
        flags: Option<usize>,
    },
}

/// What a call changes. Its values follow the arguments that name the file.
#[derive(Clone, Copy, PartialEq)]
enum Change {
    Mode,
    Owner,
    /// As two times, each in seconds and in parts of this many nanoseconds.
    Times {
        unit: i64,
    },
    /// As two times in whole seconds.
    #[cfg(target_arch = "x86_64")]
    Seconds,
    SetAttribute,
    RemoveAttribute,
}

const CALLS: &[(c_long, Naming, Change)] = &[
    (libc::SYS_fchmod, Naming::Descriptor, Change::Mode),
    (libc::SYS_fchmodat, Naming::At { flags: None }, Change::Mode),
    (SYS_FCHMODAT2, Naming::At { flags: Some(3) }, Change::Mode),
    (libc::SYS_fchown, Naming::Descriptor, Change::Owner),
    (libc::SYS_fchownat, Naming::At { flags: Some(4) }, Change::Owner),
    (libc::SYS_utimensat, Naming::At { flags: Some(3) }, Change::Times { unit: 1 }),
    (libc::SYS_setxattr, Naming::Path, Change::SetAttribute),
    (libc::SYS_lsetxattr, Naming::Link, Change::SetAttribute),
    (libc::SYS_fsetxattr, Naming::Descriptor, Change::SetAttribute),
    (libc::SYS_removexattr, Naming::Path, Change::RemoveAttribute),
    (libc::SYS_lremovexattr, Naming::Link, Change::RemoveAttribute),
    (libc::SYS_fremovexattr, Naming::Descriptor, Change::RemoveAttribute),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, Naming::Path, Change::Mode),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, Naming::Path, Change::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, Naming::Link, Change::Owner),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utime, Naming::Path, Change::Seconds),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_utimes, Naming::Path, Change::Times { unit: 1000 }),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_futimesat, Naming::At { flags: None }, Change::Times { unit: 1000 }),
];

/// The numbers of the calls that [`perform`] makes.
pub(super) fn calls() -> impl Iterator<Item = c_long> {
    CALLS.iter().map(|(number, ..)| *number)
}

/// Makes the call of `request`, if its file lies in one of the `writable` paths. `None` for a call that changes no
/// metadata. `is_waiting` says whether the caller is still held, and so whether its id is still its own.
pub(super) fn perform(
    request: &libc::seccomp_notif,
    writable: &[PathBuf],
    is_waiting: impl Fn() -> bool,
) -> Option<Result<()>> {
    let &(_, naming, change) = CALLS.iter().find(|(number, ..)| *number == c_long::from(request.data.nr))?;
    let attempt = || {
        // The supervisor must be able to do no more than the command, even where the server is root.
        super::drop_capabilities()?;
        let caller = Caller::open(request.pid)?;
        let arguments = &request.data.args;
        let file = caller.open_named(naming, change, arguments)?;
        if !is_waiting() {
            return Err(Errno::SRCH);
        }
        let values = &arguments[if matches!(naming, Naming::At { .. }) { 2 } else { 1 }..];
        if is_within(&file, writable)? {
            return apply(&caller, &file, change, values);
        }
        // Scripts `touch` a log that is `/dev/null`. They go on, and the device stays as it is.
        let is_device = FileType::from_raw_mode(fs::fstat(&file)?.st_mode) == FileType::CharacterDevice;
        if is_device && matches!(change, Change::Times { .. }) { Ok(()) } else { Err(Errno::PERM) }
    };
    Some(attempt())
}

/// A short path below `/proc`.
struct ProcPath([u8; 64]);

impl ProcPath {
    fn new(text: fmt::Arguments<'_>) -> Self {
        let mut bytes = [0; 64];
        // The last byte stays a NUL, and no path that is made here is as long.
        let _ = (&mut bytes[..63]).write_fmt(text);
        Self(bytes)
    }

    /// A path that leads to exactly this open file, even if that is a link.
    fn of(file: &OwnedFd) -> Self {
        Self::new(format_args!("/proc/self/fd/{}", file.as_raw_fd()))
    }

    fn as_c_str(&self) -> &CStr {
        CStr::from_bytes_until_nul(&self.0).unwrap_or_default()
    }
}

/// The thread whose call is held.
struct Caller {
    id: u32,
    memory: OwnedFd,
}

impl Caller {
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

    /// The file behind one of its descriptors, or its working directory.
    fn open_descriptor(&self, descriptor: c_int) -> Result<OwnedFd> {
        let path = match descriptor {
            libc::AT_FDCWD => ProcPath::new(format_args!("/proc/{}/cwd", self.id)),
            _ => ProcPath::new(format_args!("/proc/{}/fd/{descriptor}", self.id)),
        };
        let opened = fs::open(path.as_c_str(), HANDLE, Mode::empty());
        opened.map_err(|errno| if errno == Errno::NOENT { Errno::BADF } else { errno })
    }

    fn open_named(&self, naming: Naming, change: Change, arguments: &[u64; 6]) -> Result<OwnedFd> {
        let descriptor = arguments[0] as c_int;
        match naming {
            Naming::Path => self.open_path(libc::AT_FDCWD, arguments[0], 0),
            Naming::Link => self.open_path(libc::AT_FDCWD, arguments[0], libc::AT_SYMLINK_NOFOLLOW),
            Naming::Descriptor if descriptor < 0 => Err(Errno::BADF),
            Naming::Descriptor => self.open_descriptor(descriptor),
            // This is how `futimens` names an open file.
            Naming::At { .. } if arguments[1] == 0 && descriptor >= 0 && matches!(change, Change::Times { .. }) => {
                self.open_descriptor(descriptor)
            }
            Naming::At { flags } => {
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
        // The links of `/proc` would lead to the supervisor's own files, or into another mount namespace.
        fs::openat2(&start, path, how, Mode::empty(), ResolveFlags::NO_MAGICLINKS)
    }
}

/// Splits a path such as `/proc/self/fd/3/name`, by which the C library and others name an open file.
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

fn apply(caller: &Caller, file: &OwnedFd, change: Change, values: &[u64]) -> Result<()> {
    let path = ProcPath::of(file);
    let path = path.as_c_str();
    let set_times = |times: Option<[i64; 4]>| {
        let time = |seconds: i64, nanoseconds: i64| libc::timespec { tv_sec: seconds as _, tv_nsec: nanoseconds as _ };
        let times = times.map(|times| [time(times[0], times[1]), time(times[2], times[3])]);
        let times = times.as_ref().map_or(std::ptr::null(), |times| times.as_ptr());
        // SAFETY: the path is a C string, and the times are two, or null for the present.
        unsafe { libc::utimensat(libc::AT_FDCWD, path.as_ptr(), times, 0) }
    };
    let mut name = [0; MAX_NAME_BYTES];
    let result = match change {
        Change::Mode if FileType::from_raw_mode(fs::fstat(file)?.st_mode).is_symlink() => return Err(Errno::OPNOTSUPP),
        // SAFETY: the path is a C string.
        Change::Mode => unsafe { libc::chmod(path.as_ptr(), values[0] as libc::mode_t) },
        // SAFETY: the path is a C string.
        Change::Owner => unsafe { libc::chown(path.as_ptr(), values[0] as libc::uid_t, values[1] as libc::gid_t) },
        Change::Times { .. } if values[0] == 0 => set_times(None),
        Change::Times { unit } => {
            let mut times: [i64; 4] = caller.read_numbers(values[0])?;
            times[1] = times[1].saturating_mul(unit);
            times[3] = times[3].saturating_mul(unit);
            set_times(Some(times))
        }
        #[cfg(target_arch = "x86_64")]
        Change::Seconds => {
            let seconds = (values[0] != 0).then(|| caller.read_numbers::<2>(values[0])).transpose()?;
            set_times(seconds.map(|[accessed, modified]| [accessed, 0, modified, 0]))
        }
        Change::SetAttribute => {
            let name = caller.read_text(values[0], &mut name)?;
            let mut value = [0; MAX_VALUE_BYTES];
            let value = value.get_mut(..values[2] as usize).ok_or(Errno::TOOBIG)?;
            caller.read_exact(values[1], value)?;
            // SAFETY: the path and the name are C strings, and the value is as long as stated.
            unsafe { libc::setxattr(path.as_ptr(), name.as_ptr(), value.as_ptr().cast(), value.len(), values[3] as _) }
        }
        Change::RemoveAttribute => {
            let name = caller.read_text(values[0], &mut name)?;
            // SAFETY: the path and the name are C strings.
            unsafe { libc::removexattr(path.as_ptr(), name.as_ptr()) }
        }
    };
    checked("changing metadata", result).map(drop).map_err(|(_, errno)| errno)
}
