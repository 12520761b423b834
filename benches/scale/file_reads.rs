//! Measures requests that concern one small file among 70,000: when the thread is new, 280 at once, and after every file
//! has been touched 12 times. The yardstick is the same request to a thread with 500 files of the same shape.

use std::time::Instant;

use futures_util::future::try_join_all;
use reqwest::Method;
use serde_json::{Value, json};

use crate::site::{Server, send, text};
use crate::tree::fill_command;
use crate::workbench::{Workbench, command};
use crate::{Bench, BenchResult, bare, bystander, check, median, milliseconds};

const FILES: usize = 70_000;
/// This is more files than LangGraph's state shows, so that both threads' states are equally large.
const FEW_FILES: usize = 500;
const AT_ONCE: usize = 280;
const TOUCHES: usize = 12;
const TRIES: usize = 11;
/// A request may take twice as long as among few files, and this much more.
const TARGET_EXTRA_MS: f64 = 1.0;
const TARGET_MB: f64 = 100.0;

#[derive(Clone, Copy)]
enum FileRequest {
    Download,
    Listing,
    Upload,
    Diff,
    LangGraphState,
}

const REQUESTS: [(FileRequest, &str); 5] = [
    (FileRequest::Download, "a download"),
    (FileRequest::Listing, "a listing"),
    (FileRequest::Upload, "an upload"),
    (FileRequest::Diff, "a diff"),
    (FileRequest::LangGraphState, "LangGraph's state"),
];

pub async fn run(bench: &Bench) -> BenchResult {
    let files = bench.tree_size(FILES);
    let workbench = Workbench::start(bench, json!({})).await?;
    let server = &workbench.server;
    workbench.run("few", [command(fill_command(FEW_FILES))]).await?;
    workbench.run("many", [command(fill_command(files))]).await?;
    println!("  among {files} files");
    compare(bench, &workbench).await?;

    let before = server.memory()?;
    server.reset_peak_memory()?;
    let downloads = try_join_all((0..AT_ONCE).map(|_| make(server, FileRequest::Download, "many", "")));
    bystander::beside(bench, &workbench, &format!("{AT_ONCE} downloads at once"), downloads).await?;
    bench.hold("the memory that they add", server.peak_memory()? - before, TARGET_MB, " MB");

    let touch = |number| command(format!("find . -type f -exec touch -d @{} {{}} +", 1_000_000_000 + number));
    let timed = workbench.run("many", (0..TOUCHES).map(touch)).await?;
    println!("  after {TOUCHES} steps of {:.0} ms, each of which touched every file", timed.median_step());
    compare(bench, &workbench).await?;
    workbench.server.stop().await
}

async fn compare(bench: &Bench, workbench: &Workbench) -> BenchResult {
    let mut checkpoints = Vec::new();
    for thread in ["few", "many"] {
        checkpoints.push(workbench.run(thread, []).await?.execution["checkpoint_id"].take());
    }
    bare::settle_disk().await?;
    for (request, name) in REQUESTS {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..TRIES {
            for (index, thread) in ["few", "many"].into_iter().enumerate() {
                times[index].push(make(&workbench.server, request, thread, text(&checkpoints[index])?).await?);
            }
        }
        let [few, many] = times.map(median);
        bench.hold(&format!("{name} ({few:.2} ms among {FEW_FILES})"), many, 2.0 * few + TARGET_EXTRA_MS, " ms");
    }
    Ok(())
}

/// Makes a request and checks its answer. Returns its time in milliseconds. A diff begins at `checkpoint`, and must
/// find only the uploaded file.
async fn make(server: &Server, request: FileRequest, thread: &str, checkpoint: &str) -> BenchResult<f64> {
    let at = format!("/api/v1/threads/{thread}");
    let get = |path: String| server.request(Method::GET, &path);
    let http_request = match request {
        FileRequest::Download => get(format!("{at}/files/workspace/d3/f345")),
        FileRequest::Listing => get(format!("{at}/files/workspace/d3")),
        FileRequest::Upload => {
            server.request(Method::PUT, &format!("{at}/files/workspace/d4/f400")).body(fastrand::u64(..).to_string())
        }
        FileRequest::Diff => get(format!("{at}/diff?from={checkpoint}")),
        FileRequest::LangGraphState => get(format!("/langgraph/threads/{thread}/state")),
    };
    let began = Instant::now();
    let body = send(http_request).await?.bytes().await?;
    let time = milliseconds(began.elapsed());
    let json = || serde_json::from_slice::<Value>(&body).unwrap_or_default();
    let items = || json()["items"].as_array().map_or(0, Vec::len);
    let is_right = match request {
        FileRequest::Download => body == "345\n",
        FileRequest::Listing => items() == 100,
        FileRequest::Upload => body.is_empty(),
        FileRequest::Diff => items() == 1 && json()["items"][0]["path"] == "/workspace/d4/f400",
        FileRequest::LangGraphState => json()["values"]["files"].as_object().is_some_and(|files| !files.is_empty()),
    };
    check(is_right, format!("a wrong answer: {:.500}", String::from_utf8_lossy(&body)))?;
    Ok(time)
}
