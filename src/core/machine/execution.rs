//! The state of one execution, from its request until it ends.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::budget_meter::BudgetMeter;
use super::driver_interface::TransitionResult;
use super::staging_state::ChangeReview;
use crate::core::journal::{ExecutionOutcome, ExecutionRequest, InputTurn, PendingInterrupt};
use crate::core::protocol::{
    ClientDeclaration, Decision, ExecutionError, ExecutionErrorCode, ExecutionId, JournalPosition, Usd,
};

/// An execution fails when this many lease holders in a row have stopped without recording a reply or a result.
pub(super) const MAX_RECOVERIES: u32 = 5;
/// How often one execution asks its user to sign in to the same MCP server.
const MAX_SIGN_INS: u32 = 3;

/// What the machine knows about an execution that has not ended.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExecutionState {
    pub id: ExecutionId,
    pub request: Arc<ExecutionRequest>,
    /// The position of the `Requested` entry.
    pub requested_at: JournalPosition,
    /// The tools and notes that the client has declared.
    pub client: Option<Arc<ClientDeclaration>>,
    /// Whether the request's files were written before the start, as the thread was seeded.
    pub has_written_files: bool,
    pub review: ChangeReview,
    pub(super) stage: ExecutionStage,
    /// How the execution will end, once a cancel or a failure has decided that.
    pub(super) closing_outcome: Option<ExecutionOutcome>,
    /// The number of takeovers since the last reply or tool result.
    pub(super) recoveries: u32,
    /// Whether the request's input has joined the conversation although the execution never started.
    pub(super) joined_without_starting: bool,
    /// The steering input that has not joined the conversation yet, oldest first.
    pub(super) steering_queue: VecDeque<SteeringInput>,
    pub(super) meter: BudgetMeter,
    /// The calls that a person has been asked about, and that are still undecided.
    pub(super) pending_interrupts: Vec<PendingInterrupt>,
    /// How often the user has been asked to sign in, by the server's name. A rejection uses up all the tries.
    sign_ins: BTreeMap<String, u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum ExecutionStage {
    Queued,
    Running,
    Paused,
}

/// The messages of a `Steered` entry, with the position of that entry.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct SteeringInput {
    pub position: JournalPosition,
    pub messages: Vec<InputTurn>,
}

impl ExecutionState {
    pub(super) fn queued(id: ExecutionId, request: Arc<ExecutionRequest>, requested_at: JournalPosition) -> Self {
        Self {
            id,
            request,
            requested_at,
            client: None,
            has_written_files: false,
            review: ChangeReview::default(),
            stage: ExecutionStage::Queued,
            closing_outcome: None,
            recoveries: 0,
            joined_without_starting: false,
            steering_queue: VecDeque::new(),
            meter: BudgetMeter::default(),
            pending_interrupts: Vec::new(),
            sign_ins: BTreeMap::new(),
        }
    }

    pub fn has_started(&self) -> bool {
        self.stage != ExecutionStage::Queued
    }

    /// Returns whether steering input is waiting to join the conversation.
    pub fn has_steering_input(&self) -> bool {
        !self.steering_queue.is_empty()
    }

    /// Returns whether the execution is about to end, so that its effects should be stopped.
    pub fn is_closing(&self) -> bool {
        self.closing_outcome.is_some()
    }

    pub fn is_cancelled(&self) -> bool {
        matches!(self.closing_outcome, Some(ExecutionOutcome::Cancelled {}))
    }

    /// Returns how many tokens are left, or `None` if the budget does not limit tokens.
    pub fn tokens_left(&self) -> Option<u64> {
        self.meter.tokens_left()
    }

    /// Returns how much money is left, or `None` if the budget does not limit cost.
    pub fn cost_left(&self) -> Option<Usd> {
        self.meter.cost_left()
    }

    /// Returns the calls that a person has been asked about, and that are still undecided.
    pub fn pending_interrupts(&self) -> &[PendingInterrupt] {
        &self.pending_interrupts
    }

    /// Returns the names of the MCP servers that the user is not asked to sign in to again.
    pub fn given_up_sign_ins(&self) -> Vec<String> {
        self.sign_ins.iter().filter(|(_, count)| **count >= MAX_SIGN_INS).map(|(server, _)| server.clone()).collect()
    }

    /// Counts the sign-ins that these decisions end. Subagents that ask for the same server in one pause count once.
    pub(super) fn count_sign_ins(&mut self, decisions: &BTreeMap<String, Decision>) {
        let earlier = self.sign_ins.clone();
        for interrupt in &self.pending_interrupts {
            let Some(request) = interrupt.request.as_ref().filter(|request| request.is_sign_in()) else { continue };
            let count = match decisions.get(&interrupt.call_id) {
                Some(Decision::Reject { .. }) => MAX_SIGN_INS,
                Some(_) => earlier.get(request.server()).map_or(1, |count| count + 1),
                None => continue,
            };
            let counted = self.sign_ins.entry(request.server().into()).or_default();
            *counted = count.max(*counted);
        }
    }

    /// Returns whether the request's input is in the conversation.
    pub(super) fn has_joined_conversation(&self) -> bool {
        self.has_started() || self.joined_without_starting
    }

    /// Decides how the execution will end, unless that is already decided.
    pub(super) fn close(&mut self, outcome: ExecutionOutcome) {
        self.closing_outcome.get_or_insert(outcome);
    }

    pub(super) fn count_recovery(&mut self) {
        self.recoveries += 1;
        if self.recoveries >= MAX_RECOVERIES {
            self.close(crash_loop_outcome());
        }
    }

    pub(super) fn change_stage(&mut self, from: ExecutionStage, to: ExecutionStage) -> TransitionResult {
        if self.stage != from {
            return Err("the execution is at another stage");
        }
        self.stage = to;
        Ok(())
    }
}

pub(super) fn crash_loop_outcome() -> ExecutionOutcome {
    let message = format!("the server stopped {MAX_RECOVERIES} times during one step of this execution");
    ExecutionOutcome::Failed { error: ExecutionError::permanent(ExecutionErrorCode::CrashLoop, message) }
}
