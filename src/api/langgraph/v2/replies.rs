//! Writes growing text as events that are the same on every connection.
//!
//! Clients replace their connection in the middle of a reply, are sent its text again, and drop the events whose ids they
//! know. So where a piece ends must follow from the text alone, and not from how it happened to arrive.

use serde_json::{Value, json};
use strum::IntoStaticStr;

use super::writer::ProtocolEventWriter;
use crate::core::protocol::{Message, RequestError};

/// Text without spaces is split at this length.
const LONGEST_WORD: usize = 12;
const LONGEST_LINE: usize = 1024;

/// A part of a text, with its offset in bytes.
pub struct TextPiece {
    pub offset: usize,
    pub text: String,
}

/// Splits a growing text into pieces whose ends depend on the text alone.
#[derive(Default)]
pub struct TextSplitter {
    text: String,
    sent: usize,
}

impl TextSplitter {
    /// Appends text, and returns the pieces that are now whole.
    fn push(&mut self, more: &str, is_whole: impl Fn(&str, char) -> bool) -> Vec<TextPiece> {
        let mut pieces = Vec::new();
        for last in more.chars() {
            self.text.push(last);
            if is_whole(&self.text[self.sent..], last) {
                pieces.extend(self.take_rest());
            }
        }
        pieces
    }

    fn push_words(&mut self, more: &str) -> Vec<TextPiece> {
        self.push(more, |piece, last| piece.len() >= LONGEST_WORD || (last.is_whitespace() && !piece.trim().is_empty()))
    }

    pub fn push_lines(&mut self, more: &str) -> Vec<TextPiece> {
        self.push(more, |piece, last| piece.len() >= LONGEST_LINE || last == '\n')
    }

    pub fn take_rest(&mut self) -> Option<TextPiece> {
        let offset = std::mem::replace(&mut self.sent, self.text.len());
        (offset < self.sent).then(|| TextPiece { offset, text: self.text[offset..].to_owned() })
    }
}

#[derive(Clone, Copy, PartialEq, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum ReplyBlockKind {
    Reasoning,
    Text,
}

/// The last event of a block. It is held back until all the blocks of the reply have begun.
struct ReplyBlockEndEvent {
    /// The part of the event's id that names the block.
    part: String,
    index: usize,
    content: Value,
}

impl ReplyBlockKind {
    fn block(self, text: &str) -> Value {
        let name: &str = self.into();
        json!({"type": name, name: text})
    }
}

/// A reply that has begun.
pub struct OpenReply {
    pub id: String,
    namespace: Vec<String>,
    blocks: Vec<(ReplyBlockKind, TextSplitter)>,
    /// Whether the subscriber got the reply's text on an earlier connection.
    is_already_sent: bool,
}

impl OpenReply {
    pub fn start(
        id: &str,
        namespace: &[String],
        is_already_sent: bool,
        writer: &mut ProtocolEventWriter,
    ) -> Result<Self, RequestError> {
        let reply = Self { id: id.into(), namespace: namespace.into(), blocks: Vec::new(), is_already_sent };
        reply.send("start", json!({"event": "message-start", "role": "ai", "id": id}), writer)?;
        Ok(reply)
    }

    fn send(&self, part: &str, data: Value, writer: &mut ProtocolEventWriter) -> Result<(), RequestError> {
        if self.is_already_sent {
            return Ok(());
        }
        writer.write_live(&format!("{}:{part}", self.id), "messages", &self.namespace, data)
    }

    fn send_piece(&self, index: usize, piece: TextPiece, writer: &mut ProtocolEventWriter) -> Result<(), RequestError> {
        let TextPiece { offset, text } = piece;
        let name: &str = self.blocks[index].0.into();
        let delta = json!({"type": format!("{name}-delta"), name: text});
        let data = json!({"event": "content-block-delta", "index": index, "delta": delta});
        self.send(&format!("{name}:{offset}"), data, writer)
    }

    /// Appends text to the block of this kind, which is begun if need be. Returns the index of the block.
    pub fn append(
        &mut self,
        kind: ReplyBlockKind,
        more: &str,
        writer: &mut ProtocolEventWriter,
    ) -> Result<usize, RequestError> {
        let index = self.blocks.iter().position(|(known, _)| *known == kind).unwrap_or(self.blocks.len());
        if index == self.blocks.len() {
            self.blocks.push((kind, TextSplitter::default()));
            let data = json!({"event": "content-block-start", "index": index, "content": kind.block("")});
            self.send(kind.into(), data, writer)?;
        }
        if !self.is_already_sent && writer.wants("messages", &self.namespace) {
            for piece in self.blocks[index].1.push_words(more) {
                self.send_piece(index, piece, writer)?;
            }
        }
        Ok(index)
    }

    /// Sends what has not come live, and then the events that end the reply.
    pub fn finish(mut self, message: &Message, writer: &mut ProtocolEventWriter) -> Result<(), RequestError> {
        let text = message.content.text();
        let mut ends = Vec::new();
        for (kind, whole) in [
            (ReplyBlockKind::Reasoning, message.reasoning.as_deref().unwrap_or_default()),
            (ReplyBlockKind::Text, &text),
        ] {
            let so_far =
                self.blocks.iter().find(|(known, _)| *known == kind).map(|(_, splitter)| splitter.text.as_str());
            // Middleware may have rewritten the text. The block's last event then corrects what the client has.
            let rest = whole.strip_prefix(so_far.unwrap_or_default()).unwrap_or_default();
            if so_far.is_some() || !whole.is_empty() {
                let index = self.append(kind, rest, writer)?;
                if let Some(piece) = self.blocks[index].1.take_rest() {
                    self.send_piece(index, piece, writer)?;
                }
                ends.push(ReplyBlockEndEvent {
                    part: <&str>::from(kind).to_owned(),
                    index,
                    content: kind.block(whole),
                });
            }
        }
        for (index, call) in (self.blocks.len()..).zip(&message.tool_calls) {
            let chunk = json!({"type": "tool_call_chunk", "id": call.id, "name": call.name, "args": ""});
            let part = format!("call:{}", call.id);
            self.send(&part, json!({"event": "content-block-start", "index": index, "content": chunk}), writer)?;
            let content = json!({"type": "tool_call", "id": call.id, "name": call.name, "args": call.args});
            ends.push(ReplyBlockEndEvent { part, index, content });
        }
        for ReplyBlockEndEvent { part, index, content } in ends {
            let data = json!({"event": "content-block-finish", "index": index, "content": content});
            self.send(&format!("{part}:end"), data, writer)?;
        }
        writer.write_stored("messages", &self.namespace, json!({"event": "message-finish"}))
    }

    /// Tells the client that the reply will never be stored.
    pub fn abandon(self, why: &str, writer: &mut ProtocolEventWriter) -> Result<(), RequestError> {
        self.send("error", json!({"event": "error", "message": why}), writer)
    }
}
