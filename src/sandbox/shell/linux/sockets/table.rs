//! Remembers the sockets that the supervisor has created for its command. Nothing allocates in the supervisor.
//!
//! The supervisor is not told when the command closes a socket, and its own descriptor would keep the socket's address
//! taken. So a sweep looks for the sockets that no process of the command has any more.

use std::os::fd::{BorrowedFd, FromRawFd, IntoRawFd, OwnedFd, RawFd};

use rustix::fs::CWD;
use rustix::io::{Errno, Result};

use super::address::AddressBytes;
use crate::sandbox::shell::linux::calling_thread::ProcPath;
use crate::sandbox::shell::linux::procfs;

/// How many sockets a command can have that are bound, or that are not connected yet.
const MAX_SOCKETS: usize = 1024;
/// The table is swept whenever it has grown by this many records.
const SWEEP_GROWTH: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum SocketKind {
    Tcp,
    Udp,
    Unix,
    /// A socket on which the kernel lists the machine's interfaces.
    Netlink,
}

/// A descriptor of a process or thread of the command's.
#[derive(Clone, Copy)]
pub(super) struct CommandDescriptor {
    pub process: i32,
    pub number: RawFd,
}

impl CommandDescriptor {
    /// Returns the inode of the socket that this descriptor refers to.
    pub fn socket_inode(self) -> Result<u64> {
        let path = ProcPath::new(format_args!("/proc/{}/fd/{}", self.process, self.number));
        let mut buffer = [0u8; 32];
        let length = rustix::fs::readlinkat_raw(CWD, path.as_c_str(), &mut buffer[..]).map_err(|_| Errno::BADF)?;
        let digits = buffer[..length].strip_prefix(b"socket:[").and_then(|rest| rest.strip_suffix(b"]"));
        digits.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok()).ok_or(Errno::NOTSOCK)
    }
}

/// One socket. Its descriptors are plain numbers, because they are the supervisor's and the server drops the table.
pub(super) struct SocketRecord {
    inode: u64,
    pub kind: SocketKind,
    pub is_ipv6: bool,
    /// The address that the command has bound, as the command knows it.
    pub name: Option<AddressBytes>,
    socket: Option<RawFd>,
    /// The file that stands for a Unix socket. While it is open, no other file gets its inode.
    socket_file: Option<RawFd>,
    /// Where the command last had the socket.
    last_seen: Option<CommandDescriptor>,
}

impl SocketRecord {
    pub fn new(socket: OwnedFd, kind: SocketKind, is_ipv6: bool, given_as: CommandDescriptor) -> Result<Self> {
        let inode = rustix::fs::fstat(&socket)?.st_ino;
        let socket = Some(socket.into_raw_fd());
        Ok(Self { inode, kind, is_ipv6, name: None, socket, socket_file: None, last_seen: Some(given_as) })
    }

    /// Returns the supervisor's descriptor of the socket, unless it has been released.
    pub fn socket(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the descriptor is open until `release` takes it.
        self.socket.map(|socket| unsafe { BorrowedFd::borrow_raw(socket) })
    }

    /// Leaves the socket to the command alone, so that it closes when the command closes it.
    pub fn release(&mut self) {
        close(self.socket.take());
    }

    pub fn keep_socket_file(&mut self, file: OwnedFd) {
        close(self.socket_file.replace(file.into_raw_fd()));
    }
}

fn close(descriptor: Option<RawFd>) {
    // SAFETY: a record owned the descriptor, and has given it up.
    drop(descriptor.map(|descriptor| unsafe { OwnedFd::from_raw_fd(descriptor) }));
}

pub(super) struct SocketTable {
    records: Vec<SocketRecord>,
    /// The number of records at which the next sweep is due.
    sweep_at: usize,
}

impl SocketTable {
    pub fn new() -> Self {
        Self { records: Vec::with_capacity(MAX_SOCKETS), sweep_at: SWEEP_GROWTH }
    }

    /// Adds the record that `create` returns. If the table is full, this fails without calling `create`.
    pub fn insert_with(&mut self, create: impl FnOnce() -> Result<SocketRecord>) -> Result<()> {
        self.records.retain(|record| record.socket.is_some() || record.name.is_some());
        if self.records.len() >= self.sweep_at {
            self.sweep();
        }
        if self.records.len() == MAX_SOCKETS {
            return Err(Errno::NOBUFS);
        }
        self.records.push(create()?);
        Ok(())
    }

    /// Returns the record of the socket behind `descriptor`. A connected socket may have none.
    pub fn find(&mut self, descriptor: CommandDescriptor) -> Result<Option<&mut SocketRecord>> {
        let inode = descriptor.socket_inode()?;
        let Some(record) = self.records.iter_mut().find(|record| record.inode == inode) else { return Ok(None) };
        record.last_seen = Some(descriptor);
        Ok(Some(record))
    }

    /// Forgets the sockets that the command has closed.
    pub fn sweep(&mut self) {
        for record in &mut self.records {
            record.last_seen.take_if(|descriptor| descriptor.socket_inode() != Ok(record.inode));
        }
        // A socket that is gone from where it was may have been duplicated, inherited or sent to another process.
        if self.records.iter().any(|record| record.last_seen.is_none()) {
            procfs::for_each_descriptor_below(&mut |process, number| {
                let _ = self.find(CommandDescriptor { process, number });
            });
        }
        self.records.retain_mut(|record| {
            if record.last_seen.is_none() {
                record.release();
                close(record.socket_file.take());
            }
            record.last_seen.is_some()
        });
        self.sweep_at = (self.records.len() + SWEEP_GROWTH).min(MAX_SOCKETS);
    }
}
