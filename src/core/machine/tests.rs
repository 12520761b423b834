//! Drives the machine as the driver would, in a simulation where any event may happen next.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::execution::{ExecutionStage, MAX_RECOVERIES, crash_loop_outcome};
use super::frame_tree::MAX_TREE_WIDTH;
use super::{DriverEffect, DriverStatus, DueWork, InvalidTransition, MachineState, UndecidedCall};
use crate::core::journal::{
    AgentSetup, ExecutionOutcome, ExecutionRequest, InputTurn, JournalEntry, JournalFact, JournalFactKind, ModelRetry,
    MountTopology, ToolCallAccess, ToolCallPlan,
};
use crate::core::protocol::{
    AssistantReply, ConversationTurn, Decision, DecisionKind, ExecutionError, ExecutionErrorCode, ExecutionId, FrameId,
    JournalPosition, ModelCall, ReplyPart, RetryProgress, Timestamp, ToolArgs, ToolCall, ToolErrorCode, ToolResult,
    TurnBlock,
};

const MAX_STEPS: u32 = 4;
const LONG_WAIT_MS: u64 = 60_000;

/// Something that happens to a thread. An index picks one of the running effects, or one of the executions.
#[derive(Clone, Debug)]
enum SimulatedEvent {
    Request,
    /// A running effect ends. If the effect asked the model, the reply has calls with these plans.
    Finish(usize, Vec<ToolCallPlan>),
    /// A running effect fails. A request to the model is retried if the flag is set, and any other effect aborts.
    Fail(usize, bool),
    /// A person answers a pause. Each number picks the decision for one call.
    Decide(Vec<u8>),
    Cancel(usize),
    Upload,
    Steer,
    /// A running request to the model returns a summary.
    Summarise(usize),
    /// The lease holder crashes. The flag says whether the next lease holder's calls can be undone.
    Crash(bool),
    /// The lease holder finishes its running effects, and then releases the thread.
    Drain,
    /// Every wait for a model ends.
    TimePasses,
}

fn any_plan() -> impl Strategy<Value = ToolCallPlan> {
    let access = || prop_oneof![3 => Just(ToolCallAccess::Reads), 3 => Just(ToolCallAccess::Writes), 1 => Just(ToolCallAccess::Outside), 2 => Just(ToolCallAccess::Delegates)];
    prop_oneof![
        5 => access().prop_map(ToolCallPlan::Run),
        2 => access().prop_map(ask),
        1 => Just(ToolCallPlan::Refuse { error: ToolErrorCode::UnknownTool.into(), message: "no".into() }),
    ]
}

fn ask(access: ToolCallAccess) -> ToolCallPlan {
    ToolCallPlan::Ask {
        access,
        allowed: DecisionKind::all(),
        question: false,
        reason: None,
        reviewers: Vec::new(),
        terms: None,
    }
}

fn input(text: &str) -> Vec<InputTurn> {
    vec![InputTurn { id: "m".into(), turn: Arc::new(ConversationTurn::User(vec![TurnBlock::Text(text.into())])) }]
}

fn task(description: &str) -> ToolArgs {
    ToolArgs::from_iter([("description".into(), description.into())])
}

fn any_event() -> impl Strategy<Value = SimulatedEvent> {
    prop_oneof![
        3 => Just(SimulatedEvent::Request),
        30 => (0..8usize, prop::collection::vec(any_plan(), 0..5)).prop_map(|(index, plans)| SimulatedEvent::Finish(index, plans)),
        3 => (0..8usize, prop::bool::weighted(0.8)).prop_map(|(index, retry)| SimulatedEvent::Fail(index, retry)),
        6 => prop::collection::vec(0..5u8, 4).prop_map(SimulatedEvent::Decide),
        1 => (0..3usize).prop_map(SimulatedEvent::Cancel),
        1 => Just(SimulatedEvent::Upload),
        2 => Just(SimulatedEvent::Steer),
        2 => (0..8usize).prop_map(SimulatedEvent::Summarise),
        4 => any::<bool>().prop_map(SimulatedEvent::Crash),
        1 => Just(SimulatedEvent::Drain),
        2 => Just(SimulatedEvent::TimePasses),
    ]
}

