//! The codec for OpenAI's Chat Completions API, which many other servers imitate.
//!
//! Different servers put reasoning in different fields. The `opaque` data of a reply's reasoning records the `field`
//! that it arrived in, and whatever came with it, so that the reasoning can be sent back in the same way.

mod details;
mod stream;

use serde_json::{Value, json};

use super::json::{items, text};
use super::quirks::{ModelQuirks, PdfPartKind};
use super::target::TargetModel;
use super::wire::{
    ConversationSide, EncodedTurn, ReplyDecoder, WireCodec, WireRequestLayout, add_cache_mark, data_url,
    has_cache_mark, push_json_items,
};
use crate::agent::WireFormat;
use crate::core::protocol::{
    AssistantReply, ConversationTurn, ReplyPart, ToolCall, ToolSpec, TurnBlock, join_text_blocks,
};

/// The signature that Google says to send for a tool call that Gemini did not make.
const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

pub struct ChatCodec;

impl WireCodec for ChatCodec {
    fn layout(&self) -> &'static WireRequestLayout {
        &WireRequestLayout { path: "/chat/completions", conversation_field: "messages" }
    }

    fn format(&self) -> WireFormat {
        WireFormat::Chat
    }

    fn request_fields(&self, target: &TargetModel, quirks: &ModelQuirks, system: &str, tools: &[ToolSpec]) -> Value {
        let tools: Vec<_> = tools.iter().map(|tool| json!({"type": "function", "function": tool})).collect();
        let content = if quirks.cache_marks {
            json!([{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}])
        } else {
            json!(system)
        };
        let system = (!system.trim().is_empty()).then(|| json!({"role": "system", "content": content}));
        json!({
            "model": target.config.name,
            "stream": true,
            "stream_options": (!quirks.no_stream_options).then(|| json!({"include_usage": true})),
            "max_tokens": target.config.max_tokens,
            "tools": tools,
            "messages": system.as_slice(),
        })
    }

    /// Puts `content` last in a user's or a tool's message, so that [`Self::append_turns`] can add a cache mark at its
    /// end.
    fn encode_turn(&self, turn: &ConversationTurn, quirks: &ModelQuirks) -> EncodedTurn {
        match turn {
            ConversationTurn::User(blocks) => EncodedTurn::new(
                ConversationSide::User,
                [json!({"role": "user", "content": encode_content(blocks, quirks)})],
            ),
            ConversationTurn::Assistant(reply) => {
                EncodedTurn::new(ConversationSide::Assistant, [encode_reply(reply, quirks)])
            }
            ConversationTurn::Tool(result) => {
                let content = encode_content(&result.content, quirks);
                EncodedTurn::new(
                    ConversationSide::User,
                    [json!({"role": "tool", "tool_call_id": result.call_id, "content": content})],
                )
            }
        }
    }

    fn append_turns(&self, turns: &[&EncodedTurn], quirks: &ModelQuirks, body: &mut Vec<u8>) {
        let runs = || turns.chunk_by(|a, b| a.side == b.side);
        let count = runs().count();
        for (run_index, run) in runs().enumerate() {
            for turn in run {
                push_json_items(body, &turn.items);
            }
            if quirks.cache_marks && has_cache_mark(run[0].side, run_index, count) {
                add_cache_mark(body, b"}]}");
            }
        }
    }

    fn is_signed_by_claude(&self, opaque: &Value) -> bool {
        items(&opaque["reasoning_details"]).iter().any(details::is_signed_by_claude)
    }

    fn decoder(&self) -> Box<dyn ReplyDecoder> {
        Box::<stream::ChatDecoder>::default()
    }
}

/// Returns plain text if possible, because some servers accept nothing else. An attachment or a cache mark needs a list
/// of parts.
fn encode_content(blocks: &[TurnBlock], quirks: &ModelQuirks) -> Value {
    if !quirks.cache_marks && blocks.iter().all(|block| matches!(block, TurnBlock::Text(_))) {
        return join_text_blocks(blocks).into();
    }
    let image = |url: String| json!({"type": "image_url", "image_url": {"url": url}});
    let parts = blocks.iter().map(|block| match block {
        TurnBlock::Text(text) => json!({"type": "text", "text": text}),
        TurnBlock::Image { media_type, data } => image(data_url(media_type, data)),
        TurnBlock::Pdf { data } => {
            let url = data_url("application/pdf", data);
            match quirks.pdf_part {
                PdfPartKind::ImageUrl => image(url),
                PdfPartKind::DocumentUrl => json!({"type": "document_url", "document_url": url}),
                // The repair of history has already put a note in place of a PDF that is not supported.
                PdfPartKind::File | PdfPartKind::Unsupported => {
                    json!({"type": "file", "file": {"filename": "file.pdf", "file_data": url}})
                }
            }
        }
    });
    parts.collect()
}

