//! Another thread that goes on working beside a load, to show whether the load holds it up.

use std::time::Duration;

use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::workbench::{TimedExecution, Workbench};
use crate::{Bench, BenchResult};

const PAUSE: Duration = Duration::from_millis(50);
/// The longest that one thread's load may keep anyone else waiting.
pub const TARGET_DELAY_MS: f64 = 250.0;

/// Runs `load`, and meanwhile one execution after another that writes a file. Holds their slowest step to the
/// target. The start and the end of an execution count as a step each.
pub async fn beside<T>(
    bench: &Bench,
    workbench: &Workbench,
    what: &str,
    load: impl Future<Output = BenchResult<T>>,
) -> BenchResult<T> {
    let is_over = CancellationToken::new();
    let load = async {
        let _guard = is_over.drop_guard_ref();
        load.await
    };
    let work = async {
        let mut times = Vec::new();
        while times.is_empty() || !is_over.is_cancelled() {
            let write = ("write_file", json!({"file_path": "note", "content": times.len().to_string()}));
            let TimedExecution { start, steps, total, .. } = workbench.run("bystander", [write]).await?;
            times.push(start.max(steps[0]).max(total - start - steps[0]));
            tokio::time::sleep(PAUSE).await;
        }
        BenchResult::Ok(times)
    };
    let (outcome, times) = tokio::try_join!(load, work)?;
    let what = format!("the slowest step of another thread's {} executions during {what}", times.len());
    bench.hold(&what, times.into_iter().fold(0.0, f64::max), TARGET_DELAY_MS, " ms");
    Ok(outcome)
}
