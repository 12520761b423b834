//! Creates a command's TCP and UDP sockets, and maps their addresses to the sandbox's loopback. Nothing here allocates.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, SocketAddrV4, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::io::{Errno, Result};
use rustix::net::{self, AddressFamily, SendFlags, Shutdown, SocketFlags, SocketType, sockopt};

use super::loopback::{SandboxLoopback, proxy_connection_address, supervisor_address};
use super::table::{SocketKind, SocketRecord};
use super::timed_connect::{self, ConnectProgress};
use crate::sandbox::shell::proxy;
use crate::sandbox::shell::proxy_listener::{OWN_SERVER_TIMEOUT, OwnServers, ProxyEntrance};

/// The ports from here on lie above those that Linux assigns by default.
const FIRST_SUBSTITUTE_PORT: u16 = 61_000;

/// What a command can reach over TCP and UDP.
pub(super) struct CommandInternet {
    pub loopback: Arc<SandboxLoopback>,
    pub proxy: Option<ProxyEntrance>,
}

/// Confines a new socket, before the command gets it.
pub(super) fn confine(socket: &OwnedFd, kind: SocketKind) -> Result<()> {
    // Only a privileged process can change a socket's device once it has one.
    let device = c"lo".to_bytes_with_nul();
    // SAFETY: the value is as long as stated.
    let result = unsafe {
        let length = device.len() as libc::socklen_t;
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_BINDTODEVICE, device.as_ptr().cast(), length)
    };
    if result != 0 {
        return Err(Errno::PERM);
    }
    // Seccomp cannot see where `sendmsg` sends a datagram. So a command's UDP socket can only receive, and the supervisor
    // sends for it. Linux shuts the socket down although it reports that the socket is not connected.
    match (kind == SocketKind::Udp).then(|| net::shutdown(socket, Shutdown::Write)) {
        None | Some(Err(Errno::NOTCONN)) => Ok(()),
        Some(result) => result,
    }
}

impl CommandInternet {
    pub fn bind(&self, record: &mut SocketRecord, wanted: SocketAddr) -> Result<()> {
        let socket = record.socket().ok_or(Errno::INVAL)?;
        if wanted.is_ipv6() != record.is_ipv6 {
            return Err(Errno::AFNOSUPPORT);
        }
        let ip = local_ip(wanted).ok_or(Errno::ADDRNOTAVAIL)?;
        if self.proxy_at(record, wanted).is_some() {
            return Err(Errno::ADDRINUSE);
        }
        let port = ReservedPort::for_port(record.kind, wanted.port())?;
        let was_ipv6_only = record.is_ipv6 && sockopt::ipv6_v6only(socket)?;
        let excludes_ipv4 = record.kind == SocketKind::Tcp && ip.is_ipv6() && (ip.is_loopback() || was_ipv6_only);
        let address = if excludes_ipv4 { self.loopback.address_for_ipv6() } else { self.loopback.address };
        if let Err(errno) = net::bind(socket, &in_family_of(record, SocketAddrV4::new(address, port.number))) {
            if was_ipv6_only {
                sockopt::set_ipv6_v6only(socket, true)?;
            }
            return Err(errno);
        }
        let shown_port = if wanted.port() == 0 { local_port(socket)? } else { wanted.port() };
        record.name = Some(SocketAddr::new(wanted.ip(), shown_port).into());
        Ok(())
    }

    /// Binds a socket to a free port. Left to itself, the kernel would bind it to all of the machine's addresses.
    pub fn bind_to_any_port(&self, record: &mut SocketRecord) -> Result<()> {
        let any = if record.is_ipv6 { IpAddr::from(Ipv6Addr::UNSPECIFIED) } else { Ipv4Addr::UNSPECIFIED.into() };
        self.bind(record, SocketAddr::new(any, 0))
    }

    pub fn connect_tcp(&self, record: &SocketRecord, wanted: SocketAddr) -> Result<ConnectProgress> {
        let socket = record.socket().ok_or(Errno::ISCONN)?;
        let ip = local_ip(wanted).ok_or(Errno::NETUNREACH)?;
        let connect = |address| timed_connect::connect(socket, &in_family_of(record, address));
        if let Some(proxy) = self.proxy_at(record, wanted) {
            // The password has to be the first thing that is sent, so the command waits even if its socket never blocks.
            if connect(proxy.address)? != ConnectProgress::Connected {
                return Ok(ConnectProgress::WouldBlock);
            }
            net::send(socket, &proxy.password, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
            return Ok(ConnectProgress::Connected);
        }
        let port = ReservedPort::for_port(record.kind, wanted.port()).map_err(refused_if_taken)?;
        if ip.is_ipv6() {
            match connect(SocketAddrV4::new(self.loopback.address_for_ipv6(), port.number)) {
                // The server may listen with both versions of IP on one socket.
                Err(Errno::CONNREFUSED) => {}
                result => return result,
            }
        }
        connect(SocketAddrV4::new(self.loopback.address, port.number))
    }

    /// Makes a UDP socket receive only from `wanted`. Programs also do this to learn their own address.
    pub fn connect_udp(&self, record: &mut SocketRecord, wanted: SocketAddr) -> Result<()> {
        local_ip(wanted).ok_or(Errno::NETUNREACH)?;
        let own_port = self.udp_port(record)?;
        let peer = in_family_of(record, SocketAddrV4::new(Ipv4Addr::LOCALHOST, wanted.port()));
        net::connect(record.socket().ok_or(Errno::BADF)?, &peer)?;
        let own_ip = if wanted.is_ipv4() { peer.ip() } else { wanted.ip() };
        record.name = Some(SocketAddr::new(own_ip, own_port).into());
        Ok(())
    }

    /// Sends a datagram from a socket of the supervisor's, which has the port of the command's socket.
    pub fn send_udp(&self, record: &mut SocketRecord, datagram: &[u8], wanted: SocketAddr) -> Result<usize> {
        local_ip(wanted).ok_or(Errno::NETUNREACH)?;
        let own_port = self.udp_port(record)?;
        let port = ReservedPort::for_port(record.kind, wanted.port()).map_err(refused_if_taken)?;
        let sender = net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
        // A reply to either address comes back here, and is then sent on to the command's socket.
        net::bind(&sender, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, own_port))
            .or_else(|_| net::bind(&sender, &SocketAddrV4::new(self.loopback.address_for_ipv6(), own_port)))?;
        net::sendto(&sender, datagram, SendFlags::DONTWAIT, &SocketAddrV4::new(self.loopback.address, port.number))
    }

