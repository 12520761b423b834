//! The tree of agents at work in a thread: the main one, and a frame for each `task` call that is open.
//!
//! A subagent's frame is named by the position of the entry that began it, so a child always sorts after its parent.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::batch::Batch;
use super::{Applied, Effect, Frame, Undecided};
use crate::core::journal::{Fact, FrameId, Setup, pairs};
use crate::core::protocol::{Block, Part, Position, Reply, Timestamp, ToolResult, Turn};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Frames {
    frames: BTreeMap<FrameId, Frame>,
    /// The last setup of each agent, which an entry leaves out where it is the same.
    #[serde(with = "pairs")]
    setups: BTreeMap<Vec<String>, Arc<Setup>>,
    call_ids: HashSet<String>,
}

impl Default for Frames {
    fn default() -> Self {
        Self { frames: [(FrameId::MAIN, Frame::default())].into(), setups: BTreeMap::new(), call_ids: HashSet::new() }
    }
}

impl Frames {
    pub fn get(&self, id: FrameId) -> Option<&Frame> {
        self.frames.get(&id)
    }

    pub fn get_mut(&mut self, id: FrameId) -> Result<&mut Frame, &'static str> {
        self.frames.get_mut(&id).ok_or("its frame is unknown")
    }

    /// Parents first.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (FrameId, &Frame)> {
        self.frames.iter().map(|(id, frame)| (*id, frame))
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Frame> {
        self.frames.values_mut()
    }

    pub fn weight(&self) -> usize {
        self.frames.values().map(|frame| frame.history.turns.len()).sum::<usize>() + self.call_ids.len() / 16
    }

    pub fn setups(&self) -> &BTreeMap<Vec<String>, Arc<Setup>> {
        &self.setups
    }

    /// The setup that an entry gives, or else the agent's last.
    pub fn settle(&mut self, agent: &[String], given: Option<&Arc<Setup>>) -> Result<Arc<Setup>, &'static str> {
        self.setups.extend(given.map(|setup| (agent.to_vec(), setup.clone())));
        self.setups.get(agent).cloned().ok_or("the agent has no setup")
    }

    pub fn forbid_undoing(&mut self) {
        self.all_mut().filter_map(Frame::batch_mut).for_each(Batch::forbid_undoing);
    }

    /// A model knows only its own conversation, and decisions and events name a call by its id alone.
    pub fn make_ids_unique(&self, reply: &mut Reply, position: Position) {
        for (index, part) in reply.parts.iter_mut().enumerate() {
            if let Part::Call(call) = part
                && self.call_ids.contains(&call.id)
            {
                call.id = format!("holdfast_{}_{index}", position.0);
            }
        }
    }

    pub fn apply(&mut self, id: FrameId, fact: &Fact, position: Position, now: Timestamp) -> Applied {
        match fact {
            Fact::Delegated { call_id, agent, setup } => {
                let setup = self.settle(agent, setup.as_ref())?;
                let mut child = Frame::of(agent.clone());
                let batch = self.get_mut(id)?.batch_mut().ok_or("the agent is in another phase")?;
                let task = batch.delegate(call_id, FrameId(position.0))?;
                child.begin([Arc::new(Turn::User(vec![Block::Text(task.into())]))].into_iter(), setup);
                self.frames.insert(FrameId(position.0), child);
                return Ok(());
            }
            Fact::ModelReplied { reply, .. } => self.call_ids.extend(reply.calls().map(|call| call.id.clone())),
            Fact::CallFinished { result } => {
                let child = self.get(id).and_then(|frame| frame.batch()?.open_call(&result.call_id)?.child);
                child.and_then(|child| self.frames.remove(&child)).map_or(Ok(()), |mut child| child.end())?;
            }
            _ => {}
        }
        self.get_mut(id)?.apply(fact, position, now)
    }

    /// Drops the subagents, and ends the main agent's turn with these results.
    pub fn abandon(&mut self, results: &[ToolResult], position: Position, now: Timestamp) -> Applied {
        self.frames.retain(|id, _| *id == FrameId::MAIN);
        let main = self.get_mut(FrameId::MAIN)?;
        results
            .iter()
            .try_for_each(|result| main.apply(&Fact::CallFinished { result: result.clone() }, position, now))?;
        main.end()
    }

    /// Drops the subagents, and ends the main agent's turn with no results for the calls that have none.
    pub fn abandon_open_calls(&mut self) {
        self.frames.retain(|id, _| *id == FrameId::MAIN);
        self.all_mut().for_each(Frame::keep_finished_results);
    }

    pub fn undecided(&self) -> impl Iterator<Item = (&Frame, Undecided)> {
        self.frames
            .values()
            .flat_map(|frame| frame.batch().into_iter().flat_map(Batch::undecided).map(move |it| (frame, it)))
    }

    /// The first time at which a model that is waited for may be asked again.
    pub fn waits_until(&self, now: Timestamp) -> Option<Timestamp> {
        self.frames.values().filter_map(|frame| frame.waits_until(now)).min()
    }

    pub fn effects(&self, now: Timestamp) -> Vec<Effect> {
        let mut effects = Vec::new();
        for (id, frame) in self.iter() {
            let asking = frame.asking().filter(|_| frame.waits_until(now).is_none());
            effects.extend(asking.map(|retry| Effect::AskModel { frame: id, retry: retry.clone() }));
            // A `task` call runs twice: to begin its subagent, and to word the result once that has finished.
            let waits = |child: FrameId| self.get(child).is_some_and(|child| child.outcome().is_none());
            let calls =
                frame.batch().into_iter().flat_map(Batch::running).filter(|call| !call.child.is_some_and(waits));
            effects.extend(calls.map(|call| Effect::RunCall { frame: id, call_id: call.id.clone() }));
        }
        effects
    }
}
