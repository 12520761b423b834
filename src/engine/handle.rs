//! Puts the engine's parts together, and is the only way to them from outside.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;

use super::commands::{Command, CommandContext, KeyHolders, UnreportedExecutions};
use super::driver::{Driver, DriverContext};
use super::events::EventHub;
use super::held_calls::HeldCalls;
use super::idle_processes::IdleProcesses;
use super::owner_files::OwnerFiles;
use super::queries::{
    AgentQueries, ConversationQueries, EngineQueries, ExecutionQueries, FileQueries, InboxQueries, RecordingQueries,
    RunQueries, SecretQueries, StoreQueries, StoredAgentQueries, ThreadQueries,
};
use super::scheduler::{Scheduler, SchedulerOptions};
use super::thread_remover::ThreadRemover;
use super::user_quota::UserQuota;
use super::workers::{WorkerDeadlines, WorkerDispatcher};
use super::{AgentDirectory, DatabaseClock, MonthlyBudget, NodeIdentity, ThreadRunner, WebhookOutbox};
use crate::config::FairShares;
use crate::core::protocol::{ErrorCode, Owner, Page, PageRequest, RequestError, SignIn, UserStorage};
use crate::db::{Db, DbError, ProcessHolder, StepQueue};
use crate::files::{ContentStore, DiskLayout, WorkspaceCache};
use crate::secrets::SecretStore;
use crate::sign_ins::SignInStore;
use crate::task::{Shutdown, join_task};
use crate::telemetry::Telemetry;

/// What an engine is made from. The node owns these parts, and shares some of them with its jobs.
pub struct EngineParts {
    pub db: Arc<Db>,
    pub contents: Arc<ContentStore>,
    pub layout: Arc<DiskLayout>,
    pub agents: Arc<AgentDirectory>,
    pub outbox: Arc<WebhookOutbox>,
    pub monthly_budget: Option<MonthlyBudget>,
    pub secrets: SecretStore,
    pub clock: Arc<DatabaseClock>,
    pub telemetry: Arc<Telemetry>,
    pub shutdown: Shutdown,
    /// The address at which a browser reaches this node.
    pub public_url: Option<String>,
    pub identity: NodeIdentity,
    pub runner: ThreadRunner,
    pub lease: Duration,
    pub max_running: usize,
    pub shares: FairShares,
    pub key_holders: KeyHolders,
    pub unreported: UnreportedExecutions,
}

/// A handle on a running engine. Clones share the same engine.
#[derive(Clone)]
pub struct Engine {
    context: Arc<CommandContext>,
    shutdown: Shutdown,
}

impl Engine {
    /// Begins to run threads, starting with whatever was unfinished in the database.
    pub async fn start(parts: EngineParts) -> Result<Self, DbError> {
        let EngineParts { db, contents, layout, agents, outbox, clock, telemetry, shutdown, .. } = parts;
        let EngineParts { identity, runner, lease, max_running, shares, unreported, secrets, .. } = parts;
        let events = EventHub::start(db.clone(), &identity.id, telemetry.clone(), &shutdown);
        let idle_workspaces = WorkspaceCache::start(&shutdown);
        let holder = ProcessHolder { node: identity.id.0.clone(), lease };
        let predecessor = identity.predecessor.as_ref();
        let idle_processes =
            IdleProcesses::start(db.clone(), holder, predecessor, idle_workspaces.clone(), &shutdown).await?;
        let workers = WorkerDispatcher::new(db.clone(), &identity.id, &runner, lease, &shutdown);
        if runner.is_server() {
            WorkerDeadlines::start(workers.clone(), clock.clone(), events.clone(), &shutdown);
        }
        let user_quota = UserQuota::start(db.clone(), shares.quota_bytes, &shutdown);
        let sign_ins = SignInStore::new(db.clone(), secrets.clone(), parts.public_url);
        let driver_context = Arc::new(DriverContext {
            steps: StepQueue::start(&db),
            db: db.clone(),
            contents: contents.clone(),
            layout: layout.clone(),
            idle_workspaces: idle_workspaces.clone(),
            idle_processes: idle_processes.clone(),
            workers: workers.clone(),
            user_quota: user_quota.clone(),
            held_calls: HeldCalls::new(db.clone(), lease, shutdown.clone()),
            sign_ins: sign_ins.clone(),
            agents: agents.clone(),
            events: events.clone(),
            outbox: outbox.clone(),
            monthly_budget: parts.monthly_budget,
            secrets: secrets.clone(),
            telemetry,
            shutdown: shutdown.clone(),
            #[cfg(test)]
            node_id: identity.id.clone(),
        });
        let run_thread = move |assignment| Driver::new(driver_context.clone(), assignment).drive().boxed();
        let agent_names = agents.configured_names().into();
        let user_max_running = shares.max_running;
        let options = SchedulerOptions { identity, runner, agents: agent_names, lease, max_running, user_max_running };
        let scheduler = Scheduler::start(options, db.clone(), clock, &shutdown, run_thread).await?;

        let files = OwnerFiles { contents: contents.clone(), layout: layout.clone(), agents: agents.clone() };
        let queries = EngineQueries::new(&db, &agents, &events, &files, &shutdown);
        let remover =
            ThreadRemover::start(&db, &layout, idle_workspaces, &idle_processes, &events, &scheduler, &shutdown);
        let context = CommandContext {
            db,
            contents,
            layout,
            agents,
            events,
            outbox,
            secrets,
            sign_ins,
            scheduler,
            remover,
            workers,
            idle_processes,
            user_quota,
            monthly_budget: parts.monthly_budget,
            key_holders: parts.key_holders,
            files,
            queries,
            unreported,
        };
        Ok(Self { context: Arc::new(context), shutdown })
    }

