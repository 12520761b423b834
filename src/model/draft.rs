//! A reply while it arrives. Every source writes here, so the limits and the invariants of calls are kept once.

mod calls;
mod end;
pub mod think_tags;

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

pub use self::end::End;
use self::think_tags::{Piece, ThinkTags};
use super::body::Digest;
use super::fault::Fault;
use super::{Answer, Delta, json};
use crate::core::protocol::{MessageCall, Part, Reply, ToolCall, Turn, Usage};

pub const MAX_REPLY_BYTES: usize = 8 << 20;
pub const MAX_PARTS: usize = 1024;
const MAX_NAME_CHARS: usize = 256;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Reasoning,
    Call,
}

/// A part's place in its draft.
#[derive(Clone, Copy, PartialEq)]
pub struct PartId(usize);

pub struct DraftPart {
    pub kind: Kind,
    /// For a call, its arguments.
    pub text: String,
    pub id: String,
    pub name: String,
    /// Whether any content has come for it, which `text` does not show if that was thinking in tags.
    pub has_content: bool,
    opaque: Option<Value>,
}

impl DraftPart {
    fn new(kind: Kind) -> Self {
        Self { kind, text: String::new(), id: String::new(), name: String::new(), has_content: false, opaque: None }
    }
}

pub struct Draft<'a> {
    parts: Vec<DraftPart>,
    bytes: usize,
    on_delta: &'a mut (dyn FnMut(Delta<'_>) + Send),
    pub end: Option<End>,
    /// The provider's words for why the reply ended.
    pub end_reason: String,
    /// The digest of the request that the reply answers, where a server was asked.
    pub prefix: Option<Digest>,
    /// The first part that got text from a server, and the thinking that this text may begin with.
    first_text: Option<(PartId, ThinkTags)>,
    /// Whether the server is at a part that it may send only once it is whole, so that silence is no stall.
    pub held_back: bool,
    pub usage: Usage,
    pub warnings: Vec<String>,
}

