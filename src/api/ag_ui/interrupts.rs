//! Renders a pause for a front end, and reads the answers to its interrupts.

use serde::Deserialize;
use serde_json::{Value, json};

use super::messages::with_subagent;
use crate::api::effect_wording::{describe_changes, describe_hosts};
use crate::core::protocol::{
    ApprovalScope, ChangeSummary, Decision, DecisionKind, Interrupt, InterruptKind, Timestamp,
};

/// Returns the `outcome` of a run that ends with a pause. `subagent_of_call` finds the subagent that made a call.
///
/// The user is asked first. The front end is told to run its own tools only when no other interrupt is left.
pub fn pause_outcome<'a>(interrupts: &[Interrupt], subagent_of_call: impl Fn(&str) -> Option<&'a str>) -> Value {
    let for_user: Vec<_> = interrupts
        .iter()
        .filter(|interrupt| interrupt.kind != InterruptKind::ClientTool)
        .map(|interrupt| with_subagent(subagent_of_call(&interrupt.tool_call_id), render_interrupt(interrupt)))
        .collect();
    if for_user.is_empty() {
        let call_ids: Vec<_> = interrupts.iter().map(|interrupt| &interrupt.tool_call_id).collect();
        return json!({"type": "success", "pendingToolCallIds": call_ids});
    }
    json!({"type": "interrupt", "interrupts": for_user})
}

fn render_interrupt(interrupt: &Interrupt) -> Value {
    let Interrupt { id, name, tool_call_id, args, allowed_decisions, .. } = interrupt;
    let is_question = interrupt.kind == InterruptKind::Question;
    let reason = if is_question { "input_required" } else { "tool_call" };
    let mut message = if is_question {
        args.get("question").and_then(Value::as_str).unwrap_or_default().to_owned()
    } else if !interrupt.reviewers.is_empty() {
        format!("{name} waits for a reviewer in {}.", interrupt.reviewers.join(" or "))
    } else if let Some(question) = describe_changes(interrupt) {
        question
    } else if let Some(hooks_reason) = &interrupt.reason {
        format!("Approve {name}? {hooks_reason}")
    } else {
        format!("Approve {name}?")
    };
    message.extend(describe_hosts(interrupt).map(|sentence| format!(" {sentence}")));
    let schema = if is_question { json!({"type": "string"}) } else { approval_schema(interrupt) };
    let mut metadata = json!({"name": name, "args": args, "allowedDecisions": allowed_decisions});
    if let Some(preview) = &interrupt.preview {
        metadata["preview"] = preview.as_str().into();
    }
    if !interrupt.reviewers.is_empty() {
        metadata["reviewers"] = json!(interrupt.reviewers);
    }
    if !interrupt.hosts.is_empty() {
        metadata["hosts"] = json!(interrupt.hosts);
    }
    if !interrupt.scopes.is_empty() {
        metadata["scopes"] = json!(interrupt.scopes);
    }
    let mut rendered = json!({
        "id": id,
        "reason": reason,
        "toolCallId": tool_call_id,
        "message": message,
        "responseSchema": schema,
        "metadata": metadata,
    });
    if let Some(expires_at) = interrupt.expires_at {
        rendered["expiresAt"] = json!(Timestamp::from(expires_at));
    }
    if let Some(server) = &interrupt.server {
        add_server_request(&mut rendered, interrupt, server);
    }
    if let Some(changes) = &interrupt.changes {
        add_changes(&mut rendered, interrupt, changes);
    }
    rendered
}

/// Makes a rendered interrupt ask about changes to a folder. No call of the model's stands behind them. The message ends
/// with the diff, for a front end that shows no more.
fn add_changes(rendered: &mut Value, interrupt: &Interrupt, changes: &ChangeSummary) {
    let paragraphs = [rendered["message"].as_str(), interrupt.preview.as_deref()];
    rendered["message"] = paragraphs.into_iter().flatten().collect::<Vec<_>>().join("\n\n").into();
    rendered["reason"] = "confirmation".into();
    rendered["metadata"]["kind"] = json!(interrupt.kind);
    rendered["metadata"]["changes"] = json!(changes);
    if let Some(edited_args) = rendered.pointer_mut("/responseSchema/properties/editedArgs") {
        edited_args["description"] = "If approved: the only files and folders to write".into();
        edited_args["properties"] = json!({"paths": {"type": "array", "items": {"type": "string"}, "minItems": 1}});
        edited_args["required"] = json!(["paths"]);
    }
    if let Some(fields) = rendered.as_object_mut() {
        fields.shift_remove("toolCallId");
    }
}

