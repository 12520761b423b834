//! Starting an execution.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::input::{self, Binary, Files, InputMessage, TextOr};
use super::known::Resent;
use super::limits::{self, Limits};
use super::runs::RunStart;
use super::{Acknowledged, Runtime, files, users};
use crate::core::journal::{Budget, Entry, Fact, Input, Place, Request};
use crate::core::protocol::{Error, ErrorCode, ExecutionId, ExecutionStatus, Metadata, Owner, ThreadId, new_id};
use crate::db::{Conn, ExecutionRow, Firing, NewExecution, ThreadRow, Transaction, Unfinished};
use crate::files::snapshot::Tree;
use crate::worker::{Agent, Quota, Stash, backend, blocking};

/// The most executions of one thread that may be unfinished at once.
const MAX_UNFINISHED: usize = 100;
const MAX_KEY_BYTES: usize = 255;

/// `input` is the user's text, or messages that end with one of the user's or with a tool's result.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct StartRequest {
    // Given a description here, utoipa would also require it to be an object.
    #[schema(inline)]
    input: TextOr<Vec<InputMessage>>,
    /// It may be left out where the thread has one, or only one is served.
    agent: Option<String>,
    /// The thread is made on first use. Without an id, a new one is.
    thread_id: Option<ThreadId>,
    /// By agent path. They are written when the execution starts.
    #[schema(inline)]
    files: Option<BTreeMap<String, TextOr<Binary>>>,
    /// Values that the agent's store mounts are named by. Without it, that of the thread's last request holds. On a
    /// server with keys, `user_id` is always the authenticated user.
    #[schema(value_type = Option<Object>)]
    context: Option<Metadata>,
    #[schema(value_type = Option<Object>)]
    metadata: Option<Metadata>,
    on_busy: Option<OnBusy>,
    /// Whether an empty `input` means to go on from the conversation as it is.
    #[serde(skip)]
    may_go_on: bool,
    limits: Option<Limits>,
    /// The name or the URL of a destination that the operator configured, to be told when it pauses or ends.
    webhook: Option<String>,
}

/// What to do where the thread has an active execution.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum OnBusy {
    /// Answer 409.
    #[default]
    Reject,
    /// Run after those before.
    Enqueue,
    /// Cancel those before, and then run.
    Interrupt,
    /// Give the input to the active one, which reads it before its next model call.
    Steer,
}

/// A request that has passed every check that needs no database.
pub(super) struct Checked {
    agent: Option<String>,
    thread_id: ThreadId,
    input: Vec<Input>,
    files: Files,
    context: Option<Metadata>,
    metadata: Metadata,
    on_busy: OnBusy,
    budget: Budget,
    /// The caller's key, and a digest of the request.
    idempotency: Option<(String, blake3::Hash)>,
    run: Option<RunStart>,
    resent: Option<Resent>,
    webhook: Option<String>,
    /// That of a schedule, which is recorded with the execution or not at all.
    firing: Option<Firing>,
}

impl StartRequest {
    pub(super) fn check(self, key: Option<String>) -> Result<Checked, Error> {
        if key.as_ref().is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) {
            return Err(Error::invalid(format!("an Idempotency-Key is 1 to {MAX_KEY_BYTES} characters")));
        }
        let idempotency = key.map(|key| self.fingerprint().map(|digest| (key, digest))).transpose()?;
        let metadata = self.metadata.unwrap_or_default();
        input::check_size("metadata", &metadata)?;
        self.context.iter().try_for_each(|context| input::check_size("context", context))?;
        Ok(Checked {
            agent: self.agent,
            thread_id: self.thread_id.unwrap_or_else(ThreadId::random),
            input: match self.input {
                TextOr::Other(none) if none.is_empty() && self.may_go_on => Vec::new(),
                given => input::messages(given)?,
            },
            files: input::files(self.files.unwrap_or_default())?,
            context: self.context,
            metadata,
            on_busy: self.on_busy.unwrap_or_default(),
            budget: self.limits.unwrap_or_default().check()?,
            idempotency,
            run: None,
            resent: None,
            webhook: self.webhook,
            firing: None,
        })
    }

    /// The same for the same request, in whatever order its keys came, and whatever fields a later version adds.
    fn fingerprint(&self) -> Result<blake3::Hash, Error> {
        let mut json = serde_json::to_value(self).map_err(Error::internal)?;
        if let Some(fields) = json.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        json.sort_all_objects();
        Ok(blake3::hash(json.to_string().as_bytes()))
    }
}

