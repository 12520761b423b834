//! A decision that lasts for the rest of a thread, as clients see it.

use serde::Serialize;
use utoipa::ToSchema;

use super::{ApprovalScope, ToolArgs};

/// An `approve_always` decision that is in force.
#[derive(Clone, Debug, PartialEq, Serialize, ToSchema)]
pub struct StandingApproval {
    /// The id of the interrupt that it answered.
    pub id: String,
    /// The name of the tool.
    pub tool: String,
    pub scope: ApprovalScope,
    /// The arguments that a call must have. Null for the scope `tool`.
    #[schema(value_type = Option<Object>)]
    pub args: Option<ToolArgs>,
    /// The subagent whose calls it covers. Null for the main agent, whose `general-purpose` subagent is covered too.
    pub subagent_name: Option<String>,
    /// The one secret file, or file under an `interrupt` rule, that it opens. Absent where it opens none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guarded_path: Option<String>,
}
