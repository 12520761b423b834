//! Work that a node repeats for as long as it runs, such as renewing leases.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval, timeout};
use tracing::warn;

use super::shutdown::Shutdown;

/// A round is dropped after this time, so that one connection that hangs cannot end the task for good.
pub const PERIODIC_TASK_TIMEOUT: Duration = Duration::from_secs(30);
/// After a failure, the next round comes within this time, however long the period is.
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// A task that runs at once, and then once in every period.
pub struct PeriodicTask {
    /// Completes "cannot ..." in the log.
    purpose: &'static str,
    period: Duration,
    wake: Arc<Notify>,
}

impl PeriodicTask {
    pub fn new(purpose: &'static str, period: Duration) -> Self {
        Self { purpose, period, wake: Arc::default() }
    }

    /// Makes the task also run whenever `wake` is notified.
    pub fn woken_by(self, wake: Arc<Notify>) -> Self {
        Self { wake, ..self }
    }

    /// Calls `round` with `state` until the shutdown finishes. Only the first failure in a row is logged.
    pub fn spawn<S, F, E>(self, shutdown: &Shutdown, state: &Arc<S>, round: impl Fn(Arc<S>) -> F + Send + 'static)
    where
        S: Send + Sync + 'static,
        F: Future<Output = Result<(), E>> + Send + 'static,
        E: Display,
    {
        let state = state.clone();
        let repeat = async move {
            let mut ticks = interval(self.period);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            let mut was_failing = false;
            loop {
                tokio::select! {
                    _ = ticks.tick() => {}
                    () = self.wake.notified() => {}
                }
                let failure = match timeout(PERIODIC_TASK_TIMEOUT, round(state.clone())).await {
                    Ok(result) => result.err().map(|error| error.to_string()),
                    Err(_) => Some(format!("no answer came in {} s", PERIODIC_TASK_TIMEOUT.as_secs())),
                };
                if let Some(error) = &failure {
                    if !was_failing {
                        warn!(%error, "cannot {}; will keep trying", self.purpose);
                    }
                    ticks.reset_after(self.period.min(RETRY_DELAY));
                }
                was_failing = failure.is_some();
            }
        };
        tokio::spawn(shutdown.finished().clone().run_until_cancelled_owned(repeat));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_runs_at_once_and_again_when_it_is_woken_after_a_failure() {
        let (sender, mut rounds) = tokio::sync::mpsc::unbounded_channel();
        let shutdown = Shutdown::default();
        let wake = Arc::new(Notify::new());
        let task = PeriodicTask::new("test", Duration::from_secs(3600)).woken_by(wake.clone());
        task.spawn(&shutdown, &Arc::new(sender), |sender| async move {
            sender.send(()).unwrap();
            Err::<(), _>("it failed")
        });
        assert_eq!(rounds.recv().await, Some(()));
        wake.notify_one();
        assert_eq!(rounds.recv().await, Some(()));
        shutdown.finish();
        assert_eq!(rounds.recv().await, None);
    }
}
