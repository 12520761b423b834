//! The transaction that starts an execution.

use std::sync::Arc;

use super::busy::ExecutionsAhead;
use super::join::{repeated_execution, unnamed_thread_to_join};
use super::validated::{IdempotencyCheck, ValidatedRequest};
use crate::config::Quota;
use crate::core::journal::{JournalEntry, JournalFact};
use crate::core::protocol::{
    ErrorCode, ExecutionId, Metadata, OnBusy, Owner, RequestError, StartRequest, check_metadata_size, check_storable,
};
use crate::db::{
    DbConnection, DbError, EarlierIdempotentStart, NewExecution, NewRunRow, ScheduleFiring, ThreadRow, Transaction,
};
use crate::engine::ServedAgent;
use crate::engine::authorization::{refuse_claims, with_user_id};
use crate::engine::commands::context::{NewJournalEntries, refuse};
use crate::engine::commands::rewind::PreparedRewind;
use crate::engine::commands::runner::become_runner;
use crate::engine::commands::steer::{authorize_steering, steer};
use crate::engine::commands::{AcceptedExecution, Command, CommandContext, EarlierPausePolicy, StartOptions};
use crate::engine::events::WatchRange;
use crate::engine::queries::ThreadPosition;
use crate::engine::user_quota::{StorageReservation, json_bytes};
use crate::files::{PendingChunks, TreeUsage};
use crate::task::run_blocking;

/// Starts an execution, and makes its thread if that does not exist. With `on_busy: steer`, an execution that is under way
/// gets the input instead.
pub struct Start {
    pub owner: Owner,
    pub request: StartRequest,
    pub options: StartOptions,
}

impl Start {
    pub fn new(owner: Owner, request: StartRequest) -> Self {
        Self { owner, request, options: StartOptions::default() }
    }
}

impl Command for Start {
    type Output = AcceptedExecution;

    async fn execute(self, context: &CommandContext) -> Result<AcceptedExecution, RequestError> {
        PreparedStart::of(self, context).await?.commit(context).await
    }
}

/// A start with all the slow work done, so that the thread's lock is held only briefly.
struct PreparedStart {
    id: ExecutionId,
    owner: Owner,
    request: ValidatedRequest,
    options: StartOptions,
    rewind: Option<PreparedRewind>,
    /// The size of the thread's files, for its quota. Files that come in meanwhile are checked as the execution starts.
    usage: TreeUsage,
    chunks: PendingChunks,
    /// A refusal counts only once it is known that the request repeats no earlier start.
    storage: Result<StorageReservation, RequestError>,
    /// A stored agent needs the database and may have to be built, so it is never looked up under the thread's lock.
    stored_agent: Option<StoredAgentLookup>,
}

struct StoredAgentLookup {
    name: String,
    /// An error counts only once it is known that the request repeats no earlier start.
    found: Result<Arc<ServedAgent>, RequestError>,
}

impl StoredAgentLookup {
    async fn of(context: &CommandContext, owner: &Owner, name: &str, version: Option<i64>) -> Self {
        Self { name: name.to_owned(), found: context.agents.for_user(owner).choose(Some(name), version).await }
    }
}

struct LockedThread {
    row: ThreadRow,
    is_new: bool,
}

impl PreparedStart {
    async fn of(start: Start, context: &CommandContext) -> Result<Self, RequestError> {
        let Start { owner, request, mut options } = start;
        // A schedule has a size limit of its own, and what it has stored must go on firing.
        if options.firing.is_none() {
            check_metadata_size("metadata", &options.labels)?;
            check_storable("metadata", &options.thread_metadata)?;
        }
        let key = options.idempotency_key.take();
        let allow_empty_input = options.allow_empty_input;
        let mut request = run_blocking(move || ValidatedRequest::of(request, key, allow_empty_input)).await?;
        if request.on_busy == OnBusy::Join
            && request.thread_id.is_unnamed()
            && let Some(earlier) = unnamed_thread_to_join(context, &owner, &request).await?
        {
            request.thread_id = earlier;
        }
        let threads = &context.queries.threads;
        let rewind = match options.rewind_to {
            Some(target) => Some(PreparedRewind::to(context, &owner, &request.thread_id, target).await?),
            None => None,
        };
        let mut usage = TreeUsage::default();
        if !request.files.contents.is_empty()
            && let Some(row) = threads.find_row(&owner, &request.thread_id).await?
            && let Some(agent) = context
                .agents
                .for_user(&owner)
                .of_thread(request.agent.as_deref().or(row.thread.agent.as_deref()))
                .await?
        {
            let topology = agent.file_view.known_topology(&row.context);
            let paths = request.files.contents.keys().filter_map(|path| Quota::counted_path(path, &topology));
            let paths = Vec::from_iter(paths);
            let measure = move |tree| TreeUsage::of(&tree, paths.iter().map(AsRef::as_ref));
            usage = context.files.with_tree(row.key, row.head, measure).await?;
        }
        let chunks = PendingChunks::of(&context.contents, std::mem::take(&mut request.files.chunks)).await?;
        let bytes = chunks.stored_bytes() + json_bytes(&request.input);
        let storage = context.user_quota.admit(owner.as_str(), bytes).await;
        let stored_agent = match request.agent.as_deref().filter(|name| context.agents.configured(name).is_none()) {
            Some(name) => Some(StoredAgentLookup::of(context, &owner, name, request.agent_version).await),
            None => None,
        };
        Ok(Self { id: ExecutionId::random(), owner, request, options, rewind, usage, chunks, storage, stored_agent })
    }

