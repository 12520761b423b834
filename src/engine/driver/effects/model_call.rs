//! Asks the model for the agent's next step, or for a summary if the conversation has grown too long.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::allowance::SpendingAllowance;
use super::compaction::{self, ContextWindowGauge};
use super::continuation::{self, MAX_CONTINUATIONS};
use super::environment::AgentEnvironment;
use super::recovery::{self, FailedModelRequest};
use super::review::{ReplyReview, review_reply};
use super::runner::{ActingAgent, EffectRunner};
use super::{middleware, reminder};
use crate::agent::HookPoint;
use crate::core::journal::{JournalFact, ModelReminder, ModelRetry};
use crate::core::machine::{AgentFrame, LoopVerdict};
use crate::core::protocol::{AssistantReply, ClientDeclaration, ExecutionError, FrameId, ModelCall, new_id};
use crate::engine::events::feed::LiveTextKind;
use crate::extension::{MiddlewareChain, Scope};
use crate::model::{
    FinishedReply, ModelAttempt, ModelAttemptRequest, ModelFailure, ModelFailureCause, RefusedRequestPart, ReplyDelta,
    RequestBodyCache,
};
use crate::tools::ToolExecutor;

/// The inputs that all requests of one `AskModel` effect share.
struct ModelRequester<'a> {
    runner: &'a EffectRunner,
    acting: &'a ActingAgent,
    frame: &'a AgentFrame,
    environment: &'a AgentEnvironment,
    retry: &'a ModelRetry,
    gauge: &'a ContextWindowGauge<'a>,
    allowance: SpendingAllowance,
}

/// How the requests for one reply ended. Each [`ModelCall`] describes the last of those requests.
enum StreamedReply {
    Reply(FinishedReply, ModelCall),
    Failed(ModelFailure, ModelCall),
    /// The request was cancelled. The string is the text that had been streamed.
    Cancelled(String, ModelCall),
    /// The reply was cut off, and the budget has nothing left for the rest.
    OutOfBudget,
}

impl EffectRunner {
    pub(super) async fn ask_model(
        &self,
        acting: &ActingAgent,
        frame: &AgentFrame,
        client: &ClientDeclaration,
        retry: &ModelRetry,
        allowance: SpendingAllowance,
    ) -> Result<Vec<JournalFact>, ExecutionError> {
        let environment = self.environment(&acting.path, acting.fork).await?;
        if !self.wait_for_retry_delay(retry).await {
            return Ok(Vec::new());
        }
        let allowance = self.check_money_budgets(allowance).await?;
        if self.cancel.is_cancelled() || acting.frame == FrameId::MAIN && self.steered.load(Ordering::Relaxed) {
            return Ok(Vec::new());
        }
        let loop_warning = match frame.recent_steps.check() {
            Some(LoopVerdict::Stop(message)) => return Ok(vec![JournalFact::LoopDetected { message }]),
            Some(LoopVerdict::Warn(warning)) => Some(warning),
            None => None,
        };
        let tool_executor = environment.tool_executor.with_client_tools(&client.tools);
        let tools = tool_executor.specs(&frame.loaded_tools);
        let mut system = environment.system_prompt(&frame.setup);
        if !client.notes.is_empty() {
            system = format!("{system}\n\n{}", client.notes);
        }
        let primary = &environment.agent.definition.model;
        let chain = std::iter::successors(Some(primary), |config| config.fallback.as_deref());
        let config = chain.take(retry.at.model as usize + 1).last().unwrap_or(primary);
        let declared_window =
            config.context_window.map(|window| u64::from(window - config.max_tokens.unwrap_or(0).min(window / 2)));
        let gauge = ContextWindowGauge { history: &frame.history, system: &system, tools: &tools, declared_window };

        let requester =
            ModelRequester { runner: self, acting, frame, environment: &environment, retry, gauge: &gauge, allowance };
        Ok(match gauge.turns_to_summarise() {
            Some(dropped) => requester.summarise(dropped).await,
            None => requester.ask_for_step(&tool_executor, loop_warning).await,
        })
    }

