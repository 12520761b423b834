//! `ls`: what is in one folder.

use serde::Deserialize;
use serde_json::{Value, json};

use super::schema::spec;
use super::tool::{Context, Output, Reach, Running, Tool, blocking, one_line};
use crate::core::protocol::ToolSpec;
use crate::sandbox::{DirEntry, EntryKind};
use crate::text::count;

const MAX_ENTRIES: usize = 1_000;

pub(super) struct Ls;

#[derive(Deserialize)]
struct Arguments {
    #[serde(default)]
    path: String,
}

impl Tool for Ls {
    fn spec(&self) -> ToolSpec {
        spec("ls", "List a folder.", &[], json!({"path": {"type": "string", "description": "Default: /workspace"}}))
    }

    fn reach(&self) -> Reach {
        Reach::Reads
    }

    fn run(&self, args: Value, context: Context) -> Running<'_> {
        blocking(args, move |args: Arguments| {
            let path = context.sandbox.parse_path(&args.path)?;
            let entries =
                context.sandbox.list(&path).map_err(|error| context.sandbox.offer_look_alike(&path, error))?;
            if entries.is_empty() {
                return Ok(Output::text(format!("{path} is empty.")));
            }
            let mut lines: Vec<String> = entries.iter().take(MAX_ENTRIES).map(describe).collect();
            if entries.len() > MAX_ENTRIES {
                lines.push(format!("[The first {MAX_ENTRIES} of {} entries. Use glob for others.]", entries.len()));
            }
            Ok(Output::text(lines.join("\n")))
        })
    }
}

fn describe(entry: &DirEntry) -> String {
    let path = one_line(&entry.path);
    match entry.kind {
        EntryKind::File => format!("{path} ({})", count(entry.size, "byte")),
        EntryKind::Folder => format!("{path}/"),
        EntryKind::Link => format!("{path} (link)"),
        EntryKind::Other => format!("{path} (pipe, socket or device)"),
    }
}
