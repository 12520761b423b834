//! Opens a node's folders, database, bucket and agents, and then starts the node.

use std::net::SocketAddr;
use std::sync::Arc;

use tracing::{info, warn};

use super::folders::open_layout;
use super::running::Node;
use crate::agent::{AgentDefinition, Isolation};
use crate::config::{DatabasePool, NodeOptions, ThreadRunner};
use crate::core::protocol::{Owner, RequestError, ThreadId};
use crate::db::{AdoptedThreadCounts, Db, DbError};
use crate::engine::commands::{KeyHolders, UnreportedExecutions};
use crate::engine::queries::AgentInfo;
use crate::engine::{
    AgentDirectory, AgentSetupError, ConfiguredAgent, DatabaseClock, Engine, EngineParts, MonthlyBudget, NodeIdentity,
    ServedAgent, WebhookOutbox,
};
use crate::files::{ContentStore, DiskLayout};
use crate::jobs::schedules::ScheduleFirer;
use crate::jobs::{RetentionJob, ScheduleService, WebhookAdmin, WebhookSender, start_usage_rollup};
use crate::secrets::{AdoptedSecretCounts, SecretStore};
use crate::skills::SkillWarning;
use crate::task::{Shutdown, run_blocking};
use crate::telemetry::{Telemetry, TraceExporter};

/// A node whose agents have been checked and whose database has been migrated. It runs nothing yet.
pub struct PreparedNode {
    options: NodeOptions,
    db: Arc<Db>,
    contents: Arc<ContentStore>,
    layout: Arc<DiskLayout>,
    agents: AgentDirectory,
    shutdown: Shutdown,
    traces: Option<Arc<TraceExporter>>,
    unreported: UnreportedExecutions,
}

/// What a terminal needs to know to go on with a thread.
#[derive(Default)]
pub struct TerminalThread {
    /// The agent that the thread was last run with.
    pub agent: Option<String>,
    /// The flags of the last terminal that ran it. No request can set them.
    pub choices: Option<String>,
}

impl PreparedNode {
    /// The error is for the operator.
    pub async fn open(options: NodeOptions, definitions: Vec<AgentDefinition>) -> Result<Self, String> {
        Self::open_with_pool(options, None, definitions).await
    }

    /// If `pool` is given, the node uses that pool to reach the database that `options` names.
    pub async fn open_with_pool(
        options: NodeOptions,
        pool: Option<DatabasePool>,
        definitions: Vec<AgentDefinition>,
    ) -> Result<Self, String> {
        for definition in &definitions {
            AgentSetupError::check_secret_key(definition, !options.secret_keys.is_empty())
                .map_err(|error| error.to_string())?;
        }
        let layout = open_layout(&options)?;
        let agents_layout = layout.clone();
        let open_agents = run_blocking(move || -> Result<Vec<_>, _> {
            definitions.into_iter().map(|definition| ConfiguredAgent::open(definition, &agents_layout, None)).collect()
        });
        let open_db = async {
            match pool {
                Some(pool) => Db::from_pool(pool, &options.database, options.lease).await,
                None => Db::open(&options.database, options.lease).await,
            }
        };
        let (agents, db) = tokio::join!(open_agents, open_db);
        let agents = agents.map_err(|error| error.to_string())?;
        if options.user_monthly_cost.is_some() {
            agents.iter().try_for_each(|agent| MonthlyBudget::check_prices(&agent.served))?;
        }
        let db = Arc::new(db.map_err(|error| error.to_string())?);
        let agents = AgentDirectory::new(agents, db.clone(), layout.clone());
        let shutdown = Shutdown::default();
        let contents = Arc::new(ContentStore::open(options.storage.clone(), db.clone(), shutdown.clone()).await?);
        Ok(Self {
            options,
            db,
            contents,
            layout,
            agents,
            shutdown,
            traces: None,
            unreported: UnreportedExecutions::default(),
        })
    }

    /// Has the node send its spans there.
    pub fn with_traces(self, traces: Option<Arc<TraceExporter>>) -> Self {
        Self { traces, ..self }
    }

    /// Has browsers sent back to this address after a sign-in, whatever the options say.
    pub fn with_public_url(mut self, url: String) -> Self {
        self.options.public_url = Some(url);
        self
    }

    /// Has browsers sent back to the address that the server listens on, unless the options name another.
    pub fn listening_on(mut self, address: SocketAddr) -> Self {
        let host =
            if address.ip().is_unspecified() { format!("localhost:{}", address.port()) } else { address.to_string() };
        self.options.public_url.get_or_insert(format!("http://{host}"));
        self
    }

    /// Starts a server, which goes on with whatever was unfinished.
    pub async fn start(self) -> Result<Node, String> {
        self.start_as(ThreadRunner::Server).await
    }

    /// Starts a server that began together with its only client, which therefore knows of no earlier execution.
    pub async fn start_private(self) -> Result<Node, String> {
        let unreported = UnreportedExecutions::read(&self.db).await.map_err(|error| error.to_string())?;
        Self { unreported, ..self }.start().await
    }

