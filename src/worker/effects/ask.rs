//! Asks the model: for the agent's next step, or first for a summary of its conversation.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::compaction::{self, Gauge};
use super::continuation::{self, MAX_CONTINUATIONS};
use super::equipment::Equipment;
use super::judgement::{Judgement, judge};
use super::recovery::{self, Recovery};
use super::{Run, Seat, reminder, step};
use crate::core::journal::{Client, Fact, FrameId, Reminder, Retry};
use crate::core::machine::{Frame, Loop};
use crate::core::protocol::{ExecutionError, ModelCall, Reply, new_id};
use crate::extension::Hooks;
use crate::model::{Answer, Attempt, Blame, Cause, Delta, Encodings, Failure, Request};
use crate::tools::Kit;
use crate::worker::LiveKind;

/// What the requests of one effect have in common.
struct Asking<'a> {
    run: &'a Run,
    seat: &'a Seat,
    frame: &'a Frame,
    equipment: &'a Equipment,
    retry: &'a Retry,
    gauge: &'a Gauge<'a>,
    /// `None` where no budget limits them.
    tokens_left: Option<u64>,
}

/// How the requests for one reply ended. The [`ModelCall`] is that of the last.
enum Written {
    Reply(Answer, ModelCall),
    Failed(Failure, ModelCall),
    /// With the text so far.
    Cancelled(String, ModelCall),
    /// The reply was cut off, and the budget has no tokens left for the rest.
    OutOfTokens,
}

impl Run {
    pub(super) async fn ask(
        &self,
        seat: &Seat,
        frame: &Frame,
        client: &Client,
        retry: &Retry,
        tokens_left: Option<u64>,
    ) -> Result<Vec<Fact>, ExecutionError> {
        let equipment = self.equip(&seat.agent).await?;
        if !self.wait_out(retry).await || (seat.frame == FrameId::MAIN && self.steered.load(Ordering::Relaxed)) {
            return Ok(Vec::new());
        }
        let loop_warning = match frame.recent_steps.check() {
            Some(Loop::Stop(message)) => return Ok(vec![Fact::LoopDetected { message }]),
            Some(Loop::Warn(warning)) => Some(warning),
            None => None,
        };
        let kit = equipment.kit.with_client_tools(&client.tools);
        let tools = kit.specs(&frame.loaded);
        let mut system = equipment.system_prompt(&frame.setup);
        if !client.notes.is_empty() {
            system = format!("{system}\n\n{}", client.notes);
        }
        let first = &equipment.agent.definition.model;
        let chain = std::iter::successors(Some(first), |config| config.fallback.as_deref());
        let config = chain.take(retry.at.model as usize + 1).last().unwrap_or(first);
        let declared =
            config.context_window.map(|window| u64::from(window - config.max_tokens.unwrap_or(0).min(window / 2)));
        let gauge = Gauge { history: &frame.history, system: &system, tools: &tools, declared };

        let asking = Asking { run: self, seat, frame, equipment: &equipment, retry, gauge: &gauge, tokens_left };
        Ok(match gauge.cut() {
            Some(dropped) => asking.summarise(dropped).await,
            None => asking.step(&kit, loop_warning).await,
        })
    }

    /// Gives whether the model is still to be asked.
    async fn wait_out(&self, retry: &Retry) -> bool {
        if !retry.sleep().is_zero() {
            tokio::select! {
                () = tokio::time::sleep(retry.sleep()) => {}
                () = self.cancel.cancelled() => {}
                () = self.node.leaving.cancelled() => {}
            }
        }
        !self.cancel.is_cancelled() && !self.node.leaving.is_cancelled()
    }
}

