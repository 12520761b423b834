//! Checks whether time and memory grow faster than the work, from a usual size to ten times that size.
//!
//! A trial starts a new server and does the work once. The cost of the same trial at the smallest size is subtracted,
//! so that the fixed cost hides nothing. Linear work then costs 10 times as much, and quadratic work 100 times as much.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::model::{Model, Reply};
use crate::site::{Server, Site, follow, send, text};
use crate::{Bench, BenchResult, median, milliseconds};

#[derive(Clone, Copy, Debug, PartialEq)]
enum Workload {
    /// A long message, followed by a second turn.
    Input,
    /// A file that is uploaded, searched by the agent and downloaded.
    File,
    /// Files that come with the request, and that the agent searches.
    Workspace,
    Skills,
    Tools,
    /// The subscribers of one execution.
    Subscribers,
}

const USUAL: [(Workload, usize, &str); 6] = [
    (Workload::Input, 1000, "KB of input"),
    (Workload::File, 10_000, "KB in a file"),
    (Workload::Workspace, 1000, "files"),
    (Workload::Skills, 200, "skills"),
    (Workload::Tools, 200, "tools"),
    (Workload::Subscribers, 200, "subscribers"),
];
const TRIALS: usize = 3;
const CALLS: usize = 2;
/// Allows linear growth, with room for noise.
const TARGET_RATIO: f64 = 15.0;
/// The smallest costs that can be told from noise, in milliseconds and megabytes. A smaller cost is rounded up.
const LEAST: [f64; 2] = [10.0, 2.0];

pub async fn run(bench: &Bench) -> BenchResult {
    for (work, usual, unit) in USUAL {
        let usual = bench.size(usual);
        let mut trials = [(); 3].map(|()| Vec::new());
        // The sizes alternate, so that a change in the machine's load affects them all.
        for _ in 0..TRIALS {
            for (size, costs) in [1, usual, 10 * usual].into_iter().zip(&mut trials) {
                costs.push(trial(bench, work, size).await?);
            }
        }
        for (index, (measure, of)) in [("time", "ms"), ("peak memory", "MB")].into_iter().enumerate() {
            let [fixed, small, large] =
                trials.each_ref().map(|costs| median(costs.iter().map(|it| it[index]).collect()));
            let small = small - fixed;
            let large = large - fixed;
            let what = format!("{usual} to {} {unit}, {measure}, {small:.1} to {large:.1} {of}", 10 * usual);
            bench.hold(&what, large / small.max(LEAST[index]), TARGET_RATIO, "x");
        }
    }
    Ok(())
}

/// Returns lines that hardly compress. The same seed produces the same lines.
fn kilobytes(count: usize, seed: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    (1..=count * 1000).map(|place| if place % 100 == 0 { '\n' } else { random.alphanumeric() }).collect()
}

/// Runs one trial. Returns its time in milliseconds and its peak memory in megabytes.
async fn trial(bench: &Bench, work: Workload, size: usize) -> BenchResult<[f64; 2]> {
    let gate = CancellationToken::new();
    let longest = Arc::new(AtomicUsize::new(0));
    let held = gate.clone();
    let sent = longest.clone();
    let model = Model::start(move |asked| {
        sent.fetch_max(asked.bytes(), Ordering::Relaxed);
        let reply = Reply::words(20).paced(&held, Duration::ZERO);
        match asked.results() {
            0 => reply.call("grep", json!({"pattern": "no such text"})),
            1 => reply.call("write_file", json!({"file_path": "note", "content": "x"})),
            _ => reply,
        }
    })?;
    let site = Site::new(bench, &model, agent(work, size)).await?;
    let mut body = json!({"input": "Go.", "thread_id": "t"});
    let mut file = String::new();
    match work {
        Workload::Input => body["input"] = kilobytes(size, 0).into(),
        Workload::File => file = kilobytes(size, 0),
        Workload::Workspace => {
            body["files"] = (0..size).map(|it| (format!("d{}/f{it}", it / 100), kilobytes(1, it))).collect()
        }
        Workload::Skills => (0..size).try_for_each(|it| {
            let skill = format!("---\nname: s{it}\ndescription: Does thing {it}.\n---\n{}", kilobytes(4, it));
            site.write(&format!("agent/skills/s{it}/SKILL.md"), &skill)
        })?,
        Workload::Tools | Workload::Subscribers => {}
    }

    let began = Instant::now();
    let server = site.start().await?;
    let at = "/api/v1/threads/t/files/workspace/large";
    if work == Workload::File {
        server.post("/api/v1/threads", &json!({"id": "t"})).await?;
        send(server.request(Method::PUT, at).body(file.clone())).await?;
    }
    let execution = server.post("/api/v1/executions", &body).await?;
    watch(&server, &execution, if work == Workload::Subscribers { size } else { 1 }, &gate).await?;
    server.run(&json!({"input": "Again.", "thread_id": text(&execution["thread_id"])?}), "completed").await?;
    let count = async |path: &str| BenchResult::Ok(server.get(path).await?["items"].as_array().map_or(0, Vec::len));
    let is_whole = match work {
        Workload::Input => longest.load(Ordering::Relaxed) > size * 1000,
        Workload::File => send(server.request(Method::GET, at)).await?.bytes().await? == file,
        Workload::Workspace => count("/api/v1/threads/t/files/workspace?limit=1000").await? == size.div_ceil(100) + 1,
        Workload::Skills => count("/api/v1/agents/bench/skills").await? >= size,
        Workload::Tools => longest.load(Ordering::Relaxed) > size * 100,
        Workload::Subscribers => true,
    };
    let cost = [milliseconds(began.elapsed()), server.peak_memory()?];
    server.stop().await?;
    if is_whole { Ok(cost) } else { Err(format!("part of the work was not done: {work:?}, {size}").into()) }
}

fn agent(work: Workload, size: usize) -> Value {
    let tool = |number| {
        let parameters = json!({"type": "object", "properties": {format!("text{number}"): {"type": "string"}}});
        json!({"name": format!("t{number}"), "description": "Does a thing.", "parameters": parameters, "command": ["cat"]})
    };
    match work {
        Workload::Skills => json!({"auto_approve": true, "skills": ["skills"]}),
        Workload::Tools => json!({"auto_approve": true, "tools": Vec::from_iter((0..size).map(tool))}),
        _ => json!({"auto_approve": true}),
    }
}

/// Lets the model begin once all the subscribers have connected.
async fn watch(server: &Server, execution: &Value, subscribers: usize, gate: &CancellationToken) -> BenchResult {
    let joins = stream::iter(0..subscribers).map(|_| server.subscribe(execution));
    let streams: Vec<_> = joins.buffer_unordered(100).try_collect().await?;
    gate.cancel();
    try_join_all(streams.into_iter().map(|stream| follow(stream, CALLS))).await.map(drop)
}
