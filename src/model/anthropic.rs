//! The codec for Anthropic's Messages API.

use serde::Deserialize;
use serde_json::{Value, json};

use super::error::AttemptError;
use super::json::{self, text};
use super::quirks::ModelQuirks;
use super::reply_draft::{DraftPartId, FinishReason, ReplyDraft, ReplyPartKind};
use super::target::TargetModel;
use super::wire::{
    ConversationSide, EncodedTurn, ReplyDecodeStatus, ReplyDecoder, WireCodec, WireRequestLayout, add_cache_mark,
    has_cache_mark, push_json_items,
};
use crate::agent::WireFormat;
use crate::core::protocol::{ConversationTurn, ReplyPart, ToolSpec, TurnBlock};

pub struct MessagesCodec;

impl WireCodec for MessagesCodec {
    fn layout(&self) -> &'static WireRequestLayout {
        &WireRequestLayout { path: "/v1/messages", conversation_field: "messages" }
    }

    fn format(&self) -> WireFormat {
        WireFormat::Messages
    }

    fn request_fields(&self, target: &TargetModel, _: &ModelQuirks, system: &str, tools: &[ToolSpec]) -> Value {
        let encode_tool = |tool: &ToolSpec| {
            let ToolSpec { name, description, parameters } = tool;
            json!({"name": name, "description": description, "input_schema": parameters})
        };
        // The tools come before the system prompt in the cache, so this one mark covers both.
        let system = (!system.trim().is_empty())
            .then(|| json!([{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}]));
        json!({
            "model": target.config.name,
            "stream": true,
            "max_tokens": target.config.max_tokens,
            "tools": tools.iter().map(encode_tool).collect::<Value>(),
            "system": system,
        })
    }

    /// Returns content blocks, which [`Self::append_turns`] groups into messages.
    fn encode_turn(&self, turn: &ConversationTurn, _: &ModelQuirks) -> EncodedTurn {
        match turn {
            ConversationTurn::User(blocks) => EncodedTurn::new(ConversationSide::User, blocks.iter().map(encode_block)),
            ConversationTurn::Assistant(reply) => {
                EncodedTurn::new(ConversationSide::Assistant, reply.parts.iter().map(encode_part))
            }
            ConversationTurn::Tool(result) => {
                // The API refuses `is_error` in a result that contains anything but text, so such a result gets a note.
                let is_error = result.error.is_some();
                let sets_is_error = is_error && result.content.iter().all(|block| matches!(block, TurnBlock::Text(_)));
                let note = (is_error && !sets_is_error).then(|| TurnBlock::Text("The call failed.".into()));
                let content: Value = note.iter().chain(&result.content).map(encode_block).collect();
                let mut item = json!({"type": "tool_result", "tool_use_id": result.call_id, "content": content});
                if sets_is_error {
                    item["is_error"] = true.into();
                }
                EncodedTurn::new(ConversationSide::User, [item])
            }
        }
    }

    fn append_turns(&self, turns: &[&EncodedTurn], _: &ModelQuirks, body: &mut Vec<u8>) {
        let messages = || turns.chunk_by(|a, b| a.side == b.side);
        let count = messages().count();
        for (position, message) in messages().enumerate() {
            let opening: &[u8] = match message[0].side {
                ConversationSide::User => br#"{"role":"user","content":["#,
                ConversationSide::Assistant => br#"{"role":"assistant","content":["#,
            };
            push_json_items(body, opening);
            for turn in message {
                push_json_items(body, &turn.items);
            }
            if has_cache_mark(message[0].side, position, count) {
                add_cache_mark(body, b"}");
            }
            body.extend_from_slice(b"]}");
        }
    }

    fn is_signed_by_claude(&self, opaque: &Value) -> bool {
        opaque["signature"].is_string() || opaque["redacted"].is_string()
    }

    fn decoder(&self) -> Box<dyn ReplyDecoder> {
        Box::<MessagesDecoder>::default()
    }
}

fn encode_block(block: &TurnBlock) -> Value {
    let source = |media_type: &str, data: &str| json!({"type": "base64", "media_type": media_type, "data": data});
    match block {
        TurnBlock::Text(text) => json!({"type": "text", "text": text}),
        TurnBlock::Image { media_type, data } => json!({"type": "image", "source": source(media_type, data)}),
        TurnBlock::Pdf { data } => json!({"type": "document", "source": source("application/pdf", data)}),
    }
}

