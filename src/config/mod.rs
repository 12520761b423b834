//! The operator's choices for a node, as plain values. The command line and the library fill them in.

mod database;
mod fair_shares;
mod node;
mod runner;
mod schedules;
mod secret_keys;
mod storage;
mod webhook;

pub use database::{DatabaseLocation, DatabasePool, sqlite_pool_file};
pub use fair_shares::FairShares;
pub use node::{
    DEFAULT_DRAIN_GRACE, DEFAULT_HEARTBEAT, DEFAULT_LEASE, DEFAULT_MAX_RUNNING, HostPaths, NodeOptions,
    default_database, parse_public_url,
};
pub use runner::ThreadRunner;
pub use schedules::ScheduleOptions;
pub use secret_keys::{SECRET_KEY_VARIABLE, SealedValue, SecretKeys};
pub use storage::{BucketUrl, Quota, StorageOptions};
pub use webhook::{WebhookDestination, WebhookSecrets};
