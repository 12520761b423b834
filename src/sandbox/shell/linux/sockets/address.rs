//! Defines [`AddressBytes`]. Nothing here allocates, and no address that a command gives causes a panic.

use std::net::{IpAddr, SocketAddr};
use std::ops::Range;

use rustix::io::{Errno, Result};

use crate::sandbox::shell::linux::calling_thread::CallingThread;

const MAX_BYTES: usize = size_of::<libc::sockaddr_storage>();

// Where the fields of a `sockaddr` lie.
const FAMILY: Range<usize> = 0..2;
const PORT: Range<usize> = 2..4;
const IPV4: Range<usize> = 4..8;
const IPV6: Range<usize> = 8..24;
const NETLINK_PORT: Range<usize> = 4..8;

/// A `sockaddr` as the command sees it.
#[derive(Clone, Copy)]
pub(super) struct AddressBytes {
    bytes: [u8; MAX_BYTES],
    length: usize,
}

impl AddressBytes {
    /// Copies the address that a call's arguments describe.
    pub fn read(caller: &CallingThread, pointer: u64, length: u64) -> Result<Self> {
        let mut address = Self { bytes: [0; MAX_BYTES], length: length as u32 as usize };
        if !(FAMILY.end..=MAX_BYTES).contains(&address.length) {
            return Err(Errno::INVAL);
        }
        caller.read_exact(pointer, &mut address.bytes[..address.length])?;
        Ok(address)
    }

    /// Answers `getsockname`, whose arguments point to a buffer and to the buffer's length.
    pub fn write(&self, caller: &CallingThread, pointer: u64, length_pointer: u64) -> Result<()> {
        let mut room = [0; size_of::<libc::socklen_t>()];
        caller.read_exact(length_pointer, &mut room)?;
        caller.write_all(pointer, &self.bytes[..self.length.min(u32::from_ne_bytes(room) as usize)])?;
        caller.write_all(length_pointer, &(self.length as u32).to_ne_bytes())
    }

    fn field<const LENGTH: usize>(&self, range: Range<usize>) -> Result<[u8; LENGTH]> {
        self.bytes[..self.length].get(range).and_then(|bytes| bytes.try_into().ok()).ok_or(Errno::INVAL)
    }

    pub fn family(&self) -> libc::c_int {
        self.field(FAMILY).map_or(libc::AF_UNSPEC, |bytes| u16::from_ne_bytes(bytes).into())
    }

    pub fn to_internet(self) -> Result<SocketAddr> {
        let ip = match self.family() {
            libc::AF_INET => IpAddr::from(self.field::<4>(IPV4)?),
            libc::AF_INET6 => IpAddr::from(self.field::<16>(IPV6)?),
            _ => return Err(Errno::AFNOSUPPORT),
        };
        Ok(SocketAddr::new(ip, u16::from_be_bytes(self.field(PORT)?)))
    }

    pub fn netlink_port(&self) -> Result<u32> {
        self.field(NETLINK_PORT).map(u32::from_ne_bytes)
    }

    /// Returns the path of a Unix socket without its NUL, or an abstract name with the NUL that begins it.
    pub fn unix_name(&self) -> Result<&[u8]> {
        match &self.bytes[FAMILY.end..self.length] {
            _ if self.family() != libc::AF_UNIX || self.length > size_of::<libc::sockaddr_un>() => Err(Errno::INVAL),
            [] => Err(Errno::INVAL),
            name @ [0, ..] => Ok(name),
            path => Ok(path.split(|&byte| byte == 0).next().unwrap_or(path)),
        }
    }
}

impl From<SocketAddr> for AddressBytes {
    fn from(address: SocketAddr) -> Self {
        let mut bytes = [0; MAX_BYTES];
        let family = if address.is_ipv4() { libc::AF_INET } else { libc::AF_INET6 };
        bytes[FAMILY].copy_from_slice(&(family as u16).to_ne_bytes());
        bytes[PORT].copy_from_slice(&address.port().to_be_bytes());
        match address.ip() {
            IpAddr::V4(ip) => bytes[IPV4].copy_from_slice(&ip.octets()),
            IpAddr::V6(ip) => bytes[IPV6].copy_from_slice(&ip.octets()),
        }
        let length = if address.is_ipv4() { size_of::<libc::sockaddr_in>() } else { size_of::<libc::sockaddr_in6>() };
        Self { bytes, length }
    }
}
