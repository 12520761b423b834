//! Anthropic's Messages.

use serde::Deserialize;
use serde_json::{Value, json};

use super::draft::{Draft, End, Kind, PartId};
use super::fault::Fault;
use super::json::{self, text};
use super::repair::Quirks;
use super::wire::{Api, Decoder, Encoded, Flow, Role, Target, Wire, add_cache_mark, has_cache_mark, push_items};
use crate::agent::WireFormat;
use crate::core::protocol::{Block, Part, ToolSpec, Turn};

pub struct Messages;

impl Wire for Messages {
    fn api(&self) -> &'static Api {
        &Api { path: "/v1/messages", list: "messages" }
    }

    fn format(&self) -> WireFormat {
        WireFormat::Messages
    }

    fn fields(&self, target: &Target, _: &Quirks, system: &str, tools: &[ToolSpec]) -> Value {
        let tool = |t: &ToolSpec| json!({"name": t.name, "description": t.description, "input_schema": t.parameters});
        // The tools come before the system prompt in the cache, so this mark covers both.
        let system = (!system.trim().is_empty())
            .then(|| json!([{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}]));
        json!({
            "model": target.config.name,
            "stream": true,
            "max_tokens": target.config.max_tokens,
            "tools": tools.iter().map(tool).collect::<Value>(),
            "system": system,
        })
    }

    /// Gives content blocks, which [`Self::join`] gathers into messages.
    fn encode(&self, turn: &Turn, _: &Quirks) -> Encoded {
        match turn {
            Turn::User(blocks) => Encoded::new(Role::User, blocks.iter().map(block)),
            Turn::Assistant(reply) => Encoded::new(Role::Assistant, reply.parts.iter().map(part)),
            Turn::Tool(result) => {
                // The API refuses `is_error` beside anything but text, so there the text says it.
                let marked = result.error.is_some() && result.content.iter().all(|it| matches!(it, Block::Text(_)));
                let note = (result.error.is_some() && !marked).then(|| Block::Text("The call failed.".into()));
                let content: Value = note.iter().chain(&result.content).map(block).collect();
                let mut item = json!({"type": "tool_result", "tool_use_id": result.call_id, "content": content});
                if marked {
                    item["is_error"] = true.into();
                }
                Encoded::new(Role::User, [item])
            }
        }
    }

    fn join(&self, turns: &[&Encoded], _: &Quirks, body: &mut Vec<u8>) {
        let messages = || turns.chunk_by(|a, b| a.role == b.role);
        let count = messages().count();
        for (at, message) in messages().enumerate() {
            let user = message[0].role == Role::User;
            push_items(
                body,
                if user { br#"{"role":"user","content":["# } else { br#"{"role":"assistant","content":["# },
            );
            message.iter().for_each(|turn| push_items(body, &turn.items));
            if has_cache_mark(message[0].role, at, count) {
                add_cache_mark(body, b"}");
            }
            body.extend_from_slice(b"]}");
        }
    }

    fn is_signed_by_claude(&self, opaque: &Value) -> bool {
        opaque["signature"].is_string() || opaque["redacted"].is_string()
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<Reader>::default()
    }
}

fn block(block: &Block) -> Value {
    let source = |media_type: &str, data: &str| json!({"type": "base64", "media_type": media_type, "data": data});
    match block {
        Block::Text(text) => json!({"type": "text", "text": text}),
        Block::Image { media_type, data } => json!({"type": "image", "source": source(media_type, data)}),
        Block::Pdf { data } => json!({"type": "document", "source": source("application/pdf", data)}),
    }
}

fn part(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!({"type": "text", "text": text}),
        Part::Reasoning { text: thinking, opaque } => match opaque.as_ref().unwrap_or(&Value::Null) {
            opaque if opaque["redacted"].is_string() => {
                json!({"type": "redacted_thinking", "data": opaque["redacted"]})
            }
            opaque => json!({"type": "thinking", "thinking": thinking, "signature": text(&opaque["signature"])}),
        },
        Part::Call(call) => json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.args}),
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    r#type: Value,
    index: Value,
    delta: Option<Change>,
    content_block: Value,
    message: Value,
    usage: Value,
    error: Value,
    // Where the server does not stream, the event is the message itself.
    content: Value,
    stop_reason: Value,
    stop_details: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Change {
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    partial_json: Option<String>,
    stop_reason: Value,
    stop_details: Value,
}

struct OpenBlock {
    index: Option<u64>,
    part: PartId,
    signature: String,
    /// Whether deltas have replaced the input that a call started with.
    streamed: bool,
}

#[derive(Default)]
struct Reader {
    /// Some servers interleave blocks, so all stay open.
    blocks: Vec<OpenBlock>,
    fresh_tokens: u64,
}

