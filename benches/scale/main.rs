//! Measures the server under load, as clients on loopback see it. This runs only on Linux, since it reads memory and
//! CPU time from `/proc`.
//!
//! `cargo bench --bench scale -- [SCENARIO]...` runs the named scenarios, or all of them if none is named.
//!
//! - `HOLDFAST_BENCH_SIZE`: the share of the full size, such as `0.1`. Only the scenarios in a large tree grow past 1.
//! - `HOLDFAST_BENCH_TREE`: a folder that those scenarios copy, in place of the generated tree.
//! - `HOLDFAST_BENCH_POSTGRES`: the URL of a server on which it may create and drop databases. Otherwise it uses SQLite.
//! - `HOLDFAST_BIN`: the binary to measure, in place of the one that was built with it.

mod archives;
mod bare;
mod bystander;
mod coding;
mod crowd;
mod file_reads;
mod inbox;
mod install;
mod large_commits;
mod long_thread;
mod memory;
mod model;
mod search;
mod seeds;
mod shell_steps;
mod site;
mod sleepers;
mod staging;
mod storage;
mod subagents;
mod tenfold;
mod tree;
mod usage;
mod waiting;
mod workbench;
mod worker_steps;

use std::env;
use std::error::Error;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::sync::OnceCell;

use crate::tree::Tree;

type BenchResult<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;
type Scenario = fn(&Bench) -> LocalBoxFuture<'_, BenchResult>;

const SCENARIOS: [(&str, Scenario); 26] = [
    ("crowd", |bench| crowd::run(bench).boxed_local()),
    ("waiting", |bench| waiting::run(bench).boxed_local()),
    ("inbox", |bench| inbox::run(bench).boxed_local()),
    ("usage", |bench| usage::run(bench).boxed_local()),
    ("long_thread", |bench| long_thread::run(bench).boxed_local()),
    ("memory", |bench| memory::run(bench).boxed_local()),
    ("tenfold", |bench| tenfold::run(bench).boxed_local()),
    ("shell_step", |bench| shell_steps::in_empty_workspace(bench).boxed_local()),
    ("worker_steps", |bench| worker_steps::run(bench).boxed_local()),
    ("tree_steps", |bench| shell_steps::in_large_tree(bench).boxed_local()),
    ("git_steps", |bench| shell_steps::in_repository(bench).boxed_local()),
    ("host_folder", |bench| shell_steps::in_host_folder(bench).boxed_local()),
    ("install", |bench| install::run(bench).boxed_local()),
    ("seeds", |bench| seeds::run(bench).boxed_local()),
    ("staging", |bench| staging::run(bench).boxed_local()),
    ("coding", |bench| coding::run(bench).boxed_local()),
    ("search", |bench| search::run(bench).boxed_local()),
    ("file_reads", |bench| file_reads::run(bench).boxed_local()),
    ("sleepers", |bench| sleepers::run(bench).boxed_local()),
    ("many_files", |bench| large_commits::of_many_files(bench).boxed_local()),
    ("large_thread", |bench| large_commits::of_large_files(bench).boxed_local()),
    ("cancel", |bench| large_commits::cancelled(bench).boxed_local()),
    ("subagents", |bench| subagents::run(bench).boxed_local()),
    ("archives", |bench| archives::run(bench).boxed_local()),
    ("database_file", |bench| storage::of_database_file(bench).boxed_local()),
    ("build_cache", |bench| storage::of_build_cache(bench).boxed_local()),
];
/// How long each scenario may take.
const SCENARIO_TIMEOUT: Duration = Duration::from_secs(900);

struct Bench {
    binary: PathBuf,
    postgres: Option<String>,
    share: f64,
    /// The folder to use in place of the generated tree.
    real_tree: Option<PathBuf>,
    /// The large tree, which is made when a scenario first needs it.
    tree: OnceCell<Tree>,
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
            share: share
                .filter(|it| (0.01..=10.0).contains(it))
                .ok_or("HOLDFAST_BENCH_SIZE must be from 0.01 to 10")?,
            real_tree: env::var_os("HOLDFAST_BENCH_TREE").map(std::fs::canonicalize).transpose()?,
            tree: OnceCell::new(),
            databases: Default::default(),
            failed: AtomicBool::new(false),
        })
    }

    fn size(&self, full: usize) -> usize {
        self.tree_size(full).min(full)
    }

    /// Like [`Self::size`], but this can exceed the full size.
    fn tree_size(&self, full: usize) -> usize {
        (full as f64 * self.share).round() as usize
    }

    async fn tree(&self) -> BenchResult<&Tree> {
        self.tree.get_or_try_init(|| Tree::new(self.real_tree.as_deref(), self.tree_size(tree::FILES))).await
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

/// Fails the scenario unless its work was right.
fn check(is_right: bool, fault: impl Into<String>) -> BenchResult {
    if is_right { Ok(()) } else { Err(fault.into().into()) }
}

/// Returns a temporary folder. It is not in /tmp, because /tmp may be in memory.
fn scratch_folder() -> BenchResult<tempfile::TempDir> {
    Ok(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?)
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
