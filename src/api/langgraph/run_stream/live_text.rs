//! Streams live text so that a client is sent each byte once, however often it reconnects.

use std::sync::Arc;

use serde_json::{Value, json};

use super::event_id::LiveTextHash;
use super::modes::StreamEvent;
use super::writer::{RunFrameWriter, StreamedText, StreamedTextKind, callback_event};
use crate::api::langgraph::history::AgentNamespace;
use crate::api::langgraph::render::MODEL_NODE;
use crate::core::protocol::{Content, Message, RequestError};

/// A `messages/partial` repeats all the text so far, so the next such frame waits until the text has grown by its length
/// divided by this number.
const PARTIAL_GROWTH_DIVISOR: usize = 64;

fn text_tag(kind: StreamedTextKind, id: &str) -> LiveTextHash {
    LiveTextHash::of(kind as u8, id)
}

impl RunFrameWriter {
    pub(super) fn append_text(&mut self, agent: &Arc<AgentNamespace>, kind: StreamedTextKind, id: &str, piece: &str) {
        if let Some(open) = self.open_texts.iter_mut().find(|open| open.kind == kind && open.id == id) {
            open.text.push_str(piece);
            return;
        }
        self.open_texts.push(StreamedText {
            agent: agent.clone(),
            kind,
            id: id.into(),
            text: piece.into(),
            partial_len: 0,
        });
    }

    /// Sends what the client lacks of each open text. Nothing is sent until the stream has caught up with the client,
    /// since an entry that the client has already received may end a text.
    pub(super) fn flush_texts(&mut self) -> Result<(), RequestError> {
        if self.last_id.entry < self.received_entry {
            return Ok(());
        }
        let mut open_texts = std::mem::take(&mut self.open_texts);
        for open in &mut open_texts {
            self.flush_text(open)?;
        }
        self.open_texts = open_texts;
        Ok(())
    }

    fn flush_text(&mut self, open: &mut StreamedText) -> Result<(), RequestError> {
        let StreamedText { agent, kind, id, text, partial_len } = open;
        let sent_bytes = self.last_id.sent_bytes.entry(text_tag(*kind, id)).or_default();
        let Some(piece) = text.get(*sent_bytes..).filter(|piece| !piece.is_empty()) else { return Ok(()) };
        *sent_bytes = text.len();
        let chunk = match kind {
            StreamedTextKind::Reply => message_chunk(id, piece, ""),
            StreamedTextKind::Reasoning => message_chunk(id, "", piece),
            StreamedTextKind::ToolOutput => {
                let name = self.running_tools.get(id).cloned().unwrap_or_else(|| "execute".into());
                let data = || json!({"event": "on_tool_event", "toolCallId": id, "name": name, "data": piece});
                return self.write_uncounted(agent, StreamEvent::Tools, data);
            }
        };
        let metadata = self.node_metadata(agent, MODEL_NODE);
        self.write_uncounted(agent, StreamEvent::MessagesTuple, || json!([chunk, metadata]))?;
        let event = || callback_event("on_chat_model_stream", MODEL_NODE, id, &metadata, json!({"chunk": chunk}));
        self.write_uncounted(agent, StreamEvent::Events, event)?;
        if *kind == StreamedTextKind::Reply && text.len() >= *partial_len + *partial_len / PARTIAL_GROWTH_DIVISOR {
            if *partial_len == 0 {
                self.write_uncounted(agent, StreamEvent::MessagesMetadata, || json!({&*id: {"metadata": metadata}}))?;
            }
            *partial_len = text.len();
            let partial = || json!([{"type": "ai", "id": id, "content": text, "tool_calls": []}]);
            self.write_uncounted(agent, StreamEvent::MessagesPartial, partial)?;
        }
        Ok(())
    }

    /// Forgets the texts that have ended.
    pub(super) fn close_texts(&mut self, has_ended: impl Fn(&StreamedText) -> bool) {
        for closed in self.open_texts.extract_if(.., |open| has_ended(open)) {
            self.last_id.sent_bytes.remove(&text_tag(closed.kind, &closed.id));
        }
    }

    /// Returns the part of a stored text that the client has not been sent, and forgets how much it was sent.
    fn take_unsent<'a>(&mut self, kind: StreamedTextKind, id: &str, stored: &'a str) -> &'a str {
        let sent_bytes = self.last_id.sent_bytes.remove(&text_tag(kind, id)).unwrap_or_default();
        // Middleware may have rewritten the text, and then nothing can be appended to what the client has.
        let was_rewritten = |open: &StreamedText| open.kind == kind && open.id == id && !stored.starts_with(&open.text);
        if self.open_texts.iter().any(was_rewritten) { "" } else { stored.get(sent_bytes..).unwrap_or_default() }
    }

    /// Writes a reply's last chunk. It holds only the text that was not streamed, since clients append every chunk.
    pub(super) fn finish_reply(
        &mut self,
        agent: &Arc<AgentNamespace>,
        message: &Message,
        rendered: &Value,
    ) -> Result<(), RequestError> {
        let id = &message.id;
        let metadata = self.node_metadata(agent, MODEL_NODE);
        let text = if let Content::Text(text) = &message.content { text.as_str() } else { "" };
        let text = self.take_unsent(StreamedTextKind::Reply, id, text);
        let reasoning =
            self.take_unsent(StreamedTextKind::Reasoning, id, message.reasoning.as_deref().unwrap_or_default());
        self.close_texts(|open| open.agent == *agent && open.kind != StreamedTextKind::ToolOutput);
        let call_chunks = message.tool_calls.iter().enumerate().map(|(index, call)| {
            let args = json!(call.args).to_string();
            json!({"type": "tool_call_chunk", "index": index, "id": call.id, "name": call.name, "args": args})
        });
        let mut last_chunk = message_chunk(id, text, reasoning);
        last_chunk["tool_call_chunks"] = call_chunks.collect();
        last_chunk["tool_calls"] = rendered["tool_calls"].clone();
        last_chunk["chunk_position"] = "last".into();
        self.write_counted(agent, StreamEvent::MessagesTuple, || json!([last_chunk, metadata]))?;
        self.write_counted(agent, StreamEvent::Events, || {
            callback_event("on_chat_model_stream", MODEL_NODE, id, &metadata, json!({"chunk": last_chunk}))
        })?;
        self.write_counted(agent, StreamEvent::Events, || {
            callback_event("on_chat_model_end", MODEL_NODE, id, &metadata, json!({"output": rendered}))
        })
    }
}

fn message_chunk(id: &str, text: &str, reasoning: &str) -> Value {
    let additional_kwargs = if reasoning.is_empty() { json!({}) } else { json!({"reasoning_content": reasoning}) };
    json!({
        "type": "AIMessageChunk",
        "id": id,
        "content": text,
        "additional_kwargs": additional_kwargs,
        "response_metadata": {},
        "tool_calls": [],
        "invalid_tool_calls": [],
        "tool_call_chunks": [],
    })
}
