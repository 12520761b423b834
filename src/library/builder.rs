//! Collects a program's agents and its choice of storage, and starts a node with them.

use std::collections::HashSet;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::embedded_node::EmbeddedNode;
use super::temporary_dir::TemporaryDataDir;
use super::{Agent, Error, Holdfast};
use crate::agent::{AgentDefinition, AgentRegistries};
use crate::config::{
    DatabaseLocation, DatabasePool, HostPaths, NodeOptions, SecretKeys, default_database, parse_public_url,
};
use crate::extension::Tool;
use crate::node::PreparedNode;
use crate::task::run_blocking;

type RegistryUpdate = Box<dyn FnOnce(&mut AgentRegistries) -> Result<(), String> + Send>;

/// Makes a [`Holdfast`]. It needs an agent, and one choice of storage. It reads no `holdfast.toml`.
#[must_use]
pub struct Builder {
    agents: Vec<Agent>,
    registrations: Vec<RegistryUpdate>,
    data_dir: Option<PathBuf>,
    database: Option<DatabaseChoice>,
    sign_in: Option<SignInChoice>,
}

struct SignInChoice {
    public_url: String,
    secret_key: String,
}

enum DatabaseChoice {
    Temporary,
    Url(String),
    Pool(DatabasePool),
}

impl Holdfast {
    /// Returns a builder, which takes the agents to run and the place to keep their threads.
    pub fn builder() -> Builder {
        Builder { agents: Vec::new(), registrations: Vec::new(), data_dir: None, database: None, sign_in: None }
    }
}

impl Builder {
    /// Adds an agent that runs can name.
    pub fn agent(mut self, agent: Agent) -> Self {
        self.agents.push(agent);
        self
    }

    /// Nothing is kept: the database and the files lie in a private temporary folder, which is removed at shutdown or
    /// drop. Only a process that is killed leaves it behind.
    pub fn in_memory(self) -> Self {
        Self { data_dir: None, database: Some(DatabaseChoice::Temporary), ..self }
    }

    /// Sets the folder that holds the threads' folders, and a SQLite database unless you name another database. Without
    /// a data directory, the threads' folders are temporary and are restored from the database.
    pub fn data_dir(self, path: impl Into<PathBuf>) -> Self {
        let database = self.database.filter(|database| !matches!(database, DatabaseChoice::Temporary));
        Self { data_dir: Some(path.into()), database, ..self }
    }

    /// Uses the database at a `sqlite://` or `postgres://` URL.
    pub fn database(self, url: impl Into<String>) -> Self {
        Self { database: Some(DatabaseChoice::Url(url.into())), ..self }
    }

    /// Uses your own Postgres pool. Holdfast adds its tables, leaves the pool's settings as they are, and never closes
    /// it.
    pub fn postgres_pool(self, pool: sqlx::PgPool) -> Self {
        Self { database: Some(DatabaseChoice::Pool(DatabasePool::Postgres(pool))), ..self }
    }

    /// Like [`postgres_pool`](Self::postgres_pool), for SQLite. Holdfast opens one more connection, for writing. The
    /// database must be a file, and works best in WAL mode.
    pub fn sqlite_pool(self, pool: sqlx::SqlitePool) -> Self {
        Self { database: Some(DatabaseChoice::Pool(DatabasePool::Sqlite(pool))), ..self }
    }

    /// Lets users sign in to MCP servers that have `oauth`. `public_url` is where a browser reaches the
    /// [router](Holdfast::router). `secret_key` encrypts the tokens, and has the form of `HOLDFAST_SECRET_KEY`.
    pub fn mcp_sign_in(self, public_url: impl Into<String>, secret_key: impl Into<String>) -> Self {
        Self { sign_in: Some(SignInChoice { public_url: public_url.into(), secret_key: secret_key.into() }), ..self }
    }

    /// Lets `tools` and `catalog` select a tool by name or tag, and puts it in the default catalog. A name that is
    /// taken is an error.
    pub fn register_tool(self, tool: Tool) -> Self {
        self.register(move |registries| registries.add_closure(tool, false))
    }

