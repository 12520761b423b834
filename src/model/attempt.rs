//! Makes one request to one model of the chain, and turns the result into an outcome that is safe to store and show.

use std::time::Instant;

use super::chain::{ConfiguredModel, ModelChain, ReplySource};
use super::delta::ReplyDelta;
use super::error::{AttemptError, AttemptErrorKind, AttemptErrorOrigin};
use super::outcome::{ModelAttempt, ModelFailure, ModelFailureCause};
use super::reply_draft::ReplyDraft;
use super::request::ModelAttemptRequest;
use crate::agent::ExecutionContext;
use crate::core::protocol::{ModelCall, RetryProgress};

impl ModelChain {
    /// Makes one request to the model that `current_try` selects. Dropping the future stops the request.
    pub async fn attempt(
        &self,
        request: ModelAttemptRequest<'_>,
        current_try: RetryProgress,
        on_delta: &mut (dyn FnMut(ReplyDelta<'_>) + Send),
    ) -> ModelAttempt {
        let started = Instant::now();
        let model = &self.models[self.model_index(current_try)];

        let mut draft = ReplyDraft::new(on_delta);
        let (result, maker) = match &model.source {
            ReplySource::Http(http) => (http.write_reply(request, &mut draft).await, Some(http.maker())),
            ReplySource::Scripted { model, .. } => (model.write_reply(request.turns, &mut draft).await, None),
            ReplySource::Custom(custom) => (custom.write_reply(request, &mut draft).await, None),
        };
        let call = ModelCall {
            model: model.label.clone(),
            usage: draft.usage,
            estimated_tokens: 0,
            duration_ms: u64::try_from(started.elapsed().as_millis()).unwrap_or(u64::MAX),
        };
        let reply_has_begun = draft.bytes() > 0;
        let server_has_responded = match &result {
            Ok(()) => true,
            Err(error) => reply_has_begun || error.origin == AttemptErrorOrigin::Server,
        };
        if server_has_responded {
            model.retry_policy.record_response();
        }
        let outcome = result.and_then(|()| draft.finish(request.turns, maker));
        let outcome = outcome.map_err(|error| to_failure(model, &error, reply_has_begun, &request.scope.context));
        ModelAttempt { call, outcome }
    }
}

/// Works out the cause of an error, and redacts the model's secrets from its message.
fn to_failure(
    model: &ConfiguredModel,
    error: &AttemptError,
    reply_has_begun: bool,
    context: &ExecutionContext,
) -> ModelFailure {
    let secrets = match &model.source {
        ReplySource::Http(http) => http.secrets(context),
        ReplySource::Scripted { .. } | ReplySource::Custom(_) => Vec::new(),
    };
    let cause = match (error.kind, error.origin) {
        (AttemptErrorKind::Transient, AttemptErrorOrigin::Connection) => ModelFailureCause::Unreachable,
        (AttemptErrorKind::Transient, AttemptErrorOrigin::Client) if reply_has_begun => ModelFailureCause::Interrupted,
        (AttemptErrorKind::Transient, _) => ModelFailureCause::Unavailable,
        (AttemptErrorKind::MalformedReply, _) => ModelFailureCause::Unusable,
        (AttemptErrorKind::ContextOverflow, _) => ModelFailureCause::Overflow,
        (AttemptErrorKind::Permanent, _) => {
            error.refused_part.map_or(ModelFailureCause::Permanent, ModelFailureCause::Refused)
        }
    };
    ModelFailure {
        message: format!("{}: {}", model.label, error.public_message(&secrets)),
        retryable: matches!(error.kind, AttemptErrorKind::Transient | AttemptErrorKind::MalformedReply),
        cause,
        retry_after: error.retry_after,
    }
}
