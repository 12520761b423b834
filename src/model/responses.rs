//! OpenAI's Responses, with nothing stored on the server: reasoning travels back and forth encrypted.

use serde::Deserialize;
use serde_json::{Value, json};

use super::draft::{Draft, End, Kind, PartId};
use super::fault::Fault;
use super::json::{self, text};
use super::repair::Quirks;
use super::wire::{Api, Decoder, Encoded, Flow, Role, Target, Wire, data_url, openai_usage, push_items};
use crate::agent::WireFormat;
use crate::core::protocol::{Block, Part, Reply, ToolSpec, Turn, text_of};

const MAX_KEY_CHARS: usize = 256;

pub struct Responses;

impl Wire for Responses {
    fn api(&self) -> &'static Api {
        &Api { path: "/responses", list: "input" }
    }

    fn format(&self) -> WireFormat {
        WireFormat::Responses
    }

    fn fields(&self, target: &Target, _: &Quirks, system: &str, tools: &[ToolSpec]) -> Value {
        // Strict mode would make every optional parameter required.
        let tool = |tool: &ToolSpec| {
            let ToolSpec { name, description, parameters } = tool;
            json!({
                "type": "function", "name": name, "description": description, "parameters": parameters, "strict": false,
            })
        };
        // Models that do not reason refuse to be asked for their reasoning.
        let reasons = !["gpt-3", "gpt-4"].iter().any(|family| target.config.name.starts_with(family));
        json!({
            "model": target.config.name,
            "stream": true,
            "store": false,
            "include": reasons.then_some(["reasoning.encrypted_content"]),
            "max_output_tokens": target.config.max_tokens,
            "tools": tools.iter().map(tool).collect::<Value>(),
            "instructions": (!system.trim().is_empty()).then_some(system),
        })
    }

    fn encode(&self, turn: &Turn, _: &Quirks) -> Encoded {
        match turn {
            Turn::User(blocks) => {
                Encoded::new(Role::User, [json!({"type": "message", "role": "user", "content": content(blocks)})])
            }
            Turn::Assistant(reply) => Encoded::new(Role::Assistant, output(reply)),
            Turn::Tool(result) => {
                let output = content(&result.content);
                let item = json!({"type": "function_call_output", "call_id": result.call_id, "output": output});
                Encoded::new(Role::User, [item])
            }
        }
    }

    fn join(&self, turns: &[&Encoded], _: &Quirks, body: &mut Vec<u8>) {
        turns.iter().for_each(|turn| push_items(body, &turn.items));
    }

    /// A gateway that serves Claude in this format carries its signature as the encrypted content.
    fn is_signed_by_claude(&self, opaque: &Value) -> bool {
        opaque["encrypted_content"].is_string()
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<Reader>::default()
    }
}

fn content(blocks: &[Block]) -> Value {
    if blocks.iter().all(|block| matches!(block, Block::Text(_))) {
        return text_of(blocks).into();
    }
    let parts = blocks.iter().map(|block| match block {
        Block::Text(text) => json!({"type": "input_text", "text": text}),
        Block::Image { media_type, data } => {
            json!({"type": "input_image", "image_url": data_url(media_type, data), "detail": "auto"})
        }
        Block::Pdf { data } => {
            json!({"type": "input_file", "filename": "file.pdf", "file_data": data_url("application/pdf", data)})
        }
    });
    parts.collect()
}

/// Messages and calls go without their item ids, which the server would look for in its store.
fn output(reply: &Reply) -> Vec<Value> {
    let mut items = Vec::new();
    let mut phase = None;
    for part in &reply.parts {
        match part {
            Part::Text(text) => {
                let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
                let mut item = json!({"type": "message", "role": "assistant", "content": content});
                if let Some(phase) = phase.take() {
                    item["phase"] = Value::clone(phase);
                }
                items.push(item);
            }
            Part::Reasoning { opaque: Some(opaque), .. } => match opaque.get("phase") {
                Some(label) => phase = Some(label),
                None => items.push(opaque.clone()),
            },
            Part::Reasoning { opaque: None, .. } => {}
            Part::Call(call) => {
                let arguments = json!(call.args).to_string();
                items.push(
                    json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}),
                );
            }
        }
    }
    items
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    r#type: Value,
    output_index: Value,
    item_id: Value,
    summary_index: Value,
    delta: Value,
    item: Value,
    response: Value,
    error: Value,
    /// `response`, where the server does not stream.
    object: Value,
}

struct Item {
    index: Option<u64>,
    /// Its id, or else its call's.
    key: String,
    part: PartId,
    done: bool,
}

#[derive(Default)]
struct Reader {
    items: Vec<Item>,
}

