//! Text as it grows, in events that are the same on every connection.
//!
//! Clients replace their connection in the middle of a reply, are sent its text again, and drop the events whose ids they
//! know. So where a piece ends must follow from the text alone, and not from how it happened to arrive.

use serde_json::{Value, json};

use super::outbox::Outbox;
use crate::core::protocol::{Error, Message};

/// For text without spaces.
const LONGEST_WORD: usize = 12;
const LONGEST_LINE: usize = 1024;

#[derive(Default)]
pub struct Pieces {
    text: String,
    sent: usize,
}

impl Pieces {
    /// The pieces that are now whole, each with its offset.
    fn push(&mut self, more: &str, is_whole: impl Fn(&str, char) -> bool) -> Vec<(usize, String)> {
        let mut pieces = Vec::new();
        for last in more.chars() {
            self.text.push(last);
            if is_whole(&self.text[self.sent..], last) {
                pieces.extend(self.rest());
            }
        }
        pieces
    }

    fn words(&mut self, more: &str) -> Vec<(usize, String)> {
        self.push(more, |piece, last| piece.len() >= LONGEST_WORD || (last.is_whitespace() && !piece.trim().is_empty()))
    }

    pub fn lines(&mut self, more: &str) -> Vec<(usize, String)> {
        self.push(more, |piece, last| piece.len() >= LONGEST_LINE || last == '\n')
    }

    pub fn rest(&mut self) -> Option<(usize, String)> {
        let offset = std::mem::replace(&mut self.sent, self.text.len());
        (offset < self.sent).then(|| (offset, self.text[offset..].to_owned()))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Reasoning,
    Text,
}

impl Kind {
    fn name(self) -> &'static str {
        match self {
            Self::Reasoning => "reasoning",
            Self::Text => "text",
        }
    }

    fn block(self, text: &str) -> Value {
        json!({"type": self.name(), self.name(): text})
    }
}

/// A reply that has begun.
pub struct Reply {
    pub id: String,
    namespace: Vec<String>,
    blocks: Vec<(Kind, Pieces)>,
    /// For a subscriber that has had its text already.
    is_known: bool,
}

impl Reply {
    pub fn start(id: &str, namespace: &[String], is_known: bool, outbox: &mut Outbox) -> Result<Self, Error> {
        let reply = Self { id: id.into(), namespace: namespace.into(), blocks: Vec::new(), is_known };
        reply.send("start", json!({"event": "message-start", "role": "ai", "id": id}), outbox).map(|()| reply)
    }

    fn send(&self, part: &str, data: Value, outbox: &mut Outbox) -> Result<(), Error> {
        match self.is_known {
            true => Ok(()),
            false => outbox.live(&format!("{}:{part}", self.id), "messages", &self.namespace, data),
        }
    }

    fn send_piece(&self, index: usize, (offset, text): (usize, String), outbox: &mut Outbox) -> Result<(), Error> {
        let name = self.blocks[index].0.name();
        let delta = json!({"type": format!("{name}-delta"), name: text});
        let data = json!({"event": "content-block-delta", "index": index, "delta": delta});
        self.send(&format!("{name}:{offset}"), data, outbox)
    }

    /// Gives the index of the block.
    pub fn add(&mut self, kind: Kind, more: &str, outbox: &mut Outbox) -> Result<usize, Error> {
        let index = self.blocks.iter().position(|(known, _)| *known == kind).unwrap_or(self.blocks.len());
        if index == self.blocks.len() {
            self.blocks.push((kind, Pieces::default()));
            let data = json!({"event": "content-block-start", "index": index, "content": kind.block("")});
            self.send(kind.name(), data, outbox)?;
        }
        if !self.is_known && outbox.wants("messages", &self.namespace) {
            for piece in self.blocks[index].1.words(more) {
                self.send_piece(index, piece, outbox)?;
            }
        }
        Ok(index)
    }

    /// Sends what has not come live, and then the stored events of its end.
    pub fn finish(mut self, message: &Message, outbox: &mut Outbox) -> Result<(), Error> {
        let text = message.content.text();
        let mut ends = Vec::new();
        for (kind, whole) in [(Kind::Reasoning, message.reasoning.as_deref().unwrap_or_default()), (Kind::Text, &text)]
        {
            let so_far = self.blocks.iter().find(|(known, _)| *known == kind).map(|(_, pieces)| pieces.text.as_str());
            // Middleware may have rewritten it. The block's end puts that right.
            let rest = whole.strip_prefix(so_far.unwrap_or_default()).unwrap_or_default();
            if so_far.is_some() || !whole.is_empty() {
                let index = self.add(kind, rest, outbox)?;
                if let Some(piece) = self.blocks[index].1.rest() {
                    self.send_piece(index, piece, outbox)?;
                }
                ends.push((kind.name().to_owned(), index, kind.block(whole)));
            }
        }
        for (index, call) in (self.blocks.len()..).zip(&message.tool_calls) {
            let chunk = json!({"type": "tool_call_chunk", "id": call.id, "name": call.name, "args": ""});
            let part = format!("call:{}", call.id);
            self.send(&part, json!({"event": "content-block-start", "index": index, "content": chunk}), outbox)?;
            ends.push((part, index, json!({"type": "tool_call", "id": call.id, "name": call.name, "args": call.args})));
        }
        for (part, index, content) in ends {
            let data = json!({"event": "content-block-finish", "index": index, "content": content});
            self.send(&format!("{part}:end"), data, outbox)?;
        }
        outbox.stored("messages", &self.namespace, json!({"event": "message-finish"}))
    }

    /// It will never be stored.
    pub fn abandon(self, why: &str, outbox: &mut Outbox) -> Result<(), Error> {
        self.send("error", json!({"event": "error", "message": why}), outbox)
    }
}
