//! Closes a connection whose client never sends the HTTP/2 preface.
//!
//! Keep-alive pings detect a silent client later on, but they start only after the preface.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};
use tonic::transport::server::Connected;

use crate::api::http::AcceptedConnection;
use crate::auth::TcpPeer;

/// The first bytes that every HTTP/2 client sends.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// A connection whose reads fail if the preface does not arrive in time.
pub struct PrefaceTimeoutStream {
    stream: AcceptedConnection,
    /// How many bytes of the preface have not arrived yet.
    missing_bytes: usize,
    deadline: Pin<Box<Sleep>>,
}

impl PrefaceTimeoutStream {
    pub fn new(stream: AcceptedConnection, timeout: Duration) -> Self {
        Self { stream, missing_bytes: PREFACE.len(), deadline: Box::pin(sleep(timeout)) }
    }
}

impl Connected for PrefaceTimeoutStream {
    type ConnectInfo = TcpPeer;

    fn connect_info(&self) -> TcpPeer {
        self.stream.peer.clone()
    }
}

impl AsyncRead for PrefaceTimeoutStream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let filled_before = buffer.filled().len();
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.missing_bytes = self.missing_bytes.saturating_sub(buffer.filled().len() - filled_before);
        if read.is_pending() && self.missing_bytes > 0 {
            return self.deadline.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into()));
        }
        read
    }
}

impl AsyncWrite for PrefaceTimeoutStream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(cx, slices)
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
