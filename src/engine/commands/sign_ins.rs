//! Finishes and removes users' sign-ins to MCP servers.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::absent_owner::check_absent_owner;
use super::context::NewJournalEntries;
use super::runner::become_runner;
use super::{Command, CommandContext};
use crate::core::journal::{JournalFact, PendingInterrupt, UserRequest};
use crate::core::machine::DueWork;
use crate::core::protocol::{Decision, ErrorCode, ExecutionId, ExecutionStatus, Owner, RequestError, UserRole};
use crate::db::ExecutionFilter;
use crate::oauth::SignInLink;
use crate::sign_ins::SignInAnswer;

/// How long a callback waits for an execution that is between two pauses.
const PAUSE_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// How many of the user's newest pauses are searched for others that wait for the same sign-in.
const MAX_SEARCHED_PAUSES: i64 = 200;

/// Takes what a browser has brought back from an authorization server, and ends the interrupt that sent it there.
///
/// The browser has no key. Its proof is the `state`, which must be that of a link whose interrupt is still pending. So the
/// tokens can only go to the owner of that interrupt.
pub struct FinishSignIn {
    pub state: String,
    /// Without a code, the user or the authorization server has refused.
    pub code: Option<String>,
    pub issuer: Option<String>,
}

pub struct FinishedSignIn {
    pub server: String,
    pub owner: Owner,
    pub is_granted: bool,
}

/// The sign-in that an interrupt asks for.
struct AskedSignIn {
    server: String,
    id: String,
    link: SignInLink,
}

impl AskedSignIn {
    fn of(interrupt: &PendingInterrupt) -> Option<Self> {
        let Some(UserRequest::SignIn { server, id, url }) = interrupt.request.as_deref() else { return None };
        Some(Self { server: server.clone(), id: id.clone(), link: SignInLink::parse(url)? })
    }

    /// Returns whether this sign-in gives all that the interrupt asks for.
    fn covers(&self, interrupt: &PendingInterrupt) -> bool {
        Self::of(interrupt).is_some_and(|other| {
            other.id == self.id && other.link.scopes.iter().all(|scope| self.link.scopes.contains(scope))
        })
    }
}

impl Command for FinishSignIn {
    type Output = FinishedSignIn;

    async fn execute(self, context: &CommandContext) -> Result<FinishedSignIn, RequestError> {
        let Self { state, code, issuer } = self;
        let execution = state.split_once('.').and_then(|(id, _)| id.parse().ok()).ok_or_else(unknown_link)?;
        let name = context.db.read().await?.conn().owner_for_sign_in(execution).await?.ok_or_else(unknown_link)?;
        let owner = match name.as_str() {
            "" => Owner::keyless(),
            name => Owner::named(name, UserRole::User).map_err(|_| unknown_link())?,
        };
        let asked = find_sign_in(context, &owner, execution, &state).await?;
        let sign_ins = context.sign_ins.of(owner.as_str());
        if !sign_ins.spend(&asked.id, &asked.link).await? {
            return Err(unknown_link());
        }
        let Some(code) = code else {
            decide(context, &owner, execution, &asked, Decision::Reject { message: None }).await?;
            return Ok(FinishedSignIn { server: asked.server, owner, is_granted: false });
        };
        let answer = SignInAnswer { code: &code, issuer: issuer.as_deref() };
        let finished = sign_ins.finish(&asked.id, &asked.link, answer).await;
        // After a failure the server refuses again, and the user gets a new link in place of the spent one.
        decide(context, &owner, execution, &asked, Decision::Approve {}).await?;
        if let Err(cause) = finished {
            let detail =
                format!("the sign-in to {} failed: {cause}; go back to the agent for a new link", asked.server);
            return Err(RequestError::invalid(detail));
        }
        if let Err(error) = end_other_pauses(context, &owner, &asked).await {
            tracing::warn!(cause = error.detail, "other executions still wait for a sign-in that has been made");
        }
        Ok(FinishedSignIn { server: asked.server, owner, is_granted: true })
    }
}

