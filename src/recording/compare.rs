//! Compares a test with the recording of its replay, step by step.

use super::files::{FileDetails, RecordedFile, RecordedFiles};
use super::format::{RecordedAsk, RecordedCall, RecordedStep, Recording, TurnStatus};
use super::masks::Masks;
use crate::core::protocol::{Decision, ToolErrorCode};
use crate::expectation::{excerpt, text_diff};

/// How much of a call's arguments names it in a report.
const MAX_ARGS_CHARS: usize = 100;

/// One way in which a replay differs from its test.
pub struct StepDifference {
    /// Such as "turn 1, step 2, count".
    pub place: String,
    pub detail: String,
    /// Whether the updated test covers it. A change in the course of a turn needs a person's edit.
    pub can_be_accepted: bool,
}

/// Returns the differences in the order of the steps, and the test with each acceptable difference accepted.
pub fn compare(test: &Recording, replay: &Recording, masks: &Masks) -> (Vec<StepDifference>, Recording) {
    let mut updated = test.clone();
    let mut comparison = RecordingComparison { masks, differences: Vec::new() };
    for (index, turn) in updated.turns.iter_mut().enumerate() {
        let place = format!("turn {}", index + 1);
        let Some(found) = replay.turns.get(index) else {
            comparison.refuse(&place, "it did not start".into());
            break;
        };
        let why_failed = found.error.as_ref().map(|error| format!(": {error}")).unwrap_or_default();
        let is_cut_short = turn.status != TurnStatus::Completed;
        comparison.steps(&place, &mut turn.steps, &found.steps, &why_failed);
        // A replay has no budget and no clock, so it ends such a turn where the record ends.
        if is_cut_short == (found.status == TurnStatus::Completed) {
            comparison.refuse(&place, format!("it was {}, and is now {}{why_failed}", turn.status, found.status));
        }
    }
    (comparison.differences, updated)
}

struct RecordingComparison<'a> {
    masks: &'a Masks,
    differences: Vec<StepDifference>,
}

/// Uploads, steering and summaries are given to a replay, and so say nothing about the agent.
fn is_compared(step: &RecordedStep) -> bool {
    step.is_reply() || step.check_failed.is_some() || step.ask.as_ref().is_some_and(RecordedAsk::is_replayed)
}

fn describe(step: &RecordedStep) -> String {
    match (&step.check_failed, &step.ask) {
        (Some(reason), _) => format!("a before_stop hook refuses the answer ({})", excerpt(reason)),
        (_, Some(ask)) => format!("a person is asked about {}", ask.name.as_deref().unwrap_or("the turn")),
        _ => "the model is asked".into(),
    }
}

