//! Collects a reply while it arrives.
//!
//! Every kind of model writes to a [`ReplyDraft`], so the limits on size and the invariants of tool calls are enforced
//! in one place.

mod calls;
mod finish_reason;
pub mod think_tags;

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

pub use self::calls::is_tool_name_char;
pub use self::finish_reason::FinishReason;
use self::think_tags::{ThinkTagSplitter, ThinkingOrText};
use super::delta::ReplyDelta;
use super::digest::PrefixDigest;
use super::error::AttemptError;
use super::json;
use super::outcome::FinishedReply;
use crate::core::protocol::{AssistantReply, ConversationTurn, MessageCall, ReplyPart, ToolCall, Usage};

pub const MAX_REPLY_BYTES: usize = 8 << 20;
pub const MAX_PARTS: usize = 1024;
const MAX_STORED_NAME_CHARS: usize = 256;

/// What a part of a reply contains.
#[derive(Clone, Copy, PartialEq)]
pub enum ReplyPartKind {
    Text,
    Reasoning,
    Call,
}

/// The index of a part in its draft.
#[derive(Clone, Copy, PartialEq)]
pub struct DraftPartId(usize);

/// One part of a reply that is still arriving: a text, a piece of reasoning or a tool call.
pub struct DraftPart {
    pub kind: ReplyPartKind,
    /// The text so far. For a tool call, this is the JSON of its arguments.
    pub text: String,
    pub id: String,
    pub name: String,
    /// Whether any content has arrived for this part. `text` can still be empty if all of that content was thinking in
    /// tags.
    pub has_content: bool,
    /// Data that the provider wants sent back with this part, such as a signature.
    opaque: Option<Value>,
}

impl DraftPart {
    fn new(kind: ReplyPartKind) -> Self {
        Self { kind, text: String::new(), id: String::new(), name: String::new(), has_content: false, opaque: None }
    }
}

/// A reply that is still arriving.
pub struct ReplyDraft<'a> {
    parts: Vec<DraftPart>,
    bytes: usize,
    on_delta: &'a mut (dyn FnMut(ReplyDelta<'_>) + Send),
    /// Why the reply finished. It is `None` until the reply is complete.
    pub finish_reason: Option<FinishReason>,
    /// The provider's own words for why the reply finished.
    pub finish_detail: String,
    /// The digest of the request that this reply answers. It is `None` unless the request went to a server.
    pub prefix: Option<PrefixDigest>,
    /// The first part that received text from a server, and the splitter for any thinking at the start of that text.
    first_text_part: Option<(DraftPartId, ThinkTagSplitter)>,
    /// Whether the server is working on a part that it may send only when the part is complete. Silence then does not
    /// mean that the reply has stalled.
    pub server_may_buffer: bool,
    pub usage: Usage,
    pub warnings: Vec<String>,
}

