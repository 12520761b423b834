//! Choosing agents and storage, and starting.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tempfile::TempDir;

use super::{Agent, Error, Holdfast, Shared};
use crate::agent::{Definition, Registries};
use crate::extension::Tool;
use crate::files::snapshot;
use crate::runtime::{
    DEFAULT_LEASE, DEFAULT_MAX_RUNNING, HostPaths, Location, Options, Pool, Runtime, blocking, default_database,
};

type Registration = Box<dyn FnOnce(&mut Registries) -> Result<(), String> + Send>;

/// Makes a [`Holdfast`]. It needs an agent, and one choice of storage. It reads no `holdfast.toml`.
#[must_use]
pub struct Builder {
    agents: Vec<Agent>,
    registrations: Vec<Registration>,
    data_dir: Option<PathBuf>,
    database: Option<Database>,
}

enum Database {
    Temporary,
    Url(String),
    Pool(Pool),
}

/// A data directory that is removed when it is dropped.
pub(super) struct Scratch(TempDir);

impl Drop for Scratch {
    fn drop(&mut self) {
        // Unlike `TempDir`, this also removes folders that are read-only.
        if let Err(error) = snapshot::remove_all(self.0.path()) {
            tracing::warn!(%error, "cannot remove {}", self.0.path().display());
        }
    }
}

impl Builder {
    pub(super) fn new() -> Self {
        Self { agents: Vec::new(), registrations: Vec::new(), data_dir: None, database: None }
    }

    /// Adds an agent that runs can name.
    pub fn agent(mut self, agent: Agent) -> Self {
        self.agents.push(agent);
        self
    }

    /// Nothing is kept: the database and the files lie in a private temporary folder, which is removed at shutdown or
    /// drop. Only a process that is killed leaves it behind.
    pub fn in_memory(self) -> Self {
        Self { data_dir: None, database: Some(Database::Temporary), ..self }
    }

    /// Holds the threads' folders, and a SQLite database unless you name another. Without it, the folders are temporary
    /// and are restored from the database.
    pub fn data_dir(self, path: impl Into<PathBuf>) -> Self {
        let database = self.database.filter(|database| !matches!(database, Database::Temporary));
        Self { data_dir: Some(path.into()), database, ..self }
    }

    /// A `sqlite://` or `postgres://` URL.
    pub fn database(self, url: impl Into<String>) -> Self {
        Self { database: Some(Database::Url(url.into())), ..self }
    }

    /// Your own pool, whose settings stay as they are. Holdfast adds its tables, and never closes it.
    pub fn postgres_pool(self, pool: sqlx::PgPool) -> Self {
        Self { database: Some(Database::Pool(Pool::Postgres(pool))), ..self }
    }

    /// The same for SQLite, where Holdfast opens one more connection, to write. The database must be a file, and is
    /// best in WAL mode.
    pub fn sqlite_pool(self, pool: sqlx::SqlitePool) -> Self {
        Self { database: Some(Database::Pool(Pool::Sqlite(pool))), ..self }
    }

    /// Lets `tools` and `catalog` select a tool by name or tag, and puts it in the default catalog. A name that is
    /// taken is an error.
    pub fn register_tool(self, tool: Tool) -> Self {
        self.register(move |registries| registries.add_closure(tool, false))
    }

    /// As [`register_tool`](Self::register_tool), in place of any tool of that name.
    pub fn replace_tool(self, tool: Tool) -> Self {
        self.register(move |registries| registries.add_closure(tool, true))
    }

    /// Lets `use`, `subagents` and `workers` select an agent by its name or an alias. It needs a description, and its
    /// relative paths start where it is used. A name that is taken is an error.
    pub fn register_agent(self, agent: Agent, aliases: &[&str]) -> Self {
        let aliases = aliases.iter().map(|&alias| alias.into()).collect();
        self.register(move |registries| registries.add_agent(agent.0, aliases, false))
    }

    /// As [`register_agent`](Self::register_agent), in place of any agent of that name.
    pub fn replace_agent(self, agent: Agent, aliases: &[&str]) -> Self {
        let aliases = aliases.iter().map(|&alias| alias.into()).collect();
        self.register(move |registries| registries.add_agent(agent.0, aliases, true))
    }

    fn register(mut self, add: impl FnOnce(&mut Registries) -> Result<(), String> + Send + 'static) -> Self {
        self.registrations.push(Box::new(add));
        self
    }

    /// Checks the agents, migrates the database, and goes on with whatever was unfinished there. It needs a tokio
    /// runtime of either flavour, with I/O and time enabled.
    pub async fn start(self) -> Result<Holdfast, Error> {
        self.open().await.map_err(Error::configuration)
    }

    async fn open(self) -> Result<Holdfast, String> {
        let Self { agents, registrations, data_dir, database } = self;
        if data_dir.is_none() && database.is_none() {
            return Err("there is nowhere to keep threads; call `in_memory`, `data_dir` or `database`".into());
        }
        let (definitions, (data_dir, scratch)) =
            blocking(move || Ok::<_, String>((define(agents, registrations)?, folder(data_dir)?))).await?;
        let (database, pool) = match database {
            None | Some(Database::Temporary) => (default_database(&data_dir), None),
            Some(Database::Url(url)) => {
                (Location::parse(&url, Path::new("")).map_err(|why| format!("database: {why}"))?, None)
            }
            Some(Database::Pool(pool)) => (pool.location().await?, Some(pool)),
        };
        let paths = HostPaths { data_dir, ..HostPaths::default() };
        let (storage, unattended) = Default::default();
        let options =
            Options { paths, database, lease: DEFAULT_LEASE, max_running: DEFAULT_MAX_RUNNING, storage, unattended };
        let runtime = Runtime::prepare_on(options, pool, definitions).await?.start().await?;
        let tokio = tokio::runtime::Handle::current();
        let scratch = scratch.into();
        let log_dir = crate::export::log_dir();
        Ok(Holdfast(Arc::new(Shared { runtime, tokio, closed: Default::default(), scratch, log_dir })))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Builder").finish_non_exhaustive()
    }
}

fn define(agents: Vec<Agent>, registrations: Vec<Registration>) -> Result<Vec<Definition>, String> {
    if agents.is_empty() {
        return Err("there is no agent; add one with `agent`".into());
    }
    let mut registries = Registries::bundled().clone();
    registrations.into_iter().try_for_each(|register| register(&mut registries))?;
    let mut names = HashSet::new();
    let define = |agent: Agent| {
        let definition = agent.0.build(&registries).map_err(|error| error.to_string())?;
        if !names.insert(definition.name.clone()) {
            return Err(format!("two agents are called `{}`; rename one", definition.name));
        }
        Ok(definition)
    };
    agents.into_iter().map(define).collect()
}

fn folder(given: Option<PathBuf>) -> Result<(PathBuf, Option<Scratch>), String> {
    let folder = match given {
        Some(path) => std::path::absolute(path).map(|path| (path, None)),
        // The inner folder is made for its owner alone.
        None => TempDir::with_prefix("holdfast-").map(|made| (made.path().join("data"), Some(Scratch(made)))),
    };
    folder.map_err(|error| format!("cannot make the data directory: {error}"))
}
