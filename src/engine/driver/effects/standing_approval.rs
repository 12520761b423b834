//! Ties standing approvals to the execution's agent and mounts, and checks one again as its call is about to run.

use serde_json::json;

use super::environment::AgentEnvironment;
use super::runner::{ActingAgent, EffectRunner};
use crate::core::journal::ApprovalTerms;
use crate::core::machine::OpenToolCall;
use crate::core::protocol::ToolArgs;

impl EffectRunner {
    /// Returns the terms on which a standing approval may cover a call with these converted arguments.
    pub(super) async fn approval_terms(
        &self,
        acting: &ActingAgent,
        environment: &AgentEnvironment,
        name: &str,
        args: &ToolArgs,
    ) -> Option<ApprovalTerms> {
        let mut agent = acting.path.clone();
        if environment.agent.definition.is_built_in_copy() {
            agent.pop();
        }
        let surroundings = json!([self.agent_name(), self.topology]);
        environment.tool_executor.approval_terms(name, args, &environment.sandbox, agent, surroundings).await
    }

    /// Returns false if a call is about to run under a standing approval, and no longer has the terms that it was planned
    /// with. An earlier call may have redirected a link, or the tool may have changed during a pause.
    ///
    /// Such a call may pass `interrupt` rules and read a secret file only if its terms name the file.
    pub(super) async fn confirm_standing_approval(
        &self,
        acting: &ActingAgent,
        environment: &AgentEnvironment,
        call: &mut OpenToolCall,
    ) -> bool {
        // A call that goes on after its MCP server's question was confirmed when it began.
        if call.standing_approval.is_none() || call.user_request.is_some() {
            return true;
        }
        if self.approval_terms(acting, environment, &call.name, &call.args).await != call.approval_terms {
            return false;
        }
        call.approved = call.approval_terms.as_ref().is_some_and(|terms| terms.guarded_path.is_some());
        true
    }
}
