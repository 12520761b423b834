//! A run's progress as the frames of LangGraph's stream modes.

mod drafts;
mod entries;

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, stream};
use serde_json::{Value, json};

use self::drafts::{Draft, Kind};
use super::assistants::assistant_id;
use super::mark::Mark;
use super::shapes;
use crate::api::http::sse;
use crate::core::protocol::{Error, EventBody, Position, Run};
use crate::runtime::{Progress, RunWatch, Speaker, Step};

/// More than this goes out before the next entry is looked at.
const BATCH_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Values,
    Updates,
    Tuple,
    Messages,
    Tools,
    Custom,
    Tasks,
    Checkpoints,
    Debug,
    Events,
    Lifecycle,
}

const MODES: [(&str, Mode); 11] = [
    ("values", Mode::Values),
    ("updates", Mode::Updates),
    ("messages-tuple", Mode::Tuple),
    ("messages", Mode::Messages),
    ("tools", Mode::Tools),
    ("custom", Mode::Custom),
    ("tasks", Mode::Tasks),
    ("checkpoints", Mode::Checkpoints),
    ("debug", Mode::Debug),
    ("events", Mode::Events),
    ("lifecycle", Mode::Lifecycle),
];

/// `modes` are those that the run was made with, if there are none. With a mark, it goes on after that frame.
pub fn of(watch: RunWatch, modes: Vec<String>, after: Option<Mark>) -> impl Stream<Item = Result<Bytes, Error>> + Send {
    let frames = Frames::new(watch.run().clone(), modes, after);
    stream::try_unfold(Some((watch, frames)), async |open| {
        let Some((mut watch, mut frames)) = open else { return Ok(None) };
        frames.open()?;
        while frames.out.is_empty() || (watch.is_ready() && frames.out.len() < BATCH_BYTES) {
            match watch.next().await? {
                Some(progress) => frames.take(&mut watch, progress).await?,
                None => return watch.close().await.map(|()| Some((frames.out.into(), None))),
            }
        }
        Ok(Some((std::mem::take(&mut frames.out).into(), Some((watch, frames)))))
    })
}

struct Frames {
    run: Run,
    modes: Vec<Mode>,
    subgraphs: bool,
    opened: bool,
    /// That of the last frame.
    mark: Mark,
    /// The entry and the frame up to which an earlier connection had come.
    had: (Position, u32),
    drafts: Vec<Draft>,
    /// The calls under way, by id and name.
    calls: Vec<(String, String)>,
    /// The step of the last `values` of the main agent.
    shown: Option<Arc<Step>>,
    out: String,
}

impl Frames {
    fn new(run: Run, mut names: Vec<String>, after: Option<Mark>) -> Self {
        let kwargs = run.labels.get("kwargs").cloned().unwrap_or_default();
        if names.is_empty() {
            names = serde_json::from_value(kwargs["stream_mode"].clone()).unwrap_or_default();
        }
        let asked = |name: &str| names.iter().any(|it| it == name) || (names.is_empty() && name == "values");
        let modes = MODES.into_iter().filter(|(name, _)| asked(name)).map(|(_, mode)| mode).collect();
        // To some clients a second `metadata` means that the run has begun again.
        let opened = after.is_some();
        let mark = after.unwrap_or_default();
        let had = (mark.entry, mark.frame);
        let (drafts, calls, shown, out) = Default::default();
        let mark = Mark { sent: mark.sent, ..Mark::default() };
        Self { run, modes, subgraphs: kwargs["subgraphs"] == true, opened, mark, had, drafts, calls, shown, out }
    }

    fn open(&mut self) -> Result<(), Error> {
        if std::mem::replace(&mut self.opened, true) {
            return Ok(());
        }
        self.write("metadata", &json!({"run_id": self.run.id, "thread_id": self.run.thread_id, "attempt": 1}))
    }

    fn write(&mut self, event: &str, data: &Value) -> Result<(), Error> {
        self.out += &format!("event: {event}\ndata: {}\nid: {}\n\n", sse::data(data)?, self.mark);
        Ok(())
    }

    fn wants(&self, mode: Mode) -> bool {
        self.modes.contains(&mode)
    }

    /// A frame that an entry does not account for. It has the place of the last that does.
    fn send(&mut self, who: &Speaker, (mode, event): (Mode, &str), data: impl FnOnce() -> Value) -> Result<(), Error> {
        match who.calls.is_empty() || mode == Mode::Events {
            _ if !self.wants(mode) => Ok(()),
            true => self.write(event, &data()),
            false => self.write(&format!("{event}|{}", shapes::namespace(who)), &data()),
        }
    }

    /// Moves on to the entry's next frame, and gives whether the client lacks it. An entry must count the same frames
    /// on every connection, whatever the modes and whatever was sent before.
    fn count(&mut self) -> bool {
        self.mark.frame += 1;
        (self.mark.entry, self.mark.frame) > self.had
    }

    fn put(&mut self, who: &Speaker, name: (Mode, &str), data: impl FnOnce() -> Value) -> Result<(), Error> {
        if self.count() { self.send(who, name, data) } else { Ok(()) }
    }

    async fn take(&mut self, watch: &mut RunWatch, progress: Progress) -> Result<(), Error> {
        let who = &progress.speaker;
        if let Some(entry) = progress.position {
            (self.mark.entry, self.mark.frame) = (entry, 0);
        }
        if who.calls.is_empty() || self.subgraphs {
            match &progress.event {
                Some(EventBody::MessageDelta { message_id, text, .. }) => self.grow(who, Kind::Text, message_id, text),
                Some(EventBody::ReasoningDelta { message_id: id, text, .. }) => {
                    self.grow(who, Kind::Reasoning, id, text)
                }
                Some(EventBody::ToolOutputDelta { tool_call_id: id, text, .. }) if self.wants(Mode::Tools) => {
                    self.grow(who, Kind::Output, id, text)
                }
                _ if progress.position.is_some() => self.entry(watch, &progress).await?,
                _ => {}
            }
        }
        self.flush()
    }

    fn about(&self, who: &Speaker, node: &str) -> Value {
        let namespace = shapes::namespace(who);
        json!({
            "langgraph_node": node,
            "langgraph_checkpoint_ns": namespace,
            "checkpoint_ns": namespace,
            "lc_agent_name": who.subagent_name.as_ref().unwrap_or(&self.run.agent),
            "lc_subagent_tool_call_id": who.calls.last(),
            "run_id": self.run.id,
            "thread_id": self.run.thread_id,
            "graph_id": self.run.agent,
            "assistant_id": assistant_id(&self.run.agent),
            "tags": [],
        })
    }
}

/// As LangChain's `astream_events` gives them.
fn callback(event: &str, (name, id): (&str, &str), about: &Value, data: Value) -> Value {
    json!({"event": event, "name": name, "run_id": id, "tags": [], "metadata": about, "parent_ids": [], "data": data})
}