impl<'a> ReplyDraft<'a> {
    pub fn new(on_delta: &'a mut (dyn FnMut(ReplyDelta<'_>) + Send)) -> Self {
        Self {
            parts: Vec::new(),
            bytes: 0,
            on_delta,
            finish_reason: None,
            finish_detail: String::new(),
            prefix: None,
            first_text_part: None,
            server_may_buffer: false,
            usage: Usage::default(),
            warnings: Vec::new(),
        }
    }

    /// Returns how many bytes of content have arrived.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn part(&self, part: DraftPartId) -> &DraftPart {
        &self.parts[part.0]
    }

    /// Starts a part. A part that stays empty is left out of the finished reply.
    pub fn open_part(&mut self, kind: ReplyPartKind) -> Result<DraftPartId, AttemptError> {
        if self.parts.len() >= MAX_PARTS {
            return Err(AttemptError::permanent(format!("the reply has more than {MAX_PARTS} parts")));
        }
        self.parts.push(DraftPart::new(kind));
        Ok(DraftPartId(self.parts.len() - 1))
    }

    /// Adds a tool call that is already complete.
    pub fn add_call(&mut self, id: &str, name: &str, arguments: &str) -> Result<(), AttemptError> {
        let call = self.open_part(ReplyPartKind::Call)?;
        self.set_call_identity(call, id, name)?;
        self.append(call, arguments)
    }

    /// Appends text to a part, and streams it to the listener unless the part is a tool call.
    pub fn append(&mut self, part: DraftPartId, text: &str) -> Result<(), AttemptError> {
        self.count_bytes(text.len())?;
        let part = &mut self.parts[part.0];
        part.text.push_str(text);
        match part.kind {
            _ if text.is_empty() => {}
            ReplyPartKind::Text => (self.on_delta)(ReplyDelta::Text(text)),
            ReplyPartKind::Reasoning => (self.on_delta)(ReplyDelta::Reasoning(text)),
            ReplyPartKind::Call => {}
        }
        Ok(())
    }

    /// Appends content that a server sent. Thinking in tags at the start of the reply's text becomes reasoning.
    pub fn append_content(&mut self, part: DraftPartId, content: &str) -> Result<(), AttemptError> {
        if content.is_empty() {
            return Ok(());
        }
        self.parts[part.0].has_content = true;
        if self.parts[part.0].kind == ReplyPartKind::Text {
            self.first_text_part.get_or_insert_with(|| (part, ThinkTagSplitter::default()));
        }
        let Some((_, splitter)) = self.first_text_part.as_mut().filter(|(first, _)| *first == part) else {
            return self.append(part, content);
        };
        let text = &mut self.parts[part.0].text;
        splitter.read(content, &mut |piece| emit_piece(piece, text, self.on_delta));
        self.count_bytes(content.len())
    }

    /// Replaces the streamed arguments of a tool call with its final arguments.
    pub fn set_arguments(&mut self, call: DraftPartId, arguments: &str) -> Result<(), AttemptError> {
        self.bytes -= std::mem::take(&mut self.parts[call.0].text).len();
        self.append(call, arguments)
    }

    /// Replaces the streamed text with the final text. If the final text continues the streamed text, the listener
    /// receives the remainder.
    pub fn set_text(&mut self, part: DraftPartId, text: &str) -> Result<(), AttemptError> {
        if let Some(rest) = text.strip_prefix(self.parts[part.0].text.as_str()) {
            return self.append(part, rest);
        }
        self.bytes -= std::mem::take(&mut self.parts[part.0].text).len();
        self.count_bytes(text.len())?;
        self.parts[part.0].text = text.into();
        Ok(())
    }

    /// Sets a tool call's id and name. An id or a name that the call already has is kept.
    pub fn set_call_identity(&mut self, call: DraftPartId, id: &str, name: &str) -> Result<(), AttemptError> {
        let call = &mut self.parts[call.0];
        let before = call.id.len() + call.name.len();
        if call.id.is_empty() {
            // The id is not shortened, because some gateways keep a signature in it.
            call.id = id.into();
        }
        if call.name.is_empty() {
            call.name.extend(name.chars().take(MAX_STORED_NAME_CHARS));
        }
        let added = call.id.len() + call.name.len() - before;
        self.count_bytes(added)
    }

    /// Stores the data that the provider wants sent back with a part, unless that data is nested too deeply to be
    /// stored.
    pub fn set_opaque(&mut self, part: DraftPartId, opaque: Value) -> Result<(), AttemptError> {
        if !opaque.is_null() && !json::is_too_deep(&opaque) {
            self.count_bytes(opaque.to_string().len())?;
            self.parts[part.0].opaque = Some(opaque);
        }
        Ok(())
    }

    /// Like [`Self::set_opaque`], but sets only one field of the opaque data.
    pub fn set_opaque_field(&mut self, part: DraftPartId, field: &str, value: &Value) -> Result<(), AttemptError> {
        if !value.is_null() && !json::is_too_deep(value) {
            self.count_bytes(value.to_string().len())?;
            self.opaque_mut(part)[field] = value.clone();
        }
        Ok(())
    }

    /// Returns a part's opaque data, for a caller that builds it from pieces. The caller must report the added bytes to
    /// [`Self::count_bytes`].
    pub fn opaque_mut(&mut self, part: DraftPartId) -> &mut Value {
        self.parts[part.0].opaque.get_or_insert_default()
    }

    /// Counts more content towards the limit on a reply's size.
    pub fn count_bytes(&mut self, bytes: usize) -> Result<(), AttemptError> {
        self.bytes += bytes;
        if self.bytes > MAX_REPLY_BYTES {
            return Err(AttemptError::permanent(format!(
                "the reply is over {} MiB; set max_tokens",
                MAX_REPLY_BYTES >> 20
            )));
        }
        Ok(())
    }

    /// Checks the draft, and turns it into the reply that follows `turns`. `maker` identifies the model that wrote it.
    pub fn finish(
        mut self,
        turns: &[Arc<ConversationTurn>],
        maker: Option<&str>,
    ) -> Result<FinishedReply, AttemptError> {
        let finish_reason = self
            .finish_reason
            .ok_or_else(|| AttemptError::transient("the stream ended before the reply was complete"))?;
        self.close_think_tags();
        let Self { mut parts, finish_detail, prefix, warnings, .. } = self;
        let prefix = if signatures_stay_valid(&parts) { prefix } else { None };
        parts.retain(|part| !part.text.is_empty() || !part.name.is_empty() || part.opaque.is_some());
        check_usable(&parts, finish_reason, &finish_detail)?;

        let mut reply = AssistantReply::default();
        let count = parts.len();
        for (index, part) in parts.into_iter().enumerate() {
            reply.parts.push(match part.kind {
                ReplyPartKind::Text => ReplyPart::Text(part.text),
                ReplyPartKind::Reasoning => ReplyPart::Reasoning { text: part.text, opaque: part.opaque },
                ReplyPartKind::Call => {
                    ReplyPart::Call(finish_call(part, finish_reason == FinishReason::Truncated && index + 1 == count))
                }
            });
        }
        let original_ids: Vec<_> = reply.calls().map(|call| call.id.clone()).collect();
        ensure_valid_call_ids(&mut reply, turns);
        keep_original_ids(&mut reply, original_ids);
        if reply.parts.iter().any(is_model_specific) {
            reply.maker = maker.map(str::to_owned);
            reply.prefix = prefix.map(|digest| digest.to_string());
        }
        Ok(FinishedReply { reply, truncated: finish_reason == FinishReason::Truncated, warnings })
    }

    /// Streams any text that was held back as a possible tag, and inserts the thinking as a part before the text that
    /// contained it.
    fn close_think_tags(&mut self) {
        let Some((part, splitter)) = self.first_text_part.take() else { return };
        let text = &mut self.parts[part.0].text;
        let thinking = splitter.close(&mut |piece| emit_piece(piece, text, self.on_delta));
        if let Some((text, opaque)) = thinking.or_else(|| think_tags::take_unopened_thinking(text)) {
            self.parts
                .insert(part.0, DraftPart { text, opaque: Some(opaque), ..DraftPart::new(ReplyPartKind::Reasoning) });
        }
    }
}

