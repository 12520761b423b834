//! Reads the decisions that a client sends to resume a pause.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::core::protocol::{ApprovalScope, Decision, Interrupt, InterruptKind, RequestError};

/// A client's answer to the single interrupt that it is shown for a pause.
#[derive(Deserialize)]
#[serde(from = "Value")]
pub enum InterruptAnswer {
    /// The value of `command.resume`. It holds the answer alone, or under the interrupt's id.
    ResumeValue(Value),
    /// An answer that is valid only for the interrupt with this id.
    ForInterrupt { id: String, response: Value },
}

impl From<Value> for InterruptAnswer {
    fn from(resume: Value) -> Self {
        Self::ResumeValue(resume)
    }
}

impl InterruptAnswer {
    /// Returns one decision for each pending interrupt, by the interrupt's id. The client lists them in the same order,
    /// and may leave out all those that have reviewers.
    pub fn decisions(&self, pending: &[Interrupt]) -> Result<BTreeMap<String, Decision>, RequestError> {
        let id = shown_interrupt_id(pending);
        let response = self.response_to(id);
        let own: Vec<_> = pending.iter().filter(|interrupt| interrupt.reviewers.is_empty()).collect();
        if let (Some(Value::String(text)), [only]) = (response, own.as_slice())
            && (only.kind == InterruptKind::Question || only.form.is_some())
        {
            return Ok(BTreeMap::from([(only.id.clone(), Decision::Respond { message: text.clone() })]));
        }
        let Some(given) = response.and_then(|response| response["decisions"].as_array()) else {
            return Err(RequestError::invalid_decisions(format!(
                r#"resume must be {{"decisions": [...]}}, alone or under "{id}""#
            )));
        };
        // A decision that is the reviewers' to make is passed on, for the engine to refuse.
        let answered = if given.len() == own.len() { own } else { pending.iter().collect() };
        if given.len() != answered.len() {
            let detail = format!("there are {} decisions for {} action requests", given.len(), answered.len());
            return Err(RequestError::invalid_decisions(detail));
        }
        let mut decisions = BTreeMap::new();
        for (index, interrupt) in answered.into_iter().enumerate() {
            let decision = parse_decision(&given[index], interrupt)
                .map_err(|why| RequestError::invalid_decisions(format!("decisions[{index}]: {why}")))?;
            decisions.insert(interrupt.id.clone(), decision);
        }
        Ok(decisions)
    }

    fn response_to(&self, interrupt_id: &str) -> Option<&Value> {
        match self {
            Self::ForInterrupt { id, response } => (id == interrupt_id).then_some(response),
            Self::ResumeValue(Value::Object(by_id)) if !by_id.contains_key("decisions") => {
                if by_id.len() == 1 {
                    by_id.get(interrupt_id)
                } else {
                    None
                }
            }
            Self::ResumeValue(response) => Some(response),
        }
    }
}

/// A client is shown all pending interrupts as one, which has the id of the first.
pub fn shown_interrupt_id(pending: &[Interrupt]) -> &str {
    pending.first().map_or("", |first| first.id.as_str())
}

fn parse_decision(given: &Value, interrupt: &Interrupt) -> Result<Decision, String> {
    let message = match &given["message"] {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        _ => return Err("message must be text".into()),
    };
    Ok(match given["type"].as_str() {
        Some("approve") => Decision::Approve {},
        Some("approve_always") => {
            let scope = ApprovalScope::deserialize(&given["scope"]);
            Decision::ApproveAlways { scope: scope.map_err(|_| "`approve_always` needs a scope: call or tool")? }
        }
        Some("reject") => Decision::Reject { message },
        Some("respond") => Decision::Respond { message: message.ok_or("`respond` needs a message")? },
        Some("edit") => {
            let action = given.get("edited_action").unwrap_or(&given["editedAction"]);
            if !action["name"].is_null() && action["name"] != *interrupt.name {
                return Err(format!("an edit can change the arguments of {}, but not the tool", interrupt.name));
            }
            let args = action["args"].as_object().ok_or("`edit` needs edited_action.args")?;
            // `paths` may list only the first files, so the unchanged list has to stand for all of them.
            if interrupt.kind == InterruptKind::Changes && *args == interrupt.args {
                return Ok(Decision::Approve {});
            }
            Decision::Edit { args: args.clone() }
        }
        _ => return Err("type must be approve, edit, reject or respond, or approve_always".into()),
    })
}
