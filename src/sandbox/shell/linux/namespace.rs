//! Makes a command wait in its finished sandbox, and creates the server's proxy listener in the command's network
//! namespace.
//!
//! Bubblewrap creates the namespace, reports its id, and waits. A socket belongs permanently to the namespace in which
//! it was created, so a helper process joins the namespace, creates the socket and exits. The helper shares the
//! server's descriptors, so the server then owns the socket. Joining needs no privilege, because the server's user owns
//! the namespace.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Write};
use std::net::TcpListener;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{self, WaitOptions};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use serde::Deserialize;

use super::process::vfork;
use crate::sandbox::shell::proxy::PORT;
use crate::sandbox::shell::syscalls::{SyscallError, checked, without_signals};

const INFO_TIMEOUT: Duration = Duration::from_secs(30);
const BACKLOG: i32 = 1024;

/// Keeps a sandbox from starting its command until [`Self::release`] is called. Closing the socket would also start the
/// command, so the supervisor keeps the socket open.
pub struct CommandStartGate {
    socket: UnixStream,
    proxied: bool,
}

/// What bubblewrap writes to its `--info-fd`.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct BubblewrapInfo {
    child_pid: u32,
    net_namespace: u64,
}

impl CommandStartGate {
    /// Creates a gate, and also returns bubblewrap's `--block-fd`. For a `proxied` command, that descriptor must also
    /// be the `--info-fd`.
    pub(super) fn new(proxied: bool) -> io::Result<(Self, OwnedFd)> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(INFO_TIMEOUT))?;
        Ok((Self { socket, proxied }, theirs.into()))
    }

    /// Lets the command start. For a proxied command, this first blocks until the listener for the proxy exists, and
    /// returns that non-blocking listener.
    pub fn release(&self) -> io::Result<Option<TcpListener>> {
        let listener = self.proxied.then(|| self.listen()).transpose()?;
        (&self.socket).write_all(b"\n")?;
        Ok(listener)
    }

    fn listen(&self) -> io::Result<TcpListener> {
        let info = BubblewrapInfo::deserialize(&mut serde_json::Deserializer::from_reader(&self.socket))?;
        let network = File::open(format!("/proc/{}/ns/net", info.child_pid))?;
        // If the process id had been reused by now, the listener would be open to the host's network.
        if network.metadata()?.ino() != info.net_namespace {
            return Err(io::Error::other("the sandbox has ended"));
        }
        let listener = listen_in(network.as_fd()).map_err(|SyscallError { step, errno }| {
            io::Error::other(format!("{step} failed: {}", io::Error::from(errno)))
        })?;
        Ok(listener.into())
    }
}

impl AsFd for CommandStartGate {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn listen_in(network: BorrowedFd<'_>) -> Result<OwnedFd, SyscallError> {
    // Ask for the namespace's owner, because the sandbox's process may be in a later user namespace nested in it.
    // SAFETY: the request takes no argument, and returns a new descriptor.
    let owner =
        unsafe { owned("finding the namespace's owner", libc::ioctl(network.as_raw_fd(), libc::NS_GET_USERNS)) }?;
    let made = Cell::new(Err(SyscallError { step: "the helper", errno: Errno::INTR }));
    let helper = without_signals(|| vfork(&|| made.set(join_and_listen(owner.as_fd(), network))))?;
    let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(helper), WaitOptions::empty()));
    made.into_inner()
}

/// Runs in the helper process, so it must only make system calls.
fn join_and_listen(owner: BorrowedFd<'_>, network: BorrowedFd<'_>) -> Result<OwnedFd, SyscallError> {
    match move_into_link_name_space(owner, Some(LinkNameSpaceType::User)) {
        // Bubblewrap may not have created a new user namespace if the server runs as root.
        Ok(()) | Err(Errno::INVAL) => {}
        Err(errno) => return Err(SyscallError { step: "joining the user namespace", errno }),
    }
    move_into_link_name_space(network, Some(LinkNameSpaceType::Network))
        .map_err(SyscallError::during("joining the network namespace"))?;
    // Bind to any address, because loopback may not be up yet. The namespace never has another interface.
    let address = libc::sockaddr_in {
        sin_family: libc::AF_INET as _,
        sin_port: PORT.to_be(),
        sin_addr: libc::in_addr { s_addr: libc::INADDR_ANY },
        sin_zero: [0; 8],
    };
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: `socket` returns a new descriptor, and the address is as long as stated.
    unsafe {
        let socket = owned("socket", libc::socket(libc::AF_INET, kind, 0))?;
        checked("bind", libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _))?;
        checked("listen", libc::listen(socket.as_raw_fd(), BACKLOG))?;
        Ok(socket)
    }
}

/// # Safety
/// `result` must be the return value of a call that creates a new descriptor.
unsafe fn owned(step: &'static str, result: i32) -> Result<OwnedFd, SyscallError> {
    // SAFETY: the caller guarantees that nothing else owns the descriptor.
    checked(step, result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}
