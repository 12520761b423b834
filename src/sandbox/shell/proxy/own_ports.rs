//! Whether an address leads back to this process, where a command could approve itself.
//!
//! The kernel is asked, because a program that embeds Holdfast serves the API on a listener of its own.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::path::PathBuf;

/// A socket's state in `/proc`.
const LISTENING: &str = "0A";

/// Blocking. Sends nothing.
pub(super) fn is_own(target: SocketAddr) -> io::Result<bool> {
    // Only an address of this machine can be bound.
    if UdpSocket::bind((target.ip(), 0)).is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable) {
        return Ok(false);
    }
    let listeners = listeners_on(target.port())?;
    for descriptor in fs::read_dir("/proc/self/fd")? {
        match descriptor?.path().read_link() {
            Ok(file) if listeners.contains(&file) => return Ok(true),
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            _ => {}
        }
    }
    Ok(false)
}

/// Of any process, as the links in `/proc/self/fd` name them.
fn listeners_on(port: u16) -> io::Result<Vec<PathBuf>> {
    let without_ipv6 =
        |table: &io::Result<File>| table.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    let ipv6 = Some(File::open("/proc/self/net/tcp6")).filter(|table| !without_ipv6(table));
    let port = format!(":{port:04X}");
    let mut listeners = Vec::new();
    for table in [File::open("/proc/self/net/tcp")].into_iter().chain(ipv6) {
        for line in BufReader::new(table?).lines().skip(1) {
            match line?.split_whitespace().collect::<Vec<_>>()[..] {
                [_, local, _, LISTENING, _, _, _, _, _, inode, ..] if local.ends_with(&port) => {
                    listeners.push(format!("socket:[{inode}]").into());
                }
                _ => {}
            }
        }
    }
    Ok(listeners)
}
