//! All the options of a node, and their defaults.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{DatabaseLocation, FairShares, ScheduleOptions, SecretKeys, StorageOptions, WebhookDestination};
use crate::core::protocol::Usd;

pub const DEFAULT_LEASE: Duration = Duration::from_secs(10);
/// How long a drain waits for work that is under way.
pub const DEFAULT_DRAIN_GRACE: Duration = Duration::from_secs(20);
/// The longest time that an API lets an event stream stay silent.
pub const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(15);
pub const DEFAULT_MAX_RUNNING: usize = 1024;

/// Returns the database that is used if the operator names none.
pub fn default_database(data_dir: &Path) -> DatabaseLocation {
    DatabaseLocation::Sqlite(data_dir.join("holdfast.db"))
}

#[derive(Clone)]
pub struct NodeOptions {
    pub paths: HostPaths,
    pub database: DatabaseLocation,
    /// How long a node that has gone silent keeps a thread.
    pub lease: Duration,
    /// How many threads the node runs at once.
    pub max_running: usize,
    pub shares: FairShares,
    /// The most that each user may spend on models in a calendar month.
    pub user_monthly_cost: Option<Usd>,
    /// The address at which a browser reaches the server, without a slash at the end.
    pub public_url: Option<String>,
    pub storage: StorageOptions,
    pub webhooks: Vec<WebhookDestination>,
    pub schedules: ScheduleOptions,
    pub secret_keys: SecretKeys,
}

impl NodeOptions {
    /// Returns the defaults for everything but the paths and the database.
    pub fn new(paths: HostPaths, database: DatabaseLocation) -> Self {
        Self {
            paths,
            database,
            lease: DEFAULT_LEASE,
            max_running: DEFAULT_MAX_RUNNING,
            shares: FairShares::default(),
            user_monthly_cost: None,
            public_url: None,
            storage: StorageOptions::default(),
            webhooks: Vec::new(),
            schedules: ScheduleOptions::default(),
            secret_keys: SecretKeys::default(),
        }
    }
}

/// The folders and files on the host that the operator names. Relative paths start at the working directory.
#[derive(Clone, Debug, Default)]
pub struct HostPaths {
    pub data_dir: PathBuf,
    /// `WORKSPACE_DIR`.
    pub workspace_dir: Option<PathBuf>,
    /// `READONLY_RESOURCE_ROOTS`.
    pub resource_roots: Vec<PathBuf>,
    /// `AGENTIC_AGENT_WORKDIR`.
    pub agent_workdir: Option<PathBuf>,
    /// The file of settings, and the agents' files and folders that it names. No agent may change them.
    pub settings_files: Vec<PathBuf>,
    /// The canonical paths of the `.env` files that the process has read. No agent may read them.
    pub env_files: Vec<PathBuf>,
}

/// Checks the address at which a browser reaches the server, and returns it without a slash at the end.
pub fn parse_public_url(text: &str) -> Result<String, &'static str> {
    let url = reqwest::Url::parse(text.trim()).ok().filter(|url| {
        let has_extras = url.query().is_some() || url.fragment().is_some() || url.authority().contains('@');
        matches!(url.scheme(), "http" | "https") && !has_extras
    });
    let url = url.ok_or("expected a URL like https://agents.example.com, with no user, query or fragment")?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}
