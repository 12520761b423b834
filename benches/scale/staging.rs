//! Measures turns in a staged folder that holds the large tree: how soon they start, and how long their changes take to write.
//!
//! The agent has `auto_approve`, so a turn's change is written as soon as the model has answered.

use std::fs;

use serde_json::json;

use crate::tree::EDITED_FILE;
use crate::workbench::{TimedExecution, Workbench, command};
use crate::{Bench, BenchResult, bare, check, median};

const TURNS: usize = 7;
const TARGET_START_MS: f64 = 1000.0;

pub async fn run(bench: &Bench) -> BenchResult {
    let folder = bench.tree().await?.bare_copy().await?;
    let workbench = Workbench::start(bench, json!({"review": "effects", "workspace": folder.path()})).await?;
    bare::settle_disk().await?;
    let first = workbench.run("staged", [command("true")]).await?;
    println!("  the first turn copies the folder, and asks the model after {:.0} ms", first.start);

    let edited = folder.path().join(EDITED_FILE);
    let mut starts = Vec::new();
    let mut writes = Vec::new();
    for turn in 0..TURNS {
        fs::write(&edited, format!("person {turn}\n"))?;
        let timed = workbench.run("staged", [command(format!("echo agent >> {EDITED_FILE}"))]).await?;
        check(fs::read_to_string(&edited)? == format!("person {turn}\nagent\n"), "the folder lacks a change")?;
        starts.push(timed.start);
        writes.push(after_answer(&timed));
    }
    println!("  the second turn starts in {:.0} ms", starts[0]);
    bench.hold("a later turn's start, after a person's edit", median(starts), TARGET_START_MS, " ms");
    println!("  writing one file takes {:.0} ms", median(writes));

    let many = "mkdir added && cd added && seq 1000 | split -l 1 -a 3";
    println!("  writing 1,000 files takes {:.0} ms", after_answer(&workbench.run("staged", [command(many)]).await?));
    check(fs::read_dir(folder.path().join("added"))?.count() == 1000, "the folder lacks new files")?;
    workbench.server.stop().await
}

/// Returns the time from the last request to the model until the execution had completed.
fn after_answer(timed: &TimedExecution) -> f64 {
    timed.total - timed.start - timed.steps.iter().sum::<f64>()
}
