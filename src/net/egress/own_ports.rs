//! Detects whether an address leads back to this process, where a command could approve its own calls.
//!
//! The kernel is asked, because a program that embeds Holdfast serves the API on a listener of its own.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::net::{SocketAddr, UdpSocket};
use std::path::PathBuf;

/// The state of a listening socket in `/proc`.
const LISTENING: &str = "0A";

/// Whether this process listens on `target`. This blocks, and sends nothing.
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

/// Returns the sockets of all processes that listen on `port`, named as the links in `/proc/self/fd` name them.
fn listeners_on(port: u16) -> io::Result<Vec<PathBuf>> {
    let ipv6 = match File::open("/proc/self/net/tcp6") {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        table => Some(table),
    };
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