impl<'a> Draft<'a> {
    pub fn new(on_delta: &'a mut (dyn FnMut(Delta<'_>) + Send)) -> Self {
        Self {
            parts: Vec::new(),
            bytes: 0,
            on_delta,
            end: None,
            end_reason: String::new(),
            prefix: None,
            first_text: None,
            held_back: false,
            usage: Usage::default(),
            warnings: Vec::new(),
        }
    }

    /// How much content has arrived.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn part(&self, part: PartId) -> &DraftPart {
        &self.parts[part.0]
    }

    /// Starts a part. One that stays empty is left out of the reply.
    pub fn open(&mut self, kind: Kind) -> Result<PartId, Fault> {
        if self.parts.len() >= MAX_PARTS {
            return Err(Fault::lasting(format!("the reply has more than {MAX_PARTS} parts")));
        }
        self.parts.push(DraftPart::new(kind));
        Ok(PartId(self.parts.len() - 1))
    }

    pub fn append(&mut self, part: PartId, text: &str) -> Result<(), Fault> {
        self.grow(text.len())?;
        let part = &mut self.parts[part.0];
        part.text.push_str(text);
        match part.kind {
            _ if text.is_empty() => {}
            Kind::Text => (self.on_delta)(Delta::Text(text)),
            Kind::Reasoning => (self.on_delta)(Delta::Reasoning(text)),
            Kind::Call => {}
        }
        Ok(())
    }

    /// Appends what a server sent. Thinking in tags at the start of the reply's text becomes reasoning.
    pub fn append_content(&mut self, part: PartId, content: &str) -> Result<(), Fault> {
        if content.is_empty() {
            return Ok(());
        }
        self.parts[part.0].has_content = true;
        if self.parts[part.0].kind == Kind::Text {
            self.first_text.get_or_insert_with(|| (part, ThinkTags::default()));
        }
        let Some((_, tags)) = self.first_text.as_mut().filter(|(first, _)| *first == part) else {
            return self.append(part, content);
        };
        let text = &mut self.parts[part.0].text;
        tags.read(content, &mut |piece| pass_on(piece, text, self.on_delta));
        self.grow(content.len())
    }

    /// Puts a call's final arguments in place of those that were streamed.
    pub fn set_arguments(&mut self, call: PartId, arguments: &str) -> Result<(), Fault> {
        self.bytes -= std::mem::take(&mut self.parts[call.0].text).len();
        self.append(call, arguments)
    }

    /// Puts the final text in place of what was streamed. Listeners get the rest, if it goes on from what they have.
    pub fn set_text(&mut self, part: PartId, text: &str) -> Result<(), Fault> {
        if let Some(rest) = text.strip_prefix(self.parts[part.0].text.as_str()) {
            return self.append(part, rest);
        }
        self.bytes -= std::mem::take(&mut self.parts[part.0].text).len();
        self.grow(text.len())?;
        self.parts[part.0].text = text.into();
        Ok(())
    }

    /// Gives a call whichever of the two it still lacks.
    pub fn identify(&mut self, call: PartId, id: &str, name: &str) -> Result<(), Fault> {
        let call = &mut self.parts[call.0];
        let before = call.id.len() + call.name.len();
        if call.id.is_empty() {
            // It stays whole, because some gateways keep a signature in it.
            call.id = id.into();
        }
        if call.name.is_empty() {
            call.name.extend(name.chars().take(MAX_NAME_CHARS));
        }
        let added = call.id.len() + call.name.len() - before;
        self.grow(added)
    }

    /// Keeps what the provider wants back with a part, unless it is too deep to store.
    pub fn attach(&mut self, part: PartId, opaque: Value) -> Result<(), Fault> {
        if !opaque.is_null() && !json::too_deep(&opaque) {
            self.grow(opaque.to_string().len())?;
            self.parts[part.0].opaque = Some(opaque);
        }
        Ok(())
    }

    /// Like [`Self::attach`], for one field among several that the provider wants back.
    pub fn attach_field(&mut self, part: PartId, field: &str, value: &Value) -> Result<(), Fault> {
        if !value.is_null() && !json::too_deep(value) {
            self.grow(value.to_string().len())?;
            self.opaque_mut(part)[field] = value.clone();
        }
        Ok(())
    }

    /// What is kept with a part, for a caller that builds it from pieces and counts their bytes with [`Self::grow`].
    pub fn opaque_mut(&mut self, part: PartId) -> &mut Value {
        self.parts[part.0].opaque.get_or_insert_default()
    }

    /// Counts more content towards the limit on a reply's size.
    pub fn grow(&mut self, bytes: usize) -> Result<(), Fault> {
        self.bytes += bytes;
        if self.bytes > MAX_REPLY_BYTES {
            return Err(Fault::lasting(format!("the reply is over {} MiB; set max_tokens", MAX_REPLY_BYTES >> 20)));
        }
        Ok(())
    }

    /// The reply that follows `turns`.
    pub fn finish(mut self, turns: &[Arc<Turn>], maker: Option<&str>) -> Result<Answer, Fault> {
        let end = self.end.ok_or_else(|| Fault::passing("the stream ended before the reply was complete"))?;
        self.close_think_tags();
        let Self { mut parts, end_reason, prefix, warnings, .. } = self;
        let prefix = prefix.filter(|_| signatures_hold(&parts));
        parts.retain(|part| !part.text.is_empty() || !part.name.is_empty() || part.opaque.is_some());
        check_usable(&parts, end, &end_reason)?;

        let mut reply = Reply::default();
        let count = parts.len();
        for (at, part) in parts.into_iter().enumerate() {
            reply.parts.push(match part.kind {
                Kind::Text => Part::Text(part.text),
                Kind::Reasoning => Part::Reasoning { text: part.text, opaque: part.opaque },
                Kind::Call => Part::Call(call(part, end == End::Cut && at + 1 == count)),
            });
        }
        let given_ids: Vec<_> = reply.calls().map(|call| call.id.clone()).collect();
        settle_ids(&mut reply, turns);
        keep_original_ids(&mut reply, given_ids);
        if reply.parts.iter().any(belongs_to_its_maker) {
            reply.maker = maker.map(str::to_owned);
            reply.prefix = prefix.map(|digest| digest.to_string());
        }
        Ok(Answer { reply, cut: end == End::Cut, warnings })
    }

    /// Passes on what was held back as a possible tag, and puts the thinking before the text that it came in.
    fn close_think_tags(&mut self) {
        let Some((part, tags)) = self.first_text.take() else { return };
        let text = &mut self.parts[part.0].text;
        let thinking = tags.close(&mut |piece| pass_on(piece, text, self.on_delta));
        if let Some((text, opaque)) = thinking.or_else(|| think_tags::take_unopened(text)) {
            self.parts.insert(part.0, DraftPart { text, opaque: Some(opaque), ..DraftPart::new(Kind::Reasoning) });
        }
    }
}

fn pass_on(piece: Piece<'_>, text: &mut String, on_delta: &mut (dyn FnMut(Delta<'_>) + Send)) {
    match piece {
        Piece::Text("") | Piece::Thought("") => {}
        Piece::Text(piece) => {
            text.push_str(piece);
            on_delta(Delta::Text(piece));
        }
        Piece::Thought(piece) => on_delta(Delta::Reasoning(piece)),
    }
}

