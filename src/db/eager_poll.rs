//! Waits for a quick SQLite statement without going to sleep.
//!
//! sqlx runs each SQLite statement on a thread of its own. Most writes take a few microseconds, but it takes several times
//! as long to put the waiting thread to sleep and to wake it again. A commit has up to seven statements, and all other
//! writers wait for it.

use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

/// A statement that takes longer than this is waited for in the usual way.
const POLLING_TIME: Duration = Duration::from_micros(100);

/// Polls the future for a moment, and then awaits it.
pub(super) async fn poll_eagerly<F: Future>(future: F) -> F::Output {
    let mut future = pin!(future);
    let started = Instant::now();
    while started.elapsed() < POLLING_TIME {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            return output;
        }
        // The statement's thread may be waiting for this very core.
        std::thread::yield_now();
    }
    future.await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_future_that_outlasts_the_polling_is_still_woken() {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        // On this test's one thread, the spawned task can run only once the polling is over.
        tokio::spawn(async { sender.send(7) });
        assert_eq!(poll_eagerly(receiver).await, Ok(7));
    }
}
