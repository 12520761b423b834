//! Measures how soon a thread whose `setup` has already run for another reaches its first command.
//!
//! The yardstick is a fork of that other thread. Both put the same files on the disk, so they take turns at going first.

use std::time::Instant;

use serde_json::json;

use crate::tree::EDITED_FILE;
use crate::workbench::Workbench;
use crate::{Bench, BenchResult, bare, check, median, milliseconds};

const TRIALS: usize = 7;
/// The aim is 1. The rest allows for the disk's noise.
const TARGET_FORK_RATIO: f64 = 1.1;

pub async fn run(bench: &Bench) -> BenchResult {
    let tree = bench.tree().await?;
    let mut agent = tree.agent();
    agent["setup"] = json!(format!("{}; echo $RANDOM$RANDOM > stamp", tree.unpack_command()));
    let workbench = Workbench::start(bench, agent).await?;
    let look = format!("wc -l < {EDITED_FILE}; cat stamp");
    let first = workbench.expect_output("first", &look, "1").await?;
    println!("  the first thread runs `setup`, and reaches its first result in {:.0} ms", first.until_first_result());

    let mut seeded = Vec::new();
    let mut forks = Vec::new();
    for (trial, is_fork) in [true, false, false, true].into_iter().cycle().take(2 * TRIALS).enumerate() {
        bare::settle_disk().await?;
        let thread = format!("later-{trial}");
        let began = Instant::now();
        if is_fork {
            workbench.server.post("/api/v1/threads/first/fork", &json!({"id": thread})).await?;
        }
        let until_request = milliseconds(began.elapsed());
        let later = workbench.expect_output(&thread, &look, "1").await?;
        check(later.results == first.results, "`setup` ran again")?;
        if is_fork { &mut forks } else { &mut seeded }.push(until_request + later.until_first_result());
    }
    let [seeded, fork] = [seeded, forks].map(median);
    let what = format!("a later thread takes {seeded:.0} ms; to a fork's {fork:.0} ms");
    bench.hold(&what, seeded / fork, TARGET_FORK_RATIO, "x");
    workbench.server.stop().await
}
