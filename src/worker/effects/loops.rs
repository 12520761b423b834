//! Notices a model that goes round in circles.
//!
//! A step is a repeat if one of the few steps before it made the same calls. So a cycle of two or three calls counts as
//! one call does, and a test that is run again after each new edit does not count.

use std::sync::Arc;

use crate::protocol::{Block, Reply, ToolResult, Turn};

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
pub(super) enum Loop {
    /// With what to tell the model.
    Warn(&'static str),
    /// With the execution's error.
    Stop(String),
}

/// A reply with the results of its calls.
struct Step<'a> {
    reply: &'a Reply,
    results: Vec<&'a ToolResult>,
}

impl Step<'_> {
    fn has_same_calls(&self, other: &Self) -> bool {
        let calls = |step: &Self| step.reply.calls().map(|call| (&call.name, &call.args)).collect::<Vec<_>>();
        calls(self) == calls(other)
    }

    fn has_same_results(&self, other: &Self) -> bool {
        self.results.iter().map(|result| &result.content).eq(other.results.iter().map(|result| &result.content))
    }

    /// A command that sleeps is waiting for something, and may do so for hours.
    fn sleeps(&self) -> bool {
        let mut commands = self.reply.calls().filter_map(|call| call.args.get("command")?.as_str());
        commands.any(|command| command.split(|c: char| !c.is_alphanumeric()).any(|word| word == "sleep"))
    }

    fn failed_tool(&self) -> Option<&str> {
        self.results.iter().find(|result| has_failed(result)).map(|result| result.name.as_str())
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

/// Looks at the last `steps` steps, which are this execution's, as far back as the user's last message.
pub(super) fn check(turns: &[Arc<Turn>], steps: u32) -> Option<Loop> {
    let most = (steps as usize).min(ANY_RESULTS.stop_at + LONGEST_CYCLE);
    let steps = latest_steps(turns, most);
    let same_results = repeats(&steps, |a, b| a.has_same_calls(b) && a.has_same_results(b));
    let any_results = repeats(&steps, Step::has_same_calls);

    for (repeated, thresholds) in [(same_results, SAME_RESULTS), (any_results, ANY_RESULTS)] {
        // A cycle in which only old steps failed has got past the failure.
        let Some(tool) = repeated.iter().take(LONGEST_CYCLE).find_map(Step::failed_tool) else { continue };
        if repeated.len() >= thresholds.stop_at {
            return Some(Loop::Stop(format!(
                "the model repeated the same failing call of {tool:.64} {} times, although it was warned; send a \
                 message that helps it on",
                repeated.len()
            )));
        }
        if thresholds.warn_at.contains(&repeated.len()) {
            return Some(Loop::Warn(FAILING_WARNING));
        }
    }
    (same_results.len() == WARN_OF_SUCCESSES_AT).then_some(Loop::Warn(IDLE_WARNING))
}

/// Newest first.
fn latest_steps(turns: &[Arc<Turn>], most: usize) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    let mut results = Vec::new();
    for turn in turns.iter().rev().filter(|turn| !turn.is_reminder()) {
        match &**turn {
            Turn::Tool(result) => results.push(result),
            Turn::Assistant(reply) if steps.len() < most && !results.is_empty() => {
                steps.push(Step { reply, results: std::mem::take(&mut results) });
            }
            _ => break,
        }
    }
    steps
}

/// The newest steps, as long as each repeats an earlier one.
fn repeats<'s, 'a>(steps: &'s [Step<'a>], is_twin: impl Fn(&Step<'a>, &Step<'a>) -> bool) -> &'s [Step<'a>] {
    let is_repeat = |(index, step): &(usize, &Step<'a>)| {
        steps[index + 1..].iter().take(LONGEST_CYCLE).any(|earlier| is_twin(step, earlier)) && !step.sleeps()
    };
    &steps[..steps.iter().enumerate().take_while(is_repeat).count()]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::protocol::{Part, ToolCall};

    /// Runs steps, each a command with its result, and gives the numbers of those after which the check speaks up.
    fn story(step: impl Fn(u32) -> (String, String)) -> Vec<(u32, &'static str)> {
        let mut turns = vec![Arc::new(Turn::User(vec![Block::Text("Go.".into())]))];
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
            turns.push(Arc::new(Turn::Assistant(Reply { parts: vec![Part::Call(call)], ..Reply::default() })));
            turns.push(Arc::new(Turn::Tool(result)));
            match check(&turns, number) {
                Some(Loop::Stop(_)) => return [story, vec![(number, "stop")]].concat(),
                Some(Loop::Warn(warning)) => {
                    story.push((number, "warn"));
                    turns.push(Arc::new(Turn::reminder(warning)));
                }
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