impl Decoder for Reader {
    fn read(&mut self, data: &str, draft: &mut Draft<'_>) -> Result<Flow, Fault> {
        let event: Event = json::parse(data).map_err(|error| Fault::unreadable(&error, data))?;
        if !event.error.is_null() {
            return Err(Fault::from_event(&event.error));
        }
        let index = event.index.as_u64();
        let change = event.delta.unwrap_or_default();
        match text(&event.r#type) {
            "message_start" => self.usage(&event.message["usage"], draft),
            "content_block_start" => self.start(index, &event.content_block, draft)?,
            "content_block_delta" => self.change(index, change, draft)?,
            "content_block_stop" => draft.held_back = false,
            "message_delta" => {
                self.usage(&event.usage, draft);
                stop(&change.stop_reason, &change.stop_details, draft);
            }
            "message_stop" => {
                draft.end.get_or_insert(End::Unstated);
                return Ok(Flow::Done);
            }
            "message" => {
                json::items(&event.content).iter().try_for_each(|block| self.start(None, block, draft))?;
                self.usage(&event.usage, draft);
                stop(&event.stop_reason, &event.stop_details, draft);
            }
            _ => {}
        }
        Ok(Flow::More)
    }
}

impl Reader {
    fn open(&mut self, index: Option<u64>, kind: Kind, draft: &mut Draft<'_>) -> Result<PartId, Fault> {
        let part = draft.open(kind)?;
        // Each value of a call's input comes when it is whole, and thinking may be hidden but for its signature.
        draft.held_back = kind != Kind::Text;
        self.blocks.push(OpenBlock { index, part, signature: String::new(), streamed: false });
        Ok(part)
    }

    fn start(&mut self, index: Option<u64>, block: &Value, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let field = |name: &str| Some(text(&block[name]).to_owned());
        match text(&block["type"]) {
            "text" => {
                let part = self.open(index, Kind::Text, draft)?;
                draft.append_content(part, text(&block["text"]))
            }
            "thinking" => {
                self.open(index, Kind::Reasoning, draft)?;
                let change = Change { thinking: field("thinking"), signature: field("signature"), ..Change::default() };
                self.change(index, change, draft)
            }
            "redacted_thinking" => {
                let part = self.open(index, Kind::Reasoning, draft)?;
                draft.attach(part, json!({"redacted": text(&block["data"])}))
            }
            "tool_use" => {
                let part = self.open(index, Kind::Call, draft)?;
                draft.identify(part, text(&block["id"]), text(&block["name"]))?;
                draft.append(part, &json::arguments(&block["input"]))
            }
            _ => Ok(()),
        }
    }

    fn change(&mut self, index: Option<u64>, change: Change, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let (kind, piece) = match (&change.text, &change.thinking, &change.partial_json) {
            (Some(piece), ..) => (Kind::Text, piece.as_str()),
            (_, Some(piece), _) => (Kind::Reasoning, piece.as_str()),
            (.., Some(piece)) => (Kind::Call, piece.as_str()),
            _ if change.signature.is_some() => (Kind::Reasoning, ""),
            _ => return Ok(()),
        };
        let at = match self.blocks.iter().rposition(|b| b.index == index && draft.part(b.part).kind == kind) {
            Some(at) => at,
            // The input of a kind of block that is not ours to run.
            None if kind == Kind::Call => return Ok(()),
            None => self.open(index, kind, draft).map(|_| self.blocks.len() - 1)?,
        };
        let block = &mut self.blocks[at];
        if let Some(signature) = change.signature.as_deref().filter(|signature| !signature.is_empty()) {
            block.signature.push_str(signature);
            draft.attach(block.part, json!({"signature": block.signature}))?;
        }
        if kind == Kind::Call && !block.streamed && !piece.is_empty() {
            block.streamed = true;
            return draft.set_arguments(block.part, piece);
        }
        draft.append_content(block.part, piece)
    }

    /// Each count is a running total, and `input_tokens` leaves out what the cache read or wrote.
    fn usage(&mut self, usage: &Value, draft: &mut Draft<'_>) {
        let totals = [
            (&usage["input_tokens"], &mut self.fresh_tokens),
            (&usage["cache_creation_input_tokens"], &mut draft.usage.cache_write_tokens),
            (&usage["cache_read_input_tokens"], &mut draft.usage.cached_tokens),
            (&usage["output_tokens"], &mut draft.usage.output_tokens),
            (&usage["output_tokens_details"]["thinking_tokens"], &mut draft.usage.reasoning_tokens),
        ];
        for (count, total) in totals {
            *total = json::count(count).filter(|count| *count > 0).unwrap_or(*total);
        }
        draft.usage.input_tokens = self.fresh_tokens + draft.usage.cache_write_tokens + draft.usage.cached_tokens;
    }
}

/// Anthropic adds stop reasons from time to time, and none that it has added so far meant a finished reply.
fn stop(reason: &Value, details: &Value, draft: &mut Draft<'_>) {
    let reason = text(reason);
    if reason.is_empty() {
        return;
    }
    let end = End::named(reason).unwrap_or(End::Malformed);
    draft.end = Some(end);
    draft.end_reason = if end == End::Filtered { text(&details["explanation"]) } else { reason }.into();
}