    async fn commit(mut self, context: &CommandContext) -> Result<AcceptedExecution, RequestError> {
        let mut transaction = context.db.begin().await?;
        let mut conn = transaction.conn();
        if let Some(IdempotencyCheck { key, request_digest }) = &self.request.idempotency
            && let Some(earlier) =
                conn.take_idempotency_key(&self.owner, key, request_digest.as_bytes(), self.id).await?
        {
            // The earlier start may be in this commit's group, so the caller must not hear of it before the commit.
            transaction.commit().await?;
            return repeat_earlier_start(context, &self.owner, earlier).await;
        }

        let thread = self.lock_or_create_thread(context, &mut conn).await?;
        if !self.meets_expectations(&mut conn, &thread.row).await? {
            let detail = format!("thread {} is busy: another request has brought this input", self.request.thread_id);
            return refuse(transaction, RequestError::new(ErrorCode::ThreadBusy, detail)).await;
        }
        let agent_name = self.request.agent.as_deref().or(thread.row.thread.agent.as_deref());
        let Some(agent) = self.known_agent(context, agent_name) else {
            // Only the thread names the stored agent. Nothing has been committed, so the start begins again.
            drop(transaction);
            let name = agent_name.unwrap_or_default();
            self.stored_agent =
                Some(StoredAgentLookup::of(context, &self.owner, name, self.request.agent_version).await);
            return Box::pin(self.commit(context)).await;
        };
        let agent = &agent?;
        if self.request.on_busy == OnBusy::Join
            && !thread.is_new
            && let Some(earlier) =
                repeated_execution(context, &mut conn, &self.owner, &thread.row, agent, &self.request).await?
        {
            record_firing(&mut conn, self.options.firing, earlier).await?;
            conn.move_idempotency_key(self.id, earlier).await?;
            transaction.commit().await?;
            return accept_again(context, &self.owner, earlier).await;
        }
        let ahead = if thread.is_new {
            ExecutionsAhead::default()
        } else {
            ExecutionsAhead::read(&mut conn, thread.row.key).await?
        };
        // The results of a client's tools may never come, so new input closes those calls. A schedule's input is no sign
        // that the person has gone on without them.
        if self.options.firing.is_none() && ahead.only_wait_for_client(&mut conn, &self.owner).await? {
            self.request.on_busy = OnBusy::Interrupt;
        }
        match ahead.active() {
            Some(active) if self.request.on_busy == OnBusy::Steer => {
                self.steer(context, transaction, &thread.row, agent, active).await
            }
            _ => self.request_execution(context, transaction, thread, agent, ahead).await,
        }
    }

    /// Returns `None` if the name may be that of a stored agent which has not been looked up.
    fn known_agent(
        &self,
        context: &CommandContext,
        name: Option<&str>,
    ) -> Option<Result<Arc<ServedAgent>, RequestError>> {
        match &self.stored_agent {
            Some(lookup) if Some(lookup.name.as_str()) == name => Some(lookup.found.clone()),
            _ => context.agents.for_user(&self.owner).choose_configured(name, self.request.agent_version),
        }
    }

