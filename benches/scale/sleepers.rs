//! Measures the CPU time that 200 commands cost while they only sleep, in the server and in all the processes below it.

use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use crate::workbench::Workbench;
use crate::{Bench, BenchResult};

const COMMANDS: usize = 200;
const REQUESTS_AT_ONCE: usize = 8;
/// A command that has just started may be watched more closely than one that has been quiet.
const SETTLING: Duration = Duration::from_secs(1);
const WATCHED: Duration = Duration::from_secs(5);
const TARGET_PERCENT: f64 = 5.0;

pub async fn run(bench: &Bench) -> BenchResult {
    let count = bench.size(COMMANDS);
    let workbench = Workbench::start(bench, json!({})).await?;
    let server = &workbench.server;
    let start = async |number: usize| workbench.start_command(&number.to_string(), "echo asleep; sleep 800").await;
    let executions: Vec<_> = stream::iter(0..count).map(start).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await?;
    tokio::time::sleep(SETTLING).await;

    let before = server.cpu_time()?;
    tokio::time::sleep(WATCHED).await;
    let percent = 100.0 * server.cpu_time()?.saturating_sub(before).div_duration_f64(WATCHED);
    println!("  {count} commands, with {} threads and {} open files", server.threads()?, server.open_files()?);
    bench.hold("CPU", percent, TARGET_PERCENT, "% of a core");

    // Only an execution whose command was still running can be cancelled.
    for execution in &executions {
        server.cancel(execution).await?;
    }
    workbench.server.stop().await
}
