//! The points at which `holdfast test` steps into an execution. An agent that is not under test has none of them.

use futures_util::future::BoxFuture;
use serde_json::Value;
use tokio_util::sync::DropGuard;

use crate::core::protocol::{FrameId, ToolArgs, ToolErrorCode};
use crate::expectation::ExpectationCheck;

/// Stands in for everything outside the sandbox while a recorded thread is replayed.
pub(crate) trait Replay: Send + Sync {
    /// Tells which `task` call a subagent works for, before its model is asked.
    fn note_subagent(&self, frame: FrameId, task_call: &str);

    /// Waits until the call that came before this one in the record has ended. The call ends when the guard is dropped.
    fn wait_for_turn<'a>(&'a self, call_id: &'a str) -> BoxFuture<'a, Option<DropGuard>>;

    /// Returns the guard that ends the turn of a `task` call. That turn began with the subagent's answer.
    fn end_of_task(&self, call_id: &str) -> Option<DropGuard>;

    /// Returns whether the call gets an answer in place of running.
    fn answers(&self, call_id: &str, name: &str, args: &ToolArgs) -> bool;

    /// Returns the call's answer, or `None` if the call is to run.
    fn take_answer(&self, call_id: &str, name: &str, args: &ToolArgs) -> Option<ReplayedAnswer>;

    /// Returns whether the model's replies come from the record, so that the `after_model` hooks have already seen them.
    fn supplies_replies(&self) -> bool;

    /// Answers an event in place of a hook that is not run.
    fn answer_hook(&self, event: &Value) -> Value;

    /// Returns what is to be checked in place of the next request to a model, once the test's turns are over.
    fn final_check(&self) -> Option<ExpectationCheck>;

    fn report_final_check(&self, failures: Vec<String>);
}

/// What an outside call gave when it was recorded.
pub(crate) struct ReplayedAnswer {
    pub text: String,
    pub error: Option<ToolErrorCode>,
    /// By agent path.
    pub files: Vec<(String, ReplayedFile)>,
}

/// What is to be at a path.
pub(crate) enum ReplayedFile {
    Absent,
    Link(String),
    File { bytes: Vec<u8>, is_executable: bool },
}
