//! Holds a command back in its finished sandbox, and puts a listener of the server's in its network namespace.
//!
//! Bubblewrap makes the namespace, says which it is, and waits. A socket belongs for good to the namespace in which it
//! was made, so a helper joins that one, makes the socket and exits. It shares the server's descriptors, so the socket
//! is then the server's. Joining takes no privilege, since the server's user owns the namespace.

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

use super::super::proxy::PORT;
use super::super::supervisor::{Fault, checked, without_signals};

const INFO_TIMEOUT: Duration = Duration::from_secs(30);
const BACKLOG: i32 = 1024;

/// Keeps a sandbox from starting its command. Closing it would let go too, so the supervisor keeps it open.
pub struct Hold {
    socket: UnixStream,
    proxied: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Info {
    child_pid: u32,
    net_namespace: u64,
}

impl Hold {
    /// Also gives bubblewrap's `--block-fd`, which has to be its `--info-fd` too where the command is `proxied`.
    pub(super) fn new(proxied: bool) -> io::Result<(Self, OwnedFd)> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(INFO_TIMEOUT))?;
        Ok((Self { socket, proxied }, theirs.into()))
    }

    /// Blocks. Lets the command start, once any listener for its proxy is there. That does not block.
    pub fn release(&self) -> io::Result<Option<TcpListener>> {
        let listener = self.proxied.then(|| self.listen()).transpose()?;
        (&self.socket).write_all(b"\n")?;
        Ok(listener)
    }

    fn listen(&self) -> io::Result<TcpListener> {
        let info = Info::deserialize(&mut serde_json::Deserializer::from_reader(&self.socket))?;
        let network = File::open(format!("/proc/{}/ns/net", info.child_pid))?;
        // Were the id another process's by now, the listener would be open to the host's network.
        if network.metadata()?.ino() != info.net_namespace {
            return Err(io::Error::other("the sandbox has ended"));
        }
        let listener = listen_in(network.as_fd())
            .map_err(|(step, errno)| io::Error::other(format!("{step} failed: {}", io::Error::from(errno))))?;
        Ok(listener.into())
    }
}

impl AsFd for Hold {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn listen_in(network: BorrowedFd<'_>) -> Result<OwnedFd, Fault> {
    // The process's own user namespace may be a later one, nested in this.
    // SAFETY: the request takes no argument, and gives a new descriptor.
    let owner =
        unsafe { owned("finding the namespace's owner", libc::ioctl(network.as_raw_fd(), libc::NS_GET_USERNS)) }?;
    let made = Cell::new(Err(("the helper", Errno::INTR)));
    let helper = without_signals(|| super::vfork(&|| made.set(join_and_listen(owner.as_fd(), network))))?;
    let _ = rustix::io::retry_on_intr(|| process::waitpid(Some(helper), WaitOptions::empty()));
    made.into_inner()
}

/// In the helper: system calls only.
fn join_and_listen(owner: BorrowedFd<'_>, network: BorrowedFd<'_>) -> Result<OwnedFd, Fault> {
    match move_into_link_name_space(owner, Some(LinkNameSpaceType::User)) {
        // Root may have done without a new one.
        Ok(()) | Err(Errno::INVAL) => {}
        Err(errno) => return Err(("joining the user namespace", errno)),
    }
    move_into_link_name_space(network, Some(LinkNameSpaceType::Network))
        .map_err(|errno| ("joining the network namespace", errno))?;
    // Any address, since loopback may not be up yet. The namespace never has another interface.
    let address = libc::sockaddr_in {
        sin_family: libc::AF_INET as _,
        sin_port: PORT.to_be(),
        sin_addr: libc::in_addr { s_addr: libc::INADDR_ANY },
        sin_zero: [0; 8],
    };
    let kind = libc::SOCK_STREAM | libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    // SAFETY: `socket` gives a new descriptor, and the address is as long as stated.
    unsafe {
        let socket = owned("socket", libc::socket(libc::AF_INET, kind, 0))?;
        checked("bind", libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size_of_val(&address) as _))?;
        checked("listen", libc::listen(socket.as_raw_fd(), BACKLOG))?;
        Ok(socket)
    }
}

/// # Safety
/// `result` is that of a call which gives a new descriptor.
unsafe fn owned(step: &'static str, result: i32) -> Result<OwnedFd, Fault> {
    // SAFETY: the caller's promise.
    checked(step, result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}
