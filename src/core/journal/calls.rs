//! What the journal records about tool calls, besides their arguments and results.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::approvals::{ApprovalTerms, GrantedApproval};
use super::staging::ChangeOffer;
use super::user_request::UserRequest;
use crate::core::protocol::{
    ApprovalScope, Decision, DecisionKind, Interrupt, InterruptKind, Owner, Tenant, Timestamp, ToolArgs, ToolError,
};

/// What the tool boundary decided to do with a call when the reply arrived.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolCallPlan {
    /// Run the call without asking anyone.
    Run(ToolCallAccess),
    /// Ask a person first.
    Ask {
        access: ToolCallAccess,
        allowed: Vec<DecisionKind>,
        /// Whether the call asks the person a question, rather than for approval.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        question: bool,
        /// Why a hook wants a person to be asked.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        reason: Option<String>,
        /// The groups that decide. If there are none, the thread's owner does.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        reviewers: Vec<String>,
        /// Set if a standing approval may take the place of a decision.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        terms: Option<ApprovalTerms>,
    },
    /// The client runs the call, and sends the result.
    Client {},
    /// Do not run the call, and give the model this error.
    Refuse { error: ToolError, message: String },
}

/// What a tool call can affect. This decides whether the call may run beside others, and run again after a crash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToolCallAccess {
    /// The call may run beside other reads, and may run again after a crash.
    Reads,
    /// The call may change files, so it runs alone.
    Writes,
    /// The call acts outside the sandbox, so it can never be undone.
    Outside,
    /// The call acts outside the sandbox, but takes effect once however often it runs. So it runs again after a crash.
    Repeatable,
    /// The call begins a subagent, and may run beside others as a read does. Each of the subagent's calls has its own
    /// access.
    Delegates,
}

/// A task that was given to a subagent on another server. Only that server knows the task's status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RemoteTask {
    /// The id of the task, which is also the id of its thread on the other server.
    pub id: uuid::Uuid,
    pub subagent: String,
    /// The start of the task's description.
    pub title: String,
    /// The thread that started the task. A fork inherits the task, but has another thread id.
    pub thread_id: String,
    pub execution_id: String,
    pub call_id: String,
    /// The names that lead from the main agent to the subagent that started the task.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agent: Vec<String>,
}

/// The state, at one moment, of the file or folder that a call would replace or delete.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PreviewedFile {
    /// The agent path, with symbolic links resolved.
    pub path: String,
    /// A digest of the content, or of the fact that nothing is at the path.
    pub digest: String,
}

/// A call that waits for a person or for the client. This is the stored form of an [`Interrupt`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PendingInterrupt {
    /// The id of the interrupt.
    pub id: String,
    pub call_id: String,
    /// The name of the tool.
    pub name: String,
    pub args: ToolArgs,
    pub allowed: Vec<DecisionKind>,
    /// A unified diff of the change that the call would make.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
    /// The entries of the network that an approval opens to the call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// The file that the preview was made from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub target: Option<PreviewedFile>,
    /// Whether the call asks the person a question, rather than for approval.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub question: bool,
    /// Whether the call is of a tool that the client runs.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub client: bool,
    /// The names that lead from the main agent to the subagent that made the call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub agent: Vec<String>,
    /// A digest of the tool's definition. It is empty for a built-in tool.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub definition: String,
    /// When the call is rejected if nobody has answered, in milliseconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<i64>,
    /// Why a hook wants a person to be asked, or why the call was stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The groups that decide. If there are none, the thread's owner does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reviewers: Vec<String>,
    /// The tenant of the user who asked, if there are reviewers.
    #[serde(default, skip_serializing_if = "Tenant::is_empty")]
    pub tenant: Tenant,
    /// Set if the decision may be `approve_always`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub terms: Option<ApprovalTerms>,
    /// Set if an MCP server asks. Only the thread's owner may then decide.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub request: Option<Arc<UserRequest>>,
    /// Set if the question is about a turn's changes to staged folders. The model has made no such call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub offer: Option<Arc<ChangeOffer>>,
}

impl PendingInterrupt {
    /// Returns whether `user` may decide on this call in a thread whose owner has the name `owner`.
    pub fn is_for(&self, user: &Owner, owner: &str) -> bool {
        let is_owner = user.as_str() == owner;
        if self.reviewers.is_empty() {
            return is_owner;
        }
        !is_owner && user.is_in_any(&self.reviewers) && user.may_review_for(&self.tenant)
    }

    /// Returns the standing approval that this decision on the call makes, if it makes one.
    pub fn approval_granted_by(&self, decision: &Decision) -> Option<GrantedApproval> {
        let Decision::ApproveAlways { scope } = decision else { return None };
        let args = (*scope == ApprovalScope::Call).then(|| self.args.clone());
        Some(GrantedApproval { id: self.id.clone(), tool: self.name.clone(), args, terms: self.terms.clone()? })
    }

    pub fn is_covered_by(&self, approval: &GrantedApproval) -> bool {
        approval.covers(&self.name, &self.args, self.terms.as_ref())
    }

    pub fn to_interrupt(&self) -> Interrupt {
        let request = self.request.as_deref();
        let kind = if let Some(request) = request {
            if request.is_sign_in() { InterruptKind::Authorization } else { InterruptKind::Elicitation }
        } else if self.offer.is_some() {
            InterruptKind::Changes
        } else if self.client {
            InterruptKind::ClientTool
        } else if self.question {
            InterruptKind::Question
        } else {
            InterruptKind::Approval
        };
        Interrupt {
            id: self.id.clone(),
            kind,
            tool_call_id: self.call_id.clone(),
            name: self.name.clone(),
            args: self.args.clone(),
            subagent_name: self.agent.last().cloned(),
            allowed_decisions: self.allowed.clone(),
            scopes: if self.terms.is_some() { vec![ApprovalScope::Call, ApprovalScope::Tool] } else { Vec::new() },
            preview: self.preview.clone(),
            paths: self.offer.as_ref().map(|offer| offer.paths.clone()).unwrap_or_default(),
            changes: self.offer.as_ref().map(|offer| offer.summary.clone()),
            hosts: self.hosts.clone(),
            reason: self.reason.clone(),
            reviewers: self.reviewers.clone(),
            tenant: self.tenant.clone(),
            server: request.map(|request| request.server().into()),
            message: request.map(UserRequest::message),
            url: request.and_then(UserRequest::url).map(Into::into),
            form: request.and_then(UserRequest::schema).cloned(),
            expires_at: self.expires_at.map(|at| Timestamp(at).into()),
        }
    }
}
