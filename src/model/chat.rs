//! OpenAI's Chat Completions, and the many servers that imitate it.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::{Value, json};

use super::draft::{Draft, End, Kind, PartId};
use super::fault::Fault;
use super::json::{self, text};
use super::wire::{Api, Decoder, Encoded, Flow, OPENAI, Role, Target, Wire, data_url, to_bytes};
use crate::protocol::{Block, Part, Reply, ToolResult, ToolSpec, Turn, text_of};

pub struct Chat;

impl Wire for Chat {
    fn api(&self) -> &'static Api {
        &Api { vendor: &OPENAI, path: "/chat/completions", list: "messages" }
    }

    fn fields(&self, target: &Target, system: &str, tools: &[ToolSpec]) -> Value {
        let tools: Vec<_> = tools.iter().map(|tool| json!({"type": "function", "function": tool})).collect();
        let system = (!system.trim().is_empty()).then(|| json!({"role": "system", "content": system}));
        json!({
            "model": target.config.name,
            "stream": true,
            "stream_options": {"include_usage": true},
            limit_field(target): target.config.max_tokens,
            "tools": tools,
            "messages": system.as_slice(),
        })
    }

    fn encode(&self, turn: &Turn) -> Encoded {
        match turn {
            Turn::User(blocks) => Encoded::new(Role::User, [user(blocks)]),
            Turn::Assistant(reply) => Encoded::new(Role::Assistant, [assistant(reply)]),
            Turn::Tool(result) => tool(result),
        }
    }

    fn decoder(&self) -> Box<dyn Decoder> {
        Box::<Reader>::default()
    }
}

/// OpenAI's reasoning models refuse the old name, and many other servers know only that one.
fn limit_field(target: &Target) -> &'static str {
    let openai = target.host.ends_with("api.openai.com") || target.host.ends_with(".openai.azure.com");
    let reasons = ["gpt-5", "o1", "o3", "o4"].iter().any(|family| target.config.name.starts_with(family));
    if openai || reasons { "max_completion_tokens" } else { "max_tokens" }
}

fn is_text(block: &Block) -> bool {
    matches!(block, Block::Text(_))
}

fn user(blocks: &[Block]) -> Value {
    if blocks.iter().all(is_text) {
        return json!({"role": "user", "content": text_of(blocks)});
    }
    let parts = blocks.iter().map(|block| match block {
        Block::Text(text) => json!({"type": "text", "text": text}),
        Block::Image { media_type, data } => {
            json!({"type": "image_url", "image_url": {"url": data_url(media_type, data)}})
        }
        Block::Pdf { data } => {
            json!({"type": "file", "file": {"filename": "file.pdf", "file_data": data_url("application/pdf", data)}})
        }
    });
    json!({"role": "user", "content": parts.collect::<Value>()})
}

