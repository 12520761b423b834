//! Measures steps that run a command: in an empty workspace, in a large tree, and in a large repository.
//!
//! A step lasts from one request to the model until the next, so it has the sandbox, the checkpoint and both commits. It
//! is compared with the same command in a bare `bash -c`, in a copy of the same files. The two take turns, so that a
//! change in the machine's load affects both.

use std::path::Path;

use serde_json::json;

use crate::tree::EDITED_FILE;
use crate::workbench::{Workbench, command};
use crate::{Bench, BenchResult, bare, check, median, scratch_folder};

const ROUNDS: usize = 5;
const STEPS_PER_ROUND: usize = 20;
const COMMITS_PER_ROUND: usize = 4;
/// The most that a step may add to its command.
const TARGET_EMPTY_MS: f64 = 4.0;
const TARGET_TREE_MS: f64 = 5.0;
/// In a host folder, each command also records and checks the protected paths, whatever the size of the folder.
const TARGET_HOST_FOLDER_MS: f64 = 10.0;
/// The most that a file tool's step may take in the tree, beyond its time in an empty workspace.
const TARGET_FILE_TOOL_MS: f64 = 1.0;
const TARGET_STORED_KB: f64 = 10.0;
/// Each commit writes git's whole index anew, and the checkpoint must read it.
const TARGET_GIT_RATIO: f64 = 1.5;
/// Makes a new repository of all the files. A real tree's own `.git` might lead to the original, or hold hooks.
const MAKE_REPOSITORY: &str = "rm -rf .git && git init -q && git add -A && git add -f planted && \
                               git -c gc.auto=0 -c user.name=Bench -c user.email=bench@example.com commit -qm 0";

/// The median times of the same commands as steps and in a bare shell, in milliseconds.
struct StepComparison {
    step: f64,
    bare: f64,
}

/// Runs `line(number)` both ways for each number from 1. Each command must print the same both ways.
async fn compare(
    workbench: &Workbench,
    folder: &Path,
    per_round: usize,
    line: impl Fn(usize) -> String,
) -> BenchResult<StepComparison> {
    bare::settle_disk().await?;
    let mut steps = Vec::new();
    let mut bare_times = Vec::new();
    for round in 0..ROUNDS {
        let lines: Vec<_> = (1..=per_round).map(|step| line(round * per_round + step)).collect();
        let timed = workbench.run("main", lines.iter().map(command)).await?;
        for (line, result) in lines.iter().zip(&timed.results) {
            let bare = bare::shell(folder, line).await?;
            check(result.starts_with(bare.output.trim_end()), format!("`{line}` printed {result:?}"))?;
            bare_times.push(bare.milliseconds);
        }
        steps.extend(timed.steps);
    }
    Ok(StepComparison { step: median(steps), bare: median(bare_times) })
}

async fn measure_appends(bench: &Bench, workbench: &Workbench, folder: &Path, target_ms: f64) -> BenchResult {
    let append = |number| format!("echo // {number} >> {EDITED_FILE} && tail -n 2 {EDITED_FILE}");
    let StepComparison { step, bare } = compare(workbench, folder, STEPS_PER_ROUND, append).await?;
    let what = format!("a step that appends a line takes {step:.2} ms; beyond a bare shell");
    bench.hold(&what, step - bare, target_ms, " ms");
    Ok(())
}

async fn measure_commits(bench: &Bench, workbench: &Workbench, folder: &Path) -> BenchResult {
    let commit = |number| {
        format!(
            "echo // commit {number} >> {EDITED_FILE} && git add -f {EDITED_FILE} && \
             git -c gc.auto=0 -c user.name=Bench -c user.email=bench@example.com commit -qm {number} && \
             git rev-list --count HEAD"
        )
    };
    let StepComparison { step, bare } = compare(workbench, folder, COMMITS_PER_ROUND, commit).await?;
    let what = format!("a step with `git add` and `git commit` takes {step:.1} ms; to a bare shell's {bare:.1} ms");
    bench.hold(&what, step / bare, TARGET_GIT_RATIO, "x");
    Ok(())
}

