//! One hook that is ready to be sent events.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::answer::HookAnswer;
use super::check_command::CheckCommand;
use super::confined_command::ConfinedCommand;
use super::context::HookContext;
use super::failure::HookFailure;
use super::tool_filter::ToolFilter;
use super::url::HookServer;
use crate::agent::HookPoint;
use crate::extension::{Replay, Scope};

/// What receives a hook's events.
pub(super) enum HookReceiver {
    Command(ConfinedCommand),
    Check(CheckCommand),
    Server(HookServer),
    Worker {
        name: String,
        is_from_stored_agent: bool,
    },
    /// A test answers in the hook's place.
    Replayed(Arc<dyn Replay>),
}

/// One hook of one agent.
pub(super) struct ServedHook {
    pub point: HookPoint,
    pub receiver: HookReceiver,
    pub filter: ToolFilter,
    pub timeout: Duration,
}

impl ServedHook {
    /// Sends the hook an event that has the object `fields`, and returns the hook's answer. This ends at a cancel.
    pub async fn consult(
        &self,
        fields: Value,
        scope: &Scope,
        context: &HookContext,
    ) -> Result<HookAnswer, HookFailure> {
        let mut event = json!({
            "hook": self.point.as_str(),
            "agent": context.agent,
            "subagent_name": scope.subagent_name,
            "user": scope.user,
            "thread_id": scope.thread_id,
            "execution_id": scope.execution_id,
            "context": *scope.context,
        });
        if let (Value::Object(event), Value::Object(fields)) = (&mut event, fields) {
            event.extend(fields);
        }
        let answer = match &self.receiver {
            HookReceiver::Command(command) => command.run(&event, self.timeout, context).await,
            HookReceiver::Check(check) => check.run(&event, self.timeout, context).await,
            HookReceiver::Replayed(replay) => Ok(replay.answer_hook(&event)),
            HookReceiver::Server(server) => {
                let posting = tokio::time::timeout(self.timeout, server.post(&event));
                let posted = context.cancel.run_until_cancelled(posting).await.ok_or_else(HookFailure::cancelled)?;
                posted.map_err(|_| HookFailure::timed_out(self.timeout))?
            }
            HookReceiver::Worker { name, is_from_stored_agent } => {
                let workers = if *is_from_stored_agent { &context.stored_agents_workers } else { &context.workers };
                let answer = workers.consult(name, event.clone(), scope, self.timeout, &context.cancel).await;
                answer.map_err(|cause| HookFailure::new("failed").with_detail(&cause))
            }
        };
        HookAnswer::read(self.point, &event, answer?)
    }
}