    /// Waits for the retry's delay. Returns false if the execution was cancelled or the node is shutting down.
    async fn wait_for_retry_delay(&self, retry: &ModelRetry) -> bool {
        if !retry.sleep_duration().is_zero() {
            tokio::select! {
                () = tokio::time::sleep(retry.sleep_duration()) => {}
                () = self.cancel.cancelled() => {}
                () = self.driver_context.shutdown.draining().cancelled() => {}
            }
        }
        !self.cancel.is_cancelled() && !self.driver_context.shutdown.is_draining()
    }
}

impl ModelRequester<'_> {
    /// Asks for a summary of the first `dropped` turns.
    async fn summarise(&self, dropped: usize) -> Vec<JournalFact> {
        let request = ModelAttemptRequest {
            scope: &self.runner.scope(&self.acting.path),
            system: compaction::INSTRUCTIONS,
            turns: &[self.gauge.summary_request(dropped, self.retry.at.unusable_replies)],
            tools: &[],
            cache: &RequestBodyCache::default(),
        };
        let revised = match self.before_model(request).await {
            Ok(revised) => revised,
            Err(facts) => return facts,
        };
        let request = revised.as_ref().map_or(request, |revised| revised.apply_to(request));
        let (call, outcome) = self.attempt(request, &mut |_| {}).await;
        let failure = match outcome {
            None => return vec![JournalFact::ModelStopped { message_id: new_id(), text: String::new(), call }],
            Some(Ok(answer)) => match self.gauge.usable_summary(&answer) {
                Ok(summary) => return vec![JournalFact::Compacted { dropped, summary, call }],
                Err(reason) => ModelFailure::unusable(&call.model, reason),
            },
            Some(Err(failure)) => failure,
        };
        // If the history is too long to send, and no provider will read it for a summary, the thread is stuck.
        let is_blocked =
            failure.cause == ModelFailureCause::Refused(RefusedRequestPart::Content) && self.frame.was_refused;
        match self.failed_request(true).failure_fact(failure, call.clone()) {
            JournalFact::ModelFailed { retry: None, .. } if is_blocked => {
                let summary = "(The earlier messages are left out, because the provider refused to read them.)".into();
                let message = "The provider's content filter refused to summarise the earlier messages, so the model \
                               no longer sees them. The thread's messages are unchanged."
                    .into();
                vec![JournalFact::Compacted { dropped, summary, call }, JournalFact::Warned { message }]
            }
            failed => vec![failed],
        }
    }

    /// Asks for the agent's next step.
    async fn ask_for_step(&self, tool_executor: &ToolExecutor, loop_warning: Option<&str>) -> Vec<JournalFact> {
        let Self { runner, acting, frame, environment, retry, gauge, .. } = *self;
        let unusable_reply_warning = (retry.at.unusable_replies > 0).then_some(reminder::AFTER_UNUSABLE_REPLY);
        let cache_notice = acting.cache_notice.as_ref().and_then(|notice| notice.text_to_send());
        let warnings: Vec<_> = [cache_notice, loop_warning, unusable_reply_warning].into_iter().flatten().collect();
        let reminder = reminder::build(frame, &environment.sandbox, &warnings).await;
        // The machine makes the same changes to the history once there is a reply.
        let mut history = recovery::repaired_history(&frame.history, &retry.repairs_in_force());
        reminder.iter().for_each(|reminder| history.add_reminder(reminder));

        let cache = if retry.repairs.is_empty() {
            runner.request_caches.lock().entry(acting.frame).or_default().clone()
        } else {
            Arc::default()
        };
        if history.strict_shape {
            cache.set_strict();
        }
        let scope = &Scope { step_of: Some(acting.frame), ..runner.scope(&acting.path) };
        let request = ModelAttemptRequest {
            scope,
            system: gauge.system,
            turns: &history.turns,
            tools: gauge.tools,
            cache: &cache,
        };
        let revised = match self.before_model(request).await {
            Ok(revised) => revised,
            Err(facts) => return facts,
        };
        let request = revised.as_ref().map_or(request, |revised| revised.apply_to(request));

        let message_id = new_id();
        let mut facts = Vec::new();
        match self.stream_reply(request, &message_id, &mut facts).await {
            StreamedReply::Reply(FinishedReply { reply, warnings, .. }, call) => {
                let replied = self.review_complete_reply(tool_executor, message_id, reply, call, reminder).await;
                let is_accepted = matches!(replied, JournalFact::ModelReplied { .. });
                facts.push(replied);
                if is_accepted && let Some(message) = recovery::repair_warning(&retry.repairs_in_force()) {
                    facts.push(JournalFact::Warned { message });
                }
                facts.extend(warnings.into_iter().map(|message| JournalFact::Warned { message }));
            }
            StreamedReply::Failed(failure, call) => facts.push(self.failed_request(false).failure_fact(failure, call)),
            StreamedReply::Cancelled(text, call) => {
                // Text that the middleware has not seen is not stored.
                let text = if self.hooks().is_some() { String::new() } else { text };
                facts.push(JournalFact::ModelStopped { message_id, text, call });
            }
            StreamedReply::OutOfBudget => {}
        }
        facts
    }

    /// Streams a reply to subscribers, and asks the model to continue it if it stops at the token limit. Each request
    /// but the last adds its record to `facts`.
    async fn stream_reply(
        &self,
        request: ModelAttemptRequest<'_>,
        message_id: &str,
        facts: &mut Vec<JournalFact>,
    ) -> StreamedReply {
        let mut text = self.runner.live_writer(self.acting, LiveTextKind::Message, message_id);
        let mut reasoning = self.runner.live_writer(self.acting, LiveTextKind::Reasoning, message_id);
        let mut text_so_far = String::new();
        let mut allowance = self.allowance;
        // An `after_model` hook may remove or deny what the reply says, so nobody sees the reply before it has.
        let is_withheld = self.environment.agent.hooks.has(HookPoint::AfterModel);
        loop {
            let continued: Vec<_> = if text_so_far.is_empty() {
                Vec::new()
            } else {
                request.turns.iter().cloned().chain(continuation::turns(&text_so_far).map(Arc::new)).collect()
            };
            let request =
                if continued.is_empty() { request } else { ModelAttemptRequest { turns: &continued, ..request } };
            let mut on_delta = |delta: ReplyDelta<'_>| match delta {
                _ if is_withheld => {}
                ReplyDelta::Text(piece) => text.push(piece),
                ReplyDelta::Reasoning(piece) => reasoning.push(piece),
            };
            let (call, outcome) = self.attempt(request, &mut on_delta).await;
            let answer = match outcome {
                None => return StreamedReply::Cancelled(text.text(), call),
                Some(Err(failure)) => return StreamedReply::Failed(failure, call),
                Some(Ok(answer)) => answer,
            };
            let has_calls = answer.reply.calls().next().is_some();
            if !has_calls && answer.reply.text().trim().is_empty() {
                let reason = if answer.truncated {
                    "the reply reached the limit on tokens before it said anything; raise model.max_tokens"
                } else {
                    "the reply had no text and no tool call"
                };
                return StreamedReply::Failed(ModelFailure::unusable(&call.model, reason), call);
            }
            let reply = continuation::join(&text_so_far, answer.reply);
            // A call that was cut off gets an error result, from which the model goes on.
            if has_calls || !answer.truncated {
                return StreamedReply::Reply(FinishedReply { reply, ..answer }, call);
            }
            if facts.len() == MAX_CONTINUATIONS {
                let reason = format!(
                    "the reply was still cut off at the limit on tokens after it was continued {MAX_CONTINUATIONS} \
                     times; raise model.max_tokens"
                );
                let failure = ModelFailure {
                    cause: ModelFailureCause::Permanent,
                    retryable: false,
                    ..ModelFailure::unusable(&call.model, &reason)
                };
                return StreamedReply::Failed(failure, call);
            }
            text_so_far = reply.text();
            allowance.charge(&call);
            facts.push(JournalFact::ModelCut { call });
            if allowance.is_spent() {
                return StreamedReply::OutOfBudget;
            }
        }
    }

    /// Makes one request. The outcome is `None` if a cancel stopped the request.
    async fn attempt(
        &self,
        request: ModelAttemptRequest<'_>,
        on_delta: &mut (dyn FnMut(ReplyDelta<'_>) + Send),
    ) -> (ModelCall, Option<Result<FinishedReply, ModelFailure>>) {
        let model = &self.environment.agent.model;
        let started = Instant::now();
        let mut streamed_bytes = 0;
        let mut count_and_forward = |delta: ReplyDelta<'_>| {
            let (ReplyDelta::Text(piece) | ReplyDelta::Reasoning(piece)) = delta;
            streamed_bytes += piece.len();
            on_delta(delta);
        };
        let attempt = model.attempt(request, self.retry.at, &mut count_and_forward);
        let attempt = self.runner.cancel.run_until_cancelled(attempt).await;
        // The deltas lack the arguments of tool calls, but a cancel leaves nothing else to go by.
        let reply_bytes = attempt.as_ref().map_or(streamed_bytes, |attempt| attempt.reply_bytes);
        let is_usage_complete = attempt.as_ref().is_some_and(|attempt| attempt.is_usage_complete);
        let (mut call, outcome) = match attempt {
            Some(ModelAttempt { call, outcome, .. }) => (call, Some(outcome)),
            None => {
                let duration_ms = u64::try_from(started.elapsed().as_millis()).unwrap_or(u64::MAX);
                (ModelCall { model: model.label(self.retry.at).into(), duration_ms, ..ModelCall::default() }, None)
            }
        };
        // The budgets are charged an estimate of what the provider may bill and did not count.
        let price = model.price(self.retry.at);
        if !is_usage_complete && (self.allowance.tokens.is_some() || price.is_some()) {
            let reply = outcome.as_ref().and_then(|outcome| outcome.as_ref().ok()).map(|answer| &answer.reply);
            let estimate = compaction::with_estimated_tokens(call.usage, request, reply, reply_bytes);
            call.estimated_tokens =
                (estimate.input_tokens - call.usage.input_tokens) + (estimate.output_tokens - call.usage.output_tokens);
            call.estimated_cost = price.map(|price| price.cost_of(estimate)).unwrap_or_default();
        }
        (call, outcome)
    }

    /// Passes a complete reply through the middleware and the review, and returns the fact to record.
    async fn review_complete_reply(
        &self,
        tool_executor: &ToolExecutor,
        message_id: String,
        mut reply: AssistantReply,
        call: ModelCall,
        reminder: Option<ModelReminder>,
    ) -> JournalFact {
        if let Some(hooks) = self.hooks() {
            let scope = self.runner.scope(&self.acting.path);
            let revising = middleware::run_after_model(hooks, reply, call.usage, &scope, &self.frame.history.turns);
            reply = match self.runner.cancel.run_until_cancelled(revising).await {
                Some(Ok(reply)) => reply,
                Some(Err(message)) => return hook_failed(Some(call), message),
                None => return JournalFact::ModelStopped { message_id, text: String::new(), call },
            };
        }
        let ReplyReview { plans, converted, direct, answer } =
            review_reply(self.runner, self.acting, self.environment, tool_executor, self.frame, &reply).await;
        JournalFact::ModelReplied { message_id, reply, call, plans, direct, answer, converted, reminder }
    }

    fn hooks(&self) -> Option<MiddlewareChain<'_>> {
        MiddlewareChain::if_any(&self.environment.middleware.around_model)
    }

    /// Returns the request as the middleware left it, or `None` if there is no middleware. The error holds the facts to
    /// record instead of asking the model: a hook's failure, or no facts after a cancel.
    async fn before_model(
        &self,
        request: ModelAttemptRequest<'_>,
    ) -> Result<Option<middleware::RevisedModelRequest>, Vec<JournalFact>> {
        let Some(hooks) = self.hooks() else { return Ok(None) };
        match self.runner.cancel.run_until_cancelled(middleware::run_before_model(hooks, request)).await {
            Some(revised) => revised.map(Some).map_err(|message| vec![hook_failed(None, message)]),
            None => Err(Vec::new()),
        }
    }

    fn failed_request(&self, is_summary: bool) -> FailedModelRequest<'_> {
        let model = &self.environment.agent.model;
        FailedModelRequest { model, frame: self.frame, gauge: self.gauge, retry: self.retry, is_summary }
    }
}

/// Returns a failure that ends only this agent, and that no fallback model retries.
fn hook_failed(call: Option<ModelCall>, message: String) -> JournalFact {
    JournalFact::ModelFailed { call, message, retryable: false, retry: None, window: None, refused: false }
}
