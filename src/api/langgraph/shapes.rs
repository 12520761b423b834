//! Messages, states, interrupts and runs, as LangGraph's clients read them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::assistants::assistant_id;
use crate::core::protocol::{
    CheckpointKind, Content, ContentBlock, ExecutionError, Interrupt, InterruptKind, Message, Position, ResultStatus,
    Role, Run, ThreadId,
};
use crate::runtime::{InlineFile, Next, Snapshot, Speaker, Step};

/// The names of the two nodes of a LangChain agent's graph, which clients look for.
pub const MODEL: &str = "model";
pub const TOOLS: &str = "tools";
/// The key of a state that is true where the thread has more files than the state lists.
pub const FILES_TRUNCATED: &str = "files_truncated";
const SUBAGENT_PREFIX: &str = "tools:";

pub fn message(message: &Message) -> Value {
    let mut shape = json!({
        "id": message.id,
        "content": content(&message.content),
        "additional_kwargs": {},
        "response_metadata": {},
    });
    match message.role {
        Role::User => shape["type"] = "human".into(),
        Role::Assistant => {
            let calls = message.tool_calls.iter();
            let calls =
                calls.map(|call| json!({"type": "tool_call", "id": call.id, "name": call.name, "args": call.args}));
            (shape["type"], shape["tool_calls"], shape["invalid_tool_calls"]) =
                ("ai".into(), calls.collect(), json!([]));
            if let Some(reasoning) = &message.reasoning {
                shape["additional_kwargs"]["reasoning_content"] = reasoning.as_str().into();
            }
        }
        Role::Tool => {
            let status = if message.status == Some(ResultStatus::Error) { "error" } else { "success" };
            (shape["type"], shape["status"]) = ("tool".into(), status.into());
            (shape["tool_call_id"], shape["name"]) = (json!(message.tool_call_id), json!(message.tool_name));
        }
    }
    shape
}

/// Python's blocks and JavaScript's spell the media type differently.
fn content(content: &Content) -> Value {
    let binary = |kind: &str, media_type: &str, data: &str| json!({"type": kind, "source_type": "base64", "mime_type": media_type, "mimeType": media_type, "data": data});
    let block = |block: &ContentBlock| match block {
        ContentBlock::Text { text } => json!({"type": "text", "text": text}),
        ContentBlock::Image { media_type, data } => binary("image", media_type, data),
        ContentBlock::File { media_type, data } => binary("file", media_type, data),
    };
    match content {
        Content::Text(text) => text.as_str().into(),
        Content::Blocks(blocks) => blocks.iter().map(block).collect(),
    }
}

pub fn file(file: &InlineFile) -> Value {
    match file {
        InlineFile::Text(text) => json!({"content": text, "encoding": "utf-8"}),
        InlineFile::Bytes(bytes) => json!({"content": BASE64_STANDARD.encode(bytes), "encoding": "base64"}),
        InlineFile::Omitted(size) => {
            let note = format!("[{size} bytes are not shown here. Holdfast's files API has them.]");
            json!({"content": note, "encoding": "utf-8", "omitted": true})
        }
    }
}

pub fn values(Snapshot { step, messages, files, .. }: &Snapshot) -> Value {
    let mut values = Map::new();
    values.insert("messages".into(), messages.iter().map(|it| message(it)).collect());
    values.insert("todos".into(), json!(step.todos));
    values.insert("files".into(), files.by_path.iter().map(|(path, it)| (path.clone(), file(it))).collect());
    values.extend(files.is_truncated.then(|| (FILES_TRUNCATED.into(), true.into())));
    values.extend(step.structured_output.clone().map(|output| ("structured_response".into(), output)));
    values.into()
}

/// All that is pending goes into one interrupt, which has the id of the first. The clients show no more at a time.
pub fn interrupts(pending: &[Interrupt]) -> Vec<Value> {
    let request = |it: &Interrupt| {
        let asker = it.subagent_name.as_ref().map_or("The agent".into(), |name| format!("The subagent {name}"));
        let mut description = match (it.kind, it.args.get("question").and_then(Value::as_str)) {
            (InterruptKind::Question, Some(question)) => question.to_owned(),
            _ => format!("{asker} asks to call {}.", it.name),
        };
        description.extend(it.preview.iter().flat_map(|preview| ["\n\n", preview]));
        json!({"name": it.name, "args": it.args, "description": description})
    };
    // deep-agents-ui reads the second spelling.
    let review = |Interrupt { name, allowed_decisions: allowed, .. }: &Interrupt| json!({"action_name": name, "allowed_decisions": allowed, "actionName": name, "allowedDecisions": allowed});
    let (requests, reviews): (Vec<_>, Vec<_>) = pending.iter().map(|it| (request(it), review(it))).unzip();
    let value = json!({"action_requests": requests, "review_configs": reviews});
    Vec::from_iter(pending.first().map(|first| json!({"id": first.id, "value": value})))
}

