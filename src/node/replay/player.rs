//! Gives an execution the recorded replies and the recorded results of outside calls, and holds overlapping subagents
//! to the recorded order.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::recorded_hooks;
use crate::core::protocol::{FrameId, MessageCall, ToolArgs, ToolErrorCode};
use crate::expectation::ExpectationCheck;
use crate::extension::{ModelReply, ModelRequest, Provider, ProviderError, Replay, ReplayedAnswer, TextSink};
use crate::recording::{RecordedCall, RecordedStep, Recording, replayed_files};

/// If nothing has run for this long, the call that others wait for is not going to come, and the order is given up.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
const MISSING_SUMMARY: &str = "The record of this test has no summary of the earlier messages.";

/// What the person did between two replies. The model's reply waits until `done` is dropped.
pub(super) struct OwnerCue {
    /// An upload, steering input or an edit to a host folder. `None` says that the record of the turn ends here.
    pub step: Option<RecordedStep>,
    pub done: oneshot::Sender<()>,
}

pub(super) struct Player {
    /// Whether a real model or a script gives the replies.
    pub is_live: bool,
    /// Every recorded call has an id here, and is in the order of the test.
    calls: Vec<RecordedCall>,
    outside_tools: BTreeSet<String>,
    /// For each call that has an `order`: the token that its end cancels, and that of the call before it.
    turns: HashMap<String, (CancellationToken, Option<CancellationToken>)>,
    has_given_up_order: AtomicBool,
    cues: mpsc::UnboundedSender<OwnerCue>,
    pub state: Mutex<PlayerState>,
}

#[derive(Default)]
pub(super) struct PlayerState {
    /// The steps that each agent has left.
    pub steps: HashMap<FrameId, VecDeque<RecordedStep>>,
    /// The `task` call that each subagent works for.
    task_calls: HashMap<FrameId, String>,
    pub final_check: Option<ExpectationCheck>,
    pub final_failures: Option<Vec<String>>,
    /// The names of the tools that were called outside in a way that the record lacks.
    pub unanswered: BTreeSet<String>,
    /// The positions in `calls` of the answers that a live run has used.
    used: BTreeSet<usize>,
    /// Each answer that a hook refused, with the reason.
    refusals: Vec<(String, String)>,
    begun: Vec<CancellationToken>,
}

impl Player {
    /// Gives each call of the test an id.
    pub fn new(
        test: &mut Recording,
        is_live: bool,
        outside_tools: BTreeSet<String>,
        cues: mpsc::UnboundedSender<OwnerCue>,
    ) -> Self {
        let mut count = 0;
        test.visit_steps(&mut |step| {
            for call in &mut step.calls {
                count += 1;
                call.id.get_or_insert_with(|| format!("recorded-{count}"));
            }
        });
        let mut turns = HashMap::new();
        for step in test.turns.iter().flat_map(|turn| &turn.steps).filter(|_| !is_live) {
            let mut ordered = step.all_calls();
            ordered.retain(|call| call.order.is_some());
            ordered.sort_by_key(|call| call.order);
            let mut previous = None;
            for id in ordered.into_iter().flat_map(|call| call.id.clone()) {
                let ended = CancellationToken::new();
                turns.insert(id, (ended.clone(), previous.replace(ended)));
            }
        }
        let calls = test.calls().into_iter().cloned().collect();
        Self { is_live, calls, outside_tools, turns, has_given_up_order: false.into(), cues, state: Mutex::default() }
    }

    /// Finds a call in the record. A live model's call is known by its name and arguments. If the record has several
    /// such calls, they are used in their order, and the last one again and again.
    pub fn find_call(&self, id: &str, name: &str, args: &ToolArgs) -> Option<(usize, &RecordedCall)> {
        let mut calls = self.calls.iter().enumerate();
        if !self.is_live {
            return calls.find(|(_, call)| call.id.as_deref() == Some(id));
        }
        let alike = Vec::from_iter(calls.filter(|(_, call)| call.name == name && call.args == *args));
        let state = self.state.lock();
        alike.iter().find(|(index, _)| !state.used.contains(index)).or(alike.last()).copied()
    }

    async fn cue(&self, step: Option<RecordedStep>) {
        let (done, finished) = oneshot::channel();
        // Either end is gone only once the test is over.
        let _ = self.cues.send(OwnerCue { step, done });
        let _ = finished.await;
    }

    /// Waits until the call before this one has ended, and returns the token that the end of this one must cancel.
    async fn begin_turn(&self, call_id: &str) -> Option<CancellationToken> {
        let (ended, previous) = self.turns.get(call_id)?;
        let progress = || {
            let state = self.state.lock();
            state.begun.iter().all(CancellationToken::is_cancelled).then_some(state.begun.len())
        };
        while let Some(previous) = previous.as_ref().filter(|_| !self.has_given_up_order.load(Ordering::Relaxed)) {
            let before = progress();
            if tokio::time::timeout(STALL_TIMEOUT, previous.cancelled()).await.is_ok() {
                break;
            }
            if before.is_some() && progress() == before {
                self.has_given_up_order.store(true, Ordering::Relaxed);
            }
        }
        self.state.lock().begun.push(ended.clone());
        Some(ended.clone())
    }

    /// Returns the `task` call of a subagent whose only remaining reply is its answer.
    fn task_about_to_end(&self, frame: FrameId) -> Option<String> {
        let state = self.state.lock();
        let mut replies = state.steps.get(&frame)?.iter().filter(|step| step.is_reply());
        let is_answer = replies.next()?.calls.is_empty() && replies.next().is_none();
        state.task_calls.get(&frame).filter(|_| is_answer).cloned()
    }

