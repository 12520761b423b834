//! Defines [`OutputPipe`].

use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;

use rustix::buffer::spare_capacity;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::output::OutputCollector;

const READ_BYTES: usize = 64 << 10;
/// How often a pipe is read after the command has ended. This is enough to empty the largest pipe. There is a limit
/// because, on a system where a process can escape the supervisor, that process might write forever.
const LAST_READS: usize = 32;

/// The reading end of a command's output pipe, with the output that has been read so far.
pub(super) struct OutputPipe {
    /// This is `None` once every writer has closed the pipe.
    pipe: Option<AsyncFd<PipeReader>>,
    pub collector: OutputCollector,
}

impl OutputPipe {
    /// Creates a pipe, and also returns its writing end.
    pub fn open(collector: OutputCollector) -> io::Result<(Self, OwnedFd)> {
        let (pipe, writer) = io::pipe()?;
        rustix::io::ioctl_fionbio(&pipe, true)?;
        // SAFETY: the pipe owns its descriptor.
        let pipe = unsafe { AsyncFd::register_with_interest(pipe, Interest::READABLE) }?;
        Ok((Self { pipe: Some(pipe), collector }, writer.into()))
    }

    /// Returns a pipe that nothing writes to.
    pub fn closed() -> Self {
        Self { pipe: None, collector: OutputCollector::exact() }
    }

    /// Waits for more bytes, which the caller must give to the collector. Once the pipe has closed, this waits forever.
    pub async fn next_bytes(&mut self) -> Vec<u8> {
        if let Some(pipe) = &self.pipe {
            match pipe.async_io(Interest::READABLE, read_available).await {
                Ok(bytes) if !bytes.is_empty() => return bytes,
                _ => self.pipe = None,
            }
        }
        std::future::pending().await
    }

    /// Collects what is left in the pipe of a command that has ended.
    pub fn drain(mut self, live: &mut dyn FnMut(String)) -> OutputCollector {
        let read = || read_available(self.pipe.as_ref()?.get_ref()).ok().filter(|bytes| !bytes.is_empty());
        for bytes in std::iter::from_fn(read).take(LAST_READS) {
            self.collector.push(&bytes, live);
        }
        self.collector
    }
}

fn read_available(pipe: &PipeReader) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(READ_BYTES);
    rustix::io::read(pipe, spare_capacity(&mut bytes))?;
    Ok(bytes)
}
