//! Answers the interrupts of a paused execution.
//!
//! A pause may have interrupts for several people. Each of them answers their own, and the same commit pauses the execution
//! again with the rest. So it is `interrupted` throughout, and goes on with the last decision.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::absent_owner::check_absent_owner;
use super::chosen_changes::check_chosen_changes;
use super::context::{NewJournalEntries, refuse};
use super::decisions::{covered_interrupts, decisions_by_call, not_for_caller, refuse_decisions_for_others};
use super::input::stored_messages;
use super::runner::become_runner;
use super::{AcceptedExecution, Command, CommandContext};
use crate::core::journal::{JournalFact, PendingInterrupt};
use crate::core::machine::DueWork;
use crate::core::protocol::{
    ClientDeclaration, Decision, ErrorCode, Execution, ExecutionId, ExecutionStatus, InputMessage, Metadata, Owner,
    RequestError, TextOr, ThreadId, Timestamp, check_metadata_size, check_storable,
};
use crate::db::{ExecutionRow, NewRunRow};
use crate::engine::authorization::{authorize_added_mounts, authorize_continuation, with_user_id};
use crate::engine::queries::no_such_execution;
use crate::engine::user_quota::json_bytes;
use crate::mcp::McpUser;
use crate::task::run_blocking;

/// Applies all the decisions or none of them. If several callers race to answer an interrupt, one wins.
pub struct Resume {
    pub owner: Owner,
    pub execution: ExecutionId,
    /// One decision for each pending interrupt that is for the caller, by the interrupt's id. An interrupt that an
    /// `approve_always` among them covers needs none.
    pub decisions: BTreeMap<String, Decision>,
    pub options: ResumeOptions,
}

/// What is committed together with a resume's decisions.
#[derive(Default)]
pub struct ResumeOptions {
    /// Replaces the tools and text that a client added. Such a client may leave calls of its own tools for a later pause.
    pub client: Option<Arc<ClientDeclaration>>,
    /// Messages that the agent reads before its next model call.
    pub input: Vec<InputMessage>,
    /// The context cannot change during an execution, so the resume is refused if these values differ from the thread's.
    pub expect_context: Metadata,
    /// The name or the URL of a webhook's destination, in place of any that was named before.
    pub webhook: Option<String>,
    /// Stored with the run that the resume begins.
    pub labels: Metadata,
}

impl Resume {
    pub fn new(owner: Owner, execution: ExecutionId, decisions: BTreeMap<String, Decision>) -> Self {
        Self { owner, execution, decisions, options: ResumeOptions::default() }
    }

