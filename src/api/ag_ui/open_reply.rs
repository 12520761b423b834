//! Turns one agent's reply into events. The protocol requires a start event before the first piece of each text, and an
//! end event after its last piece.

use serde_json::{Value, json};

use super::messages::{arguments_text, reasoning_id, reasoning_message};
use crate::core::protocol::Message;

/// A delta of this size stays well within a client's limit on a frame, however its text is escaped.
const MAX_DELTA_BYTES: usize = 1 << 20;

/// The part of a reply that has been sent so far. Its methods append the events to send next to `events`.
pub struct AgUiOpenReply {
    pub id: String,
    text: String,
    reasoning: String,
    is_reasoning: bool,
}

impl AgUiOpenReply {
    pub fn new(id: &str) -> Self {
        Self { id: id.into(), text: String::new(), reasoning: String::new(), is_reasoning: false }
    }

    pub fn add_reasoning(&mut self, piece: &str, events: &mut Vec<Value>) {
        let id = reasoning_id(&self.id);
        if !piece.is_empty() && !self.is_reasoning {
            self.is_reasoning = true;
            events.push(json!({"type": "REASONING_START", "messageId": id}));
            events.push(json!({"type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning"}));
        }
        for delta in split_into_deltas(piece) {
            events.push(json!({"type": "REASONING_MESSAGE_CONTENT", "messageId": id, "delta": delta}));
        }
        self.reasoning.push_str(piece);
    }

    pub fn add_text(&mut self, piece: &str, events: &mut Vec<Value>) {
        self.end_reasoning(events);
        if self.text.is_empty() && !piece.is_empty() {
            events.push(json!({"type": "TEXT_MESSAGE_START", "messageId": self.id, "role": "assistant"}));
        }
        for delta in split_into_deltas(piece) {
            events.push(json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": self.id, "delta": delta}));
        }
        self.text.push_str(piece);
    }

    /// Sends the part of the stored message that was not streamed, and then its tool calls. If middleware rewrote the
    /// message, the run's last snapshot corrects the front end's copy.
    pub fn complete(mut self, message: &Message, events: &mut Vec<Value>) {
        let reasoning = message.reasoning.as_deref().unwrap_or_default();
        self.add_reasoning(reasoning.strip_prefix(&self.reasoning).unwrap_or_default(), events);
        self.add_text(message.content.text().strip_prefix(&self.text).unwrap_or_default(), events);
        self.close(events);
        for call in &message.tool_calls {
            let id = &call.id;
            let arguments = arguments_text(call);
            events.push(
                json!({"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": call.name, "parentMessageId": message.id}),
            );
            for delta in split_into_deltas(&arguments) {
                events.push(json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": delta}));
            }
            events.push(json!({"type": "TOOL_CALL_END", "toolCallId": id}));
        }
    }

    /// Ends the reasoning and the text, if they are open.
    pub fn close(mut self, events: &mut Vec<Value>) {
        self.end_reasoning(events);
        if !self.text.is_empty() {
            events.push(json!({"type": "TEXT_MESSAGE_END", "messageId": self.id}));
        }
    }

    /// Returns the reply so far as messages. A snapshot without them would remove messages that are still open.
    pub fn partial_messages(&self) -> impl Iterator<Item = Value> {
        let reasoning = (!self.reasoning.is_empty()).then(|| reasoning_message(&self.id, &self.reasoning));
        let text = (!self.text.is_empty()).then(|| json!({"id": self.id, "role": "assistant", "content": self.text}));
        reasoning.into_iter().chain(text)
    }

    fn end_reasoning(&mut self, events: &mut Vec<Value>) {
        if std::mem::take(&mut self.is_reasoning) {
            let id = reasoning_id(&self.id);
            events.push(json!({"type": "REASONING_MESSAGE_END", "messageId": id}));
            events.push(json!({"type": "REASONING_END", "messageId": id}));
        }
    }
}

fn split_into_deltas(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        if text.is_empty() {
            return None;
        }
        let (delta, rest) = text.split_at(text.floor_char_boundary(MAX_DELTA_BYTES));
        text = rest;
        Some(delta)
    })
}
