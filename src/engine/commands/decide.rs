//! Resumes an execution for a caller who may be its owner or one of its reviewers.
//!
//! A reviewer never gets the execution's events or its contents, because [`AcceptedReview`] does not hand them out.

use std::collections::BTreeMap;
use std::time::Duration;

use super::resume::Resume;
use super::{AcceptedExecution, Command, CommandContext};
use crate::core::protocol::{Decision, Event, EventBody, Execution, ExecutionId, Metadata, Owner, RequestError, Usage};
use crate::engine::queries::{ExecutionQueries, no_such_execution};

/// Applies a user's decisions to any user's execution, if they are that user's to make. To anyone who is neither its
/// owner nor a reviewer of one of its pauses, the execution does not exist.
pub struct Decide {
    pub user: Owner,
    pub execution: ExecutionId,
    /// One decision for each pending interrupt that the user may decide, by the interrupt's id.
    pub decisions: BTreeMap<String, Decision>,
}

/// Decisions that have been committed.
pub enum AcceptedDecisions {
    OfOwner(AcceptedExecution),
    OfReviewer(AcceptedReview),
}

/// What a reviewer may learn after deciding.
pub struct AcceptedReview {
    reviewer: Owner,
    owner: Owner,
    accepted: AcceptedExecution,
}

impl Command for Decide {
    type Output = AcceptedDecisions;

    async fn execute(self, context: &CommandContext) -> Result<AcceptedDecisions, RequestError> {
        let Self { user, execution: id, decisions } = self;
        let owner = context.db.read().await?.conn().execution_owner(id).await?.ok_or_else(|| no_such_execution(id))?;
        if owner.as_str() == user.as_str() {
            return Resume::new(user, id, decisions).execute(context).await.map(AcceptedDecisions::OfOwner);
        }
        if user.groups().is_empty() {
            return Err(no_such_execution(id));
        }
        let row = context.queries.executions.row(&owner, id).await?;
        // Earlier pauses count, so that a reviewer who comes too late is told so.
        let pauses = context.db.read().await?.conn().reviewed_pauses(&row).await?;
        if !pauses.iter().flatten().any(|call| call.is_for(&user, owner.as_str())) {
            return Err(no_such_execution(id));
        }
        let accepted = Resume::new(owner.clone(), id, decisions).execute_for(&user, context).await?;
        Ok(AcceptedDecisions::OfReviewer(AcceptedReview { reviewer: user, owner, accepted }))
    }
}

impl AcceptedReview {
    /// Waits up to `wait` for the execution to pause or end. Returns it with its status, and with the interrupts that are
    /// now for the reviewer, but with no content.
    pub async fn execution(self, executions: &ExecutionQueries, wait: Duration) -> Result<Execution, RequestError> {
        let Self { reviewer, owner, accepted: AcceptedExecution { execution: id, watch } } = self;
        drop(watch);
        let whole = executions.get(&owner, id, wait).await?;
        Ok(Execution {
            id,
            thread_id: whole.thread_id,
            agent: whole.agent,
            agent_version: whole.agent_version,
            status: whole.status,
            output: None,
            structured_output: None,
            interrupts: whole
                .interrupts
                .into_iter()
                .filter(|interrupt| reviewer.is_in_any(&interrupt.reviewers))
                .collect(),
            error: None,
            usage: Usage::default(),
            checkpoint_id: None,
            metadata: Metadata::new(),
            created_at: whole.created_at,
            updated_at: whole.updated_at,
            state: None,
            user: None,
            cancelled_by_admin: whole.cancelled_by_admin,
        })
    }

    /// Returns the event of the reviewer's own decisions, unless the thread has been deleted since.
    pub async fn event(mut self) -> Result<Option<Event>, RequestError> {
        while let Some(events) = self.accepted.watch.next().await? {
            let resumed = events.into_iter().find(|event| matches!(event.body, EventBody::ExecutionResumed { .. }));
            if resumed.is_some() {
                return Ok(resumed);
            }
        }
        Ok(None)
    }
}
