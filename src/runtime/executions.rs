//! Reading, resuming and cancelling executions.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use utoipa::ToSchema;

use super::{Paging, Runtime, Watch, users};
use crate::core::journal::{Entry, Fact, Pending};
use crate::core::protocol::{
    Decision, Error, ErrorCode, Execution, ExecutionId, ExecutionStatus, Interrupt, InterruptKind, Metadata, Owner,
    Page, Position, ThreadId, Timestamp,
};
use crate::db::{ExecutionFilter, ExecutionRow, ThreadKey};
use crate::worker::Subscription;

/// A start or a resume that has been committed.
pub struct Acknowledged {
    pub execution: ExecutionId,
    /// Its events from then on, until the next pause or the end.
    pub watch: Watch,
}

#[derive(Clone, Debug, Default)]
pub struct ExecutionQuery {
    pub status: Option<ExecutionStatus>,
    pub thread_id: Option<ThreadId>,
}

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ResumeRequest {
    /// One for each pending interrupt, by its id.
    decisions: BTreeMap<String, Decision>,
}

/// What is committed with a resume's decisions, or not at all.
#[derive(Default)]
pub(super) struct Riders {
    /// From a client that holds the conversation, which may leave calls of its own tools for a later pause.
    pub from_client: Option<Vec<Fact>>,
    pub webhook: Option<String>,
}

pub(super) fn missing(id: ExecutionId) -> Error {
    Error::not_found(format!("there is no execution {id}"))
}

impl Runtime {
    pub(super) async fn execution_row(&self, owner: &Owner, id: ExecutionId) -> Result<ExecutionRow, Error> {
        self.node.db.read().await?.conn().execution(owner, id).await?.ok_or_else(|| missing(id))
    }

    /// Waits up to `wait` for it to be neither queued nor running.
    pub async fn execution(
        &self,
        owner: &Owner,
        id: ExecutionId,
        wait: Duration,
        state: bool,
    ) -> Result<Execution, Error> {
        let mut row = self.execution_row(owner, id).await?;
        if !wait.is_zero() && row.execution.status.is_moving() {
            let feed = self.node.feed(row.thread);
            let mut deadline = std::pin::pin!(tokio::time::sleep(wait));
            let mut settlements = feed.settlements();
            let mut last = false;
            loop {
                row = self.execution_row(owner, id).await?;
                if last || !row.execution.status.is_moving() {
                    break;
                }
                last = tokio::select! {
                    _ = settlements.changed() => false,
                    () = &mut deadline => true,
                    () = self.node.left.cancelled() => true,
                };
            }
        }
        if state {
            row.execution.state = Some(self.state(owner, &row).await?);
        }
        Ok(row.execution)
    }

    /// Newest first.
    pub async fn executions(
        &self,
        owner: &Owner,
        query: ExecutionQuery,
        paging: &Paging,
    ) -> Result<Page<Execution>, Error> {
        let before = paging.number()?.unwrap_or(i64::MAX);
        let limit = paging.limit()?;
        let mut reader = self.node.db.read().await?;
        let mut filter = ExecutionFilter { status: query.status, thread: None };
        if let Some(id) = &query.thread_id {
            match reader.conn().thread(owner, id).await? {
                Some(thread) => filter.thread = Some(thread.key),
                None => return Ok(Page { items: Vec::new(), next: None }),
            }
        }
        let rows = reader.conn().executions(owner, filter, before, limit + 1).await?;
        paging.page(rows.into_iter().map(|row| (row.key, row.execution)))
    }

    /// Applies all the decisions or none. Of those who race to answer an interrupt, one wins.
    pub async fn resume(&self, owner: Owner, id: ExecutionId, request: ResumeRequest) -> Result<Acknowledged, Error> {
        self.decide(owner, id, request.decisions, Riders::default()).await
    }

