//! Queues the call of a worker tool, once it has passed its checks. No effect runs while the call waits for its outcome.

use super::runner::{ActingAgent, EffectRunner};
use crate::core::journal::JournalFact;
use crate::core::machine::{AgentFrame, OpenToolCall};
use crate::core::protocol::{ToolErrorCode, WorkerCallKind};
use crate::db::NewWorkerCall;
use crate::engine::driver::effect_output::EffectOutput;
use crate::sandbox::SandboxError;
use crate::tools::{ToolCallOutput, WorkerRequest};

impl EffectRunner {
    /// Returns the row for a call that is about to start, if the call can be queued without an effect. That holds for a
    /// worker tool's call that no middleware must see first.
    pub(in crate::engine::driver) fn immediate_worker_call(
        &self,
        frame: &AgentFrame,
        call: &OpenToolCall,
    ) -> Option<NewWorkerCall> {
        let agent_path = &frame.agent;
        let environment = self.opened_environment(agent_path, frame.fork)?;
        let request = environment.tool_executor.worker_request(&call.name, &call.args, &environment.sandbox)?;
        self.driver_context.workers.has_routes().then(|| self.new_worker_call(agent_path, call, request))
    }

    /// Queues a call that has passed the middleware. Fails if no worker can connect.
    pub(super) async fn queue_worker_call(
        &self,
        acting: &ActingAgent,
        call: &OpenToolCall,
        request: WorkerRequest,
    ) -> Result<EffectOutput, UnreachableWorkers> {
        self.driver_context
            .workers
            .check_reachable()
            .await
            .map_err(|why| UnreachableWorkers(format!("{} did not run: it is a worker tool, and {why}.", call.name)))?;
        let queued = JournalFact::WorkerCallQueued { call_id: call.id.clone() };
        let worker_calls = vec![self.new_worker_call(&acting.path, call, request)];
        Ok(EffectOutput { worker_calls, ..self.output_of(acting.frame, [queued]) })
    }

    fn new_worker_call(&self, agent_path: &[String], call: &OpenToolCall, request: WorkerRequest) -> NewWorkerCall {
        let WorkerRequest { args, timeout, idempotent } = request;
        let id = call.call_id(self.execution);
        let agent = self.main_agent.declarer_of_tool(agent_path, &call.name).to_owned();
        let scope = self.scope(agent_path);
        let workers = &self.driver_context.workers;
        let call = workers.describe_call(id, WorkerCallKind::Tool, &call.name, args, self.execution, &scope);
        NewWorkerCall { call, agent, timeout, idempotent, claim: None }
    }
}

/// Says why a call cannot be queued.
pub(super) struct UnreachableWorkers(String);

impl UnreachableWorkers {
    pub fn warning(&self) -> JournalFact {
        JournalFact::Warned { message: self.0.clone() }
    }

    pub fn output(&self) -> ToolCallOutput {
        SandboxError::new(ToolErrorCode::Unavailable, self.0.clone()).into()
    }
}
