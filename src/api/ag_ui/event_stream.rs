//! Translates an execution's events into the events of one AG-UI run.
//!
//! It keeps the order that clients verify: every message and subagent that is opened is closed before the run finishes.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use bytes::Bytes;
use serde_json::{Value, json};

use super::exchange::RunEventSource;
use super::input::FrontEndState;
use super::interrupts::pause_outcome;
use super::messages::{render_message, result_id, result_message, with_subagent};
use super::open_reply::AgUiOpenReply;
use crate::api::http::sse;
use crate::core::protocol::{
    ErrorCode, Event, EventBody, Execution, ExecutionError, ExecutionStatus, Interrupt, JournalPosition, Owner,
    RequestError, ResultStatus, Todo,
};
use crate::engine::{Engine, ExecutionWatch};

/// Clients refuse a frame of 10 MB.
const MAX_FRAME_BYTES: usize = 9 << 20;

/// The id of the `task` call that began a subagent, or `None` for the main agent.
type SubagentRunId = Option<String>;

/// Why an AG-UI run is over.
enum AgUiRunEnd {
    Paused(Vec<Interrupt>),
    Completed { structured_output: Option<Value> },
    Failed(ExecutionError),
    Cancelled,
}

impl From<Execution> for AgUiRunEnd {
    fn from(execution: Execution) -> Self {
        if let Some(error) = execution.error {
            return Self::Failed(error);
        }
        match execution.status {
            ExecutionStatus::Interrupted => Self::Paused(execution.interrupts),
            ExecutionStatus::Cancelled => Self::Cancelled,
            _ => Self::Completed { structured_output: execution.structured_output },
        }
    }
}

/// The events of one AG-UI run, from `RUN_STARTED` to `RUN_FINISHED` or `RUN_ERROR`.
pub struct AgUiEventStream {
    engine: Engine,
    owner: Owner,
    front_end: FrontEndState,
    /// What came of the request. It is taken when the run begins.
    source: Option<Result<RunEventSource, RequestError>>,
    /// The execution's events. The watch is dropped when the run finishes.
    watch: Option<Box<ExecutionWatch>>,
    /// The reply that each agent is in the middle of.
    open_replies: HashMap<SubagentRunId, AgUiOpenReply>,
    /// The subagents that have started in this run and not finished, parents first.
    open_subagents: Vec<String>,
    /// The size of the subagents' messages that this run has added to the front end's side messages.
    added_side_bytes: usize,
    /// The events that are ready to be sent.
    queued: Vec<Value>,
}

impl AgUiEventStream {
    pub fn new(
        engine: Engine,
        owner: Owner,
        front_end: FrontEndState,
        source: Result<RunEventSource, RequestError>,
    ) -> Self {
        Self {
            engine,
            owner,
            front_end,
            source: Some(source),
            watch: None,
            open_replies: HashMap::new(),
            open_subagents: Vec::new(),
            added_side_bytes: 0,
            queued: Vec::new(),
        }
    }

    /// Waits for events, and returns them as server-sent event frames. Returns `None` after the run's last event.
    pub async fn next_frames(&mut self) -> Result<Option<Bytes>, RequestError> {
        while self.queued.is_empty() {
            let result = if let Some(source) = self.source.take() {
                self.begin(source).await
            } else if let Some(watch) = self.watch.take() {
                self.translate_next_batch(watch).await
            } else {
                return Ok(None);
            };
            if let Err(RequestError { code, detail }) = result {
                self.watch = None;
                self.queued.push(json!({"type": "RUN_ERROR", "message": detail, "code": code}));
            }
        }
        let mut frames = String::new();
        for event in std::mem::take(&mut self.queued) {
            let mut data = sse::json_line(&event)?;
            if data.len() > MAX_FRAME_BYTES {
                data = sse::json_line(&substitute_for_oversized(&event))?;
            }
            write!(frames, "data: {data}\n\n").map_err(RequestError::internal)?;
        }
        Ok(Some(frames.into()))
    }

