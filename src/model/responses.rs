//! The codec for OpenAI's Responses API. Nothing is stored on the server, so reasoning is received and sent back in
//! encrypted form.

use serde::Deserialize;
use serde_json::{Value, json};

use super::error::AttemptError;
use super::json::{self, text};
use super::quirks::ModelQuirks;
use super::reply_draft::{DraftPartId, FinishReason, ReplyDraft, ReplyPartKind};
use super::target::TargetModel;
use super::wire::{
    ConversationSide, EncodedTurn, ReplyDecodeStatus, ReplyDecoder, WireCodec, WireRequestLayout, data_url,
    parse_openai_usage, push_json_items,
};
use crate::agent::WireFormat;
use crate::core::protocol::{AssistantReply, ConversationTurn, ReplyPart, ToolSpec, TurnBlock, join_text_blocks};

const MAX_ITEM_KEY_CHARS: usize = 256;

pub struct ResponsesCodec;

impl WireCodec for ResponsesCodec {
    fn layout(&self) -> &'static WireRequestLayout {
        &WireRequestLayout { path: "/responses", conversation_field: "input" }
    }

    fn format(&self) -> WireFormat {
        WireFormat::Responses
    }

    fn request_fields(&self, target: &TargetModel, _: &ModelQuirks, system: &str, tools: &[ToolSpec]) -> Value {
        // Strict mode would make every optional parameter required.
        let encode_tool = |tool: &ToolSpec| {
            let ToolSpec { name, description, parameters } = tool;
            json!({
                "type": "function", "name": name, "description": description, "parameters": parameters, "strict": false,
            })
        };
        // A model that cannot reason refuses a request that asks for its reasoning.
        let can_reason = !["gpt-3", "gpt-4"].iter().any(|family| target.config.name.starts_with(family));
        json!({
            "model": target.config.name,
            "stream": true,
            "store": false,
            "include": can_reason.then_some(["reasoning.encrypted_content"]),
            "max_output_tokens": target.config.max_tokens,
            "tools": tools.iter().map(encode_tool).collect::<Value>(),
            "instructions": (!system.trim().is_empty()).then_some(system),
        })
    }

    fn encode_turn(&self, turn: &ConversationTurn, _: &ModelQuirks) -> EncodedTurn {
        match turn {
            ConversationTurn::User(blocks) => EncodedTurn::new(
                ConversationSide::User,
                [json!({"type": "message", "role": "user", "content": encode_content(blocks)})],
            ),
            ConversationTurn::Assistant(reply) => EncodedTurn::new(ConversationSide::Assistant, encode_reply(reply)),
            ConversationTurn::Tool(result) => {
                let output = encode_content(&result.content);
                let item = json!({"type": "function_call_output", "call_id": result.call_id, "output": output});
                EncodedTurn::new(ConversationSide::User, [item])
            }
        }
    }

    fn append_turns(&self, turns: &[&EncodedTurn], _: &ModelQuirks, body: &mut Vec<u8>) {
        for turn in turns {
            push_json_items(body, &turn.items);
        }
    }

    /// A gateway that serves Claude in this format carries Claude's signature as the encrypted content.
    fn is_signed_by_claude(&self, opaque: &Value) -> bool {
        opaque["encrypted_content"].is_string()
    }

    fn decoder(&self) -> Box<dyn ReplyDecoder> {
        Box::<ResponsesDecoder>::default()
    }
}

fn encode_content(blocks: &[TurnBlock]) -> Value {
    if blocks.iter().all(|block| matches!(block, TurnBlock::Text(_))) {
        return join_text_blocks(blocks).into();
    }
    let parts = blocks.iter().map(|block| match block {
        TurnBlock::Text(text) => json!({"type": "input_text", "text": text}),
        TurnBlock::Image { media_type, data } => {
            json!({"type": "input_image", "image_url": data_url(media_type, data), "detail": "auto"})
        }
        TurnBlock::Pdf { data } => {
            json!({"type": "input_file", "filename": "file.pdf", "file_data": data_url("application/pdf", data)})
        }
    });
    parts.collect()
}

