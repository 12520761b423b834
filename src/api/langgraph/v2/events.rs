//! Translates a run's progress into the protocol's events.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::replies::{OpenReply, ReplyBlockKind, TextPiece, TextSplitter};
use super::writer::ProtocolEventWriter;
use crate::api::langgraph::history::{AgentNamespace, StateStep};
use crate::api::langgraph::render::{self, MODEL_NODE, TOOLS_NODE};
use crate::api::langgraph::run_control::{RunProgress, RunWatch};
use crate::core::protocol::{CheckpointKind, EventBody, JournalPosition, RequestError, ResultStatus, Role, Timestamp};

const LIFECYCLE_CHANNEL: &str = "lifecycle";
const TOOLS_CHANNEL: &str = "tools";

/// Translates one run for one subscriber.
pub struct RunEventTranslator {
    watch: RunWatch,
    /// The replies that are being written, by the namespaces of their agents.
    replies: HashMap<Vec<String>, OpenReply>,
    /// The output of running tools, by the ids of their calls.
    outputs: HashMap<String, TextSplitter>,
    /// The time of the last step. Clients ignore events that are older than the state that they have loaded.
    last_step_at: Timestamp,
    ended_at: Option<JournalPosition>,
}

/// Returns the namespace of a tool call's events.
///
/// The Python client looks for the main agent's calls at the root. The JavaScript client takes a `task` call's namespace
/// for the subagent's namespace, and takes any call just below the root for a call of the main agent.
fn call_namespace(agent: &AgentNamespace, call: &String, tool: Option<&str>) -> Vec<String> {
    let has_own_namespace = tool == Some("task") || !agent.is_main();
    render::namespace_parts(agent.task_calls.iter().chain(has_own_namespace.then_some(call)))
}

impl RunEventTranslator {
    pub fn new(watch: RunWatch) -> Self {
        Self { last_step_at: Timestamp::now(), watch, replies: HashMap::new(), outputs: HashMap::new(), ended_at: None }
    }

    pub fn is_ready(&self) -> bool {
        self.watch.is_ready()
    }

    /// Returns the position of the run's pause or end, once that entry has been translated.
    pub fn ended_at(&self) -> Option<JournalPosition> {
        self.ended_at
    }

    /// Waits for the run's next progress, and writes its events. Returns false if there is no more progress.
    pub async fn translate_next(&mut self, writer: &mut ProtocolEventWriter) -> Result<bool, RequestError> {
        let Some(progress) = self.watch.next().await? else { return Ok(false) };
        let namespace = render::namespace_parts(&progress.agent.task_calls);
        let Some(position) = progress.position else {
            writer.timestamp = Timestamp::now();
            self.write_live_text(&progress, &namespace, writer)?;
            return Ok(true);
        };
        self.last_step_at = progress.step.as_ref().map_or(self.last_step_at, |step| step.at);
        writer.timestamp = self.last_step_at;
        writer.begin_entry(self.watch.run().id, position);
        self.write_before_state(&progress, position, &namespace, writer)?;
        if let Some(step) = &progress.step {
            self.write_step(&progress, step, &namespace, writer).await?;
        }
        self.write_run_end(&progress, position, writer)?;
        Ok(true)
    }

    fn write_live_text(
        &mut self,
        progress: &RunProgress,
        namespace: &[String],
        writer: &mut ProtocolEventWriter,
    ) -> Result<(), RequestError> {
        let (id, kind, text) = match &progress.event {
            Some(EventBody::MessageDelta { message_id, text, .. }) => (message_id, ReplyBlockKind::Text, text),
            Some(EventBody::ReasoningDelta { message_id, text, .. }) => (message_id, ReplyBlockKind::Reasoning, text),
            Some(EventBody::ToolOutputDelta { tool_call_id: call, text, .. }) => {
                let lines = self.outputs.entry(call.clone()).or_default().push_lines(text);
                return self.write_tool_output(&progress.agent, call, lines, writer);
            }
            _ => return Ok(()),
        };
        let mut reply = self.take_reply(id, namespace, false, writer)?;
        reply.append(kind, text, writer)?;
        self.replies.insert(namespace.into(), reply);
        Ok(())
    }

    /// Takes the agent's open reply, or begins a new reply.
    fn take_reply(
        &mut self,
        id: &str,
        namespace: &[String],
        is_already_sent: bool,
        writer: &mut ProtocolEventWriter,
    ) -> Result<OpenReply, RequestError> {
        match self.replies.remove(namespace) {
            Some(open) if open.id == id => return Ok(open),
            Some(open) => open.abandon("the model was asked again", writer)?,
            None => {}
        }
        OpenReply::start(id, namespace, is_already_sent, writer)
    }

    fn write_tool_output(
        &self,
        agent: &AgentNamespace,
        call: &String,
        pieces: impl IntoIterator<Item = TextPiece>,
        writer: &mut ProtocolEventWriter,
    ) -> Result<(), RequestError> {
        let run = self.watch.run().id;
        let call_namespace = call_namespace(agent, call, None);
        pieces.into_iter().try_for_each(|TextPiece { offset, text }| {
            let data = json!({"event": "tool-output-delta", "tool_call_id": call, "delta": text});
            writer.write_live(&format!("{run}:{call}:{offset}"), TOOLS_CHANNEL, &call_namespace, data)
        })
    }

