//! How a pause is put to a front end, and how its answers are read.

use serde_json::{Value, json};

use super::messages::owned_by;
use crate::core::protocol::{Decision, DecisionKind, Interrupt, InterruptKind, Timestamp};

/// People are asked first. `owner` gives the subagent that made a call.
pub fn of_pause<'a>(interrupts: &[Interrupt], owner: impl Fn(&str) -> Option<&'a str>) -> Value {
    let asked = interrupts.iter().filter(|it| it.kind != InterruptKind::ClientTool);
    let asked: Vec<_> = asked.map(|it| owned_by(owner(&it.tool_call_id), interrupt(it))).collect();
    if asked.is_empty() {
        let calls: Vec<_> = interrupts.iter().map(|it| &it.tool_call_id).collect();
        return json!({"type": "success", "pendingToolCallIds": calls});
    }
    json!({"type": "interrupt", "interrupts": asked})
}

fn interrupt(asked: &Interrupt) -> Value {
    let Interrupt { id, name, tool_call_id, args, allowed_decisions, .. } = asked;
    let (reason, message, schema) = match asked.kind {
        InterruptKind::Question => {
            let question = args.get("question").and_then(Value::as_str).unwrap_or_default();
            ("input_required", question.to_owned(), json!({"type": "string"}))
        }
        _ => ("tool_call", format!("Approve {name}?"), approval_schema(allowed_decisions)),
    };
    let mut metadata = json!({"name": name, "args": args, "allowedDecisions": allowed_decisions});
    if let Some(preview) = &asked.preview {
        metadata["preview"] = preview.as_str().into();
    }
    let mut interrupt = json!({
        "id": id,
        "reason": reason,
        "toolCallId": tool_call_id,
        "message": message,
        "responseSchema": schema,
        "metadata": metadata,
    });
    if let Some(at) = asked.expires_at {
        interrupt["expiresAt"] = json!(Timestamp::from(at));
    }
    interrupt
}

fn approval_schema(allowed: &[DecisionKind]) -> Value {
    let mut properties = json!({"approved": {"type": "boolean"}});
    let optional = [
        (DecisionKind::Edit, "editedArgs", "object", "If approved: the arguments to run with, whole"),
        (DecisionKind::Reject, "message", "string", "If not approved: why"),
        (DecisionKind::Respond, "response", "string", "If not approved: the result that the model gets"),
    ];
    for (_, name, kind, description) in optional.into_iter().filter(|(decision, ..)| allowed.contains(decision)) {
        properties[name] = json!({"type": kind, "description": description});
    }
    json!({"type": "object", "properties": properties, "required": ["approved"]})
}

/// Nothing runs without a plain `approved: true`.
pub fn decision(asked: &Interrupt, payload: &Value) -> Result<Decision, String> {
    if asked.kind == InterruptKind::Question {
        return match payload {
            Value::Null => Err("its payload must hold the answer".into()),
            Value::String(text) => Ok(Decision::Respond { message: text.clone() }),
            other => Ok(Decision::Respond { message: other.to_string() }),
        };
    }
    let text = |name: &str| payload[name].as_str().filter(|text| !text.is_empty()).map(String::from);
    match (payload["approved"].as_bool(), &payload["editedArgs"]) {
        (Some(true), Value::Null) => Ok(Decision::Approve {}),
        (Some(true), Value::Object(args)) if *args == asked.args => Ok(Decision::Approve {}),
        (Some(true), Value::Object(args)) => Ok(Decision::Edit { args: args.clone() }),
        (Some(true), _) => Err("editedArgs must be an object".into()),
        (Some(false), _) => Ok(match text("response") {
            Some(message) => Decision::Respond { message },
            None => Decision::Reject { message: text("message") },
        }),
        (None, _) => Err("its payload must have `approved`, true or false".into()),
    }
}
