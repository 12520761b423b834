//! Runs threads: a [`Node`] claims their leases, and a driver for each runs the machine's effects and appends the
//! outcomes. A thread with nothing to do holds no lease, task or memory.

mod agent;
pub mod backend;
mod backend_mount;
mod checkpoint;
mod claims;
mod driver;
mod effects;
mod feed;
mod file_fold;
mod folders;
mod identity;
mod last_resort;
mod layout;
mod mirror;
mod node;
mod relay;
mod renewal;
mod replay;
mod slots;
mod storage;
pub mod store_file;
mod store_mount;
mod unattended;
mod vault;
mod view;
mod webhooks;
mod workspace;

pub use agent::{Agent, SetupError};
pub use feed::{Feed, LiveKind, LiveText, Subscription};
pub use file_fold::Churn;
pub use layout::{HostPaths, Layout, volume};
pub use node::{Node, Parts};
pub use replay::replay;
pub use slots::DEFAULT_MAX_RUNNING;
pub use storage::{BucketUrl, Quota, Stash, Storage, StorageOptions, delete_left_over};
pub use unattended::{ScheduleLimits, Unattended};
pub use vault::Vault;
pub use view::View;
pub use webhooks::{Destination, Secrets};

/// Runs blocking work off the async threads. Its panic is the caller's.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    joined(tokio::task::spawn_blocking(work)).await
}

/// The outcome of a task that nobody aborts.
pub async fn joined<T>(task: tokio::task::JoinHandle<T>) -> T {
    match task.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The executor is shutting down, and will drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
