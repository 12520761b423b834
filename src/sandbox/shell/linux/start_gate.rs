//! Makes a command wait in the sandbox that bubblewrap has built for it alone, until its proxy has a listener there.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use super::namespace::{BubblewrapInfo, NetworkNamespace, SETUP_TIMEOUT};
use crate::sandbox::shell::proxy::PORT;
use crate::sandbox::shell::proxy_listener::ProxyListener;

/// Keeps a sandbox from starting its command until [`Self::release`] is called. Closing the socket would also start the
/// command, so the supervisor keeps the socket open.
pub struct CommandStartGate(UnixStream);

impl CommandStartGate {
    /// Creates a gate, and also returns the descriptor for bubblewrap's `--info-fd` and `--block-fd`.
    pub(super) fn new() -> io::Result<(Self, OwnedFd)> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(SETUP_TIMEOUT))?;
        Ok((Self(socket), theirs.into()))
    }

    /// Blocks until the listener for the proxy exists, lets the command start, and returns that non-blocking listener.
    pub fn release(&self) -> io::Result<ProxyListener> {
        let info = BubblewrapInfo::read(&self.0)?;
        let network = NetworkNamespace::new(File::open(info.process_folder().join("ns/net"))?, &info)?;
        let listener = network.listen(PORT)?;
        (&self.0).write_all(b"\n")?;
        Ok(ProxyListener::in_namespace(listener, Arc::new(network)))
    }
}

impl AsFd for CommandStartGate {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