    /// Writes the events that come before the entry's state.
    fn write_before_state(
        &mut self,
        progress: &RunProgress,
        position: JournalPosition,
        namespace: &[String],
        writer: &mut ProtocolEventWriter,
    ) -> Result<(), RequestError> {
        let running = json!({"event": "running", "graph_name": self.watch.run().agent});
        match &progress.event {
            Some(EventBody::ExecutionStarted) => writer.write_stored(LIFECYCLE_CHANNEL, &[], running),
            Some(EventBody::ExecutionResumed { .. }) => {
                writer.write_stored(LIFECYCLE_CHANNEL, &[], running)?;
                let answered = Vec::from_iter(self.watch.interrupts_before(progress).first().map(|first| &first.id));
                writer.write_stored("input.answered", &[], json!({"interrupt_ids": answered}))
            }
            Some(EventBody::MessageCompleted { message }) => {
                self.take_reply(&message.id, namespace, writer.has_reached(position), writer)?.finish(message, writer)
            }
            Some(EventBody::ModelRetry { reason, .. }) => {
                self.replies.remove(namespace).map_or(Ok(()), |reply| reply.abandon(reason, writer))
            }
            Some(EventBody::ToolCallStarted { tool_call_id: call, name, args, .. }) => {
                let data = json!({"event": "tool-started", "tool_call_id": call, "tool_name": name, "input": args});
                writer.write_stored(TOOLS_CHANNEL, &call_namespace(&progress.agent, call, Some(name)), data)
            }
            Some(EventBody::ToolCallCompleted { tool_call_id: call, name, status, content, .. }) => {
                let rest = self.outputs.remove(call).and_then(|mut output| output.take_rest());
                self.write_tool_output(&progress.agent, call, rest, writer)?;
                let call_namespace = call_namespace(&progress.agent, call, Some(name));
                let result = progress.step.as_ref().and_then(|step| step.new_messages.first());
                let failed = *status == ResultStatus::Error;
                if result.is_some_and(|result| self.watch.subagent_of(result).is_some()) {
                    let end = if failed {
                        json!({"event": "failed", "error": content})
                    } else {
                        json!({"event": "completed"})
                    };
                    writer.write_stored(LIFECYCLE_CHANNEL, &call_namespace, end)?;
                }
                let data = if failed {
                    json!({"event": "tool-error", "tool_call_id": call, "message": content})
                } else {
                    json!({"event": "tool-finished", "tool_call_id": call, "output": content})
                };
                writer.write_stored(TOOLS_CHANNEL, &call_namespace, data)
            }
            _ => Ok(()),
        }
    }

    async fn write_step(
        &mut self,
        progress: &RunProgress,
        step: &StateStep,
        namespace: &[String],
        writer: &mut ProtocolEventWriter,
    ) -> Result<(), RequestError> {
        if let (None, Some(call)) = (step.parent, progress.agent.task_calls.last()) {
            let cause = json!({"type": "toolCall", "tool_call_id": call});
            let started = json!({"event": "started", "graph_name": progress.agent.subagent_name, "cause": cause});
            writer.write_stored(LIFECYCLE_CHANNEL, namespace, started)?;
        }
        let mut metadata = render::step_metadata(step);
        let depth = metadata["step"].take();
        let source = metadata["source"].take();
        let mut checkpoint = json!({"id": step.position.checkpoint_id(), "step": depth, "source": source});
        if let Some(parent) = step.parent {
            checkpoint["parent_id"] = parent.checkpoint_id().into();
        }
        writer.write_stored("checkpoints", namespace, checkpoint)?;

        if let (CheckpointKind::Reply | CheckpointKind::Result, Some(first)) = (step.kind, step.new_messages.first()) {
            let node = if first.role == Role::Tool { TOOLS_NODE } else { MODEL_NODE };
            let messages = Value::from_iter(step.new_messages.iter().map(|message| render::message(message)));
            let mut update = json!({"node": node, "values": {"messages": messages}});
            if let Some(todos) = self.watch.changed_todos(progress) {
                update["values"]["todos"] = json!(todos);
            }
            writer.write_stored("updates", namespace, update)?;
        }
        // The event takes its slot even if the subscriber does not want it.
        let is_wanted = writer.wants("values", namespace);
        let values = if is_wanted { render::values(&self.watch.state(progress).await?) } else { Value::Null };
        writer.write_stored("values", namespace, values)
    }

    /// Writes the events of the run's pause or end, which come after the entry's state.
    fn write_run_end(
        &mut self,
        progress: &RunProgress,
        position: JournalPosition,
        writer: &mut ProtocolEventWriter,
    ) -> Result<(), RequestError> {
        let mut pending = &[][..];
        let mut end = match &progress.event {
            Some(EventBody::ExecutionInterrupted { interrupts }) => {
                pending = interrupts;
                json!({"event": "interrupted"})
            }
            // The status of a cancelled run is `interrupted` too.
            Some(EventBody::ExecutionCancelled) => json!({"event": "interrupted"}),
            Some(EventBody::ExecutionCompleted { .. }) => json!({"event": "completed"}),
            Some(EventBody::ExecutionFailed { error }) => json!({"event": "failed", "error": error.message}),
            _ => return Ok(()),
        };
        self.ended_at = Some(position);
        end["graph_name"] = self.watch.run().agent.as_str().into();
        for mut interrupt in render::interrupts(pending) {
            let id = interrupt["id"].take();
            let payload = interrupt["value"].take();
            writer.write_stored("input.requested", &[], json!({"interrupt_id": id, "payload": payload}))?;
        }
        writer.write_stored(LIFECYCLE_CHANNEL, &[], end)
    }
}