pub fn error(error: &ExecutionError) -> Value {
    json!({"error": error.code, "message": error.message})
}

/// Empty for the main agent.
pub fn namespace(speaker: &Speaker) -> String {
    namespace_parts(&speaker.calls).join("|")
}

/// The v2 protocol keeps them as a list.
pub fn namespace_parts<'a>(calls: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    calls.into_iter().map(|call| format!("{SUBAGENT_PREFIX}{call}")).collect()
}

/// The `task` call that began a namespace's subagent.
pub fn task_of(namespace: &str) -> Option<&str> {
    let last = namespace.rsplit('|').next().filter(|last| !last.is_empty())?;
    Some(last.strip_prefix(SUBAGENT_PREFIX).unwrap_or(last))
}

pub fn checkpoint(thread: &ThreadId, speaker: &Speaker, position: Position) -> Value {
    json!({"thread_id": thread, "checkpoint_ns": namespace(speaker), "checkpoint_id": position.checkpoint_id()})
}

pub fn next_node(step: &Step) -> Option<&'static str> {
    match step.next {
        Next::Nothing => None,
        Next::Model => Some(MODEL),
        Next::Calls(_) => Some(TOOLS),
    }
}

/// Of the work that follows the step at a position.
pub fn task_id(position: Position) -> Uuid {
    Uuid::from_u64_pair(0, position.0.unsigned_abs())
}

/// Clients look here for interrupts, and for why the last run failed.
pub fn tasks(step: &Step) -> Vec<Value> {
    let task = |name| {
        json!({
            "id": task_id(step.position),
            "name": name,
            "error": step.error.as_ref().map(|it| error(it).to_string()),
            "interrupts": interrupts(&step.interrupts),
            "checkpoint": null,
            "state": null,
            "result": null,
        })
    };
    Vec::from_iter(next_node(step).or(step.error.as_ref().map(|_| MODEL)).map(task))
}

pub fn step_metadata(step: &Step) -> Value {
    let source = match step.kind {
        CheckpointKind::Empty | CheckpointKind::Input => "input",
        CheckpointKind::Upload => "update",
        CheckpointKind::Rewind => "fork",
        _ => "loop",
    };
    json!({"source": source, "step": step.depth as i64 - 1, "parents": {}, "execution_id": step.execution})
}

pub fn state(thread: &ThreadId, snapshot: &Snapshot) -> Value {
    let Snapshot { step, speaker, .. } = snapshot;
    let mut state = json!({
        "values": null,
        "next": Vec::from_iter(next_node(step)),
        "tasks": tasks(step),
        "interrupts": interrupts(&step.interrupts),
        "checkpoint": checkpoint(thread, speaker, step.position),
        "parent_checkpoint": step.parent.map(|parent| checkpoint(thread, speaker, parent)),
        "checkpoint_id": step.position.checkpoint_id(),
        "parent_checkpoint_id": step.parent.map(Position::checkpoint_id),
        "metadata": step_metadata(step),
        "created_at": step.at,
    });
    state["values"] = values(snapshot);
    state
}

/// One that another face began has no labels.
pub fn run(run: &Run) -> Value {
    let label = |name: &str, otherwise: Value| run.labels.get(name).cloned().unwrap_or(otherwise);
    json!({
        "run_id": run.id,
        "thread_id": run.thread_id,
        "assistant_id": assistant_id(&run.agent),
        "execution_id": run.execution,
        "status": run.status,
        "error": run.error.as_ref().map(error),
        "metadata": label("metadata", json!(run.metadata)),
        "multitask_strategy": label("multitask_strategy", Value::Null),
        "kwargs": label("kwargs", json!({})),
        "created_at": run.created_at,
        "updated_at": run.updated_at,
    })
}

/// Keeps the fields that a `select` names, where `values.messages` is one field of `values`.
pub fn select(mut whole: Value, wanted: &[String]) -> Value {
    if wanted.is_empty() {
        return whole;
    }
    let mut kept = json!({});
    for name in wanted {
        match name.strip_prefix("values.") {
            Some(key) => {
                if let Some(value) = whole.get_mut("values").and_then(|values| values.as_object_mut()?.remove(key)) {
                    kept["values"][key] = value;
                }
            }
            None => {
                if let Some(value) = whole.get(name) {
                    kept[name] = value.clone();
                }
            }
        }
    }
    kept
}
