//! Detects a model that keeps making the same tool calls.
//!
//! A step is a repeat if one of the few steps before it made the same calls. So a cycle of two or three calls is
//! detected just as a single repeated call is. A test that is run again after each new edit is not a loop, because each
//! edit ends the run of repeats.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::core::protocol::{AssistantReply, ConversationTurn, ToolResult, TurnBlock};

/// How many steps back to look for a step with the same calls.
const LONGEST_CYCLE: usize = 4;
/// The thresholds for failing calls whose results are the same each time.
const SAME_RESULTS: RepeatThresholds = RepeatThresholds { warn_at: [2, 5], stop_at: 8 };
/// The thresholds for failing calls whose results differ. They are higher, because different results may show progress,
/// although they may differ only in the time of day.
const ANY_RESULTS: RepeatThresholds = RepeatThresholds { warn_at: [10, 18], stop_at: 24 };
/// The number of repeats at which the model is warned about calls that succeed. Such calls are never stopped, because
/// polling looks the same.
const WARN_OF_SUCCESSES_AT: usize = 10;

const FAILING_WARNING: &str = "You have repeated the same calls several times, and they keep failing. Repeating them \
    will not help. Read the error and change your approach, or tell the user what blocks you. If you keep repeating \
    them, this task will be stopped.";
const NO_PROGRESS_WARNING: &str = "You have repeated the same calls many times, with the same results. If you are waiting \
    for something, sleep between checks. Otherwise use the results that you have, or change your approach.";

/// The numbers of repeats at which the model is warned, and at which it is stopped.
struct RepeatThresholds {
    warn_at: [usize; 2],
    stop_at: usize,
}

/// What to do about a model that is repeating its calls.
#[derive(Debug, PartialEq)]
pub enum LoopVerdict {
    /// Send the model this warning.
    Warn(&'static str),
    /// Fail the execution with this message.
    Stop(String),
}

/// An agent's latest steps since the user last spoke. They are kept apart from the history, because a summary shortens
/// the history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentAgentSteps {
    /// The steps, newest first.
    steps: VecDeque<StepDigest>,
}

/// The parts of a reply's calls and results that are compared with other steps.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct StepDigest {
    calls_digest: u64,
    results_digest: u64,
    /// Whether a command sleeps, or a call waits for a background process. Such a step may rightly be repeated for hours.
    sleeps: bool,
    /// The name of the first tool that failed.
    failed_tool: Option<String>,
}

impl StepDigest {
    fn of(reply: &AssistantReply, results: &[&ToolResult]) -> Self {
        let mut calls = DefaultHasher::new();
        reply.calls().for_each(|call| (&call.name, &call.args).hash(&mut calls));
        let mut contents = DefaultHasher::new();
        for block in results.iter().flat_map(|result| &result.content) {
            let (TurnBlock::Text(content) | TurnBlock::Image { data: content, .. } | TurnBlock::Pdf { data: content }) =
                block;
            content.hash(&mut contents);
        }
        let mut commands = reply.calls().filter_map(|call| call.args.get("command")?.as_str());
        Self {
            calls_digest: calls.finish(),
            results_digest: contents.finish(),
            sleeps: reply.calls().any(|call| call.name == "process" && call.args.contains_key("wait"))
                || commands.any(|command| command.split(|c: char| !c.is_alphanumeric()).any(|word| word == "sleep")),
            failed_tool: results.iter().find(|result| has_failed(result)).map(|result| result.name.clone()),
        }
    }
}

/// Returns whether a call failed. A command that exits with an error code is not a tool error, but the last line of its
/// result shows the failure.
fn has_failed(result: &ToolResult) -> bool {
    let last_line = match result.content.last() {
        Some(TurnBlock::Text(text)) => text.lines().next_back().unwrap_or_default(),
        _ => "",
    };
    let exited_badly = last_line.starts_with("[Exit code ") && last_line != "[Exit code 0]";
    result.error.is_some() || exited_badly || last_line.starts_with("[Killed by signal ")
}

impl RecentAgentSteps {
    pub(super) fn record(&mut self, reply: &AssistantReply, results: &[Arc<ConversationTurn>]) {
        let results = results
            .iter()
            .filter_map(|turn| if let ConversationTurn::Tool(result) = &**turn { Some(result) } else { None });
        self.steps.push_front(StepDigest::of(reply, &results.collect::<Vec<_>>()));
        self.steps.truncate(ANY_RESULTS.stop_at + LONGEST_CYCLE);
    }

    pub(super) fn clear(&mut self) {
        self.steps.clear();
    }

