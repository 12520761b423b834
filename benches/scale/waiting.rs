//! Measures the cost of 100,000 threads that wait for approval, each made through the API.
//!
//! The cost is measured twice: in the server that made the threads, and in a new server, which is compared with a new
//! server on an empty database. A server runs each periodic task as it starts, so the measured time includes those
//! tasks.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::model::{Model, Reply};
use crate::site::{Server, Site};
use crate::{Bench, BenchResult, median, milliseconds};

const THREADS: usize = 100_000;
const AT_ONCE: usize = 32;
const WATCHED: Duration = Duration::from_secs(10);
const TRIES: usize = 21;
const PAGE: usize = 50;
const TARGET_MS: f64 = 20.0;
const TARGET_MB: f64 = 10.0;
const TARGET_PERCENT: f64 = 1.0;

pub async fn run(bench: &Bench) -> BenchResult {
    let model = Model::start(|asked| match asked.results() {
        0 => Reply::words(1).call("write_file", json!({"file_path": "f", "content": "x"})),
        _ => Reply::words(1),
    })?;
    let site = Site::new(bench, &model, json!({})).await?;
    let empty = Site::new(bench, &model, json!({})).await?;
    let server = site.start().await?;
    let count = bench.size(THREADS);
    let began = Instant::now();
    let mut paused = pause(&server, count / 10).await?;
    let early = server.memory()?;
    paused.extend(pause(&server, count - count / 10).await?);
    println!("  {count} threads paused in {:.0?}", began.elapsed());
    bench.hold("memory, beyond that with a tenth of them", server.memory()? - early, TARGET_MB, " MB");
    server.stop().await?;

    let server = site.start().await?;
    let unused = empty.start().await?;
    let before = [server.cpu_time()?, unused.cpu_time()?];
    tokio::time::sleep(WATCHED).await;
    let [busy, idle] =
        [server.cpu_time()? - before[0], unused.cpu_time()? - before[1]].map(|it| 100.0 * it.div_duration_f64(WATCHED));
    println!("  a new server on an empty database: {idle:.1}% of a core, {:.0} MB", unused.memory()?);
    bench.hold("CPU of a new server, beyond that", busy - idle, TARGET_PERCENT, "% of a core");
    bench.hold("memory of a new server, beyond that", server.memory()? - unused.memory()?, TARGET_MB, " MB");
    unused.stop().await?;

    for (what, path) in
        [("threads", "threads?"), ("executions", "executions?"), ("inbox", "executions?status=interrupted&")]
    {
        let path = format!("/api/v1/{path}limit={PAGE}");
        let list = async |_| expect_page(&server.get(&path).await?["items"]);
        bench.hold(&format!("a page of the {what}"), time(list).await?, TARGET_MS, " ms");
    }
    let search = json!({"sort_by": "updated_at", "status": "interrupted", "limit": PAGE, "select": ["thread_id"]});
    let list = async |_| expect_page(&server.post("/langgraph/threads/search", &search).await?);
    bench.hold("a page of a LangGraph search, by last update", time(list).await?, TARGET_MS, " ms");
    let resume = async |turn: usize| server.approve(&paused[turn * count / TRIES], "completed").await.map(drop);
    bench.hold("a resume, to the end of its execution", time(resume).await?, TARGET_MS, " ms");
    server.stop().await
}

async fn pause(server: &Server, count: usize) -> BenchResult<Vec<Value>> {
    let body = json!({"input": "Go."});
    let runs = stream::iter(0..count).map(|_| server.run(&body, "interrupted")).buffer_unordered(AT_ONCE);
    runs.map_ok(|it| json!({"id": it["id"], "interrupts": [{"id": it["interrupts"][0]["id"]}]})).try_collect().await
}

fn expect_page(items: &Value) -> BenchResult {
    if items.as_array().is_some_and(|it| it.len() == PAGE) { Ok(()) } else { Err(format!("no page: {items}").into()) }
}

/// Returns the median time of a request, in milliseconds.
async fn time(request: impl AsyncFn(usize) -> BenchResult) -> BenchResult<f64> {
    let mut times = Vec::new();
    for turn in 0..TRIES {
        let began = Instant::now();
        request(turn).await?;
        times.push(milliseconds(began.elapsed()));
    }
    Ok(median(times))
}
