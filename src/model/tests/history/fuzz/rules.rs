//! The rules by which each provider refuses a request. They come from the providers' SDKs and documentation, and share
//! no code with the repair of history.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::SimulatedFamily;
use crate::agent::WireFormat;
use crate::model::json::{items, text};

/// The prefix of all simulated reasoning. The name of the family that wrote the reasoning follows it.
pub const THOUGHT: &str = "thought-of-";

type RuleResult = Result<(), String>;

fn require(holds: bool, refusal: &str) -> RuleResult {
    if holds { Ok(()) } else { Err(refusal.into()) }
}

/// Checks a request against the family's rules. `sent` is the request's raw text.
pub fn check(family: SimulatedFamily, request: &Value, sent: &str) -> RuleResult {
    let own = format!("{family:?}-");
    require(sent.split(THOUGHT).skip(1).all(|thought| thought.starts_with(&own)), "another model's reasoning")?;
    for tool in items(&request["tools"]) {
        let tool = tool.get("function").unwrap_or(tool);
        let schema = tool.get("parameters").unwrap_or(&tool["input_schema"]);
        require(schema["type"] == "object" && schema.get("anyOf").is_none(), "a schema must be one object")?;
        let mut properties = schema["properties"].as_object().ok_or("a schema has no properties")?.values();
        require(
            properties.all(|property| property["type"] != "array" || property.get("items").is_some()),
            "an array has no items",
        )?;
        if family.is_gemini() {
            check_google_schema(schema)?;
        }
    }
    let messages = items(&request["messages"]);
    match family.codec().format() {
        WireFormat::Chat => check_chat(messages)?,
        WireFormat::Messages => check_messages(request)?,
        WireFormat::Responses => check_responses(items(&request["input"]))?,
    }
    match family {
        SimulatedFamily::Claude => check_bound_thinking(request),
        SimulatedFamily::EarlierClaude => check_thinking_budget(request),
        SimulatedFamily::ClaudeByOpenRouter => {
            check_cache_marks(request).and(check_bound_thinking(request)).and(check_plain_ids(messages))
        }
        SimulatedFamily::Gemini | SimulatedFamily::GeminiByOpenRouter => check_gemini(family, messages),
        SimulatedFamily::GeminiByArgo => check_argo(messages).and(check_gemini(family, messages)),
        SimulatedFamily::Mistral => check_mistral(request),
        SimulatedFamily::Gemma => check_alternating_roles(messages),
        SimulatedFamily::StrictTemplate => check_nine_character_ids(messages).and(check_alternating_roles(messages)),
        SimulatedFamily::DeepSeek => require(
            replies(messages).all(|reply| reply["reasoning_content"].is_string()),
            "reasoning_content must be passed back",
        ),
        SimulatedFamily::Kimi => check_kimi(messages),
        SimulatedFamily::GptChat => check_only_standard_fields(messages).and(check_plain_ids(messages)),
        SimulatedFamily::GptResponses => Ok(()),
    }
}

fn replies(messages: &[Value]) -> impl Iterator<Item = &Value> {
    messages.iter().filter(|message| message["role"] == "assistant")
}

fn call_ids(messages: &[Value]) -> impl Iterator<Item = &str> {
    messages.iter().flat_map(|message| items(&message["tool_calls"])).map(|call| text(&call["id"]))
}

fn is_plain_id(id: &str) -> bool {
    (1..=40).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
}

fn check_plain_ids(messages: &[Value]) -> RuleResult {
    require(call_ids(messages).all(is_plain_id), "an id is too long or has other characters")
}

fn is_blank(content: &Value) -> bool {
    match content {
        Value::Array(parts) => {
            parts.is_empty() || parts.iter().any(|part| part["type"] == "text" && is_blank(&part["text"]))
        }
        _ => text(content).trim().is_empty(),
    }
}

/// Checks that each tool call has a unique id, and gets exactly one result before the conversation continues.
#[derive(Default)]
struct CallPairing<'a> {
    seen: HashSet<&'a str>,
    open: HashSet<&'a str>,
}

impl<'a> CallPairing<'a> {
    fn record_call(&mut self, id: &'a Value) -> RuleResult {
        require(self.seen.insert(text(id)) && self.open.insert(text(id)), "a call's id is repeated")
    }

    fn record_result(&mut self, id: &Value) -> RuleResult {
        require(self.open.remove(text(id)), "a result answers no call")
    }

    fn require_all_answered(&self) -> RuleResult {
        require(self.open.is_empty(), "a call has no result")
    }
}

fn check_chat(messages: &[Value]) -> RuleResult {
    let mut calls = CallPairing::default();
    for message in messages {
        let made = items(&message["tool_calls"]);
        require(!is_blank(&message["content"]) || !made.is_empty(), "a message is blank")?;
        if message["role"] == "tool" {
            require(items(&message["content"]).iter().all(|part| part["type"] == "text"), "a result takes only text")?;
            calls.record_result(&message["tool_call_id"])?;
        } else {
            calls.require_all_answered()?;
            made.iter().try_for_each(|call| calls.record_call(&call["id"]))?;
        }
    }
    calls.require_all_answered()?;
    require(messages[1]["role"] == "user", "the first message must be the user's")?;
    require(messages.last().unwrap()["role"] != "assistant", "the last message must be a user's or a tool's")
}

