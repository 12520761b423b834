//! Going on from a failed execution, with no new message.

use std::sync::Arc;

use super::{Acknowledged, Runtime, executions, users};
use crate::core::journal::{Client, Entry, Fact, Lineage, Request};
use crate::core::protocol::{Error, ErrorCode, ExecutionId, ExecutionStatus, Owner};
use crate::db::{Conn, ExecutionFilter, ExecutionRow, NewExecution};

/// An execution has few of the entries that a retry reads: one for each steer, and each time its client declared tools.
const MAX_ENTRIES: i64 = 100_000;

impl Runtime {
    /// Starts a new execution with the failed one's agent, context, metadata, limits, webhook and client tools. Of
    /// those who race to retry, one wins, since the failed execution is then no longer its thread's last.
    pub async fn retry(&self, owner: Owner, failed_id: ExecutionId) -> Result<Acknowledged, Error> {
        self.detached(|this| async move {
            let mut transaction = this.node.db.begin().await?;
            let mut conn = transaction.conn();
            let failed = conn.lock_execution(&owner, failed_id).await?.ok_or_else(|| executions::missing(failed_id))?;
            if let Some(why) = obstacle(&mut conn, &owner, &failed).await? {
                // The winner of a race may be in this commit's group, and the loser will want to read what it did.
                transaction.commit().await?;
                return Err(Error::new(ErrorCode::NotRetryable, format!("execution {failed_id} {why}")));
            }
            let agent = &this.served(&failed.execution.agent)?.definition;
            let (mut request, client) = what_was_asked(&mut conn, &failed).await?;
            request.context = users::admit_context(&owner, agent, request.context)?;
            this.become_runner(&mut conn, (failed.thread, &failed.execution.thread_id), &agent.name).await?;

            let id = ExecutionId::random();
            let requested_at = failed.head.plus(1);
            let metadata = &failed.execution.metadata;
            let new =
                NewExecution { id, owner: &owner, thread: failed.thread, agent: &agent.name, metadata, requested_at };
            conn.create_execution(new).await?;
            if let Some(webhook) = conn.subject(failed_id).await?.and_then(|subject| subject.webhook) {
                conn.name_webhook(id, &webhook).await?;
            }
            let facts = [Fact::Requested(Arc::new(request))].into_iter().chain(client.map(Fact::ClientDeclared));
            let entries = facts.map(|fact| Entry::main(id, fact)).collect();
            let subscription =
                this.submit(transaction, (failed.thread, failed.head), entries, Some(&agent.name)).await?;
            Ok(this.acknowledge(id, failed.thread, subscription, requested_at, requested_at))
        })
        .await
    }
}

/// Why the execution cannot be retried, as the rest of a sentence.
async fn obstacle(conn: &mut Conn<'_>, owner: &Owner, row: &ExecutionRow) -> Result<Option<String>, Error> {
    if row.execution.status != ExecutionStatus::Failed {
        return Ok(Some(format!("is {}, and only a failed one can be retried", row.execution.status.as_str())));
    }
    let filter = ExecutionFilter { thread: Some(row.thread), ..ExecutionFilter::default() };
    let last = conn.executions(owner, filter, i64::MAX, 1).await?.pop();
    if let Some(later) = last.filter(|last| last.key != row.key) {
        return Ok(Some(format!("is not its thread's last, since {} followed it", later.execution.id)));
    }
    let rewinds = conn.rewinds(row.thread).await?;
    let is_undone = !Lineage::of(row.head, &rewinds).contains(row.changed_at);
    Ok(is_undone.then(|| "was undone by a rewind; send a message instead".into()))
}

/// The request to make again. It has input and files only where the failed execution never took them in.
async fn what_was_asked(conn: &mut Conn<'_>, failed: &ExecutionRow) -> Result<(Request, Option<Arc<Client>>), Error> {
    let kinds = ["requested", "started", "input_taken", "client_declared"];
    let range = (failed.requested_at.previous(), failed.changed_at);
    let entries = conn.entries_of(failed.thread, &kinds, range, MAX_ENTRIES).await?;
    let mut request = Request::default();
    let mut client = None;
    for recorded in entries.into_iter().filter(|recorded| recorded.entry.execution == Some(failed.execution.id)) {
        match recorded.entry.fact {
            Fact::Requested(asked) => request = Arc::unwrap_or_clone(asked),
            Fact::ClientDeclared(declared) => client = Some(declared),
            Fact::Started { .. } => {
                request.input.clear();
                request.files.clear();
            }
            Fact::InputTaken { steered } if steered == failed.requested_at => request.input.clear(),
            _ => {}
        }
    }
    Ok((request, client))
}
