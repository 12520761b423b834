//! The vocabulary that every other module shares. It imports nothing of ours.

mod checkpoint;
mod conversation;
mod error;
mod event;
mod ids;
mod interrupt;
mod json;
mod message;
mod model_call;
mod reminder;
mod resource;
mod run;
mod store;
mod tool;
mod webhook;

pub use checkpoint::{Branched, Checkpoint, CheckpointKind, Diff, FileChange, FileDiff};
pub use conversation::{Args, Block, Part, Reply, ToolCall, ToolResult, Turn, text_of};
pub use error::{Error, ErrorCode, word};
pub use event::{Event, EventBody};
pub use ids::{ExecutionId, Owner, Position, ThreadId, Timestamp, new_id};
pub use interrupt::{Decision, DecisionKind, Interrupt, InterruptKind};
pub use json::{MAX_JSON_DEPTH, nests_within};
pub use message::{CallOutcome, Content, ContentBlock, Message, MessageCall, ResultStatus, Role};
pub use model_call::{ModelCall, ModelCallOutcome, ModelCallReport, Try, Usage};
pub use resource::{
    Execution, ExecutionError, ExecutionErrorCode, ExecutionStatus, FileInfo, FileKind, Metadata, Page, Thread,
    ThreadState, ThreadStatus,
};
pub use run::{Run, RunStatus};
pub use store::{Namespace, StoreItem, check_key, check_namespace};
pub use tool::{Todo, TodoStatus, ToolError, ToolErrorCode, ToolSpec};
pub use webhook::{Delivery, DeliveryStatus, Webhook, WebhookEvent};
