//! Makes a command's socket calls in the supervisor. Nothing allocates there.

use std::ffi::c_int;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, SOCK_DGRAM, SOCK_RAW, SOCK_SEQPACKET, SOCK_STREAM};
use rustix::io::{Errno, Result};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{self, AddressFamily, SocketFlags, SocketType};

use super::address::AddressBytes;
use super::internet::{self, CommandInternet};
use super::loopback::SandboxLoopback;
use super::table::{CommandDescriptor, SocketKind, SocketRecord, SocketTable};
use super::timed_connect::{self, ConnectProgress};
use super::unix;
use crate::sandbox::shell::linux::calling_thread::CallingThread;
use crate::sandbox::shell::linux::suspended_call::{CallOutcome, SuspendedCall};
use crate::sandbox::shell::proxy_listener::ProxyEntrance;

/// A program finds a free port by binding and closing a socket. After this long, other commands can have that port too.
const SWEEP_DELAY: Duration = Duration::from_millis(100);
const MAX_DATAGRAM_BYTES: usize = 64 << 10;

/// The sockets of one command.
pub(in crate::sandbox::shell::linux) struct CommandSockets {
    internet: CommandInternet,
    table: SocketTable,
    next_sweep: Option<Instant>,
}

impl CommandSockets {
    pub fn new(loopback: Arc<SandboxLoopback>, proxy: Option<ProxyEntrance>) -> Self {
        Self { internet: CommandInternet { loopback, proxy }, table: SocketTable::new(), next_sweep: None }
    }

    /// Returns `None` for a call that has nothing to do with sockets. The command may write to the `writable` paths.
    pub fn perform(&mut self, call: &SuspendedCall, writable: &[PathBuf]) -> Option<Result<CallOutcome>> {
        Some(match call.number {
            libc::SYS_socket => self.create(call),
            libc::SYS_bind => self.bind(call, writable),
            libc::SYS_listen => self.listen(call),
            libc::SYS_connect => self.connect(call),
            libc::SYS_sendto => self.send_to(call),
            libc::SYS_getsockname => self.tell_name(call),
            _ => return None,
        })
    }

    /// Returns when to call this again.
    pub fn sweep_if_due(&mut self, now: Instant) -> Option<Instant> {
        if self.next_sweep.take_if(|due| *due <= now).is_some() {
            self.table.sweep();
        }
        self.next_sweep
    }

