//! Writes the frames of one stored entry, in the order in which a graph would send them.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::modes::{StreamEvent, StreamMode};
use super::writer::{RunFrameWriter, StreamedTextKind, callback_event};
use crate::api::langgraph::history::{AgentNamespace, NextAgentAction, StateStep};
use crate::api::langgraph::render::{self, MODEL_NODE, TOOLS_NODE};
use crate::api::langgraph::run_control::{FilesAroundStep, RunProgress, RunWatch};
use crate::core::protocol::{CheckpointKind, EventBody, Message, RequestError, ResultStatus};

impl RunFrameWriter {
    pub(super) async fn write_entry(
        &mut self,
        watch: &mut RunWatch,
        progress: &RunProgress,
    ) -> Result<(), RequestError> {
        let agent = &progress.agent;
        if let Some(event) = &progress.event {
            self.write_event(agent, event)?;
        }
        if let Some(step) = &progress.step {
            return self.write_step(watch, progress, step).await;
        }
        // The client may hold text that will never be stored. A new state makes the client drop that text.
        if let Some(EventBody::ModelRetry { .. } | EventBody::ExecutionCancelled) = progress.event {
            self.close_texts(|open| open.agent == *agent && open.kind != StreamedTextKind::ToolOutput);
            self.write_values(watch, progress, true).await?;
        }
        Ok(())
    }

    fn write_event(&mut self, agent: &AgentNamespace, event: &EventBody) -> Result<(), RequestError> {
        match event {
            EventBody::ToolCallStarted { tool_call_id: id, name, args, .. } => {
                self.running_tools.insert(id.clone(), name.clone());
                let start = || json!({"event": "on_tool_start", "toolCallId": id, "name": name, "input": args});
                self.write_counted(agent, StreamEvent::Tools, start)?;
                let metadata = self.node_metadata(agent, TOOLS_NODE);
                self.write_counted(agent, StreamEvent::Events, || {
                    callback_event("on_tool_start", name, id, &metadata, json!({"input": args}))
                })
            }
            EventBody::Warning { message } => {
                self.write_counted(agent, StreamEvent::Custom, || json!({"type": "warning", "message": message}))
            }
            EventBody::ChangesWritten { .. } | EventBody::ChangesNotWritten { .. } => {
                self.write_counted(agent, StreamEvent::Custom, || json!(event))
            }
            _ => Ok(()),
        }
    }

    fn write_tool_result(
        &mut self,
        agent: &AgentNamespace,
        message: &Message,
        rendered: &Value,
    ) -> Result<(), RequestError> {
        let id = message.tool_call_id.as_deref().unwrap_or_default();
        let name = rendered["name"].as_str().unwrap_or_default();
        self.running_tools.remove(id);
        self.close_texts(|open| open.kind == StreamedTextKind::ToolOutput && open.id == id);
        let metadata = self.node_metadata(agent, TOOLS_NODE);
        self.write_counted(agent, StreamEvent::Tools, || match message.status {
            Some(ResultStatus::Error) => {
                json!({"event": "on_tool_error", "toolCallId": id, "name": name, "error": rendered["content"]})
            }
            _ => json!({"event": "on_tool_end", "toolCallId": id, "name": name, "output": rendered}),
        })?;
        self.write_counted(agent, StreamEvent::MessagesTuple, || json!([rendered, metadata]))?;
        self.write_counted(agent, StreamEvent::Events, || {
            callback_event("on_tool_end", name, id, &metadata, json!({"output": rendered}))
        })
    }

    async fn write_step(
        &mut self,
        watch: &mut RunWatch,
        progress: &RunProgress,
        step: &Arc<StateStep>,
    ) -> Result<(), RequestError> {
        let agent = &progress.agent;
        let node = match step.kind {
            CheckpointKind::Reply => Some(MODEL_NODE),
            CheckpointKind::Result => Some(TOOLS_NODE),
            _ => None,
        };
        if !agent.is_main() && step.parent.is_none() {
            self.write_lifecycle(agent, "started")?;
        }
        if let (Some(node), [message]) = (node, &step.new_messages[..]) {
            self.write_message(watch, progress, step, node, message).await?;
        }
        // All the results of one reply are a single step of a graph. So the state is sent only with the last result,
        // unless an earlier result changes the plan or the files.
        let differs_from_step = |shown: &Arc<StateStep>| shown.todos != step.todos || shown.files_at != step.files_at;
        let has_open_calls = node == Some(TOOLS_NODE) && matches!(step.next, NextAgentAction::RunTools(_));
        let is_due =
            !has_open_calls || (agent.is_main() && self.last_values_step.as_ref().is_none_or(differs_from_step));
        self.write_values(watch, progress, is_due).await?;
        if !has_open_calls {
            self.write_checkpoint(watch, progress, step).await?;
        }
        if !step.interrupts.is_empty() {
            let interrupts = json!(render::interrupts(&step.interrupts));
            self.write_counted(agent, StreamEvent::Updates, || json!({"__interrupt__": interrupts}))?;
            if self.count_frame() && self.wants(StreamMode::Values) {
                let mut values = render::values(&watch.state(progress).await?);
                values["__interrupt__"] = interrupts;
                self.write_frame("values", &values)?;
            }
        }
        match &step.error {
            Some(error) if self.count_frame() => self.write_frame("error", &render::error(error)),
            _ => Ok(()),
        }
    }

