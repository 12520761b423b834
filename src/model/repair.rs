//! The one pass that makes any stored history one that a provider accepts, without changing what is stored.
//!
//! It works a step at a time. A step is a reply that says something, and all that follows it up to the next such reply.
//! A step's repair depends on nothing after it, so the start of a request stays the same as the conversation grows.

mod ids;
mod quirks;
mod schema;

use std::sync::Arc;

pub use ids::SentIds;
pub use quirks::{PdfPart, Quirks};
pub use schema::mend_tool;

use super::draft::think_tags;
use super::wire::{Target, Wire};
use crate::core::protocol::{Block, Part, Reply, ToolCall, ToolErrorCode, ToolResult, Turn};

const MAX_TOOL_NAME_CHARS: usize = 64;
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// Splits a conversation into steps. The first has no reply, and may have no turns at all.
pub fn steps(turns: &[Arc<Turn>]) -> impl Iterator<Item = &[Arc<Turn>]> {
    let first_reply = turns.iter().position(|turn| reply_in(turn).is_some()).unwrap_or(turns.len());
    let (opening, rest) = turns.split_at(first_reply);
    std::iter::once(opening).chain(rest.chunk_by(|_, next| reply_in(next).is_none()))
}

/// The turn as a reply, unless it is blank. Providers refuse a blank reply, so it is never sent.
fn reply_in(turn: &Turn) -> Option<&Reply> {
    match turn {
        Turn::Assistant(reply) if !is_blank(reply) => Some(reply),
        _ => None,
    }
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

/// Repairs steps for one model.
#[derive(Clone, Copy)]
pub struct Repair<'a> {
    pub wire: &'a dyn Wire,
    pub target: &'a Target,
    pub quirks: &'a Quirks,
}

