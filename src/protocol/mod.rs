//! The vocabulary that every other module shares. It imports nothing of ours.

mod conversation;
mod interrupt;
mod tool;

pub use conversation::{Args, Block, Part, Reply, ToolCall, ToolResult, Turn, text_of};
pub use interrupt::{Decision, DecisionKind, Interrupt, InterruptKind};
pub use tool::{Todo, TodoStatus, ToolError, ToolErrorCode, ToolSpec};

mod model_call;
pub use model_call::{ModelCall, Try, Usage};
