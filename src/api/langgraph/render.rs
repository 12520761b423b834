//! Renders messages, states, interrupts and runs as the JSON that LangGraph's clients read.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Map, Value, json};
use uuid::Uuid;

use super::assistant_id::assistant_id;
use super::history::{AgentNamespace, GraphState, NextAgentAction, StateStep};
use crate::api::effect_wording::{describe_changes, describe_hosts};
use crate::core::protocol::{
    CheckpointKind, Content, ContentBlock, ExecutionError, ExecutionRun, Interrupt, InterruptKind, JournalPosition,
    Message, ResultStatus, Role, ThreadId,
};
use crate::engine::queries::InlineFile;

/// The names of the two nodes of a LangChain agent's graph, which clients look for.
pub const MODEL_NODE: &str = "model";
pub const TOOLS_NODE: &str = "tools";
/// The key of a state that is true where the thread has more files than the state lists.
pub const FILES_TRUNCATED: &str = "files_truncated";
const SUBAGENT_PREFIX: &str = "tools:";

pub fn message(message: &Message) -> Value {
    let mut rendered = json!({
        "id": message.id,
        "content": content(&message.content),
        "additional_kwargs": {},
        "response_metadata": {},
    });
    match message.role {
        Role::User => rendered["type"] = "human".into(),
        Role::Assistant => {
            let calls = message.tool_calls.iter();
            let calls =
                calls.map(|call| json!({"type": "tool_call", "id": call.id, "name": call.name, "args": call.args}));
            rendered["type"] = "ai".into();
            rendered["tool_calls"] = calls.collect();
            rendered["invalid_tool_calls"] = json!([]);
            if let Some(reasoning) = &message.reasoning {
                rendered["additional_kwargs"]["reasoning_content"] = reasoning.as_str().into();
            }
        }
        Role::Tool => {
            let status = if message.status == Some(ResultStatus::Error) { "error" } else { "success" };
            rendered["type"] = "tool".into();
            rendered["status"] = status.into();
            rendered["tool_call_id"] = json!(message.tool_call_id);
            rendered["name"] = json!(message.tool_name);
        }
    }
    rendered
}

/// Python's blocks and JavaScript's spell the media type differently.
fn content(content: &Content) -> Value {
    let binary = |kind: &str, media_type: &str, data: &str| {
        json!({
            "type": kind,
            "source_type": "base64",
            "mime_type": media_type,
            "mimeType": media_type,
            "data": data,
        })
    };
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

/// Returns the `values` of a state: its messages, plan and files.
pub fn values(GraphState { step, messages, files, .. }: &GraphState) -> Value {
    let mut values = Map::new();
    values.insert("messages".into(), messages.iter().map(|shared| message(shared)).collect());
    values.insert("todos".into(), json!(step.todos));
    values.insert("files".into(), files.by_path.iter().map(|(path, content)| (path.clone(), file(content))).collect());
    if files.is_truncated {
        values.insert(FILES_TRUNCATED.into(), true.into());
    }
    values.extend(step.structured_output.clone().map(|output| ("structured_response".into(), output)));
    values.into()
}

/// Returns a list of at most one interrupt, since the clients show only one at a time. It holds everything that is
/// pending, and has the id of the first pending interrupt.
pub fn interrupts(pending: &[Interrupt]) -> Vec<Value> {
    let Some(first) = pending.first() else { return Vec::new() };
    let requests: Vec<_> = pending.iter().map(action_request).collect();
    let reviews: Vec<_> = pending.iter().map(review_config).collect();
    vec![json!({"id": first.id, "value": {"action_requests": requests, "review_configs": reviews}})]
}

fn action_request(interrupt: &Interrupt) -> Value {
    let asker = interrupt.subagent_name.as_ref().map_or("The agent".into(), |name| format!("The subagent {name}"));
    let mut description = match (interrupt.kind, interrupt.args.get("question").and_then(Value::as_str)) {
        (InterruptKind::Question, Some(question)) => question.to_owned(),
        (InterruptKind::Authorization | InterruptKind::Elicitation, _) => describe_server_request(interrupt),
        _ => describe_changes(interrupt).unwrap_or_else(|| format!("{asker} asks to call {}.", interrupt.name)),
    };
    if !interrupt.reviewers.is_empty() {
        description += &format!(" Only a reviewer in {} can decide.", interrupt.reviewers.join(" or "));
    }
    for paragraph in interrupt.reason.iter().chain(&describe_hosts(interrupt)).chain(&interrupt.preview) {
        description += "\n\n";
        description += paragraph;
    }
    let mut request = json!({"name": interrupt.name, "args": interrupt.args, "description": description});
    if let Some(changes) = &interrupt.changes {
        request["changes"] = json!(changes);
    }
    if !interrupt.hosts.is_empty() {
        request["hosts"] = json!(interrupt.hosts);
    }
    if let Some(server) = &interrupt.server {
        request["mcp"] =
            json!({"kind": interrupt.kind, "server": server, "url": interrupt.url, "form": interrupt.form});
    }
    request
}

/// Says all that an MCP server asks for, since most clients show only the description.
fn describe_server_request(Interrupt { kind, server, message, url, form, .. }: &Interrupt) -> String {
    let asker = server.as_ref().filter(|_| *kind == InterruptKind::Elicitation);
    let asker = asker.map(|server| format!("The MCP server {server} asks:"));
    let fields =
        form.as_ref().map(|form| format!("Respond with a JSON object of these fields: {}", form["properties"]));
    [asker, message.clone(), url.clone(), fields].into_iter().flatten().collect::<Vec<_>>().join("\n\n")
}

/// Each field is written twice, because deep-agents-ui reads the names in camel case.
fn review_config(interrupt: &Interrupt) -> Value {
    let Interrupt { name, allowed_decisions: allowed, .. } = interrupt;
    let mut config =
        json!({"action_name": name, "allowed_decisions": allowed, "actionName": name, "allowedDecisions": allowed});
    if !interrupt.reviewers.is_empty() {
        config["reviewers"] = json!(interrupt.reviewers);
    }
    if !interrupt.scopes.is_empty() {
        config["scopes"] = json!(interrupt.scopes);
    }
    config
}

pub fn error(error: &ExecutionError) -> Value {
    json!({"error": error.code, "message": error.message})
}

/// Returns an agent's `checkpoint_ns`, which is empty for the main agent.
pub fn namespace(agent: &AgentNamespace) -> String {
    namespace_parts(&agent.task_calls).join("|")
}

/// Returns the labels of a namespace, which the v2 protocol keeps as a list.
pub fn namespace_parts<'a>(calls: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    calls.into_iter().map(|call| format!("{SUBAGENT_PREFIX}{call}")).collect()
}

