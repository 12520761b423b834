//! Turns any stored history into a history that the provider accepts, without changing what is stored.
//!
//! The repair works on one step at a time. A step is a reply that is not blank, and all turns after it up to the next
//! such reply. The repair of a step does not depend on later steps, so the start of a request stays the same as the
//! conversation grows.

use std::sync::Arc;

use super::call_ids::SentCallIds;
use super::quirks::{ModelQuirks, PdfPartKind};
use super::reply_draft::{is_tool_name_char, think_tags};
use super::target::TargetModel;
use super::wire::WireCodec;
use crate::core::protocol::{
    AssistantReply, ConversationTurn, ReplyPart, ToolCall, ToolErrorCode, ToolResult, TurnBlock,
};

const MAX_TOOL_NAME_CHARS: usize = 64;
const IMAGE_TYPES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];

/// Splits a conversation into steps. The first step has no reply, and may have no turns at all.
pub fn split_into_steps(turns: &[Arc<ConversationTurn>]) -> impl Iterator<Item = &[Arc<ConversationTurn>]> {
    let first_reply = turns.iter().position(|turn| non_blank_reply(turn).is_some()).unwrap_or(turns.len());
    let (opening, rest) = turns.split_at(first_reply);
    std::iter::once(opening).chain(rest.chunk_by(|_, next| non_blank_reply(next).is_none()))
}

/// Returns the turn's reply, unless the reply has neither text nor tool calls. Providers refuse a blank reply, so it is
/// never sent.
fn non_blank_reply(turn: &ConversationTurn) -> Option<&AssistantReply> {
    match turn {
        ConversationTurn::Assistant(reply) if reply.parts.iter().any(has_content) => Some(reply),
        _ => None,
    }
}

fn has_content(part: &ReplyPart) -> bool {
    match part {
        ReplyPart::Text(text) => !text.trim_start().is_empty(),
        ReplyPart::Reasoning { .. } => false,
        ReplyPart::Call(_) => true,
    }
}

/// Repairs the steps of a conversation for one model.
#[derive(Clone, Copy)]
pub struct HistoryRepairer<'a> {
    pub codec: &'a dyn WireCodec,
    pub target: &'a TargetModel,
    pub quirks: &'a ModelQuirks,
}