/// A call that the simulated model made.
struct SimulatedCall {
    plan: ToolCallPlan,
    /// The ids of the calls before this call in the same reply.
    earlier_ids: Vec<String>,
}

/// A journal and a machine, with the records that are needed to check the machine's guarantees.
#[derive(Default)]
struct Simulation {
    journal: Vec<JournalEntry>,
    /// The time of each entry.
    times: Vec<Timestamp>,
    state: MachineState,
    running_effects: Vec<DriverEffect>,
    leaving: bool,
    undoable: bool,
    /// Whether the agents that begin from now on have their answers checked.
    checks_answer: bool,
    /// The ids of the running writes that a restore would undo.
    undoable_writes: HashSet<String>,
    /// Every call that the model made, by id.
    calls: HashMap<String, SimulatedCall>,
    decisions: BTreeMap<String, Decision>,
    /// How often each call has run. A run that was undone does not count.
    runs: HashMap<String, u32>,
    results: HashMap<String, ToolResult>,
}

impl Simulation {
    fn after(events: impl IntoIterator<Item = SimulatedEvent>) -> Self {
        let mut simulation = Self::default();
        events.into_iter().for_each(|event| simulation.handle(event));
        simulation
    }

    fn append(&mut self, entry: JournalEntry) {
        self.state.apply(&entry).unwrap();
        if let JournalFact::CallFinished { result } = &entry.fact {
            assert_eq!(self.results.insert(result.call_id.clone(), result.clone()), None, "a second result");
        }
        self.journal.push(entry);
        self.times.push(self.state.now);
    }

    fn record(&mut self, fact: JournalFact) {
        self.append(JournalEntry::for_main_agent(self.state.current_execution().unwrap().id, fact));
    }

    fn report(&mut self, effect: &DriverEffect, fact: JournalFact) {
        let frame = match effect {
            DriverEffect::AskModel { frame, .. }
            | DriverEffect::RunCall { frame, .. }
            | DriverEffect::CheckAnswer { frame } => *frame,
            _ => FrameId::MAIN,
        };
        self.append(JournalEntry { execution: Some(self.state.current_execution().unwrap().id), frame, fact });
    }

    fn handle(&mut self, event: SimulatedEvent) {
        match event {
            SimulatedEvent::Request => {
                let input = input("go");
                let id = ExecutionId(uuid::Uuid::from_u128(self.journal.len() as u128));
                self.append(JournalEntry::for_main_agent(
                    id,
                    JournalFact::Requested(Arc::new(ExecutionRequest { input, ..ExecutionRequest::default() })),
                ));
            }
            SimulatedEvent::Finish(..) | SimulatedEvent::Fail(..) if self.running_effects.is_empty() => {}
            SimulatedEvent::Finish(index, plans) => {
                let effect = self.running_effects.remove(index % self.running_effects.len());
                let fact = self.outcome(effect.clone(), plans);
                self.report(&effect, fact);
            }
            SimulatedEvent::Fail(index, again) => {
                let effect = self.running_effects.remove(index % self.running_effects.len());
                let fact = match effect {
                    DriverEffect::AskModel { ref retry, .. } => {
                        let retry = ModelRetry {
                            at: RetryProgress { failures: retry.at.failures + 1, ..RetryProgress::default() },
                            delay_ms: if index % 2 == 0 { 1 } else { LONG_WAIT_MS },
                            ..retry.clone()
                        };
                        JournalFact::ModelFailed {
                            call: None,
                            message: "busy".into(),
                            retryable: true,
                            retry: again.then_some(retry),
                            window: None,
                            refused: false,
                        }
                    }
                    _ => JournalFact::Aborted {
                        error: ExecutionError::permanent(ExecutionErrorCode::ConfigurationError, "gone"),
                    },
                };
                self.report(&effect, fact);
            }
            SimulatedEvent::Summarise(index) => {
                if let Some(&DriverEffect::AskModel { frame, .. }) = self.running_effects.get(index) {
                    let effect = self.running_effects.remove(index);
                    let turns = &self.state.frame(frame).unwrap().history.turns;
                    let dropped = turns
                        .iter()
                        .rposition(|turn| matches!(**turn, ConversationTurn::Assistant(_)))
                        .unwrap_or(turns.len());
                    self.report(
                        &effect,
                        JournalFact::Compacted { dropped, summary: "so far".into(), call: ModelCall::default() },
                    );
                }
            }
            SimulatedEvent::Steer => {
                if self.state.current_execution().is_some_and(|current| !current.is_closing()) {
                    self.record(JournalFact::Steered { input: input("turn") });
                }
            }
            SimulatedEvent::Decide(choices) => self.decide(&choices),
            SimulatedEvent::Cancel(index) => {
                if let Some(execution) = self.state.executions.get(index) {
                    self.append(JournalEntry::for_main_agent(execution.id, JournalFact::CancelRequested {}));
                }
            }
            SimulatedEvent::Upload => {
                self.undoable_writes.clear();
                self.append(JournalEntry::without_execution(JournalFact::FilesChanged {}));
            }
            SimulatedEvent::Crash(undoable) => {
                for undone in self.undoable_writes.drain().filter(|id| !self.results.contains_key(id)) {
                    self.runs.remove(&undone);
                }
                self.undoable = undoable;
                self.restart(true);
            }
            SimulatedEvent::Drain => self.leaving = true,
            SimulatedEvent::TimePasses => self.state.now.0 += LONG_WAIT_MS as i64,
        }
        self.drive();
        if self.leaving && self.running_effects.is_empty() {
            self.restart(false);
            self.drive();
        }
    }