    /// Like [`register_tool`](Self::register_tool), but replaces any tool of that name.
    pub fn replace_tool(self, tool: Tool) -> Self {
        self.register(move |registries| registries.add_closure(tool, true))
    }

    /// Lets `use`, `subagents` and `workers` select an agent by its name or an alias. It needs a description, and its
    /// relative paths start where it is used. A name that is taken is an error.
    pub fn register_agent(self, agent: Agent, aliases: &[&str]) -> Self {
        let aliases = aliases.iter().map(|&alias| alias.into()).collect();
        self.register(move |registries| registries.add_agent(agent.0, aliases, false))
    }

    /// Like [`register_agent`](Self::register_agent), but replaces any agent of that name.
    pub fn replace_agent(self, agent: Agent, aliases: &[&str]) -> Self {
        let aliases = aliases.iter().map(|&alias| alias.into()).collect();
        self.register(move |registries| registries.add_agent(agent.0, aliases, true))
    }

    fn register(mut self, add: impl FnOnce(&mut AgentRegistries) -> Result<(), String> + Send + 'static) -> Self {
        self.registrations.push(Box::new(add));
        self
    }

    /// Checks the agents, migrates the database, and goes on with whatever was unfinished there. It needs a tokio
    /// runtime of either flavour, with I/O and time enabled.
    pub async fn start(self) -> Result<Holdfast, Error> {
        self.open().await.map_err(Error::configuration)
    }

    async fn open(self) -> Result<Holdfast, String> {
        let Self { agents, registrations, data_dir, database, sign_in } = self;
        if data_dir.is_none() && database.is_none() {
            return Err("there is nowhere to keep threads; call `in_memory`, `data_dir` or `database`".into());
        }
        let definitions = run_blocking(move || build_definitions(agents, registrations)).await?;
        definitions.iter().try_for_each(|definition| definition.check_runs_without_users())?;
        let data_dir = run_blocking(move || choose_data_dir(data_dir)).await;
        let (data_dir, temporary_dir) = data_dir.map_err(|error| format!("cannot make the data directory: {error}"))?;
        let (database, pool) = match database {
            None | Some(DatabaseChoice::Temporary) => (default_database(&data_dir), None),
            Some(DatabaseChoice::Url(url)) => {
                (DatabaseLocation::parse(&url, Path::new("")).map_err(|reason| format!("database: {reason}"))?, None)
            }
            Some(DatabaseChoice::Pool(pool)) => (pool.location().await?, Some(pool)),
        };
        let paths = HostPaths { data_dir, ..HostPaths::default() };
        let mut options = NodeOptions { secret_keys: SecretKeys::from_env()?, ..NodeOptions::new(paths, database) };
        if let Some(SignInChoice { public_url, secret_key }) = sign_in {
            options.public_url = Some(parse_public_url(&public_url).map_err(|reason| format!("public_url: {reason}"))?);
            options.secret_keys = SecretKeys::parse(&secret_key).map_err(|reason| format!("secret_key: {reason}"))?;
        }
        let node = PreparedNode::open_with_pool(options, pool, definitions).await?.start().await?;
        node.engine().set_has_worker_routes(false);
        Ok(Holdfast(Arc::new(EmbeddedNode::new(node, temporary_dir))))
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Builder").finish_non_exhaustive()
    }
}

fn build_definitions(agents: Vec<Agent>, registrations: Vec<RegistryUpdate>) -> Result<Vec<AgentDefinition>, String> {
    if agents.is_empty() {
        return Err("there is no agent; add one with `agent`".into());
    }
    let mut registries = AgentRegistries::bundled().clone();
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

/// Returns the absolute path of the data directory. If the program named none, also returns the temporary folder to
/// keep.
fn choose_data_dir(named: Option<PathBuf>) -> std::io::Result<(PathBuf, Option<TemporaryDataDir>)> {
    if let Some(path) = named {
        return Ok((std::path::absolute(path)?, None));
    }
    let temporary_dir = TemporaryDataDir::create()?;
    Ok((temporary_dir.path(), Some(temporary_dir)))
}
