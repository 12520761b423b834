//! The `holdfast` command.

mod access;
mod agents;
mod backup;
mod client;
mod demo;
mod doctor;
mod init;
mod install;
mod listing;
mod logging;
mod place;
mod run;
mod screen;
mod serve;
mod settings;
mod signals;
mod skills;
mod threads;
mod trust;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use self::screen::say;
use crate::text::harmless;

/// Runs deep agents: durably, confined, and from one binary.
#[derive(Parser)]
#[command(name = "holdfast", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve agents over HTTP
    Serve(settings::Flags),
    /// Give an agent a task, or talk with it
    Run(run::Flags),
    /// List, show, export or delete threads
    #[command(subcommand)]
    Threads(threads::Command),
    /// Show an agent at work, through an approval and a killed server
    Demo(demo::Flags),
    /// Write a commented agent.yaml and a sample skill
    Init(init::Flags),
    /// Check the database, the bucket, the sandbox and the model that `serve` would use
    Doctor(settings::Flags),
    /// Copy the SQLite database that `serve` would use, even while it runs
    Backup(backup::Flags),
    /// List or check skills
    #[command(subcommand)]
    Skills(skills::Command),
    /// List an agent's tools, or set up the bundled ones
    #[command(subcommand)]
    Tools(listing::Tools),
    /// List the agents that `--agent` and `use` know by name
    #[command(subcommand)]
    Agents(listing::Agents),
    /// Print the script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

/// An error is a sentence for the person at the terminal.
type Outcome<T = ()> = Result<T, String>;

/// The entry point of the binary, and no part of the library's interface.
pub fn main() -> ExitCode {
    limit_arenas();
    let outcome = match Cli::parse().command {
        Command::Serve(flags) => settings::Settings::load_to_serve(flags)
            .and_then(|settings| block_on_with(settings.runtime.max_running, serve::run(settings))),
        Command::Run(flags) => return block_on(run::run(flags)).unwrap_or_else(fail),
        Command::Threads(command) => block_on(threads::run(command)),
        Command::Demo(flags) => block_on(demo::run(flags)),
        Command::Init(flags) => init::run(flags),
        Command::Doctor(flags) => block_on(doctor::run(flags)),
        Command::Backup(flags) => block_on(backup::run(flags)),
        Command::Skills(command) => skills::run(command),
        Command::Tools(command) => listing::tools(command),
        Command::Agents(command) => listing::agents(command),
        Command::Completions { shell } => completions(shell),
    };
    outcome.map_or_else(fail, |()| ExitCode::SUCCESS)
}

/// glibc makes up to eight heaps for each core, and each keeps what its threads once needed. One a core is as fast.
fn limit_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if let (None, Ok(cores)) = (std::env::var_os("MALLOC_ARENA_MAX"), std::thread::available_parallelism()) {
        // SAFETY: it takes any values, and no other thread has been started.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, cores.get().try_into().unwrap_or(libc::c_int::MAX)) };
    }
}

fn fail(error: String) -> ExitCode {
    let _ = writeln!(std::io::stderr(), "holdfast: {}", harmless::printable(&error));
    ExitCode::FAILURE
}

fn completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "holdfast", &mut script);
    screen::put(&script).map(drop)
}

fn block_on<T>(command: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    block_on_with(0, command)
}

/// Each running thread may tie up a blocking one while it waits for the bucket. If they could take them all, no request
/// would be served, and the bucket's name could never be looked up again.
fn block_on_with<T>(running: usize, command: impl Future<Output = Outcome<T>>) -> Outcome<T> {
    const BLOCKING_THREADS: usize = 512;
    let executor = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .max_blocking_threads(BLOCKING_THREADS + running)
        .build();
    let executor = executor.map_err(|error| format!("cannot start threads: {error}"))?;
    let outcome = executor.block_on(command);
    // All that matters is committed, so a search that is still reading files need not hold up the exit.
    executor.shutdown_background();
    outcome
}
