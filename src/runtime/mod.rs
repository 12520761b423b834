//! Everything that a client can do, whichever face it comes through: start, resume, cancel, watch, and threads and
//! their files. The rules of a request live here; a face only parses and renders.

mod agents;
pub mod body;
mod checkpoints;
mod diagnosis;
mod exchange;
mod executions;
mod export;
mod files;
mod input;
mod known;
mod limits;
mod live;
mod metrics;
mod paging;
mod retry;
mod runs;
mod schedules;
mod search;
mod start;
mod store;
mod terminal;
mod threads;
mod transcript;
mod users;
mod watch;
mod webhooks;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

pub use agents::{AgentInfo, SkillList, ToolInfo, skill_catalogs};
pub use checkpoints::{ForkRequest, RewindRequest};
pub use diagnosis::{Finding, Severity, diagnose};
pub use exchange::{Answer, Exchange, Joined, Said};
pub use executions::{Acknowledged, ExecutionQuery, ResumeRequest};
pub use files::{Found, InlineFile};
pub use paging::{Paging, check_limit};
pub use runs::{Multitask, NewRun, Next, Progress, RunWatch, Since, Snapshot, Speaker, Step, Stop, Succession};
pub use schedules::{Schedule, ScheduleFields, ScheduledRun};
pub use search::{ThreadFilter, Window, contains};
pub use start::StartRequest;
pub use store::{NamespaceQuery, NewStoreItem, Precondition, StoreSearch};
pub use terminal::Kept;
pub use threads::{NewThread, ThreadPatch};
pub use watch::Watch;

use crate::agent::Definition;
pub use crate::core::journal::Client;
use crate::core::journal::{Entry, Recorded};
use crate::core::protocol::{Error, ErrorCode, Position, Timestamp};
use crate::db::{Db, ThreadKey, Transaction};
pub use crate::db::{Etag, Location, Pool, RunNote, Standing, ThreadOrder};
use crate::telemetry::Telemetry;
pub use crate::telemetry::Traces;
use crate::worker::{Agent, Layout, Node, Parts, Storage, Subscription, joined};
pub use crate::worker::{BucketUrl, DEFAULT_MAX_RUNNING, HostPaths, Quota, StorageOptions, blocking};
pub use crate::worker::{Destination, ScheduleLimits, Secrets, Unattended};

pub const DEFAULT_LEASE: Duration = Duration::from_secs(10);
/// How long a [drain](Runtime::drain) waits for work under way.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(20);
/// The longest that a face lets a stream stay silent.
pub const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(15);

/// Where no other is named.
pub fn default_database(data_dir: &Path) -> Location {
    Location::Sqlite(data_dir.join("holdfast.db"))
}

#[derive(Clone)]
pub struct Options {
    pub paths: HostPaths,
    pub database: Location,
    /// How long a silent node keeps a thread.
    pub lease: Duration,
    /// How many threads a node runs at once.
    pub max_running: usize,
    pub storage: StorageOptions,
    pub unattended: Unattended,
}

impl Options {
    /// Blocking. Makes the data directory.
    fn layout(&self) -> Result<Arc<Layout>, String> {
        let database_file = match &self.database {
            Location::Sqlite(file) => Some(file.as_path()),
            Location::Postgres(_) => None,
        };
        Layout::open(&self.paths, database_file).map(Arc::new)
    }
}

#[derive(Clone)]
pub struct Runtime {
    node: Arc<Node>,
    /// For a terminal: what it keeps with each thread that it runs.
    choices: Option<Arc<str>>,
}

/// A runtime that has been checked, and runs nothing yet.
pub struct Prepared {
    parts: Parts,
    pub traces: Option<Arc<Traces>>,
}

impl Prepared {
    /// Goes on with whatever was unfinished.
    pub async fn start(self) -> Result<Runtime, String> {
        self.start_as(String::new(), None).await.inspect(Runtime::keep_schedules)
    }

    async fn start_as(self, runner: String, choices: Option<Arc<str>>) -> Result<Runtime, String> {
        self.parts.agents.iter().for_each(agents::log);
        Ok(Runtime { node: Node::start(self.parts, Telemetry::new(self.traces), runner).await?, choices })
    }
}

impl Runtime {
    /// Checks the agents and migrates the database. The error is for the operator.
    pub async fn prepare(options: Options, definitions: Vec<Definition>) -> Result<Prepared, String> {
        Self::prepare_on(options, None, definitions).await
    }

    /// The same, through the caller's own pool to the database of `options`, if there is one.
    pub async fn prepare_on(
        options: Options,
        pool: Option<Pool>,
        definitions: Vec<Definition>,
    ) -> Result<Prepared, String> {
        let layout = options.layout()?;
        let shared = layout.clone();
        let agents = blocking(move || -> Result<Vec<_>, _> {
            definitions.into_iter().map(|definition| Agent::open(definition, shared.clone())).collect()
        });
        let db = async {
            match pool {
                Some(pool) => Db::adopt(pool, &options.database, options.lease).await,
                None => Db::open(&options.database, options.lease).await,
            }
        };
        let (agents, db) = tokio::join!(agents, db);
        let agents = agents.map_err(|error| error.to_string())?;
        let db = db.map_err(|error| error.to_string())?;
        let storage = Storage::open(options.storage, &db).await?;
        let Options { lease, max_running, unattended, .. } = options;
        Ok(Prepared { parts: Parts { db, storage, layout, agents, lease, max_running, unattended }, traces: None })
    }

    /// Whether new work would be taken.
    pub async fn ready(&self) -> Result<(), Error> {
        if self.node.leaving.is_cancelled() {
            return Err(Error::new(ErrorCode::Unavailable, "the server is shutting down"));
        }
        Ok(self.node.db.ping().await?)
    }

    /// Lets work under way finish for up to `grace`, leaves the rest to the next start, and ends all waits and watches.
    pub async fn drain(&self, grace: Duration) {
        self.node.drain(grace).await;
    }

    /// Until a drain has begun.
    pub async fn draining(&self) {
        self.node.leaving.cancelled().await;
    }

    /// Until a drain is over.
    pub async fn drained(&self) {
        self.node.left.cancelled().await;
    }

    /// Runs a change to its end even if the caller stops waiting, so that what is committed is also acted on.
    async fn detached<T, F>(&self, change: impl FnOnce(Self) -> F) -> T
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        joined(tokio::spawn(change(self.clone()))).await
    }

    /// Appends to a thread that the transaction has locked at `head`, commits, and runs the thread if it is free.
    async fn submit(
        &self,
        mut transaction: Transaction,
        (thread, head): (ThreadKey, Position),
        entries: Vec<Entry>,
        due: Option<&str>,
    ) -> Result<Subscription, Error> {
        let at = Timestamp::now();
        let record = |(entry, count)| Recorded { position: head.plus(count), at, entry };
        let entries: Vec<_> = entries.into_iter().zip(1..).map(record).collect();
        let mut conn = transaction.conn();
        conn.append(thread, &entries, due).await?;
        let turn = self.node.claim(&mut conn, thread).await?.after(&entries);
        tokio::join!(transaction.commit(), self.node.get_ready(&turn)).0?;

        // Subscribing before the thread runs, the caller misses no live text.
        let subscription = self.node.feed(thread).subscribe();
        subscription.feed.publish(entries);
        self.node.run(turn);
        Ok(subscription)
    }
}