impl Decoder for Reader {
    fn read(&mut self, data: &str, draft: &mut Draft<'_>) -> Result<Flow, Fault> {
        let unreadable = |error| Fault::unreadable(&error, data);
        let event: Event = json::parse(data).map_err(unreadable)?;
        let index = event.output_index.as_u64();
        let (kind, piece) = match text(&event.r#type) {
            "response.output_text.delta" | "response.refusal.delta" => (Kind::Text, text(&event.delta)),
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                (Kind::Reasoning, text(&event.delta))
            }
            "response.reasoning_summary_part.added" if event.summary_index.as_u64() > Some(0) => {
                (Kind::Reasoning, "\n\n")
            }
            "response.function_call_arguments.delta" => (Kind::Call, text(&event.delta)),
            "response.output_item.added" => return self.add(index, &event.item, draft).map(|()| Flow::More),
            "response.output_item.done" => return self.complete(index, &event.item, draft).map(|()| Flow::More),
            "response.completed" | "response.incomplete" | "response.failed" => {
                return self.conclude(text(&event.r#type).trim_start_matches("response."), &event.response, draft);
            }
            _ if event.object == "response" => {
                let response: Value = json::parse(data).map_err(unreadable)?;
                return self.conclude(text(&response["status"]), &response, draft);
            }
            name if name == "error" || !event.error.is_null() => {
                return Err(Fault::from_event(&json::parse(data).map_err(unreadable)?));
            }
            _ => return Ok(Flow::More),
        };
        let at = match self.find(kind, index, text(&event.item_id), draft) {
            Some(at) => at,
            None => self.open(kind, index, text(&event.item_id), draft)?,
        };
        draft.append_content(self.items[at].part, piece).map(|()| Flow::More)
    }
}

impl Reader {
    fn open(&mut self, kind: Kind, index: Option<u64>, key: &str, draft: &mut Draft<'_>) -> Result<usize, Fault> {
        self.items.push(Item {
            index,
            key: key.chars().take(MAX_KEY_CHARS).collect(),
            part: draft.open(kind)?,
            done: false,
        });
        // Reasoning may be hidden until its item is done.
        draft.held_back = kind == Kind::Reasoning;
        Ok(self.items.len() - 1)
    }

    /// The unfinished item that an event is about. Some servers give no index, and some no id that lasts.
    fn find(&self, kind: Kind, index: Option<u64>, key: &str, draft: &Draft<'_>) -> Option<usize> {
        let last = |wanted: &dyn Fn(&Item) -> bool| {
            self.items.iter().rposition(|item| !item.done && draft.part(item.part).kind == kind && wanted(item))
        };
        last(&|item| !key.is_empty() && item.key == key)
            .or_else(|| last(&|item| index.is_none() || item.index == index))
    }

    fn add(&mut self, index: Option<u64>, item: &Value, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let Some(kind) = kind_of(item) else { return Ok(()) };
        // The model wants a message's phase back with it. Text carries nothing opaque, so a part before it does.
        if let Some(phase) = item["phase"].as_str() {
            let part = draft.open(Kind::Reasoning)?;
            draft.attach(part, json!({"phase": phase}))?;
        }
        let at = self.open(kind, index, key_of(item), draft)?;
        draft.identify(self.items[at].part, text(&item["call_id"]), text(&item["name"]))
    }

    fn complete(&mut self, index: Option<u64>, item: &Value, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let Some(kind) = kind_of(item) else { return Ok(()) };
        let at = match self.find(kind, index, key_of(item), draft) {
            Some(at) => at,
            None => self.add(index, item, draft).map(|()| self.items.len() - 1)?,
        };
        (self.items[at].done, draft.held_back) = (true, false);
        let part = self.items[at].part;
        if kind == Kind::Call {
            draft.identify(part, text(&item["call_id"]), text(&item["name"]))?;
            let arguments = json::arguments(&item["arguments"]);
            return if arguments.is_empty() { Ok(()) } else { draft.set_arguments(part, &arguments) };
        }
        if !draft.part(part).has_content {
            for piece in json::items(&item["summary"]).iter().chain(json::items(&item["content"])) {
                draft.append_content(part, piece["text"].as_str().unwrap_or(text(&piece["refusal"])))?;
            }
        }
        if kind == Kind::Reasoning { draft.attach(part, replayable(item)) } else { Ok(()) }
    }

    fn conclude(&mut self, status: &str, response: &Value, draft: &mut Draft<'_>) -> Result<Flow, Fault> {
        draft.usage = openai_usage(&response["usage"]).unwrap_or_default();
        let end = match (status, text(&response["incomplete_details"]["reason"])) {
            ("completed" | "incomplete", "content_filter") => End::Filtered,
            ("completed", "") => End::Complete,
            ("completed" | "incomplete", _) => End::Cut,
            _ if response["error"].is_null() => return Err(Fault::passing(format!("the response is {status}"))),
            _ => return Err(Fault::from_event(&response["error"])),
        };
        if self.items.is_empty() {
            json::items(&response["output"]).iter().try_for_each(|item| self.complete(None, item, draft))?;
        }
        draft.end = Some(end);
        Ok(Flow::Done)
    }
}

fn kind_of(item: &Value) -> Option<Kind> {
    match text(&item["type"]) {
        "message" => Some(Kind::Text),
        "reasoning" => Some(Kind::Reasoning),
        "function_call" => Some(Kind::Call),
        _ => None,
    }
}

fn key_of(item: &Value) -> &str {
    item["id"].as_str().unwrap_or(text(&item["call_id"]))
}

/// A reasoning item as it goes back, or null for one that is only a reference to the server's store.
fn replayable(item: &Value) -> Value {
    let (field, value) = match (text(&item["encrypted_content"]), json::items(&item["content"])) {
        ("", []) => return Value::Null,
        ("", content) => ("content", json!(content)),
        (encrypted, _) => ("encrypted_content", json!(encrypted)),
    };
    json!({"type": "reasoning", "id": item["id"], "summary": json::items(&item["summary"]), field: value})
}
