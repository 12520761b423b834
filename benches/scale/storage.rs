//! Measures how much the database grows when little of a large file changes, and when a cache folder is rebuilt.

use reqwest::Method;
use serde_json::json;

use crate::large_commits::noise_command;
use crate::site::send;
use crate::workbench::{Workbench, command};
use crate::{Bench, BenchResult, bare, check, scratch_folder};

/// This many rows of 400 bytes make a SQLite file of about 43 MB.
const ROWS: usize = 100_000;
const UPDATES: usize = 10;
/// Each update changes 40 KB, in rows that lie all over the file.
const ROWS_PER_UPDATE: usize = 100;
/// SQLite rewrites a page of 4 KB for each of those rows. The target is twice the size of all those pages.
const TARGET_UPDATES_MB: f64 = 8.2;
const BUILD_MB: usize = 1000;
const BUILDS: usize = 3;
const TARGET_BUILDS_MB: f64 = 1.0;

/// This needs the `sqlite3` program.
pub async fn of_database_file(bench: &Bench) -> BenchResult {
    let rows = bench.size(ROWS);
    let workbench = Workbench::start(bench, json!({})).await?;
    let create = format!(
        "sqlite3 data.db 'CREATE TABLE t (id INTEGER PRIMARY KEY, v BLOB);
         WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < {rows})
         INSERT INTO t SELECT id, randomblob(400) FROM n'"
    );
    workbench.run("main", [command(create)]).await?;
    let before = workbench.site.stored_megabytes().await?;
    let stride = rows / ROWS_PER_UPDATE;
    let update = |number| {
        let offset = number * stride / UPDATES;
        command(format!("sqlite3 data.db 'UPDATE t SET v = randomblob(400) WHERE id % {stride} = {offset}'"))
    };
    let timed = workbench.run("main", (0..UPDATES).map(update)).await?;
    let stored = workbench.site.stored_megabytes().await? - before;

    let download = workbench.server.request(Method::GET, "/api/v1/threads/main/files/workspace/data.db");
    let content = send(download).await?.bytes().await?;
    let folder = scratch_folder()?;
    std::fs::write(folder.path().join("data.db"), &content)?;
    let checksum = bare::shell(folder.path(), "cksum data.db").await?.output;
    workbench.expect_output("main", "cksum data.db", checksum.trim()).await?;
    let megabytes = content.len() as f64 / 1e6;
    let what = format!(
        "stored by {UPDATES} updates of 40 KB to a file of {megabytes:.0} MB, {:.0} ms each",
        timed.median_step()
    );
    bench.hold(&what, stored, TARGET_UPDATES_MB, " MB");
    workbench.server.stop().await
}

pub async fn of_build_cache(bench: &Bench) -> BenchResult {
    let megabytes = bench.size(BUILD_MB);
    let workbench = Workbench::start(bench, json!({"sandbox": {"cache": ["build"]}})).await?;
    workbench.run("main", []).await?;
    let before = workbench.site.stored_megabytes().await?;
    let build =
        |number| command(format!("echo {number} >> log && mkdir -p build && cd build && {}", noise_command(megabytes)));
    let timed = workbench.run("main", (0..BUILDS).map(build)).await?;
    let stored = workbench.site.stored_megabytes().await? - before;
    let what = format!("stored by {BUILDS} builds of {megabytes} MB in a cache, {:.0} ms each", timed.median_step());
    bench.hold(&what, stored, TARGET_BUILDS_MB, " MB");

    workbench.expect_output("main", "ls build | wc -l", &megabytes.div_ceil(10).to_string()).await?;
    let log = workbench.server.request(Method::GET, "/api/v1/threads/main/files/workspace/log");
    check(send(log).await?.text().await?.lines().count() == BUILDS, "the file beside the cache was not stored")?;
    workbench.server.stop().await
}
