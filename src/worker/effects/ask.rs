//! One request to the model: for the agent's next step, or first for a summary of its conversation.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::compaction::{self, Gauge};
use super::equipment::Equipment;
use super::{Run, Seat, answer, step};
use crate::extension::Hooks;
use crate::journal::{Access, Client, Fact, FrameId, Plan, Retry};
use crate::machine::Frame;
use crate::model::{Answer, Attempt, Delta, Encodings, Failure, Request};
use crate::protocol::{ExecutionError, ModelCall, Reply, new_id};
use crate::tools::{Kit, Reach, Verdict};
use crate::worker::{LiveKind, blocking};

impl Run {
    /// A `metered` call is charged to a token budget.
    pub(super) async fn ask(
        &self,
        seat: &Seat,
        frame: &Frame,
        client: &Client,
        retry: Retry,
        metered: bool,
    ) -> Result<Vec<Fact>, ExecutionError> {
        let equipment = self.equip(&seat.agent).await?;
        if !self.wait_out(retry).await || (seat.frame == FrameId::MAIN && self.steered.load(Ordering::Relaxed)) {
            return Ok(Vec::new());
        }
        let kit = equipment.kit.with_client_tools(&client.tools);
        let (mut system, tools) = (equipment.system_prompt(&frame.setup), kit.specs(&frame.loaded));
        if !client.notes.is_empty() {
            system = format!("{system}\n\n{}", client.notes);
        }
        let (config, history) = (&equipment.agent.definition.model, &frame.history);
        let config = std::iter::successors(Some(config), |it| it.fallback.as_deref())
            .take(retry.at.model as usize + 1)
            .last()
            .unwrap_or(config);
        let declared =
            config.context_window.map(|window| u64::from(window - config.max_tokens.unwrap_or(0).min(window / 2)));
        let gauge = Gauge { history, system: &system, tools: &tools, declared };
        let summary = gauge.cut().map(|dropped| (dropped, [gauge.record(dropped)]));

        let (message_id, scope) = (new_id(), &self.scope(seat));
        let mut text = self.writer(seat, LiveKind::Message, &message_id);
        let mut reasoning = self.writer(seat, LiveKind::Reasoning, &message_id);
        let mut streamed = 0;
        let mut on_delta = |delta: Delta<'_>| {
            let (writer, piece) = match delta {
                Delta::Text(piece) => (&mut text, piece),
                Delta::Reasoning(piece) => (&mut reasoning, piece),
            };
            streamed += piece.len();
            if summary.is_none() {
                writer.push(piece);
            }
        };
        let (kept, once) = (self.encodings.lock().entry(seat.frame).or_default().clone(), Encodings::default());
        let request = match &summary {
            Some((_, record)) => {
                Request { scope, system: compaction::INSTRUCTIONS, turns: record, tools: &[], cache: &once }
            }
            None => Request { scope, system: &system, turns: &history.turns, tools: &tools, cache: &kept },
        };
        let hooks = Hooks::of(&equipment.agent.definition.code.middleware);
        let revised = match hooks {
            Some(hooks) => match self.cancel.run_until_cancelled(step::before(hooks, request)).await {
                Some(Ok(revised)) => Some(revised),
                Some(Err(message)) => return Ok(hook_failed(None, message)),
                None => return Ok(Vec::new()),
            },
            None => None,
        };
        let request = revised.as_ref().map_or(request, |revised| revised.over(request));

