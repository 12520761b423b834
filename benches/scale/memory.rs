//! Measures the server's memory over 100,000 executions, with five on each thread.
//!
//! A thread's first execution writes a file and is read as a stream, and the other executions are waited for. Memory is
//! read after each twentieth of the executions. Caches fill during the first quarter, so the last quarter is compared
//! with the second.

use std::time::Instant;

use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde_json::json;

use crate::model::{Model, Reply};
use crate::site::{Server, Site, follow, send};
use crate::{Bench, BenchResult, median};

const EXECUTIONS: usize = 100_000;
const PER_THREAD: usize = 5;
const ROUNDS: usize = 20;
const AT_ONCE: usize = 32;
/// A leak of 100 bytes in each execution would add up to this.
const TARGET_MB: f64 = 5.0;

pub async fn run(bench: &Bench) -> BenchResult {
    let model = Model::start(|asked| match asked.results() {
        0 => Reply::words(3)
            .call("write_file", json!({"file_path": "f", "content": format!("{:1000}", fastrand::u64(..))})),
        _ => Reply::words(3),
    })?;
    let site = Site::new(bench, &model, json!({"auto_approve": true})).await?;
    let server = site.start().await?;
    let threads = bench.size(EXECUTIONS) / PER_THREAD / ROUNDS;
    let began = Instant::now();
    let mut memory = Vec::new();
    for round in 0..ROUNDS {
        let conversations = stream::iter(0..threads).map(|thread| converse(&server, format!("{round}-{thread}")));
        conversations.buffer_unordered(AT_ONCE).try_collect::<()>().await?;
        memory.push(server.memory()?);
    }
    let quarters: Vec<_> = memory.chunks(ROUNDS / 4).map(|quarter| median(quarter.to_vec())).collect();
    let count = ROUNDS * threads * PER_THREAD;
    let files = server.open_files()?;
    println!("  {count} executions in {:.0?}; by quarter {quarters:.1?} MB; {files} files open", began.elapsed());
    bench.hold("growth", quarters[3] - quarters[1], TARGET_MB, " MB");
    server.stop().await
}

async fn converse(server: &Server, thread: String) -> BenchResult {
    let body = json!({"input": "Go.", "thread_id": thread});
    let first = server.request(Method::POST, "/api/v1/executions").header("accept", "text/event-stream").json(&body);
    follow(send(first).await?, 1).await?;
    for _ in 1..PER_THREAD {
        server.run(&body, "completed").await?;
    }
    Ok(())
}