impl Runtime {
    /// With a key that the owner has used for the same request, gives that execution and starts nothing.
    pub async fn start(&self, owner: Owner, request: StartRequest, key: Option<String>) -> Result<Acknowledged, Error> {
        let checked = blocking(move || request.check(key)).await?;
        self.enter(owner, checked).await
    }

    /// Gives `thread_busy` where another request has overtaken it.
    pub(super) async fn start_resent(
        &self,
        owner: Owner,
        request: StartRequest,
        resent: Resent,
    ) -> Result<Acknowledged, Error> {
        let checked = blocking(move || request.check(None)).await?;
        self.enter(owner, Checked { resent: Some(resent), ..checked }).await
    }

    /// Also tries the context and the webhook, so that nothing is cancelled for a request that will be refused.
    pub(super) async fn check_run(
        &self,
        owner: &Owner,
        request: StartRequest,
        thread: Option<&ThreadRow>,
    ) -> Result<Checked, Error> {
        let checked = blocking(move || StartRequest { may_go_on: true, ..request }.check(None)).await?;
        let context = checked.context.as_ref().or(thread.map(|row| &row.context)).cloned().unwrap_or_default();
        let agent = &self.choose_agent(checked.agent.as_deref())?.definition;
        users::admit_context(owner, agent, context)?;
        checked.webhook.as_deref().map(|given| self.destination(given, &agent.name)).transpose()?;
        Ok(checked)
    }

    pub(super) async fn admit_run(
        &self,
        owner: Owner,
        checked: Checked,
        run: RunStart,
        resent: Option<Resent>,
    ) -> Result<ExecutionId, Error> {
        Ok(self.enter(owner, Checked { run: Some(run), resent, ..checked }).await?.execution)
    }

    /// Starts nothing where the schedule has been fired, changed or deleted since it was seen.
    pub(super) async fn start_firing(
        &self,
        owner: Owner,
        request: StartRequest,
        firing: Firing,
        run: Option<RunStart>,
    ) -> Result<ExecutionId, Error> {
        let mut checked = Checked { firing: Some(firing), run, ..blocking(move || request.check(None)).await? };
        // The thread may have these messages from the last firing.
        checked.input.iter_mut().for_each(|message| message.id = new_id());
        Ok(self.enter(owner, checked).await?.execution)
    }

    async fn enter(&self, owner: Owner, checked: Checked) -> Result<Acknowledged, Error> {
        self.detached(|this| async move { this.admit(&owner, checked).await }).await
    }