    fn decide(&mut self, choices: &[u8]) {
        if !self
            .state
            .current_execution()
            .is_some_and(|current| current.stage == ExecutionStage::Paused && !current.is_closing())
        {
            return;
        }
        let decide = |pending: UndecidedCall, choice: u8| {
            let decision = match choice {
                0 => Decision::Reject { message: None },
                1 => Decision::Respond { message: "so".into() },
                2 => Decision::Edit { args: task("edited") },
                _ => Decision::Approve {},
            };
            (pending.call.id, decision)
        };
        let decisions: BTreeMap<_, _> = self
            .state
            .undecided_calls()
            .zip(choices.iter().cycle())
            .map(|((_, call), choice)| decide(call, *choice))
            .collect();
        self.decisions.extend(decisions.clone());
        self.record(JournalFact::Decided { decisions, by: None, expired: false });
    }

    fn outcome(&mut self, effect: DriverEffect, plans: Vec<ToolCallPlan>) -> JournalFact {
        let current = self.state.current_execution().unwrap();
        let checks_answer = self.checks_answer;
        match effect {
            DriverEffect::Prepare => {
                let setup = Arc::new(AgentSetup { max_steps: MAX_STEPS, checks_answer, ..AgentSetup::default() });
                JournalFact::Started {
                    request: current.requested_at,
                    setup: self.state.setup(&[]).is_none().then_some(setup),
                }
            }
            DriverEffect::AskModel { .. } if current.is_closing() && plans.len().is_multiple_of(2) => {
                JournalFact::ModelStopped {
                    message_id: "m".into(),
                    text: "x".repeat(plans.len()),
                    call: ModelCall::default(),
                }
            }
            DriverEffect::AskModel { .. } => {
                let ids: Vec<_> = (0..plans.len()).map(|index| format!("c{}", self.calls.len() + index)).collect();
                for (index, plan) in plans.iter().enumerate() {
                    self.calls.insert(
                        ids[index].clone(),
                        SimulatedCall { plan: plan.clone(), earlier_ids: ids[..index].to_vec() },
                    );
                }
                let parts = ids
                    .into_iter()
                    .map(|id| ReplyPart::Call(ToolCall { id, args: task("theirs"), ..ToolCall::default() }))
                    .collect();
                let reply = AssistantReply { parts, ..AssistantReply::default() };
                JournalFact::ModelReplied {
                    message_id: "m".into(),
                    reply,
                    call: ModelCall::default(),
                    plans,
                    direct: false,
                    answer: None,
                    converted: BTreeMap::new(),
                    reminder: None,
                }
            }
            DriverEffect::RunCall { frame, call_id }
                if self.access(&call_id) == Some(ToolCallAccess::Delegates)
                    && self.state.open_call(frame, &call_id).unwrap().child.is_none() =>
            {
                let agent = [&self.state.frame(frame).unwrap().agent[..], &["child".into()]].concat();
                let setup = Arc::new(AgentSetup { max_steps: 2, checks_answer, ..AgentSetup::default() });
                JournalFact::Delegated {
                    call_id,
                    setup: self.state.setup(&agent).is_none().then_some(setup),
                    agent,
                    fork: None,
                }
            }
            DriverEffect::RunCall { call_id, .. } => JournalFact::CallFinished {
                result: ToolResult { call_id, name: String::new(), content: Vec::new(), error: None },
            },
            DriverEffect::CheckAnswer { .. } if plans.len().is_multiple_of(2) => JournalFact::CheckPassed {},
            DriverEffect::CheckAnswer { .. } => JournalFact::CheckFailed { message_id: "m".into(), text: "No.".into() },
            DriverEffect::ReviewChanges => unreachable!("no mount is staged"),
            DriverEffect::Pause => JournalFact::Paused { pending: Vec::new(), topology: MountTopology::default() },
        }
    }

