//! Fuzzes the parsing of journal entries, and the machine that applies them.

use proptest::prelude::*;
use serde_json::Value;

use super::{check_property, mutated_texts, mutated_values, seeded_rngs};
use crate::core::journal::{JournalEntry, JournalFact, StagingFact};
use crate::core::machine::{DriverEffect, DriverStatus, DueWork, MachineState, OpenToolCall};
use crate::core::protocol::{ExecutionId, FrameId, Timestamp, ToolErrorCode, ToolResult};

/// The stored examples, and a reply with a `task` call that the stored `delegated` example can follow.
const EXAMPLES: &str = concat!(
    include_str!("../core/journal/format-1.jsonl"),
    r#"{"model_replied":{"message_id":"m","reply":{"parts":[{"call":{"id":"c5","name":"task","args":{"description":"Find."}}}]},"#,
    r#""call":{"model":"m","usage":{"input_tokens":9,"output_tokens":7},"duration_ms":1},"plans":[{"run":"delegates"}]}}"#,
);
const IDLE: DriverStatus = DriverStatus { idle: true, leaving: false, undoable: false };
const STEPS: usize = 200;

fn examples() -> Vec<Value> {
    EXAMPLES.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn an_entry_that_is_read_is_written_so_that_it_reads_the_same() {
    let reshaped = mutated_values(examples()).prop_map(|entry| entry.to_string());
    check_property(prop_oneof![mutated_texts(&EXAMPLES.lines().collect::<Vec<_>>()), reshaped], |line| {
        let fact: JournalFact = serde_json::from_str(&line).ok()?;
        let written = serde_json::to_string(&fact).unwrap();
        assert_eq!(serde_json::from_str::<JournalFact>(&written).unwrap(), fact);
        assert!(written.starts_with(&format!("{{\"{}\":", fact.kind())));
        Some(())
    });
}

/// Entries come in any order, and those that the state refuses are left out.
#[test]
fn no_valid_journal_leaves_a_thread_that_cannot_be_cancelled_or_rewound() {
    let stored: Vec<JournalFact> = EXAMPLES.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    check_property((prop::collection::vec(mutated_values(examples()), 0..30), seeded_rngs()), |(edited, mut rng)| {
        let edited = edited.iter().filter_map(|entry| serde_json::from_str(&entry.to_string()).ok());
        let facts: Vec<JournalFact> = edited.chain(stored.clone()).collect();
        let mut state = MachineState::default();
        let mut replied = false;
        for step in 0..STEPS {
            let fact = facts[rng.usize(..facts.len())].clone();
            let frames = state.effects().into_iter().filter_map(|effect| match effect {
                DriverEffect::AskModel { frame, .. } | DriverEffect::RunCall { frame, .. } => Some(frame),
                _ => None,
            });
            let frame = rng.choice(frames.collect::<Vec<_>>()).unwrap_or(FrameId::MAIN);
            let execution = match fact {
                JournalFact::Requested(_) => Some(ExecutionId(uuid::Uuid::from_u128(step as u128))),
                _ => state.current_execution().map(|current| current.id),
            };
            let mut next = state.clone();
            let mut entry = JournalEntry { execution, frame, fact };
            next.set_clock(Timestamp(if rng.u8(..20) == 0 { rng.i64(..) } else { step as i64 }));
            next.prepare_entry(&mut entry);
            if next.apply(&entry).is_ok() {
                replied |= matches!(entry.fact, JournalFact::ModelReplied { .. });
                state = next;
                assert_can_be_cancelled_and_rewound(&state);
            }
            if rng.bool() {
                apply_decided_entries(&mut state);
            }
        }
        replied.then_some(())
    });
}

/// Applies the entries that the machine decides by itself, and checks that they come to an end.
fn apply_decided_entries(state: &mut MachineState) {
    for _ in 0..10 * STEPS {
        let Some(entry) = state.decide(IDLE) else { return };
        state.apply(&entry).unwrap();
    }
    panic!("it decides without end: {state:?}");
}

/// Ends the calls that are before workers, as the driver does for an execution that is closing.
fn withdraw_worker_calls(state: &mut MachineState, execution: ExecutionId) {
    let withdrawn = |(frame, call): (FrameId, &OpenToolCall)| {
        let error = Some(ToolErrorCode::Cancelled.into());
        let result = ToolResult { call_id: call.id.clone(), name: call.name.clone(), content: Vec::new(), error };
        JournalEntry { execution: Some(execution), frame, fact: JournalFact::CallFinished { result } }
    };
    for entry in Vec::from_iter(state.calls_awaiting_workers().map(withdrawn)) {
        state.apply(&entry).unwrap();
    }
}

/// Ends a write to a staged folder that has begun, which a cancel waits for.
fn end_begun_write(state: &mut MachineState, execution: ExecutionId) {
    if state.effects() == [DriverEffect::ReviewChanges] {
        let outcome = StagingFact::NotWritten { digest: String::new(), message: String::new(), conflicts: Vec::new() };
        state.apply(&JournalEntry::for_main_agent(execution, JournalFact::Staging(outcome))).unwrap();
    }
}

fn assert_can_be_cancelled_and_rewound(state: &MachineState) {
    let mut cancelled = state.clone();
    let mut rewound = state.clone();
    while let Some(id) = cancelled.current_execution().map(|current| current.id) {
        cancelled.apply(&JournalEntry::for_main_agent(id, JournalFact::CancelRequested {})).unwrap();
        withdraw_worker_calls(&mut cancelled, id);
        end_begun_write(&mut cancelled, id);
        apply_decided_entries(&mut cancelled);
        assert_ne!(cancelled.current_execution().map(|current| current.id), Some(id), "a cancel does not end it");
    }
    rewound.apply(&state.rewind_entry(&[])).unwrap();
    for after in [cancelled, rewound] {
        assert_eq!(
            (after.due_work(), after.next_wake_time(), after.undecided_calls().count()),
            (DueWork::Nothing, None, 0)
        );
    }
}
