//! The `holdfast` command.
//!
//! `entry_point` parses the command line. Each subcommand has a module of its own name, except that `listing` holds
//! `agents` and `tools list`. The remaining modules are shared: settings, terminal output, signals and the API client.

mod access;
mod agents;
mod backup;
mod client;
mod demo;
mod doctor;
mod entry_point;
mod env_file;
mod init;
mod install;
mod listing;
mod logging;
mod private_server;
mod reload;
mod result;
mod run;
mod screen;
mod secrets;
mod serve;
mod settings;
mod settings_trust;
mod signals;
mod skills;
mod test;
mod thread_location;
mod threads;
mod tools_call;

pub use entry_point::main;
pub use result::CliResult;