    /// Replaces the lease holder with a new lease holder, which has only the journal.
    fn restart(&mut self, crashed: bool) {
        let mut replayed = MachineState::default();
        for (entry, time) in self.journal.iter().zip(&self.times) {
            replayed.set_clock(*time);
            replayed.apply(entry).unwrap();
        }
        replayed.set_clock(self.state.now);
        assert_eq!(replayed, self.state);
        // Continue from a deserialised state, so that the next restart checks it against a full replay.
        self.state = serde_json::from_slice(&serde_json::to_vec(&replayed).unwrap()).unwrap();
        assert_eq!(replayed, self.state);
        let kept = |state: &MachineState| -> Vec<bool> {
            let histories = state.frames.iter().map(|(_, frame)| &frame.history);
            histories.flat_map(|history| history.turns.iter().map(|turn| history.can_shrink(turn))).collect()
        };
        assert_eq!(kept(&replayed), kept(&self.state));
        self.running_effects.clear();
        self.leaving = false;
        if crashed && let Some(recovery) = self.state.recovery_entry(self.undoable) {
            self.append(recovery);
        }
    }

    fn drive(&mut self) {
        let driver =
            DriverStatus { idle: self.running_effects.is_empty(), leaving: self.leaving, undoable: self.undoable };
        while let Some(entry) = self.state.decide(driver) {
            assert!(!(self.leaving && matches!(entry.fact, JournalFact::CallStarted { .. })));
            self.append(entry);
        }
        for effect in self.state.effects() {
            let wanted = !self.leaving || matches!(effect, DriverEffect::RunCall { .. });
            if wanted && !self.running_effects.contains(&effect) {
                self.check_start(&effect);
                self.running_effects.push(effect);
            }
        }
        if !self.leaving {
            assert_eq!(
                self.running_effects.is_empty(),
                self.state.due_work() == DueWork::Nothing,
                "stuck, or busy with nothing"
            );
            let is_idle = self.running_effects.is_empty()
                && self.state.current_execution().is_some_and(|current| current.stage != ExecutionStage::Paused);
            assert!(!is_idle || self.state.next_wake_time().is_some(), "nothing would ever wake it");
        }
    }

    fn writes(&self, id: &str) -> bool {
        let is_skipped = matches!(self.decisions.get(id), Some(Decision::Reject { .. } | Decision::Respond { .. }));
        matches!(self.access(id), Some(ToolCallAccess::Writes | ToolCallAccess::Outside)) && !is_skipped
    }

    fn access(&self, id: &str) -> Option<ToolCallAccess> {
        match self.calls[id].plan {
            ToolCallPlan::Run(access) | ToolCallPlan::Ask { access, .. } => Some(access),
            ToolCallPlan::Client {} | ToolCallPlan::Refuse { .. } => None,
        }
    }