    /// Writes the frames of the reply or the tool result that a step adds.
    async fn write_message(
        &mut self,
        watch: &mut RunWatch,
        progress: &RunProgress,
        step: &StateStep,
        node: &str,
        message: &Message,
    ) -> Result<(), RequestError> {
        let agent = &progress.agent;
        let rendered = render::message(message);
        let metadata = self.node_metadata(agent, node);
        if node == MODEL_NODE {
            self.finish_reply(agent, message, &rendered)?;
        } else {
            self.write_tool_result(agent, message, &rendered)?;
        }
        self.write_counted(agent, StreamEvent::MessagesMetadata, || json!({&message.id: {"metadata": metadata}}))?;
        self.write_counted(agent, StreamEvent::MessagesComplete, || json!([rendered]))?;
        let update = self.state_update(watch, progress, rendered).await?;
        self.write_counted(agent, StreamEvent::Updates, || json!({node: update}))?;
        let id = step.parent.map(render::task_id);
        let result = Vec::from_iter(&update);
        let finished_task = || json!({"id": id, "name": node, "result": result, "error": null, "interrupts": []});
        self.write_counted(agent, StreamEvent::Tasks, finished_task)?;
        self.write_counted(agent, StreamEvent::Debug, || debug_event("task_result", step, finished_task()))?;
        if self.includes_subagents
            && let Some(subagent) = watch.subagent_of(message)
        {
            let failed = message.status == Some(ResultStatus::Error);
            self.write_lifecycle(&subagent, if failed { "failed" } else { "completed" })?;
        }
        Ok(())
    }

    fn write_lifecycle(&mut self, agent: &AgentNamespace, event: &str) -> Result<(), RequestError> {
        let namespace = render::namespace(agent);
        let labels = Vec::from_iter(namespace.split('|'));
        let data = || json!({"event": event, "namespace": labels, "tool_call_id": agent.task_calls.last()});
        self.write_counted(agent, StreamEvent::Lifecycle, data)
    }

    /// Returns what a step changed in the state. A file that has gone is null.
    async fn state_update(
        &self,
        watch: &mut RunWatch,
        progress: &RunProgress,
        message: Value,
    ) -> Result<Map<String, Value>, RequestError> {
        let mut update = Map::from_iter([("messages".into(), vec![message].into())]);
        if ![StreamMode::Updates, StreamMode::Tasks, StreamMode::Debug].into_iter().any(|mode| self.wants(mode)) {
            return Ok(update);
        }
        update.extend(watch.changed_todos(progress).map(|todos| ("todos".into(), json!(todos))));
        if let Some(FilesAroundStep { before, after }) = watch.changed_files(progress).await? {
            let changed = after.by_path.iter().filter(|(path, file)| before.by_path.get(*path) != Some(file));
            // A file that is missing from a truncated list may still exist.
            let gone = before.by_path.keys().filter(|path| !after.is_truncated && !after.by_path.contains_key(*path));
            let gone = gone.map(|path| (path.clone(), Value::Null));
            if after.is_truncated {
                update.insert(render::FILES_TRUNCATED.into(), true.into());
            }
            let files: Map<_, _> = changed.map(|(path, file)| (path.clone(), render::file(file))).chain(gone).collect();
            if !files.is_empty() {
                update.insert("files".into(), files.into());
            }
        }
        Ok(update)
    }

    async fn write_values(
        &mut self,
        watch: &mut RunWatch,
        progress: &RunProgress,
        is_due: bool,
    ) -> Result<(), RequestError> {
        if !(self.count_frame() && is_due && self.wants(StreamMode::Values)) {
            return Ok(());
        }
        let state = watch.state(progress).await?;
        if state.agent.is_main() {
            self.last_values_step = Some(state.step.clone());
        }
        self.write_uncounted(&state.agent, StreamEvent::Values, || render::values(&state))
    }

    /// Writes the step's checkpoint, and the task that follows the checkpoint.
    async fn write_checkpoint(
        &mut self,
        watch: &mut RunWatch,
        progress: &RunProgress,
        step: &StateStep,
    ) -> Result<(), RequestError> {
        let agent = &progress.agent;
        let mut state = json!({});
        if [StreamMode::Checkpoints, StreamMode::Tasks, StreamMode::Debug].into_iter().any(|mode| self.wants(mode)) {
            state = render::state(&self.run.thread_id, &watch.state(progress).await?);
            state["config"] = json!({"configurable": state["checkpoint"]});
            state["parent_config"] = json!(step.parent.map(|_| json!({"configurable": state["parent_checkpoint"]})));
        }
        self.write_counted(agent, StreamEvent::Checkpoints, || state.clone())?;
        self.write_counted(agent, StreamEvent::Debug, || debug_event("checkpoint", step, state.clone()))?;
        if step.interrupts.is_empty()
            && let Some(name) = render::next_node(step)
        {
            let id = render::task_id(step.position);
            let task = || json!({"id": id, "name": name, "input": state["values"], "triggers": [], "interrupts": []});
            self.write_counted(agent, StreamEvent::Tasks, task)?;
            self.write_counted(agent, StreamEvent::Debug, || debug_event("task", step, task()))?;
        }
        Ok(())
    }
}

fn debug_event(kind: &str, step: &StateStep, payload: Value) -> Value {
    json!({"type": kind, "step": step.depth as i64 - 1, "timestamp": step.at, "payload": payload})
}