    pub(super) async fn decide(
        &self,
        owner: Owner,
        id: ExecutionId,
        given: BTreeMap<String, Decision>,
        Riders { from_client, webhook }: Riders,
    ) -> Result<Acknowledged, Error> {
        self.detached(|this| async move {
            // This may wait for an MCP server, so it comes before the lock. The interrupts' ids tie it to this pause.
            let seen = this.execution_row(&owner, id).await?;
            let unchanged = this.check_topology(&owner, &seen).await;
            let mut transaction = this.node.db.begin().await?;
            let row = transaction.conn().lock_execution(&owner, id).await?.ok_or_else(|| missing(id))?;
            let Execution { status, agent, interrupts, .. } = &row.execution;
            if *status != ExecutionStatus::Interrupted {
                let status = if row.cancelling { "cancelled" } else { status.as_str() };
                // The winner may be in this commit's group, and the loser will want to read what it did.
                transaction.commit().await?;
                return Err(Error::new(
                    ErrorCode::NotInterrupted,
                    format!("execution {id} is {status}, so nothing is pending"),
                ));
            }
            // A late answer may come before any node has noticed the deadline.
            if let Some(expiry) = Fact::expiry(&row.pending, Timestamp::now()) {
                this.become_runner(&mut transaction.conn(), (row.thread, &row.execution.thread_id), agent).await?;
                this.submit(transaction, (row.thread, row.head), vec![Entry::main(id, expiry)], Some(agent)).await?;
                let detail = format!("an interrupt of execution {id} has expired, so no decision was applied");
                return Err(Error::new(ErrorCode::NotInterrupted, detail));
            }
            let may_wait = |it: &Interrupt| from_client.is_some() && it.kind == InterruptKind::ClientTool;
            let due: Vec<_> =
                interrupts.iter().filter(|it| !may_wait(it) || given.contains_key(&it.id)).cloned().collect();
            let decisions = match_decisions(&due, given)?;
            this.become_runner(&mut transaction.conn(), (row.thread, &row.execution.thread_id), agent).await?;
            unchanged?;
            this.name_webhook(&mut transaction.conn(), &row.execution, webhook).await?;
            let mut decided =
                vec![Entry::main(id, Fact::Decided { decisions, by: owner.name().map(Into::into), expired: false })];
            decided.extend(from_client.into_iter().flatten().map(|fact| Entry::main(id, fact)));
            let subscription = this.submit(transaction, (row.thread, row.head), decided, Some(agent)).await?;
            Ok(this.acknowledge(id, row.thread, subscription, row.head.plus(1), row.head.plus(1)))
        })
        .await
    }

    /// Asks for it to stop, which it soon does. An execution that has ended stays as it is.
    pub async fn cancel(&self, owner: Owner, id: ExecutionId) -> Result<(), Error> {
        self.detached(|this| async move {
            let mut transaction = this.node.db.begin().await?;
            let row = transaction.conn().lock_execution(&owner, id).await?.ok_or_else(|| missing(id))?;
            if row.cancelling || row.execution.status.has_ended() {
                return Ok(transaction.commit().await?);
            }
            let cancel = vec![Entry::main(id, Fact::CancelRequested {})];
            this.submit(transaction, (row.thread, row.head), cancel, Some("")).await.map(drop)
        })
        .await
    }

    /// The events after a position, through pauses, to the end. `None` where it has ended with nothing left to send.
    pub async fn watch(&self, owner: &Owner, id: ExecutionId, after: Position) -> Result<Option<Watch>, Error> {
        let row = self.execution_row(owner, id).await?;
        if row.execution.status.has_ended() && after >= row.changed_at {
            return Ok(None);
        }
        let after = after.min(row.head).max(row.requested_at.previous());
        Ok(Some(Watch::new(self.node.clone(), id, row.thread, self.join(&row).await?, after, None)))
    }

    /// For a start that was acknowledged before: from the beginning, past the pauses that have been answered.
    pub(super) async fn acknowledge_again(&self, owner: &Owner, id: ExecutionId) -> Result<Acknowledged, Error> {
        let row = self.execution_row(owner, id).await?;
        Ok(self.acknowledge(id, row.thread, self.join(&row).await?, row.requested_at, row.changed_at))
    }

