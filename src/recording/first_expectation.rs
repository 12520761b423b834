//! Writes the `expect` and the `approve` that a new test begins with. They hold what any good run of the task would
//! have in common with the recorded one, and they always hold for the recorded one.

use std::collections::{BTreeMap, BTreeSet};

use super::files::RecordedFile;
use super::format::{RecordedAsk, Recording, TurnStatus};
use super::masks::{Masks, SECRET};
use crate::core::protocol::Decision;
use crate::expectation::{CallPattern, Expectation, ExpectedFile, TextOrList};

/// A longer answer is prose, which a model words differently each time.
const MAX_ANSWER_CHARS: usize = 40;
const MAX_FILES: usize = 20;
/// The tools among which a model may choose freely without doing the task any worse.
const INTERCHANGEABLE_TOOLS: [&str; 11] = [
    "ls",
    "glob",
    "grep",
    "read_file",
    "write_file",
    "edit_file",
    "delete",
    "write_todos",
    "search_tools",
    "load_tools",
    "process",
];

pub fn add_first_expectation(test: &mut Recording) {
    let Ok(masks) = Masks::of(test) else { return };
    let is_steady = |text: &str| !text.is_empty() && !text.contains(SECRET) && masks.apply(text) == text;
    let mut expect = Expectation::default();
    let last_turn = test.turns.last().filter(|turn| turn.status == TurnStatus::Completed);
    let answer = last_turn.map_or("", |turn| turn.answer().trim().trim_end_matches('.'));
    if answer.chars().count() <= MAX_ANSWER_CHARS && is_steady(answer) {
        expect.output.contains = Some(TextOrList::Text(answer.into()));
    }

    let calls = test.calls();
    let succeeded = || calls.iter().filter(|call| call.error.is_none());
    let mut seen = BTreeSet::from(INTERCHANGEABLE_TOOLS);
    let telling = succeeded().filter(|call| seen.insert(call.name.as_str()));
    expect.calls.made = telling.map(|call| CallPattern::Name(call.name.clone())).collect();

    let written = succeeded().flat_map(|call| ["content", "new_string"].map(|key| call.args.get(key)?.as_str()));
    let written_lines = BTreeSet::from_iter(written.flatten().flat_map(str::lines).map(str::trim));
    let replaced = succeeded().filter_map(|call| call.args.get("old_string")?.as_str());
    let replaced_lines = BTreeSet::from_iter(replaced.flat_map(str::lines).map(str::trim));
    let mut changed = BTreeMap::<&String, &RecordedFile>::new();
    for turn in &test.turns {
        changed
            .retain(|path, _| [&turn.host_files, &turn.uploads, &turn.files].iter().all(|it| !it.contains_key(*path)));
        for step in &turn.steps {
            changed.retain(|path, _| !step.upload.contains_key(*path) && !step.host_files.contains_key(*path));
            let by_calls = step.all_calls().into_iter().filter(|call| !call.outside).flat_map(|call| &call.files);
            changed.extend(by_calls.chain(&step.files));
            let by_outside_calls = Vec::from_iter(step.all_calls().into_iter().filter(|call| call.outside));
            changed.retain(|path, _| by_outside_calls.iter().all(|call| !call.files.contains_key(*path)));
        }
    }
    for (path, file) in changed.into_iter().filter(|(_, file)| file.0.link.is_none()).take(MAX_FILES) {
        let text = file.0.text.as_deref().unwrap_or_default();
        let new_lines =
            written_lines.difference(&replaced_lines).filter(|line| text.contains(**line) && is_steady(line));
        let contains = new_lines.max_by_key(|line| line.len()).map(|line| TextOrList::Text((*line).into()));
        let absent = contains.is_none().then_some(file.0.absent);
        expect.files.insert(path.clone(), ExpectedFile { content: None, contains, absent });
    }
    let approve = approved_tools(test);
    test.approve = approve;
    test.expect = expect;
}

/// Returns the tools for which every decision was an approval.
fn approved_tools(test: &Recording) -> Vec<String> {
    let of_calls = test.calls().into_iter().flat_map(|call| call.asks.iter().map(move |ask| (&call.name, ask)));
    let steps = test.turns.iter().flat_map(|turn| &turn.steps);
    let of_turns = steps.filter_map(|step| step.ask.as_ref()).filter_map(|ask| Some((ask.name.as_ref()?, ask)));
    let is_approval = |ask: &RecordedAsk| {
        !matches!(ask.decision, None | Some(Decision::Reject { .. } | Decision::Respond { .. } | Decision::Edit { .. }))
    };
    let mut tools = BTreeMap::new();
    for (name, ask) in of_calls.chain(of_turns).filter(|(_, ask)| ask.is_replayed()) {
        *tools.entry(name).or_insert(true) &= is_approval(ask);
    }
    tools.into_iter().filter(|(_, is_approved)| *is_approved).map(|(name, _)| name.clone()).collect()
}
