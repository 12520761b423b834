//! Puts what MCP servers need before the thread's owner: sign-ins, and the questions that they ask during a call.

use std::time::SystemTime;

use uuid::Uuid;

use super::environment::AgentEnvironment;
use super::runner::{ActingAgent, EffectRunner};
use crate::core::journal::{JournalFact, PendingInterrupt, UserRequest};
use crate::core::machine::OpenToolCall;
use crate::core::protocol::{ExecutionError, Timestamp};

impl EffectRunner {
    /// Returns the fact to record before an agent's model is asked, if a server lists no tools until the user has signed in.
    /// `given_up` names the servers that the user is not asked about again.
    pub(super) async fn sign_in_before_request(
        &self,
        acting: &ActingAgent,
        given_up: &[String],
    ) -> Result<Option<JournalFact>, ExecutionError> {
        let environment = self.environment(&acting.path, acting.fork).await?;
        let Some(need) = environment.sign_in_needs.lock().first().cloned() else { return Ok(None) };
        let requested = self.cancel.run_until_cancelled(need.request(&*self.mcp_host, given_up)).await;
        Ok(requested.map(|requested| match requested {
            Ok(request) => JournalFact::UserAsked { call_id: None, request: request.into() },
            Err(message) => {
                environment.sign_in_needs.lock().retain(|other| other.server() != need.server());
                JournalFact::Warned { message }
            }
        }))
    }
}

/// Describes a request for the thread's owner. One that outlasted an earlier pause keeps its id and its deadline.
pub(super) fn describe_user_request(
    environment: &AgentEnvironment,
    agent: Vec<String>,
    call: OpenToolCall,
    already_asked: &[PendingInterrupt],
) -> PendingInterrupt {
    if let Some(earlier) = already_asked.iter().find(|earlier| earlier.call_id == call.id) {
        return earlier.clone();
    }
    let timeout = environment.agent.definition.approval_timeouts.for_tool(&call.name);
    PendingInterrupt {
        id: Uuid::new_v4().simple().to_string(),
        call_id: call.id,
        name: call.name,
        args: call.args,
        allowed: call.user_request.as_deref().map(UserRequest::allowed_decisions).unwrap_or_default(),
        agent,
        expires_at: timeout.map(|timeout| Timestamp::from(SystemTime::now() + timeout).0),
        request: call.user_request,
        ..PendingInterrupt::default()
    }
}
