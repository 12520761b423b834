//! Calls a provider that the embedding program supplies, under the same time-outs and limits as a built-in provider.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::convert;
use super::error::{AttemptError, AttemptErrorKind};
use super::reply_draft::{FinishReason, ReplyDraft, ReplyPartKind};
use super::request::ModelAttemptRequest;
use crate::agent::ModelConfig;
use crate::core::protocol::Usage;
use crate::extension::{DynProvider, ModelReply, ProviderError, TextSink};

/// A model whose replies come from the embedding program's [`Provider`](crate::Provider).
pub struct CustomModel {
    provider: Arc<dyn DynProvider>,
    first_token_timeout: Duration,
    idle_timeout: Duration,
    pub vision: bool,
}

impl CustomModel {
    pub fn new(provider: Arc<dyn DynProvider>, config: &ModelConfig) -> Self {
        let ModelConfig { first_token_timeout, idle_timeout, vision, .. } = *config;
        Self { provider, first_token_timeout, idle_timeout, vision: vision.unwrap_or(true) }
    }

    pub async fn write_reply(
        &self,
        request: ModelAttemptRequest<'_>,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<(), AttemptError> {
        let request = convert::to_public_request(request);
        let text_part = draft.open_part(ReplyPartKind::Text)?;
        let text_arrived = Notify::new();
        let limit_reached = Notify::new();
        let mut append_result = Ok(());
        let mut push = |piece: &str| {
            if append_result.is_ok() && !piece.is_empty() {
                append_result = draft.append(text_part, piece);
                if append_result.is_ok() {
                    text_arrived.notify_one();
                } else {
                    limit_reached.notify_one();
                }
            }
        };
        let replying = async { self.provider.reply(&request, &mut TextSink(&mut push)).await };
        let reply = tokio::select! {
            biased;
            reply = AssertUnwindSafe(replying).catch_unwind() => match reply {
                Ok(reply) => reply.map_err(AttemptError::from),
                Err(_) => Err(AttemptError::permanent("the provider panicked")),
            },
            () = limit_reached.notified() => Ok(ModelReply::default()),
            error = self.wait_for_stall(&text_arrived) => Err(error),
        };
        let ModelReply { text: final_text, tool_calls, usage } = append_result.and(reply)?;

        // These counts are clamped like a server's counts, so that their sums cannot overflow.
        let clamp = |tokens: u64| tokens.min(u32::MAX.into());
        draft.usage = Usage {
            input_tokens: clamp(usage.input_tokens),
            output_tokens: clamp(usage.output_tokens),
            cached_tokens: clamp(usage.cached_tokens),
            cache_write_tokens: clamp(usage.cache_write_tokens),
            reasoning_tokens: clamp(usage.reasoning_tokens),
            ..Usage::default()
        };
        draft.set_text(text_part, &final_text)?;
        for call in tool_calls {
            draft.add_call(&call.id, &call.name, &serde_json::Value::Object(call.args).to_string())?;
        }
        draft.finish_reason = Some(FinishReason::Complete);
        Ok(())
    }

    /// Returns an error once the provider has streamed nothing for too long.
    async fn wait_for_stall(&self, text_arrived: &Notify) -> AttemptError {
        let Self { first_token_timeout, idle_timeout, .. } = *self;
        if timeout(first_token_timeout, text_arrived.notified()).await.is_err() {
            return AttemptError::no_first_token(first_token_timeout);
        }
        while timeout(idle_timeout, text_arrived.notified()).await.is_ok() {}
        AttemptError::stalled(idle_timeout, "idle_timeout")
    }
}

impl From<ProviderError> for AttemptError {
    fn from(error: ProviderError) -> Self {
        let kind = match error {
            ProviderError::Passing(_) => AttemptErrorKind::Transient,
            ProviderError::TooLong(_) => AttemptErrorKind::ContextOverflow,
            ProviderError::Lasting(_) => AttemptErrorKind::Permanent,
        };
        Self::new(kind, error.to_string())
    }
}