    fn check_start(&mut self, effect: &DriverEffect) {
        let (frame, id) = match effect {
            DriverEffect::RunCall { frame, call_id } => (frame, call_id),
            DriverEffect::AskModel { frame, .. } | DriverEffect::CheckAnswer { frame } => {
                return self.check_history(*frame);
            }
            DriverEffect::Prepare | DriverEffect::ReviewChanges | DriverEffect::Pause => {
                return assert_eq!(self.running_effects, [], "it has to wait for all else");
            }
        };
        *self.runs.entry(id.clone()).or_default() += 1;
        if self.undoable && self.access(id) == Some(ToolCallAccess::Writes) {
            self.undoable_writes.insert(id.clone());
        }
        assert!(!self.results.contains_key(id), "a finished call ran again");
        assert!(!self.writes(id) || self.runs[id] == 1, "a write ran twice");
        let own = self.state.frame(*frame).unwrap();
        assert!(
            self.state.undecided_calls().all(|(other, _)| !std::ptr::eq(own, other)),
            "a call ran while another awaited a decision"
        );
        let announces =
            |entry: &JournalEntry| matches!(&entry.fact, JournalFact::CallStarted { call_id, .. } if call_id == id);
        assert_eq!(self.journal.iter().filter(|entry| announces(entry)).count(), 1);

        let SimulatedCall { plan, earlier_ids } = &self.calls[id];
        let args = match (plan, self.decisions.get(id)) {
            (ToolCallPlan::Run(_), None) | (ToolCallPlan::Ask { .. }, Some(Decision::Approve {})) => task("theirs"),
            (ToolCallPlan::Ask { .. }, Some(Decision::Edit { args })) => args.clone(),
            forbidden => panic!("this call may not run: {forbidden:?}"),
        };
        assert_eq!(self.state.open_call(*frame, id).unwrap().args, args);
        for open in earlier_ids.iter().filter(|earlier| !self.results.contains_key(*earlier)) {
            assert!(!self.writes(id) && !self.writes(open), "a write overlapped, or was overtaken");
        }
    }

    /// Checks what providers require: each reply is followed by the results of its calls, in the order of the calls.
    fn check_history(&self, frame: FrameId) {
        let mut open = VecDeque::new();
        for turn in &self.state.frame(frame).unwrap().history.turns {
            match &**turn {
                ConversationTurn::Tool(result) => assert_eq!(open.pop_front(), Some(&result.call_id)),
                _ if !open.is_empty() => panic!("unanswered: {open:?}"),
                ConversationTurn::Assistant(reply) => open.extend(reply.calls().map(|call| &call.id)),
                ConversationTurn::User(_) => {}
            }
        }
        assert!(open.is_empty());
    }

    /// Runs until every execution has ended, with no more failures.
    fn run_to_end(&mut self) {
        for _ in 0..1000 {
            self.handle(SimulatedEvent::Finish(0, Vec::new()));
            self.handle(SimulatedEvent::Decide(vec![4; 4]));
            self.handle(SimulatedEvent::TimePasses);
            if self.state.current_execution().is_none() {
                return;
            }
        }
        panic!("an execution never ends");
    }

    fn outcomes(&self) -> Vec<&ExecutionOutcome> {
        self.journal
            .iter()
            .filter_map(|entry| if let JournalFact::Ended(outcome) = &entry.fact { Some(outcome) } else { None })
            .collect()
    }

    fn error_of(&self, call: &str) -> Option<ToolErrorCode> {
        self.results[call].error.map(|error| error.code)
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default()
    })]

    #[test]
    fn in_any_order_every_execution_ends_once_and_no_write_takes_effect_twice(events in prop::collection::vec(any_event(), 0..120)) {
        let mut simulation = Simulation { checks_answer: events.len().is_multiple_of(2), ..Simulation::default() };
        [SimulatedEvent::Request].into_iter().chain(events).for_each(|event| simulation.handle(event));
        simulation.run_to_end();
        simulation.check_history(FrameId::MAIN);
        prop_assert_eq!(simulation.state.frames.iter().count(), 1);
        prop_assert_eq!(simulation.results.len(), simulation.calls.len());

        for id in simulation.journal.iter().filter_map(|entry| entry.execution).collect::<HashSet<_>>() {
            let facts: Vec<_> = simulation.journal.iter().filter(|entry| entry.execution == Some(id)).map(|entry| &entry.fact).collect();
            let count = |kind: JournalFactKind| facts.iter().filter(|fact| fact.kind() == kind).count();
            prop_assert_eq!((count(JournalFactKind::Ended), facts.last().unwrap().kind()), (1, JournalFactKind::Ended));
            let is_own_reply = |entry: &&JournalEntry| entry.execution == Some(id) && entry.frame == FrameId::MAIN && entry.fact.kind() == JournalFactKind::ModelReplied;
            prop_assert!(simulation.journal.iter().filter(is_own_reply).count() <= MAX_STEPS as usize);
            prop_assert_eq!(count(JournalFactKind::InputTaken), count(JournalFactKind::Steered) + usize::from(count(JournalFactKind::Steered) > 0 && count(JournalFactKind::Started) == 0));
            let cancelled = **facts.last().unwrap() == JournalFact::Ended(ExecutionOutcome::Cancelled {});
            prop_assert_eq!(cancelled, count(JournalFactKind::CancelRequested) > 0);
        }
    }
}

