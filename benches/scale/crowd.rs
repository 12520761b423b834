//! Runs 1,000 executions against a slow model, with 10,000 subscribers.
//!
//! The model holds its first replies until every execution has asked and every subscriber is connected. Then each
//! execution streams three replies and writes two files.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::model::{Model, Reply};
use crate::site::{Site, follow};
use crate::{Bench, BenchResult};

const EXECUTIONS: usize = 1000;
const SUBSCRIBERS_EACH: usize = 10;
const CALLS: usize = 2;
const WORDS: usize = 10;
const PAUSE: Duration = Duration::from_millis(300);
const REQUESTS_AT_ONCE: usize = 100;
const TARGET_MB: f64 = 500.0;

pub async fn run(bench: &Bench) -> BenchResult {
    let count = bench.size(EXECUTIONS);
    let gate = CancellationToken::new();
    let asking = Arc::new(Semaphore::new(0));
    let held = gate.clone();
    let arrivals = asking.clone();
    let model = Model::start(move |asked| {
        arrivals.add_permits(1);
        let reply = Reply::words(WORDS).paced(&held, PAUSE);
        match asked.results() {
            CALLS => reply,
            step => {
                reply.call("write_file", json!({"file_path": format!("f{step}"), "content": format!("{step:1000}")}))
            }
        }
    })?;
    let site = Site::new(bench, &model, json!({"auto_approve": true})).await?;
    let server = site.start().await?;
    let body = json!({"input": "Go."});

    let starts = stream::iter(0..count).map(|_| server.post("/api/v1/executions", &body));
    let executions: Vec<_> = starts.buffer_unordered(REQUESTS_AT_ONCE).try_collect().await?;
    let joins = stream::iter(executions.iter().cycle().take(count * SUBSCRIBERS_EACH)).map(|it| server.subscribe(it));
    let streams: Vec<_> = joins.buffer_unordered(REQUESTS_AT_ONCE).try_collect().await?;
    drop(asking.acquire_many(count.try_into()?).await?);
    println!("  {count} executions and {} subscribers at once, in {} open files", streams.len(), server.open_files()?);

    let began = Instant::now();
    gate.cancel();
    let subscribers = try_join_all(streams.into_iter().map(|stream| tokio::spawn(follow(stream, CALLS)))).await?;
    let events = subscribers.into_iter().sum::<BenchResult<usize>>()?;
    let least = PAUSE * ((CALLS + 1) * (WORDS + 1)).try_into()?;
    println!("  {events} events, none lost or doubled, in {:.1?}; the model alone takes {least:.1?}", began.elapsed());
    bench.hold("peak memory", server.peak_memory()?, TARGET_MB, " MB");
    server.stop().await
}