    /// Starts a node that runs only the threads that it is asked to run, and stores `choices` with each of them.
    pub async fn start_for_terminal(self, choices: &str) -> Result<Node, String> {
        self.start_as(ThreadRunner::new_terminal(choices)).await
    }

    pub async fn terminal_thread(&self, id: &ThreadId) -> Result<TerminalThread, RequestError> {
        let mut reader = self.db.read().await?;
        let Some(row) = reader.conn().thread(&Owner::keyless(), id).await? else {
            return Ok(TerminalThread::default());
        };
        let choices = reader.conn().terminal_row(row.key).await?.map(|terminal| terminal.choices);
        Ok(TerminalThread { agent: row.thread.agent, choices })
    }

    /// Replaces the choices of a thread that a terminal has run. The thread's runner stays.
    pub async fn replace_terminal_choices(&self, id: &ThreadId, choices: &str) -> Result<(), RequestError> {
        let mut transaction = self.db.begin().await?;
        if let Some(row) = transaction.conn().lock_thread(&Owner::keyless(), id).await? {
            transaction.conn().replace_choices(row.key, choices).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Gives a user the threads that were made while the server had no keys.
    pub async fn adopt_keyless_threads(&self, owner: &Owner) -> Result<AdoptedThreadCounts, DbError> {
        let mut transaction = self.db.begin().await?;
        let adopted = transaction.conn().adopt_keyless_threads(owner).await?;
        transaction.commit().await?;
        Ok(adopted)
    }

    /// Gives a user the secrets that were set while the server had no keys.
    pub async fn adopt_keyless_secrets(&self, owner: &Owner) -> Result<AdoptedSecretCounts, String> {
        let secrets = SecretStore::new(self.db.clone(), self.options.secret_keys.clone());
        secrets.adopt_keyless(owner).await.map_err(|error| error.to_string())
    }

    async fn start_as(self, runner: ThreadRunner) -> Result<Node, String> {
        let Self { options, db, contents, layout, agents, shutdown, traces, unreported } = self;
        agents.all_configured().iter().for_each(|agent| log_agent(agent));
        let identity = NodeIdentity::acquire(&layout.nodes_folder())
            .map_err(|error| format!("cannot lock a file in {}: {error}", layout.nodes_folder().display()))?;
        let is_server = runner.is_server();
        let telemetry = Arc::new(Telemetry::new(traces));
        let outbox = Arc::new(WebhookOutbox::new(options.webhooks));
        let clock = DatabaseClock::start(db.clone(), options.lease, &shutdown);
        let secrets = SecretStore::new(db.clone(), options.secret_keys);
        if is_server && let Some(problem) = secrets.key_usage().await.map_err(|error| error.to_string())?.problem() {
            warn!("{problem}");
        }
        let parts = EngineParts {
            db: db.clone(),
            contents: contents.clone(),
            layout: layout.clone(),
            agents: Arc::new(agents),
            outbox: outbox.clone(),
            monthly_budget: options.user_monthly_cost.map(MonthlyBudget),
            secrets,
            clock: clock.clone(),
            telemetry: telemetry.clone(),
            shutdown: shutdown.clone(),
            public_url: options.public_url,
            identity,
            runner,
            lease: options.lease,
            max_running: options.max_running,
            shares: options.shares,
            key_holders: KeyHolders {
                attributes: options.schedules.users_with_keys.clone(),
                trusted_names: options.schedules.trusted_names.clone(),
            },
            unreported,
        };
        // After a failure, the periodic tasks that have begun must end.
        let engine =
            Engine::start(parts).await.inspect_err(|_| shutdown.finish()).map_err(|error| error.to_string())?;

        let schedules = ScheduleService::new(engine.clone(), db.clone(), options.schedules.clone());
        let webhooks = WebhookAdmin::new(db.clone(), outbox.clone());
        let retention = RetentionJob::new(engine.clone(), db.clone(), contents, layout, clock.clone());
        retention.start_for_any_node(&shutdown);
        start_usage_rollup(&db, &shutdown);
        if is_server {
            retention.start_for_server(&shutdown);
            let firer = ScheduleFirer {
                engine: engine.clone(),
                db: db.clone(),
                options: options.schedules,
                telemetry: telemetry.clone(),
            };
            firer.start(&clock, &shutdown);
            WebhookSender { db: db.clone(), outbox, telemetry: telemetry.clone(), shutdown, lease: options.lease }
                .start();
        }
        Ok(Node::new(engine, schedules, webhooks, telemetry, db))
    }
}

fn log_agent(agent: &ServedAgent) {
    let AgentInfo { name, model, sandbox, .. } = AgentInfo::of(agent);
    let otherwise = if sandbox.shell { "custom executor" } else { "no shell" };
    info!(agent = name, model, isolation = sandbox.isolation.map_or(otherwise, Isolation::as_str), "serving");
    for note in sandbox.notes {
        warn!(agent = name, "{note}");
    }
    for SkillWarning { path, message } in agent.file_view.catalog().map(|catalog| catalog.warnings).unwrap_or_default()
    {
        warn!(agent = name, skill = path, warning = message);
    }
}
