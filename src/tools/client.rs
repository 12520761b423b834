//! A tool that a request declares. The client runs it while the execution is paused.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::file_access::DeclaredFileAccess;
use super::handler::{ToolCallContext, ToolEffectScope, ToolFuture, ToolHandler};
use super::registered_tool::{RegisteredTool, ToolAttributes};
use crate::core::protocol::{ToolArgs, ToolErrorCode, ToolSpec};
use crate::sandbox::{Sandbox, SandboxError};

const MAX_TOOLS: usize = 100;
const MAX_BYTES: usize = 256 << 10;
const MAX_NAME_BYTES: usize = 64;
/// With these keywords, validation against a small schema can take exponential time.
const COSTLY_KEYWORDS: [&str; 5] =
    ["$ref", "$dynamicRef", "$recursiveRef", "unevaluatedProperties", "unevaluatedItems"];

struct ClientTool(ToolSpec);

pub(super) fn build(spec: &ToolSpec) -> Arc<RegisteredTool> {
    let attributes = ToolAttributes {
        runs_on_client: true,
        skips_validation: is_costly(&spec.parameters),
        ..ToolAttributes::default()
    };
    RegisteredTool::new(ClientTool(spec.clone()), attributes)
}

/// Refuses tools that a provider would refuse, since the execution would otherwise fail with a less clear cause.
pub(super) fn check(tools: &[ToolSpec], free_slots: usize, is_name_taken: impl Fn(&str) -> bool) -> Result<(), String> {
    if tools.len() > MAX_TOOLS {
        return Err(format!("a request may declare {MAX_TOOLS} tools, and this one has {}", tools.len()));
    }
    if tools.len() > free_slots {
        return Err(format!(
            "the model's limit on tools leaves room for {} besides the agent's own, and the request declares {}",
            free_slots,
            tools.len()
        ));
    }
    if !serde_json::to_vec(tools).is_ok_and(|json| json.len() <= MAX_BYTES) {
        return Err(format!("the tools are larger than {MAX_BYTES} bytes as JSON"));
    }
    let mut names = HashSet::new();
    for ToolSpec { name, parameters, .. } in tools {
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        let reason = if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_allowed) {
            format!("a name is 1 to {MAX_NAME_BYTES} of the characters A-Z a-z 0-9 _ -")
        } else if is_name_taken(name) {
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
            continue;
        };
        return Err(format!("the tool `{name:.100}`: {reason}"));
    }
    Ok(())
}

/// Returns whether the schema uses one of the [`COSTLY_KEYWORDS`] keywords at any depth.
fn is_costly(schema: &Value) -> bool {
    match schema {
        Value::Object(fields) => {
            fields.iter().any(|(key, value)| COSTLY_KEYWORDS.contains(&key.as_str()) || is_costly(value))
        }
        Value::Array(items) => items.iter().any(is_costly),
        _ => false,
    }
}

impl ToolHandler for ClientTool {
    fn spec(&self) -> ToolSpec {
        self.0.clone()
    }

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::External
    }

    fn file_access(&self, _args: &ToolArgs, _sandbox: &Sandbox) -> DeclaredFileAccess {
        DeclaredFileAccess::NoChange
    }

    /// The client sends the result when it resumes the execution, so the tool never runs here.
    fn run(&self, _args: Value, _context: ToolCallContext) -> ToolFuture<'_> {
        Box::pin(async { Err(SandboxError::new(ToolErrorCode::Unavailable, "Only the client can run this tool.")) })
    }
}