impl Repair<'_> {
    /// The turns to send for a step: its reply, exactly one result for each call, and at most one user turn. They never
    /// end with a reply, which some models refuse and others would try to continue.
    ///
    /// `prefix` is the digest of all that is sent before the step, as in [`Reply::prefix`].
    pub fn step(&self, step: &[Arc<Turn>], prefix: &str, ids: &mut SentIds) -> Vec<Turn> {
        let mut sent = Vec::new();
        let mut user_blocks = Vec::new();
        if let Some(stored) = step.first().and_then(|turn| reply_in(turn)) {
            let reply = self.reply(stored, prefix, ids);
            let mut results = Vec::new();
            for (stored_call, call) in stored.calls().zip(reply.calls()) {
                let mut result = self.result(step, &stored_call.id, call);
                if self.quirks.text_only_results {
                    move_attachments(&mut result, &mut user_blocks);
                }
                results.push(Turn::Tool(result));
            }
            sent = match self.quirks.one_call_per_reply {
                true => one_call_at_a_time(reply, results),
                false => std::iter::once(Turn::Assistant(reply)).chain(results).collect(),
            };
        }
        // Many chat templates refuse two user turns in a row, and every server takes them as one.
        for turn in step {
            if let Turn::User(blocks) = turn.as_ref() {
                user_blocks.extend(self.blocks(blocks, "(empty message)"));
            }
        }

        match (sent.last(), user_blocks.is_empty()) {
            (None, true) => user_blocks.push(Block::Text("(The conversation begins.)".into())),
            (Some(Turn::Assistant(_)), true) => user_blocks.push(Block::Text("(Continue.)".into())),
            (Some(Turn::Tool(_)), false) if self.quirks.no_user_after_tool => {
                sent.push(Turn::Assistant(Reply::from_text("(I have the results.)")));
            }
            _ => {}
        }
        if !user_blocks.is_empty() {
            sent.push(Turn::User(user_blocks));
        }
        sent
    }

    /// Whether what is sent of the step depends on the system prompt and the tools.
    pub fn has_bound_reasoning(&self, step: &[Arc<Turn>]) -> bool {
        let reply = step.first().and_then(|turn| reply_in(turn));
        reply.is_some_and(|reply| self.is_own(reply) && reply.parts.iter().any(|part| self.is_bound(part)))
    }

    fn is_own(&self, reply: &Reply) -> bool {
        reply.maker.as_ref() == Some(&self.target.maker)
    }

    /// Whether the part is reasoning that the provider takes back only after the very prefix that it was made under.
    fn is_bound(&self, part: &Part) -> bool {
        let Part::Reasoning { opaque: Some(opaque), .. } = part else { return false };
        !self.quirks.unbound_reasoning && self.wire.is_signed_by_claude(opaque)
    }

    /// The reply with nothing blank, nothing that another model signed, and no signature that has become invalid.
    fn reply(&self, reply: &Reply, prefix: &str, ids: &mut SentIds) -> Reply {
        let is_own = self.is_own(reply);
        let same_prefix = reply.prefix.as_deref() == Some(prefix);
        // Providers refuse reasoning that leads to nothing.
        let length = reply.parts.iter().rposition(says_something).map_or(0, |last| last + 1);
        let mut parts = Vec::new();
        // Thinking that came in tags goes back at the start of the text that it came in.
        let mut tagged_thinking = String::new();
        for part in &reply.parts[..length] {
            match part {
                Part::Text(text) if says_something(part) => {
                    parts.push(Part::Text(std::mem::take(&mut tagged_thinking) + text));
                }
                Part::Reasoning { .. } if is_own && (same_prefix || !self.is_bound(part)) => {
                    match think_tags::as_written(part) {
                        Some(written) => tagged_thinking = written,
                        None => parts.push(part.clone()),
                    }
                }
                Part::Text(_) | Part::Reasoning { .. } => {}
                Part::Call(call) => {
                    if !tagged_thinking.is_empty() {
                        parts.push(Part::Text(std::mem::take(&mut tagged_thinking)));
                    }
                    parts.push(Part::Call(self.call(call, is_own, ids)));
                }
            }
        }
        Reply { parts, ..Reply::default() }
    }

    /// The call as it is sent. Its `original_id` is the id by which the reply's reasoning may refer to it.
    fn call(&self, call: &ToolCall, is_own: bool, ids: &mut SentIds) -> ToolCall {
        let name = valid_name(&call.name);
        let original_id = call.original_id.as_deref().filter(|_| is_own);
        ToolCall {
            id: ids.assign(self.quirks.call_ids, &call.id, original_id, &name),
            original_id: Some(original_id.unwrap_or(&call.id).to_owned()),
            name,
            args: call.args.clone(),
            malformed: None,
            opaque: call.opaque.clone().filter(|_| is_own),
        }
    }

    /// The step's first result for the call that is stored under `stored_id`, and is sent as `call`.
    fn result(&self, step: &[Arc<Turn>], stored_id: &str, call: &ToolCall) -> ToolResult {
        let recorded = step.iter().find_map(|turn| match turn.as_ref() {
            Turn::Tool(result) if result.call_id == stored_id => Some(result),
            _ => None,
        });
        let content = match recorded {
            Some(result) => self.blocks(&result.content, "(no output)"),
            None => vec![Block::Text("No result was recorded for this call.".into())],
        };
        let error = recorded.map_or(Some(ToolErrorCode::OutcomeUnknown.into()), |result| result.error);
        ToolResult { call_id: call.id.clone(), name: call.name.clone(), content, error }
    }

    /// The blocks without blank text, and with a note in place of each that the model cannot read.
    fn blocks(&self, blocks: &[Block], if_empty: &str) -> Vec<Block> {
        let vision = self.target.vision;
        let note = |what: &str| Block::Text(format!("({what} was left out, because this model cannot read it.)"));
        let mended = blocks.iter().filter_map(|block| match block {
            Block::Text(text) if text.trim_start().is_empty() => None,
            Block::Image { media_type, .. } if !vision || !IMAGE_TYPES.contains(&media_type.as_str()) => {
                Some(note("An image"))
            }
            Block::Pdf { .. } if !vision || self.quirks.pdf_part == PdfPart::Unsupported => Some(note("A PDF")),
            _ => Some(block.clone()),
        });
        let mended: Vec<_> = mended.collect();
        if mended.is_empty() { vec![Block::Text(if_empty.into())] } else { mended }
    }
}

/// Splits a reply so that each call is followed by its result. The text and the reasoning stay with the first call.
fn one_call_at_a_time(mut reply: Reply, results: Vec<Turn>) -> Vec<Turn> {
    let first_call = reply.parts.iter().position(|part| matches!(part, Part::Call(_)));
    let rest = first_call.map_or(reply.parts.len(), |first| first + 1);
    let later_calls: Vec<_> = reply.parts.extract_if(rest.., |part| matches!(part, Part::Call(_))).collect();
    let later_replies = later_calls.into_iter().map(|call| Reply { parts: vec![call], ..Reply::default() });
    let mut results = results.into_iter();
    let mut turns = Vec::new();
    for reply in std::iter::once(reply).chain(later_replies) {
        turns.push(Turn::Assistant(reply));
        turns.extend(results.next());
    }
    turns
}

/// Moves a result's images and PDFs to the user turn that follows the results.
fn move_attachments(result: &mut ToolResult, user_blocks: &mut Vec<Block>) {
    let attachments: Vec<_> = result.content.extract_if(.., |block| !matches!(block, Block::Text(_))).collect();
    if attachments.is_empty() {
        return;
    }
    if result.content.is_empty() {
        result.content.push(Block::Text("(The result is attached below.)".into()));
    }
    user_blocks.push(Block::Text(format!("Attached to the result of call {}:", result.call_id)));
    user_blocks.extend(attachments);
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