fn check_messages(request: &Value) -> RuleResult {
    let messages = items(&request["messages"]);
    let mut calls = CallPairing::default();
    require(messages.len() % 2 == 1, "the last message must be the user's")?;
    for (message, role) in messages.iter().zip(["user", "assistant"].into_iter().cycle()) {
        let blocks = items(&message["content"]);
        require(message["role"] == role, "roles must alternate")?;
        require(!is_blank(&message["content"]), "a message or a text block is blank")?;
        require(blocks.last().unwrap()["type"] != "thinking", "a message cannot end with thinking")?;
        let results = blocks.iter().take_while(|block| block["type"] == "tool_result").count();
        for result in &blocks[..results] {
            calls.record_result(&result["tool_use_id"])?;
            let only_text = items(&result["content"]).iter().all(|block| block["type"] == "text");
            require(only_text || result["is_error"] != true, "an error takes only text")?;
        }
        calls.require_all_answered()?;
        for block in &blocks[results..] {
            require(block["type"] != "tool_result", "results must come first")?;
            if block["type"] == "tool_use" {
                require(is_plain_id(text(&block["id"])), "an id has other characters")?;
                calls.record_call(&block["id"])?;
            }
        }
    }
    check_cache_marks(request)
}

fn check_responses(input: &[Value]) -> RuleResult {
    let mut calls = CallPairing::default();
    let is_output = |item: &Value| item["role"] == "assistant" || item["type"] == "function_call";
    for (index, item) in input.iter().enumerate() {
        match text(&item["type"]) {
            "reasoning" => require(input.get(index + 1).is_some_and(is_output), "reasoning lacks its following item")?,
            "function_call" => {
                require(is_plain_id(text(&item["call_id"])), "an id is too long or has other characters")?;
                calls.record_call(&item["call_id"])?;
            }
            "function_call_output" => calls.record_result(&item["call_id"])?,
            _ => calls.require_all_answered()?,
        }
    }
    calls.require_all_answered()
}

fn check_cache_marks(request: &Value) -> RuleResult {
    let marks = |value: &Value| value.to_string().matches("cache_control").count();
    require(marks(request) <= 4, "there are more than 4 cache marks")?;
    require(marks(items(&request["messages"]).last().unwrap()) == 1, "nothing is cached of the last message")
}

/// Returns the text and the signature of each thinking block, in either wire format.
fn thinking_in(message: &Value) -> Vec<(&str, &str)> {
    let blocks = items(&message["content"]).iter().filter(|block| block["type"] == "thinking");
    let blocks = blocks.map(|block| (text(&block["thinking"]), text(&block["signature"])));
    let details =
        items(&message["reasoning_details"]).iter().map(|detail| (text(&detail["text"]), text(&detail["signature"])));
    blocks.chain(details).collect()
}

/// Returns Claude's signature for thinking in the message at `message_index`.
///
/// The signature starts with a hash of the thinking and of everything before it, except earlier thinking and cache
/// marks. It ends with the text of the previous thinking.
pub fn signature(request: &Value, message_index: usize, thinking: &str) -> String {
    fn signed_part(value: &Value) -> Value {
        let is_signed = |key: &String| !["cache_control", "reasoning", "reasoning_details"].contains(&key.as_str());
        match value {
            Value::Array(list) => list.iter().filter(|part| part["type"] != "thinking").map(signed_part).collect(),
            Value::Object(fields) => {
                let signed = fields.iter().filter(|(key, _)| is_signed(key));
                signed.map(|(key, value)| (key.clone(), signed_part(value))).collect()
            }
            other => other.clone(),
        }
    }
    let before = &items(&request["messages"])[..message_index];
    let signed = signed_part(&json!([request["system"], request["tools"], before, thinking]));
    let previous = before.iter().flat_map(thinking_in).next_back().map_or("", |(previous, _)| previous);
    format!("{} after {previous}", blake3::hash(signed.to_string().as_bytes()))
}

/// Thinking may be left out at the start or the end of a conversation, but not between other thinking.
fn check_bound_thinking(request: &Value) -> RuleResult {
    for (message_index, message) in items(&request["messages"]).iter().enumerate() {
        for (thinking, given) in thinking_in(message) {
            let expected = signature(request, message_index, thinking);
            let is_first = expected.ends_with(" after ");
            let holds = given == expected || (is_first && given.starts_with(&expected));
            require(holds, "the block is bound to a different conversation")?;
        }
    }
    Ok(())
}

