//! The thread's standing approvals, and how they settle calls in place of a person.
//!
//! An approval settles the calls of each later reply, and those of its own pause that got no decision of their own. It
//! never settles a call that has begun and asks again, since that question is about something that nobody has approved.

use std::collections::BTreeMap;

use super::batch::OpenToolCall;
use super::state::MachineState;
use crate::core::journal::{GrantedApproval, PendingInterrupt};
use crate::core::protocol::{Decision, FrameId};

/// With one approval more than this, the oldest ends.
const MAX_STANDING_APPROVALS: usize = 256;

impl MachineState {
    /// Returns the standing approvals that are in force, oldest first.
    pub fn standing_approvals(&self) -> &[GrantedApproval] {
        &self.approvals
    }

    /// Makes the approvals that these decisions grant. Call this while the decided interrupts are still pending.
    pub(super) fn grant_approvals(&mut self, decisions: &BTreeMap<String, Decision>) {
        let Some(execution) = self.executions.front_mut() else { return };
        let pending = &mut execution.pending_interrupts;
        let granted_by = |call: &PendingInterrupt| call.approval_granted_by(decisions.get(&call.call_id)?);
        let granted: Vec<_> = pending.iter().filter_map(granted_by).collect();
        for approval in granted {
            let is_settled =
                |call: &mut PendingInterrupt| !decisions.contains_key(&call.call_id) && call.is_covered_by(&approval);
            let settled: Vec<_> = pending.extract_if(.., is_settled).map(|call| call.call_id).collect();
            let id = add(&mut self.approvals, approval);
            for batch in self.frames.batches_mut() {
                batch.approve_covered_calls(|call| settled.contains(&call.id).then(|| id.clone()));
            }
        }
    }

    /// Settles the calls of a frame's new reply that an approval covers.
    pub(super) fn approve_covered_calls(&mut self, frame: FrameId) {
        if let Ok(frame) = self.frames.get_mut(frame)
            && let Some(batch) = frame.batch_mut()
        {
            batch.approve_covered_calls(|call| approval_for(&self.approvals, call));
        }
    }

    /// Ends an approval, also for the calls that it has settled and that have not begun. It may have ended already.
    pub(super) fn end_approval(&mut self, id: &str) {
        self.approvals.retain(|approval| approval.id != id);
        for batch in self.frames.batches_mut() {
            batch.withdraw_approval(id, |call| approval_for(&self.approvals, call));
        }
    }
}

/// Adds an approval unless the same one is in force, and returns the id of the one that is in force then.
fn add(approvals: &mut Vec<GrantedApproval>, new: GrantedApproval) -> String {
    let is_same = |old: &&GrantedApproval| old.tool == new.tool && old.args == new.args && old.terms == new.terms;
    if let Some(old) = approvals.iter().find(is_same) {
        return old.id.clone();
    }
    if approvals.len() == MAX_STANDING_APPROVALS {
        approvals.remove(0);
    }
    let id = new.id.clone();
    approvals.push(new);
    id
}

fn approval_for(approvals: &[GrantedApproval], call: &OpenToolCall) -> Option<String> {
    let covers = |approval: &&GrantedApproval| approval.covers(&call.name, &call.args, call.approval_terms.as_ref());
    approvals.iter().find(covers).map(|approval| approval.id.clone())
}
