//! Sets up the process's log, which goes to standard error.

use std::io::IsTerminal;

use clap::ValueEnum;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub enum LogFormat {
    #[default]
    Text,
    Json,
}

pub fn start(format: LogFormat, targets: Targets) {
    let colour = std::io::stderr().is_terminal() && super::screen::allows_colour();
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(colour).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).with_current_span(false).boxed(),
    };
    tracing_subscriber::registry().with(lines.with_filter(without_mcp_traffic(targets))).init();
}

/// Turns off the MCP library's log unless the filter names that library. It logs what servers send, including secrets.
fn without_mcp_traffic(log: Targets) -> Targets {
    const LIBRARY: &str = "rmcp";
    let is_named = log.iter().any(|(target, _)| target == LIBRARY);
    if is_named { log } else { log.with_target(LIBRARY, LevelFilter::OFF) }
}