fn encode_reply(reply: &AssistantReply, quirks: &ModelQuirks) -> Value {
    let reply_text = reply.text();
    let content = if reply_text.is_empty() && !quirks.no_null_content { Value::Null } else { reply_text.into() };
    let mut message = json!({"role": "assistant", "content": content});
    for part in &reply.parts {
        if let ReplyPart::Reasoning { text, opaque } = part {
            add_reasoning(&mut message, text, opaque.as_ref().unwrap_or(&Value::Null));
        }
    }
    if reply.calls().next().is_some() {
        message["tool_calls"] = reply.calls().map(encode_call).collect();
        update_call_ids_in_details(&mut message, reply);
        if quirks.required_signature {
            add_missing_signature(&mut message, quirks);
        }
    }
    let has_reasoning =
        ["reasoning_content", "reasoning", "reasoning_details"].iter().any(|field| message.get(field).is_some());
    if let Some(placeholder) = quirks.required_reasoning
        && !has_reasoning
    {
        message["reasoning_content"] = placeholder.into();
    }
    message
}

/// Gemini's signature names its tool call by id, and the call may be sent under a different id than it arrived with.
fn update_call_ids_in_details(message: &mut Value, reply: &AssistantReply) {
    let Some(Value::Array(details)) = message.get_mut("reasoning_details") else { return };
    for detail in details {
        let signed_call = reply.calls().find(|call| call.original_id.as_ref().is_some_and(|id| detail["id"] == *id));
        if let Some(call) = signed_call {
            detail["id"] = call.id.as_str().into();
        }
    }
}

fn encode_call(call: &ToolCall) -> Value {
    let function = json!({"name": call.name, "arguments": json!(call.args).to_string()});
    let mut item = json!({"id": call.id, "type": "function", "function": function});
    if let Some(extra) = &call.opaque {
        item["extra_content"] = extra.clone();
    }
    item
}

/// Adds reasoning to a message, in the field that the reasoning arrived in.
fn add_reasoning(message: &mut Value, thought: &str, opaque: &Value) {
    if let Some(extra) = opaque.get("extra_content") {
        message["extra_content"] = extra.clone();
    }
    let mut field = opaque["field"].as_str();
    if let Some(received) = opaque["reasoning_details"].as_array() {
        let usable: Vec<_> = received.iter().filter(|detail| !details::lacks_signature(detail)).cloned().collect();
        if usable.is_empty() {
            // If OpenRouter were sent only the text, it would turn the text into an unsigned block.
            return;
        }
        message["reasoning_details"] = usable.into();
    } else if !thought.is_empty() {
        field = field.or(Some("reasoning_content"));
    }
    match field {
        None => {}
        Some("content") => {
            let mut thinking = json!({"type": "thinking", "thinking": [{"type": "text", "text": thought}]});
            if let Some(signature) = opaque.get("signature") {
                thinking["signature"] = signature.clone();
            }
            let reply_text = message["content"].as_str().map(|reply_text| json!({"type": "text", "text": reply_text}));
            message["content"] = std::iter::once(thinking).chain(reply_text).collect();
        }
        Some(field) => message[field] = thought.into(),
    }
}

/// Adds a placeholder signature if the first tool call has no signature. Gemini signs only the first call of a reply,
/// and refuses a reply whose first call is unsigned.
fn add_missing_signature(message: &mut Value, quirks: &ModelQuirks) {
    let mut details = items(&message["reasoning_details"]).to_vec();
    let first_call = &mut message["tool_calls"][0];
    if first_call.get("extra_content").is_some() || details.iter().any(details::has_signature) {
        return;
    }
    if quirks.signatures_in_details {
        details.push(details::gemini_signature(text(&first_call["id"]), PLACEHOLDER_SIGNATURE));
        message["reasoning_details"] = details.into();
    } else {
        first_call["extra_content"] = json!({"google": {"thought_signature": PLACEHOLDER_SIGNATURE}});
    }
}