    async fn begin(&mut self, source: Result<RunEventSource, RequestError>) -> Result<(), RequestError> {
        let FrontEndState { thread_id, run_id, .. } = &self.front_end;
        let started = json!({"type": "RUN_STARTED", "threadId": thread_id, "runId": run_id, "protocolVersion": "1.0"});
        self.queued.push(started);
        match source? {
            RunEventSource::Live { watch, missed_until } => {
                self.watch = Some(watch);
                match missed_until {
                    Some(until) => self.queue_snapshots(until).await,
                    None => Ok(()),
                }
            }
            RunEventSource::Idle { last: Some(execution), head } => self.finish((*execution).into(), head).await,
            RunEventSource::Idle { last: None, head } => {
                self.finish(AgUiRunEnd::Completed { structured_output: None }, head).await
            }
        }
    }

    /// Puts the watch back unless the run has finished.
    async fn translate_next_batch(&mut self, mut watch: Box<ExecutionWatch>) -> Result<(), RequestError> {
        let Some(events) = watch.next().await? else {
            let detail = "the server is stopping, or the thread was deleted; send the run again to rejoin it";
            return Err(RequestError::new(ErrorCode::Unavailable, detail));
        };
        for event in events {
            let position = event.position.unwrap_or_default();
            if let Some(end) = self.translate(event).await? {
                return self.finish(end, position).await;
            }
        }
        self.watch = Some(watch);
        Ok(())
    }

    /// Queues the AG-UI events for one of the execution's events. If that event ends the run, this returns how.
    async fn translate(&mut self, event: Event) -> Result<Option<AgUiRunEnd>, RequestError> {
        let Event { body, parent_tool_call_id: subagent, subagent_name, position, .. } = event;
        if let (Some(call_id), Some(name)) = (&subagent, subagent_name) {
            self.open_subagent(call_id, name);
        }
        let mut events = Vec::new();
        let mut discards_reply = false;
        match body {
            EventBody::ExecutionInterrupted { interrupts } => return Ok(Some(AgUiRunEnd::Paused(interrupts))),
            EventBody::ExecutionCompleted { structured_output, .. } => {
                return Ok(Some(AgUiRunEnd::Completed { structured_output }));
            }
            EventBody::ExecutionFailed { error } => return Ok(Some(AgUiRunEnd::Failed(error))),
            EventBody::ExecutionCancelled => return Ok(Some(AgUiRunEnd::Cancelled)),
            EventBody::MessageDelta { message_id, text, .. } => {
                let mut reply = self.take_reply(&subagent, &message_id, &mut events);
                reply.add_text(&text, &mut events);
                self.open_replies.insert(subagent.clone(), reply);
            }
            EventBody::ReasoningDelta { message_id, text, .. } => {
                let mut reply = self.take_reply(&subagent, &message_id, &mut events);
                reply.add_reasoning(&text, &mut events);
                self.open_replies.insert(subagent.clone(), reply);
            }
            EventBody::MessageCompleted { message } => {
                self.take_reply(&subagent, &message.id, &mut events).complete(&message, &mut events);
                self.keep_subagent_messages(&subagent, render_message(&message, &self.front_end.result_ids));
            }
            EventBody::ToolCallCompleted { tool_call_id, status, content, .. } => {
                events.push(self.complete_call(&subagent, &tool_call_id, status, &content));
            }
            EventBody::ModelRetry { reason, delay_ms, .. } => {
                if let Some(reply) = self.open_replies.remove(&subagent) {
                    reply.close(&mut events);
                    discards_reply = true;
                }
                events.push(custom_event("model_retry", json!({"reason": reason, "delayMs": delay_ms})));
            }
            EventBody::TodosUpdated { todos } if subagent.is_none() => events.push(self.state_snapshot(&todos)),
            EventBody::ToolOutputDelta { tool_call_id, text, .. } => {
                events.push(custom_event("tool_output", json!({"toolCallId": tool_call_id, "delta": text})));
            }
            EventBody::ChangesWritten { paths, files } => {
                events.push(custom_event("changes_written", json!({"paths": paths, "files": files})));
            }
            EventBody::ChangesNotWritten { message, conflicts } => {
                events.push(custom_event("changes_not_written", json!({"message": message, "conflicts": conflicts})));
            }
            EventBody::Warning { message } => events.push(custom_event("warning", json!({"message": message}))),
            _ => {}
        }
        self.queue(subagent.as_deref(), events);
        if discards_reply {
            // A snapshot is the only event that can take text back from the front end.
            self.queue_snapshots(position.unwrap_or_default()).await?;
        }
        Ok(None)
    }

