//! Holds the result of an isolated subagent's `task` call back, until the commit that merges the subagent's changes.
//!
//! The call counts as running meanwhile. If the node stops, the next lease holder writes the result again.

use crate::core::journal::{ExecutionOutcome, JournalEntry, JournalFact};
use crate::core::machine::{DriverEffect, ForkId, MachineState};
use crate::core::protocol::FrameId;
use crate::engine::driver::effect_output::EffectOutput;

/// An isolated subagent that has ended, and whose changes are still in its fork.
pub struct ReturnedFork {
    pub fork: ForkId,
    pub caller: FrameId,
    /// Whether the subagent gave an answer, as opposed to failing.
    pub is_completed: bool,
    /// The effect that wrote the result.
    pub effect: DriverEffect,
    /// The entries that finish the `task` call.
    pub entries: Vec<JournalEntry>,
}

/// The returned forks of one execution, oldest first.
#[derive(Default)]
pub struct ReturnedForks(pub Vec<ReturnedFork>);

impl ReturnedForks {
    /// Takes the entries out of an effect's output if they finish an isolated subagent's call, and then returns its fork.
    pub(in crate::engine::driver) fn hold(
        &mut self,
        state: &MachineState,
        effect: &DriverEffect,
        output: &mut EffectOutput,
    ) -> Option<ForkId> {
        let DriverEffect::RunCall { frame, call_id } = effect else { return None };
        let child = state.frame(state.open_call(*frame, call_id)?.child?)?;
        let fork = child.own_fork.as_ref()?.id;
        if !output.entries.iter().any(|entry| matches!(entry.fact, JournalFact::CallFinished { .. })) {
            return None;
        }
        // The file of an oversized result is captured at once, and the result that names it follows.
        output.writing_calls.clear();
        self.0.push(ReturnedFork {
            fork,
            caller: *frame,
            is_completed: matches!(child.outcome(), Some(ExecutionOutcome::Completed { .. })),
            effect: effect.clone(),
            entries: std::mem::take(&mut output.entries),
        });
        Some(fork)
    }

    pub fn has(&self, effect: &DriverEffect) -> bool {
        self.0.iter().any(|returned| returned.effect == *effect)
    }
}