/// Returns the messages, in Anthropic's format, after the last user message that does more than answer tool calls.
pub fn current_turn(messages: &[Value]) -> &[Value] {
    let opens_turn = |message: &Value| message["role"] == "user" && message["content"][0]["type"] != "tool_result";
    &messages[messages.iter().rposition(opens_turn).map_or(0, |index| index + 1)..]
}

fn check_thinking_budget(request: &Value) -> RuleResult {
    let turn = current_turn(items(&request["messages"]));
    match (request.get("thinking"), turn.first()) {
        (Some(_), Some(first)) => require(first["content"][0]["type"] == "thinking", "a turn must begin with thinking"),
        (Some(_), None) => Ok(()),
        (None, Some(_)) => {
            require(turn.iter().all(|message| thinking_in(message).is_empty()), "thinking is off in this turn")
        }
        (None, None) => Err("a new turn was asked for without thinking".into()),
    }
}

fn check_google_schema(schema: &Value) -> RuleResult {
    let known = ["type", "description", "nullable", "enum", "items", "properties", "required", "anyOf", "minimum"];
    require(schema.as_object().unwrap().keys().all(|key| known.contains(&key.as_str())), "unknown name in a schema")?;
    require(schema["type"].is_string() != schema["anyOf"].is_array(), "a schema must have one type")?;
    let properties = schema["properties"].as_object().into_iter().flat_map(|properties| properties.values());
    properties.chain(schema.get("items")).chain(items(&schema["anyOf"])).try_for_each(check_google_schema)
}

fn check_gemini(family: SimulatedFamily, messages: &[Value]) -> RuleResult {
    for reply in replies(messages) {
        let details = items(&reply["reasoning_details"]);
        require(details.iter().all(|detail| detail["type"] != "reasoning.text"), "a thought has no signature")?;
        let Some(first) = items(&reply["tool_calls"]).first() else { continue };
        let signature = match family {
            SimulatedFamily::Gemini | SimulatedFamily::GeminiByArgo => {
                text(&first["extra_content"]["google"]["thought_signature"])
            }
            _ => details.iter().find(|detail| detail["id"] == first["id"]).map_or("", |detail| text(&detail["data"])),
        };
        let is_valid = signature.starts_with(THOUGHT) || signature == "skip_thought_signature_validator";
        require(is_valid, "a call is missing a thought signature")?;
    }
    Ok(())
}

fn check_argo(messages: &[Value]) -> RuleResult {
    require(replies(messages).all(|reply| items(&reply["tool_calls"]).len() <= 1), "one call at a time")?;
    require(replies(messages).all(|reply| reply["content"].is_string()), "content is null")
}

fn check_only_standard_fields(messages: &[Value]) -> RuleResult {
    let calls = messages.iter().flat_map(|message| items(&message["tool_calls"]));
    let mut fields = messages.iter().chain(calls).flat_map(|object| object.as_object().unwrap().keys());
    let known = ["role", "content", "tool_calls", "tool_call_id", "id", "type", "function"];
    require(fields.all(|field| known.contains(&field.as_str())), "extra fields are not permitted")
}

fn check_nine_character_ids(messages: &[Value]) -> RuleResult {
    let fits = |id: &str| id.len() == 9 && id.chars().all(|c| c.is_ascii_alphanumeric());
    require(call_ids(messages).all(fits), "an id must be nine letters and digits")
}

/// Checks the roles as chat templates do: tool calls and their results are skipped, and the other messages must
/// alternate between user and assistant.
fn check_alternating_roles(messages: &[Value]) -> RuleResult {
    let counted =
        messages[1..].iter().filter(|message| message["role"] != "tool" && message.get("tool_calls").is_none());
    let alternates =
        counted.zip(["user", "assistant"].into_iter().cycle()).all(|(message, role)| message["role"] == role);
    require(alternates, "roles must alternate")
}

fn check_mistral(request: &Value) -> RuleResult {
    let messages = items(&request["messages"]);
    require(request.get("stream_options").is_none(), "stream_options is not permitted")?;
    let user_follows_tool = messages.windows(2).any(|pair| pair[0]["role"] == "tool" && pair[1]["role"] == "user");
    require(!user_follows_tool, "unexpected role 'user' after role 'tool'")?;
    let mut parts = messages.iter().flat_map(|message| items(&message["content"]));
    let known = ["text", "image_url", "document_url", "thinking"];
    require(parts.all(|part| known.contains(&text(&part["type"]))), "a part of the content has an unknown type")?;
    check_nine_character_ids(messages).and(check_only_standard_fields(messages)).and(check_alternating_roles(messages))
}

fn check_kimi(messages: &[Value]) -> RuleResult {
    let is_numbered = |id: &str| id.strip_prefix("functions.ls:").is_some_and(|number| number.parse::<u32>().is_ok());
    require(call_ids(messages).all(is_numbered), "an id must be functions.NAME:NUMBER")?;
    let mut with_calls = replies(messages).filter(|reply| reply.get("tool_calls").is_some());
    require(with_calls.all(|reply| !text(&reply["reasoning_content"]).is_empty()), "reasoning_content is missing")
}
