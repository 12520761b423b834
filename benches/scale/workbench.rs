//! A server whose model makes the calls that a scenario lists, one in each reply, and times the steps.

use std::sync::Arc;
use std::time::Instant;

use futures_util::TryStreamExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::model::{Model, Reply};
use crate::site::{Server, Site, text};
use crate::{Bench, BenchResult, check, median, milliseconds};

/// An execution's input is this mark and the number of its plan. Nothing else in a request has the mark.
const PLAN_MARK: char = '\u{2042}';
/// This is large enough that no conversation is summarised.
const CONTEXT_WINDOW: usize = 1_000_000;
const COMMAND_TIMEOUT_SECONDS: usize = 900;

/// A tool's name and its arguments.
pub type PlannedCall = (&'static str, Value);

pub fn command(command: impl Into<String>) -> PlannedCall {
    ("execute", json!({"command": command.into()}))
}

/// The calls of one execution, and when the model was asked for each reply.
struct Plan {
    calls: Vec<PlannedCall>,
    asked: Vec<Instant>,
}

pub struct Workbench {
    pub server: Server,
    pub site: Site,
    plans: Arc<Mutex<Vec<Plan>>>,
    _model: Model,
}

/// An execution that has completed. The times are in milliseconds.
pub struct TimedExecution {
    pub execution: Value,
    /// The text of each call's result.
    pub results: Vec<String>,
    /// The time from the request until the model was first asked.
    pub start: f64,
    /// For each call, the time from the request to the model that led to it until the next request.
    pub steps: Vec<f64>,
    /// The time from the request until its answer.
    pub total: f64,
}

impl TimedExecution {
    pub fn median_step(&self) -> f64 {
        median(self.steps.clone())
    }

    /// Returns the time from the request until the first call's result had been committed.
    pub fn until_first_result(&self) -> f64 {
        self.start + self.steps[0]
    }
}

impl Workbench {
    /// Starts a server whose agent needs no approvals, and otherwise has the settings in `agent`.
    pub async fn start(bench: &Bench, agent: Value) -> BenchResult<Self> {
        Self::start_with(bench, agent, |_| {}).await
    }

    /// Like [`Self::start`], but `adjust` can change the site first.
    pub async fn start_with(bench: &Bench, mut agent: Value, adjust: impl FnOnce(&mut Site)) -> BenchResult<Self> {
        let plans = Arc::new(Mutex::new(Vec::<Plan>::new()));
        let shared = plans.clone();
        let model = Model::start(move |asked| {
            let now = Instant::now();
            let mut plans = shared.lock();
            let reply = Reply::words(1);
            let Some(plan) = asked.number_after(PLAN_MARK).and_then(|number| plans.get_mut(number)) else {
                return reply;
            };
            plan.asked.push(now);
            match plan.calls.get(plan.asked.len() - 1) {
                Some((name, args)) => reply.call(name, args.clone()),
                None => reply,
            }
        })?;
        agent["auto_approve"] = json!(true);
        agent["model"]["context_window"] = json!(CONTEXT_WINDOW);
        agent["sandbox"]["timeout"] = json!(COMMAND_TIMEOUT_SECONDS);
        let mut site = Site::new(bench, &model, agent).await?;
        adjust(&mut site);
        Ok(Self { server: site.start().await?, site, plans, _model: model })
    }

    /// Returns the number of a new plan, and the request that starts it.
    fn plan(&self, thread: &str, calls: Vec<PlannedCall>) -> (usize, Value) {
        let mut plans = self.plans.lock();
        let number = plans.len();
        plans.push(Plan { calls, asked: Vec::new() });
        (number, json!({"input": format!("{PLAN_MARK}{number}"), "thread_id": thread}))
    }

    /// Starts an execution of one command, and returns the execution once the command has printed something.
    pub async fn start_command(&self, thread: &str, line: &str) -> BenchResult<Value> {
        let execution = self.server.post("/api/v1/executions", &self.plan(thread, vec![command(line)]).1).await?;
        let mut events = self.server.events(&execution).await?;
        while let Some(event) = events.try_next().await? {
            if event["type"] == "tool_output_delta" {
                return Ok(execution);
            }
        }
        Err(format!("`{line}` printed nothing while it ran").into())
    }

    /// Runs an execution that makes these calls. Each must succeed.
    pub async fn run(&self, thread: &str, calls: impl IntoIterator<Item = PlannedCall>) -> BenchResult<TimedExecution> {
        let calls = Vec::from_iter(calls);
        let count = calls.len();
        let (number, body) = self.plan(thread, calls);
        let began = Instant::now();
        let execution = self.server.run(&body, "completed").await?;
        let total = milliseconds(began.elapsed());

        let mut results = Vec::new();
        let mut events = self.server.events(&execution).await?;
        while let Some(event) = events.try_next().await? {
            if event["type"] == "tool_call_completed" {
                let content = text(&event["content"])?;
                let has_failed = content.contains("[Exit code") && !content.contains("[Exit code 0]");
                check(event["status"] == "ok" && !has_failed, format!("a call failed: {content}"))?;
                results.push(content.to_owned());
            }
        }
        let asked = std::mem::take(&mut self.plans.lock()[number].asked);
        check(results.len() == count && asked.len() == count + 1, format!("{} of {count} calls ran", results.len()))?;
        let steps = asked.windows(2).map(|pair| milliseconds(pair[1] - pair[0])).collect();
        Ok(TimedExecution { execution, results, start: milliseconds(asked[0] - began), steps, total })
    }

    /// Runs one command, which must print `expected` first.
    pub async fn expect_output(&self, thread: &str, line: &str, expected: &str) -> BenchResult<TimedExecution> {
        let timed = self.run(thread, [command(line)]).await?;
        let output = &timed.results[0];
        check(output.starts_with(expected), format!("`{line}` printed {output:?}, and not {expected:?}"))?;
        Ok(timed)
    }
}