/// Returns the id of the `task` call that began a namespace's subagent.
pub fn task_call_of(namespace: &str) -> Option<&str> {
    let last = namespace.rsplit('|').next().filter(|last| !last.is_empty())?;
    Some(last.strip_prefix(SUBAGENT_PREFIX).unwrap_or(last))
}

pub fn checkpoint(thread: &ThreadId, agent: &AgentNamespace, position: JournalPosition) -> Value {
    json!({"thread_id": thread, "checkpoint_ns": namespace(agent), "checkpoint_id": position.checkpoint_id()})
}

/// Returns the node that a graph would run after the step.
pub fn next_node(step: &StateStep) -> Option<&'static str> {
    match step.next {
        NextAgentAction::Nothing => None,
        NextAgentAction::CallModel => Some(MODEL_NODE),
        NextAgentAction::RunTools(_) => Some(TOOLS_NODE),
    }
}

/// Returns the id of the graph's task that follows the step at a position.
pub fn task_id(position: JournalPosition) -> Uuid {
    Uuid::from_u64_pair(0, position.0.unsigned_abs())
}

/// Clients look in a state's tasks for interrupts, and for the reason why the last run failed.
pub fn tasks(step: &StateStep) -> Vec<Value> {
    let task = |name| {
        json!({
            "id": task_id(step.position),
            "name": name,
            "error": step.error.as_ref().map(|failure| error(failure).to_string()),
            "interrupts": interrupts(&step.interrupts),
            "checkpoint": null,
            "state": null,
            "result": null,
        })
    };
    Vec::from_iter(next_node(step).or(step.error.as_ref().map(|_| MODEL_NODE)).map(task))
}

pub fn step_metadata(step: &StateStep) -> Value {
    let source = match step.kind {
        CheckpointKind::Empty | CheckpointKind::Input => "input",
        CheckpointKind::Upload => "update",
        CheckpointKind::Rewind => "fork",
        _ => "loop",
    };
    json!({"source": source, "step": step.depth as i64 - 1, "parents": {}, "execution_id": step.execution})
}

pub fn state(thread: &ThreadId, graph_state: &GraphState) -> Value {
    let GraphState { step, agent, .. } = graph_state;
    let mut state = json!({
        "values": null,
        "next": Vec::from_iter(next_node(step)),
        "tasks": tasks(step),
        "interrupts": interrupts(&step.interrupts),
        "checkpoint": checkpoint(thread, agent, step.position),
        "parent_checkpoint": step.parent.map(|parent| checkpoint(thread, agent, parent)),
        "checkpoint_id": step.position.checkpoint_id(),
        "parent_checkpoint_id": step.parent.map(JournalPosition::checkpoint_id),
        "metadata": step_metadata(step),
        "created_at": step.at,
    });
    state["values"] = values(graph_state);
    state
}

/// A run that another API began has no labels, so each label has a fallback.
pub fn run(run: &ExecutionRun) -> Value {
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
