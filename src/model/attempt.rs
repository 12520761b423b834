//! Makes one request to one model of the chain, and turns the result into an outcome that is safe to store and show.

use std::time::Instant;

use super::chain::{ConfiguredModel, ModelChain, ReplySource};
use super::delta::ReplyDelta;
use super::error::{AttemptError, AttemptErrorKind, AttemptErrorOrigin};
use super::outcome::{ModelAttempt, ModelFailure, ModelFailureCause};
use super::reply_draft::ReplyDraft;
use super::request::ModelAttemptRequest;
use crate::core::protocol::{ModelCall, RetryProgress, Usage};
use crate::extension::Scope;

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
        let reply_bytes = draft.bytes();
        let reply_has_begun = reply_bytes > 0;
        let is_usage_complete = is_usage_complete(&draft, result.as_ref().err());
        let cost_usd = model.price.filter(|_| is_usage_complete).map(|price| price.cost_of(draft.usage));
        let call = ModelCall {
            model: model.label.clone(),
            usage: Usage { cost_usd, ..draft.usage },
            duration_ms: u64::try_from(started.elapsed().as_millis()).unwrap_or(u64::MAX),
            ..ModelCall::default()
        };
        let server_has_responded = match &result {
            Ok(()) => true,
            Err(error) => reply_has_begun || error.origin == AttemptErrorOrigin::Server,
        };
        if server_has_responded {
            model.retry_policy.record_response();
        }
        let outcome = match result.and_then(|()| draft.finish(request.turns, maker)) {
            Ok(reply) => Ok(reply),
            Err(error) => {
                let error = error.without(&request.scope.user_secrets).await;
                Err(to_failure(model, &error, reply_has_begun, request.scope))
            }
        };
        ModelAttempt { call, reply_bytes, is_usage_complete, outcome }
    }
}

/// Returns whether the provider bills no more than the draft's usage for a request.
fn is_usage_complete(draft: &ReplyDraft<'_>, error: Option<&AttemptError>) -> bool {
    let usage = draft.usage;
    if draft.bytes() > 0 {
        return usage.input_tokens > 0 && usage.output_tokens > 0;
    }
    // A request that was refused or never sent is free. One that timed out may have been worked on.
    let is_free = |error: &AttemptError| {
        error.origin != AttemptErrorOrigin::Client
            || !matches!(error.kind, AttemptErrorKind::Transient | AttemptErrorKind::MalformedReply)
    };
    // A reply that broke off before its first byte may have had reasoning that the provider hides.
    let is_output_known = usage.output_tokens > 0 || draft.finish_reason.is_some();
    (usage.input_tokens > 0 && is_output_known) || error.is_some_and(is_free)
}

/// Works out the cause of an error, and redacts the model's secrets from its message.
fn to_failure(model: &ConfiguredModel, error: &AttemptError, reply_has_begun: bool, scope: &Scope) -> ModelFailure {
    let secrets = match &model.source {
        ReplySource::Http(http) => http.secrets(scope),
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