fn encode_part(part: &ReplyPart) -> Value {
    match part {
        ReplyPart::Text(text) => json!({"type": "text", "text": text}),
        ReplyPart::Reasoning { text: thinking, opaque } => match opaque.as_ref().unwrap_or(&Value::Null) {
            opaque if opaque["redacted"].is_string() => {
                json!({"type": "redacted_thinking", "data": opaque["redacted"]})
            }
            opaque => json!({"type": "thinking", "thinking": thinking, "signature": text(&opaque["signature"])}),
        },
        ReplyPart::Call(call) => json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.args}),
    }
}

/// One event of a streamed reply. It has the fields of every type of event.
#[derive(Default, Deserialize)]
// `expecting` fixes the name that a parse error shows for a type.
#[serde(default, expecting = "struct Event")]
struct MessagesEvent {
    r#type: Value,
    index: Value,
    delta: Option<MessagesDelta>,
    content_block: Value,
    message: Value,
    usage: Value,
    error: Value,
    // If the server does not stream, the only event is the message itself, which has these fields.
    content: Value,
    stop_reason: Value,
    stop_details: Value,
}

/// The `delta` of an event, which continues a content block or ends the message.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "struct Change")]
struct MessagesDelta {
    text: Option<String>,
    thinking: Option<String>,
    signature: Option<String>,
    partial_json: Option<String>,
    stop_reason: Value,
    stop_details: Value,
}

/// A content block that the server has started, and the part of the draft that it is written to.
struct StreamedContentBlock {
    index: Option<u64>,
    part: DraftPartId,
    signature: String,
    /// Whether deltas have replaced the input that a tool call started with.
    has_streamed_input: bool,
}

#[derive(Default)]
struct MessagesDecoder {
    /// Every block so far. Some servers interleave blocks, so no block is ever closed.
    blocks: Vec<StreamedContentBlock>,
    uncached_input_tokens: u64,
}

impl ReplyDecoder for MessagesDecoder {
    fn read(&mut self, data: &str, draft: &mut ReplyDraft<'_>) -> Result<ReplyDecodeStatus, AttemptError> {
        let event: MessagesEvent = json::parse(data).map_err(|error| AttemptError::unreadable(&error, data))?;
        if !event.error.is_null() {
            return Err(AttemptError::from_event(&event.error));
        }
        let index = event.index.as_u64();
        let delta = event.delta.unwrap_or_default();
        match text(&event.r#type) {
            "message_start" => {
                self.read_usage(&event.message["usage"], draft);
                // This count covers only the first tokens. A reply that breaks off must not seem to have been that short.
                draft.usage.output_tokens = 0;
            }
            "content_block_start" => self.start_block(index, &event.content_block, draft)?,
            "content_block_delta" => self.read_delta(index, delta, draft)?,
            "content_block_stop" => draft.server_may_buffer = false,
            "message_delta" => {
                self.read_usage(&event.usage, draft);
                read_stop_reason(&delta.stop_reason, &delta.stop_details, draft);
            }
            "message_stop" => {
                draft.finish_reason.get_or_insert(FinishReason::Unstated);
                return Ok(ReplyDecodeStatus::Done);
            }
            "message" => {
                json::items(&event.content).iter().try_for_each(|block| self.start_block(None, block, draft))?;
                self.read_usage(&event.usage, draft);
                read_stop_reason(&event.stop_reason, &event.stop_details, draft);
            }
            _ => {}
        }
        Ok(ReplyDecodeStatus::NeedsMore)
    }
}