/// Streams a piece to the listener, and appends it to `text` unless it is thinking.
fn emit_piece(piece: ThinkingOrText<'_>, text: &mut String, on_delta: &mut (dyn FnMut(ReplyDelta<'_>) + Send)) {
    match piece {
        ThinkingOrText::Text("") | ThinkingOrText::Thought("") => {}
        ThinkingOrText::Text(piece) => {
            text.push_str(piece);
            on_delta(ReplyDelta::Text(piece));
        }
        ThinkingOrText::Thought(piece) => on_delta(ReplyDelta::Reasoning(piece)),
    }
}

/// Fails if the reply ended normally but cannot be used.
fn check_usable(parts: &[DraftPart], finish_reason: FinishReason, reason: &str) -> Result<(), AttemptError> {
    let mut calls = parts.iter().filter(|part| part.kind == ReplyPartKind::Call);
    match finish_reason {
        FinishReason::Filtered => {
            let colon = if reason.is_empty() { "" } else { ": " };
            Err(AttemptError::filtered(format!("the provider's content filter stopped the reply{colon}{reason}")))
        }
        FinishReason::Malformed => {
            Err(AttemptError::malformed(format!("the provider ended the reply as unusable ({reason})")))
        }
        FinishReason::ToolCalls if calls.next().is_none() => {
            Err(AttemptError::malformed(format!("the reply ended for a tool call ({reason}), but holds none")))
        }
        FinishReason::Unstated if calls.any(|call| calls::is_truncated(&call.text)) => {
            Err(AttemptError::malformed("the reply ended within the arguments of a tool call"))
        }
        _ => Ok(()),
    }
}