/// Returns the input items for a reply. Messages and tool calls are sent without their item ids, because the server
/// would look for those ids in its store.
fn encode_reply(reply: &AssistantReply) -> Vec<Value> {
    let mut items = Vec::new();
    let mut phase = None;
    for part in &reply.parts {
        match part {
            ReplyPart::Text(text) => {
                let content = json!([{"type": "output_text", "text": text, "annotations": []}]);
                let mut item = json!({"type": "message", "role": "assistant", "content": content});
                if let Some(phase) = phase.take() {
                    item["phase"] = Value::clone(phase);
                }
                items.push(item);
            }
            ReplyPart::Reasoning { opaque: Some(opaque), .. } => match opaque.get("phase") {
                Some(label) => phase = Some(label),
                None => items.push(opaque.clone()),
            },
            ReplyPart::Reasoning { opaque: None, .. } => {}
            ReplyPart::Call(call) => {
                let arguments = json!(call.args).to_string();
                items.push(
                    json!({"type": "function_call", "call_id": call.id, "name": call.name, "arguments": arguments}),
                );
            }
        }
    }
    items
}

/// One event of a streamed reply. It has the fields of every type of event.
#[derive(Default, Deserialize)]
// `expecting` fixes the name that a parse error shows for a type.
#[serde(default, expecting = "struct Event")]
struct ResponsesEvent {
    r#type: Value,
    output_index: Value,
    item_id: Value,
    summary_index: Value,
    delta: Value,
    item: Value,
    response: Value,
    error: Value,
    /// This is `response` if the server does not stream.
    object: Value,
}

/// An output item that the server has started, and the part of the draft that it is written to.
struct StreamedOutputItem {
    index: Option<u64>,
    /// The item's id, or else the id of its tool call.
    key: String,
    part: DraftPartId,
    is_done: bool,
}

#[derive(Default)]
struct ResponsesDecoder {
    items: Vec<StreamedOutputItem>,
}

