//! Calls that wait for a person, and what the person can answer.

use std::time::SystemTime;

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use strum::{IntoStaticStr, VariantArray};
use utoipa::ToSchema;

use super::{ChangeSummary, ExecutionId, Tenant, ThreadId, Timestamp, ToolArgs};

/// A call that waits for a decision.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
#[non_exhaustive]
pub struct Interrupt {
    /// 32 lowercase hex digits.
    pub id: String,
    /// What is asked of the person.
    pub kind: InterruptKind,
    /// The id of the call. A sign-in that comes before any call has an id of its own here.
    pub tool_call_id: String,
    /// The name of the tool. For a sign-in that comes before any call, the name of the MCP server.
    pub name: String,
    /// As the model wrote them.
    #[schema(value_type = Object)]
    pub args: ToolArgs,
    /// Null for the main agent.
    pub subagent_name: Option<String>,
    /// What may be answered.
    pub allowed_decisions: Vec<DecisionKind>,
    /// The scopes with which `approve_always` may be answered. Absent where it may not.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub scopes: Vec<ApprovalScope>,
    /// A unified diff, for a file change.
    pub preview: Option<String>,
    /// The files of a `changes` interrupt, in order. Other kinds have none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub paths: Vec<String>,
    /// The size of what a `changes` interrupt offers. Other kinds have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub changes: Option<ChangeSummary>,
    /// The hosts that an approved command may reach, as `sandbox.network` spells them, with any that it tried first. Absent
    /// unless an approval opens the network, under `review: effects`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub hosts: Vec<String>,
    /// Why a hook asks, or why a command was stopped. Absent otherwise.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The groups whose members decide, except for the user who asked. Absent where that user decides.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub reviewers: Vec<String>,
    /// The tenant of the user who asked. Reviewers of other tenants do not decide. Absent without reviewers or a tenant.
    #[serde(skip_serializing_if = "Tenant::is_empty")]
    #[schema(value_type = Object, required = false)]
    pub tenant: Tenant,
    /// The MCP server that asks. Only an `authorization` and an `elicitation` have it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// What to tell the user of an `authorization` or an `elicitation`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The page that the user is asked to open, for an `authorization` or an `elicitation` without a form.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    /// The JSON Schema of an `elicitation`'s form. To answer, `respond` with a JSON object as the message.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    pub form: Option<Value>,
    /// When it is rejected if nobody has answered. Absent where it waits for ever.
    #[serde(skip_serializing_if = "Option::is_none", serialize_with = "as_timestamp")]
    #[schema(value_type = Option<Timestamp>)]
    pub expires_at: Option<SystemTime>,
}

/// An interrupt that the caller may decide, and where it comes from.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct InboxInterrupt {
    #[serde(flatten)]
    pub interrupt: Interrupt,
    /// The execution to resume.
    pub execution_id: ExecutionId,
    /// A thread of `user`.
    pub thread_id: ThreadId,
    /// The user who asked. Null on a server without keys.
    pub user: Option<String>,
    pub agent: String,
    /// What the agent wrote before the call, in the same reply. Null if it wrote nothing.
    pub agent_message: Option<String>,
    pub paused_at: Timestamp,
}

fn as_timestamp<S: Serializer>(instant: &Option<SystemTime>, serializer: S) -> Result<S::Ok, S::Error> {
    instant.map(Timestamp::from).serialize(serializer)
}

/// What is asked of a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum InterruptKind {
    /// Whether a call may run.
    Approval,
    /// The answer to `ask_human`.
    Question,
    /// The result of a tool that the client declared, and runs itself.
    ClientTool,
    /// A sign-in to an MCP server, at `url`. The interrupt ends by itself once the user has signed in.
    Authorization,
    /// An MCP server's request to fill in a `form`, or to visit a `url`.
    Elicitation,
    /// Whether a turn's changes to staged folders may be written to the host.
    Changes,
}

/// A person's answer to an interrupt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
#[non_exhaustive]
pub enum Decision {
    /// Run the call as it is.
    // With braces, serde refuses stray fields such as `args`, which a unit variant would ignore.
    Approve {},
    /// Run the call as it is, and do not ask about calls like it for the rest of the thread.
    ApproveAlways {
        /// One of the interrupt's `scopes`.
        scope: ApprovalScope,
    },
    /// Run it with these arguments in place of the model's.
    Edit {
        /// The new arguments, whole.
        #[schema(value_type = Object)]
        args: ToolArgs,
    },
    /// Do not run it. The model gets an error with the message.
    Reject {
        /// For the model.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        message: Option<String>,
    },
    /// Do not run it. The model gets the message as the call's result.
    Respond {
        /// For the model.
        message: String,
    },
}

impl Decision {
    /// Returns the kind of the decision, without its content.
    pub fn kind(&self) -> DecisionKind {
        match self {
            Self::Approve {} | Self::ApproveAlways { .. } => DecisionKind::Approve,
            Self::Edit { .. } => DecisionKind::Edit,
            Self::Reject { .. } => DecisionKind::Reject,
            Self::Respond { .. } => DecisionKind::Respond,
        }
    }
}

/// Which later calls an `approve_always` decision covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[strum(serialize_all = "snake_case")]
pub enum ApprovalScope {
    /// Calls of the same tool with the same arguments.
    Call,
    /// All calls of the same tool.
    Tool,
}

impl ApprovalScope {
    /// Returns the scope as it is spelled in JSON.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// A decision without its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema, IntoStaticStr, VariantArray)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
#[strum(serialize_all = "snake_case")]
pub enum DecisionKind {
    /// Run the call.
    Approve,
    /// Run it with other arguments.
    Edit,
    /// Refuse it.
    Reject,
    /// Answer in its place.
    Respond,
}

impl DecisionKind {
    pub(crate) fn all() -> Vec<Self> {
        Self::VARIANTS.to_vec()
    }

    /// Returns the kind as it is spelled in JSON.
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}