    /// Returns the port of a UDP socket, and first binds the socket if it has none.
    fn udp_port(&self, record: &mut SocketRecord) -> Result<u16> {
        if local_port(record.socket().ok_or(Errno::BADF)?)? == 0 {
            self.bind_to_any_port(record)?;
        }
        local_port(record.socket().ok_or(Errno::BADF)?)
    }

    /// Returns the command's proxy, if the command knows it by the port of `wanted`.
    fn proxy_at(&self, record: &SocketRecord, wanted: SocketAddr) -> Option<&ProxyEntrance> {
        self.proxy.as_ref().filter(|_| record.kind == SocketKind::Tcp && wanted.port() == proxy::PORT)
    }
}

impl OwnServers for SandboxLoopback {
    fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let port = ReservedPort::at(proxy_connection_address(), SocketKind::Tcp, port)?;
        let connect =
            |address| TcpStream::connect_timeout(&SocketAddr::from((address, port.number)), OWN_SERVER_TIMEOUT);
        connect(self.address).or_else(|_| connect(self.address_for_ipv6()))
    }
}

/// A port at which no program of the host's receives what is sent to a sandbox's address.
///
/// A program that listens on `0.0.0.0`, as the server does in a container, listens on every sandbox's address too. So the
/// supervisor binds the port at an address of its own. That fails if there is such a program, and otherwise keeps one
/// from starting until this value is dropped.
struct ReservedPort {
    number: u16,
    _socket: Option<OwnedFd>,
}

impl ReservedPort {
    /// In the supervisor: reserves `wanted`, or its substitute.
    fn for_port(kind: SocketKind, wanted: u16) -> Result<Self> {
        Self::at(supervisor_address(), kind, wanted)
    }

    /// Reserves `wanted` at an address that nothing else binds. If the host uses that port or it takes privileges,
    /// reserves a substitute, which is the same for a server and its clients.
    fn at(address: Ipv4Addr, kind: SocketKind, wanted: u16) -> Result<Self> {
        if wanted == 0 {
            return Ok(Self { number: 0, _socket: None });
        }
        let socket_type = if kind == SocketKind::Tcp { SocketType::STREAM } else { SocketType::DGRAM };
        let socket = net::socket_with(AddressFamily::INET, socket_type, SocketFlags::CLOEXEC, None)?;
        let substitute = FIRST_SUBSTITUTE_PORT + wanted % (u16::MAX - FIRST_SUBSTITUTE_PORT);
        let is_free = |&port: &u16| net::bind(&socket, &SocketAddrV4::new(address, port)).is_ok();
        let number = [wanted, substitute].into_iter().find(is_free).ok_or(Errno::ADDRINUSE)?;
        Ok(Self { number, _socket: Some(socket) })
    }
}

fn refused_if_taken(errno: Errno) -> Errno {
    if errno == Errno::ADDRINUSE { Errno::CONNREFUSED } else { errno }
}

/// Returns the IP address in `address`, if it means this machine to a command.
fn local_ip(address: SocketAddr) -> Option<IpAddr> {
    Some(address.ip().to_canonical()).filter(|ip| ip.is_loopback() || ip.is_unspecified())
}

/// Returns `address` in the form that a socket takes, and lets an IPv6 socket use it.
fn in_family_of(record: &SocketRecord, address: SocketAddrV4) -> SocketAddr {
    if !record.is_ipv6 {
        return address.into();
    }
    // This fails only for a socket that is bound, and has been through here before.
    let _ = record.socket().map(|socket| sockopt::set_ipv6_v6only(socket, false));
    SocketAddr::new(address.ip().to_ipv6_mapped().into(), address.port())
}

fn local_port(socket: BorrowedFd<'_>) -> Result<u16> {
    SocketAddr::try_from(net::getsockname(socket)?).map(|address| address.port())
}
