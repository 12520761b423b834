//! Live text, of which a client is sent each byte once, on however many connections.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Frames, Mode, callback};
use crate::api::langgraph::mark::Tag;
use crate::api::langgraph::shapes::MODEL;
use crate::core::protocol::{Content, Error, Message, MessageCall};
use crate::runtime::Speaker;

/// A `messages/partial` repeats all the text so far, so the next waits until that has grown by this fraction.
const PARTIAL_GROWTH: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Reasoning,
    Output,
}

/// A live text, as far as it has come.
pub struct Draft {
    pub speaker: Arc<Speaker>,
    pub kind: Kind,
    pub id: String,
    text: String,
    /// Its length in the last `messages/partial`.
    shown: usize,
}

fn tag(kind: Kind, id: &str) -> Tag {
    Tag::of(kind as u8, id)
}

impl Frames {
    pub(super) fn grow(&mut self, who: &Arc<Speaker>, kind: Kind, id: &str, piece: &str) {
        match self.drafts.iter_mut().find(|draft| draft.kind == kind && draft.id == id) {
            Some(draft) => draft.text.push_str(piece),
            None => self.drafts.push(Draft { speaker: who.clone(), kind, id: id.into(), text: piece.into(), shown: 0 }),
        }
    }

    /// Sends what the client lacks of each text, once it is clear that no entry that the client has had ends it.
    pub(super) fn flush(&mut self) -> Result<(), Error> {
        if self.mark.entry < self.had.0 {
            return Ok(());
        }
        let mut drafts = std::mem::take(&mut self.drafts);
        for Draft { speaker: who, kind, id, text, shown } in &mut drafts {
            let sent = self.mark.sent.entry(tag(*kind, id)).or_default();
            let Some(piece) = text.get(*sent..).filter(|piece| !piece.is_empty()) else { continue };
            *sent = text.len();
            if *kind == Kind::Output {
                let name = self.calls.iter().find(|(call, _)| call == id).map(|(_, name)| name.clone());
                let name = name.unwrap_or_else(|| "execute".into());
                let data = || json!({"event": "on_tool_event", "toolCallId": id, "name": name, "data": piece});
                self.send(who, (Mode::Tools, "tools"), data)?;
                continue;
            }
            let about = self.about(who, MODEL);
            let chunk = if *kind == Kind::Text { chunk(id, piece, "") } else { chunk(id, "", piece) };
            self.send(who, (Mode::Tuple, "messages"), || json!([chunk, about]))?;
            let event = || callback("on_chat_model_stream", (MODEL, id), &about, json!({"chunk": chunk}));
            self.send(who, (Mode::Events, "events"), event)?;
            if *kind == Kind::Text && text.len() >= *shown + *shown / PARTIAL_GROWTH {
                if std::mem::replace(shown, text.len()) == 0 {
                    self.send(who, (Mode::Messages, "messages/metadata"), || json!({&*id: {"metadata": about}}))?;
                }
                let partial = || json!([{"type": "ai", "id": id, "content": text, "tool_calls": []}]);
                self.send(who, (Mode::Messages, "messages/partial"), partial)?;
            }
        }
        self.drafts = drafts;
        Ok(())
    }

    /// Forgets the texts that have ended.
    pub(super) fn drop_drafts(&mut self, ended: impl Fn(&Draft) -> bool) {
        for draft in self.drafts.extract_if(.., |draft| ended(draft)) {
            self.mark.sent.remove(&tag(draft.kind, &draft.id));
        }
    }

    /// A message that was not streamed to its end gets the rest, since the whole would be added to what was sent.
    pub(super) fn reply(&mut self, who: &Arc<Speaker>, message: &Message, whole: &Value) -> Result<(), Error> {
        let id = &message.id;
        let about = self.about(who, MODEL);
        let text = if let Content::Text(text) = &message.content { text.as_str() } else { "" };
        let [text, reasoning] =
            [(Kind::Text, text), (Kind::Reasoning, message.reasoning.as_deref().unwrap_or_default())].map(
                |(kind, text)| {
                    let sent = self.mark.sent.remove(&tag(kind, id)).unwrap_or_default();
                    // Middleware may have rewritten it.
                    let is_rewritten = |it: &Draft| it.kind == kind && it.id == *id && !text.starts_with(&it.text);
                    text.get(sent..).filter(|_| !self.drafts.iter().any(is_rewritten)).unwrap_or_default()
                },
            );
        self.drop_drafts(|draft| draft.speaker == *who && draft.kind != Kind::Output);
        let mut rest = chunk(id, text, reasoning);
        let call = |(index, call): (usize, &MessageCall)| {
            let args = json!(call.args).to_string();
            json!({"type": "tool_call_chunk", "index": index, "id": call.id, "name": call.name, "args": args})
        };
        rest["tool_call_chunks"] = message.tool_calls.iter().enumerate().map(call).collect();
        (rest["tool_calls"], rest["chunk_position"]) = (whole["tool_calls"].clone(), "last".into());
        self.put(who, (Mode::Tuple, "messages"), || json!([rest, about]))?;
        self.put(who, (Mode::Events, "events"), || {
            callback("on_chat_model_stream", (MODEL, id), &about, json!({"chunk": rest}))
        })?;
        self.put(who, (Mode::Events, "events"), || {
            callback("on_chat_model_end", (MODEL, id), &about, json!({"output": whole}))
        })
    }
}

fn chunk(id: &str, text: &str, reasoning: &str) -> Value {
    let more = if reasoning.is_empty() { json!({}) } else { json!({"reasoning_content": reasoning}) };
    json!({
        "type": "AIMessageChunk",
        "id": id,
        "content": text,
        "additional_kwargs": more,
        "response_metadata": {},
        "tool_calls": [],
        "invalid_tool_calls": [],
        "tool_call_chunks": [],
    })
}
