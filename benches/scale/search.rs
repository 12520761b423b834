//! Measures steps that search the large tree, against ripgrep on a copy of it.
//!
//! Both search every file, ignored or not, and must find the same three files. A step has its commits and its request to
//! the model, and ripgrep has the start of its process.

use std::path::Path;

use serde_json::json;

use crate::tree::{NEEDLES, needle};
use crate::workbench::{PlannedCall, Workbench};
use crate::{Bench, BenchResult, bare, check, median};

const ROUNDS: usize = 3;
/// Level with ripgrep, with room for noise.
const TARGET_RATIO: f64 = 1.1;

pub async fn run(bench: &Bench) -> BenchResult {
    let tree = bench.tree().await?;
    let copy = tree.bare_copy().await?;
    let workbench = Workbench::start(bench, tree.agent()).await?;
    tree.install(&workbench, "main").await?;
    bare::settle_disk().await?;

    let grep = |number| ("grep", json!({"pattern": needle(number), "ignored": true}));
    let flags = |number| format!("-lF {}", needle(number));
    compare(bench, &workbench, copy.path(), grep, flags).await?;
    let glob = |number| ("glob", json!({"pattern": format!("*{number}.needle"), "ignored": true}));
    compare(bench, &workbench, copy.path(), glob, |number| format!("--files -g *{number}.needle")).await?;
    workbench.server.stop().await
}

/// Makes each `call` in turn with ripgrep's search by the same number, whose arguments are `flags`.
async fn compare(
    bench: &Bench,
    workbench: &Workbench,
    folder: &Path,
    call: impl Fn(usize) -> PlannedCall,
    flags: impl Fn(usize) -> String,
) -> BenchResult {
    let mut steps = Vec::new();
    let mut bare_times = Vec::new();
    for _ in 0..ROUNDS {
        let timed = workbench.run("main", (0..NEEDLES).map(&call)).await?;
        for (number, result) in timed.results.iter().enumerate() {
            let line = format!("rg -uu {} .", flags(number));
            let bare = bare::program(folder, &Vec::from_iter(line.split(' '))).await?;
            let mut expected: Vec<_> = bare.output.lines().filter_map(|line| line.strip_prefix("./")).collect();
            expected.sort_unstable();
            let found: Vec<_> = result.lines().filter_map(|line| line.strip_prefix("/workspace/")).collect();
            check(found == expected, format!("`{line}` found {expected:?}, and the step {result:?}"))?;
            bare_times.push(bare.milliseconds);
        }
        steps.extend(timed.steps);
    }
    let [step, bare] = [steps, bare_times].map(median);
    let what = format!("a `{}` step takes {step:.1} ms; to ripgrep's {bare:.1} ms", call(0).0);
    bench.hold(&what, step / bare, TARGET_RATIO, "x");
    Ok(())
}