fn unknown_link() -> RequestError {
    RequestError::not_found("no sign-in waits for this link: it has been used, rejected or cancelled")
}

async fn find_sign_in(
    context: &CommandContext,
    owner: &Owner,
    execution: ExecutionId,
    state: &str,
) -> Result<AskedSignIn, RequestError> {
    let deadline = Instant::now() + PAUSE_TIMEOUT;
    loop {
        let row = context.db.read().await?.conn().execution(owner, execution).await?.ok_or_else(unknown_link)?;
        match row.execution.status {
            ExecutionStatus::Interrupted => {
                let asked = row.pending.iter().filter_map(AskedSignIn::of).find(|asked| asked.link.has_state(state));
                let asked = asked.ok_or_else(unknown_link)?;
                check_absent_owner(context, owner, &row).await?;
                return Ok(asked);
            }
            ExecutionStatus::Running if row.cancelling => return Err(unknown_link()),
            ExecutionStatus::Running if Instant::now() < deadline => sleep(POLL_INTERVAL).await,
            ExecutionStatus::Running => {
                let detail = "the agent is at work, and waits for no sign-in now; if it asks again, open its link";
                return Err(RequestError::new(ErrorCode::NotInterrupted, detail));
            }
            _ => return Err(unknown_link()),
        }
    }
}

/// Decides the execution's interrupts that the sign-in covers. If it has others, it pauses again for those.
async fn decide(
    context: &CommandContext,
    owner: &Owner,
    execution: ExecutionId,
    asked: &AskedSignIn,
    decision: Decision,
) -> Result<(), RequestError> {
    let mut transaction = context.db.begin().await?;
    let mut conn = transaction.conn();
    let row = conn.lock_execution(owner, execution).await?;
    let Some(row) = row.filter(|row| row.execution.status == ExecutionStatus::Interrupted) else { return Ok(()) };
    let covered = row.pending.iter().filter(|interrupt| asked.covers(interrupt));
    let decisions: BTreeMap<_, _> = covered.map(|interrupt| (interrupt.call_id.clone(), decision.clone())).collect();
    if decisions.is_empty() {
        return Ok(());
    }
    become_runner(context, &mut conn, row.thread, &row.execution.thread_id, &row.execution.agent).await?;
    let decided = JournalFact::Decided { decisions, by: owner.name().map(Into::into), expired: false };
    let due = DueWork::ForAgent(row.configured_agent.clone());
    context.commit(transaction, NewJournalEntries::about(&row, [decided], due)).await.map(drop)
}

/// Lets the user's other executions go on that wait for the same sign-in. A terminal and a server leave each other's
/// threads alone.
async fn end_other_pauses(context: &CommandContext, owner: &Owner, asked: &AskedSignIn) -> Result<(), RequestError> {
    if !context.scheduler.runner().is_server() {
        return Ok(());
    }
    let filter = ExecutionFilter { status: Some(ExecutionStatus::Interrupted), thread: None };
    let paused = context.db.read().await?.conn().executions(owner, filter, i64::MAX, MAX_SEARCHED_PAUSES).await?;
    for row in paused {
        if !row.pending.iter().any(|interrupt| asked.covers(interrupt)) {
            continue;
        }
        let terminal = context.db.read().await?.conn().terminal_row(row.thread).await?;
        if terminal.is_none() && check_absent_owner(context, owner, &row).await.is_ok() {
            decide(context, owner, row.execution.id, asked, Decision::Approve {}).await?;
        }
    }
    Ok(())
}

/// Deletes one of the owner's sign-ins, and has its tokens revoked.
pub struct DeleteSignIn {
    pub owner: Owner,
    pub id: String,
}

impl Command for DeleteSignIn {
    type Output = ();

    async fn execute(self, context: &CommandContext) -> Result<(), RequestError> {
        let is_id = self.id.bytes().all(|byte| byte.is_ascii_hexdigit());
        if is_id && context.sign_ins.of(self.owner.as_str()).remove(&self.id).await? {
            return Ok(());
        }
        Err(RequestError::not_found(format!("there is no sign-in {:.64}", self.id)))
    }
}
