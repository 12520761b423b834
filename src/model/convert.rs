//! Converts requests and replies to and from the public types that an embedding program sees.
//!
//! The public types contain no signatures, so anything that comes back unchanged is taken from the original.

use std::collections::HashMap;
use std::sync::Arc;

use super::reply_draft;
use super::request::ModelAttemptRequest;
use crate::core::protocol::{
    AssistantReply, Content, ContentBlock, ConversationTurn, Message, MessageCall, ReplyPart, ResultStatus, Role,
    ToolCall, ToolErrorCode, ToolResult, TurnBlock, Usage, join_text_blocks,
};
use crate::extension::{ModelReply, ModelRequest};

pub fn to_public_request(request: ModelAttemptRequest<'_>) -> ModelRequest {
    let ModelAttemptRequest { scope, system, turns, tools, .. } = request;
    ModelRequest {
        scope: scope.clone(),
        system: system.into(),
        messages: to_messages(turns).collect(),
        tools: tools.into(),
    }
}

fn to_messages(turns: &[Arc<ConversationTurn>]) -> impl Iterator<Item = Message> {
    turns.iter().enumerate().map(|(index, turn)| Message::from_turn(&format!("message-{index}"), turn))
}

/// A turn, and the message that the embedding program was shown for it.
struct OriginalTurn<'a> {
    message: Message,
    turn: &'a Arc<ConversationTurn>,
}

/// Converts messages that the embedding program may have edited back into turns. The messages were made from
/// `originals`, and a message that is unchanged becomes its original turn again.
pub fn turns_from_public(edited: Vec<Message>, originals: &[Arc<ConversationTurn>]) -> Vec<Arc<ConversationTurn>> {
    let originals_by_id: HashMap<_, _> = to_messages(originals)
        .zip(originals)
        .map(|(message, turn)| (message.id.clone(), OriginalTurn { message, turn }))
        .collect();
    let mut turns = Vec::with_capacity(edited.len());
    // The calls of the latest reply, keyed by the ids that the edited results use for them.
    let mut open_calls: HashMap<String, CallAwaitingResult> = HashMap::new();
    for message in edited {
        let original = originals_by_id.get(&message.id);
        let unchanged =
            original.filter(|original| original.message == message).map(|original| Arc::clone(original.turn));
        let turn = match message.role {
            Role::User => unchanged.unwrap_or_else(|| Arc::new(ConversationTurn::User(to_blocks(message.content)))),
            Role::Assistant => {
                let edited_ids: Vec<_> = message.tool_calls.iter().map(|call| call.id.clone()).collect();
                let turn = unchanged.unwrap_or_else(|| edited_reply(message, original, &turns));
                if let ConversationTurn::Assistant(reply) = turn.as_ref() {
                    let calls =
                        reply.calls().map(|call| CallAwaitingResult { id: call.id.clone(), name: call.name.clone() });
                    open_calls = edited_ids.into_iter().zip(calls).collect();
                }
                turn
            }
            Role::Tool => {
                let edited_id = message.tool_call_id.as_deref().unwrap_or_default();
                // A result that answers no call is never sent.
                let Some(call) = open_calls.get(edited_id) else { continue };
                match unchanged {
                    Some(turn) if call.id == edited_id => turn,
                    _ => edited_result(message, original, call),
                }
            }
        };
        turns.push(turn);
    }
    turns
}

/// The id and the tool's name with which a call is sent, and which its result must repeat.
struct CallAwaitingResult {
    id: String,
    name: String,
}

/// Builds the turn for an assistant's message that was edited or added, and that follows `earlier_turns`.
fn edited_reply(
    message: Message,
    original: Option<&OriginalTurn<'_>>,
    earlier_turns: &[Arc<ConversationTurn>],
) -> Arc<ConversationTurn> {
    let mut base = match original.map(|original| original.turn.as_ref()) {
        Some(ConversationTurn::Assistant(reply)) => reply.clone(),
        _ => AssistantReply::default(),
    };
    if original.is_some_and(|original| original.message.reasoning != message.reasoning) {
        // The signature of the reasoning would not be valid for the edited text.
        base.parts.retain(|part| !matches!(part, ReplyPart::Reasoning { .. }));
    }
    let mut reply = apply_edits(base, join_text_blocks(&to_blocks(message.content)), message.tool_calls);
    reply_draft::ensure_valid_call_ids(&mut reply, earlier_turns);
    Arc::new(ConversationTurn::Assistant(reply))
}