/// Simulates an execution whose first reply has calls with these plans, and then the given events.
fn simulate_calls(plans: &[ToolCallPlan], then: impl IntoIterator<Item = SimulatedEvent>) -> Simulation {
    let begin =
        [SimulatedEvent::Request, SimulatedEvent::Finish(0, Vec::new()), SimulatedEvent::Finish(0, plans.to_vec())];
    Simulation::after(begin.into_iter().chain(then))
}

#[test]
fn reads_overlap_up_to_the_first_write() {
    let simulation = simulate_calls(
        &[ToolCallAccess::Reads, ToolCallAccess::Reads, ToolCallAccess::Writes, ToolCallAccess::Reads]
            .map(ToolCallPlan::Run),
        [],
    );
    let running = ["c0", "c1"].map(|id| DriverEffect::RunCall { frame: FrameId::MAIN, call_id: id.into() });
    assert_eq!(simulation.running_effects, running);
}

#[test]
fn after_a_crash_a_read_runs_again_and_a_write_is_reported_unknown() {
    let finish = || SimulatedEvent::Finish(0, Vec::new());
    let simulation = simulate_calls(
        &[ToolCallAccess::Reads, ToolCallAccess::Writes].map(ToolCallPlan::Run),
        [SimulatedEvent::Crash(false), finish(), SimulatedEvent::Crash(false)],
    );
    assert_eq!((simulation.runs["c0"], simulation.error_of("c0")), (2, None));
    assert_eq!((simulation.runs["c1"], simulation.error_of("c1")), (1, Some(ToolErrorCode::OutcomeUnknown)));
}

#[test]
fn a_write_interrupted_by_a_crash_runs_again_only_if_all_of_it_was_undone() {
    let outcome = |then: &[SimulatedEvent]| {
        let begin = [SimulatedEvent::Crash(true), SimulatedEvent::Request, SimulatedEvent::Finish(0, Vec::new())];
        let write = SimulatedEvent::Finish(0, vec![ToolCallPlan::Run(ToolCallAccess::Writes)]);
        let mut simulation = Simulation::after(begin.into_iter().chain([write]).chain(then.iter().cloned()));
        simulation.run_to_end();
        simulation.error_of("c0")
    };
    assert_eq!(outcome(&[SimulatedEvent::Crash(true), SimulatedEvent::Crash(true)]), None);
    assert_eq!(outcome(&[SimulatedEvent::Crash(false)]), Some(ToolErrorCode::OutcomeUnknown));
    assert_eq!(outcome(&[SimulatedEvent::Upload, SimulatedEvent::Crash(true)]), Some(ToolErrorCode::OutcomeUnknown));
}

#[test]
fn an_execution_that_keeps_dying_fails_but_progress_resets_the_count() {
    let crashes = |count| std::iter::repeat_n(SimulatedEvent::Crash(false), count as usize);
    let progress = [SimulatedEvent::Finish(0, Vec::new())];
    let mut simulation = simulate_calls(
        &[ToolCallPlan::Run(ToolCallAccess::Reads)],
        crashes(MAX_RECOVERIES - 1).chain(progress).chain(crashes(MAX_RECOVERIES - 1)),
    );
    assert_eq!(simulation.outcomes(), [] as [&ExecutionOutcome; 0]);
    simulation.handle(SimulatedEvent::Crash(false));
    assert_eq!(simulation.outcomes(), [&crash_loop_outcome()]);
}

#[test]
fn a_long_wait_for_the_model_needs_nobody_until_it_is_over() {
    let mut simulation = Simulation::after([
        SimulatedEvent::Request,
        SimulatedEvent::Finish(0, Vec::new()),
        SimulatedEvent::Fail(1, true),
    ]);
    assert_eq!(
        (simulation.state.due_work(), simulation.state.next_wake_time()),
        (DueWork::Nothing, Some(Timestamp(LONG_WAIT_MS as i64)))
    );
    simulation.handle(SimulatedEvent::TimePasses);
    assert!(matches!(simulation.running_effects[..], [DriverEffect::AskModel { .. }]));
}

