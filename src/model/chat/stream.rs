//! Decodes a reply in the format of Chat Completions.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::details;
use crate::model::error::AttemptError;
use crate::model::json::{self, items, text};
use crate::model::reply_draft::{DraftPartId, FinishReason, ReplyDraft, ReplyPartKind};
use crate::model::wire::{ReplyDecodeStatus, ReplyDecoder, parse_openai_usage};

/// The finish reasons which mean that the server failed, rather than the model.
const SERVER_FAILURES: [&str; 4] = ["error", "abort", "network_error", "insufficient_system_resource"];

/// One event of a streamed reply, or the whole reply from a server that does not stream.
///
/// The leaves are `Value`s because servers disagree on their types. The rest is typed because that parses faster.
#[derive(Default, Deserialize)]
// `expecting` fixes the name that a parse error shows for a type.
#[serde(default, expecting = "struct Chunk")]
struct ChatChunk {
    object: Value,
    choices: Option<Vec<ChatChoice>>,
    usage: Value,
    /// Groq puts the usage of a stream in here.
    x_groq: Value,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "struct Choice")]
struct ChatChoice {
    index: Value,
    delta: Option<ChatDelta>,
    /// A server that does not stream sends this field in place of `delta`.
    message: Option<ChatDelta>,
    finish_reason: Value,
    /// OpenRouter reports here the reason that the provider behind it gave.
    native_finish_reason: Value,
    /// Moonshot puts the usage of a stream here.
    usage: Value,
}

/// The new content in a chunk, or a whole message.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "struct Content")]
struct ChatDelta {
    content: Value,
    refusal: Value,
    reasoning_content: Value,
    reasoning: Value,
    reasoning_details: Value,
    extra_content: Value,
    tool_calls: Value,
}

/// The parts for the reasoning and the text. They come before the tool calls in the reply, in whatever order they
/// arrive.
#[derive(Clone, Copy)]
struct ReasoningAndTextParts {
    reasoning: DraftPartId,
    text: DraftPartId,
}

/// A tool call that the server has started, and the `index` that it arrived with.
struct StreamedCall {
    index: Option<u64>,
    part: DraftPartId,
}

#[derive(Default)]
pub struct ChatDecoder {
    leading_parts: Option<ReasoningAndTextParts>,
    calls: Vec<StreamedCall>,
}

impl ReplyDecoder for ChatDecoder {
    fn read(&mut self, data: &str, draft: &mut ReplyDraft<'_>) -> Result<ReplyDecodeStatus, AttemptError> {
        let chunk: ChatChunk = json::parse(data).map_err(|error| AttemptError::unreadable(&error, data))?;
        if !chunk.error.is_null() {
            return Err(AttemptError::from_event(&chunk.error));
        }
        let choices = chunk.choices.unwrap_or_default();
        let usages =
            [&chunk.usage, &chunk.x_groq["usage"]].into_iter().chain(choices.iter().map(|choice| &choice.usage));
        draft.usage = usages.filter_map(parse_openai_usage).next().unwrap_or(draft.usage);

        for choice in choices.into_iter().filter(|choice| choice.index.as_u64().unwrap_or(0) == 0) {
            if chunk.object == "chat.completion" && choice.delta.is_none() && choice.message.is_some() {
                // The server did not stream, so this is all of the reply.
                draft.finish_reason.get_or_insert(FinishReason::Unstated);
            }
            if let Some(content) = choice.delta.or(choice.message) {
                self.read_delta(&content, draft)?;
            }
            read_finish_reason(text(&choice.finish_reason), text(&choice.native_finish_reason), draft)?;
        }
        Ok(ReplyDecodeStatus::NeedsMore)
    }

    fn read_done_marker(&mut self, draft: &mut ReplyDraft<'_>) -> ReplyDecodeStatus {
        if self.leading_parts.is_some() {
            draft.finish_reason.get_or_insert(FinishReason::Unstated);
        }
        ReplyDecodeStatus::Done
    }
}

/// Records why the reply finished. Servers have many words of their own for a normal end, so an unknown reason is
/// treated like no reason.
fn read_finish_reason(reason: &str, native_reason: &str, draft: &mut ReplyDraft<'_>) -> Result<(), AttemptError> {
    if reason.is_empty() {
        return Ok(());
    }
    let native_failure = FinishReason::parse(native_reason).filter(|finish_reason| !finish_reason.is_complete());
    if native_failure.is_none() && SERVER_FAILURES.contains(&reason) {
        return Err(AttemptError::transient(format!("the server gave up on the reply (finish_reason: {reason})")));
    }
    let finish_reason = native_failure.or(FinishReason::parse(reason)).unwrap_or(FinishReason::Unstated);
    // Some servers send a routine `stop` after the true reason, and that `stop` must not replace the true reason.
    if draft.finish_reason.is_none_or(|earlier| earlier == FinishReason::Unstated) || !finish_reason.is_complete() {
        draft.finish_reason = Some(finish_reason);
        draft.finish_detail = if native_failure.is_some() { native_reason } else { reason }.into();
    }
    Ok(())
}

