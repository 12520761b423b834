//! Applies a `HistoryRepair` to the turns that a model is sent.

use std::sync::Arc;

use super::history::{ModelHistory, SUMMARY_OPENING};
use crate::core::journal::HistoryRepair;
use crate::core::protocol::{ConversationTurn, ReplyPart, ToolResult, TurnBlock};

impl ModelHistory {
    /// Applies a repair, and returns whether it changed anything.
    pub fn repair(&mut self, repair: HistoryRepair) -> bool {
        let last_reply = self.turns.iter().rposition(|turn| matches!(**turn, ConversationTurn::Assistant(_)));
        let first_new = last_reply.map_or(0, |index| index + 1);
        match repair {
            HistoryRepair::Reasoning => self.rewrite_turns(0, without_reasoning),
            HistoryRepair::StrictShape => !std::mem::replace(&mut self.strict_shape, true),
            HistoryRepair::NewPdfs => self.rewrite_turns(first_new, without_pdfs),
            HistoryRepair::AllPdfs => self.rewrite_turns(0, without_pdfs),
            HistoryRepair::NewImages => self.rewrite_turns(first_new, without_images),
            HistoryRepair::AllImages => self.rewrite_turns(0, without_images),
            HistoryRepair::NewResults => self.rewrite_turns(first_new, without_result),
            HistoryRepair::UnansweredInput => self.withhold_unanswered(first_new),
            HistoryRepair::PlainRecord => self.make_plain_record(),
            HistoryRepair::LastStep => last_reply.is_some_and(|reply| self.withhold_step(reply)),
            HistoryRepair::AllButTask => self.keep_only_task(),
        }
    }

    /// Replaces each turn from the index `start` on for which `change` returns a new turn. Returns whether any changed.
    fn rewrite_turns(&mut self, start: usize, change: fn(&ConversationTurn) -> Option<ConversationTurn>) -> bool {
        let mut has_changed = false;
        for index in start..self.turns.len() {
            if let Some(changed) = change(&self.turns[index]) {
                self.replace(index, changed);
                has_changed = true;
            }
        }
        has_changed
    }

    /// Replaces with a note the users' messages that earlier executions got no reply to. A summary that shares a turn
    /// with such a message is kept.
    fn withhold_unanswered(&mut self, start: usize) -> bool {
        let note = TurnBlock::reminder("A message of the user's is left out here, because the provider refused it.");
        let is_summary =
            |block: &TurnBlock| matches!(block, TurnBlock::Text(text) if text.starts_with(SUMMARY_OPENING));
        let mut has_changed = false;
        for index in start..self.turns.len() {
            let turn = self.turns[index].clone();
            if let ConversationTurn::User(blocks) = &*turn
                && self.can_shrink(&turn)
                && !blocks.first().is_some_and(is_summary)
            {
                let summary = blocks.iter().skip_while(|block| !is_summary(block)).cloned();
                self.replace(index, ConversationTurn::User([note.clone()].into_iter().chain(summary).collect()));
                has_changed = true;
            }
        }
        has_changed
    }

    /// Replaces a reply and the results of its calls with a note.
    fn withhold_step(&mut self, reply_index: usize) -> bool {
        let result_count = self.turns[reply_index + 1..]
            .iter()
            .take_while(|turn| matches!(***turn, ConversationTurn::Tool(_)))
            .count();
        let note = "Your last reply is left out here, with the results of any calls in it, because the provider refused \
                    to read it. Those calls may have taken effect.";
        self.turns.splice(reply_index..=reply_index + result_count, [Arc::new(ConversationTurn::reminder(note))]);
        self.measured_tokens = None;
        true
    }

    /// Replaces everything except the task with a note.
    fn keep_only_task(&mut self) -> bool {
        let task: Vec<_> = self.turns.iter().filter(|turn| self.is_task(turn)).cloned().collect();
        if task.is_empty() || self.turns.iter().all(|turn| turn.is_reminder() || self.is_task(turn)) {
            return false;
        }
        let note = "The earlier messages are left out, because the provider refused to read them.";
        self.turns = [vec![Arc::new(ConversationTurn::reminder(note))], task].concat();
        self.measured_tokens = None;
        self.date = None;
        true
    }

