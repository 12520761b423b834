//! A tool that a request declared. Its client runs it, while the execution is paused.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::entry::{Entry, Traits};
use super::roster::Roster;
use super::tool::{Context, Reach, Running, Tool};
use crate::core::protocol::{ToolErrorCode, ToolSpec};
use crate::sandbox::SandboxError;

const MAX_TOOLS: usize = 100;
const MAX_BYTES: usize = 256 << 10;
const MAX_NAME_BYTES: usize = 64;
/// With these, a small schema can take exponential time to apply.
const COSTLY: [&str; 5] = ["$ref", "$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems"];

struct ClientTool(ToolSpec);

pub(super) fn entry(spec: &ToolSpec) -> Arc<Entry> {
    let traits = Traits { client: true, unchecked: is_costly(&spec.parameters), ..Traits::default() };
    Entry::new(ClientTool(spec.clone()), traits)
}

/// Refuses what a provider would, since that would fail the execution with a less clear cause.
pub(super) fn check(tools: &[ToolSpec], roster: &Roster) -> Result<(), String> {
    if tools.len() > MAX_TOOLS {
        return Err(format!("a request may declare {MAX_TOOLS} tools, and this one has {}", tools.len()));
    }
    if tools.len() > roster.free_slots() {
        return Err(format!(
            "the model's limit on tools leaves room for {} besides the agent's own, and the request declares {}",
            roster.free_slots(),
            tools.len()
        ));
    }
    if !serde_json::to_vec(tools).is_ok_and(|json| json.len() <= MAX_BYTES) {
        return Err(format!("the tools are larger than {MAX_BYTES} bytes as JSON"));
    }
    let mut names = HashSet::new();
    tools.iter().try_for_each(|ToolSpec { name, parameters, .. }| {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let why = if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_allowed) {
            format!("a name is 1 to {MAX_NAME_BYTES} of the characters A-Z a-z 0-9 _ -")
        } else if roster.has_name(name) {
            "the agent has a tool of that name; rename this one".into()
        } else if !names.insert(name) {
            "it is declared twice".into()
        } else if parameters["type"] != "object" {
            "its parameters must be a JSON Schema whose type is `object`".into()
        } else if !is_costly(parameters)
            && let Err(error) = jsonschema::validator_for(parameters)
        {
            format!("its parameters are not a JSON Schema: {:.500}", error.to_string())
        } else {
            return Ok(());
        };
        Err(format!("the tool `{name:.100}`: {why}"))
    })
}

fn is_costly(schema: &Value) -> bool {
    match schema {
        Value::Object(fields) => fields.iter().any(|(key, value)| COSTLY.contains(&key.as_str()) || is_costly(value)),
        Value::Array(items) => items.iter().any(is_costly),
        _ => false,
    }
}

impl Tool for ClientTool {
    fn spec(&self) -> ToolSpec {
        self.0.clone()
    }

    fn reach(&self) -> Reach {
        Reach::Outside
    }

    /// Its result comes with a resume, so it is never run here.
    fn run(&self, _args: Value, _context: Context) -> Running<'_> {
        Box::pin(async { Err(SandboxError::new(ToolErrorCode::Unavailable, "Only the client can run this tool.")) })
    }
}
