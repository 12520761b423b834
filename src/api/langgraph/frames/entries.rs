//! The frames of one stored entry, in the order in which a graph would send them.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::drafts::Kind;
use super::{Frames, Mode, callback};
use crate::api::langgraph::shapes::{self, MODEL, TOOLS};
use crate::core::protocol::{CheckpointKind, Error, EventBody, Message, ResultStatus};
use crate::runtime::{Next, Progress, RunWatch, Speaker, Step};

impl Frames {
    pub(super) async fn entry(&mut self, watch: &mut RunWatch, progress: &Progress) -> Result<(), Error> {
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

    fn result(&mut self, who: &Speaker, message: &Message, whole: &Value) -> Result<(), Error> {
        let id = message.tool_call_id.as_deref().unwrap_or_default();
        let name = whole["name"].as_str().unwrap_or_default();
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
            let whole = shapes::message(message);
            let about = self.about(who, node);
            if node == MODEL { self.reply(who, message, &whole) } else { self.result(who, message, &whole) }?;
            self.put(who, (Mode::Messages, "messages/metadata"), || json!({&message.id: {"metadata": about}}))?;
            self.put(who, (Mode::Messages, "messages/complete"), || json!([whole]))?;
            let update = self.update(watch, progress, whole).await?;
            self.put(who, (Mode::Updates, "updates"), || json!({node: update}))?;
            let id = step.parent.map(shapes::task_id);
            let result = Vec::from_iter(&update);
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
            let changed = after.by_path.iter().filter(|(path, file)| before.by_path.get(*path) != Some(file));
            // A file that is missing from a truncated list may still exist.
            let gone = before.by_path.keys().filter(|path| !after.is_truncated && !after.by_path.contains_key(*path));
            let gone = gone.map(|path| (path.clone(), Value::Null));
            update.extend(after.is_truncated.then(|| (shapes::FILES_TRUNCATED.into(), true.into())));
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
        let who = &progress.speaker;
        let mut state = json!({});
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

fn debug(kind: &str, step: &Step, payload: Value) -> Value {
    json!({"type": kind, "step": step.depth as i64 - 1, "timestamp": step.at, "payload": payload})
}