#[test]
fn a_cancel_during_a_pause_closes_the_calls_unrun() {
    let simulation = simulate_calls(
        &[ToolCallPlan::Run(ToolCallAccess::Writes), ask(ToolCallAccess::Writes)],
        [SimulatedEvent::Finish(0, Vec::new()), SimulatedEvent::Cancel(0)],
    );
    assert_eq!([simulation.error_of("c0"), simulation.error_of("c1")], [Some(ToolErrorCode::Cancelled); 2]);
    assert_eq!((simulation.runs.len(), simulation.outcomes()), (0, vec![&ExecutionOutcome::Cancelled {}]));
}

#[test]
fn a_bare_rejection_says_who_refused_and_not_to_retry() {
    let simulation = simulate_calls(
        &[ask(ToolCallAccess::Writes)],
        [SimulatedEvent::Finish(0, Vec::new()), SimulatedEvent::Decide(vec![0])],
    );
    let text = crate::core::protocol::join_text_blocks(&simulation.results["c0"].content);
    assert_eq!(text, "A person refused this call, and nothing ran. Do not retry it unless they ask you to.");
}

#[test]
fn a_summary_keeps_the_task_and_what_steered_it_word_for_word() {
    let finish = |plans: &[ToolCallPlan]| SimulatedEvent::Finish(0, plans.to_vec());
    let read = [ToolCallPlan::Run(ToolCallAccess::Reads)];
    let simulation = simulate_calls(
        &read,
        [
            SimulatedEvent::Steer,
            finish(&[]),
            finish(&read),
            finish(&[]),
            SimulatedEvent::Summarise(0),
            SimulatedEvent::Summarise(0),
        ],
    );
    let turns = &simulation.state.frame(FrameId::MAIN).unwrap().history.turns;
    let ConversationTurn::User(opening) = &*turns[0] else { panic!() };
    assert_eq!(
        (&opening[..2], opening.len(), turns.len()),
        (&["go", "turn"].map(|text| TurnBlock::Text(text.into()))[..], 3, 3)
    );
}

#[test]
fn eight_subagents_of_one_reply_run_at_once() {
    assert_eq!(simulate_calls(&vec![ToolCallPlan::Run(ToolCallAccess::Delegates); 12], []).running_effects.len(), 8);
}

/// The depth of a tree in which each agent starts eight subagents.
const TREE_DEPTH: usize = 3;

impl Simulation {
    /// Returns whether an effect is a tool call of an agent at the bottom of the tree.
    fn is_leaf_call(&self, effect: &DriverEffect) -> bool {
        matches!(effect, DriverEffect::RunCall { frame, .. } if self.state.frame(*frame).unwrap().agent.len() == TREE_DEPTH)
    }

    /// Ends one running effect of the tree. The agents at the bottom make `leaf_calls`, and every agent then answers.
    fn step_tree(&mut self, index: usize, leaf_calls: &[ToolCallPlan]) {
        let mut plans = Vec::new();
        if let DriverEffect::AskModel { frame, .. } = self.running_effects[index] {
            let frame = self.state.frame(frame).unwrap();
            if frame.steps == 0 && frame.agent.len() == TREE_DEPTH {
                plans = leaf_calls.to_vec();
            } else if frame.steps == 0 {
                plans = vec![ToolCallPlan::Run(ToolCallAccess::Delegates); 8];
            }
        }
        self.handle(SimulatedEvent::Finish(index, plans));
    }

    /// Grows the tree until nothing runs but the calls of the agents at its bottom.
    fn grow_tree(leaf_calls: &[ToolCallPlan]) -> Self {
        let mut simulation = Self::after([SimulatedEvent::Request]);
        while let Some(index) = simulation.running_effects.iter().position(|effect| !simulation.is_leaf_call(effect)) {
            simulation.step_tree(index, leaf_calls);
        }
        simulation
    }
}

