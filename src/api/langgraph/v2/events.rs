//! From a run's progress to the protocol's events.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::outbox::Outbox;
use super::replies::{Kind, Pieces, Reply};
use crate::api::langgraph::shapes::{self, MODEL, TOOLS};
use crate::core::protocol::{CheckpointKind, Error, EventBody, Position, ResultStatus, Role, Timestamp};
use crate::runtime::{Progress, RunWatch, Speaker, Step};

const LIFECYCLE: &str = "lifecycle";

pub struct Narrator {
    watch: RunWatch,
    /// By the namespace of the agent that is writing it.
    replies: HashMap<Vec<String>, Reply>,
    /// By the id of the call.
    outputs: HashMap<String, Pieces>,
    /// Of the last step. Clients pass over what is older than the state that they have loaded.
    stepped_at: Timestamp,
    end: Option<Position>,
}

/// Where a call's events go. Python looks for the main agent's at the root. JavaScript takes a `task` call's namespace
/// for its subagent's, and any call just below the root for the main agent's.
fn place(speaker: &Speaker, call: &String, tool: Option<&str>) -> Vec<String> {
    let has_own = tool == Some("task") || !speaker.calls.is_empty();
    shapes::namespace_parts(speaker.calls.iter().chain(has_own.then_some(call)))
}

impl Narrator {
    pub fn new(watch: RunWatch) -> Self {
        let (replies, outputs, end) = Default::default();
        Self { stepped_at: Timestamp::now(), watch, replies, outputs, end }
    }

    pub fn is_ready(&self) -> bool {
        self.watch.is_ready()
    }

    /// The entry of the run's pause or end, once that has been told.
    pub fn end(&self) -> Option<Position> {
        self.end
    }

    /// Waits for the run's next progress, and tells it. Gives false where there is no more.
    pub async fn tell(&mut self, outbox: &mut Outbox) -> Result<bool, Error> {
        let Some(progress) = self.watch.next().await? else { return Ok(false) };
        let here = shapes::namespace_parts(&progress.speaker.calls);
        let Some(position) = progress.position else {
            outbox.at = Timestamp::now();
            return self.live(&progress, &here, outbox).map(|()| true);
        };
        self.stepped_at = progress.step.as_ref().map_or(self.stepped_at, |step| step.at);
        outbox.at = self.stepped_at;
        outbox.enter(self.watch.run().id, position);
        self.open(&progress, position, &here, outbox)?;
        if let Some(step) = &progress.step {
            self.step(&progress, step, &here, outbox).await?;
        }
        self.close(&progress, position, outbox).map(|()| true)
    }

    fn live(&mut self, progress: &Progress, here: &[String], outbox: &mut Outbox) -> Result<(), Error> {
        let (id, kind, text) = match &progress.event {
            Some(EventBody::MessageDelta { message_id, text, .. }) => (message_id, Kind::Text, text),
            Some(EventBody::ReasoningDelta { message_id, text, .. }) => (message_id, Kind::Reasoning, text),
            Some(EventBody::ToolOutputDelta { tool_call_id: call, text, .. }) => {
                let lines = self.outputs.entry(call.clone()).or_default().lines(text);
                return self.output(&progress.speaker, call, lines, outbox);
            }
            _ => return Ok(()),
        };
        let mut reply = self.reply(id, here, false, outbox)?;
        reply.add(kind, text, outbox)?;
        self.replies.insert(here.into(), reply);
        Ok(())
    }

    /// Takes the agent's open reply, or begins one.
    fn reply(&mut self, id: &str, here: &[String], is_known: bool, outbox: &mut Outbox) -> Result<Reply, Error> {
        match self.replies.remove(here) {
            Some(open) if open.id == id => return Ok(open),
            Some(open) => open.abandon("the model was asked again", outbox)?,
            None => {}
        }
        Reply::start(id, here, is_known, outbox)
    }

    fn output(
        &self,
        speaker: &Speaker,
        call: &String,
        pieces: impl IntoIterator<Item = (usize, String)>,
        outbox: &mut Outbox,
    ) -> Result<(), Error> {
        let run = self.watch.run().id;
        let place = place(speaker, call, None);
        pieces.into_iter().try_for_each(|(offset, text)| {
            let data = json!({"event": "tool-output-delta", "tool_call_id": call, "delta": text});
            outbox.live(&format!("{run}:{call}:{offset}"), TOOLS, &place, data)
        })
    }