    /// For a pause that expires: from there to the next pause or the end.
    pub async fn follow_past(&self, owner: &Owner, id: ExecutionId, pause: Position) -> Result<Acknowledged, Error> {
        let row = self.execution_row(owner, id).await?;
        Ok(self.acknowledge(id, row.thread, self.join(&row).await?, pause.plus(1), pause.plus(1)))
    }

    pub(super) fn acknowledge(
        &self,
        execution: ExecutionId,
        thread: ThreadKey,
        subscription: Subscription,
        first: Position,
        pauses_from: Position,
    ) -> Acknowledged {
        let watch = Watch::new(self.node.clone(), execution, thread, subscription, first.previous(), Some(pauses_from));
        Acknowledged { execution, watch }
    }

    pub(super) async fn join(&self, row: &ExecutionRow) -> Result<Subscription, Error> {
        let feed = self.node.feed(row.thread);
        let is_first = !feed.is_watched();
        let subscription = feed.subscribe();
        if is_first {
            self.node.ask_for_texts(row.thread);
        }
        // Read after subscribing, so that no entry falls between the two.
        let heads = self.node.db.read().await?.conn().heads(&[row.thread]).await?;
        subscription.feed.advance(heads.first().map_or(row.head, |(_, head)| *head));
        Ok(subscription)
    }

    /// A person approved calls of certain tools on certain places. They must not run on others, nor on one that is no
    /// longer open to the owner.
    async fn check_topology(&self, owner: &Owner, row: &ExecutionRow) -> Result<(), Error> {
        let changed = |what: String| {
            let detail = format!("{what} since the execution paused; restore that, or cancel the execution");
            Err(Error::new(ErrorCode::IncompatibleTopology, detail))
        };
        let Some(agent) = self.node.agents.get(&row.execution.agent) else {
            return changed(format!("the agent `{}` has been removed", row.execution.agent));
        };
        for Pending { name, agent: names, definition, .. } in row.pending.iter().filter(|call| !call.client) {
            let Some(caller) = agent.find(names) else {
                return changed(format!("the subagent `{}` has been removed", names.join("/")));
            };
            match caller.toolbox.open().await.0.definition(name) {
                None => return changed(format!("the tool `{name}` has been removed, or its server has gone away,")),
                Some(now) if now != *definition => return changed(format!("the tool `{name}` has been changed")),
                Some(_) => {}
            }
        }
        let request = self.node.db.read().await?.conn().entry(row.thread, row.requested_at).await?;
        let context = &match request.map(|recorded| recorded.entry.fact) {
            Some(Fact::Requested(request)) => request.context.clone(),
            _ => Metadata::new(),
        };
        match agent.view.topology(context, row.paused_in.as_ref()) {
            Err(why) => changed(format!("the agent's mounts have changed ({why})")),
            Ok(now) => match row.paused_in.as_ref().and_then(|then| then.moved_in(&now)) {
                Some(mount) => changed(format!("{mount} has been moved or removed")),
                None => users::admit_mounts(owner, &agent.definition, &users::stamp(owner, context.clone())),
            },
        }
    }
}

/// From the ids of the interrupts to those of their calls.
fn match_decisions(
    pending: &[Interrupt],
    mut given: BTreeMap<String, Decision>,
) -> Result<BTreeMap<String, Decision>, Error> {
    if let Some(stray) = given.keys().find(|id| pending.iter().all(|interrupt| interrupt.id != **id)) {
        return Err(Error::undecided(format!("`{stray:.64}` is not the id of a pending interrupt")));
    }
    let decide = |Interrupt { id, name, tool_call_id, allowed_decisions, .. }: &Interrupt| {
        let decision =
            given.remove(id).ok_or_else(|| Error::undecided(format!("interrupt {id} ({name}) has no decision")))?;
        if !allowed_decisions.contains(&decision.kind()) {
            let allowed = allowed_decisions.iter().map(|kind| kind.as_str()).collect::<Vec<_>>().join(", ");
            return Err(Error::undecided(format!(
                "interrupt {id} ({name}) allows {allowed}, not {}",
                decision.kind().as_str()
            )));
        }
        Ok((tool_call_id.clone(), decision))
    };
    pending.iter().map(decide).collect()
}