impl Asking<'_> {
    /// Asks for a summary of the first `dropped` turns.
    async fn summarise(&self, dropped: usize) -> Vec<Fact> {
        let request = Request {
            scope: &self.run.scope(self.seat),
            system: compaction::INSTRUCTIONS,
            turns: &[self.gauge.record(dropped, self.retry.at.unusable_replies)],
            tools: &[],
            cache: &Encodings::default(),
        };
        let revised = match self.before_model(request).await {
            Ok(revised) => revised,
            Err(facts) => return facts,
        };
        let request = revised.as_ref().map_or(request, |revised| revised.over(request));
        let (call, outcome) = self.attempt(request, &mut |_| {}).await;
        let failure = match outcome.map(|outcome| outcome.map(|answer| self.gauge.usable_summary(&answer))) {
            None => return vec![Fact::ModelStopped { message_id: new_id(), text: String::new(), call }],
            Some(Ok(Ok(summary))) => return vec![Fact::Compacted { dropped, summary, call }],
            Some(Ok(Err(why))) => Failure::unusable(&call.model, why),
            Some(Err(failure)) => failure,
        };
        // A history that is too long to send, and that no provider will read to summarise it, would block the thread.
        let is_blocked = failure.cause == Cause::Refused(Blame::Content) && self.frame.was_refused;
        match self.recovery(true).after(failure, call.clone()) {
            Fact::ModelFailed { retry: None, .. } if is_blocked => {
                let summary = "(The earlier messages are left out, because the provider refused to read them.)".into();
                let message = "The provider's content filter refused to summarise the earlier messages, so the model \
                               no longer sees them. The thread's messages are unchanged."
                    .into();
                vec![Fact::Compacted { dropped, summary, call }, Fact::Warned { message }]
            }
            failed => vec![failed],
        }
    }

    /// Asks for the agent's next step.
    async fn step(&self, kit: &Kit, loop_warning: Option<&str>) -> Vec<Fact> {
        let Self { run, seat, frame, equipment, retry, gauge, .. } = *self;
        let nudge = (retry.at.unusable_replies > 0).then_some(reminder::AFTER_UNUSABLE_REPLY);
        let warnings: Vec<_> = loop_warning.into_iter().chain(nudge).collect();
        let reminder = reminder::due(frame, &equipment.sandbox, &warnings).await;
        // The machine makes the same changes to the history once there is a reply.
        let mut history = recovery::repaired(&frame.history, &retry.repairs_in_force());
        reminder.iter().for_each(|reminder| history.remind(reminder));

        let cache = match retry.repairs.is_empty() {
            true => run.encodings.lock().entry(seat.frame).or_default().clone(),
            false => Arc::default(),
        };
        if history.strict_shape {
            cache.set_strict();
        }
        let scope = &run.scope(seat);
        let request = Request { scope, system: gauge.system, turns: &history.turns, tools: gauge.tools, cache: &cache };
        let revised = match self.before_model(request).await {
            Ok(revised) => revised,
            Err(facts) => return facts,
        };
        let request = revised.as_ref().map_or(request, |revised| revised.over(request));

        let message_id = new_id();
        let mut facts = Vec::new();
        match self.write_reply(request, &message_id, &mut facts).await {
            Written::Reply(Answer { reply, warnings, .. }, call) => {
                let replied = self.accept(kit, message_id, reply, call, reminder).await;
                let is_kept = matches!(replied, Fact::ModelReplied { .. });
                facts.push(replied);
                let repaired = recovery::warning(&retry.repairs_in_force()).filter(|_| is_kept);
                facts.extend(repaired.into_iter().chain(warnings).map(|message| Fact::Warned { message }));
            }
            Written::Failed(failure, call) => facts.push(self.recovery(false).after(failure, call)),
            Written::Cancelled(text, call) => {
                // Text that the middleware has not seen is not stored.
                let text = if self.hooks().is_some() { String::new() } else { text };
                facts.push(Fact::ModelStopped { message_id, text, call });
            }
            Written::OutOfTokens => {}
        }
        facts
    }

    /// Streams a reply to subscribers, and has it continued where it stops at the limit on tokens. Each request that is
    /// followed by another adds its record to `facts`.
    async fn write_reply(&self, request: Request<'_>, message_id: &str, facts: &mut Vec<Fact>) -> Written {
        let mut text = self.run.writer(self.seat, LiveKind::Message, message_id);
        let mut reasoning = self.run.writer(self.seat, LiveKind::Reasoning, message_id);
        let mut so_far = String::new();
        let mut spent = 0u64;
        loop {
            let continued: Vec<_> = match so_far.is_empty() {
                true => Vec::new(),
                false => request.turns.iter().cloned().chain(continuation::turns(&so_far).map(Arc::new)).collect(),
            };
            let request = if continued.is_empty() { request } else { Request { turns: &continued, ..request } };
            let mut on_delta = |delta: Delta<'_>| match delta {
                Delta::Text(piece) => text.push(piece),
                Delta::Reasoning(piece) => reasoning.push(piece),
            };
            let (call, answer) = match self.attempt(request, &mut on_delta).await {
                (call, None) => return Written::Cancelled(text.text(), call),
                (call, Some(Err(failure))) => return Written::Failed(failure, call),
                (call, Some(Ok(answer))) => (call, answer),
            };
            let has_calls = answer.reply.calls().next().is_some();
            if !has_calls && answer.reply.text().trim().is_empty() {
                let why = match answer.cut {
                    true => "the reply reached the limit on tokens before it said anything; raise model.max_tokens",
                    false => "the reply had no text and no tool call",
                };
                return Written::Failed(Failure::unusable(&call.model, why), call);
            }
            let reply = continuation::join(&so_far, answer.reply);
            // A call that was cut off gets an error result, from which the model goes on.
            if has_calls || !answer.cut {
                return Written::Reply(Answer { reply, ..answer }, call);
            }
            if facts.len() == MAX_CONTINUATIONS {
                let why = format!(
                    "the reply was still cut off at the limit on tokens after it was continued {MAX_CONTINUATIONS} \
                     times; raise model.max_tokens"
                );
                let failure =
                    Failure { cause: Cause::Permanent, retryable: false, ..Failure::unusable(&call.model, &why) };
                return Written::Failed(failure, call);
            }
            so_far = reply.text();
            spent = spent.saturating_add(call.charged_tokens());
            facts.push(Fact::ModelCut { call });
            if self.tokens_left.is_some_and(|left| spent >= left) {
                return Written::OutOfTokens;
            }
        }
    }

    /// Makes one request. It has no outcome where a cancel stopped it.
    async fn attempt(
        &self,
        request: Request<'_>,
        on_delta: &mut (dyn FnMut(Delta<'_>) + Send),
    ) -> (ModelCall, Option<Result<Answer, Failure>>) {
        let model = &self.equipment.agent.model;
        let began = Instant::now();
        let mut streamed = 0;
        let mut counting = |delta: Delta<'_>| {
            let (Delta::Text(piece) | Delta::Reasoning(piece)) = delta;
            streamed += piece.len();
            on_delta(delta);
        };
        let attempt = model.attempt(request, self.retry.at, &mut counting);
        let Some(Attempt { mut call, outcome }) = self.run.cancel.run_until_cancelled(attempt).await else {
            let duration_ms = u64::try_from(began.elapsed().as_millis()).unwrap_or(u64::MAX);
            return (ModelCall { model: model.label(self.retry.at).into(), duration_ms, ..ModelCall::default() }, None);
        };
        if self.tokens_left.is_some() {
            let reply = outcome.as_ref().ok().map(|answer| &answer.reply);
            call.estimated_tokens = compaction::uncounted(call.usage, request, reply, streamed);
        }
        (call, Some(outcome))
    }

    /// Passes a whole reply through the middleware and the tool door.
    async fn accept(
        &self,
        kit: &Kit,
        message_id: String,
        mut reply: Reply,
        call: ModelCall,
        reminder: Option<Reminder>,
    ) -> Fact {
        if let Some(hooks) = self.hooks() {
            let scope = self.run.scope(self.seat);
            let revising = step::after(hooks, reply, call.usage, &scope, &self.frame.history.turns);
            reply = match self.run.cancel.run_until_cancelled(revising).await {
                Some(Ok(reply)) => reply,
                Some(Err(message)) => return hook_failed(Some(call), message),
                None => return Fact::ModelStopped { message_id, text: String::new(), call },
            };
        }
        let Judgement { plans, converted, direct, answer } = judge(self.equipment, kit, self.frame, &reply).await;
        Fact::ModelReplied { message_id, reply, call, plans, direct, answer, converted, reminder }
    }

    fn hooks(&self) -> Option<Hooks<'_>> {
        Hooks::of(&self.equipment.agent.definition.code.middleware)
    }

    /// The request as the middleware left it, or `None` without middleware. The error is what to record in place of
    /// asking the model: a hook's failure, or nothing after a cancel.
    async fn before_model(&self, request: Request<'_>) -> Result<Option<step::Revised>, Vec<Fact>> {
        let Some(hooks) = self.hooks() else { return Ok(None) };
        match self.run.cancel.run_until_cancelled(step::before(hooks, request)).await {
            Some(revised) => revised.map(Some).map_err(|message| vec![hook_failed(None, message)]),
            None => Err(Vec::new()),
        }
    }

    fn recovery(&self, is_summary: bool) -> Recovery<'_> {
        let model = &self.equipment.agent.model;
        Recovery { model, frame: self.frame, gauge: self.gauge, retry: self.retry, is_summary }
    }
}

/// Ends this agent alone, and tries no fallback.
fn hook_failed(call: Option<ModelCall>, message: String) -> Fact {
    Fact::ModelFailed { call, message, retryable: false, retry: None, window: None, refused: false }
}
