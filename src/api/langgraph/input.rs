//! Messages, files and decisions as LangGraph's clients write them, put in the runtime's terms.

use serde_json::{Map, Value, json};

use super::{refuse, unsupported};
use crate::core::protocol::{Decision, Error, Interrupt, InterruptKind};

/// agent-chat-ui makes up results under such ids for calls that have none. The runtime closes those itself.
const INVENTED: &str = "do-not-render-";

/// The `input` and the `files` of a start.
pub fn start_fields(input: Value) -> Result<Map<String, Value>, Error> {
    let mut input = match input {
        Value::Null => Map::new(),
        Value::Object(fields) => fields,
        _ => return Err(Error::invalid(r#"input must be an object, such as {"messages": [...]}"#)),
    };
    let mut take = |name: &str| input.remove(name).unwrap_or_default();
    refuse("input.todos", &take("todos"), "the agent writes its own plan")?;
    let given = match take("messages") {
        Value::Null => Vec::new(),
        Value::Array(messages) => messages,
        one => vec![one],
    };
    let real = given.into_iter().filter(|it| !it["id"].as_str().is_some_and(|id| id.starts_with(INVENTED)));
    let mut messages = real.map(message).collect::<Result<Vec<_>, _>>()?;
    messages.retain(|message| !is_empty_reply(message));
    let entry = |(path, file)| match file {
        Some(File::Text(text)) => Ok((path, text.into())),
        Some(File::Base64(data)) => Ok((path, json!({"base64": data}))),
        None => Err(unsupported("deleting a file in a run's input", "update the thread's state")),
    };
    let files = files(take("files"))?.into_iter().map(entry).collect::<Result<Map<_, _>, _>>()?;
    Ok(Map::from_iter([("input".into(), messages.into()), ("files".into(), files.into())]))
}

/// Another graph's conversation may hold a reply that only thinks, or says nothing.
fn is_empty_reply(message: &Value) -> bool {
    let is_blank = |text: &Value| text.as_str().is_some_and(|text| text.trim().is_empty());
    let content = &message["content"];
    let says_nothing =
        is_blank(content) || content.as_array().is_some_and(|blocks| blocks.iter().all(|it| is_blank(&it["text"])));
    message["role"] == "assistant" && message["tool_calls"].is_null() && says_nothing
}

/// The runtime drops the messages that the thread has.
fn message(given: Value) -> Result<Value, Error> {
    let mut given = match given {
        Value::String(_) => json!({"role": "user", "content": given}),
        Value::Array(pair) if pair.len() == 2 => json!({"role": pair[0], "content": pair[1]}),
        Value::Object(_) => given,
        _ => return Err(Error::invalid("a message is an object, a text, or a pair of a role and a content")),
    };
    let role = match given["role"].as_str().or(given["type"].as_str()) {
        Some("user" | "human") => "user",
        Some("assistant" | "ai") => "assistant",
        Some("tool") => "tool",
        Some("system" | "developer") => return Err(unsupported("system messages", "set the prompt in agent.yaml")),
        Some(other) => return Err(unsupported(&format!("messages of type `{other:.64}`"), "send `human` or `ai`")),
        None => return Err(Error::invalid("a message needs a `type` or a `role`")),
    };
    let content = match given["content"].take() {
        // A reply's other blocks repeat its calls, or hold reasoning that only its own model can read.
        Value::Array(blocks) if role == "assistant" => {
            blocks.into_iter().map(block).filter(|block| !is_call_or_reasoning(block)).collect()
        }
        Value::Array(blocks) if role == "user" || blocks.iter().all(is_block) => {
            blocks.into_iter().map(block).collect()
        }
        Value::Null if role != "user" => "".into(),
        // A tool may give any JSON.
        other if role == "tool" && !other.is_string() => other.to_string().into(),
        other => other,
    };
    let mut message = json!({"role": role, "id": given["id"].take()});
    message["content"] = content;
    if let Some(calls) = given["tool_calls"].as_array().filter(|calls| !calls.is_empty()) {
        message["tool_calls"] = calls.iter().map(tool_call).collect::<Result<_, _>>()?;
    }
    if role == "tool" {
        message["tool_call_id"] = given["tool_call_id"].take();
        message["status"] = if given["status"] == "error" { "error" } else { "ok" }.into();
    }
    Ok(message)
}

/// Takes LangChain's form, and OpenAI's with its arguments as JSON in a text.
fn tool_call(call: &Value) -> Result<Value, Error> {
    let Some(function) = call.get("function") else {
        return Ok(json!({"id": call["id"], "name": call["name"], "args": call.get("args").unwrap_or(&json!({}))}));
    };
    let arguments = function["arguments"].as_str().filter(|text| !text.trim().is_empty()).unwrap_or("{}");
    let args: Value = crate::api::http::parse_body(arguments.as_bytes())
        .map_err(|error| Error::invalid(format!("a tool call's arguments: {}", error.detail)))?;
    Ok(json!({"id": call["id"], "name": function["name"], "args": args}))
}

fn is_call_or_reasoning(block: &Value) -> bool {
    let kinds = ["tool_use", "tool_call", "function_call", "thinking", "redacted_thinking", "reasoning"];
    block["type"].as_str().is_some_and(|kind| kinds.contains(&kind))
}

fn is_block(item: &Value) -> bool {
    item.is_string() || matches!(item["type"].as_str(), Some("text" | "image" | "image_url" | "file"))
}

fn block(mut block: Value) -> Value {
    match block["type"].as_str() {
        None if block.is_string() => json!({"type": "text", "text": block}),
        Some("image_url") if block["image_url"].is_string() => {
            json!({"type": "image_url", "image_url": {"url": block["image_url"].take()}})
        }
        Some("image") if block["url"].is_string() => {
            json!({"type": "image_url", "image_url": {"url": block["url"].take()}})
        }
        _ => block,
    }
}

pub enum File {
    Text(String),
    Base64(String),
}

/// `None` stands for a deletion. A file that was shown without its content, and comes back so, is left out.
pub fn files(given: Value) -> Result<Vec<(String, Option<File>)>, Error> {
    let given = match given {
        Value::Null => Map::new(),
        Value::Object(files) => files,
        _ => return Err(Error::invalid("files must be an object, by path")),
    };
    let file = |(path, mut file): (String, Value)| {
        let invalid = || Error::invalid(format!("files: {path:.200}: expected text, or {{content, encoding}}"));
        let is_base64 = match file["encoding"].as_str() {
            None | Some("utf-8") => false,
            Some("base64") => true,
            Some(_) => return Err(invalid()),
        };
        let text = match if file.is_object() { file["content"].take() } else { file.clone() } {
            Value::Null if file.is_null() => return Ok((path, None)),
            Value::String(text) => text,
            // As older versions of deepagents keep it.
            Value::Array(lines) => {
                lines.iter().map(Value::as_str).collect::<Option<Vec<_>>>().ok_or_else(invalid)?.join("\n")
            }
            _ => return Err(invalid()),
        };
        Ok((path, Some(if is_base64 { File::Base64(text) } else { File::Text(text) })))
    };
    given.into_iter().filter(|(_, file)| file["omitted"] != true).map(file).collect()
}

/// A resume's decisions, each with the id of the interrupt in its place.
pub fn decisions(resume: &Value, pending: &[Interrupt]) -> Result<Vec<(String, Decision)>, Error> {
    let id = pending.first().map_or("", |first| first.id.as_str());
    let answer = match resume.as_object() {
        Some(by_id) if !by_id.contains_key("decisions") => by_id.get(id).filter(|_| by_id.len() == 1),
        _ => Some(resume),
    };
    let given = match (answer, pending) {
        (Some(Value::String(text)), [only]) if only.kind == InterruptKind::Question => {
            return Ok(vec![(only.id.clone(), Decision::Respond { message: text.clone() })]);
        }
        _ => answer.and_then(|answer| answer["decisions"].as_array()),
    };
    let given = given
        .ok_or_else(|| Error::undecided(format!(r#"resume must be {{"decisions": [...]}}, alone or under "{id}""#)))?;
    if given.len() != pending.len() {
        let given = given.len();
        let pending = pending.len();
        return Err(Error::undecided(format!("there are {given} decisions for {pending} action requests")));
    }
    let decide = |(index, (given, pending)): (usize, (&Value, &Interrupt))| {
        let decision =
            decision(given, pending).map_err(|why| Error::undecided(format!("decisions[{index}]: {why}")))?;
        Ok((pending.id.clone(), decision))
    };
    given.iter().zip(pending).enumerate().map(decide).collect()
}

fn decision(given: &Value, pending: &Interrupt) -> Result<Decision, String> {
    let message = match &given["message"] {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        _ => return Err("message must be text".into()),
    };
    Ok(match given["type"].as_str() {
        Some("approve") => Decision::Approve {},
        Some("reject") => Decision::Reject { message },
        Some("respond") => Decision::Respond { message: message.ok_or("`respond` needs a message")? },
        Some("edit") => {
            let action = given.get("edited_action").unwrap_or(&given["editedAction"]);
            if !action["name"].is_null() && action["name"] != *pending.name {
                return Err(format!("an edit can change the arguments of {}, but not the tool", pending.name));
            }
            Decision::Edit { args: action["args"].as_object().ok_or("`edit` needs edited_action.args")?.clone() }
        }
        _ => return Err("type must be approve, edit, reject or respond".into()),
    })
}
