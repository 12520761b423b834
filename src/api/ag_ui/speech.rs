//! One agent's reply as events. The protocol wants each text opened before its first piece, and closed.

use serde_json::{Value, json};

use super::messages::{self, reasoning_id};
use crate::core::protocol::Message;

/// Well within a client's limit on a frame, however the text is escaped.
const MAX_DELTA_BYTES: usize = 1 << 20;

/// A reply that is being streamed, as far as it has been sent.
pub struct Speech {
    pub id: String,
    text: String,
    reasoning: String,
    is_reasoning: bool,
}

impl Speech {
    pub fn new(id: &str) -> Self {
        Self { id: id.into(), text: String::new(), reasoning: String::new(), is_reasoning: false }
    }

    pub fn reason(&mut self, piece: &str, events: &mut Vec<Value>) {
        let id = reasoning_id(&self.id);
        if !piece.is_empty() && !std::mem::replace(&mut self.is_reasoning, true) {
            events.push(json!({"type": "REASONING_START", "messageId": id}));
            events.push(json!({"type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning"}));
        }
        events
            .extend(deltas(piece).map(|it| json!({"type": "REASONING_MESSAGE_CONTENT", "messageId": id, "delta": it})));
        self.reasoning.push_str(piece);
    }

    pub fn say(&mut self, piece: &str, events: &mut Vec<Value>) {
        self.stop_reasoning(events);
        if self.text.is_empty() && !piece.is_empty() {
            events.push(json!({"type": "TEXT_MESSAGE_START", "messageId": self.id, "role": "assistant"}));
        }
        events
            .extend(deltas(piece).map(|it| json!({"type": "TEXT_MESSAGE_CONTENT", "messageId": self.id, "delta": it})));
        self.text.push_str(piece);
    }

    /// Sends what the stored message adds. Where middleware rewrote it, the run's last snapshot puts that right.
    pub fn complete(mut self, message: &Message, events: &mut Vec<Value>) {
        let reasoning = message.reasoning.as_deref().unwrap_or_default();
        self.reason(reasoning.strip_prefix(&self.reasoning).unwrap_or_default(), events);
        self.say(message.content.text().strip_prefix(&self.text).unwrap_or_default(), events);
        self.close(events);
        for call in &message.tool_calls {
            let id = &call.id;
            let arguments = messages::arguments(call);
            events.push(
                json!({"type": "TOOL_CALL_START", "toolCallId": id, "toolCallName": call.name, "parentMessageId": message.id}),
            );
            events
                .extend(deltas(&arguments).map(|it| json!({"type": "TOOL_CALL_ARGS", "toolCallId": id, "delta": it})));
            events.push(json!({"type": "TOOL_CALL_END", "toolCallId": id}));
        }
    }

    pub fn close(mut self, events: &mut Vec<Value>) {
        self.stop_reasoning(events);
        if !self.text.is_empty() {
            events.push(json!({"type": "TEXT_MESSAGE_END", "messageId": self.id}));
        }
    }

    /// For a snapshot, which would otherwise remove messages that are still open.
    pub fn so_far(&self) -> impl Iterator<Item = Value> {
        let reasoning = (!self.reasoning.is_empty()).then(|| messages::reasoning(&self.id, &self.reasoning));
        let text = (!self.text.is_empty()).then(|| json!({"id": self.id, "role": "assistant", "content": self.text}));
        reasoning.into_iter().chain(text)
    }

    fn stop_reasoning(&mut self, events: &mut Vec<Value>) {
        if std::mem::take(&mut self.is_reasoning) {
            let id = reasoning_id(&self.id);
            events
                .extend(["REASONING_MESSAGE_END", "REASONING_END"].map(|kind| json!({"type": kind, "messageId": id})));
        }
    }
}

fn deltas(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let delta;
        (delta, text) = text.split_at(text.floor_char_boundary(MAX_DELTA_BYTES));
        Some(delta).filter(|delta| !delta.is_empty())
    })
}
