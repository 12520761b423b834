//! The machine's state, and what can be read from it. `transition` changes the state, and `decide` works out what
//! follows from it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::batch::{CallBatch, OpenToolCall, UndecidedCall};
use super::execution::ExecutionState;
use super::forks::{FileFork, ForkId};
use super::frame::AgentFrame;
use super::frame_tree::{FrameTree, SHORT_STRINGS_PER_ENTRY};
use super::processes::RecordedProcesses;
use super::staging_state::StagingState;
use crate::core::journal::{AgentSetup, GrantedApproval, RemoteTask, TimestampAsMillis};
use crate::core::protocol::{ExecutionId, FrameId, JournalPosition, Timestamp};

/// The state of one thread, after the entries of its journal have been applied up to some position.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MachineState {
    pub(super) head: JournalPosition,
    /// The time of the entries that are being applied.
    #[serde(with = "TimestampAsMillis")]
    pub(super) now: Timestamp,
    /// The unfinished executions, oldest first. Only the first can have started.
    pub(super) executions: VecDeque<ExecutionState>,
    pub(super) frames: FrameTree,
    pub(super) approvals: Vec<GrantedApproval>,
    pub(super) files_changed_at: JournalPosition,
    pub(super) is_seeded: bool,
    pub(super) staging: StagingState,
    /// The version that the agent knows of each file in a store mount, by agent path.
    pub(super) store_versions: BTreeMap<String, String>,
    pub(super) handed_files: Arc<BTreeSet<String>>,
    pub(super) remote_tasks: Arc<Vec<RemoteTask>>,
    pub(super) processes: Arc<RecordedProcesses>,
}

impl MachineState {
    /// Returns the position of the last entry that was applied.
    pub fn head(&self) -> JournalPosition {
        self.head
    }

    /// Returns about how many entries could be replayed in the time that it takes to store this state or read it back.
    pub fn snapshot_cost(&self) -> usize {
        self.frames.snapshot_cost()
            + self.executions.len()
            + self.approvals.len()
            + self.remote_tasks.len()
            + (self.store_versions.len() + self.handed_files.len()) / SHORT_STRINGS_PER_ENTRY
    }

    /// Returns the oldest unfinished execution, which is the only one that can run.
    pub fn current_execution(&self) -> Option<&ExecutionState> {
        self.executions.front()
    }

    /// Returns the ids of the unfinished executions, oldest first.
    pub fn unfinished_executions(&self) -> impl Iterator<Item = ExecutionId> {
        self.executions.iter().map(|execution| execution.id)
    }

    /// Returns the setup with which an agent last began. `agent` has the names that lead to it from the main agent.
    pub fn setup(&self, agent: &[String]) -> Option<&Arc<AgentSetup>> {
        self.frames.setups().get(agent)
    }

    /// Returns the last setup of every agent that has run in this thread.
    pub fn setups(&self) -> impl Iterator<Item = (&Vec<String>, &Arc<AgentSetup>)> {
        self.frames.setups().iter()
    }

    /// Returns the paths of the files that subagents have handed to a supervisor.
    pub fn handed_files(&self) -> &Arc<BTreeSet<String>> {
        &self.handed_files
    }

    /// Returns the tasks that were started on other servers, oldest first. They outlast executions and summaries.
    pub fn remote_tasks(&self) -> &Arc<Vec<RemoteTask>> {
        &self.remote_tasks
    }

    /// Returns whether the thread has neither been seeded nor started an execution.
    pub fn can_be_seeded(&self) -> bool {
        !self.is_seeded && self.setup(&[]).is_none()
    }

    pub fn staging(&self) -> &StagingState {
        &self.staging
    }

    /// Returns what the journal says of the thread's background processes.
    pub fn processes(&self) -> &Arc<RecordedProcesses> {
        &self.processes
    }

    /// Returns the position of the last entry that changed files.
    pub fn files_changed_at(&self) -> JournalPosition {
        self.files_changed_at
    }

    /// Returns the version that the agent knows of a file in a store mount.
    pub fn known_store_version(&self, path: &str) -> Option<&String> {
        self.store_versions.get(path)
    }

    /// Returns the id of the `task` call that a subagent works for.
    pub fn task_call_of(&self, subagent: FrameId) -> Option<&str> {
        self.frames.iter().find_map(|(_, frame)| frame.batch()?.task_call_of(subagent))
    }

    pub fn frame(&self, id: FrameId) -> Option<&AgentFrame> {
        self.frames.get(id)
    }

    /// Returns the forks of the isolated subagents whose `task` calls have no result yet, oldest first.
    pub fn forks(&self) -> impl Iterator<Item = &FileFork> {
        self.frames.forks()
    }

    /// Returns the fork that an agent works on, or `None` if it works on the thread's own files.
    pub fn fork_of(&self, frame: FrameId) -> Option<&FileFork> {
        self.frame(self.frame(frame)?.fork?.owner)?.own_fork.as_ref()
    }

    /// Returns a call of a frame's last reply, if the call has no result yet.
    pub fn open_call(&self, frame: FrameId, call_id: &str) -> Option<&OpenToolCall> {
        self.batch(frame)?.open_call(call_id)
    }

    /// Returns the running calls that may be changing the thread's files, in all frames.
    pub fn writing_calls(&self) -> impl Iterator<Item = &OpenToolCall> {
        self.writing_calls_in(None)
    }

    /// Like [`Self::writing_calls`], for one fork, or for the thread's own files.
    pub fn writing_calls_in(&self, fork: Option<ForkId>) -> impl Iterator<Item = &OpenToolCall> {
        let frames = self.frames.iter().map(|(_, frame)| frame).filter(move |frame| frame.fork == fork);
        frames.filter_map(AgentFrame::batch).flat_map(CallBatch::writing_calls)
    }

    /// Returns the approved calls of a frame that have a preview and have not started.
    pub fn previewed_calls(&self, frame: FrameId) -> Vec<OpenToolCall> {
        self.batch(frame).into_iter().flat_map(CallBatch::previewed_calls).cloned().collect()
    }

    /// Returns the calls that wait for a person or for the client, each with the frame that made it.
    pub fn undecided_calls(&self) -> impl Iterator<Item = (&AgentFrame, UndecidedCall)> {
        self.frames.undecided_calls()
    }

    /// Returns the calls that are before the application's workers, each with the frame that made it.
    pub fn calls_awaiting_workers(&self) -> impl Iterator<Item = (FrameId, &OpenToolCall)> {
        self.frames.iter().flat_map(|(id, frame)| {
            frame.batch().into_iter().flat_map(CallBatch::calls_awaiting_workers).map(move |call| (id, call))
        })
    }

    pub fn awaits_workers(&self) -> bool {
        self.calls_awaiting_workers().next().is_some()
    }

    /// Sets the time with which the next entries will be stored.
    pub fn set_clock(&mut self, now: Timestamp) {
        self.now = now;
    }

    pub(super) fn batch(&self, frame: FrameId) -> Option<&CallBatch> {
        self.frames.get(frame)?.batch()
    }
}
