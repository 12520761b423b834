//! The groups that decide on a tool's calls, in place of the user who asked.

use crate::core::protocol::DecisionKind;

/// The part of an `interrupt_on` rule that nothing lifts. It is kept apart from an agent's other approvals, which
/// `auto_approve`, flags and subagents may replace.
#[derive(Clone, Debug, PartialEq)]
pub struct ToolReviewers {
    /// A member of any of these groups decides. They are sorted, and there is at least one.
    pub groups: Vec<String>,
    pub allowed: Vec<DecisionKind>,
}

impl ToolReviewers {
    /// Returns the decisions that the reviewers may make, where another rule for the same call allows only `others`.
    /// If the two rules agree on no decision, the call can only be rejected.
    pub fn allowed_among(&self, others: Option<&[DecisionKind]>) -> Vec<DecisionKind> {
        let Some(others) = others.filter(|others| !others.is_empty()) else { return self.allowed.clone() };
        let common: Vec<_> = self.allowed.iter().copied().filter(|kind| others.contains(kind)).collect();
        if common.is_empty() { vec![DecisionKind::Reject] } else { common }
    }

    /// Returns what satisfies both rules, or `None` if they have no group in common.
    pub fn narrowed_by(&self, other: &Self) -> Option<Self> {
        let groups: Vec<_> = self.groups.iter().filter(|group| other.groups.contains(group)).cloned().collect();
        (!groups.is_empty()).then(|| Self { groups, allowed: self.allowed_among(Some(&other.allowed)) })
    }
}
