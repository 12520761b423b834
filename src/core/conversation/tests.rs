use std::sync::Arc;

use super::*;
use crate::core::journal::{
    ConversationDetail, ExecutionOutcome, ExecutionRequest, InputTurn, JournalEntry, JournalFact, JournalFactKind,
    RecordedEntry,
};
use crate::core::protocol::{ConversationTurn, ExecutionId, JournalPosition, Timestamp, TurnBlock};

fn recorded(position: i64, execution: ExecutionId, fact: JournalFact) -> RecordedEntry {
    RecordedEntry {
        position: JournalPosition(position),
        at: Timestamp(0),
        entry: JournalEntry::for_main_agent(execution, fact),
    }
}

fn request(message_id: &str) -> JournalFact {
    let turn = Arc::new(ConversationTurn::User(vec![TurnBlock::Text("Hello.".into())]));
    JournalFact::Requested(Arc::new(ExecutionRequest {
        input: vec![InputTurn { id: message_id.into(), turn }],
        ..ExecutionRequest::default()
    }))
}

#[test]
fn the_table_of_roles_selects_every_entry_that_the_projection_or_a_report_reads() {
    let in_conversation: Vec<_> = JournalFactKind::in_conversation(ConversationDetail::Full).collect();
    let with_model_calls: Vec<_> = JournalFactKind::with_model_calls().collect();
    for line in include_str!("../journal/format-1.jsonl").lines() {
        let fact: JournalFact = serde_json::from_str(line).unwrap();
        let kind = fact.kind();
        assert!(fact.model_call().is_none() || with_model_calls.contains(&kind), "{kind:?}");
        let change = ConversationProjection::default().apply(&recorded(1, ExecutionId::random(), fact));
        assert!(change.is_none() || in_conversation.contains(&kind), "{kind:?}");
    }
}

#[test]
fn a_reader_that_begins_after_a_request_is_told_to_fetch_it() {
    let execution = ExecutionId::random();
    let started = recorded(2, execution, JournalFact::Started { request: JournalPosition(1), setup: None });
    let mut projection = ConversationProjection::default();
    assert_eq!(projection.missing_entry(&started), Some(JournalPosition(1)));

    assert_eq!(projection.apply(&recorded(1, execution, request("m"))), None);
    assert_eq!(projection.missing_entry(&started), None);
    let messages = projection.apply(&started).unwrap().messages;
    assert_eq!(messages.iter().map(|message| message.id.as_str()).collect::<Vec<_>>(), ["m"]);
}

#[test]
fn queued_input_is_known_until_its_execution_ends_without_it() {
    let execution = ExecutionId::random();
    let mut known = ConversationIds::default();
    known.projection.apply(&recorded(1, execution, request("m")));
    assert!(known.has_message("m") && !known.is_empty());

    let ended = known.projection.apply(&recorded(2, execution, JournalFact::Ended(ExecutionOutcome::Cancelled {})));
    known.note(ended.unwrap());
    assert!(!known.has_message("m") && known.is_empty());
}
