//! Requests and replies in the forms that an embedding program sees, and back.
//!
//! Those forms hold no signatures, so whatever comes back unchanged is taken from the original.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Request, draft};
use crate::core::protocol::{
    Block, Content, ContentBlock, Message, MessageCall, Part, Reply, ResultStatus, Role, ToolCall, ToolErrorCode,
    ToolResult, Turn, Usage,
};
use crate::extension::{ModelReply, ModelRequest};

pub fn show(Request { scope, system, turns, tools, .. }: Request<'_>) -> ModelRequest {
    ModelRequest {
        scope: scope.clone(),
        system: system.into(),
        messages: messages(turns).collect(),
        tools: tools.into(),
    }
}

fn messages(turns: &[Arc<Turn>]) -> impl Iterator<Item = Message> {
    turns.iter().enumerate().map(|(at, turn)| Message::of_turn(&format!("message-{at}"), turn))
}

/// The turns for `edited`, which began as the messages of `originals`.
pub fn take_turns(edited: Vec<Message>, originals: &[Arc<Turn>]) -> Vec<Arc<Turn>> {
    let known: HashMap<_, _> =
        messages(originals).zip(originals).map(|(shown, turn)| (shown.id.clone(), (shown, turn))).collect();
    let mut turns = Vec::with_capacity(edited.len());
    // The last reply's calls, by the ids that its results use: the id that each is sent with, and its tool.
    let mut open: HashMap<String, (String, String)> = HashMap::new();
    for message in edited {
        let known = known.get(&message.id);
        let same = known.filter(|(shown, _)| *shown == message).map(|(_, turn)| Arc::clone(turn));
        let original = known.map(|(_, turn)| turn.as_ref());
        let Message { role, content, reasoning, tool_calls, tool_call_id, status, .. } = message;
        turns.push(match role {
            Role::User => same.unwrap_or_else(|| Arc::new(Turn::User(blocks(content)))),
            Role::Assistant => {
                let ids: Vec<_> = tool_calls.iter().map(|call| call.id.clone()).collect();
                let turn = same.unwrap_or_else(|| {
                    let mut base =
                        if let Some(Turn::Assistant(reply)) = original { reply.clone() } else { Reply::default() };
                    if known.is_some_and(|(shown, _)| shown.reasoning != reasoning) {
                        // Its signature would not fit other words.
                        base.parts.retain(|part| !matches!(part, Part::Reasoning { .. }));
                    }
                    let mut reply = revise(base, crate::core::protocol::text_of(&blocks(content)), tool_calls);
                    draft::settle_ids(&mut reply, &turns);
                    Arc::new(Turn::Assistant(reply))
                });
                if let Turn::Assistant(reply) = turn.as_ref() {
                    open =
                        ids.into_iter().zip(reply.calls().map(|call| (call.id.clone(), call.name.clone()))).collect();
                }
                turn
            }
            Role::Tool => {
                let given = tool_call_id.unwrap_or_default();
                // A result that answers nothing is never sent.
                let Some((call_id, name)) = open.get(&given).cloned() else { continue };
                same.filter(|_| call_id == given).unwrap_or_else(|| {
                    let known = if let Some(Turn::Tool(result)) = original { result.error } else { None };
                    let error = known.unwrap_or(ToolErrorCode::ToolFailed.into());
                    let error = (status == Some(ResultStatus::Error)).then_some(error);
                    Arc::new(Turn::Tool(ToolResult { call_id, name, content: blocks(content), error }))
                })
            }
        });
    }
    turns
}

fn blocks(content: Content) -> Vec<Block> {
    let block = |block| match block {
        ContentBlock::Text { text } => Block::Text(text),
        ContentBlock::Image { media_type, data } => Block::Image { media_type, data },
        ContentBlock::File { data, .. } => Block::Pdf { data },
    };
    match content {
        Content::Text(text) => vec![Block::Text(text)],
        Content::Blocks(blocks) => blocks.into_iter().map(block).collect(),
    }
}

pub fn show_reply(reply: &Reply, usage: Usage) -> ModelReply {
    ModelReply { text: reply.text(), tool_calls: Message::of_reply("", reply).tool_calls, usage }
}

/// The reply for `edited`, which began as `original`, fit to be stored after `turns`. The error says why it is not.
pub fn take_reply(edited: ModelReply, original: Reply, turns: &[Arc<Turn>]) -> Result<Reply, String> {
    let mut reply = revise(original, edited.text, edited.tool_calls);
    draft::check_size(&reply)?;
    draft::settle_ids(&mut reply, turns);
    Ok(reply)
}

/// Puts the text and the calls in the places of the reply's own, so that its reasoning stays where it was.
fn revise(reply: Reply, text: String, calls: Vec<MessageCall>) -> Reply {
    let mut earlier: Vec<ToolCall> = reply.calls().cloned().collect();
    let mut calls = calls.into_iter().map(|call| {
        let same = earlier.iter().position(|it| (&it.id, &it.name, &it.args) == (&call.id, &call.name, &call.args));
        Part::Call(same.map_or_else(|| draft::call_of(call), |at| earlier.swap_remove(at)))
    });
    let reworded = text != reply.text();
    let mut text = (reworded && !text.is_empty()).then_some(Part::Text(text));
    let mut parts = Vec::new();
    for part in reply.parts.iter().cloned() {
        match part {
            Part::Text(_) if reworded => parts.extend(text.take()),
            Part::Call(_) => parts.extend(text.take().into_iter().chain(calls.next())),
            part => parts.push(part),
        }
    }
    parts.extend(text.into_iter().chain(calls));
    // A signature also covers what comes before it within the reply.
    let signed = reply.parts.iter().rposition(|part| matches!(part, Part::Reasoning { .. })).unwrap_or(0);
    let prefix = reply.prefix.filter(|_| parts.starts_with(&reply.parts[..signed]));
    Reply { parts, maker: reply.maker, prefix }
}
