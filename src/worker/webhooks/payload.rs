//! What a webhook says.

use serde_json::{Value, json};

use crate::core::journal::{Fact, Outcome, Pending, Recorded};
use crate::core::protocol::{ExecutionStatus, WebhookEvent};
use crate::db::{Claim, Subject};

/// The size that the specification advises.
const MAX_BYTES: usize = 20_000;
/// The fields that can be of any size.
const UNBOUNDED: [&str; 5] = ["output", "structured_output", "interrupts", "error", "metadata"];

pub fn event_of(fact: &Fact) -> Option<WebhookEvent> {
    match fact {
        Fact::Paused { .. } => Some(WebhookEvent::Interrupted),
        Fact::Ended(Outcome::Completed { .. }) => Some(WebhookEvent::Completed),
        Fact::Ended(Outcome::Failed { .. }) => Some(WebhookEvent::Failed),
        Fact::Ended(Outcome::Cancelled {}) => Some(WebhookEvent::Cancelled),
        _ => None,
    }
}

/// The execution as of this entry. Its largest fields are null, and named in `omitted`, until the rest fits.
pub fn render(event: WebhookEvent, recorded: &Recorded, claim: &Claim, subject: &Subject) -> String {
    let status = match event {
        WebhookEvent::Interrupted => ExecutionStatus::Interrupted,
        WebhookEvent::Completed => ExecutionStatus::Completed,
        WebhookEvent::Failed => ExecutionStatus::Failed,
        WebhookEvent::Cancelled => ExecutionStatus::Cancelled,
    };
    let mut data = json!({
        "id": recorded.entry.execution,
        "thread_id": claim.thread_id,
        "agent": subject.agent,
        "user": Some(&claim.owner).filter(|name| !name.is_empty()),
        "status": status,
        "output": null,
        "structured_output": null,
        "interrupts": [],
        "error": null,
        "usage": subject.usage,
        "checkpoint_id": recorded.position.checkpoint_id(),
        "metadata": subject.metadata,
        "omitted": [],
    });
    match &recorded.entry.fact {
        Fact::Paused { pending, .. } => {
            data["interrupts"] = json!(pending.iter().map(Pending::to_interrupt).collect::<Vec<_>>());
        }
        Fact::Ended(Outcome::Completed { output, structured }) => {
            (data["output"], data["structured_output"]) = (json!(output), json!(structured));
        }
        Fact::Ended(Outcome::Failed { error }) => data["error"] = json!(error),
        _ => {}
    }
    let mut fields = UNBOUNDED;
    fields.sort_by_cached_key(|field| std::cmp::Reverse(data[field].to_string().len()));
    let mut payload = json!({"type": event, "timestamp": recorded.at, "data": data});
    let mut omitted = 0;
    loop {
        let text = payload.to_string();
        let Some(largest) = fields.get(omitted).filter(|_| text.len() > MAX_BYTES) else { return text };
        omitted += 1;
        payload["data"][largest] = Value::Null;
        payload["data"]["omitted"] = json!(fields[..omitted]);
    }
}