    async fn admit(&self, owner: &Owner, checked: Checked) -> Result<Acknowledged, Error> {
        let Checked { agent, thread_id, input, mut files, context, metadata, on_busy, idempotency, mut run, .. } =
            checked;
        let Checked { budget, webhook, firing, resent, .. } = checked;
        // Files that come in meanwhile are met by the check as the execution starts.
        let tree = if files.contents.is_empty() { Tree::default() } else { self.own_files(owner, &thread_id).await? };
        let chunks = Stash::of(&self.node, std::mem::take(&mut files.chunks)).await?;
        let id = ExecutionId::random();
        let mut transaction = self.node.db.begin().await?;
        let mut conn = transaction.conn();
        if let Some((key, digest)) = idempotency
            && let Some((earlier, same)) = conn.take_idempotency_key(owner, &key, digest.as_bytes(), id).await?
        {
            // What was read may belong to this commit's group, so it is not to be told before the commit.
            transaction.commit().await?;
            if !same {
                let detail =
                    format!("this Idempotency-Key started execution {earlier} with another body; use a new key");
                return Err(Error::new(ErrorCode::IdempotencyKeyReused, detail));
            }
            return self.acknowledge_again(owner, earlier).await;
        }

        let likely_agent = self.choose_agent(agent.as_deref()).ok().map(|it| it.definition.name.as_str());
        let (mut thread, is_new) = lock_or_create(&mut conn, (owner, &thread_id), likely_agent).await?;
        let (input, client) = match resent {
            None => (input, None),
            Some(mut resent) => match resent.confirm(&mut conn, &thread, input).await? {
                Some(input) => (input, resent.client),
                None => {
                    // So that the next reading sees what overtook it.
                    transaction.commit().await?;
                    let detail = format!("thread {thread_id} is busy: another request has brought this input");
                    return Err(Error::new(ErrorCode::ThreadBusy, detail));
                }
            },
        };
        let names_agent = agent.is_some();
        let agent = self.choose_agent(agent.as_deref().or(thread.thread.agent.as_deref()))?;
        let name = agent.definition.name.as_str();
        let given = context.unwrap_or_else(|| thread.context.clone());
        let mut before = if is_new { Vec::new() } else { conn.unfinished(thread.key).await? };
        // A schedule's input is no sign that the person has gone on without the client's results.
        let closes_calls = firing.is_none() && awaits_client(&mut conn, owner, &before).await?;
        let on_busy = if closes_calls { OnBusy::Interrupt } else { on_busy };
        if let Some(active) = before.iter().find(|it| on_busy == OnBusy::Steer && !it.cancelling) {
            let brings_only_input = files.contents.is_empty()
                && metadata.is_empty()
                && budget.is_unlimited()
                && webhook.is_none()
                && is_within(&users::stamp(owner, given), &users::stamp(owner, thread.context.clone()));
            let row = conn.execution(owner, active.id).await?;
            let row = row.ok_or_else(|| Error::internal("an unfinished execution has no row"))?;
            if !brings_only_input || (names_agent && name != row.execution.agent) {
                return Err(cannot_steer(&thread_id));
            }
            record_firing(&mut conn, firing, active.id).await?;
            conn.move_idempotency_key(id, active.id).await?;
            return self.steer(transaction, &thread, &row, input).await;
        }
        let context = users::admit_context(owner, &agent.definition, given)?;
        limits::admit(budget, &agent.definition)?;
        let mut request = fit(agent, input, &files, context, (self.node.storage.options.quota, &tree))?;
        request.budget = budget;
        if thread.thread.agent.as_deref() != Some(name) || thread.context != request.context {
            (thread.thread.agent, thread.context) = (Some(name.to_owned()), request.context.clone());
            conn.update_thread(&thread).await?;
        }

        let mut entries = Vec::new();
        if let Some(run) = &mut run {
            entries = run.prepare(&mut conn, (owner, &mut thread), &mut before).await?;
            request.drops_pauses = run.drops_later_pauses;
            request.budget.max_replies = run.note.max_replies;
        }
        entries.extend(make_way(&before, on_busy, &thread_id)?);
        // A new thread is any server's.
        if !is_new || self.choices.is_some() {
            self.become_runner(&mut conn, (thread.key, &thread_id), name).await?;
        }
        let due = if before.is_empty() { Some(name) } else { (!entries.is_empty()).then_some("") };
        chunks.commit(&mut conn, thread.key).await?;
        entries.push(Entry::main(id, Fact::Requested(Arc::new(request))));
        let requested_at = thread.head.plus(entries.len());
        entries.extend(client.map(|client| Entry::main(id, Fact::ClientDeclared(client))));
        let new = NewExecution { id, owner, thread: thread.key, agent: name, metadata: &metadata, requested_at };
        conn.create_execution(new).await?;
        if let Some(run) = &run {
            conn.create_run((thread.key, requested_at), (id.0, id), &run.note).await?;
        }
        if let Some(given) = webhook {
            conn.name_webhook(id, self.destination(&given, name)?).await?;
        }
        record_firing(&mut conn, firing, id).await?;
        let subscription = self.submit(transaction, (thread.key, thread.head), entries, due).await?;
        Ok(self.acknowledge(id, thread.key, subscription, requested_at, requested_at))
    }

    async fn steer(
        &self,
        transaction: Transaction,
        thread: &ThreadRow,
        active: &ExecutionRow,
        input: Vec<Input>,
    ) -> Result<Acknowledged, Error> {
        let id = active.execution.id;
        let is_paused = active.execution.status == ExecutionStatus::Interrupted;
        let steered = vec![Entry::main(id, Fact::Steered { input })];
        let subscription = self.submit(transaction, (thread.key, thread.head), steered, None).await?;
        // One that is paused goes no further, so its pause is what a stream ends with.
        let first = if is_paused { active.changed_at } else { thread.head.plus(1) };
        Ok(self.acknowledge(id, thread.key, subscription, first, first))
    }

    pub(super) fn choose_agent(&self, name: Option<&str>) -> Result<&Arc<Agent>, Error> {
        let mut agents = self.node.agents.values();
        match (name, agents.next(), agents.next()) {
            (Some(name), ..) => self.served(name),
            (None, Some(only), None) => Ok(only),
            (None, ..) => Err(Error::invalid(format!("agent is needed, since this server has {}", self.agent_names()))),
        }
    }
}

