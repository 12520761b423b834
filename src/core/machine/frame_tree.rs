//! The tree of agents at work in a thread: the main agent, and a subagent for each open `task` call.
//!
//! A subagent's frame id is the position of the entry that began it, so a child always sorts after its parent.
//!
//! The tree's width is the number of its leaves: the model requests and tool calls that can be in flight at once. An agent
//! passes its own place on to the first of its running calls, and through a `task` call to the subagent. Only a call that
//! runs beside another call of the same reply makes the tree wider, so only such a call ever waits for a place. Every
//! agent can therefore always go on, and the number of frames is at most the width times the depth.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::batch::{CallBatch, UndecidedCall};
use super::driver_interface::{DriverEffect, TransitionResult};
use super::forks::{FileFork, ForkId};
use super::frame::AgentFrame;
use crate::core::journal::{AgentSetup, JournalFact, map_as_pairs};
use crate::core::protocol::{
    AssistantReply, ConversationTurn, FrameId, JournalPosition, ReplyPart, Timestamp, ToolResult, TurnBlock,
};

/// The most model requests and tool calls that one execution has in flight, in all its agents together.
pub(super) const MAX_TREE_WIDTH: usize = 64;
/// About this many short strings, such as ids and paths, take as long to store as one entry takes to replay.
pub(super) const SHORT_STRINGS_PER_ENTRY: usize = 16;

/// The frames of a thread's running agents, and what those agents share.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct FrameTree {
    frames: BTreeMap<FrameId, AgentFrame>,
    /// The last setup of each agent, by the names that lead to the agent. An entry omits a setup that has not changed.
    #[serde(with = "map_as_pairs")]
    setups: BTreeMap<Vec<String>, Arc<AgentSetup>>,
    /// The id of every tool call that any agent has made in this thread.
    used_call_ids: HashSet<String>,
}

impl Default for FrameTree {
    fn default() -> Self {
        Self {
            frames: [(FrameId::MAIN, AgentFrame::default())].into(),
            setups: BTreeMap::new(),
            used_call_ids: HashSet::new(),
        }
    }
}

impl FrameTree {
    pub fn get(&self, id: FrameId) -> Option<&AgentFrame> {
        self.frames.get(&id)
    }

    pub fn get_mut(&mut self, id: FrameId) -> TransitionResult<&mut AgentFrame> {
        self.frames.get_mut(&id).ok_or("its frame is unknown")
    }

    /// Returns the frames, with each parent before its children.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (FrameId, &AgentFrame)> {
        self.frames.iter().map(|(id, frame)| (*id, frame))
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut AgentFrame> {
        self.frames.values_mut()
    }

    pub fn batches_mut(&mut self) -> impl Iterator<Item = &mut CallBatch> {
        self.all_mut().filter_map(AgentFrame::batch_mut)
    }

    /// Returns about how many entries could be replayed in the time that it takes to store the frames.
    pub fn snapshot_cost(&self) -> usize {
        let turns: usize = self.frames.values().map(|frame| frame.history.turns.len()).sum();
        turns + self.used_call_ids.len() / SHORT_STRINGS_PER_ENTRY
    }

    pub fn setups(&self) -> &BTreeMap<Vec<String>, Arc<AgentSetup>> {
        &self.setups
    }

    /// Remembers `new_setup` if an entry has one, and returns the setup that now applies to the agent.
    pub fn resolve_setup(
        &mut self,
        agent: &[String],
        new_setup: Option<&Arc<AgentSetup>>,
    ) -> TransitionResult<Arc<AgentSetup>> {
        if let Some(setup) = new_setup {
            self.setups.insert(agent.to_vec(), setup.clone());
        }
        self.setups.get(agent).cloned().ok_or("the agent has no setup")
    }

    pub fn forbid_undoing(&mut self) {
        self.batches_mut().for_each(CallBatch::forbid_undoing);
    }

    /// Like [`Self::forbid_undoing`], for the agents that work on one fork, or on the thread's own files.
    pub fn forbid_undoing_in(&mut self, fork: Option<ForkId>) {
        let frames = self.all_mut().filter(|frame| frame.fork == fork);
        frames.filter_map(AgentFrame::batch_mut).for_each(CallBatch::forbid_undoing);
    }

    pub fn forks(&self) -> impl Iterator<Item = &FileFork> {
        self.frames.values().filter_map(|frame| frame.own_fork.as_ref())
    }

    fn free_fork_folder(&self) -> usize {
        let mut folder = 0;
        while self.forks().any(|fork| fork.id.folder == folder) {
            folder += 1;
        }
        folder
    }

    /// Replaces each call id in a reply that the thread has already used. A model knows only its own conversation, but
    /// decisions and events name a call by its id alone.
    pub fn make_call_ids_unique(&self, reply: &mut AssistantReply, position: JournalPosition) {
        for (index, part) in reply.parts.iter_mut().enumerate() {
            if let ReplyPart::Call(call) = part
                && self.used_call_ids.contains(&call.id)
            {
                call.id = format!("holdfast_{}_{index}", position.0);
            }
        }
    }

