//! Calls that wait for a person, and what the person can answer.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Args;

/// A call that waits for a decision.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct Interrupt {
    /// 32 lowercase hex digits.
    pub id: String,
    pub kind: InterruptKind,
    pub tool_call_id: String,
    pub name: String,
    #[schema(value_type = Object)]
    pub args: Args,
    pub subagent_name: Option<String>,
    pub allowed_decisions: Vec<DecisionKind>,
    /// A unified diff, for a file change.
    pub preview: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum InterruptKind {
    Approval,
    Question,
}

/// A person's answer to an interrupt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "snake_case", deny_unknown_fields)]
pub enum Decision {
    /// Run the call as it is.
    // With braces, serde refuses stray fields such as `args`, which a unit variant would ignore.
    Approve {},
    /// Run it with these arguments in place of the model's.
    Edit {
        #[schema(value_type = Object)]
        args: Args,
    },
    /// Do not run it. The model gets an error with the message.
    Reject {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        message: Option<String>,
    },
    /// Do not run it. The model gets the message as the call's result.
    Respond { message: String },
}

impl Decision {
    pub fn kind(&self) -> DecisionKind {
        match self {
            Self::Approve {} => DecisionKind::Approve,
            Self::Edit { .. } => DecisionKind::Edit,
            Self::Reject { .. } => DecisionKind::Reject,
            Self::Respond { .. } => DecisionKind::Respond,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DecisionKind {
    Approve,
    Edit,
    Reject,
    Respond,
}

impl DecisionKind {
    pub const ALL: [Self; 4] = [Self::Approve, Self::Edit, Self::Reject, Self::Respond];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Approve => "approve",
            Self::Edit => "edit",
            Self::Reject => "reject",
            Self::Respond => "respond",
        }
    }
}
