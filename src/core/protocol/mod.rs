//! The types that every other module shares. This module imports nothing from the rest of the crate.
//!
//! The doc comments on types that derive `ToSchema` or `IntoParams` are part of the OpenAPI document.

mod agent_id;
mod changes;
mod checkpoint;
mod conversation;
mod error;
mod event;
mod ids;
mod input;
mod interrupt;
mod json;
mod message;
mod model_call;
mod money;
mod offered_file;
mod owner;
mod paging;
mod process;
mod reminder;
mod resource;
mod run;
mod sign_in;
mod standing_approval;
mod start_request;
mod store;
mod tenant;
mod tool;
mod usage_report;
mod user_attributes;
mod user_storage;
mod webhook;
mod worker_call;

pub use agent_id::agent_id;
pub use changes::{ChangeConflict, ChangeSummary, WRITE_CHANGES};
pub use checkpoint::{BranchedThread, Checkpoint, CheckpointDiff, CheckpointKind, FileChange, FileDiff, RevertOutcome};
pub use conversation::{
    AssistantReply, ConversationTurn, ReplyPart, ToolArgs, ToolCall, ToolResult, TurnBlock, join_text_blocks,
};
pub use error::{ErrorCode, RequestError};
pub use event::{Event, EventBody};
pub use ids::{ExecutionId, FrameId, JournalPosition, ThreadId, Timestamp, new_id};
pub use input::{
    Binary, DescribedInErrors, ImageUrl, InputBlock, InputCall, InputMessage, InputRole, InputStatus, TextOr,
};
pub use interrupt::{ApprovalScope, Decision, DecisionKind, InboxInterrupt, Interrupt, InterruptKind};
pub use json::{
    MAX_JSON_DEPTH, RESERVED_JSON_KEY, check_metadata, check_metadata_size, check_storable, contains_fields,
    has_equal_fields, nests_within,
};
pub use message::{CallOutcome, Content, ContentBlock, Message, MessageCall, ResultStatus, Role};
pub use model_call::{ModelCall, ModelCallOutcome, ModelCallReport, RetryProgress, Usage};
pub use money::Usd;
pub use offered_file::OfferedFile;
pub use owner::{Owner, UserRole};
pub use paging::{PageRequest, check_limit};
pub use process::{ProcessStatus, ThreadProcess};
pub use resource::{
    Execution, ExecutionError, ExecutionErrorCode, ExecutionStatus, FileInfo, FileKind, Metadata, Page, Thread,
    ThreadState, ThreadStatus,
};
pub use run::{ExecutionRun, RunStatus};
pub use sign_in::{SIGN_IN_CALLBACK_PATH, SignIn};
pub use standing_approval::StandingApproval;
pub use start_request::{Limits, OnBusy, StartRequest};
pub use store::{Namespace, StoreItem, check_key, check_namespace};
pub use tenant::Tenant;
pub use tool::{ClientDeclaration, Todo, TodoStatus, ToolError, ToolErrorCode, ToolSpec};
pub use usage_report::{UsageGroup, UsageGrouping, UsageRequest, UtcDay, is_usage_label};
pub use user_attributes::{TrustedNames, UserAttributes, check_group_name, check_trusted_name};
pub use user_storage::UserStorage;
pub use webhook::{Delivery, DeliveryStatus, Webhook, WebhookEvent};
pub use worker_call::{CallId, WorkerAnswer, WorkerCall, WorkerCallKind, WorkerCallOutcome};

mod etag;
mod thread_search;

pub use etag::StoreEtag;
pub use thread_search::{DetailedThreadStatus, ThreadSortKey};
