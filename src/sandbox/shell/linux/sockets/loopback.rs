//! Reserves loopback addresses for each sandbox. All of 127.0.0.0/8 belongs to the machine, so no privilege is needed.

use std::collections::BTreeMap;
use std::io;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::sandbox::permissions::ShellDenials;
use crate::sandbox::shell::command::{ScriptOrProgram, ShellCommand};

/// The addresses that sandboxes get, two each.
const SANDBOX_ADDRESSES: Range<u32> = Ipv4Addr::new(127, 128, 0, 0).to_bits()..Ipv4Addr::new(127, 255, 0, 0).to_bits();
/// Each supervisor has the address that lies its process id above this one. Linux has at most 2^22 ids.
const SUPERVISOR_ADDRESSES: Ipv4Addr = Ipv4Addr::new(127, 64, 0, 0);
/// The addresses at which the server reserves a port, while a proxy connects to a sandbox's own server.
const PROXY_ADDRESSES: Range<u32> = Ipv4Addr::new(127, 32, 0, 0).to_bits()..SUPERVISOR_ADDRESSES.to_bits();

static IN_USE: Mutex<BTreeMap<LoopbackKey, Weak<SandboxLoopback>>> = Mutex::new(BTreeMap::new());

/// Commands with the same key share a loopback, just as they would share a warm sandbox under bubblewrap. The mounts
/// stand for the thread, because some are its own folders.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LoopbackKey {
    /// Stands for the `sandbox` settings. A server would lend its variables and secrets to an agent that has fewer.
    shell_id: u64,
    /// The host path of each mount, and whether it is writable. The thread's own folders count as writable, since a
    /// background process may have a store mount read-only that other commands can write.
    mounts: Vec<(PathBuf, bool)>,
    denials: ShellDenials,
    network: String,
}

/// The loopback addresses of one sandbox. They stay reserved for as long as any of its commands runs.
pub(in crate::sandbox::shell::linux) struct SandboxLoopback {
    /// Stands in for `127.0.0.1`, `0.0.0.0`, and `::` where that includes IPv4.
    pub(super) address: Ipv4Addr,
    /// The name of this socket keeps every other server on the machine from taking the same addresses.
    _reservation: UnixDatagram,
}

impl SandboxLoopback {
    /// Returns the loopback of the sandbox that `command` belongs to.
    pub fn of(command: &ShellCommand<'_>, shell_id: u64) -> io::Result<Arc<Self>> {
        // A declared tool shares nothing with the agent's commands, because its variables and network are its own.
        if matches!(command.work, ScriptOrProgram::Program(_)) {
            return Self::reserve();
        }
        let mounts = command.mounts.iter().filter(|mount| !mount.covers_protected_path && mount.sets_agents_apart());
        let key = LoopbackKey {
            shell_id,
            mounts: mounts.map(|mount| (mount.host.clone(), mount.writable || mount.thread_owned)).collect(),
            denials: command.permissions.shell_denials(),
            network: command.network.to_string(),
        };
        let mut in_use = IN_USE.lock();
        if let Some(loopback) = in_use.get(&key).and_then(Weak::upgrade) {
            return Ok(loopback);
        }
        in_use.retain(|_, loopback| loopback.strong_count() > 0);
        let loopback = Self::reserve()?;
        in_use.insert(key, Arc::downgrade(&loopback));
        Ok(loopback)
    }

    fn reserve() -> io::Result<Arc<Self>> {
        loop {
            let address = Ipv4Addr::from_bits(fastrand::u32(SANDBOX_ADDRESSES) & !1);
            match UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("holdfast/{address}"))?) {
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                reservation => return Ok(Arc::new(Self { address, _reservation: reservation? })),
            }
        }
    }

    /// Stands in for `::1`, and `::` where that excludes IPv4. The machine has only one IPv6 loopback address, and many
    /// servers listen on the same port with both versions of IP.
    pub(super) fn address_for_ipv6(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.address.to_bits() | 1)
    }
}

/// In the supervisor: returns an address that nothing else binds.
pub(super) fn supervisor_address() -> Ipv4Addr {
    Ipv4Addr::from_bits(SUPERVISOR_ADDRESSES.to_bits() + rustix::process::getpid().as_raw_pid() as u32)
}

/// In the server: returns an address for one connection. The server makes many at once, and two that reserved a port at the
/// same address would take each other for a program of the host's.
pub(super) fn proxy_connection_address() -> Ipv4Addr {
    Ipv4Addr::from_bits(fastrand::u32(PROXY_ADDRESSES))
}
