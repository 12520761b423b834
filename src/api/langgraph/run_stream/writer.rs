//! Numbers and writes the frames of one connection, and leaves out the frames that the client has or does not want.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::event_id::RunEventId;
use super::modes::{StreamEvent, StreamMode};
use crate::api::http::sse;
use crate::api::langgraph::assistant_id::assistant_id;
use crate::api::langgraph::history::{AgentNamespace, StateStep};
use crate::api::langgraph::render;
use crate::core::protocol::{ExecutionRun, JournalPosition, RequestError};

/// The discriminants are part of the ids that clients hold, so the order must not change.
#[derive(Clone, Copy, PartialEq)]
pub enum StreamedTextKind {
    Reply,
    Reasoning,
    ToolOutput,
}

/// A live text, as far as it has come.
pub struct StreamedText {
    pub agent: Arc<AgentNamespace>,
    pub kind: StreamedTextKind,
    /// The id of the message or of the tool call.
    pub id: String,
    pub text: String,
    /// The text's length in the last `messages/partial` frame.
    pub partial_len: usize,
}

/// The state of one connection's stream.
pub struct RunFrameWriter {
    pub run: ExecutionRun,
    modes: Vec<StreamMode>,
    pub includes_subagents: bool,
    has_sent_metadata: bool,
    /// The id of the last frame.
    pub last_id: RunEventId,
    /// The entry of the last frame that the client received on an earlier connection.
    pub received_entry: JournalPosition,
    /// The number of that frame within its entry.
    received_frame: u32,
    pub open_texts: Vec<StreamedText>,
    /// The tools' names for the calls that are under way, by the calls' ids.
    pub running_tools: HashMap<String, String>,
    /// The step of the main agent's last `values` frame.
    pub last_values_step: Option<Arc<StateStep>>,
    /// The frames that have not been sent yet.
    pub output: String,
}

impl RunFrameWriter {
    pub fn new(run: ExecutionRun, mut mode_names: Vec<String>, after: Option<RunEventId>) -> Self {
        let kwargs = run.labels.get("kwargs").cloned().unwrap_or_default();
        if mode_names.is_empty() {
            mode_names = serde_json::from_value(kwargs["stream_mode"].clone()).unwrap_or_default();
        }
        let modes = if mode_names.is_empty() {
            vec![StreamMode::Values]
        } else {
            mode_names.iter().filter_map(|name| name.parse().ok()).collect()
        };
        // To some clients a second `metadata` frame means that the run has begun again.
        let has_sent_metadata = after.is_some();
        let received = after.unwrap_or_default();
        Self {
            run,
            modes,
            includes_subagents: kwargs["subgraphs"] == true,
            has_sent_metadata,
            last_id: RunEventId { sent_bytes: received.sent_bytes, ..RunEventId::default() },
            received_entry: received.entry,
            received_frame: received.frame,
            open_texts: Vec::new(),
            running_tools: HashMap::new(),
            last_values_step: None,
            output: String::new(),
        }
    }

    pub fn write_metadata_once(&mut self) -> Result<(), RequestError> {
        if std::mem::replace(&mut self.has_sent_metadata, true) {
            return Ok(());
        }
        self.write_frame("metadata", &json!({"run_id": self.run.id, "thread_id": self.run.thread_id, "attempt": 1}))
    }

    /// Writes a frame, whatever the modes are.
    pub fn write_frame(&mut self, event: &str, data: &Value) -> Result<(), RequestError> {
        self.output += &format!("event: {event}\ndata: {}\nid: {}\n\n", sse::json_line(data)?, self.last_id);
        Ok(())
    }

    pub fn wants(&self, mode: StreamMode) -> bool {
        self.modes.contains(&mode)
    }

    /// Writes a frame if its mode is wanted. The frame is not counted, so it has the number of the last counted frame.
    pub fn write_uncounted(
        &mut self,
        agent: &AgentNamespace,
        event: StreamEvent,
        data: impl FnOnce() -> Value,
    ) -> Result<(), RequestError> {
        if !self.wants(event.mode()) {
            return Ok(());
        }
        let name: &str = event.into();
        if agent.is_main() || event == StreamEvent::Events {
            self.write_frame(name, &data())
        } else {
            self.write_frame(&format!("{name}|{}", render::namespace(agent)), &data())
        }
    }

    /// Moves on to the entry's next frame, and returns whether the client lacks that frame. An entry must count the same
    /// frames on every connection, whatever the modes are and whatever was sent before.
    pub fn count_frame(&mut self) -> bool {
        self.last_id.frame += 1;
        (self.last_id.entry, self.last_id.frame) > (self.received_entry, self.received_frame)
    }

    /// Counts a frame of the entry, and writes it if the client wants it and lacks it.
    pub fn write_counted(
        &mut self,
        agent: &AgentNamespace,
        event: StreamEvent,
        data: impl FnOnce() -> Value,
    ) -> Result<(), RequestError> {
        if self.count_frame() { self.write_uncounted(agent, event, data) } else { Ok(()) }
    }

    /// Returns the metadata that tells a client which agent and which node a message comes from.
    pub fn node_metadata(&self, agent: &AgentNamespace, node: &str) -> Value {
        let namespace = render::namespace(agent);
        json!({
            "langgraph_node": node,
            "langgraph_checkpoint_ns": namespace,
            "checkpoint_ns": namespace,
            "lc_agent_name": agent.subagent_name.as_ref().unwrap_or(&self.run.agent),
            "lc_subagent_tool_call_id": agent.task_calls.last(),
            "run_id": self.run.id,
            "thread_id": self.run.thread_id,
            "graph_id": self.run.agent,
            "assistant_id": assistant_id(&self.run.agent),
            "tags": [],
        })
    }
}

/// Returns an event in the form that LangChain's `astream_events` has.
pub fn callback_event(event: &str, name: &str, id: &str, metadata: &Value, data: Value) -> Value {
    json!({
        "event": event,
        "name": name,
        "run_id": id,
        "tags": [],
        "metadata": metadata,
        "parent_ids": [],
        "data": data,
    })
}
