//! The operator's choices for a node, as plain values. The command line and the library fill them in.

mod database;
mod node;
mod runner;
mod schedules;
mod storage;
mod webhook;

pub use database::{DatabaseLocation, DatabasePool, sqlite_pool_file};
pub use node::{
    DEFAULT_DRAIN_GRACE, DEFAULT_HEARTBEAT, DEFAULT_LEASE, DEFAULT_MAX_RUNNING, HostPaths, NodeOptions,
    default_database,
};
pub use runner::ThreadRunner;
pub use schedules::ScheduleOptions;
pub use storage::{BucketUrl, Quota, StorageOptions};
pub use webhook::{WebhookDestination, WebhookSecrets};