#[test]
fn a_tree_of_subagents_fills_its_width_and_no_more_and_all_its_work_is_done() {
    let leaf_calls = [ToolCallAccess::Reads, ToolCallAccess::Reads, ToolCallAccess::Writes].map(ToolCallPlan::Run);
    let mut simulation = Simulation::grow_tree(&leaf_calls);
    assert_eq!(simulation.running_effects.len(), MAX_TREE_WIDTH);
    simulation.handle(SimulatedEvent::Crash(true));
    let mut random = fastrand::Rng::with_seed(1);
    while !simulation.running_effects.is_empty() {
        assert!(simulation.running_effects.len() <= MAX_TREE_WIDTH);
        assert!(simulation.state.frames.iter().count() <= 1 + MAX_TREE_WIDTH * TREE_DEPTH);
        simulation.step_tree(random.usize(..simulation.running_effects.len()), &leaf_calls);
    }
    assert!(matches!(simulation.outcomes()[..], [ExecutionOutcome::Completed { .. }]));
    assert_eq!(simulation.results.len(), 8 + 64 + 512 + 512 * leaf_calls.len());
    assert!(simulation.results.values().all(|result| result.error.is_none()));
}

#[test]
fn a_cancel_closes_the_calls_that_wait_for_a_place_without_running_them() {
    let mut simulation = Simulation::grow_tree(&[ToolCallPlan::Run(ToolCallAccess::Writes)]);
    let started = simulation.runs.len();
    simulation.handle(SimulatedEvent::Cancel(0));
    simulation.run_to_end();
    assert_eq!(simulation.outcomes(), [&ExecutionOutcome::Cancelled {}]);
    assert_eq!(simulation.runs.len(), started);
    assert_eq!(simulation.results.len(), simulation.calls.len());
}

#[test]
fn a_full_tree_that_waits_for_decisions_pauses_and_goes_on() {
    let mut simulation = Simulation::grow_tree(&[ask(ToolCallAccess::Writes)]);
    assert_eq!(simulation.state.current_execution().unwrap().stage, ExecutionStage::Paused);
    assert_eq!(simulation.state.undecided_calls().count(), MAX_TREE_WIDTH);
    simulation.handle(SimulatedEvent::Decide(vec![4]));
    assert_eq!(simulation.running_effects.len(), MAX_TREE_WIDTH);
}

#[test]
fn a_journal_with_a_wider_tree_is_replayed_and_finished() {
    let mut simulation = Simulation::grow_tree(&[ToolCallPlan::Run(ToolCallAccess::Writes)]);
    let driver = DriverStatus { idle: false, leaving: false, undoable: false };
    let execution = simulation.state.current_execution().map(|current| current.id);
    for frame in Vec::from_iter(simulation.state.frames.iter().map(|(id, _)| id)) {
        while let Some(fact) = simulation.state.frame(frame).unwrap().decide(driver, true) {
            simulation.append(JournalEntry { execution, frame, fact });
        }
    }
    simulation.drive();
    assert!(simulation.running_effects.len() > MAX_TREE_WIDTH);
    simulation.handle(SimulatedEvent::Crash(false));
    while !simulation.running_effects.is_empty() {
        simulation.handle(SimulatedEvent::Finish(0, Vec::new()));
    }
    assert!(matches!(simulation.outcomes()[..], [ExecutionOutcome::Completed { .. }]));
}

#[test]
fn a_call_id_that_the_thread_has_had_is_replaced() {
    let simulation =
        simulate_calls(&[ToolCallPlan::Run(ToolCallAccess::Reads)], [SimulatedEvent::Finish(0, Vec::new())]);
    let mut again = simulation.journal[2].clone();
    simulation.state.prepare_entry(&mut again);
    let JournalFact::ModelReplied { reply, .. } = again.fact else { panic!() };
    assert_eq!(reply.calls().next().unwrap().id, "holdfast_6_0");
}

#[test]
fn an_entry_out_of_turn_is_a_named_error() {
    let mut simulation = simulate_calls(&[ToolCallPlan::Run(ToolCallAccess::Writes)], []);
    let again = simulation.journal.last().unwrap().clone();
    let error = simulation.state.apply(&again).unwrap_err();
    assert_eq!(
        error,
        InvalidTransition { position: JournalPosition(5), kind: "call_started", why: "the call is not ready" }
    );
}