/// Builds the turn for a tool's message that was edited or added, or whose call has a new id.
fn edited_result(
    message: Message,
    original: Option<&OriginalTurn<'_>>,
    call: &CallAwaitingResult,
) -> Arc<ConversationTurn> {
    let original_error = match original.map(|original| original.turn.as_ref()) {
        Some(ConversationTurn::Tool(result)) => result.error,
        _ => None,
    };
    let is_error = message.status == Some(ResultStatus::Error);
    Arc::new(ConversationTurn::Tool(ToolResult {
        call_id: call.id.clone(),
        name: call.name.clone(),
        content: to_blocks(message.content),
        error: is_error.then(|| original_error.unwrap_or(ToolErrorCode::ToolFailed.into())),
    }))
}

fn to_blocks(content: Content) -> Vec<TurnBlock> {
    let to_block = |block| match block {
        ContentBlock::Text { text } => TurnBlock::Text(text),
        ContentBlock::Image { media_type, data } => TurnBlock::Image { media_type, data },
        ContentBlock::File { data, .. } => TurnBlock::Pdf { data },
    };
    match content {
        Content::Text(text) => vec![TurnBlock::Text(text)],
        Content::Blocks(blocks) => blocks.into_iter().map(to_block).collect(),
    }
}

pub fn to_public_reply(reply: &AssistantReply, usage: Usage) -> ModelReply {
    ModelReply { text: reply.text(), tool_calls: Message::from_reply("", reply).tool_calls, usage }
}

/// Converts a reply that the embedding program may have edited back into a reply that can be stored after `turns`. The
/// error says why the reply cannot be stored.
pub fn reply_from_public(
    edited: ModelReply,
    original: AssistantReply,
    turns: &[Arc<ConversationTurn>],
) -> Result<AssistantReply, String> {
    let mut reply = apply_edits(original, edited.text, edited.tool_calls);
    reply_draft::check_size(&reply)?;
    reply_draft::ensure_valid_call_ids(&mut reply, turns);
    Ok(reply)
}

/// Replaces a reply's text and tool calls in place, so that its reasoning keeps its position.
fn apply_edits(reply: AssistantReply, text: String, calls: Vec<MessageCall>) -> AssistantReply {
    let mut original_calls: Vec<ToolCall> = reply.calls().cloned().collect();
    let mut calls = calls.into_iter().map(|call| {
        let is_same =
            |original: &ToolCall| original.id == call.id && original.name == call.name && original.args == call.args;
        match original_calls.iter().position(is_same) {
            Some(index) => ReplyPart::Call(original_calls.swap_remove(index)),
            None => ReplyPart::Call(reply_draft::call_from_public(call)),
        }
    });
    let text_changed = text != reply.text();
    let mut text = (text_changed && !text.is_empty()).then_some(ReplyPart::Text(text));
    let mut parts = Vec::new();
    for part in reply.parts.iter().cloned() {
        match part {
            ReplyPart::Text(_) if text_changed => parts.extend(text.take()),
            ReplyPart::Call(_) => parts.extend(text.take().into_iter().chain(calls.next())),
            part => parts.push(part),
        }
    }
    parts.extend(text.into_iter().chain(calls));
    // A signature also covers the parts that come before it in the reply, so an edit to those parts invalidates it.
    let last_reasoning = reply.parts.iter().rposition(|part| matches!(part, ReplyPart::Reasoning { .. })).unwrap_or(0);
    let prefix = if parts.starts_with(&reply.parts[..last_reasoning]) { reply.prefix } else { None };
    AssistantReply { parts, maker: reply.maker, prefix }
}
