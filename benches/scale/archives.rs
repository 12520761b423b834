//! Measures how soon an archive of the large tree begins to arrive while its owner downloads four at once, and how long
//! another user waits for a tiny archive meanwhile.

use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use reqwest::Method;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio_util::sync::CancellationToken;

use crate::bystander::TARGET_DELAY_MS;
use crate::site::{KEY_HEADER, SECOND_USERS_KEY, send};
use crate::tree::checksum;
use crate::workbench::Workbench;
use crate::{Bench, BenchResult, bare, check, milliseconds, scratch_folder};

const AT_ONCE: usize = 4;
const PAUSE: Duration = Duration::from_millis(100);

pub async fn run(bench: &Bench) -> BenchResult {
    let tree = bench.tree().await?;
    let workbench = Workbench::start_with(bench, tree.agent(), |site| site.has_users = true).await?;
    let server = &workbench.server;
    tree.install(&workbench, "large").await?;
    let second_user = |method, path| server.request(method, path).header(KEY_HEADER, SECOND_USERS_KEY);
    send(second_user(Method::POST, "/api/v1/threads").json(&json!({"id": "tiny"}))).await?;
    send(second_user(Method::PUT, "/api/v1/threads/tiny/files/workspace/note").body("tiny")).await?;
    let downloads = scratch_folder()?;
    bare::settle_disk().await?;

    let began = Instant::now();
    // Returns the time until the first bytes came.
    let download = async |number: usize| {
        let mut file = tokio::fs::File::create(downloads.path().join(format!("{number}.tar.gz"))).await?;
        let mut response = send(server.request(Method::GET, "/api/v1/threads/large/archive")).await?;
        let mut first_bytes = None;
        while let Some(bytes) = response.chunk().await? {
            first_bytes.get_or_insert_with(|| milliseconds(began.elapsed()));
            file.write_all(&bytes).await?;
        }
        file.flush().await?;
        BenchResult::Ok(first_bytes.ok_or("an archive was empty")?)
    };
    let is_over = CancellationToken::new();
    let large = async {
        let _guard = is_over.drop_guard_ref();
        try_join_all((0..AT_ONCE).map(download)).await
    };
    let tiny = async {
        let mut slowest = 0_f64;
        while !is_over.is_cancelled() {
            tokio::time::sleep(PAUSE).await;
            let asked = Instant::now();
            let archive = send(second_user(Method::GET, "/api/v1/threads/tiny/archive")).await?.bytes().await?;
            slowest = slowest.max(milliseconds(asked.elapsed()));
            std::fs::write(downloads.path().join("tiny.tar.gz"), archive)?;
        }
        BenchResult::Ok(slowest)
    };
    let (first_bytes, slowest) = tokio::try_join!(large, tiny)?;
    println!("  {AT_ONCE} archives in {:.1?}", began.elapsed());
    let earliest = first_bytes.into_iter().fold(f64::INFINITY, f64::min);
    bench.hold("the first bytes of the first of them", earliest, TARGET_DELAY_MS, " ms");
    bench.hold("the slowest of another user's tiny archives", slowest, TARGET_DELAY_MS, " ms");

    let unpack =
        "mkdir tree && tar -xzf 0.tar.gz -C tree --strip-components 1 && gzip -t *.gz && tar -xzOf tiny.tar.gz";
    check(bare::shell(downloads.path(), unpack).await?.output == "tiny", "the tiny archive is wrong")?;
    let expected = checksum(tree.bare_copy().await?.path()).await?;
    check(checksum(&downloads.path().join("tree")).await? == expected, "the archive differs from the tree")?;
    workbench.server.stop().await
}
