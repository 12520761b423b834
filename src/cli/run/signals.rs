//! Ctrl-C, which stops a turn, and SIGTERM, which also ends the program.

use std::time::Duration;

use futures_util::FutureExt;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// After SIGTERM, the program ends by then even if a pipe that nobody reads holds it up.
const LAST_WORD: Duration = Duration::from_secs(15);

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    /// Whether the program is to end.
    pub leaving: bool,
}

impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        let mut backstop = signal(SignalKind::terminate())?;
        tokio::spawn(async move {
            if backstop.recv().await.is_some() {
                tokio::time::sleep(LAST_WORD).await;
                std::process::exit(super::CANCELLED.into());
            }
        });
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            leaving: false,
        })
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => self.leaving = true,
        }
    }

    /// A Ctrl-C that came too late for one thing is not meant for the next.
    pub fn forget_interrupt(&mut self) {
        self.interrupt.recv().now_or_never();
    }

    pub async fn unless_stopped<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            done = work => Some(done),
            () = self.next() => None,
        }
    }
}
