//! Accepts the TCP connections of the HTTP and gRPC servers.
//!
//! Their number is limited, so that they cannot take the file descriptors that the database and the running threads
//! need. A connection whose client has stopped reading is closed.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Sleep, sleep};
use tracing::warn;

use crate::auth::TcpPeer;

/// The longest that a client may go without reading any of its response.
const WRITE_TIMEOUT: Duration = Duration::from_secs(120);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(100);
/// The limit on open files that is assumed if the real limit is higher, or if there is none.
const MAX_OPEN_FILES: u64 = 1 << 20;

/// Three quarters of the process's limit on open files.
static MAX_CONNECTIONS: LazyLock<usize> = LazyLock::new(|| {
    getrlimit(Resource::Nofile).current.map_or(MAX_OPEN_FILES, |limit| limit.min(MAX_OPEN_FILES)) as usize / 4 * 3
});
static CONNECTION_SLOTS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*MAX_CONNECTIONS));
/// Whether the warning about a full server has been logged since more than half of the slots were last free.
static WARNED_FULL: AtomicBool = AtomicBool::new(false);

/// An accepted TCP connection, which holds one of the limited slots and times out a write that makes no progress.
pub struct AcceptedConnection {
    stream: TcpStream,
    pub peer: TcpPeer,
    /// The timer that runs while a write is blocked.
    write_timer: Option<Pin<Box<Sleep>>>,
    _slot: SemaphorePermit<'static>,
}

impl AcceptedConnection {
    /// Waits for a client and for a free slot. While no slot is free, further clients wait in the listener's backlog.
    pub async fn accept(listener: &TcpListener) -> Self {
        let (stream, client) = loop {
            match listener.accept().await {
                Ok(accepted) => break accepted,
                Err(error) => warn!(%error, "cannot accept a connection"),
            }
            sleep(ACCEPT_RETRY_DELAY).await;
        };
        match CONNECTION_SLOTS.available_permits() {
            0 if !WARNED_FULL.swap(true, Ordering::Relaxed) => {
                warn!("{} connections are open, so new ones wait; raise the limit on open files", *MAX_CONNECTIONS);
            }
            free if free > *MAX_CONNECTIONS / 2 => WARNED_FULL.store(false, Ordering::Relaxed),
            _ => {}
        }
        // Without `TCP_NODELAY` an event can wait 40 ms for an acknowledgement. The call fails only on a closed
        // connection.
        let _ = stream.set_nodelay(true);
        let peer = TcpPeer::new(client, stream.local_addr().ok());
        Self {
            stream,
            peer,
            write_timer: None,
            _slot: CONNECTION_SLOTS.acquire().await.expect("nothing closes the semaphore"),
        }
    }

    fn apply_write_timeout(
        &mut self,
        cx: &mut Context<'_>,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.write_timer = None;
            return written;
        }
        self.write_timer.get_or_insert_with(|| Box::pin(sleep(WRITE_TIMEOUT))).as_mut().poll(cx).map(|()| {
            // Zero linger resets the connection. Otherwise the kernel would keep holding the data that was not sent.
            let _ = self.stream.set_zero_linger();
            Err(io::ErrorKind::TimedOut.into())
        })
    }
}

impl AsyncRead for AcceptedConnection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for AcceptedConnection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.apply_write_timeout(cx, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.apply_write_timeout(cx, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
