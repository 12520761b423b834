//! Measures what one thread's bulk work does to others: a commit of 100,000 files or of 2 GB, the deletion of such a
//! thread, and a cancel in the middle of a checkpoint of 1 GB.

use std::time::{Duration, Instant};

use reqwest::Method;
use serde_json::json;

use crate::bystander::{TARGET_DELAY_MS, beside};
use crate::site::{send, text};
use crate::tree::fill_command;
use crate::workbench::{Workbench, command};
use crate::{Bench, BenchResult, check, milliseconds};

const FILES: usize = 100_000;
const THREAD_MB: usize = 2000;
const CHECKPOINT_MB: usize = 1000;
/// A smaller checkpoint might end before it can be cancelled.
const MIN_CHECKPOINT_MB: usize = 100;
/// A delete waits 400 ms for the removal, and then answers.
const TARGET_DELETE_MS: f64 = 400.0 + TARGET_DELAY_MS;
const POLL_PERIOD: Duration = Duration::from_millis(20);

/// Returns a command that writes this many megabytes that do not compress, in files of 10 MB.
pub fn noise_command(megabytes: usize) -> String {
    format!("for n in $(seq {}); do head -c 10000000 /dev/urandom > noise$n; done", megabytes.div_ceil(10))
}

pub async fn of_many_files(bench: &Bench) -> BenchResult {
    let files = bench.size(FILES);
    let last = files - 1;
    let last_file = format!("d{}/f{last}", last / 100);
    commit_and_delete(bench, &format!("{files} files"), fill_command(files), &last_file).await
}

pub async fn of_large_files(bench: &Bench) -> BenchResult {
    let megabytes = bench.size(THREAD_MB);
    let last_file = format!("noise{}", megabytes.div_ceil(10));
    commit_and_delete(bench, &format!("{megabytes} MB"), noise_command(megabytes), &last_file).await
}

/// `fill` is the command that makes the files, and `last_file` is the last of them.
async fn commit_and_delete(bench: &Bench, what: &str, fill: String, last_file: &str) -> BenchResult {
    let workbench = Workbench::start(bench, json!({})).await?;
    let Workbench { server, site, .. } = &workbench;
    let commit = workbench.run("large", [command(format!("{fill} && wc -c < {last_file}"))]);
    let timed = beside(bench, &workbench, &format!("a commit of {what}"), commit).await?;
    println!("  that command and its commit took {:.0} ms", timed.total);
    let file_path = format!("/api/v1/threads/large/files/workspace/{last_file}");
    let length = send(server.request(Method::GET, &file_path)).await?.bytes().await?.len();
    check(timed.results[0].lines().next() == Some(&length.to_string()), "the last file was not stored whole")?;

    let chunks = site.rows("chunks").await?;
    let delete = async {
        let began = Instant::now();
        send(server.request(Method::DELETE, "/api/v1/threads/large")).await?;
        bench.hold("the answer to its deletion", milliseconds(began.elapsed()), TARGET_DELETE_MS, " ms");
        check(server.request(Method::GET, &file_path).send().await?.status() == 404, "the thread is still there")?;
        // A deleted thread's row has the name of its folder as its id, and goes last.
        while site.rows("threads WHERE id = folder").await? > 0 {
            tokio::time::sleep(POLL_PERIOD).await;
        }
        check(site.rows("chunks").await? < chunks, "the thread's contents are still there")?;
        Ok(began.elapsed())
    };
    let clearing = beside(bench, &workbench, "the deletion", delete).await?;
    println!("  the thread was cleared away in {clearing:.1?}");
    workbench.server.stop().await
}

pub async fn cancelled(bench: &Bench) -> BenchResult {
    let megabytes = bench.size(CHECKPOINT_MB).max(MIN_CHECKPOINT_MB);
    let workbench = Workbench::start(bench, json!({})).await?;
    let Workbench { server, site, .. } = &workbench;
    workbench.run("large", [command("echo kept > earlier")]).await?;
    let execution = workbench.start_command("large", &format!("echo begun; {}", noise_command(megabytes))).await?;
    // A draft exists while contents are being written ahead of their commit.
    let path = format!("/api/v1/executions/{}", text(&execution["id"])?);
    while site.rows("drafts").await? == 0 {
        check(server.get(&path).await?["status"] == "running", "the checkpoint ended before it was seen")?;
        tokio::time::sleep(POLL_PERIOD).await;
    }

    let began = Instant::now();
    server.cancel(&execution).await?;
    let what = format!("a cancel during a checkpoint of {megabytes} MB, until the status has changed");
    bench.hold(&what, milliseconds(began.elapsed()), TARGET_DELAY_MS, " ms");
    workbench.expect_output("large", "cat earlier", "kept").await?;
    workbench.server.stop().await
}
