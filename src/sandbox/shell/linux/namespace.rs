//! Opens the namespaces that bubblewrap has created, and joins them.
//!
//! A namespace lasts for as long as a descriptor of it is open, even with no process in it. Joining needs no privilege,
//! because the server's user owns the namespace. Only a helper process can join, since the server has threads.

use std::fs::{self, File};
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};
use rustix::process::Pid;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::Deserialize;

use super::process::{clone, in_helper_process};
use crate::sandbox::shell::proxy_listener::{OWN_SERVER_TIMEOUT, OwnServers};
use crate::sandbox::shell::syscalls::{SyscallError, checked};

/// How long bubblewrap may take to set a sandbox up.
pub(super) const SETUP_TIMEOUT: Duration = Duration::from_secs(30);
const BACKLOG: i32 = 1024;

/// What bubblewrap writes to its `--info-fd`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct BubblewrapInfo {
    child_pid: u32,
    net_namespace: u64,
}

impl BubblewrapInfo {
    pub fn read(source: impl Read) -> io::Result<Self> {
        Ok(Self::deserialize(&mut serde_json::Deserializer::from_reader(source))?)
    }

    /// Returns the folder in `/proc` of the sandbox's first process.
    pub fn process_folder(&self) -> PathBuf {
        format!("/proc/{}", self.child_pid).into()
    }
}

/// A sandbox's network namespace.
pub(super) struct NetworkNamespace {
    namespace: File,
    /// The user namespace that owns all of the sandbox's namespaces. Bubblewrap may have created none, if the server
    /// runs as root.
    owner: Option<File>,
}

impl NetworkNamespace {
    /// Fails unless `namespace` is the one that `info` names.
    pub fn new(namespace: File, info: &BubblewrapInfo) -> io::Result<Self> {
        // If the process id had been reused by now, this would be the host's network.
        if namespace.metadata()?.ino() != info.net_namespace {
            return Err(io::Error::other("the sandbox has ended"));
        }
        // SAFETY: the request takes no argument, and returns a new descriptor.
        let owner = File::from(unsafe {
            owned("finding the namespace's owner", libc::ioctl(namespace.as_raw_fd(), libc::NS_GET_USERNS))
        }?);
        let is_servers = owner.metadata()?.ino() == fs::metadata("/proc/self/ns/user")?.ino();
        Ok(Self { namespace, owner: (!is_servers).then_some(owner) })
    }

    /// Returns a non-blocking listener in the namespace. With port 0, the kernel chooses a port. A socket belongs for
    /// good to the namespace in which it was created, so the helper that created it can exit.
    pub fn listen(&self, port: u16) -> Result<TcpListener, SyscallError> {
        in_helper_process(|| self.join().and_then(|()| listen_on(port))).map(TcpListener::from)
    }

    /// Runs `work` in a new child of the server that has joined the namespace.
    ///
    /// # Safety
    /// The requirements of [`clone`] apply.
    pub unsafe fn start_process(&self, work: &dyn Fn(), stack: &mut [MaybeUninit<u128>]) -> Result<Pid, SyscallError> {
        // SAFETY: the caller meets the requirements, and the helper has the caller's local storage.
        in_helper_process(|| self.join().and_then(|()| unsafe { clone(work, stack, libc::CLONE_PARENT) }))
    }

    /// In a helper process: joins the namespace, and gains every capability over the sandbox.
    fn join(&self) -> Result<(), SyscallError> {
        if let Some(owner) = &self.owner {
            join(owner, LinkNameSpaceType::User)?;
        }
        join(&self.namespace, LinkNameSpaceType::Network)
    }
}

impl OwnServers for NetworkNamespace {
    fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let connect = |family, address: IpAddr| {
            let create = || socket_with(family, SocketType::STREAM, SocketFlags::CLOEXEC, None);
            let socket =
                in_helper_process(|| self.join().and_then(|()| create().map_err(SyscallError::during("socket"))))?;
            let stream = TcpStream::from(socket);
            stream.set_write_timeout(Some(OWN_SERVER_TIMEOUT))?;
            // With a timeout set, the kernel does not restart this call after a signal, such as another helper's SIGCHLD.
            rustix::io::retry_on_intr(|| rustix::net::connect(&stream, &SocketAddr::new(address, port)))?;
            Ok::<_, io::Error>(stream)
        };
        connect(AddressFamily::INET, Ipv4Addr::LOCALHOST.into())
            .or_else(|_| connect(AddressFamily::INET6, Ipv6Addr::LOCALHOST.into()))
    }
}

/// The namespaces of a sandbox that outlives its processes.
pub struct SandboxNamespaces {
    pub(super) network: Arc<NetworkNamespace>,
    mount: File,
    /// The user namespace for commands, if it is not the owner of the others. For an ordinary user, bubblewrap sets the
    /// sandbox up as root of one user namespace, and then nests another in which the user has its own id again.
    pub nested_user: Option<File>,
}

impl SandboxNamespaces {
    /// Opens the namespaces of a process that bubblewrap has finished setting up. `process` is its folder in `/proc`.
    pub(super) fn open(process: &Path, info: &BubblewrapInfo) -> io::Result<Self> {
        let mount = File::open(process.join("ns/mnt"))?;
        let user = File::open(process.join("ns/user"))?;
        // This comes last, because it proves that the process is still the sandbox's.
        let network = NetworkNamespace::new(File::open(process.join("ns/net"))?, info)?;
        let is_nested = match &network.owner {
            Some(owner) => owner.metadata()?.ino() != user.metadata()?.ino(),
            None => fs::metadata("/proc/self/ns/user")?.ino() != user.metadata()?.ino(),
        };
        Ok(Self { network: Arc::new(network), mount, nested_user: is_nested.then_some(user) })
    }

    /// In a helper process: joins all but the nested user namespace.
    pub fn join(&self) -> Result<(), SyscallError> {
        self.network.join()?;
        join(&self.mount, LinkNameSpaceType::Mount)
    }
}

pub(super) fn join(namespace: impl AsFd, kind: LinkNameSpaceType) -> Result<(), SyscallError> {
    move_into_link_name_space(namespace.as_fd(), Some(kind)).map_err(SyscallError::during("joining a namespace"))
}

fn listen_on(port: u16) -> Result<OwnedFd, SyscallError> {
    // Bind to any address, because loopback may not be up yet. The namespace never has another interface.
    let address = libc::sockaddr_in {
        sin_family: libc::AF_INET as _,
        sin_port: port.to_be(),
        sin_addr: libc::in_addr { s_addr: libc::INADDR_ANY },
        sin_zero: [0; 8],
    };
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    let enabled: libc::c_int = 1;
    // SAFETY: `socket` returns a new descriptor, and the option and the address are as long as stated.
    unsafe {
        let socket = owned("socket", libc::socket(libc::AF_INET, kind, 0))?;
        let fd = socket.as_raw_fd();
        // The closed connections of an earlier command's proxy may still have the port.
        let option = (&raw const enabled).cast();
        checked(
            "setsockopt",
            libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_REUSEADDR, option, size_of_val(&enabled) as _),
        )?;
        checked("bind", libc::bind(fd, (&raw const address).cast(), size_of_val(&address) as _))?;
        checked("listen", libc::listen(fd, BACKLOG))?;
        Ok(socket)
    }
}

/// # Safety
/// `result` must be the return value of a call that creates a new descriptor.
unsafe fn owned(step: &'static str, result: i32) -> Result<OwnedFd, SyscallError> {
    // SAFETY: the caller guarantees that nothing else owns the descriptor.
    checked(step, result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}