impl ChatDecoder {
    fn read_delta(&mut self, content: &ChatDelta, draft: &mut ReplyDraft<'_>) -> Result<(), AttemptError> {
        let leading_parts = match self.leading_parts {
            Some(leading_parts) => leading_parts,
            None => *self.leading_parts.insert(ReasoningAndTextParts {
                reasoning: draft.open_part(ReplyPartKind::Reasoning)?,
                text: draft.open_part(ReplyPartKind::Text)?,
            }),
        };
        read_reasoning(content, leading_parts.reasoning, draft)?;
        draft.append_content(leading_parts.text, text(&content.content))?;
        for part in items(&content.content) {
            if part["type"] == "thinking" {
                read_thinking_part(part, leading_parts.reasoning, draft)?;
            } else {
                draft.append_content(leading_parts.text, part.as_str().unwrap_or(text(&part["text"])))?;
            }
        }
        draft.append_content(leading_parts.text, text(&content.refusal))?;
        items(&content.tool_calls).iter().try_for_each(|piece| self.read_call_piece(piece, draft))
    }

    /// Adds a piece of a tool call to the call that it continues, or starts a new call. Servers omit, repeat and reuse
    /// both `index` and `id`, so neither field alone says which call a piece belongs to.
    fn read_call_piece(&mut self, piece: &Value, draft: &mut ReplyDraft<'_>) -> Result<(), AttemptError> {
        let index = piece["index"].as_u64();
        let id = text(&piece["id"]);
        let name = text(&piece["function"]["name"]);
        let arguments = json::to_text(&piece["function"]["arguments"]);

        let mut candidates =
            self.calls.iter().rev().filter(|call| index.is_none() || call.index == index).map(|call| call.part);
        let with_same_id = candidates.clone().find(|call| !id.is_empty() && draft.part(*call).id == id);
        let continued = with_same_id.or_else(|| candidates.next()).filter(|call| {
            let call = draft.part(*call);
            let has_other_id = !id.is_empty() && !call.id.is_empty() && id != call.id;
            let starts_over = || arguments.starts_with('{') && is_complete_json_object(&call.text);
            name.is_empty() || call.name.is_empty() || !(has_other_id || name != call.name || starts_over())
        });
        let call = match continued {
            Some(call) => call,
            None => {
                let call = draft.open_part(ReplyPartKind::Call)?;
                self.calls.push(StreamedCall { index, part: call });
                call
            }
        };
        draft.set_call_identity(call, id, name)?;
        draft.set_opaque(call, piece["extra_content"].clone())?;
        draft.append(call, &arguments)
    }
}

fn read_reasoning(content: &ChatDelta, reasoning: DraftPartId, draft: &mut ReplyDraft<'_>) -> Result<(), AttemptError> {
    // Some servers fill both fields with the same text. DeepSeek wants its field sent back even if the field was empty.
    let (field, thought) = match (content.reasoning_content.as_str(), text(&content.reasoning)) {
        (Some(""), "") => (Some("reasoning_content"), ""),
        (None, "") => (None, ""),
        (None | Some(""), thought) => (Some("reasoning"), thought),
        (Some(thought), _) => (Some("reasoning_content"), thought),
    };
    if let Some(field) = field {
        append_thought(field, thought, reasoning, draft)?;
    }
    for piece in items(&content.reasoning_details) {
        if thought.is_empty() {
            draft.append(reasoning, details::readable_text(piece))?;
        }
        if piece.is_object() && !json::is_too_deep(piece) {
            let added_bytes = details::append_piece(&mut draft.opaque_mut(reasoning)["reasoning_details"], piece);
            draft.count_bytes(added_bytes)?;
        }
    }
    draft.set_opaque_field(reasoning, "extra_content", &content.extra_content)
}

/// Reads an item of `content` in which Mistral streams its thinking.
fn read_thinking_part(part: &Value, reasoning: DraftPartId, draft: &mut ReplyDraft<'_>) -> Result<(), AttemptError> {
    append_thought("content", text(&part["thinking"]), reasoning, draft)?;
    for piece in items(&part["thinking"]) {
        append_thought("content", text(&piece["text"]), reasoning, draft)?;
    }
    draft.set_opaque_field(reasoning, "signature", &part["signature"])
}

/// Appends reasoning, and records the field in which the reasoning began. Each server wants reasoning sent back in the
/// field that it used.
fn append_thought(
    field: &str,
    thought: &str,
    reasoning: DraftPartId,
    draft: &mut ReplyDraft<'_>,
) -> Result<(), AttemptError> {
    if draft.part(reasoning).text.is_empty() {
        draft.opaque_mut(reasoning)["field"] = json!(field);
    }
    draft.append(reasoning, thought)
}

fn is_complete_json_object(text: &str) -> bool {
    text.trim_end().ends_with('}') && json::parse::<IgnoredAny>(text).is_ok()
}
