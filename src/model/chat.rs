//! OpenAI's Chat Completions, and the many servers that imitate it.
//!
//! Servers carry reasoning in different places. The `opaque` of a reply's reasoning records what came with it, and in
//! which `field`, so that it can go back the same way.

mod details;
mod stream;

use serde_json::{Value, json};

use super::json::{items, text};
use super::repair::{PdfPart, Quirks};
use super::wire::{Api, Decoder, Encoded, Role, Target, Wire, add_cache_mark, data_url, has_cache_mark, push_items};
use crate::agent::WireFormat;
use crate::core::protocol::{Block, Part, Reply, ToolCall, ToolSpec, Turn, text_of};

/// What Google says to send as the signature of a call that Gemini did not make.
const PLACEHOLDER_SIGNATURE: &str = "skip_thought_signature_validator";

pub struct Chat;

impl Wire for Chat {
    fn api(&self) -> &'static Api {
        &Api { path: "/chat/completions", list: "messages" }
    }

    fn format(&self) -> WireFormat {
        WireFormat::Chat
    }

    fn fields(&self, target: &Target, quirks: &Quirks, system: &str, tools: &[ToolSpec]) -> Value {
        let tools: Vec<_> = tools.iter().map(|tool| json!({"type": "function", "function": tool})).collect();
        let content = match quirks.cache_marks {
            true => json!([{"type": "text", "text": system, "cache_control": {"type": "ephemeral"}}]),
            false => json!(system),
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

    /// The content is the last field of a user's or a tool's message, so that [`Self::join`] can mark its end.
    fn encode(&self, turn: &Turn, quirks: &Quirks) -> Encoded {
        match turn {
            Turn::User(blocks) => {
                Encoded::new(Role::User, [json!({"role": "user", "content": content(blocks, quirks)})])
            }
            Turn::Assistant(reply) => Encoded::new(Role::Assistant, [assistant(reply, quirks)]),
            Turn::Tool(result) => {
                let content = content(&result.content, quirks);
                Encoded::new(Role::User, [json!({"role": "tool", "tool_call_id": result.call_id, "content": content})])
            }
        }
    }

    fn join(&self, turns: &[&Encoded], quirks: &Quirks, body: &mut Vec<u8>) {
        let runs = || turns.chunk_by(|a, b| a.role == b.role);
        let count = runs().count();
        for (place, run) in runs().enumerate() {
            run.iter().for_each(|turn| push_items(body, &turn.items));
            if quirks.cache_marks && has_cache_mark(run[0].role, place, count) {
                add_cache_mark(body, b"}]}");
            }
        }
    }

    fn is_signed_by_claude(&self, opaque: &Value) -> bool {
        items(&opaque["reasoning_details"]).iter().any(details::is_signed_by_claude)
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<stream::Reader>::default()
    }
}

/// Plain text where that will do, since some servers take nothing else. A cache mark needs a list of parts.
fn content(blocks: &[Block], quirks: &Quirks) -> Value {
    if !quirks.cache_marks && blocks.iter().all(|block| matches!(block, Block::Text(_))) {
        return text_of(blocks).into();
    }
    let image = |url: String| json!({"type": "image_url", "image_url": {"url": url}});
    let parts = blocks.iter().map(|block| match block {
        Block::Text(text) => json!({"type": "text", "text": text}),
        Block::Image { media_type, data } => image(data_url(media_type, data)),
        Block::Pdf { data } => {
            let url = data_url("application/pdf", data);
            match quirks.pdf_part {
                PdfPart::ImageUrl => image(url),
                PdfPart::DocumentUrl => json!({"type": "document_url", "document_url": url}),
                // The repair of history has already put a note in place of a PDF that is not supported.
                PdfPart::File | PdfPart::Unsupported => {
                    json!({"type": "file", "file": {"filename": "file.pdf", "file_data": url}})
                }
            }
        }
    });
    parts.collect()
}

fn assistant(reply: &Reply, quirks: &Quirks) -> Value {
    let said = Some(reply.text()).filter(|text| !text.is_empty() || quirks.no_null_content);
    let mut message = json!({"role": "assistant", "content": said});
    for part in &reply.parts {
        if let Part::Reasoning { text, opaque } = part {
            add_reasoning(&mut message, text, opaque.as_ref().unwrap_or(&Value::Null));
        }
    }
    if reply.calls().next().is_some() {
        message["tool_calls"] = reply.calls().map(call).collect();
        for detail in message.get_mut("reasoning_details").and_then(Value::as_array_mut).into_iter().flatten() {
            // Gemini's signature names its call, which may be sent under another id than it came with.
            if let Some(call) =
                reply.calls().find(|call| call.original_id.as_ref().is_some_and(|id| detail["id"] == *id))
            {
                detail["id"] = call.id.as_str().into();
            }
        }
        if quirks.required_signature {
            add_missing_signature(&mut message, quirks);
        }
    }
    let has_reasoning =
        ["reasoning_content", "reasoning", "reasoning_details"].iter().any(|it| message.get(it).is_some());
    if let Some(placeholder) = quirks.required_reasoning.filter(|_| !has_reasoning) {
        message["reasoning_content"] = placeholder.into();
    }
    message
}

fn call(call: &ToolCall) -> Value {
    let function = json!({"name": call.name, "arguments": json!(call.args).to_string()});
    let mut item = json!({"id": call.id, "type": "function", "function": function});
    if let Some(extra) = &call.opaque {
        item["extra_content"] = extra.clone();
    }
    item
}

/// Puts reasoning back where it came from.
fn add_reasoning(message: &mut Value, thought: &str, opaque: &Value) {
    if let Some(extra) = opaque.get("extra_content") {
        message["extra_content"] = extra.clone();
    }
    let mut field = opaque["field"].as_str();
    if let Some(received) = opaque["reasoning_details"].as_array() {
        let usable: Vec<_> = received.iter().filter(|detail| !details::lacks_signature(detail)).cloned().collect();
        if usable.is_empty() {
            // Given the text alone, OpenRouter would make an unsigned block of it.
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
            let said = message["content"].as_str().map(|said| json!({"type": "text", "text": said}));
            message["content"] = std::iter::once(thinking).chain(said).collect();
        }
        Some(field) => message[field] = thought.into(),
    }
}

/// Gemini signs only the first of a reply's calls, and refuses a reply in which that one has no signature.
fn add_missing_signature(message: &mut Value, quirks: &Quirks) {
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
