//! Notices a model that goes round in circles.
//!
//! A step is a repeat if one of the few steps before it made the same calls. So a cycle of two or three calls counts as
//! one call does, and a test that is run again after each new edit does not count.

use std::collections::VecDeque;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::core::protocol::{Block, Reply, ToolResult, Turn};

/// How far back a step's twin may be.
const LONGEST_CYCLE: usize = 4;
/// With the same results each time, the model is warned after this many repeats, and stopped after that many.
const SAME_RESULTS: Thresholds = Thresholds { warn_at: [2, 5], stop_at: 8 };
/// Results that differ may show progress, or only the time of day.
const ANY_RESULTS: Thresholds = Thresholds { warn_at: [10, 18], stop_at: 24 };
/// Calls that succeed are never stopped, since polling looks the same.
const WARN_OF_SUCCESSES_AT: usize = 10;

const FAILING_WARNING: &str = "You have repeated the same calls several times, and they keep failing. Repeating them \
    will not help. Read the error and change your approach, or tell the user what blocks you. If you keep repeating \
    them, this task will be stopped.";
const IDLE_WARNING: &str = "You have repeated the same calls many times, with the same results. If you are waiting \
    for something, sleep between checks. Otherwise use the results that you have, or change your approach.";

struct Thresholds {
    warn_at: [usize; 2],
    stop_at: usize,
}

#[derive(Debug, PartialEq)]
pub enum Loop {
    /// With what to tell the model.
    Warn(&'static str),
    /// With the execution's error.
    Stop(String),
}

/// The latest steps since the user last spoke. They are kept apart from the history, which a summary cuts short.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RecentSteps {
    /// Newest first.
    steps: VecDeque<Step>,
}

/// What is compared of a reply's calls and their results.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Step {
    calls_digest: u64,
    results_digest: u64,
    /// A command that sleeps is waiting for something, and may do so for hours.
    sleeps: bool,
    failed_tool: Option<String>,
}

impl Step {
    fn of(reply: &Reply, results: &[&ToolResult]) -> Self {
        let mut calls = DefaultHasher::new();
        reply.calls().for_each(|call| (&call.name, &call.args).hash(&mut calls));
        let mut contents = DefaultHasher::new();
        for block in results.iter().flat_map(|result| &result.content) {
            let (Block::Text(content) | Block::Image { data: content, .. } | Block::Pdf { data: content }) = block;
            content.hash(&mut contents);
        }
        let mut commands = reply.calls().filter_map(|call| call.args.get("command")?.as_str());
        Self {
            calls_digest: calls.finish(),
            results_digest: contents.finish(),
            sleeps: commands.any(|command| command.split(|c: char| !c.is_alphanumeric()).any(|word| word == "sleep")),
            failed_tool: results.iter().find(|result| has_failed(result)).map(|result| result.name.clone()),
        }
    }
}

/// A command that exits with an error code is no tool error, but its result ends by saying so.
fn has_failed(result: &ToolResult) -> bool {
    let ending = match result.content.last() {
        Some(Block::Text(text)) => text.lines().next_back().unwrap_or_default(),
        _ => "",
    };
    let exited_badly = ending.starts_with("[Exit code ") && ending != "[Exit code 0]";
    result.error.is_some() || exited_badly || ending.starts_with("[Killed by signal ")
}

impl RecentSteps {
    pub(super) fn record(&mut self, reply: &Reply, results: &[Arc<Turn>]) {
        let results =
            results.iter().filter_map(|turn| if let Turn::Tool(result) = &**turn { Some(result) } else { None });
        self.steps.push_front(Step::of(reply, &results.collect::<Vec<_>>()));
        self.steps.truncate(ANY_RESULTS.stop_at + LONGEST_CYCLE);
    }

    pub(super) fn clear(&mut self) {
        self.steps.clear();
    }

