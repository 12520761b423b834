//! Measures what a tree of subagents 8 wide and 3 deep holds at once. Each of the 512 subagents at the bottom runs a
//! command that sleeps.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use serde_json::json;

use crate::model::{Model, Reply};
use crate::site::Site;
use crate::{Bench, BenchResult, check};

const DEPTH: usize = 3;
const COMMANDS: usize = 512;
/// An agent's task is this mark and the agent's depth.
const DEPTH_MARK: char = '\u{2042}';
const SAMPLE_PERIOD: Duration = Duration::from_millis(50);
/// The documented limit on the calls that one execution has in flight.
const MAX_COMMANDS: usize = 64;
const TARGET_THREADS: f64 = 200.0;
const TARGET_OPEN_FILES: f64 = 750.0;

pub async fn run(bench: &Bench) -> BenchResult {
    let width = (bench.size(COMMANDS) as f64).cbrt().round() as usize;
    let model = Model::start(move |asked| match asked.number_after(DEPTH_MARK) {
        Some(DEPTH) if asked.results() == 0 => Reply::words(1).call("execute", json!({"command": "sleep 0.5"})),
        Some(depth) if asked.results() == 0 => {
            let task = json!({"description": format!("{DEPTH_MARK}{}", depth + 1), "subagent_type": "worker"});
            (0..width).fold(Reply::words(1), |reply, _| reply.call("task", task.clone()))
        }
        _ => Reply::words(1),
    })?;
    let nest = |below, _| json!([{"name": "worker", "description": "Works.", "subagents": below}]);
    let agent =
        json!({"auto_approve": true, "limits": {"max_steps": 10_000}, "subagents": (0..DEPTH).fold(json!([]), nest)});
    let site = Site::new(bench, &model, agent).await?;
    let server = site.start().await?;

    let began = Instant::now();
    let execution = server.post("/api/v1/executions", &json!({"input": format!("{DEPTH_MARK}0")})).await?;
    let mut events = server.events(&execution).await?;
    let mut samples = tokio::time::interval(SAMPLE_PERIOD);
    let mut started = 0;
    let mut finished = 0;
    let mut most_commands = 0;
    let mut most_threads = 0;
    let mut most_open_files = 0;
    loop {
        let event = tokio::select! {
            event = events.try_next() => event?.ok_or("the execution did not complete")?,
            _ = samples.tick() => {
                most_threads = most_threads.max(server.threads()?);
                most_open_files = most_open_files.max(server.open_files()?);
                continue;
            }
        };
        check(event["status"] != "error", format!("a call failed: {event}"))?;
        match event["type"].as_str() {
            Some("tool_call_started") if event["name"] == "execute" => started += 1,
            Some("tool_call_completed") if event["name"] == "execute" => finished += 1,
            Some("execution_completed") => break,
            _ => {}
        }
        most_commands = most_commands.max(started - finished);
    }
    println!("  {finished} commands in {:.1?}, at most {most_commands} at once", began.elapsed());
    check(finished == width.pow(DEPTH as u32), "some commands did not run")?;
    check(most_commands <= MAX_COMMANDS, format!("more than {MAX_COMMANDS} commands ran at once"))?;
    bench.hold("the server's threads", most_threads as f64, TARGET_THREADS, "");
    bench.hold("its open files", most_open_files as f64, TARGET_OPEN_FILES, "");
    server.stop().await
}
