//! Goes on from a failed execution, with no new message.

use std::sync::Arc;

use super::context::{NewJournalEntries, refuse};
use super::runner::become_runner;
use super::{AcceptedExecution, Command, CommandContext};
use crate::core::journal::{ExecutionRequest, JournalEntry, JournalFact, JournalFactKind, JournalRange};
use crate::core::machine::DueWork;
use crate::core::protocol::{
    ClientDeclaration, ErrorCode, ExecutionId, ExecutionStatus, JournalPosition, Owner, RequestError,
};
use crate::db::{DbConnection, DbError, ExecutionFilter, ExecutionRow, NewExecution};
use crate::engine::authorization::authorize_context;
use crate::engine::journal_reader::{JournalReader, read_lineage};
use crate::engine::queries::no_such_execution;

/// Starts a new execution with the failed one's agent and its version, context, metadata, limits, webhook and client tools.
///
/// If several callers race to retry, one wins, since the failed execution is then no longer its thread's last.
pub struct Retry {
    pub owner: Owner,
    pub failed: ExecutionId,
}

impl Command for Retry {
    type Output = AcceptedExecution;

    async fn execute(self, context: &CommandContext) -> Result<AcceptedExecution, RequestError> {
        let Self { owner, failed: failed_id } = self;
        // A stored agent may have to be built, so it is looked up before the lock.
        let seen = context.queries.executions.row(&owner, failed_id).await?.execution;
        context.agents.for_user(&owner).check_may_continue(&seen.agent, seen.agent_version).await?;
        context.user_quota.check(owner.as_str()).await?;
        let served = context.agents.of_execution(&seen.agent, seen.agent_version).await?;
        let mut transaction = context.db.begin().await?;
        let mut conn = transaction.conn();
        let failed = conn.lock_execution(&owner, failed_id).await?.ok_or_else(|| no_such_execution(failed_id))?;
        if let Some(why) = why_not_retryable(&mut conn, &owner, &failed).await? {
            let error = RequestError::new(ErrorCode::NotRetryable, format!("execution {failed_id} {why}"));
            return refuse(transaction, error).await;
        }
        let served = served?;
        let agent = &served.definition;
        let RepeatedRequest { mut request, client } = RepeatedRequest::read(&mut conn, &failed).await?;
        request.context = authorize_context(&owner, &served, request.context)?;
        request.relies_on_key = owner.has_attributes_of_key();
        request.tenant = owner.tenant();
        if let Some(budget) = context.monthly_budget {
            budget.admit(&mut conn, &owner, &served).await?;
        }
        become_runner(context, &mut conn, failed.thread, &failed.execution.thread_id, &agent.name).await?;

        let id = ExecutionId::random();
        let requested_at = failed.head.plus(1);
        let metadata = &failed.execution.metadata;
        let execution =
            NewExecution { id, owner: &owner, thread: failed.thread, agent: &agent.name, metadata, requested_at };
        conn.create_execution(execution).await?;
        if let Some(stored) = &served.stored {
            conn.set_execution_version(id, stored).await?;
        }
        if let Some(webhook) = conn.webhook_subject(failed_id).await?.and_then(|subject| subject.webhook) {
            conn.set_execution_webhook(id, &webhook).await?;
        }
        let facts =
            [JournalFact::Requested(Arc::new(request))].into_iter().chain(client.map(JournalFact::ClientDeclared));
        let entries = facts.map(|fact| JournalEntry::for_main_agent(id, fact)).collect();
        let entries = NewJournalEntries {
            thread: failed.thread,
            head: failed.head,
            entries,
            due: DueWork::ForAgent(failed.configured_agent.clone()),
        };
        Ok(context.commit(transaction, entries).await?.accept(id, requested_at))
    }
}

/// Returns the reason as the rest of a sentence that begins with the execution.
async fn why_not_retryable(
    conn: &mut DbConnection<'_>,
    owner: &Owner,
    row: &ExecutionRow,
) -> Result<Option<String>, RequestError> {
    if row.execution.status != ExecutionStatus::Failed {
        return Ok(Some(format!("is {}, and only a failed one can be retried", row.execution.status.as_str())));
    }
    let filter = ExecutionFilter { thread: Some(row.thread), ..ExecutionFilter::default() };
    let last = conn.executions(owner, filter, i64::MAX, 1).await?.pop();
    if let Some(later) = last.filter(|last| last.key != row.key) {
        return Ok(Some(format!("is not its thread's last, since {} followed it", later.execution.id)));
    }
    let is_undone = !read_lineage(conn, row.thread, row.head).await?.contains(row.changed_at);
    Ok(is_undone.then(|| "was undone by a rewind; send a message instead".into()))
}

/// The request to make again. It has input and files only if the failed execution never took them in.
#[derive(Default)]
struct RepeatedRequest {
    request: ExecutionRequest,
    client: Option<Arc<ClientDeclaration>>,
}

impl RepeatedRequest {
    async fn read(conn: &mut DbConnection<'_>, failed: &ExecutionRow) -> Result<Self, DbError> {
        let kinds = [
            JournalFactKind::Requested,
            JournalFactKind::Started,
            JournalFactKind::InputTaken,
            JournalFactKind::ClientDeclared,
        ];
        let range = JournalRange { after: failed.requested_at.previous(), until: failed.changed_at };
        let mut journal = JournalReader::new(failed.thread, kinds, [range]);
        let mut repeated = Self::default();
        while !journal.is_done() {
            for recorded in journal.next_page(conn).await? {
                if recorded.entry.execution == Some(failed.execution.id) {
                    repeated.note(recorded.entry.fact, failed.requested_at);
                }
            }
        }
        Ok(repeated)
    }

    fn note(&mut self, fact: JournalFact, requested_at: JournalPosition) {
        if let JournalFact::Requested(request) = fact {
            self.request = Arc::unwrap_or_clone(request);
        } else if let JournalFact::ClientDeclared(client) = fact {
            self.client = Some(client);
        } else if let JournalFact::Started { .. } = fact {
            self.request.input.clear();
            self.request.files.clear();
        } else if fact == (JournalFact::InputTaken { steered: requested_at }) {
            self.request.input.clear();
        }
    }
}
