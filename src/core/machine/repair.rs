//! Carries out a [`Repair`] on what a model is sent of its conversation.

use std::sync::Arc;

use super::History;
use super::history::SUMMARY_OPENING;
use crate::core::journal::Repair;
use crate::core::protocol::{Block, Part, Reply, ToolResult, Turn};

impl History {
    /// Gives whether the repair changed anything.
    pub fn repair(&mut self, repair: Repair) -> bool {
        let after_last_reply = self.turns.iter().rposition(|turn| matches!(**turn, Turn::Assistant(_)));
        let new = after_last_reply.map_or(0, |reply| reply + 1);
        match repair {
            Repair::Reasoning => self.rewrite(0, without_reasoning),
            Repair::StrictShape => !std::mem::replace(&mut self.strict_shape, true),
            Repair::NewPdfs => self.rewrite(new, without_pdfs),
            Repair::AllPdfs => self.rewrite(0, without_pdfs),
            Repair::NewImages => self.rewrite(new, without_images),
            Repair::AllImages => self.rewrite(0, without_images),
            Repair::NewResults => self.rewrite(new, without_result),
            Repair::UnansweredInput => self.withhold_unanswered(new),
            Repair::PlainRecord => self.make_plain_record(),
            Repair::LastStep => new.checked_sub(1).is_some_and(|reply| self.withhold_step(reply)),
            Repair::AllButTask => self.keep_only_task(),
        }
    }

    /// Replaces each turn, from the index `start` on, for which `change` gives another.
    fn rewrite(&mut self, start: usize, change: fn(&Turn) -> Option<Turn>) -> bool {
        let mut has_changed = false;
        for index in start..self.turns.len() {
            if let Some(changed) = change(&self.turns[index]) {
                self.replace(index, changed);
                has_changed = true;
            }
        }
        has_changed
    }

    /// A summary that shares a turn with such a message stays.
    fn withhold_unanswered(&mut self, start: usize) -> bool {
        let note = Block::reminder("A message of the user's is left out here, because the provider refused it.");
        let is_summary = |block: &Block| matches!(block, Block::Text(text) if text.starts_with(SUMMARY_OPENING));
        let mut has_changed = false;
        for index in start..self.turns.len() {
            let turn = self.turns[index].clone();
            if let Turn::User(blocks) = &*turn
                && self.can_shrink(&turn)
                && !blocks.first().is_some_and(is_summary)
            {
                let summary = blocks.iter().skip_while(|block| !is_summary(block)).cloned();
                self.replace(index, Turn::User([note.clone()].into_iter().chain(summary).collect()));
                has_changed = true;
            }
        }
        has_changed
    }

    fn withhold_step(&mut self, reply: usize) -> bool {
        let results = self.turns[reply + 1..].iter().take_while(|turn| matches!(***turn, Turn::Tool(_))).count();
        let note = "Your last reply is left out here, with the results of any calls in it, because the provider refused \
                    to read it. Those calls may have taken effect.";
        self.turns.splice(reply..=reply + results, [Arc::new(Turn::reminder(note))]);
        self.measured = None;
        true
    }

    fn keep_only_task(&mut self) -> bool {
        let task: Vec<_> = self.turns.iter().filter(|turn| self.is_task(turn)).cloned().collect();
        if task.is_empty() || self.turns.iter().all(|turn| turn.is_reminder() || self.is_task(turn)) {
            return false;
        }
        let note = "The earlier messages are left out, because the provider refused to read them.";
        self.turns = [vec![Arc::new(Turn::reminder(note))], task].concat();
        self.measured = None;
        self.date = None;
        true
    }

    /// The user's latest messages stay as they are.
    fn make_plain_record(&mut self) -> bool {
        let Some(last) = self.turns.iter().rposition(|turn| !matches!(**turn, Turn::User(_))) else { return false };
        let lines: Vec<_> = self.turns[..=last].iter().map(|turn| record_line(turn)).collect();
        let record = format!(
            "This is the record of the conversation so far. Carry on from it, and call tools in the usual way.\n\n\
             <record>\n{}\n</record>",
            lines.join("\n\n")
        );
        self.turns.splice(..=last, [Arc::new(Turn::User(vec![Block::Text(record)]))]);
        self.measured = None;
        true
    }
}

/// A turn as plain text, for a record of the conversation.
pub fn record_line(turn: &Turn) -> String {
    let text = |blocks: &[Block]| {
        let words = blocks.iter().map(|block| match block {
            Block::Text(text) => text,
            Block::Image { .. } => "(an image)",
            Block::Pdf { .. } => "(a PDF)",
        });
        words.collect::<Vec<_>>().join("\n")
    };
    match turn {
        Turn::User(blocks) => format!("User: {}", text(blocks)),
        Turn::Tool(result) => format!("Result of {}: {}", result.name, text(&result.content)),
        Turn::Assistant(reply) => reply.calls().fold(format!("Agent: {}", reply.text()), |line, call| {
            format!("{line}\nCalls {} {}", call.name, serde_json::Value::Object(call.args.clone()))
        }),
    }
}

fn without_reasoning(turn: &Turn) -> Option<Turn> {
    let Turn::Assistant(reply) = turn else { return None };
    let is_reasoning = |part: &Part| matches!(part, Part::Reasoning { .. });
    if !reply.parts.iter().any(is_reasoning) && reply.calls().all(|call| call.opaque.is_none()) {
        return None;
    }
    let mut reply: Reply = reply.clone();
    reply.parts.retain(|part| !is_reasoning(part));
    for part in &mut reply.parts {
        if let Part::Call(call) = part {
            call.opaque = None;
        }
    }
    Some(Turn::Assistant(reply))
}

fn without_pdfs(turn: &Turn) -> Option<Turn> {
    let note = "(A PDF is left out here, because the provider refused it. It may be encrypted, damaged or too long.)";
    with_note(turn, |block| matches!(block, Block::Pdf { .. }), note)
}

fn without_images(turn: &Turn) -> Option<Turn> {
    let note = "(An image is left out here, because the provider refused it.)";
    with_note(turn, |block| matches!(block, Block::Image { .. }), note)
}

/// The turn with a note in place of each block that `is_refused`, if it has any.
fn with_note(turn: &Turn, is_refused: fn(&Block) -> bool, note: &str) -> Option<Turn> {
    let replace = |blocks: &[Block]| {
        let or_note = |block: &Block| if is_refused(block) { Block::Text(note.into()) } else { block.clone() };
        blocks.iter().any(is_refused).then(|| blocks.iter().map(or_note).collect())
    };
    match turn {
        Turn::User(blocks) => replace(blocks).map(Turn::User),
        Turn::Tool(result) => replace(&result.content).map(|content| with_content(result, content)),
        Turn::Assistant(_) => None,
    }
}

fn without_result(turn: &Turn) -> Option<Turn> {
    let Turn::Tool(result) = turn else { return None };
    let note = "(This call has ended, but its result is left out, because the provider refused to read it.)";
    Some(with_content(result, vec![Block::Text(note.into())]))
}

fn with_content(result: &ToolResult, content: Vec<Block>) -> Turn {
    Turn::Tool(ToolResult { call_id: result.call_id.clone(), name: result.name.clone(), content, error: result.error })
}
