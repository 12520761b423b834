//! Answers the interrupts of a paused execution.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::context::{NewJournalEntries, refuse};
use super::input::stored_messages;
use super::runner::become_runner;
use super::{AcceptedExecution, Command, CommandContext};
use crate::core::journal::{JournalFact, PendingInterrupt};
use crate::core::machine::DueWork;
use crate::core::protocol::{
    ClientDeclaration, Decision, ErrorCode, Execution, ExecutionId, ExecutionStatus, InputMessage, Interrupt,
    InterruptKind, Metadata, Owner, RequestError, TextOr, ThreadId, Timestamp, check_metadata_size, check_storable,
};
use crate::db::{ExecutionRow, NewRunRow};
use crate::engine::authorization::{authorize_mounts, with_user_id};
use crate::engine::queries::no_such_execution;
use crate::task::run_blocking;

/// Applies all the decisions or none of them. If several callers race to answer an interrupt, one wins.
pub struct Resume {
    pub owner: Owner,
    pub execution: ExecutionId,
    /// One decision for each pending interrupt, by the interrupt's id.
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
}

impl Command for Resume {
    type Output = AcceptedExecution;

    async fn execute(self, context: &CommandContext) -> Result<AcceptedExecution, RequestError> {
        let Self { owner, execution: id, decisions, options } = self;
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
        context.unreported.remove(seen.execution.id);
        check_context(context, &owner, &seen.execution.thread_id, expect_context).await?;
        // This check may wait for an MCP server, so it comes before the lock. The interrupts' ids tie it to this pause.
        let topology_check = check_topology(context, &owner, &seen).await;

        let mut transaction = context.db.begin().await?;
        let mut conn = transaction.conn();
        let row = conn.lock_execution(&owner, id).await?.ok_or_else(|| no_such_execution(id))?;
        let Execution { status, agent, thread_id, interrupts, .. } = &row.execution;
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
        let may_stay_open = |interrupt: &Interrupt| {
            client.is_some() && interrupt.kind == InterruptKind::ClientTool && !decisions.contains_key(&interrupt.id)
        };
        let to_decide: Vec<_> = interrupts.iter().filter(|interrupt| !may_stay_open(interrupt)).collect();
        let decisions = decisions_by_call(&to_decide, decisions)?;
        become_runner(context, &mut conn, row.thread, thread_id, agent).await?;
        topology_check?;
        context.set_webhook(&mut conn, id, agent, webhook.as_deref()).await?;
        let decided_at = row.head.plus(1);
        if !labels.is_empty() {
            conn.create_run(NewRunRow::later(row.thread, id, decided_at, &labels)).await?;
        }

        let mut facts = vec![JournalFact::Decided { decisions, by: owner.name().map(Into::into), expired: false }];
        facts.extend(client.map(JournalFact::ClientDeclared));
        facts.extend(input.map(|input| JournalFact::Steered { input }));
        Ok(context.commit(transaction, NewJournalEntries::about(&row, facts, due)).await?.accept(id, decided_at))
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
    let expected = with_user_id(owner, expected);
    match expected.iter().find(|(name, value)| fixed.get(*name).is_some_and(|fixed| fixed != *value)) {
        Some((name, _)) => {
            Err(RequestError::invalid(format!("context.{name:.100} cannot change as an execution is resumed")))
        }
        None => Ok(()),
    }
}

/// A person approved calls of certain tools on certain mounts. The calls must not run with other tools or mounts, nor on a
/// mount that is no longer open to the owner.
async fn check_topology(context: &CommandContext, owner: &Owner, row: &ExecutionRow) -> Result<(), RequestError> {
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
    for PendingInterrupt { name, agent: names, definition, .. } in row.pending.iter().filter(|call| !call.client) {
        let Some(caller) = agent.find(names) else {
            return changed(format!("the subagent `{}` has been removed", names.join("/")));
        };
        let servers = match caller.tool_provider.mcp_servers().for_context(&request_context) {
            Ok(servers) => servers,
            Err(why) => return changed(format!("the agent's MCP servers have changed ({why})")),
        };
        match caller.tool_provider.new_executor_with(&servers).await.0.definition_digest(name) {
            None => return changed(format!("the tool `{name}` has been removed, or its server has gone away,")),
            Some(now) if now != *definition => return changed(format!("the tool `{name}` has been changed")),
            Some(_) => {}
        }
    }
    match agent.file_view.topology(&request_context, row.paused_in.as_ref()) {
        Err(why) => changed(format!("the agent's mounts have changed ({why})")),
        Ok(now) => match row.paused_in.as_ref().and_then(|then| then.first_changed_mount(&now)) {
            Some(mount) => changed(format!("{mount} has been moved or removed")),
            None => authorize_mounts(owner, &agent.definition, &with_user_id(owner, request_context)),
        },
    }
}

/// Checks that each interrupt has a decision that it allows. Returns the decisions by the ids of the interrupts' calls.
fn decisions_by_call(
    interrupts: &[&Interrupt],
    mut by_interrupt: BTreeMap<String, Decision>,
) -> Result<BTreeMap<String, Decision>, RequestError> {
    if let Some(stray) = by_interrupt.keys().find(|id| interrupts.iter().all(|interrupt| interrupt.id != **id)) {
        return Err(RequestError::invalid_decisions(format!("`{stray:.64}` is not the id of a pending interrupt")));
    }
    let mut by_call = BTreeMap::new();
    for Interrupt { id, name, tool_call_id, allowed_decisions, .. } in interrupts {
        let Some(decision) = by_interrupt.remove(id) else {
            return Err(RequestError::invalid_decisions(format!("interrupt {id} ({name}) has no decision")));
        };
        if !allowed_decisions.contains(&decision.kind()) {
            let allowed = allowed_decisions.iter().map(|kind| kind.as_str()).collect::<Vec<_>>().join(", ");
            let given = decision.kind().as_str();
            return Err(RequestError::invalid_decisions(format!(
                "interrupt {id} ({name}) allows {allowed}, not {given}"
            )));
        }
        by_call.insert(tool_call_id.clone(), decision);
    }
    Ok(by_call)
}