    async fn lock_or_create_thread(
        &self,
        context: &CommandContext,
        conn: &mut DbConnection<'_>,
    ) -> Result<LockedThread, RequestError> {
        let id = &self.request.thread_id;
        // A new thread is made with the agent that it is likely to get, which saves an update.
        let likely = self.known_agent(context, self.request.agent.as_deref()).and_then(Result::ok);
        let agent = likely.as_ref().map(|agent| agent.definition.name.as_str());
        loop {
            if let Some(row) = conn.lock_thread(&self.owner, id).await? {
                return Ok(LockedThread { row, is_new: false });
            }
            if let Some(row) = conn.create_thread(&self.owner, id, agent, &Metadata::new()).await? {
                return Ok(LockedThread { row, is_new: true });
            }
        }
    }

    async fn meets_expectations(&mut self, conn: &mut DbConnection<'_>, thread: &ThreadRow) -> Result<bool, DbError> {
        if self.options.expect_head.is_some_and(|head| head != ThreadPosition::head_of(thread)) {
            return Ok(false);
        }
        let Some(known) = &mut self.options.expect_new_messages else { return Ok(true) };
        known.catch_up(conn, thread).await?;
        Ok(!self.request.input.iter().any(|message| known.has_message(&message.id)))
    }

    /// Hands the input to the active execution.
    async fn steer(
        self,
        context: &CommandContext,
        mut transaction: Transaction,
        thread: &ThreadRow,
        agent: &ServedAgent,
        active: ExecutionId,
    ) -> Result<AcceptedExecution, RequestError> {
        let Self { id, owner, request, options, storage, .. } = self;
        let _reservation = storage?;
        let mut conn = transaction.conn();
        let active = conn.execution(&owner, active).await?;
        let active = active.ok_or_else(|| RequestError::internal("an unfinished execution has no row"))?;
        request.context.iter().try_for_each(|given| refuse_claims(&owner, given))?;
        authorize_steering(context, &mut conn, &owner, agent, &active).await?;
        let brings_only_input = request.files.contents.is_empty()
            && request.metadata.is_empty()
            && request.budget.is_unlimited()
            && request.webhook.is_none()
            && request.agent.is_none_or(|agent| agent == active.execution.agent)
            && request.agent_version.is_none_or(|version| Some(version) == active.execution.agent_version)
            && request.context.is_none_or(|given| repeats_context(&owner, given, thread.context.clone()));
        if !brings_only_input {
            let detail = format!(
                "thread {} is busy, and a request that steers brings only input, and no files, metadata, limits, webhook, \
                 or other agent or context",
                request.thread_id
            );
            return Err(RequestError::new(ErrorCode::ThreadBusy, detail));
        }
        record_firing(&mut conn, options.firing, active.execution.id).await?;
        conn.move_idempotency_key(id, active.execution.id).await?;
        steer(context, transaction, &active, request.input).await
    }

    /// Appends the request for a new execution, after any rewind or cancels that make way for it.
    async fn request_execution(
        self,
        context: &CommandContext,
        mut transaction: Transaction,
        thread: LockedThread,
        agent: &ServedAgent,
        mut ahead: ExecutionsAhead,
    ) -> Result<AcceptedExecution, RequestError> {
        let Self { id, owner, request, options, rewind, usage, chunks, storage, .. } = self;
        let _reservation = storage?;
        let LockedThread { row: mut thread, is_new } = thread;
        let mut conn = transaction.conn();
        let agent_name = agent.definition.name.as_str();
        let given_context = request.context.clone().unwrap_or_else(|| thread.context.clone());
        let mut stored = request.for_agent(&owner, agent, given_context, context.contents.options().quota, &usage)?;
        context.secrets.check_needs(&mut conn, &owner, &agent.secret_needs).await?;
        let webhook = request.webhook.as_deref().map(|given| context.outbox.resolve(given, agent_name)).transpose()?;
        if let Some(budget) = context.monthly_budget {
            budget.admit(&mut conn, &owner, agent).await?;
        }
        stored.budget.max_replies = options.max_replies;
        update_thread(&mut conn, &mut thread, agent_name, &stored.context, options.thread_metadata).await?;

        let mut entries = Vec::new();
        if let Some(rewind) = &rewind {
            if !rewind.starts_at_head_of(&thread) || !ahead.is_empty() {
                let detail = format!(
                    "thread {} is busy: it changed while it was being taken back; try again",
                    request.thread_id
                );
                return Err(RequestError::new(ErrorCode::ThreadBusy, detail));
            }
            entries.push(rewind.record_files(&mut conn).await?);
        } else if let EarlierPausePolicy::CancelIfSeen { checkpoint } = options.pauses_ahead {
            stored.drops_pauses = ahead.cancel_seen_pause(&mut conn, &owner, thread.key, checkpoint).await?;
        }
        let (cancels, due) = ahead.make_way(request.on_busy, agent.configured_name(), &request.thread_id)?;
        entries.extend(cancels);
        // Any server may run a new thread, so only a terminal has to mark it.
        if !is_new || !context.scheduler.runner().is_server() {
            become_runner(context, &mut conn, thread.key, &request.thread_id, agent_name).await?;
        }
        entries.push(JournalEntry::for_main_agent(id, JournalFact::Requested(Arc::new(stored))));
        let requested_at = thread.head.plus(entries.len());
        chunks.commit(&mut conn, thread.key, requested_at).await?;
        entries
            .extend(options.client.map(|client| JournalEntry::for_main_agent(id, JournalFact::ClientDeclared(client))));

        let metadata = &request.metadata;
        let execution =
            NewExecution { id, owner: &owner, thread: thread.key, agent: agent_name, metadata, requested_at };
        conn.create_execution(execution).await?;
        if let Some(stored) = &agent.stored {
            conn.set_execution_version(id, stored).await?;
        }
        // The append makes the row of a run that has nothing of its own.
        if !options.labels.is_empty() || options.temporary_thread {
            let run = NewRunRow::first(thread.key, id, requested_at, &options.labels);
            conn.create_run(NewRunRow { temporary: options.temporary_thread, ..run }).await?;
        }
        if let Some(destination) = webhook {
            conn.set_execution_webhook(id, destination).await?;
        }
        record_firing(&mut conn, options.firing, id).await?;
        let entries = NewJournalEntries { thread: thread.key, head: thread.head, entries, due };
        Ok(context.commit(transaction, entries).await?.accept(id, requested_at))
    }
}

