//! Measures what the bundled catalog adds to a cold start. A cold start runs from a new process on a new data directory
//! until the process listens.

use std::error::Error;
use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

const STARTS: usize = 41;
const TARGET: Duration = Duration::from_millis(10);

type BenchResult<T = ()> = Result<T, Box<dyn Error>>;

fn main() -> BenchResult {
    // `cargo test --all-targets` runs this too, unoptimised and without the flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let mut whole = Vec::new();
    let mut empty = Vec::new();
    // The two cases alternate, so that a change in the machine's load affects both.
    for _ in 0..STARTS {
        whole.push(start("")?);
        empty.push(start("catalog: []\n")?);
    }
    let [whole, empty] = [whole, empty].map(|mut times| *times.select_nth_unstable(STARTS / 2).1);
    println!("a cold start, median of {STARTS}: {whole:.2?} with the whole catalog, {empty:.2?} with none");
    if whole < empty + TARGET { Ok(()) } else { Err(format!("the catalog adds more than {TARGET:?}").into()) }
}

/// Times one cold start of a server that has none of the user's settings or skills.
fn start(keys: &str) -> BenchResult<Duration> {
    let folder = tempfile::tempdir()?;
    let agent = folder.path().join("agent");
    fs::create_dir(&agent)?;
    fs::write(agent.join("replies.yaml"), "- replies: [{text: Done.}]\n")?;
    fs::write(agent.join("agent.yaml"), format!("name: bench\nmodel: scripted:replies.yaml\n{keys}"))?;
    let began = Instant::now();
    let mut server = Command::new(env!("CARGO_BIN_EXE_holdfast"))
        .args(["serve", "--agent", "agent", "--data-dir", "data", "--listen", "127.0.0.1:0"])
        .current_dir(&folder)
        .env_clear()
        .env("HOME", folder.path().join("home"))
        .env("PATH", "/usr/bin:/bin")
        .stderr(Stdio::piped())
        .spawn()?;
    let mut log = server.stderr.take().into_iter().flat_map(|log| BufReader::new(log).lines()).map_while(Result::ok);
    let took = log.any(|line| line.contains("listening on ")).then(|| began.elapsed());
    server.kill()?;
    server.wait()?;
    took.ok_or_else(|| "the server did not start".into())
}
