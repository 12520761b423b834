//! Measures one execution of 10,000 steps, with summaries, and the cost of resuming it.
//!
//! The steps write and read 1 KB in turn. A step lasts from one model request to the next. Its reported time is the
//! mean of the 500 steps up to it, and so includes a share of the summaries and snapshots. A cold resume uses a new
//! process that has no folder for the thread. It is timed from the request until the approved call has run and the
//! model is asked.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::json;

use crate::model::{Model, Reply};
use crate::site::Site;
use crate::{Bench, BenchResult, median, milliseconds};

const STEPS: usize = 10_000;
const CONTEXT_WINDOW: usize = 32_768;
const FILES: usize = 20;
const RESUMES: usize = 5;
const TARGET_RATIO: f64 = 1.5;
const TARGET_MS: f64 = 100.0;

#[derive(Default)]
struct ModelRequestLog {
    steps: Vec<Instant>,
    summaries: usize,
}

pub async fn run(bench: &Bench) -> BenchResult {
    let steps = bench.size(STEPS);
    let requests = Arc::new(Mutex::new(ModelRequestLog::default()));
    let seen = requests.clone();
    let model = Model::start(move |asked| {
        let mut seen = seen.lock();
        if !asked.has(r#""tools":"#) {
            seen.summaries += 1;
            return Reply::words(200);
        }
        let step = seen.steps.len();
        seen.steps.push(Instant::now());
        let reply = Reply::words(1);
        let path = format!("f{}", step / 2 % FILES);
        match step.checked_sub(steps) {
            Some(pause) => reply.call("delete", json!({"file_path": format!("f{pause}")})),
            None if step % 2 == 0 => {
                reply.call("write_file", json!({"file_path": path, "content": format!("{step:.<1000}")}))
            }
            None => reply.call("read_file", json!({"file_path": path})),
        }
    })?;
    let agent = json!({
        "model": {"context_window": CONTEXT_WINDOW},
        "interrupt_on": {"write_file": false},
        "limits": {"max_steps": 2 * steps},
    });
    let site = Site::new(bench, &model, agent).await?;
    let mut server = site.start().await?;
    let mut paused = server.run(&json!({"input": "Go."}), "interrupted").await?;

    let span = steps / 20;
    let [early, late] = [steps / 10, steps].map(|step| {
        let asked = &requests.lock().steps;
        milliseconds(asked[step] - asked[step - span]) / span as f64
    });
    let summaries = requests.lock().summaries;
    println!("  step {}: {early:.2} ms; step {steps}: {late:.2} ms; {summaries} summaries", steps / 10);
    if summaries == 0 {
        return Err("the conversation was never summarised".into());
    }
    bench.hold("the later to the earlier", late / early, TARGET_RATIO, "x");

    let mut times = Vec::new();
    for resume in 1..=RESUMES {
        server.stop().await?;
        std::fs::remove_dir_all(site.path("data/workspaces/.sessions"))?;
        server = site.start().await?;
        let began = Instant::now();
        paused = server.approve(&paused, "interrupted").await?;
        times.push(milliseconds(requests.lock().steps[steps + resume] - began));
    }
    bench.hold("a cold resume", median(times), TARGET_MS, " ms");
    server.stop().await
}
