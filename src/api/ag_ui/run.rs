//! The events of one run, in the order that clients check: all that is opened is closed before the run finishes.

use std::collections::{HashMap, HashSet};
use std::fmt::Write;

use bytes::Bytes;
use serde_json::{Value, json};

use super::input::Held;
use super::messages::{self, owned_by};
use super::outcome;
use super::speech::Speech;
use crate::api::http::sse;
use crate::core::protocol::{
    Error, ErrorCode, Event, EventBody, Execution, ExecutionError, ExecutionStatus, Interrupt, Owner, Position,
    ResultStatus, Todo,
};
use crate::runtime::{Joined, Runtime, Watch};

/// Clients refuse a frame of 10 MB.
const MAX_FRAME_BYTES: usize = 9 << 20;

/// A subagent is named by the `task` call that began it, and the main agent by nothing.
type Speaker = Option<String>;

enum Ending {
    Paused(Vec<Interrupt>),
    Completed(Option<Value>),
    Failed(ExecutionError),
    Cancelled,
}

pub struct Run {
    runtime: Runtime,
    owner: Owner,
    held: Held,
    /// Until the run has begun.
    joined: Option<Result<Joined, Error>>,
    /// Until it has finished.
    watch: Option<Box<Watch>>,
    speeches: HashMap<Speaker, Speech>,
    /// Those that have started in this run and not finished, parents first.
    subagents: Vec<String>,
    /// The size of the subagents' messages that this run has added to those aside.
    aside_bytes: usize,
    events: Vec<Value>,
}

impl Run {
    pub fn new(runtime: Runtime, owner: Owner, held: Held, joined: Result<Joined, Error>) -> Self {
        let (watch, speeches, subagents, aside_bytes, events) = Default::default();
        Self { runtime, owner, held, joined: Some(joined), watch, speeches, subagents, aside_bytes, events }
    }

