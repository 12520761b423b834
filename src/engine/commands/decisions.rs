//! Checks a caller's decisions against the calls of a pause, which may be for several people.

use std::collections::BTreeMap;

use crate::core::journal::{PendingInterrupt, UserRequest};
use crate::core::protocol::{Decision, ErrorCode, RequestError};
use crate::mcp::elicitation_result;

/// Refuses a decision on one of `for_others`, which are the pending calls that the caller may not decide on.
pub(super) fn refuse_decisions_for_others(
    for_others: &[&PendingInterrupt],
    by_interrupt: &BTreeMap<String, Decision>,
) -> Result<(), RequestError> {
    for_others.iter().find(|call| by_interrupt.contains_key(&call.id)).map_or(Ok(()), |call| Err(not_for_caller(call)))
}

/// Says who decides on a call, to a caller who does not.
pub(super) fn not_for_caller(call: &PendingInterrupt) -> RequestError {
    let PendingInterrupt { id, reviewers, tenant, .. } = call;
    let detail = if reviewers.is_empty() {
        format!("only the user who asked decides on interrupt {id}")
    } else {
        let groups = reviewers.join(", ");
        let or_other_tenant = if tenant.is_empty() { "" } else { " or a user of another tenant" };
        format!(
            "only a reviewer in [{groups}] decides on interrupt {id}, and never the user who asked{or_other_tenant}"
        )
    };
    RequestError::new(ErrorCode::Forbidden, detail)
}

/// Returns the ids of the interrupts that have no decision and need none, because an `approve_always` covers them.
pub(super) fn covered_interrupts(
    calls: &[&PendingInterrupt],
    by_interrupt: &BTreeMap<String, Decision>,
) -> Vec<String> {
    let granted: Vec<_> =
        calls.iter().filter_map(|call| call.approval_granted_by(by_interrupt.get(&call.id)?)).collect();
    let undecided = calls.iter().filter(|call| !by_interrupt.contains_key(&call.id));
    let covered = undecided.filter(|call| granted.iter().any(|approval| call.is_covered_by(approval)));
    covered.map(|call| call.id.clone()).collect()
}

/// Checks that each call has a decision that it allows. Returns the decisions by the ids of the calls.
pub(super) fn decisions_by_call(
    calls: &[&PendingInterrupt],
    mut by_interrupt: BTreeMap<String, Decision>,
) -> Result<BTreeMap<String, Decision>, RequestError> {
    if let Some(stray) = by_interrupt.keys().find(|id| calls.iter().all(|call| call.id != **id)) {
        return Err(RequestError::invalid_decisions(format!("`{stray:.64}` is not the id of a pending interrupt")));
    }
    let mut by_call = BTreeMap::new();
    for PendingInterrupt { id, name, call_id, allowed, terms, request, .. } in calls {
        let Some(decision) = by_interrupt.remove(id) else {
            return Err(RequestError::invalid_decisions(format!("interrupt {id} ({name}) has no decision")));
        };
        if !allowed.contains(&decision.kind()) {
            let allowed = allowed.iter().map(|kind| kind.as_str()).collect::<Vec<_>>().join(", ");
            let given = decision.kind().as_str();
            return Err(RequestError::invalid_decisions(format!(
                "interrupt {id} ({name}) allows {allowed}, not {given}"
            )));
        }
        if terms.is_none() && matches!(decision, Decision::ApproveAlways { .. }) {
            return Err(RequestError::invalid_decisions(format!(
                "interrupt {id} ({name}) has no `scopes`, so it cannot be approved for the rest of the thread; use approve"
            )));
        }
        if let Some(form) = request.as_deref().and_then(UserRequest::schema) {
            elicitation_result(Some(form), &decision)
                .map_err(|why| RequestError::invalid_decisions(format!("interrupt {id} ({name}): {why}")))?;
        }
        by_call.insert(call_id.clone(), decision);
    }
    Ok(by_call)
}