impl HistoryRepairer<'_> {
    /// Returns the turns to send for a step: its reply, exactly one result for each tool call, and at most one user
    /// turn. The turns never end with a reply, because some models refuse that and others try to continue the reply.
    ///
    /// `prefix` is the digest of everything that is sent before the step, as in [`AssistantReply::prefix`].
    pub fn repair_step(
        &self,
        step: &[Arc<ConversationTurn>],
        prefix: &str,
        ids: &mut SentCallIds,
    ) -> Vec<ConversationTurn> {
        let mut sent = Vec::new();
        let mut user_blocks = Vec::new();
        if let Some(stored) = step.first().and_then(|turn| non_blank_reply(turn)) {
            let reply = self.repair_reply(stored, prefix, ids);
            let mut results = Vec::new();
            for (stored_call, call) in stored.calls().zip(reply.calls()) {
                let mut result = self.result_for_call(step, &stored_call.id, call);
                if self.quirks.text_only_results {
                    move_attachments(&mut result, &mut user_blocks);
                }
                results.push(ConversationTurn::Tool(result));
            }
            sent = if self.quirks.one_call_per_reply {
                one_call_at_a_time(reply, results)
            } else {
                std::iter::once(ConversationTurn::Assistant(reply)).chain(results).collect()
            };
        }
        // Many chat templates refuse two user turns in a row, and every server accepts them merged into one turn.
        for turn in step {
            if let ConversationTurn::User(blocks) = turn.as_ref() {
                user_blocks.extend(self.repair_blocks(blocks, "(empty message)"));
            }
        }

        match (sent.last(), user_blocks.is_empty()) {
            (None, true) => user_blocks.push(TurnBlock::Text("(The conversation begins.)".into())),
            (Some(ConversationTurn::Assistant(_)), true) => user_blocks.push(TurnBlock::Text("(Continue.)".into())),
            (Some(ConversationTurn::Tool(_)), false) if self.quirks.no_user_after_tool => {
                sent.push(ConversationTurn::Assistant(AssistantReply::from_text("(I have the results.)")));
            }
            _ => {}
        }
        if !user_blocks.is_empty() {
            sent.push(ConversationTurn::User(user_blocks));
        }
        sent
    }

    /// Returns whether the step has reasoning that is bound to its prefix. What is sent for such a step depends on the
    /// system prompt and the tools.
    pub fn has_bound_reasoning(&self, step: &[Arc<ConversationTurn>]) -> bool {
        let reply = step.first().and_then(|turn| non_blank_reply(turn));
        reply.is_some_and(|reply| {
            self.is_from_target(reply) && reply.parts.iter().any(|part| self.is_bound_to_prefix(part))
        })
    }

    fn is_from_target(&self, reply: &AssistantReply) -> bool {
        reply.maker.as_ref() == Some(&self.target.maker)
    }

    /// Returns whether the part is reasoning that the provider accepts only after exactly the prefix that it was
    /// written under.
    fn is_bound_to_prefix(&self, part: &ReplyPart) -> bool {
        let ReplyPart::Reasoning { opaque: Some(opaque), .. } = part else { return false };
        !self.quirks.unbound_reasoning && self.codec.is_signed_by_claude(opaque)
    }

    /// Returns the reply without blank parts, without anything that another model signed, and without signatures that
    /// have become invalid.
    fn repair_reply(&self, reply: &AssistantReply, prefix: &str, ids: &mut SentCallIds) -> AssistantReply {
        let is_from_target = self.is_from_target(reply);
        let same_prefix = reply.prefix.as_deref() == Some(prefix);
        // Providers refuse reasoning that is not followed by text or a tool call.
        let length = reply.parts.iter().rposition(has_content).map_or(0, |last| last + 1);
        let mut parts = Vec::new();
        // Thinking that arrived in tags is put back at the start of the text that contained it.
        let mut tagged_thinking = String::new();
        for part in &reply.parts[..length] {
            match part {
                ReplyPart::Text(text) if has_content(part) => {
                    parts.push(ReplyPart::Text(std::mem::take(&mut tagged_thinking) + text));
                }
                ReplyPart::Reasoning { .. } if is_from_target && (same_prefix || !self.is_bound_to_prefix(part)) => {
                    match think_tags::restore_tags(part) {
                        Some(with_tags) => tagged_thinking = with_tags,
                        None => parts.push(part.clone()),
                    }
                }
                ReplyPart::Text(_) | ReplyPart::Reasoning { .. } => {}
                ReplyPart::Call(call) => {
                    if !tagged_thinking.is_empty() {
                        parts.push(ReplyPart::Text(std::mem::take(&mut tagged_thinking)));
                    }
                    parts.push(ReplyPart::Call(self.repair_call(call, is_from_target, ids)));
                }
            }
        }
        AssistantReply { parts, ..AssistantReply::default() }
    }

    /// Returns the call as it is sent. Its `original_id` is the id by which the reply's reasoning may refer to the
    /// call.
    fn repair_call(&self, call: &ToolCall, is_from_target: bool, ids: &mut SentCallIds) -> ToolCall {
        let name = valid_tool_name(&call.name);
        let original_id = if is_from_target { call.original_id.as_deref() } else { None };
        ToolCall {
            id: ids.assign(self.quirks.call_ids, &call.id, original_id, &name),
            original_id: Some(original_id.unwrap_or(&call.id).to_owned()),
            name,
            args: call.args.clone(),
            malformed: None,
            opaque: if is_from_target { call.opaque.clone() } else { None },
        }
    }

    /// Returns the step's first result for the call that is stored under `stored_id` and sent as `call`. If the step
    /// has no such result, returns an error result.
    fn result_for_call(&self, step: &[Arc<ConversationTurn>], stored_id: &str, call: &ToolCall) -> ToolResult {
        let recorded = step.iter().find_map(|turn| match turn.as_ref() {
            ConversationTurn::Tool(result) if result.call_id == stored_id => Some(result),
            _ => None,
        });
        let content = match recorded {
            Some(result) => self.repair_blocks(&result.content, "(no output)"),
            None => vec![TurnBlock::Text("No result was recorded for this call.".into())],
        };
        let error = recorded.map_or(Some(ToolErrorCode::OutcomeUnknown.into()), |result| result.error);
        ToolResult { call_id: call.id.clone(), name: call.name.clone(), content, error }
    }

    /// Returns the blocks without blank text, and with a note in place of each attachment that the model cannot read.
    fn repair_blocks(&self, blocks: &[TurnBlock], if_empty: &str) -> Vec<TurnBlock> {
        let vision = self.target.vision;
        let note = |attachment: &str| {
            TurnBlock::Text(format!("({attachment} was left out, because this model cannot read it.)"))
        };
        let repaired = blocks.iter().filter_map(|block| match block {
            TurnBlock::Text(text) if text.trim_start().is_empty() => None,
            TurnBlock::Image { media_type, .. } if !vision || !IMAGE_TYPES.contains(&media_type.as_str()) => {
                Some(note("An image"))
            }
            TurnBlock::Pdf { .. } if !vision || self.quirks.pdf_part == PdfPartKind::Unsupported => Some(note("A PDF")),
            _ => Some(block.clone()),
        });
        let repaired: Vec<_> = repaired.collect();
        if repaired.is_empty() { vec![TurnBlock::Text(if_empty.into())] } else { repaired }
    }
}

/// Splits a reply so that each call is followed by its result. The text and the reasoning stay with the first call.
fn one_call_at_a_time(mut reply: AssistantReply, results: Vec<ConversationTurn>) -> Vec<ConversationTurn> {
    let first_call = reply.parts.iter().position(|part| matches!(part, ReplyPart::Call(_)));
    let rest = first_call.map_or(reply.parts.len(), |first| first + 1);
    let later_calls: Vec<_> = reply.parts.extract_if(rest.., |part| matches!(part, ReplyPart::Call(_))).collect();
    let later_replies =
        later_calls.into_iter().map(|call| AssistantReply { parts: vec![call], ..AssistantReply::default() });
    let mut results = results.into_iter();
    let mut turns = Vec::new();
    for reply in std::iter::once(reply).chain(later_replies) {
        turns.push(ConversationTurn::Assistant(reply));
        turns.extend(results.next());
    }
    turns
}

/// Moves a result's images and PDFs to the user turn that follows the results.
fn move_attachments(result: &mut ToolResult, user_blocks: &mut Vec<TurnBlock>) {
    let attachments: Vec<_> = result.content.extract_if(.., |block| !matches!(block, TurnBlock::Text(_))).collect();
    if attachments.is_empty() {
        return;
    }
    if result.content.is_empty() {
        result.content.push(TurnBlock::Text("(The result is attached below.)".into()));
    }
    user_blocks.push(TurnBlock::Text(format!("Attached to the result of call {}:", result.call_id)));
    user_blocks.extend(attachments);
}

/// Returns a name that providers accept. A model can call a tool by any name, but providers check the names in the
/// history.
fn valid_tool_name(name: &str) -> String {
    if name.is_empty() {
        return "unnamed".into();
    }
    name.chars().take(MAX_TOOL_NAME_CHARS).map(|c| if is_tool_name_char(c) { c } else { '_' }).collect()
}
