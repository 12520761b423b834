//! Waits for work on other threads, and passes its panic on to the caller.

use tokio::task::{JoinError, JoinHandle};

/// Runs blocking work on a thread where it holds up no async task.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    join_task(tokio::task::spawn_blocking(work)).await
}

/// Waits for a task that nobody aborts, and returns its result.
pub async fn join_task<T>(task: JoinHandle<T>) -> T {
    match task.await.map_err(JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The tokio runtime is shutting down, and it will drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