    /// Resumes with the decisions of `decider`, who is the owner or a reviewer.
    pub(super) async fn execute_for(
        self,
        decider: &Owner,
        context: &CommandContext,
    ) -> Result<AcceptedExecution, RequestError> {
        let Self { owner, execution: id, decisions, options } = self;
        let is_reviewer = decider.as_str() != owner.as_str();
        let ResumeOptions { client, input, expect_context, webhook, labels } = options;
        check_metadata_size("metadata", &labels)?;
        for decision in decisions.values() {
            if let Decision::Edit { args } = decision {
                check_storable("args", args)?;
            }
        }
        let input = if input.is_empty() {
            None
        } else {
            Some(run_blocking(move || stored_messages(TextOr::Other(input))).await?)
        };
        let seen = context.queries.executions.row(&owner, id).await?;
        // A reviewer's request says nothing of the owner's groups, which `check_absent_owner` looks up instead.
        if !is_reviewer {
            let Execution { agent, agent_version, .. } = &seen.execution;
            context.agents.for_user(&owner).check_may_continue(agent, *agent_version).await?;
        }
        context.unreported.remove(seen.execution.id);
        let reservation = context.user_quota.admit(&seen.owner, json_bytes(&decisions) + json_bytes(&input)).await;
        let _reservation = reservation.map_err(|error| if is_reviewer { reword_for_reviewer(error) } else { error })?;
        check_context(context, &owner, &seen.execution.thread_id, expect_context).await?;
        check_chosen_changes(context, &seen, decider, &decisions).await?;
        // This check may wait for an MCP server, so it comes before the lock. The interrupts' ids tie it to this pause.
        let mut topology_check = check_topology(context, &owner, &seen, is_reviewer).await;
        if is_reviewer {
            let owner_check = check_absent_owner(context, &owner, &seen).await;
            topology_check = owner_check.and(topology_check.map_err(reword_for_reviewer));
        }

        let mut transaction = context.db.begin().await?;
        let mut conn = transaction.conn();
        let row = conn.lock_execution(&owner, id).await?.ok_or_else(|| no_such_execution(id))?;
        let Execution { status, agent, thread_id, .. } = &row.execution;
        let (for_decider, for_others): (Vec<_>, Vec<_>) =
            row.pending.iter().partition(|call| call.is_for(decider, owner.as_str()));
        if is_reviewer && for_decider.is_empty() {
            let detail = format!("nothing in execution {id} waits for your decision any more");
            return refuse(transaction, RequestError::new(ErrorCode::NotInterrupted, detail)).await;
        }
        if *status != ExecutionStatus::Interrupted {
            let status = if row.cancelling { "cancelled" } else { status.as_str() };
            let detail = format!("execution {id} is {status}, so nothing is pending");
            return refuse(transaction, RequestError::new(ErrorCode::NotInterrupted, detail)).await;
        }
        let due = DueWork::ForAgent(row.configured_agent.clone());
        // A late answer may come before any node has noticed the deadline.
        if let Some(expiry) = JournalFact::reject_expired(&row.pending, Timestamp::now()) {
            become_runner(context, &mut conn, row.thread, thread_id, agent).await?;
            context.commit(transaction, NewJournalEntries::about(&row, [expiry], due)).await?;
            let detail = format!("an interrupt of execution {id} has expired, so no decision was applied");
            return Err(RequestError::new(ErrorCode::NotInterrupted, detail));
        }
        refuse_decisions_for_others(&for_others, &decisions)?;
        let may_stay_open =
            |call: &PendingInterrupt| client.is_some() && call.client && !decisions.contains_key(&call.id);
        let covered = covered_interrupts(&for_decider, &decisions);
        let to_decide: Vec<_> =
            for_decider.into_iter().filter(|call| !may_stay_open(call) && !covered.contains(&call.id)).collect();
        let decisions = decisions_by_call(&to_decide, decisions)?;
        if let Some(call) = for_others.first().filter(|_| decisions.is_empty()) {
            return Err(not_for_caller(call));
        }
        become_runner(context, &mut conn, row.thread, thread_id, agent).await?;
        topology_check?;
        context.set_webhook(&mut conn, id, agent, webhook.as_deref()).await?;
        let decided_at = row.head.plus(1);
        if !labels.is_empty() {
            conn.create_run(NewRunRow::later(row.thread, id, decided_at, &labels)).await?;
        }

        let still_waits =
            |call: &&PendingInterrupt| !decisions.contains_key(&call.call_id) && !covered.contains(&call.id);
        let remaining_pause = (!for_others.is_empty()).then(|| JournalFact::Paused {
            pending: row.pending.iter().filter(still_waits).cloned().collect(),
            topology: row.paused_in.clone().unwrap_or_default(),
        });
        let due = if remaining_pause.is_some() { DueWork::Nothing } else { due };
        let mut facts = vec![JournalFact::Decided { decisions, by: decider.name().map(Into::into), expired: false }];
        facts.extend(client.map(JournalFact::ClientDeclared));
        facts.extend(input.map(|input| JournalFact::Steered { input }));
        facts.extend(remaining_pause);
        Ok(context.commit(transaction, NewJournalEntries::about(&row, facts, due)).await?.accept(id, decided_at))
    }
}

impl Command for Resume {
    type Output = AcceptedExecution;

    async fn execute(self, context: &CommandContext) -> Result<AcceptedExecution, RequestError> {
        let owner = self.owner.clone();
        self.execute_for(&owner, context).await
    }
}

async fn check_context(
    context: &CommandContext,
    owner: &Owner,
    thread: &ThreadId,
    expected: Metadata,
) -> Result<(), RequestError> {
    if expected.is_empty() {
        return Ok(());
    }
    let fixed = with_user_id(owner, context.queries.threads.row(owner, thread).await?.context);
    let mut expected = with_user_id(owner, expected);
    expected.retain(|name, _| !owner.is_trusted_name(name));
    match expected.iter().find(|(name, value)| fixed.get(*name).is_some_and(|fixed| fixed != *value)) {
        Some((name, _)) => {
            Err(RequestError::invalid(format!("context.{name:.100} cannot change as an execution is resumed")))
        }
        None => Ok(()),
    }
}