    fn next_step_if(&self, frame: FrameId, is_wanted: impl Fn(&RecordedStep) -> bool) -> Option<RecordedStep> {
        self.state.lock().steps.get_mut(&frame)?.pop_front_if(|step| is_wanted(step))
    }
}

impl Provider for Player {
    async fn reply(&self, request: &ModelRequest, _stream: &mut TextSink<'_>) -> Result<ModelReply, ProviderError> {
        let Some(frame) = request.scope.step_of else {
            let state = self.state.lock();
            let summary = state.steps.values().find_map(|steps| steps.front()?.summary.clone());
            return Ok(ModelReply::new(summary.unwrap_or(MISSING_SUMMARY.into())));
        };
        while let Some(step) = self.next_step_if(frame, |step| !step.is_reply()) {
            if !step.upload.is_empty() {
                self.cue(Some(step)).await;
            }
        }
        if let Some(task_call) = self.task_about_to_end(frame) {
            self.begin_turn(&task_call).await;
        }
        let Some(step) = self.next_step_if(frame, |_| true) else {
            if frame == FrameId::MAIN {
                self.cue(None).await;
            }
            return Err(ProviderError::Lasting("the record has no further reply".into()));
        };
        if !step.host_files.is_empty() {
            self.cue(Some(step.clone())).await;
        }
        // Steering input has to be waiting by the time that this reply's calls have ended.
        let following = {
            let mut state = self.state.lock();
            let left = state.steps.get(&frame).into_iter().flatten();
            let following = Vec::from_iter(left.take_while(|step| !step.is_reply()).cloned());
            let reasons = following.iter().flat_map(|step| step.check_failed.clone());
            state.refusals.extend(reasons.map(|reason| (step.text.clone(), reason)));
            following
        };
        for steering in following.into_iter().filter(|step| step.steer.is_some()) {
            self.cue(Some(steering)).await;
        }
        let as_call =
            |call: RecordedCall| MessageCall { id: call.id.unwrap_or_default(), name: call.name, args: call.args };
        Ok(ModelReply { tool_calls: step.calls.into_iter().map(as_call).collect(), ..ModelReply::new(step.text) })
    }
}

impl Replay for Player {
    fn note_subagent(&self, frame: FrameId, task_call: &str) {
        self.state.lock().task_calls.insert(frame, task_call.into());
        if let Some(call) = self.calls.iter().find(|call| call.id.as_deref() == Some(task_call)) {
            self.state.lock().steps.entry(frame).or_insert_with(|| call.steps.clone().into());
        }
    }

    fn wait_for_turn<'a>(&'a self, call_id: &'a str) -> BoxFuture<'a, Option<DropGuard>> {
        // A `task` call takes its turn with the subagent's answer.
        let is_task = self.calls.iter().any(|call| call.id.as_deref() == Some(call_id) && !call.steps.is_empty());
        Box::pin(async move { if is_task { None } else { self.begin_turn(call_id).await.map(|it| it.drop_guard()) } })
    }

    fn end_of_task(&self, call_id: &str) -> Option<DropGuard> {
        self.turns.get(call_id).map(|(ended, _)| ended.clone().drop_guard())
    }

    fn answers(&self, call_id: &str, name: &str, args: &ToolArgs) -> bool {
        // A live model's call is not cut off merely because the recorded one was.
        let applies = |call: &RecordedCall| {
            call.outside && !(self.is_live && call.compare == Some(false) && call.error.is_some())
        };
        self.outside_tools.contains(name) || self.find_call(call_id, name, args).is_some_and(|(_, call)| applies(call))
    }

    fn take_answer(&self, call_id: &str, name: &str, args: &ToolArgs) -> Option<ReplayedAnswer> {
        if !self.answers(call_id, name, args) {
            return None;
        }
        let Some((index, call)) = self.find_call(call_id, name, args) else {
            self.state.lock().unanswered.insert(name.into());
            let text = format!("{name} did not run: this is a test, and its record has no answer for these arguments.");
            return Some(ReplayedAnswer { text, error: Some(ToolErrorCode::Unavailable), files: Vec::new() });
        };
        self.state.lock().used.insert(index);
        Some(ReplayedAnswer { text: call.result.clone(), error: call.error, files: replayed_files(&call.files) })
    }

    fn supplies_replies(&self) -> bool {
        !self.is_live
    }

    fn answer_hook(&self, event: &Value) -> Value {
        let text = |key: &str| event[key].as_str().unwrap_or_default();
        let args = event["args"].as_object().cloned().unwrap_or_default();
        let call = self.find_call(text("tool_call_id"), text("name"), &args).map(|(_, call)| call);
        match text("hook") {
            "before_tool" => recorded_hooks::before_tool(call),
            "after_tool" if !self.is_live => call.map_or(Value::Null, recorded_hooks::after_tool),
            "before_stop" => {
                let mut state = self.state.lock();
                let index = state.refusals.iter().position(|(answer, _)| answer == text("output"));
                recorded_hooks::before_stop(index.map(|index| state.refusals.remove(index).1))
            }
            _ => Value::Null,
        }
    }

    fn final_check(&self) -> Option<ExpectationCheck> {
        self.state.lock().final_check.clone()
    }

    fn report_final_check(&self, failures: Vec<String>) {
        self.state.lock().final_failures = Some(failures);
    }
}