    /// Validates a command and commits it.
    ///
    /// The command runs to its end even if the caller stops waiting, so that whatever it commits is also acted on.
    pub async fn execute<C: Command>(&self, command: C) -> Result<C::Output, RequestError> {
        let context = self.context.clone();
        join_task(tokio::spawn(async move { command.execute(&context).await })).await
    }

    /// Runs a command that waits on its caller's behalf. Dropping the future ends the command, which must allow for that.
    pub async fn execute_while_awaited<C: Command>(&self, command: C) -> Result<C::Output, RequestError> {
        command.execute(&self.context).await
    }

    /// Says whether this server has the routes by which workers connect. Without them, a worker tool fails at once.
    pub fn set_has_worker_routes(&self, has_routes: bool) {
        self.context.workers.set_has_routes(has_routes);
    }

    pub fn agents(&self) -> &AgentQueries {
        &self.context.queries.agents
    }

    pub fn stored_agents(&self) -> &StoredAgentQueries {
        &self.context.queries.stored_agents
    }

    pub fn threads(&self) -> &ThreadQueries {
        &self.context.queries.threads
    }

    pub fn conversations(&self) -> &ConversationQueries {
        &self.context.queries.conversations
    }

    pub fn executions(&self) -> &ExecutionQueries {
        &self.context.queries.executions
    }

    pub fn inbox(&self) -> &InboxQueries {
        &self.context.queries.inbox
    }

    pub fn runs(&self) -> &RunQueries {
        &self.context.queries.runs
    }

    pub fn files(&self) -> &FileQueries {
        &self.context.queries.files
    }

    pub fn recordings(&self) -> RecordingQueries<'_> {
        RecordingQueries { files: &self.context.queries.files, secrets: &self.context.secrets }
    }

    pub fn secrets(&self) -> SecretQueries<'_> {
        SecretQueries(&self.context.secrets)
    }

    pub fn store(&self) -> &StoreQueries {
        &self.context.queries.store
    }

    /// Returns how much the user has stored, and may store.
    pub async fn user_storage(&self, owner: &Owner) -> Result<UserStorage, RequestError> {
        Ok(self.context.user_quota.storage_of(owner.as_str()).await?)
    }

    /// Returns a page of the owner's sign-ins to MCP servers.
    pub async fn sign_ins(&self, owner: &Owner, paging: &PageRequest) -> Result<Page<SignIn>, RequestError> {
        paging.page_by_name(self.context.sign_ins.of(owner.as_str()).list().await?, |sign_in| sign_in.id.as_str())
    }

    /// Returns how many threads this node is running.
    pub fn threads_running(&self) -> usize {
        self.context.scheduler.threads_running()
    }

    /// Returns an error unless the engine would take new work.
    pub async fn check_ready(&self) -> Result<(), RequestError> {
        if self.is_draining() {
            return Err(RequestError::new(ErrorCode::Unavailable, "the server is shutting down"));
        }
        Ok(self.context.db.ping().await?)
    }

    /// Lets the work that is under way go on for up to `grace`, and leaves the rest to the next lease holder. Then it ends
    /// all waits and event streams.
    pub async fn drain(&self, grace: Duration) {
        self.shutdown.drain_work(grace).await;
        self.context.idle_processes.end_all().await;
        self.context.scheduler.release_leases().await;
        let agents = self.context.agents.all_configured();
        agents.iter().filter_map(|agent| agent.shell()).for_each(|shell| shell.end_warm_sandboxes());
        self.shutdown.finish();
    }

    pub fn is_draining(&self) -> bool {
        self.shutdown.is_draining()
    }

    /// Waits until a drain has begun.
    pub async fn draining(&self) {
        self.shutdown.draining().cancelled().await;
    }

    /// Waits until a drain is over.
    pub async fn drained(&self) {
        self.shutdown.finished().cancelled().await;
    }
}