/// A person approved calls of certain tools on certain mounts. The calls must not run with other tools or mounts, nor on a
/// mount that is no longer open to the owner.
async fn check_topology(
    context: &CommandContext,
    owner: &Owner,
    row: &ExecutionRow,
    is_reviewer: bool,
) -> Result<(), RequestError> {
    let changed = |what: String| {
        let detail = format!("{what} since the execution paused; restore that, or cancel the execution");
        Err(RequestError::new(ErrorCode::IncompatibleTopology, detail))
    };
    let agent = match context.agents.of_execution(&row.execution.agent, row.execution.agent_version).await? {
        Err(error) if error.code == ErrorCode::UnknownAgent => {
            return changed(format!("the agent `{}` has been removed", row.execution.agent));
        }
        found => found?,
    };
    let request = context.db.read().await?.conn().execution_request(row.thread, row.requested_at).await?;
    let request_context = request.map_or_else(Metadata::new, |request| request.context.clone());
    let secrets = context.secrets.read_for_needs(owner, &agent.secret_needs).await?;
    let calls = calls_of_whole_pause(context, row).await?;
    let user: Arc<dyn McpUser> = Arc::new(context.sign_ins.of(owner.as_str()));
    let approvals = calls.iter().filter(|call| !call.client && call.request.is_none() && call.offer.is_none());
    for PendingInterrupt { name, agent: names, definition, .. } in approvals {
        let Some(caller) = agent.find(names) else {
            return changed(format!("the subagent `{}` has been removed", names.join("/")));
        };
        let servers = match caller.tool_provider.mcp_servers().for_user(&request_context, &secrets, Some(&user)) {
            Ok(servers) => servers,
            Err(why) => return changed(format!("the agent's MCP servers have changed ({why})")),
        };
        match caller.tool_provider.new_executor_with(&servers).await.0.definition_digest(name) {
            // The sign-in has run out during the pause. The call then fails, and the user is asked to sign in.
            None if servers.sign_in_needs().iter().any(|need| name.starts_with(need.server())) => {}
            None => return changed(format!("the tool `{name}` has been removed, or its server has gone away,")),
            Some(now) if now != *definition => return changed(format!("the tool `{name}` has been changed")),
            Some(_) => {}
        }
    }
    match agent.file_view.topology(&request_context, row.paused_in.as_ref()) {
        Err(why) => changed(format!("the agent's mounts have changed ({why})")),
        Ok(now) => match row.paused_in.as_ref().and_then(|then| then.first_changed_mount(&now)) {
            Some(mount) => changed(format!("{mount} has been moved or removed")),
            // The owner's rights are known only from a request of the owner's, and the last such request allowed these
            // mounts. One that has been added since must be open to any user.
            None if is_reviewer => {
                let known = row.paused_in.clone().unwrap_or_default();
                authorize_added_mounts(owner, &agent.definition, &with_user_id(owner, request_context), &known)
            }
            None => authorize_continuation(owner, &agent.definition, request_context),
        },
    }
}

/// Returns the pending calls, and those of the same pause that other people have already decided on.
async fn calls_of_whole_pause(
    context: &CommandContext,
    row: &ExecutionRow,
) -> Result<Vec<PendingInterrupt>, RequestError> {
    let has_call =
        |calls: &[PendingInterrupt], call: &PendingInterrupt| calls.iter().any(|it| it.call_id == call.call_id);
    let earlier_pauses = context.db.read().await?.conn().reviewed_pauses_since_reply(row).await?;
    let mut calls = row.pending.clone();
    for mut earlier in earlier_pauses {
        if earlier.iter().any(|call| has_call(&row.pending, call)) {
            earlier.retain(|call| !has_call(&calls, call));
            calls.extend(earlier);
        }
    }
    Ok(calls)
}

/// Rewords the errors of the checks on the owner's behalf. They may name other calls, the thread's context, and the owner's
/// storage and secrets, which a reviewer must not see.
fn reword_for_reviewer(error: RequestError) -> RequestError {
    match error.code {
        ErrorCode::IncompatibleTopology | ErrorCode::Forbidden => RequestError::new(
            ErrorCode::IncompatibleTopology,
            "the agent's tools or mounts have changed since the execution paused; have the operator restore them, or \
             the user cancel the execution",
        ),
        ErrorCode::QuotaExceeded => RequestError::new(
            error.code,
            "the user who asked has no room for these decisions under `user_quota_bytes`; have that user make room",
        ),
        ErrorCode::InvalidRequest | ErrorCode::ConfigurationError => RequestError::new(
            error.code,
            "a secret of the user who asked is missing or cannot be read, or the agent cannot be served; have that \
             user or the operator put it right",
        ),
        _ => error,
    }
}