    /// The frames that are ready. `None` after the last.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        while self.events.is_empty() {
            let step = match (self.joined.take(), self.watch.take()) {
                (Some(joined), _) => self.begin(joined).await,
                (None, Some(watch)) => self.follow(watch).await,
                (None, None) => return Ok(None),
            };
            if let Err(Error { code, detail }) = step {
                self.watch = None;
                self.events.push(json!({"type": "RUN_ERROR", "message": detail, "code": code}));
            }
        }
        let mut frames = String::new();
        for event in std::mem::take(&mut self.events) {
            let mut data = sse::data(&event)?;
            if data.len() > MAX_FRAME_BYTES {
                data = sse::data(&in_place_of(&event))?;
            }
            write!(frames, "data: {data}\n\n").map_err(Error::internal)?;
        }
        Ok(Some(frames.into()))
    }

    async fn begin(&mut self, joined: Result<Joined, Error>) -> Result<(), Error> {
        let Held { thread_id, run_id, .. } = &self.held;
        self.events
            .push(json!({"type": "RUN_STARTED", "threadId": thread_id, "runId": run_id, "protocolVersion": "1.0"}));
        match joined? {
            Joined::Moving { watch, missed_until } => {
                self.watch = Some(watch);
                match missed_until {
                    Some(until) => self.snapshots(until).await,
                    None => Ok(()),
                }
            }
            Joined::Still { last, head } => {
                self.finish(last.map_or(Ending::Completed(None), |it| ending(*it)), head).await
            }
        }
    }

    async fn follow(&mut self, mut watch: Box<Watch>) -> Result<(), Error> {
        let cut = "the server is stopping, or the thread was deleted; send the run again to rejoin it";
        let events = watch.next().await?.ok_or_else(|| Error::new(ErrorCode::Unavailable, cut))?;
        for event in events {
            let at = event.position.unwrap_or_default();
            if let Some(ending) = self.translate(event).await? {
                return self.finish(ending, at).await;
            }
        }
        self.watch = Some(watch);
        Ok(())
    }

    async fn translate(&mut self, event: Event) -> Result<Option<Ending>, Error> {
        let Event { body, parent_tool_call_id: speaker, subagent_name, position, .. } = event;
        if let (Some(call), Some(name)) = (&speaker, subagent_name) {
            self.enter(call, name);
        }
        let mut events = Vec::new();
        let mut is_spoilt = false;
        match body {
            EventBody::ExecutionInterrupted { interrupts } => return Ok(Some(Ending::Paused(interrupts))),
            EventBody::ExecutionCompleted { structured_output, .. } => {
                return Ok(Some(Ending::Completed(structured_output)));
            }
            EventBody::ExecutionFailed { error } => return Ok(Some(Ending::Failed(error))),
            EventBody::ExecutionCancelled => return Ok(Some(Ending::Cancelled)),
            EventBody::MessageDelta { message_id, text, .. } => {
                let mut speech = self.take_speech(&speaker, &message_id, &mut events);
                speech.say(&text, &mut events);
                self.speeches.insert(speaker.clone(), speech);
            }
            EventBody::ReasoningDelta { message_id, text, .. } => {
                let mut speech = self.take_speech(&speaker, &message_id, &mut events);
                speech.reason(&text, &mut events);
                self.speeches.insert(speaker.clone(), speech);
            }
            EventBody::MessageCompleted { message } => {
                self.take_speech(&speaker, &message.id, &mut events).complete(&message, &mut events);
                self.keep(&speaker, messages::render(&message, &self.held.result_ids));
            }
            EventBody::ToolCallCompleted { tool_call_id: call, status, content, .. } => {
                let ending = match status {
                    ResultStatus::Ok => {
                        json!({"type": "SUBAGENT_FINISHED", "result": content, "outcome": {"type": "success"}})
                    }
                    ResultStatus::Error => json!({"type": "SUBAGENT_ERROR", "message": content}),
                };
                self.leave(&call, ending);
                let id = messages::result_id(&call, &self.held.result_ids);
                self.keep(&speaker, [messages::result(&id, &call, &content, status)]);
                events.push(
                    json!({"type": "TOOL_CALL_RESULT", "messageId": id, "toolCallId": call, "content": content, "role": "tool"}),
                );
            }
            EventBody::ModelRetry { reason, delay_ms, .. } => {
                is_spoilt = self.speeches.remove(&speaker).map(|speech| speech.close(&mut events)).is_some();
                events.push(custom("model_retry", json!({"reason": reason, "delayMs": delay_ms})));
            }
            EventBody::TodosUpdated { todos } if speaker.is_none() => events.push(self.state(&todos)),
            EventBody::ToolOutputDelta { tool_call_id, text, .. } => {
                events.push(custom("tool_output", json!({"toolCallId": tool_call_id, "delta": text})));
            }
            EventBody::Warning { message } => events.push(custom("warning", json!({"message": message}))),
            _ => {}
        }
        self.send(speaker.as_deref(), events);
        if is_spoilt {
            // No other event takes text back.
            self.snapshots(position.unwrap_or_default()).await?;
        }
        Ok(None)
    }

    fn send(&mut self, speaker: Option<&str>, events: Vec<Value>) {
        self.events.extend(events.into_iter().map(|event| owned_by(speaker, event)));
    }

    fn take_speech(&mut self, speaker: &Speaker, id: &str, events: &mut Vec<Value>) -> Speech {
        match self.speeches.remove(speaker) {
            Some(speech) if speech.id == id => speech,
            earlier => {
                earlier.into_iter().for_each(|speech| speech.close(events));
                Speech::new(id)
            }
        }
    }

    fn silence(&mut self, speaker: Speaker) {
        let mut events = Vec::new();
        self.speeches.remove(&speaker).into_iter().for_each(|speech| speech.close(&mut events));
        self.send(speaker.as_deref(), events);
    }

    /// Keeps a subagent's messages for the snapshots, until there are more than a snapshot can hold.
    fn keep(&mut self, speaker: &Speaker, messages: impl IntoIterator<Item = Value>) {
        for message in messages.into_iter().filter(|_| speaker.is_some()) {
            if self.aside_bytes <= MAX_FRAME_BYTES {
                self.aside_bytes += message.to_string().len();
                self.held.aside.push(owned_by(speaker.as_deref(), message));
            }
        }
    }

    /// The subagent that made a call, if one did.
    fn caller(&self, call: &str) -> Option<&str> {
        let makes =
            |it: &&Value| it["toolCalls"].as_array().is_some_and(|calls| calls.iter().any(|it| it["id"] == call));
        self.held.aside.iter().rfind(makes)?["subagentRunId"].as_str()
    }

    fn enter(&mut self, call: &str, name: String) {
        if self.subagents.iter().any(|started| started == call) {
            return;
        }
        let mut started =
            json!({"type": "SUBAGENT_STARTED", "subagentRunId": call, "name": name, "parentToolCallId": call});
        // A client refuses a parent that has not started in this run.
        if let Some(parent) = self.caller(call).filter(|parent| self.subagents.iter().any(|it| it == parent)) {
            started["parentSubagentRunId"] = parent.into();
        }
        self.events.push(started);
        self.subagents.push(call.into());
    }

    /// Does nothing for a call that is no subagent's beginning.
    fn leave(&mut self, call: &str, event: Value) {
        if let Some(place) = self.subagents.iter().position(|started| started == call) {
            let subagent = self.subagents.remove(place);
            self.silence(Some(subagent));
            self.send(Some(call), vec![event]);
        }
    }

    fn state(&self, todos: &[Todo]) -> Value {
        let mut state = self.held.state.clone();
        state.insert("todos".into(), json!(todos));
        json!({"type": "STATE_SNAPSHOT", "snapshot": state})
    }

    async fn snapshots(&mut self, until: Position) -> Result<(), Error> {
        let (main, todos) = self.runtime.conversation_until(&self.owner, &self.held.thread_id, until).await?;
        let main = main.iter().flat_map(|message| messages::render(message, &self.held.result_ids));
        let open =
            self.speeches.iter().flat_map(|(who, speech)| speech.so_far().map(|it| owned_by(who.as_deref(), it)));
        // Of two copies of a message, the later is the thread's and the earlier the front end's.
        let mut all: Vec<_> = self.held.aside.iter().cloned().chain(main).chain(open).collect();
        let mut ids = HashSet::new();
        all.reverse();
        all.retain(|message| ids.insert(message["id"].to_string()));
        all.reverse();
        self.events.extend([self.state(&todos), json!({"type": "MESSAGES_SNAPSHOT", "messages": all})]);
        Ok(())
    }

    async fn finish(&mut self, ending: Ending, at: Position) -> Result<(), Error> {
        while let Some(subagent) = self.subagents.last().cloned() {
            let event = match &ending {
                Ending::Paused(interrupts) => {
                    let own = interrupts.iter().filter(|it| self.caller(&it.tool_call_id) == Some(&subagent));
                    let ids: Vec<_> = own.map(|it| &it.id).collect();
                    json!({"type": "SUBAGENT_FINISHED", "outcome": {"type": "suspended", "interruptIds": ids}})
                }
                _ => json!({"type": "SUBAGENT_ERROR", "message": "The run ended before the subagent had finished."}),
            };
            self.leave(&subagent, event);
        }
        self.silence(None);
        self.snapshots(at).await?;
        let mut last = json!({"type": "RUN_FINISHED", "threadId": self.held.thread_id, "runId": self.held.run_id});
        match ending {
            Ending::Paused(interrupts) => last["outcome"] = outcome::of_pause(&interrupts, |call| self.caller(call)),
            Ending::Cancelled => last["outcome"] = json!({"type": "cancelled"}),
            Ending::Failed(error) => last = json!({"type": "RUN_ERROR", "message": error.message, "code": error.code}),
            Ending::Completed(result) => {
                last["outcome"] = json!({"type": "success"});
                if let Some(result) = result.filter(|result| !result.is_null()) {
                    last["result"] = result;
                }
            }
        }
        self.events.push(last);
        Ok(())
    }
}

fn ending(execution: Execution) -> Ending {
    match (execution.status, execution.error) {
        (_, Some(error)) => Ending::Failed(error),
        (ExecutionStatus::Interrupted, _) => Ending::Paused(execution.interrupts),
        (ExecutionStatus::Cancelled, _) => Ending::Cancelled,
        _ => Ending::Completed(execution.structured_output),
    }
}

fn custom(name: &str, value: Value) -> Value {
    json!({"type": "CUSTOM", "name": format!("holdfast.{name}"), "value": value})
}

/// For an event that no client would take.
fn in_place_of(event: &Value) -> Value {
    let kind = event["type"].as_str().unwrap_or_default();
    let message = format!("{kind} was left out, since it is larger than {} MiB", MAX_FRAME_BYTES >> 20);
    match kind {
        "RUN_FINISHED" => json!({"type": "RUN_ERROR", "message": message, "code": ErrorCode::TooLarge}),
        _ => custom("warning", json!({"message": message})),
    }
}
