//! Standing approvals, which `approve_always` decisions make, and the one rule for which calls they cover.

use serde::{Deserialize, Serialize};

use crate::core::protocol::{ApprovalScope, StandingApproval, ToolArgs};

/// What a call must share with a standing approval besides its tool's name. A call that has no terms is never covered,
/// and a decision on it makes no standing approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApprovalTerms {
    /// Stands for the thread's agent, its mounts and the tool's definition, and for whether the call acts as a command.
    pub digest: String,
    /// The names that lead from the main agent to the subagent that has the tool. The built-in `general-purpose`
    /// subagent has its parent's tools, so it is left out.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agent: Vec<String>,
    /// The file that the call works on, with links resolved, if an `interrupt` rule guards it or it is a secret file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guarded_path: Option<String>,
}

/// A decision that covers later calls too. This is the machine's form of a [`StandingApproval`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GrantedApproval {
    /// The id of the interrupt that was answered.
    pub id: String,
    pub tool: String,
    /// The converted arguments that a call must have, or `None` if any arguments will do.
    pub args: Option<ToolArgs>,
    pub terms: ApprovalTerms,
}

impl GrantedApproval {
    /// Returns whether a call may run under this approval. `args` are its converted arguments.
    pub fn covers(&self, tool: &str, args: &ToolArgs, terms: Option<&ApprovalTerms>) -> bool {
        let Some(ApprovalTerms { digest, agent, guarded_path }) = terms else { return false };
        self.tool == tool
            && self.terms.digest == *digest
            && self.terms.agent == *agent
            && (guarded_path.is_none() || self.terms.guarded_path == *guarded_path)
            && self.args.as_ref().is_none_or(|approved| approved == args)
    }

    pub fn to_standing_approval(&self) -> StandingApproval {
        StandingApproval {
            id: self.id.clone(),
            tool: self.tool.clone(),
            scope: if self.args.is_some() { ApprovalScope::Call } else { ApprovalScope::Tool },
            args: self.args.clone(),
            subagent_name: self.terms.agent.last().cloned(),
            guarded_path: self.terms.guarded_path.clone(),
        }
    }
}
