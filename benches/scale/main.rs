//! Measures the server under load, as clients on loopback see it. This runs only on Linux, since it reads memory and
//! CPU time from `/proc`.
//!
//! `cargo bench --bench scale -- [SCENARIO]...` runs the named scenarios, or all of them if none is named.
//!
//! - `HOLDFAST_BENCH_SIZE`: the share of the full size, such as `0.1`.
//! - `HOLDFAST_BENCH_POSTGRES`: the URL of a server on which it may create and drop databases. Otherwise it uses SQLite.
//! - `HOLDFAST_BIN`: the binary to measure, in place of the one that was built with it.

mod crowd;
mod long_thread;
mod memory;
mod model;
mod site;
mod tenfold;
mod waiting;

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

type BenchResult<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;
type Scenario = fn(&Bench) -> LocalBoxFuture<'_, BenchResult>;

const SCENARIOS: [(&str, Scenario); 5] = [
    ("crowd", |bench| crowd::run(bench).boxed_local()),
    ("waiting", |bench| waiting::run(bench).boxed_local()),
    ("long_thread", |bench| long_thread::run(bench).boxed_local()),
    ("memory", |bench| memory::run(bench).boxed_local()),
    ("tenfold", |bench| tenfold::run(bench).boxed_local()),
];
/// How long each scenario may take.
const SCENARIO_TIMEOUT: Duration = Duration::from_secs(900);

struct Bench {
    binary: PathBuf,
    postgres: Option<String>,
    share: f64,
    /// The databases that the scenario has made.
    databases: parking_lot::Mutex<Vec<String>>,
    failed: AtomicBool,
}

impl Bench {
    fn from_environment() -> BenchResult<Self> {
        let share = env::var("HOLDFAST_BENCH_SIZE").map_or(Some(1.0), |text| text.parse().ok());
        let binary = env::var_os("HOLDFAST_BIN").unwrap_or_else(|| env!("CARGO_BIN_EXE_holdfast").into());
        Ok(Self {
            binary: std::path::absolute(binary)?,
            postgres: env::var("HOLDFAST_BENCH_POSTGRES").ok(),
            share: share.filter(|it| (0.01..=1.0).contains(it)).ok_or("HOLDFAST_BENCH_SIZE must be from 0.01 to 1")?,
            databases: Default::default(),
            failed: AtomicBool::new(false),
        })
    }

    fn size(&self, full: usize) -> usize {
        (full as f64 * self.share).round() as usize
    }

    /// Prints a figure, and fails the run unless the figure is under its target.
    fn hold(&self, what: &str, figure: f64, target: f64, unit: &str) {
        let is_met = figure < target;
        println!(
            "  {what}: {figure:.2}{unit} (target: under {target:.1}{unit}){}",
            if is_met { "" } else { " MISSED" }
        );
        self.failed.fetch_or(!is_met, Ordering::Relaxed);
    }
}

fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1000.0
}

/// Runs on one thread, so that the load never takes more than one core from the server.
#[tokio::main(flavor = "current_thread")]
async fn main() -> BenchResult<ExitCode> {
    // `cargo test --all-targets` runs this too, unoptimised and without the flag.
    if !env::args().any(|argument| argument == "--bench") {
        return Ok(ExitCode::SUCCESS);
    }
    let named = Vec::from_iter(env::args().skip(1).filter(|it| it != "--bench"));
    let known = SCENARIOS.map(|it| it.0);
    if let Some(stray) = named.iter().find(|name| !known.contains(&name.as_str())) {
        return Err(format!("there is no scenario `{stray}`; there are {}", known.join(", ")).into());
    }
    let bench = Bench::from_environment()?;
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    for (name, run) in SCENARIOS.into_iter().filter(|(name, _)| named.is_empty() || named.iter().any(|it| it == name)) {
        println!("{name}, on {}", if bench.postgres.is_some() { "PostgreSQL" } else { "SQLite" });
        let began = Instant::now();
        let outcome = tokio::time::timeout(SCENARIO_TIMEOUT, run(&bench)).await;
        if let Err(error) = outcome.unwrap_or_else(|_| Err(format!("it did not end in {SCENARIO_TIMEOUT:?}").into())) {
            println!("  FAILED: {error:?}");
            bench.failed.store(true, Ordering::Relaxed);
        }
        site::drop_databases(&bench).await?;
        println!("  ({:.0?} in all)", began.elapsed());
    }
    Ok(if bench.failed.into_inner() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}