    /// Returns what to do, if the latest steps have just reached a threshold.
    pub fn check(&self) -> Option<LoopVerdict> {
        let same_results =
            self.count_repeats(|a, b| a.calls_digest == b.calls_digest && a.results_digest == b.results_digest);
        let any_results = self.count_repeats(|a, b| a.calls_digest == b.calls_digest);
        for (repeat_count, thresholds) in [(same_results, SAME_RESULTS), (any_results, ANY_RESULTS)] {
            // If only older steps failed, the model has got past the failure.
            let mut cycle = self.steps.iter().take(repeat_count.min(LONGEST_CYCLE));
            let Some(tool) = cycle.find_map(|step| step.failed_tool.as_ref()) else { continue };
            if repeat_count >= thresholds.stop_at {
                return Some(LoopVerdict::Stop(format!(
                    "the model repeated the same failing call of {tool:.64} {repeat_count} times, although it was warned; \
                     send a message that helps it on"
                )));
            }
            if thresholds.warn_at.contains(&repeat_count) {
                return Some(LoopVerdict::Warn(FAILING_WARNING));
            }
        }
        (same_results == WARN_OF_SUCCESSES_AT).then_some(LoopVerdict::Warn(NO_PROGRESS_WARNING))
    }

    /// Returns how many of the newest steps in a row each repeat an earlier step.
    fn count_repeats(&self, is_same: fn(&StepDigest, &StepDigest) -> bool) -> usize {
        let is_repeat = |index: usize| {
            let step = &self.steps[index];
            !step.sleeps && self.steps.iter().skip(index + 1).take(LONGEST_CYCLE).any(|earlier| is_same(step, earlier))
        };
        (0..self.steps.len()).take_while(|index| is_repeat(*index)).count()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::core::protocol::{ReplyPart, ToolCall};

    /// Runs up to 60 steps, and returns each verdict with the number of its step. `step` returns a step's command and
    /// output.
    fn verdicts_for(step: impl Fn(u32) -> (String, String)) -> Vec<(u32, &'static str)> {
        let mut recent = RecentAgentSteps::default();
        let mut verdicts = Vec::new();
        for number in 1..=60 {
            let (command, output) = step(number);
            let args = json!({"command": command}).as_object().unwrap().clone();
            let call = ToolCall { id: format!("c{number}"), name: "execute".into(), args, ..ToolCall::default() };
            let result = ToolResult {
                call_id: call.id.clone(),
                name: call.name.clone(),
                content: vec![TurnBlock::Text(output)],
                error: None,
            };
            let reply = AssistantReply { parts: vec![ReplyPart::Call(call)], ..AssistantReply::default() };
            recent.record(&reply, &[Arc::new(ConversationTurn::Tool(result))]);
            match recent.check() {
                Some(LoopVerdict::Stop(_)) => return [verdicts, vec![(number, "stop")]].concat(),
                Some(LoopVerdict::Warn(_)) => verdicts.push((number, "warn")),
                None => {}
            }
        }
        verdicts
    }

    #[test]
    fn a_failing_call_is_warned_of_twice_and_then_stopped() {
        let same = verdicts_for(|_| ("make".into(), "no rule\n[Exit code 2]".into()));
        assert_eq!(same, [(3, "warn"), (6, "warn"), (9, "stop")]);
        let timed = verdicts_for(|number| ("make".into(), format!("failed in 0.{number}s\n[Exit code 2]")));
        assert_eq!(timed, [(11, "warn"), (19, "warn"), (25, "stop")]);
    }

    #[test]
    fn a_cycle_of_calls_is_a_loop_too() {
        let cycle = verdicts_for(|number| (format!("try {}", number % 2), format!("[Exit code {}]", number % 2)));
        assert_eq!(cycle.last(), Some(&(10, "stop")));
    }

    #[test]
    fn new_edits_and_waiting_are_no_loop() {
        let fixing = verdicts_for(|number| match number % 2 {
            0 => ("make test".into(), "[Exit code 1]".into()),
            _ => (format!("patch {number}"), "[Exit code 0]".into()),
        });
        assert_eq!(fixing, []);
        assert_eq!(verdicts_for(|_| ("sleep 60; test -f done".into(), "[Exit code 1]".into())), []);
    }

    #[test]
    fn a_call_that_succeeds_is_warned_of_once_and_never_stopped() {
        assert_eq!(verdicts_for(|_| ("qstat".into(), "R\n[Exit code 0]".into())), [(11, "warn")]);
    }
}
