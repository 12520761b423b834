//! Reads a reply in the format of Chat Completions.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::details;
use crate::model::draft::{Draft, End, Kind, PartId};
use crate::model::fault::Fault;
use crate::model::json::{self, items, text};
use crate::model::wire::{Decoder, Flow, openai_usage};

/// The finish reasons by which a server says that it failed, and not the model.
const SERVER_FAILURES: [&str; 4] = ["error", "abort", "network_error", "insufficient_system_resource"];

// The leaves are `Value`s because servers disagree on their types; the rest is typed because that parses faster.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    object: Value,
    choices: Option<Vec<Choice>>,
    usage: Value,
    /// Groq puts the usage of a stream in here.
    x_groq: Value,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice {
    index: Value,
    delta: Option<Content>,
    /// In place of `delta`, where the server does not stream.
    message: Option<Content>,
    finish_reason: Value,
    /// From OpenRouter: the reason that the provider behind it gave.
    native_finish_reason: Value,
    /// Moonshot puts the usage of a stream here.
    usage: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Content {
    content: Value,
    refusal: Value,
    reasoning_content: Value,
    reasoning: Value,
    reasoning_details: Value,
    extra_content: Value,
    tool_calls: Value,
}

/// The reasoning and the text, which come before the calls however they arrive.
#[derive(Clone, Copy)]
struct Prose {
    reasoning: PartId,
    text: PartId,
}

#[derive(Default)]
pub struct Reader {
    prose: Option<Prose>,
    /// With the `index` that each came under.
    calls: Vec<(Option<u64>, PartId)>,
}

impl Decoder for Reader {
    fn read(&mut self, data: &str, draft: &mut Draft<'_>) -> Result<Flow, Fault> {
        let chunk: Chunk = json::parse(data).map_err(|error| Fault::unreadable(&error, data))?;
        if !chunk.error.is_null() {
            return Err(Fault::from_event(&chunk.error));
        }
        let choices = chunk.choices.unwrap_or_default();
        let usages = [&chunk.usage, &chunk.x_groq["usage"]].into_iter().chain(choices.iter().map(|it| &it.usage));
        draft.usage = usages.filter_map(openai_usage).next().unwrap_or(draft.usage);

        for choice in choices.into_iter().filter(|choice| choice.index.as_u64().unwrap_or(0) == 0) {
            if chunk.object == "chat.completion" && choice.delta.is_none() && choice.message.is_some() {
                // The server did not stream, so this is all of the reply.
                draft.end.get_or_insert(End::Unstated);
            }
            if let Some(content) = choice.delta.or(choice.message) {
                self.content(&content, draft)?;
            }
            finish(text(&choice.finish_reason), text(&choice.native_finish_reason), draft)?;
        }
        Ok(Flow::More)
    }

    fn done(&mut self, draft: &mut Draft<'_>) -> Flow {
        if self.prose.is_some() {
            draft.end.get_or_insert(End::Unstated);
        }
        Flow::Done
    }
}

/// Servers have many words of their own for a normal end, so an unknown reason counts as none.
fn finish(reason: &str, native_reason: &str, draft: &mut Draft<'_>) -> Result<(), Fault> {
    if reason.is_empty() {
        return Ok(());
    }
    let native_failure = End::named(native_reason).filter(|end| !end.is_whole());
    if native_failure.is_none() && SERVER_FAILURES.contains(&reason) {
        return Err(Fault::passing(format!("the server gave up on the reply (finish_reason: {reason})")));
    }
    let end = native_failure.or(End::named(reason)).unwrap_or(End::Unstated);
    // Some servers follow the true reason with a routine `stop`.
    if draft.end.is_none_or(|earlier| earlier == End::Unstated) || !end.is_whole() {
        draft.end = Some(end);
        draft.end_reason = if native_failure.is_some() { native_reason } else { reason }.into();
    }
    Ok(())
}

impl Reader {
    fn content(&mut self, content: &Content, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let prose = match self.prose {
            Some(prose) => prose,
            None => {
                *self.prose.insert(Prose { reasoning: draft.open(Kind::Reasoning)?, text: draft.open(Kind::Text)? })
            }
        };
        read_reasoning(content, prose.reasoning, draft)?;
        draft.append_content(prose.text, text(&content.content))?;
        for part in items(&content.content) {
            if part["type"] == "thinking" {
                read_thinking_part(part, prose.reasoning, draft)?;
            } else {
                draft.append_content(prose.text, part.as_str().unwrap_or(text(&part["text"])))?;
            }
        }
        draft.append_content(prose.text, text(&content.refusal))?;
        items(&content.tool_calls).iter().try_for_each(|piece| self.call(piece, draft))
    }

    /// Servers leave out, repeat and reuse both `index` and `id`, so neither alone says where a piece belongs.
    fn call(&mut self, piece: &Value, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let index = piece["index"].as_u64();
        let id = text(&piece["id"]);
        let name = text(&piece["function"]["name"]);
        let arguments = json::arguments(&piece["function"]["arguments"]);

        let mut peers = self.calls.iter().rev().filter(|(at, _)| index.is_none() || *at == index).map(|call| call.1);
        let known = peers.clone().find(|call| !id.is_empty() && draft.part(*call).id == id).or_else(|| peers.next());
        let continued = known.filter(|call| {
            let call = draft.part(*call);
            let other_id = !id.is_empty() && !call.id.is_empty() && id != call.id;
            let starts_over = || arguments.starts_with('{') && is_whole_object(&call.text);
            name.is_empty() || call.name.is_empty() || !(other_id || name != call.name || starts_over())
        });
        let call = match continued {
            Some(call) => call,
            None => {
                let call = draft.open(Kind::Call)?;
                self.calls.push((index, call));
                call
            }
        };
        draft.identify(call, id, name)?;
        draft.attach(call, piece["extra_content"].clone())?;
        draft.append(call, &arguments)
    }
}

fn read_reasoning(content: &Content, reasoning: PartId, draft: &mut Draft<'_>) -> Result<(), Fault> {
    // Some servers fill both fields with the same text. DeepSeek wants its field back even when it was empty.
    let (field, thought) = match (content.reasoning_content.as_str(), text(&content.reasoning)) {
        (Some(""), "") => (Some("reasoning_content"), ""),
        (None, "") => (None, ""),
        (None | Some(""), thought) => (Some("reasoning"), thought),
        (Some(thought), _) => (Some("reasoning_content"), thought),
    };
    if let Some(field) = field {
        append_thought(field, thought, reasoning, draft)?;
    }
    for piece in items(&content.reasoning_details) {
        if thought.is_empty() {
            draft.append(reasoning, details::readable_text(piece))?;
        }
        if piece.is_object() && !json::too_deep(piece) {
            let added_bytes = details::add(&mut draft.opaque_mut(reasoning)["reasoning_details"], piece);
            draft.grow(added_bytes)?;
        }
    }
    draft.attach_field(reasoning, "extra_content", &content.extra_content)
}

/// Reads an item of `content` in which Mistral streams its thinking.
fn read_thinking_part(part: &Value, reasoning: PartId, draft: &mut Draft<'_>) -> Result<(), Fault> {
    append_thought("content", text(&part["thinking"]), reasoning, draft)?;
    for piece in items(&part["thinking"]) {
        append_thought("content", text(&piece["text"]), reasoning, draft)?;
    }
    draft.attach_field(reasoning, "signature", &part["signature"])
}

/// Notes the field in which the reasoning began, since each server wants it back in the field that it used.
fn append_thought(field: &str, thought: &str, reasoning: PartId, draft: &mut Draft<'_>) -> Result<(), Fault> {
    if draft.part(reasoning).text.is_empty() {
        draft.opaque_mut(reasoning)["field"] = json!(field);
    }
    draft.append(reasoning, thought)
}

fn is_whole_object(text: &str) -> bool {
    text.trim_end().ends_with('}') && json::parse::<IgnoredAny>(text).is_ok()
}
