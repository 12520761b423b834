//! Journal entries, and the fold over them.

use proptest::prelude::*;
use serde_json::Value;

use super::{check, dice, texts, values};
use crate::core::journal::{Entry, Fact, FrameId};
use crate::core::machine::{Circumstances, Due, Effect, State};
use crate::core::protocol::{ExecutionId, Timestamp};

/// The stored examples, and a reply that the stored `delegated` can follow.
const EXAMPLES: &str = concat!(
    include_str!("../core/journal/format-1.jsonl"),
    r#"{"model_replied":{"message_id":"m","reply":{"parts":[{"call":{"id":"c5","name":"task","args":{"description":"Find."}}}]},"#,
    r#""call":{"model":"m","usage":{"input_tokens":9,"output_tokens":7},"duration_ms":1},"plans":[{"run":"delegates"}]}}"#,
);
const IDLE: Circumstances = Circumstances { idle: true, leaving: false, undoable: false };
const STEPS: usize = 200;

fn examples() -> Vec<Value> {
    EXAMPLES.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn an_entry_that_is_read_is_written_so_that_it_reads_the_same() {
    let reshaped = values(examples()).prop_map(|entry| entry.to_string());
    check(prop_oneof![texts(&EXAMPLES.lines().collect::<Vec<_>>()), reshaped], |line| {
        let fact: Fact = serde_json::from_str(&line).ok()?;
        let written = serde_json::to_string(&fact).unwrap();
        assert_eq!(serde_json::from_str::<Fact>(&written).unwrap(), fact);
        assert!(written.starts_with(&format!("{{\"{}\":", fact.kind())));
        Some(())
    });
}

/// Entries come in any order, and those that the state refuses are left out.
#[test]
fn no_journal_that_folds_leaves_a_thread_that_cannot_be_cancelled_or_rewound() {
    let stored: Vec<Fact> = EXAMPLES.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    check((prop::collection::vec(values(examples()), 0..30), dice()), |(edited, mut rng)| {
        let edited = edited.iter().filter_map(|entry| serde_json::from_str(&entry.to_string()).ok());
        let facts: Vec<Fact> = edited.chain(stored.clone()).collect();
        let mut state = State::default();
        let mut replied = false;
        for step in 0..STEPS {
            let fact = facts[rng.usize(..facts.len())].clone();
            let frames = state.effects().into_iter().filter_map(|effect| match effect {
                Effect::AskModel { frame, .. } | Effect::RunCall { frame, .. } => Some(frame),
                _ => None,
            });
            let frame = rng.choice(frames.collect::<Vec<_>>()).unwrap_or(FrameId::MAIN);
            let execution = match fact {
                Fact::Requested(_) => Some(ExecutionId(uuid::Uuid::from_u128(step as u128))),
                _ => state.current().map(|current| current.id),
            };
            let mut next = state.clone();
            let mut entry = Entry { execution, frame, fact };
            next.set_clock(Timestamp(if rng.u8(..20) == 0 { rng.i64(..) } else { step as i64 }));
            next.admit(&mut entry);
            if next.apply(&entry).is_ok() {
                replied |= matches!(entry.fact, Fact::ModelReplied { .. });
                state = next;
                assert_has_a_way_out(&state);
            }
            if rng.bool() {
                settle(&mut state);
            }
        }
        replied.then_some(())
    });
}

/// The machine takes its own decisions, and they come to an end.
fn settle(state: &mut State) {
    for _ in 0..10 * STEPS {
        let Some(entry) = state.decide(IDLE) else { return };
        state.apply(&entry).unwrap();
    }
    panic!("it decides without end: {state:?}");
}

fn assert_has_a_way_out(state: &State) {
    let mut cancelled = state.clone();
    let mut rewound = state.clone();
    while let Some(id) = cancelled.current().map(|current| current.id) {
        cancelled.apply(&Entry::main(id, Fact::CancelRequested {})).unwrap();
        settle(&mut cancelled);
        assert_ne!(cancelled.current().map(|current| current.id), Some(id), "a cancel does not end it");
    }
    rewound.apply(&state.rewind()).unwrap();
    for after in [cancelled, rewound] {
        assert_eq!((after.due(), after.alarm(), after.undecided().count()), (Due::Nobody, None, 0));
    }
}