    /// Closes the subagent that the call began, if there is one, and returns the event with the call's result.
    fn complete_call(&mut self, caller: &SubagentRunId, call_id: &str, status: ResultStatus, content: &str) -> Value {
        let closing_event = match status {
            ResultStatus::Ok => json!({"type": "SUBAGENT_FINISHED", "result": content, "outcome": {"type": "success"}}),
            ResultStatus::Error => json!({"type": "SUBAGENT_ERROR", "message": content}),
        };
        self.close_subagent(call_id, closing_event);
        let id = result_id(call_id, &self.front_end.result_ids);
        self.keep_subagent_messages(caller, [result_message(&id, call_id, content, status)]);
        json!({"type": "TOOL_CALL_RESULT", "messageId": id, "toolCallId": call_id, "content": content, "role": "tool"})
    }

    fn queue(&mut self, subagent: Option<&str>, events: Vec<Value>) {
        self.queued.extend(events.into_iter().map(|event| with_subagent(subagent, event)));
    }

    /// Takes the agent's open reply if it has this id. Otherwise this closes any open reply, and returns a new one.
    fn take_reply(&mut self, subagent: &SubagentRunId, message_id: &str, events: &mut Vec<Value>) -> AgUiOpenReply {
        if let Some(reply) = self.open_replies.remove(subagent) {
            if reply.id == message_id {
                return reply;
            }
            reply.close(events);
        }
        AgUiOpenReply::new(message_id)
    }

    fn close_reply(&mut self, subagent: SubagentRunId) {
        if let Some(reply) = self.open_replies.remove(&subagent) {
            let mut events = Vec::new();
            reply.close(&mut events);
            self.queue(subagent.as_deref(), events);
        }
    }

    /// Keeps a subagent's messages for the snapshots, until there are more than a snapshot can hold. The main agent's
    /// messages are not kept, since snapshots read them from the thread.
    fn keep_subagent_messages(&mut self, subagent: &SubagentRunId, messages: impl IntoIterator<Item = Value>) {
        if subagent.is_none() {
            return;
        }
        for message in messages {
            if self.added_side_bytes <= MAX_FRAME_BYTES {
                self.added_side_bytes += message.to_string().len();
                self.front_end.side_messages.push(with_subagent(subagent.as_deref(), message));
            }
        }
    }

    /// Returns the subagent that made a call, or `None` if no subagent is known to have made it.
    fn subagent_of_call(&self, call_id: &str) -> Option<&str> {
        let makes_call = |message: &&Value| {
            message["toolCalls"].as_array().is_some_and(|calls| calls.iter().any(|call| call["id"] == call_id))
        };
        self.front_end.side_messages.iter().rfind(makes_call)?["subagentRunId"].as_str()
    }

    fn is_subagent_open(&self, call_id: &str) -> bool {
        self.open_subagents.iter().any(|open| open == call_id)
    }

    /// Announces a subagent, unless this run has announced it already.
    fn open_subagent(&mut self, call_id: &str, name: String) {
        if self.is_subagent_open(call_id) {
            return;
        }
        let mut started =
            json!({"type": "SUBAGENT_STARTED", "subagentRunId": call_id, "name": name, "parentToolCallId": call_id});
        // A client refuses a parent that has not started in this run.
        if let Some(parent) = self.subagent_of_call(call_id)
            && self.is_subagent_open(parent)
        {
            started["parentSubagentRunId"] = parent.into();
        }
        self.queued.push(started);
        self.open_subagents.push(call_id.into());
    }

    /// Closes the subagent that a call began. This does nothing if the call began no subagent.
    fn close_subagent(&mut self, call_id: &str, closing_event: Value) {
        if let Some(index) = self.open_subagents.iter().position(|open| open == call_id) {
            let subagent = self.open_subagents.remove(index);
            self.close_reply(Some(subagent));
            self.queue(Some(call_id), vec![closing_event]);
        }
    }

