//! A reply while it arrives. Every source writes here, so the limits and the invariants of calls are kept once.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::fault::Fault;
use super::{Answer, Delta, json};
use crate::protocol::{Args, MAX_JSON_DEPTH, MessageCall, Part, Reply, ToolCall, Turn, Usage};

pub const MAX_REPLY_BYTES: usize = 8 << 20;
pub const MAX_PARTS: usize = 1024;
const MAX_ID_BYTES: usize = 40;
const MAX_NAME_CHARS: usize = 256;

/// How the server said that the reply ended.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    Complete,
    /// At the limit on tokens.
    Cut,
    /// By the provider's content filter.
    Filtered,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Text,
    Reasoning,
    Call,
}

/// A part's place in its draft.
#[derive(Clone, Copy)]
pub struct PartId(usize);

pub struct DraftPart {
    pub kind: Kind,
    /// For a call, its arguments.
    pub text: String,
    pub id: String,
    pub name: String,
    opaque: Option<Value>,
}

pub struct Draft<'a> {
    parts: Vec<DraftPart>,
    bytes: usize,
    on_delta: &'a mut (dyn FnMut(Delta<'_>) + Send),
    pub end: Option<End>,
    /// The provider's words for why its filter ended the reply.
    pub filtered_for: String,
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
            filtered_for: String::new(),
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
        self.parts.push(DraftPart { kind, text: String::new(), id: String::new(), name: String::new(), opaque: None });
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
        let mut added = 0;
        for (field, value) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                field.extend(value.chars().take(MAX_NAME_CHARS));
                added += field.len();
            }
        }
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

    fn grow(&mut self, bytes: usize) -> Result<(), Fault> {
        self.bytes += bytes;
        if self.bytes > MAX_REPLY_BYTES {
            return Err(Fault::lasting(format!("the reply is over {} MiB; set max_tokens", MAX_REPLY_BYTES >> 20)));
        }
        Ok(())
    }

    /// The reply that follows `turns`.
    pub fn finish(self, turns: &[Arc<Turn>], maker: Option<&str>) -> Result<Answer, Fault> {
        let Self { mut parts, end, filtered_for, mut warnings, .. } = self;
        let end = end.ok_or_else(|| Fault::passing("the stream ended before the reply was complete"))?;
        parts.retain(|part| !part.text.is_empty() || !part.name.is_empty() || part.opaque.is_some());

        let signed = parts.iter().any(|part| part.kind == Kind::Reasoning || part.opaque.is_some());
        let mut reply = Reply { parts: Vec::new(), maker: maker.filter(|_| signed).map(str::to_owned) };
        let count = parts.len();
        for (at, part) in parts.into_iter().enumerate() {
            reply.parts.push(match part.kind {
                Kind::Text => Part::Text(part.text),
                Kind::Reasoning => Part::Reasoning { text: part.text, opaque: part.opaque },
                Kind::Call => Part::Call(call(part, end != End::Complete && at + 1 == count)),
            });
        }
        settle_ids(&mut reply, turns);

        let blank = super::repair::is_blank(&reply);
        let warning = match end {
            End::Filtered if blank => {
                let colon = if filtered_for.is_empty() { "" } else { ": " };
                return Err(Fault::lasting(format!(
                    "the provider's content filter withheld the reply{colon}{filtered_for}"
                )));
            }
            End::Filtered => Some("The provider's content filter stopped the reply."),
            End::Cut | End::Complete => None,
        };
        warnings.extend(warning.map(str::to_owned));
        Ok(Answer { reply, cut: end == End::Cut, warnings })
    }
}

fn call(part: DraftPart, cut: bool) -> ToolCall {
    // Some servers close the JSON of a call that they cut, so arguments that parse prove nothing.
    let args = match cut {
        true => Err("The reply was cut off before the arguments were complete. Send less in one call.".to_owned()),
        false => parse_arguments(&part.text),
    };
    let malformed = args.as_ref().err().cloned();
    ToolCall { id: part.id, name: part.name, args: args.unwrap_or_default(), malformed, opaque: part.opaque }
}

/// A call that code made, held to the limits of a model's. Its id is still to be settled.
pub fn call_of(MessageCall { id, name, args }: MessageCall) -> ToolCall {
    let (name, text) = (name.chars().take(MAX_NAME_CHARS).collect(), Value::Object(args).to_string());
    call(DraftPart { kind: Kind::Call, text, id, name, opaque: None }, false)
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

fn parse_arguments(text: &str) -> Result<Args, String> {
    if text.trim().is_empty() {
        return Ok(Args::new());
    }
    match json::parse(text) {
        Ok(value) if json::too_deep(&value) => {
            Err(format!("The arguments are nested more than {MAX_JSON_DEPTH} levels deep."))
        }
        Ok(Value::Object(args)) => Ok(args),
        Ok(_) => Err("The arguments must be a JSON object.".to_owned()),
        Err(error) => Err(format!("The arguments are not valid JSON: {error}.")),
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
        let valid = (1..=MAX_ID_BYTES).contains(&id.len()) && id.chars().all(super::repair::is_name_char);
        if !valid || taken.contains(id.as_str()) {
            *id = format!("call_{}", uuid::Uuid::new_v4().simple());
        }
        taken.insert(id);
    }
}
