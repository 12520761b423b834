//! Makes one hook a [`Middleware`]: what each point's event has, and what its answer changes.

use std::sync::Arc;

use serde_json::{Value, json};

use super::answer::{HookAnswer, HookDecision};
use super::context::HookContext;
use super::failure::HookFailure;
use super::hook::ServedHook;
use super::messages::to_messages;
use super::tool_filter::event_args;
use crate::agent::HookPoint;
use crate::extension::{BoxError, Middleware, ModelReply, ModelRequest, Scope, ToolDecision, ToolOutput, ToolRequest};

const NO_REASON: &str = "it gave no reason";

/// A hook within one execution. It acts at its own point, and does nothing at the others.
pub(super) struct HookMiddleware {
    pub hook: Arc<ServedHook>,
    pub context: Arc<HookContext>,
}

impl HookMiddleware {
    fn sees(&self, point: HookPoint, call: &ToolRequest) -> bool {
        self.hook.point == point && self.hook.filter.matches(&call.name, &call.args)
    }

    /// Returns the hook's answer, or an error if the hook has denied or failed.
    async fn consult(&self, fields: Value, scope: &Scope) -> Result<HookAnswer, BoxError> {
        let answer = self.hook.consult(fields, scope, &self.context).await.map_err(|failure| self.report(failure))?;
        if answer.decision != Some(HookDecision::Deny) {
            return Ok(answer);
        }
        let reason = reason_of(&answer).unwrap_or(NO_REASON);
        Err(match self.hook.point {
            HookPoint::BeforeModel | HookPoint::AfterModel => format!("a hook denied it: {reason}"),
            HookPoint::BeforeTool => format!("A hook denied this call: {reason}"),
            HookPoint::AfterTool => format!("The call ran, but a hook withheld its result: {reason}"),
            HookPoint::BeforeStop => reason.into(),
        }
        .into())
    }

    /// Logs a failure, and returns its description for the model or the client.
    fn report(&self, failure: HookFailure) -> BoxError {
        let point = self.hook.point;
        // Checks fail in the ordinary course of work. Only an `after_tool` hook's output is shown nowhere else.
        if point != HookPoint::BeforeStop && !self.context.cancel.is_cancelled() {
            let output = (point == HookPoint::AfterTool).then(|| tracing::field::debug(&failure.detail));
            tracing::warn!(hook = point.as_str(), cause = failure.summary, output, "a hook failed");
        }
        match point {
            HookPoint::BeforeModel | HookPoint::AfterModel => format!("a hook {failure}"),
            HookPoint::BeforeTool => format!("The call was denied, because a hook {failure}"),
            // The hook may have printed what it was meant to remove from the result.
            HookPoint::AfterTool => {
                format!("The call ran, but its result is withheld, because a hook {}.", failure.summary)
            }
            HookPoint::BeforeStop => format!("It {failure}"),
        }
        .into()
    }
}

fn reason_of(answer: &HookAnswer) -> Option<&str> {
    answer.reason.as_deref().map(str::trim).filter(|reason| !reason.is_empty())
}

fn call_fields(call: &ToolRequest) -> Value {
    json!({"name": call.name, "args": event_args(&call.name, &call.args), "tool_call_id": call.id})
}

impl Middleware for HookMiddleware {
    async fn before_model(&self, request: &mut ModelRequest) -> Result<(), BoxError> {
        if self.hook.point != HookPoint::BeforeModel {
            return Ok(());
        }
        let offered: Vec<_> = request.tools.iter().map(|tool| tool.name.clone()).collect();
        let fields = json!({"system": request.system, "messages": request.messages, "tools": offered});
        let answer = self.consult(fields, &request.scope).await?;
        if let Some(kept) = answer.tools {
            if let Some(name) = kept.iter().find(|name| !offered.contains(name)) {
                return Err(self.report(HookFailure::unreadable(format!("tools: `{name}` is not in the event"))));
            }
            request.tools.retain(|tool| kept.contains(&tool.name));
        }
        if let Some(system) = answer.system {
            request.system = system;
        }
        if let Some(messages) = answer.messages {
            request.messages = to_messages(messages, &request.messages);
        }
        Ok(())
    }

    async fn after_model(&self, reply: &mut ModelReply, scope: &Scope) -> Result<(), BoxError> {
        if self.hook.point != HookPoint::AfterModel {
            return Ok(());
        }
        let answer = self.consult(json!({"content": reply.text, "tool_calls": reply.tool_calls}), scope).await?;
        if let Some(content) = answer.content {
            reply.text = content;
        }
        if let Some(calls) = answer.tool_calls {
            reply.tool_calls = calls.into_iter().map(Into::into).collect();
        }
        Ok(())
    }

    async fn before_approval(&self, call: &ToolRequest) -> Result<ToolDecision, BoxError> {
        if !self.sees(HookPoint::BeforeTool, call) {
            return Ok(ToolDecision::Abstain);
        }
        let answer = self.consult(call_fields(call), &call.scope).await?;
        Ok(match answer.decision {
            Some(HookDecision::Ask) => ToolDecision::Ask(reason_of(&answer).unwrap_or_default().into()),
            Some(HookDecision::Allow) if self.hook.filter.may_allow(&call.name) => ToolDecision::Allow,
            _ => ToolDecision::Abstain,
        })
    }

    async fn after_tool(&self, call: &ToolRequest, output: &mut ToolOutput) -> Result<(), BoxError> {
        if !self.sees(HookPoint::AfterTool, call) {
            return Ok(());
        }
        let mut fields = call_fields(call);
        fields["content"] = output.text.as_str().into();
        fields["is_error"] = output.is_error.into();
        let answer = self.consult(fields, &call.scope).await?;
        if let Some(content) = answer.content {
            output.text = content;
        }
        output.is_error = answer.is_error.unwrap_or(output.is_error);
        Ok(())
    }

    async fn before_stop(&self, output: &str, scope: &Scope) -> Result<(), BoxError> {
        if self.hook.point == HookPoint::BeforeStop {
            self.consult(json!({"output": output}), scope).await?;
        }
        Ok(())
    }
}
