//! Measures what a coding agent does in the large tree, on each tier: the tree goes in as an archive, commands run with a
//! network set and then beside a background process, and the change comes out as a patch.

use std::time::Instant;

use reqwest::Method;
use serde_json::json;

use crate::site::send;
use crate::tree::EDITED_FILE;
use crate::workbench::{Workbench, command};
use crate::{Bench, BenchResult, bare, check, median, milliseconds};

const STEPS: usize = 40;
const PATCHES: usize = 9;
const TARGET_UPLOAD_RATIO: f64 = 3.0;
const TARGET_STEP_MS: f64 = 10.0;
const TARGET_PATCH_MS: f64 = 20.0;

pub async fn run(bench: &Bench) -> BenchResult {
    let tree = bench.tree().await?;
    let archive = tokio::fs::read(tree.archive()).await?;
    bare::settle_disk().await?;
    let copy = tree.bare_copy().await?;
    // Some file systems make new files slowly just after many were deleted, so nothing is deleted between the tiers.
    let mut leftovers = Vec::new();
    for isolation in ["bubblewrap", "landlock"] {
        println!("  under {isolation}");
        // No command connects to this host.
        let sandbox = json!({"isolation": isolation, "network": ["packages.invalid"]});
        let workbench = Workbench::start(bench, json!({"sandbox": sandbox})).await?;
        let server = &workbench.server;
        server.post("/api/v1/threads", &json!({"id": "main"})).await?;
        let request = server.request(Method::PUT, "/api/v1/threads/main/archive").body(archive.clone());
        bare::settle_disk().await?;
        let began = Instant::now();
        send(request).await?;
        let upload = milliseconds(began.elapsed());
        let what =
            format!("uploading the tree takes {upload:.0} ms; to a bare `tar`'s {:.0} ms", copy.unpack_milliseconds);
        bench.hold(&what, upload / copy.unpack_milliseconds, TARGET_UPLOAD_RATIO, "x");
        copy.compare_with_thread(&workbench, "main").await?;

        bare::settle_disk().await?;
        let appends = || (0..STEPS).map(|_| command(format!("echo line >> {EDITED_FILE}")));
        let alone = workbench.run("main", appends()).await?;
        bench.hold("a shell step with a network set", alone.median_step(), TARGET_STEP_MS, " ms");
        let start = ("execute", json!({"command": "echo ready; exec sleep 900", "background": true}));
        let beside = workbench.run("main", [start].into_iter().chain(appends())).await?;
        println!("  starting a background process: {:.2} ms", beside.steps[0]);
        bench.hold("a shell step beside it", beside.median_step(), TARGET_STEP_MS, " ms");

        let mut patches = Vec::new();
        for _ in 0..PATCHES {
            let began = Instant::now();
            let patch = send(server.request(Method::GET, "/api/v1/threads/main/patch")).await?.text().await?;
            patches.push(milliseconds(began.elapsed()));
            check(patch.matches("\n+line").count() == 2 * STEPS, format!("the patch is {patch:?}"))?;
        }
        bench.hold("the patch", median(patches), TARGET_PATCH_MS, " ms");
        workbench.server.stop().await?;
        leftovers.push(workbench.site);
    }
    Ok(())
}