    fn create(&mut self, call: &SuspendedCall) -> Result<CallOutcome> {
        let family = call.arguments[0] as c_int;
        let flags = call.arguments[1] as c_int & (libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK);
        let socket_type = call.arguments[1] as c_int & !flags;
        let kind = match (family, socket_type, call.arguments[2] as c_int) {
            (AF_INET | AF_INET6, SOCK_STREAM, 0 | libc::IPPROTO_TCP) => SocketKind::Tcp,
            (AF_INET | AF_INET6, SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => SocketKind::Udp,
            // A datagram socket could send to any path.
            (AF_UNIX, SOCK_STREAM | SOCK_SEQPACKET, 0) => SocketKind::Unix,
            (AF_NETLINK, SOCK_RAW | SOCK_DGRAM, libc::NETLINK_ROUTE) => SocketKind::Netlink,
            (AF_INET | AF_INET6, SOCK_STREAM | SOCK_DGRAM, _) => return Err(Errno::PROTONOSUPPORT),
            _ => return Err(Errno::PERM),
        };
        let mut given_as = CommandDescriptor { process: call.thread as i32, number: 0 };
        self.table.insert_with(|| {
            let socket_type = SocketType::from_raw(socket_type as _);
            let socket_flags = SocketFlags::from_bits_retain(flags as _);
            let socket = net::socket_with(AddressFamily::from_raw(family as _), socket_type, socket_flags, None)?;
            if matches!(kind, SocketKind::Tcp | SocketKind::Udp) {
                internet::confine(&socket, kind)?;
            }
            given_as.number = call.give_descriptor(&socket, flags & libc::SOCK_CLOEXEC != 0)?;
            SocketRecord::new(socket, kind, family == AF_INET6, given_as)
        })?;
        Ok(CallOutcome::Returns(given_as.number.into()))
    }

    fn bind(&mut self, call: &SuspendedCall, writable: &[PathBuf]) -> Result<CallOutcome> {
        let caller = CallingThread::open(call)?;
        let wanted = AddressBytes::read(&caller, call.arguments[1], call.arguments[2])?;
        let attempt = |table: &mut SocketTable| {
            let record = table.find(socket_of(call))?.ok_or(Errno::INVAL)?;
            match record.kind {
                SocketKind::Tcp | SocketKind::Udp => self.internet.bind(record, wanted.to_internet()?),
                SocketKind::Unix => unix::bind(&self.internet.loopback, &caller, record, &wanted, writable),
                SocketKind::Netlink => {
                    let without_groups = SocketAddrNetlink::new(wanted.netlink_port()?, 0);
                    net::bind(record.socket().ok_or(Errno::INVAL)?, &without_groups).map(|()| record.release())
                }
            }
        };
        match attempt(&mut self.table) {
            // The address may belong to a socket that only the supervisor still has.
            Err(Errno::ADDRINUSE) => {
                self.table.sweep();
                attempt(&mut self.table)?;
            }
            result => result?,
        }
        self.next_sweep = Some(Instant::now() + SWEEP_DELAY);
        Ok(CallOutcome::DONE)
    }

    fn listen(&mut self, call: &SuspendedCall) -> Result<CallOutcome> {
        let record = self.table.find(socket_of(call))?.ok_or(Errno::INVAL)?;
        if record.kind == SocketKind::Tcp && record.name.is_none() {
            self.internet.bind_to_any_port(record)?;
        }
        // A socket that has been released listens already, and keeps its backlog.
        if let Some(socket) = record.socket() {
            net::listen(socket, call.arguments[1] as c_int)?;
        }
        record.release();
        Ok(CallOutcome::DONE)
    }

    fn connect(&mut self, call: &SuspendedCall) -> Result<CallOutcome> {
        let caller = CallingThread::open(call)?;
        let wanted = AddressBytes::read(&caller, call.arguments[1], call.arguments[2])?;
        let record = self.table.find(socket_of(call))?.ok_or(Errno::ISCONN)?;
        let socket = record.socket().ok_or(Errno::ISCONN)?;
        let progress = match record.kind {
            _ if wanted.family() == libc::AF_UNSPEC => return net::connect_unspec(socket).map(|()| CallOutcome::DONE),
            SocketKind::Tcp => self.internet.connect_tcp(record, wanted.to_internet()?)?,
            SocketKind::Unix => {
                timed_connect::connect(socket, &unix::resolve(&self.internet.loopback, &caller, &wanted)?)?
            }
            SocketKind::Udp => {
                return self.internet.connect_udp(record, wanted.to_internet()?).map(|()| CallOutcome::DONE);
            }
            SocketKind::Netlink => return Err(Errno::PERM),
        };
        if progress == ConnectProgress::WouldBlock {
            return Ok(CallOutcome::Postponed);
        }
        record.release();
        if progress == ConnectProgress::Connected { Ok(CallOutcome::DONE) } else { Err(Errno::INPROGRESS) }
    }

    fn send_to(&mut self, call: &SuspendedCall) -> Result<CallOutcome> {
        let record = self.table.find(socket_of(call)).ok().flatten();
        // With `sendto` the command can do no more than with `sendmsg`: its other sockets ignore the address, or talk
        // only to the kernel.
        let Some(record) = record.filter(|record| record.kind == SocketKind::Udp) else {
            return Ok(CallOutcome::LeftToKernel);
        };
        let caller = CallingThread::open(call)?;
        let wanted = AddressBytes::read(&caller, call.arguments[4], call.arguments[5])?.to_internet()?;
        let mut datagram = [0; MAX_DATAGRAM_BYTES];
        let datagram = datagram.get_mut(..call.arguments[2] as usize).ok_or(Errno::MSGSIZE)?;
        caller.read_exact(call.arguments[1], datagram)?;
        self.internet.send_udp(record, datagram, wanted).map(|sent| CallOutcome::Returns(sent as i64))
    }

    /// Answers with the address that the command asked for, because programs compare it, and put it in their URLs.
    fn tell_name(&mut self, call: &SuspendedCall) -> Result<CallOutcome> {
        let Some(name) = self.table.find(socket_of(call)).ok().flatten().and_then(|record| record.name) else {
            return Ok(CallOutcome::LeftToKernel);
        };
        name.write(&CallingThread::open(call)?, call.arguments[1], call.arguments[2]).map(|()| CallOutcome::DONE)
    }
}

/// Returns the descriptor in a call's first argument.
fn socket_of(call: &SuspendedCall) -> CommandDescriptor {
    CommandDescriptor { process: call.thread as i32, number: call.arguments[0] as c_int }
}