    pub fn check(&self) -> Option<Loop> {
        let same_results =
            self.repeats(|a, b| a.calls_digest == b.calls_digest && a.results_digest == b.results_digest);
        let any_results = self.repeats(|a, b| a.calls_digest == b.calls_digest);
        for (repeats, thresholds) in [(same_results, SAME_RESULTS), (any_results, ANY_RESULTS)] {
            // A cycle in which only old steps failed has got past the failure.
            let mut cycle = self.steps.iter().take(repeats.min(LONGEST_CYCLE));
            let Some(tool) = cycle.find_map(|step| step.failed_tool.as_ref()) else { continue };
            if repeats >= thresholds.stop_at {
                return Some(Loop::Stop(format!(
                    "the model repeated the same failing call of {tool:.64} {repeats} times, although it was warned; \
                     send a message that helps it on"
                )));
            }
            if thresholds.warn_at.contains(&repeats) {
                return Some(Loop::Warn(FAILING_WARNING));
            }
        }
        (same_results == WARN_OF_SUCCESSES_AT).then_some(Loop::Warn(IDLE_WARNING))
    }

    /// How many of the newest steps each repeat an earlier one.
    fn repeats(&self, is_twin: fn(&Step, &Step) -> bool) -> usize {
        let is_repeat = |(index, step): &(usize, &Step)| {
            !step.sleeps && self.steps.iter().skip(index + 1).take(LONGEST_CYCLE).any(|earlier| is_twin(step, earlier))
        };
        self.steps.iter().enumerate().take_while(is_repeat).count()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::core::protocol::{Part, ToolCall};

    /// Runs steps, each a command with its result, and gives the numbers of those after which the check speaks up.
    fn story(step: impl Fn(u32) -> (String, String)) -> Vec<(u32, &'static str)> {
        let mut recent = RecentSteps::default();
        let mut story = Vec::new();
        for number in 1..=60 {
            let (command, output) = step(number);
            let args = json!({"command": command}).as_object().unwrap().clone();
            let call = ToolCall { id: format!("c{number}"), name: "execute".into(), args, ..ToolCall::default() };
            let result = ToolResult {
                call_id: call.id.clone(),
                name: call.name.clone(),
                content: vec![Block::Text(output)],
                error: None,
            };
            let reply = Reply { parts: vec![Part::Call(call)], ..Reply::default() };
            recent.record(&reply, &[Arc::new(Turn::Tool(result))]);
            match recent.check() {
                Some(Loop::Stop(_)) => return [story, vec![(number, "stop")]].concat(),
                Some(Loop::Warn(_)) => story.push((number, "warn")),
                None => {}
            }
        }
        story
    }

    #[test]
    fn a_failing_call_is_warned_of_twice_and_then_stopped() {
        let same = story(|_| ("make".into(), "no rule\n[Exit code 2]".into()));
        assert_eq!(same, [(3, "warn"), (6, "warn"), (9, "stop")]);
        let timed = story(|number| ("make".into(), format!("failed in 0.{number}s\n[Exit code 2]")));
        assert_eq!(timed, [(11, "warn"), (19, "warn"), (25, "stop")]);
    }

    #[test]
    fn a_cycle_of_calls_is_a_loop_too() {
        let cycle = story(|number| (format!("try {}", number % 2), format!("[Exit code {}]", number % 2)));
        assert_eq!(cycle.last(), Some(&(10, "stop")));
    }

    #[test]
    fn new_edits_and_waiting_are_no_loop() {
        let fixing = story(|number| match number % 2 {
            0 => ("make test".into(), "[Exit code 1]".into()),
            _ => (format!("patch {number}"), "[Exit code 0]".into()),
        });
        assert_eq!(fixing, []);
        assert_eq!(story(|_| ("sleep 60; test -f done".into(), "[Exit code 1]".into())), []);
    }

    #[test]
    fn a_call_that_succeeds_is_warned_of_once_and_never_stopped() {
        assert_eq!(story(|_| ("qstat".into(), "R\n[Exit code 0]".into())), [(11, "warn")]);
    }
}
