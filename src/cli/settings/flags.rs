//! The flags of `holdfast serve`, which the commands that inspect a server's setup also take.

use std::path::PathBuf;

use clap::Args;

use crate::cli::logging::LogFormat;

#[derive(Args, Default)]
pub struct SettingsFlags {
    /// An agent.yaml, its folder, or a name from `agents list`; repeat it to serve several [default: ./agent.yaml, else a built-in agent]
    #[arg(long, value_name = "PATH")]
    pub agent: Vec<PathBuf>,
    /// The model of every agent, such as anthropic:claude-sonnet-5-6
    #[arg(long, value_name = "PROVIDER:NAME")]
    pub model: Option<String>,
    /// Without keys or JWT, a loopback address [default: 127.0.0.1:8080]
    #[arg(long, value_name = "HOST:PORT")]
    pub(super) listen: Option<String>,
    /// Also serve gRPC, at this address; without keys or JWT, a loopback one
    #[arg(long, value_name = "HOST:PORT")]
    pub(super) grpc_listen: Option<String>,
    /// A sqlite:// or postgres:// URL [default: a SQLite file in the data directory]
    #[arg(long, value_name = "URL")]
    pub database: Option<String>,
    /// Where the database and the threads' files are kept [default: holdfast in your data home]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// A file of settings [default: ./holdfast.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Whether `config` is a file that an earlier command found, and so still needs trust.
    #[arg(skip)]
    pub config_was_found: bool,
    /// [default: text]
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub(super) log_format: Option<LogFormat>,
}