        let (model, began) = (&equipment.agent.model, Instant::now());
        let attempt = model.attempt(request, retry.at, &mut on_delta);
        let Some(Attempt { mut call, outcome }) = self.cancel.run_until_cancelled(attempt).await else {
            let (model, duration_ms) = (model.label(retry.at).into(), milliseconds(began.elapsed()));
            let call = ModelCall { model, duration_ms, ..ModelCall::default() };
            // Text that the middleware has not seen is not stored.
            let text = if hooks.is_some() { String::new() } else { text.text() };
            return Ok(vec![Fact::ModelStopped { message_id, text, call }]);
        };
        if metered {
            let reply = outcome.as_ref().ok().map(|answer| &answer.reply);
            call.estimated_tokens = compaction::uncounted(call.usage, request, reply, streamed);
        }
        Ok(match (outcome, summary) {
            (Ok(Answer { reply, .. }), Some((dropped, _))) => compacted(dropped, reply.text(), call),
            (Ok(Answer { mut reply, warnings, .. }), None) => {
                if let Some(hooks) = hooks {
                    let revising = step::after(hooks, reply, call.usage, scope, &history.turns);
                    reply = match self.cancel.run_until_cancelled(revising).await {
                        Some(Ok(reply)) => reply,
                        Some(Err(message)) => return Ok(hook_failed(Some(call), message)),
                        None => return Ok(vec![Fact::ModelStopped { message_id, text: String::new(), call }]),
                    };
                }
                let replied = judge(&equipment, &kit, frame, message_id, reply, call).await;
                [replied].into_iter().chain(warnings.into_iter().map(|message| Fact::Warned { message })).collect()
            }
            (Err(Failure { message, retryable, overflow, next }), summary) => {
                let window = overflow.then(|| gauge.after_overflow(summary.is_some())).flatten();
                let next = window.map(|_| (retry.at, Duration::ZERO)).or(next);
                let retry = next.map(|(at, delay)| Retry { at, delay_ms: milliseconds(delay) });
                vec![Fact::ModelFailed { call: Some(call), message, retryable, retry, window }]
            }
        })
    }

    /// Gives whether the model is still to be asked.
    async fn wait_out(&self, retry: Retry) -> bool {
        if retry.delay_ms > 0 {
            tokio::select! {
                () = tokio::time::sleep(Duration::from_millis(retry.delay_ms)) => {}
                () = self.cancel.cancelled() => {}
                () = self.node.leaving.cancelled() => {}
            }
        }
        !self.cancel.is_cancelled() && !self.node.leaving.is_cancelled()
    }
}

/// Ends this agent alone, and tries no fallback.
fn hook_failed(call: Option<ModelCall>, message: String) -> Vec<Fact> {
    vec![Fact::ModelFailed { call, message, retryable: false, retry: None, window: None }]
}

fn compacted(dropped: usize, summary: String, call: ModelCall) -> Vec<Fact> {
    if !summary.trim().is_empty() {
        return vec![Fact::Compacted { dropped, summary, call }];
    }
    let summary = "(No summary could be made. Look at the files to see what has been done.)".into();
    let message = "the model gave an empty summary, so the agent has lost its earlier steps".into();
    vec![Fact::Compacted { dropped, summary, call }, Fact::Warned { message }]
}

/// The reply, with what the tool door makes of each call or, where it has none, the schema of its answer.
async fn judge(
    equipment: &Equipment,
    kit: &Kit,
    frame: &Frame,
    message_id: String,
    reply: Reply,
    call: ModelCall,
) -> Fact {
    let (mut plans, mut all_direct) = (Vec::new(), true);
    for call in reply.calls() {
        plans.push(match kit.review(call, &frame.loaded, &equipment.sandbox).await {
            Verdict::Refuse { error, message } => Plan::Refuse { error, message },
            Verdict::Client => {
                all_direct = false;
                Plan::Client {}
            }
            Verdict::Allow { reach, ask, question, direct } => {
                all_direct &= direct;
                let access = match reach {
                    Reach::Reads => Access::Reads,
                    Reach::Files => Access::Writes,
                    Reach::Outside => Access::Outside,
                    Reach::Repeatable => Access::Repeatable,
                    Reach::Delegates => Access::Delegates,
                };
                ask.map_or(Plan::Run(access), |allowed| Plan::Ask { access, allowed, question })
            }
        });
    }
    let answer =
        match equipment.agent.response_format.clone().filter(|_| plans.is_empty()).map(|schema| (schema, reply.text()))
        {
            Some((schema, text)) => Some(blocking(move || answer::check(&text, &schema)).await),
            None => None,
        };
    Fact::ModelReplied { message_id, reply, call, direct: all_direct && !plans.is_empty(), plans, answer }
}

fn milliseconds(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}
