//! Maps a command's Unix sockets to abstract names that only its sandbox uses. Nothing here allocates.
//!
//! A socket of the host's may lie in a mounted folder, and a command can move it from there. So the supervisor never
//! connects to a file. For a socket with a path, it creates a file that only stands for the socket, and binds a name that
//! follows from the file's inode.

use std::ffi::CStr;
use std::fmt;
use std::io::{Cursor, Write};
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use rustix::fs::{self, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::net::{self, SocketAddrUnix};

use super::address::AddressBytes;
use super::loopback::SandboxLoopback;
use super::table::SocketRecord;
use crate::sandbox::shell::linux::calling_thread::{CallingThread, is_within};

/// The longest path of a socket, and a NUL.
const MAX_PATH_BYTES: usize = 109;

/// Binds a socket. Its file must lie in one of the `writable` paths.
pub(super) fn bind(
    loopback: &SandboxLoopback,
    caller: &CallingThread,
    record: &mut SocketRecord,
    wanted: &AddressBytes,
    writable: &[PathBuf],
) -> Result<()> {
    let socket = record.socket().filter(|_| record.name.is_none()).ok_or(Errno::INVAL)?;
    let name = wanted.unix_name()?;
    if name.starts_with(b"\0") {
        net::bind(socket, &for_abstract_name(loopback, name)?)?;
    } else {
        let file = create_socket_file(caller, name, writable)?;
        net::bind(socket, &for_file(loopback, &file)?)?;
        record.keep_socket_file(file);
    }
    record.name = Some(*wanted);
    Ok(())
}

/// Returns the name to connect to in place of `wanted`.
pub(super) fn resolve(
    loopback: &SandboxLoopback,
    caller: &CallingThread,
    wanted: &AddressBytes,
) -> Result<SocketAddrUnix> {
    match wanted.unix_name()? {
        name @ [0, ..] => for_abstract_name(loopback, name),
        path => for_file(loopback, &caller.open_path(libc::AT_FDCWD, with_nul(path, &mut [0; MAX_PATH_BYTES])?, 0)?),
    }
}

fn create_socket_file(caller: &CallingThread, path: &[u8], writable: &[PathBuf]) -> Result<OwnedFd> {
    let (folder, name) = path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |slash| slash + 1));
    let mut buffer = [0; MAX_PATH_BYTES];
    let folder = caller.open_path(libc::AT_FDCWD, with_nul(folder, &mut buffer)?, libc::AT_EMPTY_PATH)?;
    if !is_within(&folder, writable)? {
        return Err(Errno::ACCESS);
    }
    let name = with_nul(name, &mut buffer)?;
    fs::mknodat(&folder, name, FileType::Socket, Mode::RWXU, 0)
        .map_err(|errno| if errno == Errno::EXIST { Errno::ADDRINUSE } else { errno })?;
    fs::openat(&folder, name, OFlags::PATH | OFlags::NOFOLLOW, Mode::empty())
}

fn with_nul<'a>(text: &[u8], buffer: &'a mut [u8; MAX_PATH_BYTES]) -> Result<&'a CStr> {
    buffer.fill(0);
    buffer.get_mut(..text.len()).ok_or(Errno::NAMETOOLONG)?.copy_from_slice(text);
    CStr::from_bytes_until_nul(buffer).map_err(|_| Errno::NAMETOOLONG)
}

fn for_abstract_name(loopback: &SandboxLoopback, name: &[u8]) -> Result<SocketAddrUnix> {
    in_sandbox(loopback, format_args!("{}", blake3::hash(name)))
}

fn for_file(loopback: &SandboxLoopback, file: &OwnedFd) -> Result<SocketAddrUnix> {
    let status = fs::fstat(file)?;
    in_sandbox(loopback, format_args!("{}:{}", status.st_dev, status.st_ino))
}

fn in_sandbox(loopback: &SandboxLoopback, name: fmt::Arguments<'_>) -> Result<SocketAddrUnix> {
    let mut text = Cursor::new([0; MAX_PATH_BYTES]);
    write!(text, "holdfast/{}/{name}", loopback.address).map_err(|_| Errno::NAMETOOLONG)?;
    SocketAddrUnix::new_abstract_name(&text.get_ref()[..text.position() as usize])
}
