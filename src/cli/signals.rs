//! Listens for signals. Ctrl-C stops the operation that is under way, and SIGTERM also ends the program.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::CliResult;

pub struct SignalListener {
    interrupt: Signal,
    terminate: Signal,
    hangup: Option<Signal>,
    /// Whether the program should exit once the present operation has stopped.
    pub exit_requested: bool,
}

impl SignalListener {
    pub fn listen() -> CliResult<Self> {
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hangup: None,
            exit_requested: false,
        })
    }

    /// Treats SIGHUP from a closed terminal like SIGTERM, so that a command is stopped cleanly and not as if by a
    /// crash. Under `nohup` the program keeps running.
    pub fn exit_on_hangup(&mut self) -> CliResult {
        if !ignores_hangups() {
            self.hangup = Some(listen(SignalKind::hangup())?);
        }
        Ok(())
    }

    /// Waits for the next signal.
    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => self.exit_requested = true,
            Some(_) = OptionFuture::from(self.hangup.as_mut().map(Signal::recv)) => self.exit_requested = true,
        }
    }

    /// Discards a Ctrl-C that came too late for the last operation, so that it does not stop the next operation.
    pub fn discard_pending_interrupt(&mut self) {
        self.interrupt.recv().now_or_never();
    }

    /// Awaits `work`. Returns `None`, and drops `work`, if a signal arrives first.
    pub async fn unless_signalled<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            output = work => Some(output),
            () = self.next() => None,
        }
    }
}

/// Makes the program exit within `timeout` of a SIGTERM, even if it is blocked on a pipe that nobody reads.
pub fn exit_after_sigterm(timeout: Duration, code: u8) -> CliResult {
    let mut terminate = listen(SignalKind::terminate())?;
    tokio::spawn(async move {
        if terminate.recv().await.is_some() {
            tokio::time::sleep(timeout).await;
            std::process::exit(code.into());
        }
    });
    Ok(())
}

/// From this call on, SIGHUP no longer ends the program.
pub fn listen_for_hangup() -> CliResult<Signal> {
    listen(SignalKind::hangup())
}

fn ignores_hangups() -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and a call without a new action only writes the present one into it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

fn listen(kind: SignalKind) -> CliResult<Signal> {
    signal(kind).map_err(|error| format!("cannot listen for signals: {error}"))
}
