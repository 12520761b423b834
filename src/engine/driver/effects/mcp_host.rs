//! Lets the MCP calls of one execution reach its owner.

use futures_util::future::BoxFuture;
use serde_json::Value;
use uuid::Uuid;

use crate::core::journal::UserRequest;
use crate::core::protocol::ExecutionId;
use crate::db::ThreadKey;
use crate::engine::held_calls::HeldCalls;
use crate::mcp::{HeldCallReport, HeldMcpCall, McpCallHost, McpSignInNeed, McpUser};
use crate::sign_ins::UserSignIns;

pub(super) struct ExecutionMcpHost {
    pub sign_ins: UserSignIns,
    pub held_calls: HeldCalls,
    pub thread: ThreadKey,
    pub execution: ExecutionId,
}

impl McpCallHost for ExecutionMcpHost {
    fn user_name(&self) -> &str {
        self.sign_ins.name()
    }

    fn begin_sign_in<'a>(&'a self, need: &'a McpSignInNeed) -> BoxFuture<'a, Result<UserRequest, String>> {
        // The callback finds the interrupt by the first part, and nobody can guess the second.
        let state = format!("{}.{}", self.execution.0.simple(), Uuid::new_v4().simple());
        Box::pin(async move { self.sign_ins.begin(need, &state).await })
    }

    fn hold(&self, call: HeldMcpCall) -> BoxFuture<'_, Result<Uuid, String>> {
        Box::pin(self.held_calls.hold(call, self.thread, self.execution))
    }

    fn answer_held_call(&self, id: Uuid, answer: Value) -> BoxFuture<'_, Option<HeldCallReport>> {
        Box::pin(async move {
            let report = self.held_calls.answer(id, &answer).await;
            report.inspect_err(|error| tracing::warn!(%error, "an answer could not be passed on")).ok().flatten()
        })
    }
}
