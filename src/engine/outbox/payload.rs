//! Builds the JSON body of a webhook.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::core::journal::{ExecutionOutcome, JournalFact, PendingInterrupt, RecordedEntry};
use crate::core::protocol::{ExecutionStatus, WebhookEvent};
use crate::db::{ThreadClaim, WebhookSubject};

/// The largest body that Standard Webhooks advises.
const MAX_BODY_BYTES: usize = 20_000;
/// The fields that can be of any size.
const UNBOUNDED_FIELDS: [&str; 5] = ["output", "structured_output", "interrupts", "error", "metadata"];

/// Returns the event that an entry causes, if webhooks are sent for such an entry.
pub fn event_of(fact: &JournalFact) -> Option<WebhookEvent> {
    match fact {
        JournalFact::Paused { .. } => Some(WebhookEvent::Interrupted),
        JournalFact::Ended(ExecutionOutcome::Completed { .. }) => Some(WebhookEvent::Completed),
        JournalFact::Ended(ExecutionOutcome::Failed { .. }) => Some(WebhookEvent::Failed),
        JournalFact::Ended(ExecutionOutcome::Cancelled {}) => Some(WebhookEvent::Cancelled),
        _ => None,
    }
}

/// Returns the body, which describes the execution as it is after this entry.
pub fn render(event: WebhookEvent, recorded: &RecordedEntry, claim: &ThreadClaim, subject: &WebhookSubject) -> String {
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
        "user": (!claim.owner.is_empty()).then_some(&claim.owner),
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
        JournalFact::Paused { pending, .. } => {
            data["interrupts"] = json!(pending.iter().map(PendingInterrupt::to_interrupt).collect::<Vec<_>>());
            // This says whom to tell even if the interrupts are too large to be sent.
            let reviewers: BTreeSet<_> = pending.iter().flat_map(|call| &call.reviewers).collect();
            if !reviewers.is_empty() {
                data["reviewers"] = json!(reviewers);
            }
            if let Some(call) = pending.iter().find(|call| !call.tenant.is_empty()) {
                data["tenant"] = json!(call.tenant);
            }
        }
        JournalFact::Ended(ExecutionOutcome::Completed { output, structured }) => {
            data["output"] = json!(output);
            data["structured_output"] = json!(structured);
        }
        JournalFact::Ended(ExecutionOutcome::Failed { error }) => data["error"] = json!(error),
        _ => {}
    }
    serialize_within_limit(json!({"type": event, "timestamp": recorded.at, "data": data}))
}

/// Sets the largest fields to null, and names them in `omitted`, until the body fits.
fn serialize_within_limit(mut body: Value) -> String {
    let mut largest_first = UNBOUNDED_FIELDS;
    largest_first.sort_by_cached_key(|field| std::cmp::Reverse(body["data"][field].to_string().len()));
    let mut text = body.to_string();
    for (index, field) in largest_first.iter().enumerate() {
        if text.len() <= MAX_BODY_BYTES {
            break;
        }
        body["data"][field] = Value::Null;
        body["data"]["omitted"] = json!(largest_first[..=index]);
        text = body.to_string();
    }
    text
}