fn cannot_steer(thread: &ThreadId) -> Error {
    let detail = format!(
        "thread {thread} is busy, and a request that steers brings only input, and no files, metadata, limits, webhook, \
         or other agent or context"
    );
    Error::new(ErrorCode::ThreadBusy, detail)
}

/// The thread's context has its defaults filled in, so it may hold more.
fn is_within(given: &Metadata, context: &Metadata) -> bool {
    given.iter().all(|(name, value)| context.get(name) == Some(value))
}

/// The request as it is stored, if the agent can take it and the thread has room.
fn fit(
    agent: &Agent,
    input: Vec<Input>,
    files: &Files,
    context: Metadata,
    (quota, tree): (Quota, &Tree),
) -> Result<Request, Error> {
    let topology = agent.view.topology(&context, None).map_err(Error::invalid)?;
    let mut counted = Vec::new();
    for (path, content) in &files.contents {
        let checked = match agent.view.destination(path, &topology) {
            Some(Place::Store(_)) => files::check_store_size(content.size),
            Some(Place::Backend) => backend::check_size(content.size),
            Some(Place::Thread) => {
                counted.extend(Quota::counted(path, &topology).map(|stored| (stored, content.size)));
                Ok(())
            }
            Some(_) => Ok(()),
            None => Err("it is not a file within /workspace, /tmp or another mount that can be written".into()),
        };
        checked.map_err(|why| Error::invalid(format!("files: {path}: {why}")))?;
    }
    quota.admit(tree, &counted)?;
    let files = files.contents.iter().map(|(path, content)| (path.to_string(), content.clone())).collect();
    Ok(Request { agent: agent.definition.name.clone(), input, files, context, ..Request::default() })
}

async fn record_firing(conn: &mut Conn<'_>, firing: Option<Firing>, execution: ExecutionId) -> Result<(), Error> {
    match firing {
        Some(firing) if !conn.record_firing(firing, Ok(execution)).await? => {
            Err(Error::new(ErrorCode::PreconditionFailed, "the schedule has moved on"))
        }
        _ => Ok(()),
    }
}

/// Whether all that keeps the thread busy is calls of a client's tools. Their results may never come, so new input
/// closes them.
async fn awaits_client(conn: &mut Conn<'_>, owner: &Owner, before: &[Unfinished]) -> Result<bool, Error> {
    let [only] = before else { return Ok(false) };
    let pending = conn.execution(owner, only.id).await?.map(|row| row.pending).unwrap_or_default();
    Ok(!pending.is_empty() && pending.iter().all(|call| call.client))
}

/// Also gives whether it is new.
async fn lock_or_create(
    conn: &mut Conn<'_>,
    (owner, id): (&Owner, &ThreadId),
    agent: Option<&str>,
) -> Result<(ThreadRow, bool), Error> {
    loop {
        if let Some(thread) = conn.lock_thread(owner, id).await? {
            return Ok((thread, false));
        }
        if let Some(thread) = conn.create_thread(owner, id, agent, &Metadata::new()).await? {
            return Ok((thread, true));
        }
    }
}

/// The entries that let a new execution follow those `before` it.
fn make_way(before: &[Unfinished], on_busy: OnBusy, thread: &ThreadId) -> Result<Vec<Entry>, Error> {
    // One that is being cancelled will be gone by itself.
    let mut staying = before.iter().filter(|unfinished| !unfinished.cancelling).peekable();
    match (on_busy, staying.peek()) {
        (OnBusy::Interrupt, _) => Ok(staying.map(|it| Entry::main(it.id, Fact::CancelRequested {})).collect()),
        (OnBusy::Enqueue, _) | (_, None) if before.len() < MAX_UNFINISHED => Ok(Vec::new()),
        (OnBusy::Enqueue, _) | (_, None) => {
            let detail = format!("thread {thread} has {MAX_UNFINISHED} unfinished executions; wait for some to end");
            Err(Error::new(ErrorCode::QueueFull, detail))
        }
        (_, Some(active)) => {
            let detail = format!(
                "thread {thread} is busy with execution {}; resume or cancel it, or set on_busy to enqueue, interrupt or steer",
                active.id
            );
            Err(Error::new(ErrorCode::ThreadBusy, detail))
        }
    }
}
