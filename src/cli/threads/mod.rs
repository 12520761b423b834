//! `holdfast threads`, which lists, shows, exports and deletes threads, and brings their changes out, through the HTTP API.

mod apply;
mod export;
mod git_apply;
pub mod patch;
mod patched_copies;
mod record;
pub mod view;

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{Args, Subcommand};
pub use export::export_over_api;
use serde_json::{Value, json};

use self::patch::{DownloadedPatch, PatchFlags};
use super::CliResult;
use super::client::ApiClient;
use super::screen::{self, TerminalWriter, TextStyle};
use super::thread_location::ThreadLocationFlags;
use crate::core::protocol::ThreadId;
use crate::engine::queries::ThreadRecording;
use crate::export::ExportTarget;
use crate::node::PreparedNode;
use crate::text::{harmless, pluralize};

#[derive(Subcommand)]
pub enum ThreadsCommand {
    /// List threads, newest first
    List {
        /// The most to list
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=1000))]
        limit: u16,
        #[command(flatten)]
        common: CommonThreadFlags,
    },
    /// Print a thread's conversation
    Show {
        #[arg(value_parser = parse_thread_id)]
        id: ThreadId,
        #[command(flatten)]
        common: CommonThreadFlags,
    },
    /// Write a thread's transcript and files to a folder
    Export {
        #[arg(value_parser = parse_thread_id)]
        id: ThreadId,
        /// A new or empty folder, or an earlier export of the thread [default: ./ID]
        dir: Option<PathBuf>,
        #[command(flatten)]
        common: CommonThreadFlags,
    },
    /// Print the changes to a thread's workspace, for `git apply`
    Patch {
        #[arg(value_parser = parse_thread_id)]
        id: ThreadId,
        #[command(flatten)]
        flags: PatchFlags,
        #[command(flatten)]
        location: ThreadLocationFlags,
    },
    /// Make the changes to a thread's workspace in a folder: all of them, or none
    Apply {
        #[arg(value_parser = parse_thread_id)]
        id: ThreadId,
        /// Your copy of what the thread began with
        dir: PathBuf,
        #[command(flatten)]
        flags: PatchFlags,
        #[command(flatten)]
        common: CommonThreadFlags,
    },
    /// Write a thread as a test for `holdfast test`, without its secrets
    Record {
        #[arg(value_parser = parse_thread_id)]
        id: ThreadId,
        /// The YAML file to write. Large and binary files go in a folder beside it
        file: PathBuf,
        /// The thread's agent, so that the values of the variables that it names are removed [default: ./agent.yaml]
        #[arg(long, value_name = "PATH")]
        agent: Option<PathBuf>,
        #[command(flatten)]
        common: CommonThreadFlags,
    },
    /// Stop a thread, and remove its messages and its own files
    Delete {
        #[arg(value_parser = parse_thread_id)]
        id: ThreadId,
        #[command(flatten)]
        common: CommonThreadFlags,
    },
}

#[derive(Args)]
pub struct CommonThreadFlags {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    location: ThreadLocationFlags,
}

pub fn parse_thread_id(text: &str) -> Result<ThreadId, &'static str> {
    text.to_owned().try_into()
}

impl ThreadsCommand {
    /// Returns the value of `--agent`.
    pub fn agent(&self) -> Option<&Path> {
        if let Self::Record { agent, .. } = self { agent.as_deref() } else { None }
    }

    pub fn location(&self) -> &ThreadLocationFlags {
        match self {
            Self::List { common, .. }
            | Self::Show { common, .. }
            | Self::Export { common, .. }
            | Self::Apply { common, .. }
            | Self::Record { common, .. }
            | Self::Delete { common, .. } => &common.location,
            Self::Patch { location, .. } => location,
        }
    }
}

