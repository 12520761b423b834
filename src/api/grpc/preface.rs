//! Closes a connection that does not begin HTTP/2. Pings, which find a silent peer later on, start only after that.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep};
use tonic::transport::server::Connected;

use crate::api::http::Connection;
use crate::auth::Peer;

/// What every client opens with.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// A stream whose reads fail if the preface is late.
pub struct Expectant {
    stream: Connection,
    /// The bytes of the preface that are yet to come.
    lacking: usize,
    deadline: Pin<Box<Sleep>>,
}

impl Expectant {
    pub fn new(stream: Connection, patience: Duration) -> Self {
        Self { stream, lacking: PREFACE.len(), deadline: Box::pin(sleep(patience)) }
    }
}

impl Connected for Expectant {
    type ConnectInfo = Peer;

    fn connect_info(&self) -> Peer {
        self.stream.peer.clone()
    }
}

impl AsyncRead for Expectant {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.stream).poll_read(cx, buffer);
        self.lacking = self.lacking.saturating_sub(buffer.filled().len() - before);
        if read.is_pending() && self.lacking > 0 {
            return self.deadline.as_mut().poll(cx).map(|()| Err(io::ErrorKind::TimedOut.into()));
        }
        read
    }
}

impl AsyncWrite for Expectant {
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
