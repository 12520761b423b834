//! A run's progress as the frames of LangGraph's stream modes.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, stream};
use serde_json::{Map, Value, json};

use super::assistants::assistant_id;
use super::mark::{Mark, Tag};
use super::shapes::{self, MODEL, TOOLS};
use crate::http::sse;
use crate::protocol::{CheckpointKind, Content, Error, EventBody, Message, MessageCall, Position, ResultStatus, Run};
use crate::runtime::{Next, Progress, RunWatch, Speaker, Step};

/// More than this goes out before the next entry is looked at.
const BATCH_BYTES: usize = 64 << 10;
/// A `messages/partial` repeats all the text so far, so the next waits until that has grown by this fraction.
const PARTIAL_GROWTH: usize = 64;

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

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Text,
    Reasoning,
    Output,
}

/// A live text, as far as it has come.
struct Draft {
    speaker: Arc<Speaker>,
    kind: Kind,
    id: String,
    text: String,
    /// Its length in the last `messages/partial`.
    shown: usize,
}

fn tag(kind: Kind, id: &str) -> Tag {
    Tag::of(kind as u8, id)
}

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
        let (opened, mark) = (after.is_some(), after.unwrap_or_default());
        let (had, (drafts, calls, shown, out)) = ((mark.entry, mark.frame), Default::default());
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

    fn grow(&mut self, who: &Arc<Speaker>, kind: Kind, id: &str, piece: &str) {
        match self.drafts.iter_mut().find(|draft| draft.kind == kind && draft.id == id) {
            Some(draft) => draft.text.push_str(piece),
            None => self.drafts.push(Draft { speaker: who.clone(), kind, id: id.into(), text: piece.into(), shown: 0 }),
        }
    }

    /// Sends what the client lacks of each text, once it is clear that no entry that the client has had ends it.
    fn flush(&mut self) -> Result<(), Error> {
        if self.mark.entry < self.had.0 {
            return Ok(());
        }
        let mut drafts = std::mem::take(&mut self.drafts);
        for Draft { speaker: who, kind, id, text, shown } in &mut drafts {
            let sent = self.mark.sent.entry(tag(*kind, id)).or_default();
            let Some(piece) = text.get(*sent..).filter(|piece| !piece.is_empty()) else { continue };
            *sent = text.len();
            if *kind == Kind::Output {
                let name = self.calls.iter().find(|(call, _)| call == id).map(|(_, name)| name.clone());
                let name = name.unwrap_or_else(|| "execute".into());
                let data = || json!({"event": "on_tool_event", "toolCallId": id, "name": name, "data": piece});
                self.send(who, (Mode::Tools, "tools"), data)?;
                continue;
            }
            let about = self.about(who, MODEL);
            let chunk = if *kind == Kind::Text { chunk(id, piece, "") } else { chunk(id, "", piece) };
            self.send(who, (Mode::Tuple, "messages"), || json!([chunk, about]))?;
            let event = || callback("on_chat_model_stream", (MODEL, id), &about, json!({"chunk": chunk}));
            self.send(who, (Mode::Events, "events"), event)?;
            if *kind == Kind::Text && text.len() >= *shown + *shown / PARTIAL_GROWTH {
                if std::mem::replace(shown, text.len()) == 0 {
                    self.send(who, (Mode::Messages, "messages/metadata"), || json!({&*id: {"metadata": about}}))?;
                }
                let partial = || json!([{"type": "ai", "id": id, "content": text, "tool_calls": []}]);
                self.send(who, (Mode::Messages, "messages/partial"), partial)?;
            }
        }
        self.drafts = drafts;
        Ok(())
    }

    /// Forgets the texts that have ended.
    fn drop_drafts(&mut self, ended: impl Fn(&Draft) -> bool) {
        for draft in self.drafts.extract_if(.., |draft| ended(draft)) {
            self.mark.sent.remove(&tag(draft.kind, &draft.id));
        }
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

    async fn entry(&mut self, watch: &mut RunWatch, progress: &Progress) -> Result<(), Error> {
        let who = &progress.speaker;
        if let Some(event) = &progress.event {
            self.event(who, event)?;
        }
        if let Some(step) = &progress.step {
            return self.step(watch, progress, step).await;
        }
        // The client may hold text that came to nothing, and the state is what takes that away.
        if let Some(EventBody::ModelRetry { .. } | EventBody::ExecutionCancelled) = progress.event {
            self.drop_drafts(|draft| draft.speaker == *who && draft.kind != Kind::Output);
            self.values(watch, progress, true).await?;
        }
        Ok(())
    }

    fn event(&mut self, who: &Speaker, event: &EventBody) -> Result<(), Error> {
        match event {
            EventBody::ToolCallStarted { tool_call_id: id, name, args } => {
                self.calls.push((id.clone(), name.clone()));
                let start = || json!({"event": "on_tool_start", "toolCallId": id, "name": name, "input": args});
                self.put(who, (Mode::Tools, "tools"), start)?;
                let about = self.about(who, TOOLS);
                self.put(who, (Mode::Events, "events"), || {
                    callback("on_tool_start", (name, id), &about, json!({"input": args}))
                })
            }
            EventBody::Warning { message } => {
                self.put(who, (Mode::Custom, "custom"), || json!({"type": "warning", "message": message}))
            }
            _ => Ok(()),
        }
    }

    /// A message that was not streamed to its end gets the rest, since the whole would be added to what was sent.
    fn reply(&mut self, who: &Arc<Speaker>, message: &Message, whole: &Value) -> Result<(), Error> {
        let (id, about) = (&message.id, self.about(who, MODEL));
        let text = if let Content::Text(text) = &message.content { text.as_str() } else { "" };
        let [text, reasoning] =
            [(Kind::Text, text), (Kind::Reasoning, message.reasoning.as_deref().unwrap_or_default())].map(
                |(kind, text)| {
                    let sent = self.mark.sent.remove(&tag(kind, id)).unwrap_or_default();
                    // Middleware may have rewritten it.
                    let is_rewritten = |it: &Draft| it.kind == kind && it.id == *id && !text.starts_with(&it.text);
                    text.get(sent..).filter(|_| !self.drafts.iter().any(is_rewritten)).unwrap_or_default()
                },
            );
        self.drop_drafts(|draft| draft.speaker == *who && draft.kind != Kind::Output);
        let mut rest = chunk(id, text, reasoning);
        let call = |(index, call): (usize, &MessageCall)| {
            let args = json!(call.args).to_string();
            json!({"type": "tool_call_chunk", "index": index, "id": call.id, "name": call.name, "args": args})
        };
        rest["tool_call_chunks"] = message.tool_calls.iter().enumerate().map(call).collect();
        (rest["tool_calls"], rest["chunk_position"]) = (whole["tool_calls"].clone(), "last".into());
        self.put(who, (Mode::Tuple, "messages"), || json!([rest, about]))?;
        self.put(who, (Mode::Events, "events"), || {
            callback("on_chat_model_stream", (MODEL, id), &about, json!({"chunk": rest}))
        })?;
        self.put(who, (Mode::Events, "events"), || {
            callback("on_chat_model_end", (MODEL, id), &about, json!({"output": whole}))
        })
    }

    fn result(&mut self, who: &Speaker, message: &Message, whole: &Value) -> Result<(), Error> {
        let (id, name) =
            (message.tool_call_id.as_deref().unwrap_or_default(), whole["name"].as_str().unwrap_or_default());
        self.calls.retain(|(call, _)| call != id);
        self.drop_drafts(|draft| draft.kind == Kind::Output && draft.id == id);
        let about = self.about(who, TOOLS);
        self.put(who, (Mode::Tools, "tools"), || match message.status {
            Some(ResultStatus::Error) => {
                json!({"event": "on_tool_error", "toolCallId": id, "name": name, "error": whole["content"]})
            }
            _ => json!({"event": "on_tool_end", "toolCallId": id, "name": name, "output": whole}),
        })?;
        self.put(who, (Mode::Tuple, "messages"), || json!([whole, about]))?;
        self.put(who, (Mode::Events, "events"), || {
            callback("on_tool_end", (name, id), &about, json!({"output": whole}))
        })
    }

    async fn step(&mut self, watch: &mut RunWatch, progress: &Progress, step: &Arc<Step>) -> Result<(), Error> {
        let who = &progress.speaker;
        let node = match step.kind {
            CheckpointKind::Reply => Some(MODEL),
            CheckpointKind::Result => Some(TOOLS),
            _ => None,
        };
        if !who.calls.is_empty() && step.parent.is_none() {
            self.lifecycle(who, "started")?;
        }
        if let (Some(node), [message]) = (node, &step.added[..]) {
            let (whole, about) = (shapes::message(message), self.about(who, node));
            if node == MODEL { self.reply(who, message, &whole) } else { self.result(who, message, &whole) }?;
            self.put(who, (Mode::Messages, "messages/metadata"), || json!({&message.id: {"metadata": about}}))?;
            self.put(who, (Mode::Messages, "messages/complete"), || json!([whole]))?;
            let update = self.update(watch, progress, whole).await?;
            self.put(who, (Mode::Updates, "updates"), || json!({node: update}))?;
            let (id, result) = (step.parent.map(shapes::task_id), Vec::from_iter(&update));
            let done = || json!({"id": id, "name": node, "result": result, "error": null, "interrupts": []});
            self.put(who, (Mode::Tasks, "tasks"), done)?;
            self.put(who, (Mode::Debug, "debug"), || debug("task_result", step, done()))?;
            if let Some(child) = watch.subagent_of(message).filter(|_| self.subgraphs) {
                let failed = message.status == Some(ResultStatus::Error);
                self.lifecycle(&child, if failed { "failed" } else { "completed" })?;
            }
        }
        // The results of one reply make one step of a graph, so the state goes out with the last, unless there is news.
        let is_news = |shown: &Arc<Step>| shown.todos != step.todos || shown.files_at != step.files_at;
        let is_partway = node == Some(TOOLS) && matches!(step.next, Next::Calls(_));
        let is_due = !is_partway || (who.calls.is_empty() && self.shown.as_ref().is_none_or(is_news));
        self.values(watch, progress, is_due).await?;
        if !is_partway {
            self.checkpoint(watch, progress, step).await?;
        }
        if !step.interrupts.is_empty() {
            let interrupts = json!(shapes::interrupts(&step.interrupts));
            self.put(who, (Mode::Updates, "updates"), || json!({"__interrupt__": interrupts}))?;
            if self.count() && self.wants(Mode::Values) {
                let mut values = shapes::values(&watch.snapshot(progress).await?);
                values["__interrupt__"] = interrupts;
                self.write("values", &values)?;
            }
        }
        match &step.error {
            Some(error) if self.count() => self.write("error", &shapes::error(error)),
            _ => Ok(()),
        }
    }

    fn lifecycle(&mut self, who: &Speaker, event: &str) -> Result<(), Error> {
        let namespace = shapes::namespace(who);
        let data = || json!({"event": event, "namespace": Vec::from_iter(namespace.split('|')), "tool_call_id": who.calls.last()});
        self.put(who, (Mode::Lifecycle, "lifecycle"), data)
    }

    /// What a step changed. A file that has gone is null.
    async fn update(
        &self,
        watch: &mut RunWatch,
        progress: &Progress,
        message: Value,
    ) -> Result<Map<String, Value>, Error> {
        let mut update = Map::from_iter([("messages".into(), vec![message].into())]);
        if ![Mode::Updates, Mode::Tasks, Mode::Debug].into_iter().any(|mode| self.wants(mode)) {
            return Ok(update);
        }
        update.extend(watch.changed_todos(progress).map(|todos| ("todos".into(), json!(todos))));
        if let Some([before, after]) = watch.changed_files(progress).await? {
            let changed = after.iter().filter(|(path, file)| before.get(*path) != Some(file));
            let gone = before.keys().filter(|path| !after.contains_key(*path)).map(|path| (path.clone(), Value::Null));
            let files: Map<_, _> = changed.map(|(path, file)| (path.clone(), shapes::file(file))).chain(gone).collect();
            update.extend((!files.is_empty()).then(|| ("files".into(), files.into())));
        }
        Ok(update)
    }

    async fn values(&mut self, watch: &mut RunWatch, progress: &Progress, is_due: bool) -> Result<(), Error> {
        if !(self.count() && is_due && self.wants(Mode::Values)) {
            return Ok(());
        }
        let snapshot = watch.snapshot(progress).await?;
        if snapshot.speaker.calls.is_empty() {
            self.shown = Some(snapshot.step.clone());
        }
        self.send(&snapshot.speaker, (Mode::Values, "values"), || shapes::values(&snapshot))
    }

    /// The checkpoint, and the task that follows it.
    async fn checkpoint(&mut self, watch: &mut RunWatch, progress: &Progress, step: &Step) -> Result<(), Error> {
        let (who, mut state) = (&progress.speaker, json!({}));
        if [Mode::Checkpoints, Mode::Tasks, Mode::Debug].into_iter().any(|mode| self.wants(mode)) {
            state = shapes::state(&self.run.thread_id, &watch.snapshot(progress).await?);
            state["config"] = json!({"configurable": state["checkpoint"]});
            state["parent_config"] = json!(step.parent.map(|_| json!({"configurable": state["parent_checkpoint"]})));
        }
        self.put(who, (Mode::Checkpoints, "checkpoints"), || state.clone())?;
        self.put(who, (Mode::Debug, "debug"), || debug("checkpoint", step, state.clone()))?;
        if let Some(name) = shapes::next_node(step).filter(|_| step.interrupts.is_empty()) {
            let id = shapes::task_id(step.position);
            let task = || json!({"id": id, "name": name, "input": state["values"], "triggers": [], "interrupts": []});
            self.put(who, (Mode::Tasks, "tasks"), task)?;
            self.put(who, (Mode::Debug, "debug"), || debug("task", step, task()))?;
        }
        Ok(())
    }
}

fn chunk(id: &str, text: &str, reasoning: &str) -> Value {
    let more = if reasoning.is_empty() { json!({}) } else { json!({"reasoning_content": reasoning}) };
    json!({
        "type": "AIMessageChunk",
        "id": id,
        "content": text,
        "additional_kwargs": more,
        "response_metadata": {},
        "tool_calls": [],
        "invalid_tool_calls": [],
        "tool_call_chunks": [],
    })
}

/// As LangChain's `astream_events` gives them.
fn callback(event: &str, (name, id): (&str, &str), about: &Value, data: Value) -> Value {
    json!({"event": event, "name": name, "run_id": id, "tags": [], "metadata": about, "parent_ids": [], "data": data})
}

fn debug(kind: &str, step: &Step, payload: Value) -> Value {
    json!({"type": kind, "step": step.depth as i64 - 1, "timestamp": step.at, "payload": payload})
}