pub async fn run(command: ThreadsCommand) -> CliResult {
    use ThreadsCommand::{Apply, Delete, Export, List, Patch, Record, Show};

    let location = command.location();
    let json = match &command {
        List { common, .. }
        | Show { common, .. }
        | Export { common, .. }
        | Apply { common, .. }
        | Record { common, .. }
        | Delete { common, .. } => common.json,
        Patch { .. } => false,
    };
    location.start_logging()?;
    if let Some(url) = &location.server {
        return run_with_client(&ApiClient::remote(url)?, &command, json).await;
    }
    let prepared = PreparedNode::open(location.settings(None)?.node, Vec::new()).await?;
    let node = prepared.start_for_terminal("").await?;
    let result = run_with_client(&ApiClient::in_process(node.clone()), &command, json).await;
    node.engine().drain(Duration::ZERO).await;
    result
}

async fn run_with_client(api: &ApiClient, command: &ThreadsCommand, json: bool) -> CliResult {
    let print = |value: Value| -> CliResult {
        screen::write_stdout(harmless::json(&format!("{value:#}\n")).as_bytes())?;
        Ok(())
    };
    let screen = &mut TerminalWriter::stdout();
    match command {
        ThreadsCommand::List { limit, .. } if json => print(api.get(&format!("/threads?limit={limit}")).await?)?,
        ThreadsCommand::List { limit, .. } => view::show_thread_table(api, screen, *limit).await?,
        ThreadsCommand::Show { id, .. } => {
            let thread = api.get(&format!("/threads/{id}")).await?;
            let messages = api.get_all_pages(&format!("/threads/{id}/messages")).await?;
            if json {
                return print(json!({"thread": thread, "messages": messages}));
            }
            view::show_heading(screen, &thread);
            view::show_conversation(screen, &messages);
        }
        ThreadsCommand::Export { id, dir, .. } => {
            let folder = dir.clone().unwrap_or_else(|| id.as_str().into());
            export_over_api(api, id, ExportTarget::Folder(folder.clone())).await?;
            if json {
                return print(json!({"id": id, "folder": folder.to_string_lossy()}));
            }
            screen.line(TextStyle::Plain, &format!("Exported {id} to {}", folder.display()));
        }
        ThreadsCommand::Patch { id, flags, .. } => DownloadedPatch::of(api, id, flags).await?.print(screen)?,
        ThreadsCommand::Apply { id, dir, flags, .. } => {
            let patch = DownloadedPatch::of(api, id, flags).await?;
            let notes = patch.notes.clone();
            let paths = apply::apply_patch(patch, dir).await?;
            if json {
                let paths = Vec::from_iter(paths.iter().map(|path| path.to_string_lossy()));
                return print(json!({"id": id, "folder": dir.to_string_lossy(), "paths": paths, "notes": notes}));
            }
            notes.iter().for_each(|note| screen.line(TextStyle::Dim, note));
            let outcome = match paths.len() {
                0 => format!("{id} has no changes to apply"),
                count => format!("Changed {} in {}", pluralize(count, "file"), dir.display()),
            };
            screen.line(TextStyle::Plain, &outcome);
        }
        ThreadsCommand::Record { id, file, common, .. } => {
            let recording = record::record(api, id, file, command.agent(), &common.location).await?;
            let ThreadRecording { test, removed, notes } = recording;
            if json {
                return print(json!({"id": id, "file": file.to_string_lossy(), "removed": removed, "notes": notes}));
            }
            let size = format!("{} and {}", pluralize(test.turns.len(), "turn"), pluralize(test.calls().len(), "call"));
            screen.line(TextStyle::Plain, &format!("Recorded {size} of {id} in {}", file.display()));
            removed.iter().for_each(|secret| screen.line(TextStyle::Warn, &format!("Removed {secret}")));
            notes.iter().for_each(|note| screen.line(TextStyle::Dim, note));
        }
        ThreadsCommand::Delete { id, .. } => {
            api.delete(&format!("/threads/{id}")).await?;
            if json {
                return print(json!({"id": id, "deleted": true}));
            }
            screen.line(TextStyle::Plain, &format!("Deleted {id}"));
        }
    }
    Ok(())
}
