//! Runs the middleware's hooks before a request to the model, and after the model's reply.

use std::sync::Arc;

use crate::core::protocol::{AssistantReply, ConversationTurn, ToolSpec, Usage};
use crate::extension::{MiddlewareChain, Scope};
use crate::model::{ModelAttemptRequest, convert};

/// How much of a hook's error message is stored.
const MAX_ERROR_BYTES: usize = 2_000;

/// The parts of a request that the `before_model` hooks may change, as the hooks left them.
pub(super) struct RevisedModelRequest {
    system: String,
    turns: Vec<Arc<ConversationTurn>>,
    tools: Vec<ToolSpec>,
}

impl RevisedModelRequest {
    pub fn apply_to<'a>(&'a self, request: ModelAttemptRequest<'a>) -> ModelAttemptRequest<'a> {
        ModelAttemptRequest { system: &self.system, turns: &self.turns, tools: &self.tools, ..request }
    }
}

pub(super) async fn run_before_model(
    hooks: MiddlewareChain<'_>,
    request: ModelAttemptRequest<'_>,
) -> Result<RevisedModelRequest, String> {
    let mut public = convert::to_public_request(request);
    hooks.before_model(&mut public).await.map_err(|reason| hook_error("before_model", &reason))?;
    Ok(RevisedModelRequest {
        system: public.system,
        turns: convert::turns_from_public(public.messages, request.turns),
        tools: public.tools,
    })
}

/// `turns` is the stored history, of which the model may have seen only a part.
pub(super) async fn run_after_model(
    hooks: MiddlewareChain<'_>,
    reply: AssistantReply,
    usage: Usage,
    scope: &Scope,
    turns: &[Arc<ConversationTurn>],
) -> Result<AssistantReply, String> {
    let mut public = convert::to_public_reply(&reply, usage);
    let result = hooks.after_model(&mut public, scope).await;
    result
        .and_then(|()| convert::reply_from_public(public, reply, turns))
        .map_err(|reason| hook_error("after_model", &reason))
}

fn hook_error(hook: &str, reason: &str) -> String {
    format!("the middleware's {hook} failed: {}", &reason[..reason.floor_char_boundary(MAX_ERROR_BYTES)])
}