impl ReplyDecoder for ResponsesDecoder {
    fn read(&mut self, data: &str, draft: &mut ReplyDraft<'_>) -> Result<ReplyDecodeStatus, AttemptError> {
        let unreadable = |error| AttemptError::unreadable(&error, data);
        let event: ResponsesEvent = json::parse(data).map_err(unreadable)?;
        let index = event.output_index.as_u64();
        let (kind, piece) = match text(&event.r#type) {
            "response.output_text.delta" | "response.refusal.delta" => (ReplyPartKind::Text, text(&event.delta)),
            "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" => {
                (ReplyPartKind::Reasoning, text(&event.delta))
            }
            "response.reasoning_summary_part.added" if event.summary_index.as_u64() > Some(0) => {
                (ReplyPartKind::Reasoning, "\n\n")
            }
            "response.function_call_arguments.delta" => (ReplyPartKind::Call, text(&event.delta)),
            "response.output_item.added" => {
                return self.start_item(index, &event.item, draft).map(|()| ReplyDecodeStatus::NeedsMore);
            }
            "response.output_item.done" => {
                return self.finish_item(index, &event.item, draft).map(|()| ReplyDecodeStatus::NeedsMore);
            }
            "response.completed" | "response.incomplete" | "response.failed" => {
                return self.finish_response(
                    text(&event.r#type).trim_start_matches("response."),
                    &event.response,
                    draft,
                );
            }
            _ if event.object == "response" => {
                let response: Value = json::parse(data).map_err(unreadable)?;
                return self.finish_response(text(&response["status"]), &response, draft);
            }
            name if name == "error" || !event.error.is_null() => {
                return Err(AttemptError::from_event(&json::parse(data).map_err(unreadable)?));
            }
            _ => return Ok(ReplyDecodeStatus::NeedsMore),
        };
        let position = match self.find_item(kind, index, text(&event.item_id), draft) {
            Some(position) => position,
            None => self.open_item(kind, index, text(&event.item_id), draft)?,
        };
        draft.append_content(self.items[position].part, piece)?;
        Ok(ReplyDecodeStatus::NeedsMore)
    }
}

impl ResponsesDecoder {
    /// Adds an item and its part of the draft, and returns the item's position in `self.items`.
    fn open_item(
        &mut self,
        kind: ReplyPartKind,
        index: Option<u64>,
        key: &str,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<usize, AttemptError> {
        self.items.push(StreamedOutputItem {
            index,
            key: key.chars().take(MAX_ITEM_KEY_CHARS).collect(),
            part: draft.open_part(kind)?,
            is_done: false,
        });
        // Reasoning may be hidden until its item is done.
        draft.server_may_buffer = kind == ReplyPartKind::Reasoning;
        Ok(self.items.len() - 1)
    }

    /// Returns the position of the unfinished item that an event refers to. Some servers send no index, and others send
    /// no stable id.
    fn find_item(&self, kind: ReplyPartKind, index: Option<u64>, key: &str, draft: &ReplyDraft<'_>) -> Option<usize> {
        let last_matching = |wanted: &dyn Fn(&StreamedOutputItem) -> bool| {
            self.items.iter().rposition(|item| !item.is_done && draft.part(item.part).kind == kind && wanted(item))
        };
        last_matching(&|item| !key.is_empty() && item.key == key)
            .or_else(|| last_matching(&|item| index.is_none() || item.index == index))
    }

    fn start_item(&mut self, index: Option<u64>, item: &Value, draft: &mut ReplyDraft<'_>) -> Result<(), AttemptError> {
        let Some(kind) = kind_of(item) else { return Ok(()) };
        // The model wants a message's phase sent back with the message. A text part cannot carry opaque data, so an
        // extra part before the text carries the phase.
        if let Some(phase) = item["phase"].as_str() {
            let part = draft.open_part(ReplyPartKind::Reasoning)?;
            draft.set_opaque(part, json!({"phase": phase}))?;
        }
        let position = self.open_item(kind, index, key_of(item), draft)?;
        draft.set_call_identity(self.items[position].part, text(&item["call_id"]), text(&item["name"]))
    }

    fn finish_item(
        &mut self,
        index: Option<u64>,
        item: &Value,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<(), AttemptError> {
        let Some(kind) = kind_of(item) else { return Ok(()) };
        let position = match self.find_item(kind, index, key_of(item), draft) {
            Some(position) => position,
            None => {
                self.start_item(index, item, draft)?;
                self.items.len() - 1
            }
        };
        self.items[position].is_done = true;
        draft.server_may_buffer = false;
        let part = self.items[position].part;
        if kind == ReplyPartKind::Call {
            draft.set_call_identity(part, text(&item["call_id"]), text(&item["name"]))?;
            let arguments = json::to_text(&item["arguments"]);
            return if arguments.is_empty() { Ok(()) } else { draft.set_arguments(part, &arguments) };
        }
        if !draft.part(part).has_content {
            for piece in json::items(&item["summary"]).iter().chain(json::items(&item["content"])) {
                draft.append_content(part, piece["text"].as_str().unwrap_or(text(&piece["refusal"])))?;
            }
        }
        if kind == ReplyPartKind::Reasoning { draft.set_opaque(part, reasoning_to_send_back(item)) } else { Ok(()) }
    }

    fn finish_response(
        &mut self,
        status: &str,
        response: &Value,
        draft: &mut ReplyDraft<'_>,
    ) -> Result<ReplyDecodeStatus, AttemptError> {
        draft.usage = parse_openai_usage(&response["usage"]).unwrap_or_default();
        let finish_reason = match (status, text(&response["incomplete_details"]["reason"])) {
            ("completed" | "incomplete", "content_filter") => FinishReason::Filtered,
            ("completed", "") => FinishReason::Complete,
            ("completed" | "incomplete", _) => FinishReason::Truncated,
            _ if response["error"].is_null() => {
                return Err(AttemptError::transient(format!("the response is {status}")));
            }
            _ => return Err(AttemptError::from_event(&response["error"])),
        };
        if self.items.is_empty() {
            json::items(&response["output"]).iter().try_for_each(|item| self.finish_item(None, item, draft))?;
        }
        draft.finish_reason = Some(finish_reason);
        Ok(ReplyDecodeStatus::Done)
    }
}

fn kind_of(item: &Value) -> Option<ReplyPartKind> {
    match text(&item["type"]) {
        "message" => Some(ReplyPartKind::Text),
        "reasoning" => Some(ReplyPartKind::Reasoning),
        "function_call" => Some(ReplyPartKind::Call),
        _ => None,
    }
}

fn key_of(item: &Value) -> &str {
    item["id"].as_str().unwrap_or(text(&item["call_id"]))
}

/// Returns a reasoning item in the form in which it is sent back, or null if the item only refers to the server's
/// store.
fn reasoning_to_send_back(item: &Value) -> Value {
    let (field, value) = match (text(&item["encrypted_content"]), json::items(&item["content"])) {
        ("", []) => return Value::Null,
        ("", content) => ("content", json!(content)),
        (encrypted, _) => ("encrypted_content", json!(encrypted)),
    };
    json!({"type": "reasoning", "id": item["id"], "summary": json::items(&item["summary"]), field: value})
}
