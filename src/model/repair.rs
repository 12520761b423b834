//! Makes any stored history one that providers accept, without changing what is stored.
//!
//! A turn's repair depends on nothing after the next reply, so the start of a request stays the same as it grows.

use std::sync::Arc;

use super::wire::Target;
use crate::protocol::{Block, Part, Reply, ToolCall, ToolErrorCode, ToolResult, Turn};

const MAX_TOOL_NAME_CHARS: usize = 64;
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// A turn to send.
pub enum Slot {
    /// By its index.
    Stored(usize),
    Added(Turn),
}

impl Slot {
    pub fn added(&self) -> Option<&Turn> {
        if let Self::Added(turn) = self { Some(turn) } else { None }
    }
}

/// Puts exactly one result after each call, and leaves out blank replies and results that answer nothing.
pub fn arrange(turns: &[Arc<Turn>]) -> Vec<Slot> {
    let mut slots = Vec::with_capacity(turns.len());
    for (at, turn) in turns.iter().enumerate() {
        match turn.as_ref() {
            Turn::User(_) => slots.push(Slot::Stored(at)),
            Turn::Assistant(reply) if !is_blank(reply) => {
                if slots.is_empty() {
                    slots.push(Slot::Added(Turn::User(vec![Block::Text("(The conversation begins.)".into())])));
                }
                slots.push(Slot::Stored(at));
                slots.extend(reply.calls().map(|call| result_of(call, turns, at + 1)));
            }
            Turn::Assistant(_) | Turn::Tool(_) => {}
        }
    }
    slots
}

fn result_of(call: &ToolCall, turns: &[Arc<Turn>], from: usize) -> Slot {
    for (at, turn) in turns.iter().enumerate().skip(from) {
        match turn.as_ref() {
            Turn::Tool(result) if result.call_id == call.id => return Slot::Stored(at),
            Turn::Assistant(reply) if !is_blank(reply) => break,
            _ => {}
        }
    }
    Slot::Added(Turn::Tool(ToolResult {
        call_id: call.id.clone(),
        name: call.name.clone(),
        content: vec![Block::Text("No result was recorded for this call.".into())],
        error: Some(ToolErrorCode::OutcomeUnknown.into()),
    }))
}

/// Whether a reply has neither text nor calls.
pub fn is_blank(reply: &Reply) -> bool {
    !reply.parts.iter().any(says_something)
}

fn says_something(part: &Part) -> bool {
    match part {
        Part::Text(text) => !text.trim_start().is_empty(),
        Part::Reasoning { .. } => false,
        Part::Call(_) => true,
    }
}

/// The turn as `target` can take it: nothing blank, nothing that it cannot see, nothing signed by another.
pub fn mend(turn: &Turn, target: &Target) -> Turn {
    match turn {
        Turn::User(blocks) => Turn::User(mend_blocks(blocks, target.vision, "(empty message)")),
        Turn::Assistant(reply) => Turn::Assistant(mend_reply(reply, &target.maker)),
        Turn::Tool(result) => Turn::Tool(ToolResult {
            call_id: result.call_id.clone(),
            name: result.name.clone(),
            content: mend_blocks(&result.content, target.vision, "(no output)"),
            error: result.error,
        }),
    }
}

fn mend_blocks(blocks: &[Block], vision: bool, if_empty: &str) -> Vec<Block> {
    let note = |what: &str| Block::Text(format!("({what} was left out, because this model cannot read it.)"));
    let mended = blocks.iter().filter_map(|block| match block {
        Block::Text(text) if text.trim_start().is_empty() => None,
        Block::Image { media_type, .. } if !vision || !IMAGE_TYPES.contains(&media_type.as_str()) => {
            Some(note("An image"))
        }
        Block::Pdf { .. } if !vision => Some(note("A PDF")),
        _ => Some(block.clone()),
    });
    let mended: Vec<_> = mended.collect();
    if mended.is_empty() { vec![Block::Text(if_empty.into())] } else { mended }
}

fn mend_reply(reply: &Reply, maker: &str) -> Reply {
    let own = reply.maker.as_deref() == Some(maker);
    // Providers refuse reasoning that leads to nothing.
    let length = reply.parts.iter().rposition(says_something).map_or(0, |last| last + 1);
    let parts = reply.parts.iter().take(length).filter_map(|part| match part {
        Part::Text(_) => says_something(part).then(|| part.clone()),
        Part::Reasoning { .. } => own.then(|| part.clone()),
        Part::Call(call) => {
            let opaque = call.opaque.clone().filter(|_| own);
            Some(Part::Call(ToolCall { name: valid_name(&call.name), opaque, ..call.clone() }))
        }
    });
    Reply { parts: parts.collect(), maker: None }
}

/// A model can call a tool by any name, but providers check the names in history.
fn valid_name(name: &str) -> String {
    if name.is_empty() {
        return "unnamed".into();
    }
    name.chars().take(MAX_TOOL_NAME_CHARS).map(|c| if is_name_char(c) { c } else { '_' }).collect()
}

pub fn is_name_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-'
}
