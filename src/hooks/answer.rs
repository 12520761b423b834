//! Reads a hook's answer. Whatever an answer says that cannot be applied makes it unreadable, and is never ignored.

use serde::Deserialize;
use serde_json::Value;
use strum::EnumString;

use super::failure::HookFailure;
use super::messages::{AnsweredCall, AnsweredMessage};
use crate::agent::HookPoint;
use crate::text::decode_text;

/// What a hook decides.
#[derive(Clone, Copy, Debug, PartialEq, EnumString, Deserialize)]
#[strum(ascii_case_insensitive)]
#[serde(try_from = "String")]
pub(super) enum HookDecision {
    Allow,
    Ask,
    Deny,
}

impl TryFrom<String> for HookDecision {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.trim().parse().map_err(|_| "expected allow, ask or deny")
    }
}

/// A hook's answer. A field that is `None` changes nothing.
#[derive(Default, Deserialize)]
pub(super) struct HookAnswer {
    pub decision: Option<HookDecision>,
    pub reason: Option<String>,
    pub content: Option<String>,
    pub is_error: Option<bool>,
    pub system: Option<String>,
    pub messages: Option<Vec<AnsweredMessage>>,
    pub tools: Option<Vec<String>>,
    pub tool_calls: Option<Vec<AnsweredCall>>,
}

impl HookAnswer {
    /// Reads the answer to `event`. A hook may answer with the event itself, so a key whose value is the same as in the
    /// event is left out.
    pub fn read(point: HookPoint, event: &Value, answer: Value) -> Result<Self, HookFailure> {
        let mut fields = match answer {
            Value::Null => return Ok(Self::default()),
            Value::Object(fields) => fields,
            _ => return Err(HookFailure::unreadable("expected a JSON object")),
        };
        fields.retain(|key, value| event.get(key) != Some(value));
        let known = answer_keys(point);
        if let Some(key) = fields.keys().find(|key| !known.contains(&key.as_str())) {
            return Err(HookFailure::unreadable(format!("`{key}` cannot be set here; use {}", known.join(", "))));
        }
        let answer: Self = serde_path_to_error::deserialize(Value::Object(fields)).map_err(HookFailure::unreadable)?;
        if answer.decision == Some(HookDecision::Ask) && point != HookPoint::BeforeTool {
            return Err(HookFailure::unreadable("only a before_tool hook can ask"));
        }
        Ok(answer)
    }
}

fn answer_keys(point: HookPoint) -> &'static [&'static str] {
    match point {
        HookPoint::BeforeModel => &["decision", "reason", "system", "messages", "tools"],
        HookPoint::AfterModel => &["decision", "reason", "content", "tool_calls"],
        HookPoint::AfterTool => &["decision", "reason", "content", "is_error"],
        HookPoint::BeforeTool | HookPoint::BeforeStop => &["decision", "reason"],
    }
}

/// Parses what a command printed, or the body of a response. A blank text is the same as `null`.
pub(super) fn parse_answer(bytes: &[u8]) -> Result<Value, HookFailure> {
    let text = decode_text(bytes).map_err(HookFailure::unreadable)?;
    if text.trim().is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_str(&text).map_err(|error| HookFailure::unreadable(format!("it is not JSON: {error}")))
}