fn assistant(reply: &Reply) -> Value {
    let mut message = json!({"role": "assistant", "content": Some(reply.text()).filter(|text| !text.is_empty())});
    let mut calls = Vec::new();
    for part in &reply.parts {
        match part {
            Part::Text(_) => {}
            Part::Reasoning { text, opaque } => {
                let opaque = opaque.as_ref().unwrap_or(&Value::Null);
                if !text.is_empty() {
                    message[opaque["field"].as_str().unwrap_or("reasoning_content")] = json!(text);
                }
                if let Some(extra) = opaque.get("extra_content") {
                    message["extra_content"] = extra.clone();
                }
            }
            Part::Call(call) => {
                let function = json!({"name": call.name, "arguments": json!(call.args).to_string()});
                let mut item = json!({"id": call.id, "type": "function", "function": function});
                if let Some(extra) = &call.opaque {
                    item["extra_content"] = extra.clone();
                }
                calls.push(item);
            }
        }
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    message
}

/// A tool message takes only text, so images and PDFs follow the batch's results in a user message.
fn tool(result: &ToolResult) -> Encoded {
    let mut attached: Vec<_> = result.content.iter().filter(|block| !is_text(block)).cloned().collect();
    let said = Some(text_of(&result.content)).filter(|text| !text.is_empty());
    let content = said.unwrap_or_else(|| "(The result is attached below.)".into());
    let message = json!({"role": "tool", "tool_call_id": result.call_id, "content": content});
    let mut encoded = Encoded::new(Role::Tool, [message]);
    if !attached.is_empty() {
        attached.insert(0, Block::Text(format!("Attached to the result of call {}:", result.call_id)));
        encoded.trailer = to_bytes(&user(&attached));
    }
    encoded
}

// The leaves are `Value`s because servers disagree on their types; the rest is typed because that parses faster.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Value,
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
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Content {
    content: Value,
    refusal: Value,
    reasoning_content: Value,
    reasoning: Value,
    extra_content: Value,
    tool_calls: Value,
}

#[derive(Default)]
struct Reader {
    /// The reasoning and the text, which come before the calls however they arrive.
    prose: Option<(PartId, PartId)>,
    /// With the `index` that each came under.
    calls: Vec<(Option<u64>, PartId)>,
}

impl Decoder for Reader {
    fn read(&mut self, data: &str, draft: &mut Draft<'_>) -> Result<Flow, Fault> {
        let chunk: Chunk = json::parse(data).map_err(|error| Fault::unreadable(&error, data))?;
        if !chunk.error.is_null() {
            return Err(Fault::from_event(&chunk.error));
        }
        if let Some(input) = json::count(&chunk.usage["prompt_tokens"]) {
            draft.usage.input_tokens = input;
            draft.usage.output_tokens = json::count(&chunk.usage["completion_tokens"]).unwrap_or(0);
            draft.usage.cached_tokens =
                json::count(&chunk.usage["prompt_tokens_details"]["cached_tokens"]).unwrap_or(0);
        }
        for choice in chunk.choices.into_iter().flatten().filter(|choice| choice.index.as_u64().unwrap_or(0) == 0) {
            if let Some(content) = choice.delta.or(choice.message) {
                self.content(content, draft)?;
            }
            match text(&choice.finish_reason) {
                "" => {}
                "length" | "model_length" => draft.end = Some(End::Cut),
                "content_filter" => draft.end = Some(End::Filtered),
                reason @ ("error" | "abort" | "network_error" | "insufficient_system_resource") => {
                    return Err(Fault::passing(format!("the server gave up on the reply (finish_reason: {reason})")));
                }
                _ => draft.end = draft.end.or(Some(End::Complete)),
            }
        }
        Ok(Flow::More)
    }
}

impl Reader {
    fn content(&mut self, content: Content, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let (reasoning, said) = match self.prose {
            Some(prose) => prose,
            None => *self.prose.insert((draft.open(Kind::Reasoning)?, draft.open(Kind::Text)?)),
        };
        // Some servers fill both fields with the same text. Each wants it back under the name that it used.
        match (text(&content.reasoning_content), text(&content.reasoning)) {
            ("", "") => {}
            ("", thought) => {
                if draft.part(reasoning).text.is_empty() {
                    draft.attach(reasoning, json!({"field": "reasoning"}))?;
                }
                draft.append(reasoning, thought)?;
            }
            (thought, _) => draft.append(reasoning, thought)?,
        }
        if !content.extra_content.is_null() {
            draft.attach(reasoning, json!({"extra_content": content.extra_content}))?;
        }
        draft.append(said, text(&content.content))?;
        for part in json::items(&content.content) {
            draft.append(said, text(&part["text"]))?;
        }
        draft.append(said, text(&content.refusal))?;
        json::items(&content.tool_calls).iter().try_for_each(|piece| self.call(piece, draft))
    }

    /// Servers leave out, repeat and reuse both `index` and `id`, so neither alone says where a piece belongs.
    fn call(&mut self, piece: &Value, draft: &mut Draft<'_>) -> Result<(), Fault> {
        let (index, id, name) = (piece["index"].as_u64(), text(&piece["id"]), text(&piece["function"]["name"]));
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

fn is_whole_object(text: &str) -> bool {
    text.trim_end().ends_with('}') && json::parse::<IgnoredAny>(text).is_ok()
}