/// Answers a start whose idempotency key has been used before.
async fn repeat_earlier_start(
    context: &CommandContext,
    owner: &Owner,
    earlier: EarlierIdempotentStart,
) -> Result<AcceptedExecution, RequestError> {
    let EarlierIdempotentStart { execution, is_same_request } = earlier;
    if !is_same_request {
        let detail = format!("this Idempotency-Key started execution {execution} with another body; use a new key");
        return Err(RequestError::new(ErrorCode::IdempotencyKeyReused, detail));
    }
    accept_again(context, owner, execution).await
}

/// Answers a start with an earlier execution. The events begin with the earlier request, and go past the pauses that have
/// been answered since.
async fn accept_again(
    context: &CommandContext,
    owner: &Owner,
    execution: ExecutionId,
) -> Result<AcceptedExecution, RequestError> {
    let executions = &context.queries.executions;
    let row = executions.row(owner, execution).await?;
    context.unreported.remove(execution);
    let range = WatchRange { after: row.requested_at.previous(), pauses_from: Some(row.changed_at) };
    Ok(AcceptedExecution { execution, watch: executions.subscribe(&row, range).await? })
}

/// Whether the given context changes nothing. The thread's context has its defaults filled in, so it may hold more.
fn repeats_context(owner: &Owner, given: Metadata, of_thread: Metadata) -> bool {
    let of_thread = with_user_id(owner, of_thread);
    with_user_id(owner, given)
        .iter()
        .all(|(name, value)| owner.is_trusted_name(name) || of_thread.get(name) == Some(value))
}

/// Stores the agent and the context with the thread, for later requests that name neither, and adds to its metadata.
async fn update_thread(
    conn: &mut DbConnection<'_>,
    row: &mut ThreadRow,
    agent: &str,
    context: &Metadata,
    mut added_metadata: Metadata,
) -> Result<(), DbError> {
    let is_unchanged = row.thread.agent.as_deref() == Some(agent)
        && row.context == *context
        && added_metadata.iter().all(|(name, value)| row.thread.metadata.get(name) == Some(value));
    if is_unchanged {
        return Ok(());
    }
    row.thread.agent = Some(agent.to_owned());
    row.context = context.clone();
    row.thread.metadata.append(&mut added_metadata);
    conn.update_thread(row).await
}

async fn record_firing(
    conn: &mut DbConnection<'_>,
    firing: Option<ScheduleFiring>,
    execution: ExecutionId,
) -> Result<(), RequestError> {
    match firing {
        Some(firing) if !conn.record_firing(firing, Ok(execution)).await? => {
            Err(RequestError::new(ErrorCode::PreconditionFailed, "the schedule has moved on"))
        }
        _ => Ok(()),
    }
}