/// Makes a rendered interrupt show what an MCP server asks for. Its message has the link, for a front end that shows no more.
fn add_server_request(rendered: &mut Value, interrupt: &Interrupt, server: &str) {
    let lines: Vec<_> = interrupt.message.iter().chain(&interrupt.url).map(String::as_str).collect();
    rendered["message"] = lines.join("\n").into();
    rendered["reason"] = "input_required".into();
    rendered["metadata"]["kind"] = json!(interrupt.kind);
    rendered["metadata"]["server"] = server.into();
    if let Some(url) = &interrupt.url {
        rendered["metadata"]["url"] = url.as_str().into();
    }
    if let Some(form) = &interrupt.form {
        rendered["responseSchema"] = form.clone();
    }
    // A sign-in may come before any call.
    if let Some(fields) = rendered.as_object_mut().filter(|_| interrupt.kind == InterruptKind::Authorization) {
        fields.shift_remove("toolCallId");
    }
}

/// Returns the JSON Schema of the payload that answers an approval.
fn approval_schema(interrupt: &Interrupt) -> Value {
    let mut properties = json!({"approved": {"type": "boolean"}});
    let mut offer = |decision: DecisionKind, name: &str, json_type: &str, description: &str| {
        if interrupt.allowed_decisions.contains(&decision) {
            properties[name] = json!({"type": json_type, "description": description});
        }
    };
    offer(DecisionKind::Edit, "editedArgs", "object", "If approved: the arguments to run with, whole");
    offer(DecisionKind::Reject, "message", "string", "If not approved: why");
    offer(DecisionKind::Respond, "response", "string", "If not approved: the result that the model gets");
    if !interrupt.scopes.is_empty() {
        let description = "If approved: for the rest of the thread, also approve this same call, or this tool";
        properties["always"] = json!({"type": "string", "enum": interrupt.scopes, "description": description});
    }
    json!({"type": "object", "properties": properties, "required": ["approved"]})
}

/// Reads the user's answer to an interrupt. No call runs without an explicit `approved: true`. The error says what is
/// wrong with the payload.
pub fn decision_from_payload(interrupt: &Interrupt, payload: &Value) -> Result<Decision, String> {
    if interrupt.kind == InterruptKind::Question || interrupt.form.is_some() {
        return match payload {
            Value::Null => Err("its payload must hold the answer".into()),
            Value::String(text) => Ok(Decision::Respond { message: text.clone() }),
            other => Ok(Decision::Respond { message: other.to_string() }),
        };
    }
    let text_field = |name: &str| payload[name].as_str().filter(|text| !text.is_empty()).map(String::from);
    let always = Option::<ApprovalScope>::deserialize(&payload["always"]).map_err(|_| "always must be call or tool")?;
    let approval = always.map_or(Decision::Approve {}, |scope| Decision::ApproveAlways { scope });
    match (payload["approved"].as_bool(), &payload["editedArgs"]) {
        (Some(true), Value::Null) => Ok(approval),
        (Some(true), Value::Object(args)) if *args == interrupt.args => Ok(approval),
        (Some(true), Value::Object(_)) if always.is_some() => Err("always cannot go with changed arguments".into()),
        (Some(true), Value::Object(args)) => Ok(Decision::Edit { args: args.clone() }),
        (Some(true), _) => Err("editedArgs must be an object".into()),
        (Some(false), _) => Ok(match text_field("response") {
            Some(message) => Decision::Respond { message },
            None => Decision::Reject { message: text_field("message") },
        }),
        (None, _) => Err("its payload must have `approved`, true or false".into()),
    }
}