impl RecordingComparison<'_> {
    fn accept(&mut self, place: &str, detail: String) {
        self.differences.push(StepDifference { place: place.into(), detail, can_be_accepted: true });
    }

    fn refuse(&mut self, place: &str, detail: String) {
        self.differences.push(StepDifference { place: place.into(), detail, can_be_accepted: false });
    }

    fn steps(&mut self, parent: &str, expected: &mut [RecordedStep], found: &[RecordedStep], why_failed: &str) {
        let mut found = found.iter().filter(|step| is_compared(step));
        for (index, step) in expected.iter_mut().enumerate().filter(|(_, step)| is_compared(step)) {
            let place = format!("{parent}, step {}", index + 1);
            let Some(other) = found.next() else {
                return self
                    .refuse(&place, format!("in the record {}, but the replay ended{why_failed}", describe(step)));
            };
            if step.is_reply() != other.is_reply() || step.ask.is_some() != other.ask.is_some() {
                return self.refuse(&place, format!("in the record {}, but now {}", describe(step), describe(other)));
            }
            if step.compare != Some(false) {
                self.step(&place, step, other);
            }
        }
        if let Some(extra) = found.next() {
            self.refuse(parent, format!("after the last step of the record, {}", describe(extra)));
        }
    }

    fn step(&mut self, place: &str, step: &mut RecordedStep, found: &RecordedStep) {
        if let Some((expected, found)) = step.check_failed.as_mut().zip(found.check_failed.as_ref()) {
            self.text(place, "the hook's reason", expected, found);
        }
        if let Some((expected, found)) = step.ask.as_mut().zip(found.ask.as_ref()) {
            let listed = |paths: &[String]| -> String {
                paths.iter().filter(|path| !self.masks.ignores(path)).map(|path| format!("{path}\n")).collect()
            };
            if let Some(diff) = self.masks.difference(&listed(&expected.paths), &listed(&found.paths)) {
                self.accept(place, format!("the paths that a person is asked about differ.\n{diff}"));
                expected.paths = found.paths.clone();
            }
        }
        for (call, found) in step.calls.iter_mut().zip(&found.calls) {
            let mut args = serde_json::Value::Object(call.args.clone()).to_string();
            if let Some((end, _)) = args.char_indices().nth(MAX_ARGS_CHARS) {
                args.replace_range(end.., "…");
            }
            self.call(&format!("{place}, {} {args}", call.name), call, found);
        }
        self.files(place, &mut step.files, &found.files);
    }

    fn call(&mut self, place: &str, call: &mut RecordedCall, found: &RecordedCall) {
        if call.compare == Some(false) {
            // A subagent that failed or was cancelled has no result to compare, but its steps do.
            if call.error.is_some() {
                self.steps(place, &mut call.steps, &found.steps, "");
            }
            return;
        }
        let is_unknown = |call: &RecordedCall| call.error == Some(ToolErrorCode::UnknownTool);
        if is_unknown(found) && !is_unknown(call) {
            return self.refuse(place, format!("the tool is gone. {}", excerpt(&found.result)));
        }
        let asked = call.asks.iter().filter(|ask| ask.is_replayed()).count();
        // A call that is refused asks nobody, and then its result says more.
        let is_refused = found.error.is_some() && found.error != call.error;
        if found.asks.len() > asked {
            if found.asks[asked..].iter().any(|ask| !matches!(ask.decision, Some(Decision::Approve {}))) {
                let advice = "To approve it, add `asks: [{decision: {type: approve}}]` to the call";
                return self.refuse(place, format!("the call now asks for a decision. {advice}."));
            }
            self.accept(place, "the call now asks for a decision".into());
            call.asks.extend_from_slice(&found.asks[asked..]);
        } else if found.asks.len() < asked {
            if !is_refused {
                self.accept(place, "the call no longer asks for a decision".into());
            }
            call.asks = found.asks.clone();
        }
        if !is_refused || !found.steps.is_empty() {
            self.steps(place, &mut call.steps, &found.steps, &format!(": {}", excerpt(&found.result)));
        }
        if call.error != found.error {
            let outcome = |error: Option<ToolErrorCode>| match error {
                Some(code) => format!("failed with {}", <&str>::from(code)),
                None => "succeeded".into(),
            };
            let diff = text_diff(&self.masks.apply(&call.result), &self.masks.apply(&found.result));
            let change = format!("in the record it {}, and now it {}", outcome(call.error), outcome(found.error));
            self.accept(place, format!("the result differs: {change}.\n{diff}"));
            call.error = found.error;
            call.result = found.result.clone();
        }
        self.text(place, "the result", &mut call.result, &found.result);
        if !call.outside {
            self.files(place, &mut call.files, &found.files);
        }
    }

    fn text(&mut self, place: &str, subject: &str, expected: &mut String, found: &str) {
        if let Some(diff) = self.masks.difference(expected, found) {
            self.accept(place, format!("{subject} differs.\n{diff}"));
            *expected = found.into();
        }
    }

    fn files(&mut self, place: &str, expected: &mut RecordedFiles, found: &RecordedFiles) {
        let mut paths = Vec::from_iter(expected.keys().chain(found.keys()).cloned());
        paths.sort();
        paths.dedup();
        paths.retain(|path| !self.masks.ignores(path));
        for path in paths {
            let text = |file: &RecordedFile| file.0.text.clone().unwrap_or_default();
            let detail = match (expected.get(&path), found.get(&path)) {
                (Some(old), Some(new)) => self.file_difference(old, new).map(|how| format!("differs.\n{how}")),
                (Some(old), None) => Some(format!("is no longer changed. It was {}.", summarise(old))),
                (None, Some(new)) => {
                    Some(format!("is now changed too, to {}.\n{}", summarise(new), text_diff("", &text(new))))
                }
                (None, None) => None,
            };
            let Some(detail) = detail else { continue };
            self.accept(place, format!("the file {path} {}", detail.trim_end()));
            match found.get(&path) {
                Some(new) => expected.insert(path, new.clone()),
                None => expected.remove(&path),
            };
        }
    }

    fn file_difference(&self, old: &RecordedFile, new: &RecordedFile) -> Option<String> {
        if let Some((old_text, new_text)) = old.0.text.as_ref().zip(new.0.text.as_ref())
            && old.0.executable == new.0.executable
        {
            return self.masks.difference(old_text, new_text);
        }
        let old = summarise(old);
        let new = summarise(new);
        (old != new).then(|| format!("It was {old}, and is now {new}."))
    }
}

fn summarise(file: &RecordedFile) -> String {
    match &file.0 {
        FileDetails { link: Some(target), .. } => format!("a link to {target}"),
        FileDetails { absent: true, .. } => "removed".into(),
        FileDetails { executable, .. } => {
            let kind = if *executable { "an executable file" } else { "a file" };
            format!("{kind} with the digest {:.16}", file.digest().unwrap_or_default())
        }
    }
}