    /// What comes before the entry's state.
    fn open(&mut self, it: &Progress, position: Position, here: &[String], outbox: &mut Outbox) -> Result<(), Error> {
        let running = json!({"event": "running", "graph_name": self.watch.run().agent});
        match &it.event {
            Some(EventBody::ExecutionStarted) => outbox.stored(LIFECYCLE, &[], running),
            Some(EventBody::ExecutionResumed { .. }) => {
                outbox.stored(LIFECYCLE, &[], running)?;
                let answered = Vec::from_iter(self.watch.interrupts_before(it).first().map(|first| &first.id));
                outbox.stored("input.answered", &[], json!({"interrupt_ids": answered}))
            }
            Some(EventBody::MessageCompleted { message }) => {
                self.reply(&message.id, here, outbox.has_reached(position), outbox)?.finish(message, outbox)
            }
            Some(EventBody::ModelRetry { reason, .. }) => {
                self.replies.remove(here).map_or(Ok(()), |reply| reply.abandon(reason, outbox))
            }
            Some(EventBody::ToolCallStarted { tool_call_id: call, name, args }) => {
                let data = json!({"event": "tool-started", "tool_call_id": call, "tool_name": name, "input": args});
                outbox.stored(TOOLS, &place(&it.speaker, call, Some(name)), data)
            }
            Some(EventBody::ToolCallCompleted { tool_call_id: call, name, status, content, .. }) => {
                let rest = self.outputs.remove(call).and_then(|mut output| output.rest());
                self.output(&it.speaker, call, rest, outbox)?;
                let place = place(&it.speaker, call, Some(name));
                let result = it.step.as_ref().and_then(|it| it.added.first());
                let (end, data) = match status {
                    ResultStatus::Error => (
                        json!({"event": "failed", "error": content}),
                        json!({"event": "tool-error", "tool_call_id": call, "message": content}),
                    ),
                    _ => (
                        json!({"event": "completed"}),
                        json!({"event": "tool-finished", "tool_call_id": call, "output": content}),
                    ),
                };
                if result.is_some_and(|result| self.watch.subagent_of(result).is_some()) {
                    outbox.stored(LIFECYCLE, &place, end)?;
                }
                outbox.stored(TOOLS, &place, data)
            }
            _ => Ok(()),
        }
    }

    async fn step(&mut self, it: &Progress, step: &Step, here: &[String], outbox: &mut Outbox) -> Result<(), Error> {
        if let (None, Some(call)) = (step.parent, it.speaker.calls.last()) {
            let cause = json!({"type": "toolCall", "tool_call_id": call});
            let started = json!({"event": "started", "graph_name": it.speaker.subagent_name, "cause": cause});
            outbox.stored(LIFECYCLE, here, started)?;
        }
        let mut metadata = shapes::step_metadata(step);
        let depth = metadata["step"].take();
        let source = metadata["source"].take();
        let mut checkpoint = json!({"id": step.position.checkpoint_id(), "step": depth, "source": source});
        if let Some(parent) = step.parent {
            checkpoint["parent_id"] = parent.checkpoint_id().into();
        }
        outbox.stored("checkpoints", here, checkpoint)?;

        if let (CheckpointKind::Reply | CheckpointKind::Result, Some(first)) = (step.kind, step.added.first()) {
            let node = if first.role == Role::Tool { TOOLS } else { MODEL };
            let messages = Value::from_iter(step.added.iter().map(|message| shapes::message(message)));
            let mut update = json!({"node": node, "values": {"messages": messages}});
            if let Some(todos) = self.watch.changed_todos(it) {
                update["values"]["todos"] = json!(todos);
            }
            outbox.stored("updates", here, update)?;
        }
        // It takes its slot even where it is not wanted.
        let values = match outbox.wants("values", here) {
            true => shapes::values(&self.watch.snapshot(it).await?),
            false => Value::Null,
        };
        outbox.stored("values", here, values)
    }

    /// What comes after the entry's state: the end of the run.
    fn close(&mut self, it: &Progress, position: Position, outbox: &mut Outbox) -> Result<(), Error> {
        let (pending, mut end) = match &it.event {
            Some(EventBody::ExecutionInterrupted { interrupts }) => (&interrupts[..], json!({"event": "interrupted"})),
            // As a cancelled run's status is.
            Some(EventBody::ExecutionCancelled) => (&[][..], json!({"event": "interrupted"})),
            Some(EventBody::ExecutionCompleted { .. }) => (&[][..], json!({"event": "completed"})),
            Some(EventBody::ExecutionFailed { error }) => (&[][..], json!({"event": "failed", "error": error.message})),
            _ => return Ok(()),
        };
        (self.end, end["graph_name"]) = (Some(position), self.watch.run().agent.as_str().into());
        for mut interrupt in shapes::interrupts(pending) {
            let id = interrupt["id"].take();
            let payload = interrupt["value"].take();
            outbox.stored("input.requested", &[], json!({"interrupt_id": id, "payload": payload}))?;
        }
        outbox.stored(LIFECYCLE, &[], end)
    }
}