pub async fn in_empty_workspace(bench: &Bench) -> BenchResult {
    let workbench = Workbench::start(bench, json!({})).await?;
    let folder = scratch_folder()?;
    let echo = |number| format!("echo $(({number} * 7))");
    let StepComparison { step, bare } = compare(&workbench, folder.path(), STEPS_PER_ROUND, echo).await?;
    bench.hold(&format!("a step takes {step:.2} ms; beyond a bare shell"), step - bare, TARGET_EMPTY_MS, " ms");
    workbench.server.stop().await
}

pub async fn in_large_tree(bench: &Bench) -> BenchResult {
    let tree = bench.tree().await?;
    let copy = tree.bare_copy().await?;
    let workbench = Workbench::start(bench, tree.agent()).await?;
    tree.install(&workbench, "main").await?;
    bare::settle_disk().await?;

    // These steps come first, so that both threads have an equally short conversation.
    let mut in_empty = Vec::new();
    let mut in_tree = Vec::new();
    for round in 0..ROUNDS {
        for (thread, times) in [("empty", &mut in_empty), ("main", &mut in_tree)] {
            let content = |step| format!("{thread} {round} {step:1000}");
            let write = |step| ("write_file", json!({"file_path": "planted/note", "content": content(step)}));
            times.extend(workbench.run(thread, (0..STEPS_PER_ROUND / 2).map(write)).await?.steps);
        }
    }
    let step = median(in_tree);
    let what = format!("a `write_file` step takes {step:.2} ms; beyond one in an empty workspace");
    bench.hold(&what, step - median(in_empty), TARGET_FILE_TOOL_MS, " ms");
    workbench.run("main", [command("rm planted/note")]).await?;

    let before = workbench.site.stored_megabytes().await?;
    measure_appends(bench, &workbench, copy.path(), TARGET_TREE_MS).await?;
    let stored = (workbench.site.stored_megabytes().await? - before) * 1000.0 / (ROUNDS * STEPS_PER_ROUND) as f64;
    bench.hold("stored by such a step, with its journal entries", stored, TARGET_STORED_KB, " KB");

    // A fork has only what was stored.
    workbench.server.post("/api/v1/threads/main/fork", &json!({"id": "fork"})).await?;
    copy.compare_with_thread(&workbench, "fork").await?;
    workbench.server.stop().await
}

pub async fn in_repository(bench: &Bench) -> BenchResult {
    let tree = bench.tree().await?;
    let copy = tree.bare_copy().await?;
    let workbench = Workbench::start(bench, tree.agent()).await?;
    tree.install(&workbench, "main").await?;
    tokio::try_join!(workbench.run("main", [command(MAKE_REPOSITORY)]), bare::shell(copy.path(), MAKE_REPOSITORY))?;
    measure_commits(bench, &workbench, copy.path()).await?;

    workbench.server.post("/api/v1/threads/main/fork", &json!({"id": "fork"})).await?;
    let inspect = "git fsck --connectivity-only --no-dangling && git status --porcelain && git rev-list --count HEAD";
    workbench.expect_output("fork", inspect, &(1 + ROUNDS * COMMITS_PER_ROUND).to_string()).await?;
    workbench.server.stop().await
}

/// A host folder has no checkpoints, but its repositories are protected from each command.
pub async fn in_host_folder(bench: &Bench) -> BenchResult {
    let tree = bench.tree().await?;
    let copy = tree.bare_copy().await?;
    let workspace = tree.bare_copy().await?;
    tokio::try_join!(bare::shell(workspace.path(), MAKE_REPOSITORY), bare::shell(copy.path(), MAKE_REPOSITORY))?;
    let workbench = Workbench::start(bench, json!({"workspace": workspace.path()})).await?;
    measure_appends(bench, &workbench, copy.path(), TARGET_HOST_FOLDER_MS).await?;
    measure_commits(bench, &workbench, copy.path()).await?;
    let edited = |folder: &Path| std::fs::read(folder.join(EDITED_FILE));
    check(edited(workspace.path())? == edited(copy.path())?, "the host folder lacks the changes")?;
    workbench.server.stop().await
}
