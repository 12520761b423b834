//! Drives the machine as a worker would, in a world where anything may happen next.

use std::collections::{HashMap, HashSet};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;
use crate::core::journal::{Access, Input, Plan, Topology};
use crate::core::protocol::{
    Args, Block, Decision, DecisionKind, ModelCall, Part, Reply, ToolCall, ToolErrorCode, ToolResult, Try,
};

const MAX_STEPS: u32 = 4;
const LONG_WAIT_MS: u64 = 60_000;

#[derive(Clone, Debug)]
enum Happening {
    Request,
    /// One of the effects under way ends. If it asked the model, this is the reply.
    Finish(usize, Vec<Plan>),
    /// The same, but a request to the model fails, with or without a retry, and anything else aborts.
    Fail(usize, bool),
    Decide(Vec<u8>),
    Cancel(usize),
    Upload,
    Steer,
    /// One of the requests to the model that are under way gives a summary.
    Summarise(usize),
    /// The next holder may or may not have calls that can be undone.
    Crash(bool),
    Drain,
    /// Every wait for a model ends.
    TimePasses,
}

fn plan() -> impl Strategy<Value = Plan> {
    let access = || prop_oneof![3 => Just(Access::Reads), 3 => Just(Access::Writes), 1 => Just(Access::Outside), 2 => Just(Access::Delegates)];
    prop_oneof![
        5 => access().prop_map(Plan::Run),
        2 => access().prop_map(ask),
        1 => Just(Plan::Refuse { error: ToolErrorCode::UnknownTool.into(), message: "no".into() }),
    ]
}

fn ask(access: Access) -> Plan {
    Plan::Ask { access, allowed: DecisionKind::ALL.into(), question: false }
}

fn input(text: &str) -> Vec<Input> {
    vec![Input { id: "m".into(), turn: Arc::new(Turn::User(vec![Block::Text(text.into())])) }]
}

fn task(description: &str) -> Args {
    Args::from_iter([("description".into(), description.into())])
}

fn happening() -> impl Strategy<Value = Happening> {
    prop_oneof![
        3 => Just(Happening::Request),
        30 => (0..8usize, prop::collection::vec(plan(), 0..5)).prop_map(|(which, plans)| Happening::Finish(which, plans)),
        3 => (0..8usize, prop::bool::weighted(0.8)).prop_map(|(which, retry)| Happening::Fail(which, retry)),
        6 => prop::collection::vec(0..5u8, 4).prop_map(Happening::Decide),
        1 => (0..3usize).prop_map(Happening::Cancel),
        1 => Just(Happening::Upload),
        2 => Just(Happening::Steer),
        2 => (0..8usize).prop_map(Happening::Summarise),
        4 => any::<bool>().prop_map(Happening::Crash),
        1 => Just(Happening::Drain),
        2 => Just(Happening::TimePasses),
    ]
}

#[derive(Default)]
struct World {
    journal: Vec<Entry>,
    /// The time of each entry.
    times: Vec<Timestamp>,
    state: State,
    under_way: Vec<Effect>,
    leaving: bool,
    undoable: bool,
    /// The writes under way that a restore would undo.
    revocable: HashSet<String>,
    /// Every call that the model made, by id, with the ids of those before it in its reply.
    calls: HashMap<String, (Plan, Vec<String>)>,
    decisions: BTreeMap<String, Decision>,
    /// Those that were undone do not count.
    runs: HashMap<String, u32>,
    results: HashMap<String, ToolResult>,
}

impl World {
    fn after(happenings: impl IntoIterator<Item = Happening>) -> Self {
        let mut world = Self::default();
        happenings.into_iter().for_each(|happening| world.happen(happening));
        world
    }

    fn append(&mut self, entry: Entry) {
        self.state.apply(&entry).unwrap();
        if let Fact::CallFinished { result } = &entry.fact {
            assert_eq!(self.results.insert(result.call_id.clone(), result.clone()), None, "a second result");
        }
        self.journal.push(entry);
        self.times.push(self.state.now);
    }

    fn record(&mut self, fact: Fact) {
        self.append(Entry::main(self.state.current().unwrap().id, fact));
    }

    fn report(&mut self, effect: &Effect, fact: Fact) {
        let frame = match effect {
            Effect::AskModel { frame, .. } | Effect::RunCall { frame, .. } => *frame,
            _ => FrameId::MAIN,
        };
        self.append(Entry { execution: Some(self.state.current().unwrap().id), frame, fact });
    }