/// Returns whether all parts before the last reasoning will be sent back exactly as they arrived. A signature covers
/// the earlier parts of its reply, so any change to them invalidates it.
fn signatures_stay_valid(parts: &[DraftPart]) -> bool {
    let last_reasoning = parts.iter().rposition(|part| part.kind == ReplyPartKind::Reasoning).unwrap_or(0);
    parts[..last_reasoning].iter().all(|part| match part.kind {
        ReplyPartKind::Text => part.text.is_empty() || !part.text.trim_start().is_empty(),
        ReplyPartKind::Reasoning => true,
        ReplyPartKind::Call => part.name.chars().all(is_tool_name_char) && calls::parse_arguments(&part.text).is_ok(),
    })
}

/// Records the model's own id in each tool call whose id was replaced.
fn keep_original_ids(reply: &mut AssistantReply, original_ids: Vec<String>) {
    let calls = reply.parts.iter_mut().filter_map(|part| match part {
        ReplyPart::Call(call) => Some(call),
        _ => None,
    });
    for (call, original) in calls.zip(original_ids) {
        if original != call.id && !original.trim().is_empty() {
            call.original_id = Some(original);
        }
    }
}

/// Returns whether the part contains data that may be sent back only to the model that wrote it.
fn is_model_specific(part: &ReplyPart) -> bool {
    match part {
        ReplyPart::Text(_) => false,
        ReplyPart::Reasoning { .. } => true,
        ReplyPart::Call(call) => call.opaque.is_some() || call.original_id.is_some(),
    }
}

fn finish_call(part: DraftPart, is_truncated: bool) -> ToolCall {
    // Some servers close the JSON of a call that they truncate, so arguments that parse may still be incomplete.
    let args = if is_truncated {
        Err("The reply was cut off before the arguments were complete. Send less in one call.".to_owned())
    } else {
        calls::parse_arguments(&part.text)
    };
    ToolCall {
        id: part.id,
        original_id: None,
        name: calls::clean_tool_name(&part.name).to_owned(),
        malformed: args.as_ref().err().cloned(),
        args: args.unwrap_or_default(),
        opaque: part.opaque,
    }
}

/// Converts a tool call that the embedding program made, under the same limits as a model's call. The caller must still
/// run [`ensure_valid_call_ids`].
pub fn call_from_public(MessageCall { id, name, args }: MessageCall) -> ToolCall {
    let name = name.chars().take(MAX_STORED_NAME_CHARS).collect();
    let text = Value::Object(args).to_string();
    finish_call(DraftPart { text, id, name, ..DraftPart::new(ReplyPartKind::Call) }, false)
}

/// Checks that a reply which the embedding program has edited is within the same limits as a draft.
pub fn check_size(reply: &AssistantReply) -> Result<(), String> {
    let bytes = reply.parts.iter().map(|part| match part {
        ReplyPart::Text(text) | ReplyPart::Reasoning { text, .. } => text.len(),
        ReplyPart::Call(call) => serde_json::to_vec(&call.args).map_or(0, |json| json.len()),
    });
    if reply.parts.len() > MAX_PARTS {
        Err(format!("the reply has more than {MAX_PARTS} parts"))
    } else if bytes.sum::<usize>() > MAX_REPLY_BYTES {
        Err(format!("the reply is over {} MiB", MAX_REPLY_BYTES >> 20))
    } else {
        Ok(())
    }
}

/// Replaces each call id that some provider would refuse, or that the conversation already uses.
pub fn ensure_valid_call_ids(reply: &mut AssistantReply, turns: &[Arc<ConversationTurn>]) {
    let earlier_calls = turns.iter().filter_map(|turn| match turn.as_ref() {
        ConversationTurn::Assistant(reply) => Some(reply.calls()),
        _ => None,
    });
    let mut taken: HashSet<&str> = earlier_calls.flatten().map(|call| call.id.as_str()).collect();
    for part in &mut reply.parts {
        let ReplyPart::Call(ToolCall { id, .. }) = part else { continue };
        if !ToolCall::is_valid_id(id) || taken.contains(id.as_str()) {
            *id = format!("call_{}", uuid::Uuid::new_v4().simple());
        }
        taken.insert(id);
    }
}