impl MessagesDecoder {
    fn open_block(
        &mut self,
        index: Option<u64>,
        kind: ReplyPartKind,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<DraftPartId, AttemptError> {
        let part = draft.open_part(kind)?;
        // The server sends each value of a call's input only when the value is complete, and may hide all of the
        // thinking except its signature.
        draft.server_may_buffer = kind != ReplyPartKind::Text;
        self.blocks.push(StreamedContentBlock { index, part, signature: String::new(), has_streamed_input: false });
        Ok(part)
    }

    fn start_block(
        &mut self,
        index: Option<u64>,
        block: &Value,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<(), AttemptError> {
        let field = |name: &str| Some(text(&block[name]).to_owned());
        match text(&block["type"]) {
            "text" => {
                let part = self.open_block(index, ReplyPartKind::Text, draft)?;
                draft.append_content(part, text(&block["text"]))
            }
            "thinking" => {
                self.open_block(index, ReplyPartKind::Reasoning, draft)?;
                let delta = MessagesDelta {
                    thinking: field("thinking"),
                    signature: field("signature"),
                    ..MessagesDelta::default()
                };
                self.read_delta(index, delta, draft)
            }
            "redacted_thinking" => {
                let part = self.open_block(index, ReplyPartKind::Reasoning, draft)?;
                draft.set_opaque(part, json!({"redacted": text(&block["data"])}))
            }
            "tool_use" => {
                let part = self.open_block(index, ReplyPartKind::Call, draft)?;
                draft.set_call_identity(part, text(&block["id"]), text(&block["name"]))?;
                draft.append(part, &json::to_text(&block["input"]))
            }
            _ => Ok(()),
        }
    }

    fn read_delta(
        &mut self,
        index: Option<u64>,
        delta: MessagesDelta,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<(), AttemptError> {
        let (kind, piece) = match (&delta.text, &delta.thinking, &delta.partial_json) {
            (Some(piece), ..) => (ReplyPartKind::Text, piece.as_str()),
            (_, Some(piece), _) => (ReplyPartKind::Reasoning, piece.as_str()),
            (.., Some(piece)) => (ReplyPartKind::Call, piece.as_str()),
            _ if delta.signature.is_some() => (ReplyPartKind::Reasoning, ""),
            _ => return Ok(()),
        };
        let is_target = |block: &StreamedContentBlock| block.index == index && draft.part(block.part).kind == kind;
        let position = match self.blocks.iter().rposition(is_target) {
            Some(position) => position,
            // This is the input of a kind of block that Holdfast does not run, such as a server-side tool.
            None if kind == ReplyPartKind::Call => return Ok(()),
            None => {
                self.open_block(index, kind, draft)?;
                self.blocks.len() - 1
            }
        };
        let block = &mut self.blocks[position];
        if let Some(signature) = delta.signature.as_deref().filter(|signature| !signature.is_empty()) {
            block.signature.push_str(signature);
            draft.set_opaque(block.part, json!({"signature": block.signature}))?;
        }
        if kind == ReplyPartKind::Call && !block.has_streamed_input && !piece.is_empty() {
            block.has_streamed_input = true;
            return draft.set_arguments(block.part, piece);
        }
        draft.append_content(block.part, piece)
    }

    /// Updates the draft's usage. Each count is a running total, and `input_tokens` leaves out cache reads and writes.
    fn read_usage(&mut self, usage: &Value, draft: &mut ReplyDraft<'_>) {
        let totals = [
            (&usage["input_tokens"], &mut self.uncached_input_tokens),
            (&usage["cache_creation_input_tokens"], &mut draft.usage.cache_write_tokens),
            (&usage["cache_read_input_tokens"], &mut draft.usage.cached_tokens),
            (&usage["output_tokens"], &mut draft.usage.output_tokens),
            (&usage["output_tokens_details"]["thinking_tokens"], &mut draft.usage.reasoning_tokens),
        ];
        for (count, total) in totals {
            *total = json::token_count(count).filter(|count| *count > 0).unwrap_or(*total);
        }
        draft.usage.input_tokens =
            self.uncached_input_tokens + draft.usage.cache_write_tokens + draft.usage.cached_tokens;
    }
}

/// Records why the reply stopped. An unknown reason counts as a malformed reply, because none of the reasons that
/// Anthropic has added over time has meant a finished reply.
fn read_stop_reason(reason: &Value, details: &Value, draft: &mut ReplyDraft<'_>) {
    let reason = text(reason);
    if reason.is_empty() {
        return;
    }
    let finish_reason = FinishReason::parse(reason).unwrap_or(FinishReason::Malformed);
    draft.finish_reason = Some(finish_reason);
    draft.finish_detail =
        if finish_reason == FinishReason::Filtered { text(&details["explanation"]) } else { reason }.into();
}
