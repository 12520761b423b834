//! Measures a command that unpacks the large tree, the first step of the next turn, and a fork with its first step.
//!
//! Each trial has a new server, because a server stores the same contents only once. The yardstick is the same `tar` in a
//! bare shell.

use std::time::Instant;

use serde_json::json;

use crate::tree::EDITED_FILE;
use crate::workbench::Workbench;
use crate::{Bench, BenchResult, bare, median, milliseconds};

const TRIALS: usize = 3;
const TARGET_INSTALL_RATIO: f64 = 2.0;
const TARGET_NEXT_TURN_MS: f64 = 25.0;
const TARGET_FORK_RATIO: f64 = 1.5;

pub async fn run(bench: &Bench) -> BenchResult {
    let tree = bench.tree().await?;
    let look = format!("wc -l < {EDITED_FILE}");
    let mut unpacks = Vec::new();
    let mut installs = Vec::new();
    let mut next_turns = Vec::new();
    let mut forks = Vec::new();
    // Some file systems make new files slowly just after many were deleted, so nothing is deleted between the trials.
    let mut leftovers = Vec::new();
    for trial in 1..=TRIALS {
        let workbench = Workbench::start(bench, tree.agent()).await?;
        workbench.expect_output("warm-up", "echo ready", "ready").await?;
        bare::settle_disk().await?;
        let copy = tree.bare_copy().await?;
        unpacks.push(copy.unpack_milliseconds);

        bare::settle_disk().await?;
        installs.push(tree.install(&workbench, "main").await?.total);
        bare::settle_disk().await?;
        next_turns.push(workbench.expect_output("main", &look, "1").await?.until_first_result());

        let began = Instant::now();
        workbench.server.post("/api/v1/threads/main/fork", &json!({"id": "fork"})).await?;
        let fork = milliseconds(began.elapsed());
        forks.push(fork + workbench.expect_output("fork", &look, "1").await?.until_first_result());
        if trial == TRIALS {
            copy.compare_with_thread(&workbench, "fork").await?;
            println!("  {:.0} MB stored", workbench.site.stored_megabytes().await?);
        }
        workbench.server.stop().await?;
        leftovers.push((workbench.site, copy));
    }
    let [unpack, install, fork] = [unpacks, installs, forks].map(median);
    let what = format!("installing takes {install:.0} ms; to a bare `tar`'s {unpack:.0} ms");
    bench.hold(&what, install / unpack, TARGET_INSTALL_RATIO, "x");
    bench.hold("the first step of the next turn", median(next_turns), TARGET_NEXT_TURN_MS, " ms");
    let what = format!("a fork and its first step take {fork:.0} ms; to the same `tar`");
    bench.hold(&what, fork / unpack, TARGET_FORK_RATIO, "x");
    Ok(())
}
