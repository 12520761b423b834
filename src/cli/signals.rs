//! Ctrl-C, which stops what is under way, and SIGTERM, which also ends the program.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::Outcome;

pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    hangup: Option<Signal>,
    /// Whether the program is to end.
    pub leaving: bool,
}

impl Signals {
    pub fn listen() -> Outcome<Self> {
        Ok(Self {
            interrupt: listen(SignalKind::interrupt())?,
            terminate: listen(SignalKind::terminate())?,
            hangup: None,
            leaving: false,
        })
    }

    /// Takes a closed terminal for SIGTERM, so that a command is wound up and not cut as by a crash. Under `nohup` the
    /// program goes on.
    pub fn leave_on_hangup(&mut self) -> Outcome {
        if !ignores_hangups() {
            self.hangup = Some(listen(SignalKind::hangup())?);
        }
        Ok(())
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.interrupt.recv() => {}
            _ = self.terminate.recv() => self.leaving = true,
            Some(_) = OptionFuture::from(self.hangup.as_mut().map(Signal::recv)) => self.leaving = true,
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

/// After SIGTERM, the program ends within `patience` even if a pipe that nobody reads holds it up.
pub fn exit_after_sigterm(patience: Duration, code: u8) -> Outcome {
    let mut terminate = listen(SignalKind::terminate())?;
    tokio::spawn(async move {
        if terminate.recv().await.is_some() {
            tokio::time::sleep(patience).await;
            std::process::exit(code.into());
        }
    });
    Ok(())
}

/// Keeps a server running through SIGHUP, which comes when its terminal closes, and from tools that rotate logs.
pub fn outlive_hangups() -> Outcome {
    let mut hangup = listen(SignalKind::hangup())?;
    tokio::spawn(async move {
        while hangup.recv().await.is_some() {
            tracing::info!(
                "SIGHUP changes nothing; restart the server to load new settings, or send SIGTERM to stop it"
            );
        }
    });
    Ok(())
}

fn ignores_hangups() -> bool {
    // SAFETY: all zeros are a valid `sigaction`, and a call without a new action only writes the present one into it.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

fn listen(kind: SignalKind) -> Outcome<Signal> {
    signal(kind).map_err(|error| format!("cannot listen for signals: {error}"))
}
