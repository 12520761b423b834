//! Measures how long a server takes to rediscover 1,000 unchanged skills, as a client on loopback sees it.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

const SKILLS: usize = 1000;
const REQUESTS: usize = 200;
const TARGET: Duration = Duration::from_millis(20);
const BENCH_TIMEOUT: Duration = Duration::from_secs(120);
/// A file is not trusted to be unchanged until its clock has ticked, which takes two seconds on some file systems.
const SETTLING: Duration = Duration::from_millis(2100);

type BenchResult<T = ()> = Result<T, Box<dyn Error>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> BenchResult {
    // `cargo test --all-targets` runs this too, unoptimised and without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    write_agent(&folder.path().join("agent"))?;
    tokio::time::sleep(SETTLING).await;
    let mut times = tokio::time::timeout(BENCH_TIMEOUT, measure(folder.path())).await??;
    times.sort();
    let median = times[REQUESTS / 2];
    let p95 = times[REQUESTS * 95 / 100];
    println!("rediscovering {SKILLS} unchanged skills, {REQUESTS} times: median {median:.2?}, p95 {p95:.2?}");
    if median < TARGET { Ok(()) } else { Err(format!("the median is not under {TARGET:?}").into()) }
}

fn write_agent(folder: &Path) -> BenchResult {
    let description = "Does one thing well. Use when asked for it. ".repeat(5);
    let body = "A step.\n".repeat(500);
    for number in 0..SKILLS {
        let skill = folder.join(format!("skills/skill-{number}"));
        fs::create_dir_all(skill.join("scripts"))?;
        fs::write(
            skill.join("SKILL.md"),
            format!("---\nname: skill-{number}\ndescription: {description}\n---\n{body}"),
        )?;
    }
    fs::write(folder.join("replies.yaml"), "- replies: [{text: Done.}]\n")?;
    Ok(fs::write(folder.join("agent.yaml"), "name: bench\nmodel: scripted:replies.yaml\nskills: [skills]\n")?)
}

async fn measure(folder: &Path) -> BenchResult<Vec<Duration>> {
    let (mut server, address) = serve(folder).await?;
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build()?;
    let get = async |query: &str| -> reqwest::Result<Value> {
        let url = format!("{address}/api/v1/agents/bench/skills{query}");
        client.get(url).send().await?.error_for_status()?.json().await
    };
    let all = get("").await?;
    let found = all["items"].as_array().into_iter().flatten().filter(|skill| skill["source"] == "skills").count();
    if found != SKILLS {
        return Err(format!("the server found {found} of {SKILLS} skills: {}", all["warnings"]).into());
    }
    let mut times = Vec::new();
    for _ in 0..REQUESTS {
        let began = Instant::now();
        get("?limit=1").await?;
        times.push(began.elapsed());
    }
    server.kill().await?;
    Ok(times)
}

/// Starts a server that has none of the user's settings or skills. Returns its process and its URL.
async fn serve(folder: &Path) -> BenchResult<(Child, String)> {
    let mut server = Command::new(env!("CARGO_BIN_EXE_holdfast"))
        .args(["serve", "--agent", "agent", "--data-dir", "data", "--listen", "127.0.0.1:0", "--log-format", "json"])
        .current_dir(folder)
        .env_clear()
        .env("HOME", folder.join("home"))
        .env("PATH", "/usr/bin:/bin")
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let mut log = BufReader::new(server.stderr.take().ok_or("the server has no log")?).lines();
    let mut last = String::new();
    while let Some(line) = log.next_line().await? {
        let entry: Value = serde_json::from_str(&line).unwrap_or_default();
        if let Some(url) = entry["message"].as_str().and_then(|message| message.strip_prefix("listening on ")) {
            // A pipe that nobody reads would stop the server once it is full.
            tokio::spawn(async move { tokio::io::copy(&mut log.into_inner(), &mut tokio::io::sink()).await });
            return Ok((server, url.into()));
        }
        last = line;
    }
    Err(format!("the server did not start: {last}").into())
}
