//! Measures a step whose tool a worker runs, beside a step that writes a file.
//!
//! A step lasts from one model request to the next. The worker answers at once, and has its next claim waiting, as the
//! SDKs do. So the figure is the server's share of a step with a function as its tool.

use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use serde_json::json;

use crate::model::{Model, Reply};
use crate::site::{Server, Site, text};
use crate::{Bench, BenchResult, check, median, milliseconds};

const STEPS: usize = 400;
const TARGET_RATIO: f64 = 2.0;

pub async fn run(bench: &Bench) -> BenchResult {
    let steps = bench.size(STEPS);
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = requests.clone();
    // The two kinds of step take turns, so that both meet the same history and the same noise.
    let model = Model::start(move |_| {
        let mut seen = seen.lock();
        let step = seen.len();
        seen.push(Instant::now());
        match step {
            _ if step == steps => Reply::words(1),
            _ if step % 2 == 0 => Reply::words(1).call("add", json!({"number": step})),
            _ => Reply::words(1).call("write_file", json!({"file_path": "f", "content": step.to_string()})),
        }
    })?;
    let parameters = json!({"type": "object", "properties": {"number": {"type": "integer"}}});
    let agent = json!({
        "tools": [{"name": "add", "description": "Adds one.", "parameters": parameters, "worker": true}],
        "auto_approve": true,
        "limits": {"max_steps": 2 * steps},
    });
    let site = Site::new(bench, &model, agent).await?;
    let server = site.start().await?;
    let start = json!({"input": "Go."});
    let answered = Mutex::new(0);
    tokio::select! {
        stopped = work(&server, &answered) => stopped?,
        stopped = work(&server, &answered) => stopped?,
        completed = server.run(&start, "completed") => drop(completed?),
    }
    check(*answered.lock() == steps.div_ceil(2), "the workers did not get each call once")?;

    let times: Vec<_> = requests.lock().windows(2).map(|pair| milliseconds(pair[1] - pair[0])).collect();
    let [worker_step, file_step] = [0, 1].map(|first| median(times.iter().copied().skip(first).step_by(2).collect()));
    println!("  a worker's step: {worker_step:.2} ms; a file step: {file_step:.2} ms");
    bench.hold("the worker's to the file step", worker_step / file_step, TARGET_RATIO, "x");
    server.stop().await
}

/// Answers calls until there is an error.
async fn work(server: &Server, answered: &Mutex<usize>) -> BenchResult {
    let claim = json!({"agent": "bench", "tools": ["add"]});
    loop {
        let claimed = server.post("/api/v1/tool-calls/claim?wait=60", &claim).await?;
        let call = &claimed["items"][0];
        let sum = call["args"]["number"].as_u64().ok_or("no call came")? + 1;
        *answered.lock() += 1;
        server.post(&format!("/api/v1/tool-calls/{}/result", text(&call["id"])?), &json!({"content": sum})).await?;
    }
}
