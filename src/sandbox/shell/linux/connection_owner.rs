//! Tells whether a connection to a proxy was made by one of its command's own processes.
//!
//! Commands that share a network namespace can reach each other's proxies, and a password in a variable could be read from a
//! file or a log. So the kernel is asked instead: which socket is at the other end, and does the command hold it?

use std::fs;
use std::net::{SocketAddr, SocketAddrV4};

use rustix::process::Pid;

use super::procfs::{self, ProcessStat};
use crate::sandbox::shell::host_view::readable_entries;

/// A walk can miss a process whose parent or sibling is just ending.
const MAX_WALKS: usize = 3;

/// Returns whether a descendant of `supervisor` holds the socket that is connected from `client` to `proxy`. This blocks.
pub fn owns_connection(supervisor: Pid, client: SocketAddr, proxy: SocketAddr) -> bool {
    let SocketAddr::V4(client) = client else { return false };
    let SocketAddr::V4(proxy) = proxy else { return false };
    (0..MAX_WALKS).any(|_| walk_finds_socket(supervisor, client, proxy))
}

fn walk_finds_socket(supervisor: Pid, client: SocketAddrV4, proxy: SocketAddrV4) -> bool {
    let mut descendants = Vec::new();
    let mut parents = Vec::from_iter(ProcessStat::read(supervisor.as_raw_pid()));
    while let Some(parent) = parents.pop() {
        procfs::for_each_child(&parent, &mut |pid| {
            descendants.push(pid);
            parents.extend(ProcessStat::read(pid));
        });
    }
    // The first descendants may be bubblewrap's own, which are outside the namespace, so the search begins with the last.
    let find_in = |pid: &i32| {
        let mut tables =
            ["tcp", "tcp6"].into_iter().filter_map(|name| fs::read_to_string(format!("/proc/{pid}/net/{name}")).ok());
        let has_table = fs::exists(format!("/proc/{pid}/net/tcp")).unwrap_or(false);
        has_table.then(|| tables.find_map(|table| socket_inode(&table, client, proxy)))
    };
    let Some(inode) = descendants.iter().rev().find_map(find_in).flatten() else { return false };
    let socket = format!("socket:[{inode}]");
    descendants.iter().rev().any(|pid| {
        let mut descriptors = readable_entries(format!("/proc/{pid}/fd").as_ref());
        descriptors.any(|entry| fs::read_link(entry.path()).is_ok_and(|target| target.as_os_str() == socket.as_str()))
    })
}

/// Finds a socket in the text of `/proc/net/tcp`, or of `tcp6`, where an IPv4 address is the end of a mapped one.
fn socket_inode(table: &str, local: SocketAddrV4, remote: SocketAddrV4) -> Option<u64> {
    let spell =
        |address: SocketAddrV4| format!("{:08X}:{:04X}", u32::from_ne_bytes(address.ip().octets()), address.port());
    let local = spell(local);
    let remote = spell(remote);
    table.lines().find_map(|line| {
        let fields: Vec<_> = line.split_ascii_whitespace().collect();
        let is_wanted = fields.get(1)?.ends_with(&local) && fields.get(2)?.ends_with(&remote);
        // A socket that has been closed has no inode.
        fields.get(9)?.parse().ok().filter(|inode| is_wanted && *inode != 0)
    })
}