    fn state_snapshot(&self, todos: &[Todo]) -> Value {
        let mut state = self.front_end.shared_state.clone();
        state.insert("todos".into(), json!(todos));
        json!({"type": "STATE_SNAPSHOT", "snapshot": state})
    }

    /// Queues snapshots of the state and of the messages, as the thread had them at a position.
    async fn queue_snapshots(&mut self, until: JournalPosition) -> Result<(), RequestError> {
        let thread = self.engine.conversations().state_until(&self.owner, &self.front_end.thread_id, until).await?;
        let mut messages = self.front_end.side_messages.clone();
        for message in &thread.messages {
            messages.extend(render_message(message, &self.front_end.result_ids));
        }
        for (subagent, reply) in &self.open_replies {
            messages.extend(reply.partial_messages().map(|message| with_subagent(subagent.as_deref(), message)));
        }
        // If a message appears twice, the earlier copy is the front end's and the later is the thread's. The later is
        // kept.
        let mut seen_ids = HashSet::new();
        messages.reverse();
        messages.retain(|message| seen_ids.insert(message["id"].to_string()));
        messages.reverse();
        self.queued.push(self.state_snapshot(&thread.todos));
        self.queued.push(json!({"type": "MESSAGES_SNAPSHOT", "messages": messages}));
        Ok(())
    }

    /// Closes everything that is open, and queues the final snapshots and the run's last event.
    async fn finish(&mut self, end: AgUiRunEnd, position: JournalPosition) -> Result<(), RequestError> {
        while let Some(subagent) = self.open_subagents.last().cloned() {
            self.close_subagent(&subagent, self.unfinished_subagent_event(&subagent, &end));
        }
        self.close_reply(None);
        self.queue_snapshots(position).await?;
        self.queued.push(self.last_event(end));
        Ok(())
    }

    fn unfinished_subagent_event(&self, subagent: &str, end: &AgUiRunEnd) -> Value {
        let AgUiRunEnd::Paused(interrupts) = end else {
            return json!({"type": "SUBAGENT_ERROR", "message": "The run ended before the subagent had finished."});
        };
        let interrupt_ids: Vec<_> = interrupts
            .iter()
            .filter(|interrupt| self.subagent_of_call(&interrupt.tool_call_id) == Some(subagent))
            .map(|interrupt| &interrupt.id)
            .collect();
        json!({"type": "SUBAGENT_FINISHED", "outcome": {"type": "suspended", "interruptIds": interrupt_ids}})
    }

    fn last_event(&self, end: AgUiRunEnd) -> Value {
        let FrontEndState { thread_id, run_id, .. } = &self.front_end;
        let finished = |outcome: Value| {
            json!({
                "type": "RUN_FINISHED",
                "threadId": thread_id,
                "runId": run_id,
                "outcome": outcome,
            })
        };
        match end {
            AgUiRunEnd::Paused(interrupts) => finished(pause_outcome(&interrupts, |id| self.subagent_of_call(id))),
            AgUiRunEnd::Cancelled => finished(json!({"type": "cancelled"})),
            AgUiRunEnd::Failed(error) => json!({"type": "RUN_ERROR", "message": error.message, "code": error.code}),
            AgUiRunEnd::Completed { structured_output } => {
                let mut event = finished(json!({"type": "success"}));
                if let Some(result) = structured_output
                    && !result.is_null()
                {
                    event["result"] = result;
                }
                event
            }
        }
    }
}

fn custom_event(name: &str, value: Value) -> Value {
    json!({"type": "CUSTOM", "name": format!("holdfast.{name}"), "value": value})
}

/// Returns the event to send in place of one that is too large for any client.
fn substitute_for_oversized(event: &Value) -> Value {
    let event_type = event["type"].as_str().unwrap_or_default();
    let message = format!("{event_type} was left out, since it is larger than {} MiB", MAX_FRAME_BYTES >> 20);
    match event_type {
        "RUN_FINISHED" => json!({"type": "RUN_ERROR", "message": message, "code": ErrorCode::TooLarge}),
        _ => custom_event("warning", json!({"message": message})),
    }
}
