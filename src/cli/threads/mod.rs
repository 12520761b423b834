//! `holdfast threads`.

mod export;
pub mod view;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Subcommand};
pub use export::export;
use serde_json::{Value, json};

use super::Outcome;
use super::client::Api;
use super::place::Place;
use super::screen::{self, Screen, Tone};
use crate::core::protocol::ThreadId;
use crate::export::Target;
use crate::runtime::Runtime;
use crate::text::harmless;

#[derive(Subcommand)]
pub enum Command {
    /// List threads, newest first
    List {
        /// The most to list
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u16).range(1..=1000))]
        limit: u16,
        #[command(flatten)]
        common: Common,
    },
    /// Print a thread's conversation
    Show {
        #[arg(value_parser = parse_id)]
        id: ThreadId,
        #[command(flatten)]
        common: Common,
    },
    /// Write a thread's transcript and files to a folder
    Export {
        #[arg(value_parser = parse_id)]
        id: ThreadId,
        /// A new or empty folder, or an earlier export of the thread [default: ./ID]
        dir: Option<PathBuf>,
        #[command(flatten)]
        common: Common,
    },
    /// Stop a thread, and remove its messages and its own files
    Delete {
        #[arg(value_parser = parse_id)]
        id: ThreadId,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(Args)]
pub struct Common {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

pub fn parse_id(text: &str) -> Result<ThreadId, &'static str> {
    text.to_owned().try_into()
}

pub async fn run(command: Command) -> Outcome {
    use Command::{Delete, Export, List, Show};

    let (List { common, .. } | Show { common, .. } | Export { common, .. } | Delete { common, .. }) = &command;
    common.place.start_logging()?;
    if let Some(url) = &common.place.server {
        return perform(&Api::remote(url)?, &command, common.json).await;
    }
    let prepared = Runtime::prepare(common.place.settings(None)?.runtime, Vec::new()).await?;
    let runtime = prepared.start_for_terminal("").await?;
    let outcome = perform(&Api::in_process(runtime.clone()), &command, common.json).await;
    runtime.drain(Duration::ZERO).await;
    outcome
}

async fn perform(api: &Api, command: &Command, json: bool) -> Outcome {
    let print = |value: Value| screen::put(harmless::json(&format!("{value:#}\n")).as_bytes()).map(drop);
    let screen = &mut Screen::stdout();
    match command {
        Command::List { limit, .. } if json => print(api.get(&format!("/threads?limit={limit}")).await?)?,
        Command::List { limit, .. } => view::table(api, screen, *limit).await?,
        Command::Show { id, .. } => {
            let thread = api.get(&format!("/threads/{id}")).await?;
            let messages = api.all(&format!("/threads/{id}/messages")).await?;
            if json {
                return print(json!({"thread": thread, "messages": messages}));
            }
            view::heading(screen, &thread);
            view::conversation(screen, &messages);
        }
        Command::Export { id, dir, .. } => {
            let folder = dir.clone().unwrap_or_else(|| id.as_str().into());
            export(api, id, Target::Folder(folder.clone())).await?;
            if json {
                return print(json!({"id": id, "folder": folder.to_string_lossy()}));
            }
            screen.line(Tone::Plain, &format!("Exported {id} to {}", folder.display()));
        }
        Command::Delete { id, .. } => {
            api.delete(&format!("/threads/{id}")).await?;
            if json {
                return print(json!({"id": id, "deleted": true}));
            }
            screen.line(Tone::Plain, &format!("Deleted {id}"));
        }
    }
    Ok(())
}
