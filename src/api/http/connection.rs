//! The connections of both faces. They cannot take the descriptors that the database and the threads need, and one
//! whose client has stopped reading is closed.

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

use crate::auth::Peer;

/// The longest that a client may take nothing of its answer.
const WRITE_PATIENCE: Duration = Duration::from_secs(120);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);
/// Stands in for a limit on open files that is higher, or absent.
const MAX_FILES: u64 = 1 << 20;

/// Three quarters of the process's limit on open files.
static MAX_CONNECTIONS: LazyLock<usize> = LazyLock::new(|| {
    getrlimit(Resource::Nofile).current.map_or(MAX_FILES, |most| most.min(MAX_FILES)) as usize / 4 * 3
});
static ROOM: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(*MAX_CONNECTIONS));
static WAS_FULL: AtomicBool = AtomicBool::new(false);

pub struct Connection {
    stream: TcpStream,
    pub peer: Peer,
    /// Runs while a write waits.
    stall: Option<Pin<Box<Sleep>>>,
    _place: SemaphorePermit<'static>,
}

impl Connection {
    /// While there is no room, further clients wait in the listener's backlog.
    pub async fn accept(listener: &TcpListener) -> Self {
        let (stream, client) = loop {
            match listener.accept().await {
                Ok(accepted) => break accepted,
                Err(error) => warn!(%error, "cannot accept a connection"),
            }
            sleep(ACCEPT_RETRY).await;
        };
        match ROOM.available_permits() {
            0 if !WAS_FULL.swap(true, Ordering::Relaxed) => {
                warn!("{} connections are open, so new ones wait; raise the limit on open files", *MAX_CONNECTIONS);
            }
            free if free > *MAX_CONNECTIONS / 2 => WAS_FULL.store(false, Ordering::Relaxed),
            _ => {}
        }
        // Without it an event can wait 40 ms for an acknowledgement. It fails only on a closed connection.
        let _ = stream.set_nodelay(true);
        let peer = Peer::new(client, stream.local_addr().ok());
        Self { stream, peer, stall: None, _place: ROOM.acquire().await.expect("nothing closes the semaphore") }
    }

    fn in_time(&mut self, cx: &mut Context<'_>, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        if written.is_ready() {
            self.stall = None;
            return written;
        }
        self.stall.get_or_insert_with(|| Box::pin(sleep(WRITE_PATIENCE))).as_mut().poll(cx).map(|()| {
            // A reset, or the system would go on holding what was not sent.
            let _ = self.stream.set_zero_linger();
            Err(io::ErrorKind::TimedOut.into())
        })
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(cx, bytes);
        self.in_time(cx, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, slices);
        self.in_time(cx, written)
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