    fn happen(&mut self, happening: Happening) {
        match happening {
            Happening::Request => {
                let input = input("go");
                let id = ExecutionId(uuid::Uuid::from_u128(self.journal.len() as u128));
                self.append(Entry::main(id, Fact::Requested(Arc::new(Request { input, ..Request::default() }))));
            }
            Happening::Finish(..) | Happening::Fail(..) if self.under_way.is_empty() => {}
            Happening::Finish(which, plans) => {
                let effect = self.under_way.remove(which % self.under_way.len());
                let fact = self.outcome(effect.clone(), plans);
                self.report(&effect, fact);
            }
            Happening::Fail(which, again) => {
                let effect = self.under_way.remove(which % self.under_way.len());
                let fact = match effect {
                    Effect::AskModel { ref retry, .. } => {
                        let retry = Retry {
                            at: Try { failures: retry.at.failures + 1, ..Try::default() },
                            delay_ms: if which % 2 == 0 { 1 } else { LONG_WAIT_MS },
                            ..retry.clone()
                        };
                        Fact::ModelFailed {
                            call: None,
                            message: "busy".into(),
                            retryable: true,
                            retry: again.then_some(retry),
                            window: None,
                            refused: false,
                        }
                    }
                    _ => {
                        Fact::Aborted { error: ExecutionError::lasting(ExecutionErrorCode::ConfigurationError, "gone") }
                    }
                };
                self.report(&effect, fact);
            }
            Happening::Summarise(which) => {
                if let Some(&Effect::AskModel { frame, .. }) = self.under_way.get(which) {
                    let effect = self.under_way.remove(which);
                    let turns = &self.state.frame(frame).unwrap().history.turns;
                    let dropped =
                        turns.iter().rposition(|turn| matches!(**turn, Turn::Assistant(_))).unwrap_or(turns.len());
                    self.report(
                        &effect,
                        Fact::Compacted { dropped, summary: "so far".into(), call: ModelCall::default() },
                    );
                }
            }
            Happening::Steer => {
                if self.state.current().is_some_and(|current| !current.is_closing()) {
                    self.record(Fact::Steered { input: input("turn") });
                }
            }
            Happening::Decide(choices) => self.decide(&choices),
            Happening::Cancel(which) => {
                if let Some(execution) = self.state.executions.get(which) {
                    self.append(Entry::main(execution.id, Fact::CancelRequested {}));
                }
            }
            Happening::Upload => {
                self.revocable.clear();
                self.append(Entry::apart(Fact::FilesChanged {}));
            }
            Happening::Crash(undoable) => {
                for undone in self.revocable.drain().filter(|id| !self.results.contains_key(id)) {
                    self.runs.remove(&undone);
                }
                self.undoable = undoable;
                self.restart(true);
            }
            Happening::Drain => self.leaving = true,
            Happening::TimePasses => self.state.now.0 += LONG_WAIT_MS as i64,
        }
        self.drive();
        if self.leaving && self.under_way.is_empty() {
            self.restart(false);
            self.drive();
        }
    }

    fn decide(&mut self, choices: &[u8]) {
        if !self.state.current().is_some_and(|it| it.stage == Stage::Paused && !it.is_closing()) {
            return;
        }
        let decide = |(pending, choice): (Undecided, &u8)| {
            let decision = match choice {
                0 => Decision::Reject { message: None },
                1 => Decision::Respond { message: "so".into() },
                2 => Decision::Edit { args: task("edited") },
                _ => Decision::Approve {},
            };
            (pending.call.id, decision)
        };
        let decisions: BTreeMap<_, _> =
            self.state.undecided().map(|(_, call)| call).zip(choices.iter().cycle()).map(decide).collect();
        self.decisions.extend(decisions.clone());
        self.record(Fact::Decided { decisions, by: None, expired: false });
    }