    /// Replaces the turns with one plain-text record. The user's messages at the end stay as they are.
    fn make_plain_record(&mut self) -> bool {
        let Some(last) = self.turns.iter().rposition(|turn| !matches!(**turn, ConversationTurn::User(_))) else {
            return false;
        };
        let lines: Vec<_> = self.turns[..=last].iter().map(|turn| turn_as_plain_text(turn)).collect();
        let record = format!(
            "This is the record of the conversation so far. Carry on from it, and call tools in the usual way.\n\n\
             <record>\n{}\n</record>",
            lines.join("\n\n")
        );
        self.turns.splice(..=last, [Arc::new(ConversationTurn::User(vec![TurnBlock::Text(record)]))]);
        self.measured_tokens = None;
        true
    }
}

/// Returns a turn as plain text, for a record of the conversation.
pub fn turn_as_plain_text(turn: &ConversationTurn) -> String {
    let text = |blocks: &[TurnBlock]| {
        let words = blocks.iter().map(|block| match block {
            TurnBlock::Text(text) => text,
            TurnBlock::Image { .. } => "(an image)",
            TurnBlock::Pdf { .. } => "(a PDF)",
        });
        words.collect::<Vec<_>>().join("\n")
    };
    match turn {
        ConversationTurn::User(blocks) => format!("User: {}", text(blocks)),
        ConversationTurn::Tool(result) => format!("Result of {}: {}", result.name, text(&result.content)),
        ConversationTurn::Assistant(reply) => reply.calls().fold(format!("Agent: {}", reply.text()), |line, call| {
            format!("{line}\nCalls {} {}", call.name, serde_json::Value::Object(call.args.clone()))
        }),
    }
}

fn without_reasoning(turn: &ConversationTurn) -> Option<ConversationTurn> {
    let ConversationTurn::Assistant(reply) = turn else { return None };
    let is_reasoning = |part: &ReplyPart| matches!(part, ReplyPart::Reasoning { .. });
    if !reply.parts.iter().any(is_reasoning) && reply.calls().all(|call| call.opaque.is_none()) {
        return None;
    }
    let mut reply = reply.clone();
    reply.parts.retain(|part| !is_reasoning(part));
    for part in &mut reply.parts {
        if let ReplyPart::Call(call) = part {
            call.opaque = None;
        }
    }
    Some(ConversationTurn::Assistant(reply))
}

fn without_pdfs(turn: &ConversationTurn) -> Option<ConversationTurn> {
    let note = "(A PDF is left out here, because the provider refused it. It may be encrypted, damaged or too long.)";
    with_note(turn, |block| matches!(block, TurnBlock::Pdf { .. }), note)
}

fn without_images(turn: &ConversationTurn) -> Option<ConversationTurn> {
    let note = "(An image is left out here, because the provider refused it.)";
    with_note(turn, |block| matches!(block, TurnBlock::Image { .. }), note)
}

/// Returns the turn with a note in place of each refused block, or `None` if no block is refused.
fn with_note(turn: &ConversationTurn, is_refused: fn(&TurnBlock) -> bool, note: &str) -> Option<ConversationTurn> {
    let replace = |blocks: &[TurnBlock]| {
        let or_note = |block: &TurnBlock| if is_refused(block) { TurnBlock::Text(note.into()) } else { block.clone() };
        blocks.iter().any(is_refused).then(|| blocks.iter().map(or_note).collect())
    };
    match turn {
        ConversationTurn::User(blocks) => replace(blocks).map(ConversationTurn::User),
        ConversationTurn::Tool(result) => replace(&result.content).map(|content| with_content(result, content)),
        ConversationTurn::Assistant(_) => None,
    }
}

fn without_result(turn: &ConversationTurn) -> Option<ConversationTurn> {
    let ConversationTurn::Tool(result) = turn else { return None };
    let note = "(This call has ended, but its result is left out, because the provider refused to read it.)";
    Some(with_content(result, vec![TurnBlock::Text(note.into())]))
}

fn with_content(result: &ToolResult, content: Vec<TurnBlock>) -> ConversationTurn {
    ConversationTurn::Tool(ToolResult {
        call_id: result.call_id.clone(),
        name: result.name.clone(),
        content,
        error: result.error,
    })
}