    /// Applies an entry about the agent of one frame.
    pub fn apply(
        &mut self,
        id: FrameId,
        fact: &JournalFact,
        position: JournalPosition,
        now: Timestamp,
    ) -> TransitionResult {
        if let JournalFact::Delegated { call_id, agent, setup, fork } = fact {
            let setup = self.resolve_setup(agent, setup.as_ref())?;
            let child_id = FrameId(position.0);
            let mut child = AgentFrame::new(agent.clone());
            child.fork = self.get_mut(id)?.fork;
            if let Some(base) = fork {
                let fork_id = ForkId { owner: child_id, folder: self.free_fork_folder() };
                child.fork = Some(fork_id);
                child.own_fork = Some(FileFork::new(fork_id, call_id, *base));
            }
            let task = self.get_mut(id)?.require_batch()?.delegate(call_id, child_id)?;
            child.begin(std::iter::once(Arc::new(ConversationTurn::User(vec![TurnBlock::Text(task.into())]))), setup);
            self.frames.insert(child_id, child);
            return Ok(());
        }
        if let JournalFact::ModelReplied { reply, .. } = fact {
            self.used_call_ids.extend(reply.calls().map(|call| call.id.clone()));
        }
        if let JournalFact::ForkChanged { .. } = fact {
            let fork = self.get_mut(id)?.fork;
            self.forbid_undoing_in(fork);
        }
        if let JournalFact::CallFinished { result } = fact {
            self.remove_subagent_of(id, &result.call_id)?;
        }
        self.get_mut(id)?.apply(fact, position, now)
    }

    /// Removes the frame of the subagent that a call began, if the call began one.
    fn remove_subagent_of(&mut self, parent: FrameId, call_id: &str) -> TransitionResult {
        let child_id = self.get(parent).and_then(|frame| frame.batch()?.open_call(call_id)?.child);
        let Some(mut child) = child_id.and_then(|id| self.frames.remove(&id)) else { return Ok(()) };
        // No subagent reads another result once the execution is ending, so the notes travel up to the main agent's.
        if parent != FrameId::MAIN {
            self.get_mut(parent)?.set_aside_notes.append(&mut child.set_aside_notes);
        }
        child.end()
    }

    /// Drops the subagents, and ends the main agent's turn with these results for its open calls.
    pub fn rewind(&mut self, results: &[ToolResult]) -> TransitionResult {
        self.frames.retain(|id, _| *id == FrameId::MAIN);
        let main = self.get_mut(FrameId::MAIN)?;
        for result in results {
            main.finish_call(result)?;
        }
        main.end()
    }

    /// Drops the subagents, and ends the main agent's turn. Calls that are still open get no result.
    pub fn abandon_open_calls(&mut self) {
        self.frames.retain(|id, _| *id == FrameId::MAIN);
        self.all_mut().for_each(AgentFrame::keep_finished_results);
    }

    pub fn undecided_calls(&self) -> impl Iterator<Item = (&AgentFrame, UndecidedCall)> {
        self.frames.values().flat_map(|frame| {
            let calls = frame.batch().into_iter().flat_map(CallBatch::undecided_calls);
            frame.sign_in.iter().map(UndecidedCall::awaiting_user).chain(calls).map(move |call| (frame, call))
        })
    }

    /// Returns whether one more call may start beside the running calls of its reply.
    pub fn can_widen(&self) -> bool {
        let batches = self.frames.values().filter_map(AgentFrame::batch);
        let added_places: usize = batches.map(|batch| batch.running_calls().skip(1).count()).sum();
        1 + added_places < MAX_TREE_WIDTH
    }

    /// Returns the earliest time at which a waiting agent may ask its model again.
    pub fn next_retry_at(&self, now: Timestamp) -> Option<Timestamp> {
        self.frames.values().filter_map(|frame| frame.retry_at(now)).min()
    }

    /// Returns the model requests, checks and tool calls that should be running.
    pub fn effects(&self, now: Timestamp) -> Vec<DriverEffect> {
        let mut effects = Vec::new();
        for (id, frame) in self.iter() {
            if let Some(retry) = frame.next_request()
                && frame.retry_at(now).is_none()
                && frame.sign_in.is_none()
            {
                effects.push(DriverEffect::AskModel { frame: id, retry: retry.clone() });
            }
            if frame.unchecked_answer().is_some() {
                effects.push(DriverEffect::CheckAnswer { frame: id });
            }
            // A `task` call runs twice: once to begin its subagent, and once to write the result when the subagent has
            // finished.
            let is_working = |child: FrameId| self.get(child).is_some_and(|child| child.outcome().is_none());
            for call in frame.batch().into_iter().flat_map(CallBatch::running_calls) {
                if !call.child.is_some_and(is_working) {
                    effects.push(DriverEffect::RunCall { frame: id, call_id: call.id.clone() });
                }
            }
        }
        effects
    }
}