/// Fails for a reply that ended in good order, but is of no use.
fn check_usable(parts: &[DraftPart], end: End, reason: &str) -> Result<(), Fault> {
    let mut calls = parts.iter().filter(|part| part.kind == Kind::Call);
    match end {
        End::Filtered => {
            let colon = if reason.is_empty() { "" } else { ": " };
            Err(Fault::filtered(format!("the provider's content filter stopped the reply{colon}{reason}")))
        }
        End::Malformed => Err(Fault::malformed(format!("the provider ended the reply as unusable ({reason})"))),
        End::Calls if calls.next().is_none() => {
            Err(Fault::malformed(format!("the reply ended for a tool call ({reason}), but holds none")))
        }
        End::Unstated if calls.any(|call| calls::is_cut(&call.text)) => {
            Err(Fault::malformed("the reply ended within the arguments of a tool call"))
        }
        _ => Ok(()),
    }
}

/// A signature also covers what comes before it within the reply, so all of that must go back as it came.
fn signatures_hold(parts: &[DraftPart]) -> bool {
    let last_reasoning = parts.iter().rposition(|part| part.kind == Kind::Reasoning).unwrap_or(0);
    parts[..last_reasoning].iter().all(|part| match part.kind {
        Kind::Text => part.text.is_empty() || !part.text.trim_start().is_empty(),
        Kind::Reasoning => true,
        Kind::Call => part.name.chars().all(super::repair::is_name_char) && calls::parse_arguments(&part.text).is_ok(),
    })
}

/// Keeps each id that the model gave and that was replaced.
fn keep_original_ids(reply: &mut Reply, given_ids: Vec<String>) {
    let calls = reply.parts.iter_mut().filter_map(|part| match part {
        Part::Call(call) => Some(call),
        _ => None,
    });
    for (call, given) in calls.zip(given_ids) {
        call.original_id = Some(given).filter(|given| *given != call.id && !given.trim().is_empty());
    }
}

fn belongs_to_its_maker(part: &Part) -> bool {
    match part {
        Part::Text(_) => false,
        Part::Reasoning { .. } => true,
        Part::Call(call) => call.opaque.is_some() || call.original_id.is_some(),
    }
}

fn call(part: DraftPart, cut: bool) -> ToolCall {
    // Some servers close the JSON of a call that they cut, so arguments that parse prove nothing.
    let args = match cut {
        true => Err("The reply was cut off before the arguments were complete. Send less in one call.".to_owned()),
        false => calls::parse_arguments(&part.text),
    };
    ToolCall {
        id: part.id,
        original_id: None,
        name: calls::plain_name(&part.name).to_owned(),
        malformed: args.as_ref().err().cloned(),
        args: args.unwrap_or_default(),
        opaque: part.opaque,
    }
}

/// A call that code made, held to the limits of a model's. Its id is still to be settled.
pub fn call_of(MessageCall { id, name, args }: MessageCall) -> ToolCall {
    let name = name.chars().take(MAX_NAME_CHARS).collect();
    let text = Value::Object(args).to_string();
    call(DraftPart { text, id, name, ..DraftPart::new(Kind::Call) }, false)
}

/// Holds a reply that code has changed to the limits of a draft.
pub fn check_size(reply: &Reply) -> Result<(), String> {
    let bytes = reply.parts.iter().map(|part| match part {
        Part::Text(text) | Part::Reasoning { text, .. } => text.len(),
        Part::Call(call) => serde_json::to_vec(&call.args).map_or(0, |json| json.len()),
    });
    if reply.parts.len() > MAX_PARTS {
        Err(format!("the reply has more than {MAX_PARTS} parts"))
    } else if bytes.sum::<usize>() > MAX_REPLY_BYTES {
        Err(format!("the reply is over {} MiB", MAX_REPLY_BYTES >> 20))
    } else {
        Ok(())
    }
}

/// Replaces each id that some provider would refuse, or that the conversation already has.
pub fn settle_ids(reply: &mut Reply, turns: &[Arc<Turn>]) {
    let earlier = turns.iter().filter_map(|turn| match turn.as_ref() {
        Turn::Assistant(reply) => Some(reply.calls()),
        _ => None,
    });
    let mut taken: HashSet<&str> = earlier.flatten().map(|call| call.id.as_str()).collect();
    for part in &mut reply.parts {
        let Part::Call(ToolCall { id, .. }) = part else { continue };
        if !ToolCall::is_valid_id(id) || taken.contains(id.as_str()) {
            *id = format!("call_{}", uuid::Uuid::new_v4().simple());
        }
        taken.insert(id);
    }
}