    fn outcome(&mut self, effect: Effect, plans: Vec<Plan>) -> Fact {
        let current = self.state.current().unwrap();
        match effect {
            Effect::Prepare => {
                let setup = Arc::new(Setup { max_steps: MAX_STEPS, ..Setup::default() });
                Fact::Started { request: current.requested_at, setup: self.state.setup(&[]).is_none().then_some(setup) }
            }
            Effect::AskModel { .. } if current.is_closing() && plans.len().is_multiple_of(2) => {
                Fact::ModelStopped { message_id: "m".into(), text: "x".repeat(plans.len()), call: ModelCall::default() }
            }
            Effect::AskModel { .. } => {
                let ids: Vec<_> = (0..plans.len()).map(|index| format!("c{}", self.calls.len() + index)).collect();
                for (index, plan) in plans.iter().enumerate() {
                    self.calls.insert(ids[index].clone(), (plan.clone(), ids[..index].to_vec()));
                }
                let parts = ids
                    .into_iter()
                    .map(|id| Part::Call(ToolCall { id, args: task("theirs"), ..ToolCall::default() }))
                    .collect();
                let reply = Reply { parts, ..Reply::default() };
                Fact::ModelReplied {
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
            Effect::RunCall { frame, call_id }
                if self.access(&call_id) == Some(Access::Delegates)
                    && self.state.open_call(frame, &call_id).unwrap().child.is_none() =>
            {
                let agent = [&self.state.frame(frame).unwrap().agent[..], &["child".into()]].concat();
                let setup = Arc::new(Setup { max_steps: 2, ..Setup::default() });
                Fact::Delegated { call_id, setup: self.state.setup(&agent).is_none().then_some(setup), agent }
            }
            Effect::RunCall { call_id, .. } => Fact::CallFinished {
                result: ToolResult { call_id, name: String::new(), content: Vec::new(), error: None },
            },
            Effect::Pause => Fact::Paused { pending: Vec::new(), topology: Topology::default() },
        }
    }

    /// A new holder, which has only the journal.
    fn restart(&mut self, crashed: bool) {
        let mut folded = State::default();
        for (entry, time) in self.journal.iter().zip(&self.times) {
            folded.set_clock(*time);
            folded.apply(entry).unwrap();
        }
        folded.set_clock(self.state.now);
        assert_eq!(folded, self.state);
        // It goes on from a stored state, so the next restart checks that this was as good as the fold.
        self.state = serde_json::from_slice(&serde_json::to_vec(&folded).unwrap()).unwrap();
        assert_eq!(folded, self.state);
        let kept = |state: &State| -> Vec<bool> {
            let histories = state.frames.iter().map(|(_, frame)| &frame.history);
            histories.flat_map(|history| history.turns.iter().map(|turn| history.can_shrink(turn))).collect()
        };
        assert_eq!(kept(&folded), kept(&self.state));
        (self.under_way, self.leaving) = (Vec::new(), false);
        if let Some(recovery) = self.state.recovery(self.undoable).filter(|_| crashed) {
            self.append(recovery);
        }
    }

    fn drive(&mut self) {
        let circumstances =
            Circumstances { idle: self.under_way.is_empty(), leaving: self.leaving, undoable: self.undoable };
        while let Some(entry) = self.state.decide(circumstances) {
            assert!(!(self.leaving && matches!(entry.fact, Fact::CallStarted { .. })));
            self.append(entry);
        }
        for effect in self.state.effects() {
            let wanted = !self.leaving || matches!(effect, Effect::RunCall { .. });
            if wanted && !self.under_way.contains(&effect) {
                self.check_start(&effect);
                self.under_way.push(effect);
            }
        }
        if !self.leaving {
            assert_eq!(self.under_way.is_empty(), self.state.due() == Due::Nobody, "stuck, or busy with nothing");
            let is_idle = self.under_way.is_empty() && self.state.current().is_some_and(|it| it.stage != Stage::Paused);
            assert!(!is_idle || self.state.alarm().is_some(), "nothing would ever wake it");
        }
    }

    fn writes(&self, id: &str) -> bool {
        let passed_over = matches!(self.decisions.get(id), Some(Decision::Reject { .. } | Decision::Respond { .. }));
        matches!(self.access(id), Some(Access::Writes | Access::Outside)) && !passed_over
    }

    fn access(&self, id: &str) -> Option<Access> {
        match self.calls[id].0 {
            Plan::Run(access) | Plan::Ask { access, .. } => Some(access),
            Plan::Client {} | Plan::Refuse { .. } => None,
        }
    }

    fn check_start(&mut self, effect: &Effect) {
        let (frame, id) = match effect {
            Effect::RunCall { frame, call_id } => (frame, call_id),
            Effect::AskModel { frame, .. } => return self.check_history(*frame),
            Effect::Prepare | Effect::Pause => return assert_eq!(self.under_way, [], "it has to wait for all else"),
        };
        *self.runs.entry(id.clone()).or_default() += 1;
        self.revocable.extend((self.undoable && self.access(id) == Some(Access::Writes)).then(|| id.clone()));
        assert!(!self.results.contains_key(id), "a finished call ran again");
        assert!(!self.writes(id) || self.runs[id] == 1, "a write ran twice");
        let own = self.state.frame(*frame).unwrap();
        assert!(
            self.state.undecided().all(|(other, _)| !std::ptr::eq(own, other)),
            "a call ran while another awaited a decision"
        );
        let announces = |entry: &Entry| matches!(&entry.fact, Fact::CallStarted { call_id, .. } if call_id == id);
        assert_eq!(self.journal.iter().filter(|entry| announces(entry)).count(), 1);

        let (plan, earlier) = &self.calls[id];
        let args = match (plan, self.decisions.get(id)) {
            (Plan::Run(_), None) | (Plan::Ask { .. }, Some(Decision::Approve {})) => task("theirs"),
            (Plan::Ask { .. }, Some(Decision::Edit { args })) => args.clone(),
            forbidden => panic!("this call may not run: {forbidden:?}"),
        };
        assert_eq!(self.state.open_call(*frame, id).unwrap().args, args);
        for open in earlier.iter().filter(|earlier| !self.results.contains_key(*earlier)) {
            assert!(!self.writes(id) && !self.writes(open), "a write overlapped, or was overtaken");
        }
    }

    /// As providers want it: each reply is followed by the results of its calls, in their order.
    fn check_history(&self, frame: FrameId) {
        let mut open = VecDeque::new();
        for turn in &self.state.frame(frame).unwrap().history.turns {
            match &**turn {
                Turn::Tool(result) => assert_eq!(open.pop_front(), Some(&result.call_id)),
                _ if !open.is_empty() => panic!("unanswered: {open:?}"),
                Turn::Assistant(reply) => open.extend(reply.calls().map(|call| &call.id)),
                Turn::User(_) => {}
            }
        }
        assert!(open.is_empty());
    }

    /// With nothing more going wrong.
    fn settle(&mut self) {
        for _ in 0..1000 {
            self.happen(Happening::Finish(0, Vec::new()));
            self.happen(Happening::Decide(vec![4; 4]));
            self.happen(Happening::TimePasses);
            if self.state.current().is_none() {
                return;
            }
        }
        panic!("an execution never ends");
    }

    fn outcomes(&self) -> Vec<&Outcome> {
        self.journal
            .iter()
            .filter_map(|entry| if let Fact::Ended(outcome) = &entry.fact { Some(outcome) } else { None })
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
    fn in_any_order_every_execution_ends_once_and_no_write_takes_effect_twice(happenings in prop::collection::vec(happening(), 0..120)) {
        let mut world = World::after([Happening::Request].into_iter().chain(happenings));
        world.settle();
        world.check_history(FrameId::MAIN);
        prop_assert_eq!(world.state.frames.iter().count(), 1);
        prop_assert_eq!(world.results.len(), world.calls.len());

        for id in world.journal.iter().filter_map(|entry| entry.execution).collect::<HashSet<_>>() {
            let facts: Vec<_> = world.journal.iter().filter(|entry| entry.execution == Some(id)).map(|entry| &entry.fact).collect();
            let count = |kind: &str| facts.iter().filter(|fact| fact.kind() == kind).count();
            prop_assert_eq!((count("ended"), facts.last().unwrap().kind()), (1, "ended"));
            let is_own_reply = |entry: &&Entry| entry.execution == Some(id) && entry.frame == FrameId::MAIN && entry.fact.kind() == "model_replied";
            prop_assert!(world.journal.iter().filter(is_own_reply).count() <= MAX_STEPS as usize);
            prop_assert_eq!(count("input_taken"), count("steered") + usize::from(count("steered") > 0 && count("started") == 0));
            let cancelled = **facts.last().unwrap() == Fact::Ended(Outcome::Cancelled {});
            prop_assert_eq!(cancelled, count("cancel_requested") > 0);
        }
    }
}

/// An execution whose first reply has these calls.
fn calling(plans: &[Plan], then: impl IntoIterator<Item = Happening>) -> World {
    let begin = [Happening::Request, Happening::Finish(0, Vec::new()), Happening::Finish(0, plans.to_vec())];
    World::after(begin.into_iter().chain(then))
}

#[test]
fn reads_overlap_up_to_the_first_write() {
    let world = calling(&[Access::Reads, Access::Reads, Access::Writes, Access::Reads].map(Plan::Run), []);
    let running = ["c0", "c1"].map(|id| Effect::RunCall { frame: FrameId::MAIN, call_id: id.into() });
    assert_eq!(world.under_way, running);
}

#[test]
fn after_a_crash_a_read_runs_again_and_a_write_is_reported_unknown() {
    let finish = || Happening::Finish(0, Vec::new());
    let world = calling(
        &[Access::Reads, Access::Writes].map(Plan::Run),
        [Happening::Crash(false), finish(), Happening::Crash(false)],
    );
    assert_eq!((world.runs["c0"], world.error_of("c0")), (2, None));
    assert_eq!((world.runs["c1"], world.error_of("c1")), (1, Some(ToolErrorCode::OutcomeUnknown)));
}

#[test]
fn a_cut_write_runs_again_only_where_all_of_it_was_undone() {
    let outcome = |then: &[Happening]| {
        let begin = [Happening::Crash(true), Happening::Request, Happening::Finish(0, Vec::new())];
        let write = Happening::Finish(0, vec![Plan::Run(Access::Writes)]);
        let mut world = World::after(begin.into_iter().chain([write]).chain(then.iter().cloned()));
        world.settle();
        world.error_of("c0")
    };
    assert_eq!(outcome(&[Happening::Crash(true), Happening::Crash(true)]), None);
    assert_eq!(outcome(&[Happening::Crash(false)]), Some(ToolErrorCode::OutcomeUnknown));
    assert_eq!(outcome(&[Happening::Upload, Happening::Crash(true)]), Some(ToolErrorCode::OutcomeUnknown));
}

#[test]
fn an_execution_that_keeps_dying_fails_but_progress_resets_the_count() {
    let crashes = |count| std::iter::repeat_n(Happening::Crash(false), count as usize);
    let progress = [Happening::Finish(0, Vec::new())];
    let mut world = calling(
        &[Plan::Run(Access::Reads)],
        crashes(MAX_RECOVERIES - 1).chain(progress).chain(crashes(MAX_RECOVERIES - 1)),
    );
    assert_eq!(world.outcomes(), [] as [&Outcome; 0]);
    world.happen(Happening::Crash(false));
    assert_eq!(world.outcomes(), [&crash_loop()]);
}

#[test]
fn a_long_wait_for_the_model_needs_nobody_until_it_is_over() {
    let mut world = World::after([Happening::Request, Happening::Finish(0, Vec::new()), Happening::Fail(1, true)]);
    assert_eq!((world.state.due(), world.state.alarm()), (Due::Nobody, Some(Timestamp(LONG_WAIT_MS as i64))));
    world.happen(Happening::TimePasses);
    assert!(matches!(world.under_way[..], [Effect::AskModel { .. }]));
}

#[test]
fn a_cancel_during_a_pause_closes_the_calls_unrun() {
    let world = calling(
        &[Plan::Run(Access::Writes), ask(Access::Writes)],
        [Happening::Finish(0, Vec::new()), Happening::Cancel(0)],
    );
    assert_eq!([world.error_of("c0"), world.error_of("c1")], [Some(ToolErrorCode::Cancelled); 2]);
    assert_eq!((world.runs.len(), world.outcomes()), (0, vec![&Outcome::Cancelled {}]));
}

#[test]
fn a_bare_rejection_says_who_refused_and_not_to_retry() {
    let world = calling(&[ask(Access::Writes)], [Happening::Finish(0, Vec::new()), Happening::Decide(vec![0])]);
    let text = crate::core::protocol::text_of(&world.results["c0"].content);
    assert_eq!(text, "A person refused this call, and nothing ran. Do not retry it unless they ask you to.");
}

#[test]
fn a_summary_keeps_the_task_and_what_steered_it_word_for_word() {
    let finish = |plans: &[Plan]| Happening::Finish(0, plans.to_vec());
    let read = [Plan::Run(Access::Reads)];
    let world = calling(
        &read,
        [Happening::Steer, finish(&[]), finish(&read), finish(&[]), Happening::Summarise(0), Happening::Summarise(0)],
    );
    let turns = &world.state.frame(FrameId::MAIN).unwrap().history.turns;
    let Turn::User(opening) = &*turns[0] else { panic!() };
    assert_eq!(
        (&opening[..2], opening.len(), turns.len()),
        (&["go", "turn"].map(|text| Block::Text(text.into()))[..], 3, 3)
    );
}

#[test]
fn eight_subagents_of_one_reply_run_at_once() {
    assert_eq!(calling(&vec![Plan::Run(Access::Delegates); 12], []).under_way.len(), 8);
}

#[test]
fn a_call_id_that_the_thread_has_had_is_replaced() {
    let world = calling(&[Plan::Run(Access::Reads)], [Happening::Finish(0, Vec::new())]);
    let mut again = world.journal[2].clone();
    world.state.admit(&mut again);
    let Fact::ModelReplied { reply, .. } = again.fact else { panic!() };
    assert_eq!(reply.calls().next().unwrap().id, "holdfast_6_0");
}

#[test]
fn an_entry_out_of_turn_is_a_named_error() {
    let mut world = calling(&[Plan::Run(Access::Writes)], []);
    let again = world.journal.last().unwrap().clone();
    let error = world.state.apply(&again).unwrap_err();
    assert_eq!(error, Mismatch { position: Position(5), kind: "call_started", why: "the call is not ready" });
}
