//! Parses the command line, runs the chosen command, and turns its result into an exit code.

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use super::listing::ToolsCommand;
use super::private_server::PrivateServer;
use super::secrets::SecretsCommand;
use super::settings::AgentSearch;
use super::skills::SkillsCommand;
use super::{
    CliResult, backup, demo, doctor, env_file, init, install, listing, run, screen, secrets, serve, settings, skills,
    test, threads, tools_call,
};
use crate::text::harmless;

/// Runs deep agents: durably, confined, and from one binary.
#[derive(Parser)]
#[command(name = "holdfast", version)]
struct CommandLine {
    #[command(subcommand)]
    command: HoldfastCommand,
}

#[derive(Subcommand)]
enum HoldfastCommand {
    /// Serve agents over HTTP
    Serve {
        #[command(flatten)]
        flags: settings::SettingsFlags,
        /// Serve only the program that starts this server, as the SDKs do
        #[arg(long, conflicts_with_all = ["agent", "listen", "grpc_listen", "config"])]
        private: bool,
    },
    /// Give an agent a task, or talk with it
    Run(run::RunFlags),
    /// List, show, export or delete threads
    #[command(subcommand)]
    Threads(threads::ThreadsCommand),
    /// Replay recorded threads against an agent's real tools
    Test(test::TestFlags),
    /// Show an agent at work, through an approval and a killed server
    Demo(demo::DemoFlags),
    /// Write a commented agent.yaml and a sample skill
    Init(init::InitFlags),
    /// Check the database, the bucket, the sandbox and the model that `serve` would use
    Doctor(settings::SettingsFlags),
    /// Copy the SQLite database that `serve` would use, even while it runs
    Backup(backup::BackupFlags),
    /// Change the key of the users' secrets
    #[command(subcommand)]
    Secrets(SecretsCommand),
    /// List or check skills
    #[command(subcommand)]
    Skills(SkillsCommand),
    /// List an agent's tools, call one, or set up the bundled ones
    #[command(subcommand)]
    Tools(ToolsCommand),
    /// List the agents that `--agent` and `use` know by name
    #[command(subcommand)]
    Agents(listing::AgentsCommand),
    /// Print the script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

impl HoldfastCommand {
    /// Returns the agents whose `.env` the command reads, or `None` if it reads none.
    fn search_for_agents(&self) -> Option<AgentSearch> {
        match self {
            Self::Serve { flags, private: false } => {
                Some(AgentSearch { is_for_server: true, ..flags.search_for_agents() })
            }
            Self::Run(flags) => flags.location.search_for_agents(flags.agent.as_deref()),
            Self::Threads(command) => command.location().search_for_agents(command.agent()),
            Self::Test(flags) => Some(flags.settings_flags().search_for_agents()),
            Self::Doctor(flags)
            | Self::Secrets(SecretsCommand::Rekey { flags, .. })
            | Self::Skills(SkillsCommand::List { flags, .. })
            | Self::Tools(ToolsCommand::List { flags, .. }) => Some(flags.search_for_agents()),
            Self::Backup(flags) => Some(flags.settings.search_for_agents()),
            Self::Tools(ToolsCommand::Call(flags)) => Some(flags.settings_flags().search_for_agents()),
            Self::Tools(ToolsCommand::Install(flags)) => Some(flags.settings_flags().search_for_agents()),
            _ => None,
        }
    }
}

/// The entry point of the binary. It is not part of the library's interface.
pub fn main() -> ExitCode {
    limit_malloc_arenas();
    let command = CommandLine::parse().command;
    // SAFETY: no other thread has been started.
    if let Some(Err(error)) = command.search_for_agents().map(|search| unsafe { env_file::load(search) }) {
        let code = report_failure(error);
        return if matches!(command, HoldfastCommand::Test(_)) { test::EXIT_BAD_SETUP.into() } else { code };
    }
    let result = match command {
        HoldfastCommand::Serve { flags, private: true } => PrivateServer::configure(flags)
            .and_then(|server| block_on_reserving(server.settings.node.max_running, server.run())),
        HoldfastCommand::Serve { flags, private: false } => settings::CliSettings::load_to_serve(flags)
            .and_then(|settings| block_on_reserving(settings.node.max_running, serve::run(settings))),
        HoldfastCommand::Run(flags) => return block_on(run::run(flags)).unwrap_or_else(report_failure),
        HoldfastCommand::Threads(command) => block_on(threads::run(command)),
        HoldfastCommand::Test(flags) => {
            return block_on(test::run(flags)).map_err(report_failure).unwrap_or(test::EXIT_BAD_SETUP.into());
        }
        HoldfastCommand::Demo(flags) => block_on(demo::run(flags)),
        HoldfastCommand::Init(flags) => init::run(flags),
        HoldfastCommand::Doctor(flags) => block_on(doctor::run(flags)),
        HoldfastCommand::Backup(flags) => block_on(backup::run(flags)),
        HoldfastCommand::Secrets(command) => block_on(secrets::run(command)),
        HoldfastCommand::Skills(command) => skills::run(command),
        HoldfastCommand::Tools(ToolsCommand::List { flags, tag, json }) => listing::list_tools(flags, &tag, json),
        HoldfastCommand::Tools(ToolsCommand::Call(flags)) => {
            return block_on(tools_call::run(flags)).unwrap_or_else(report_failure);
        }
        HoldfastCommand::Tools(ToolsCommand::Install(flags)) => install::run(flags),
        HoldfastCommand::Agents(command) => listing::run_agents(command),
        HoldfastCommand::Completions { shell } => print_completions(shell),
    };
    result.map_or_else(report_failure, |()| ExitCode::SUCCESS)
}

/// Limits glibc to one heap for each core, which is just as fast. By default glibc makes up to eight for each core, and
/// every heap keeps the memory that its threads once needed.
fn limit_malloc_arenas() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    if let (None, Ok(cores)) = (std::env::var_os("MALLOC_ARENA_MAX"), std::thread::available_parallelism()) {
        // SAFETY: `mallopt` accepts any values, and no other thread has been started.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, cores.get().try_into().unwrap_or(libc::c_int::MAX)) };
    }
}

fn report_failure(error: String) -> ExitCode {
    let _ = writeln!(std::io::stderr(), "holdfast: {}", harmless::printable(&error));
    ExitCode::FAILURE
}

fn print_completions(shell: clap_complete::Shell) -> CliResult {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut CommandLine::command(), "holdfast", &mut script);
    screen::write_stdout(&script)?;
    Ok(())
}

fn block_on<T>(command: impl Future<Output = CliResult<T>>) -> CliResult<T> {
    block_on_reserving(0, command)
}

/// Runs `command` with one extra blocking thread for each agent thread that may run at once.
///
/// Each running agent thread may tie up a blocking thread while it waits for the bucket. If they could take all the
/// blocking threads, no request would be served, and the bucket's host name could never be resolved again.
fn block_on_reserving<T>(running_threads: usize, command: impl Future<Output = CliResult<T>>) -> CliResult<T> {
    const BLOCKING_THREADS: usize = 512;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_all()
        .max_blocking_threads(BLOCKING_THREADS + running_threads)
        .build();
    let runtime = runtime.map_err(|error| format!("cannot start threads: {error}"))?;
    let result = runtime.block_on(command);
    // Everything that matters is committed, so a search that is still reading files need not delay the exit.
    runtime.shutdown_background();
    result
}
