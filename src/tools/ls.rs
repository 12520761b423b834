//! `ls`: lists one folder.

use serde::Deserialize;
use serde_json::{Value, json};

use super::handler::{
    ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, listable_path, run_blocking,
};
use super::schema::built_in_spec;
use crate::core::protocol::ToolSpec;
use crate::sandbox::{DirEntry, DirEntryKind};
use crate::text::pluralize;

const MAX_ENTRIES: usize = 1_000;

pub(super) struct LsTool;

#[derive(Deserialize)]
struct LsArguments {
    #[serde(default)]
    path: String,
}

impl ToolHandler for LsTool {
    fn spec(&self) -> ToolSpec {
        built_in_spec(
            "ls",
            "List a folder.",
            &[],
            json!({"path": {"type": "string", "description": "Default: /workspace"}}),
        )
    }

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::ReadOnly
    }

    fn run(&self, args: Value, context: ToolCallContext) -> ToolFuture<'_> {
        run_blocking(args, move |args: LsArguments| {
            let path = context.sandbox.parse_path(&args.path)?;
            let entries =
                context.sandbox.list(&path).map_err(|error| context.sandbox.offer_look_alike(&path, error))?;
            if entries.is_empty() {
                return Ok(ToolCallOutput::text(format!("{path} is empty.")));
            }
            let mut lines: Vec<String> = entries.iter().take(MAX_ENTRIES).map(describe).collect();
            if entries.len() > MAX_ENTRIES {
                lines.push(format!("[The first {MAX_ENTRIES} of {} entries. Use glob for others.]", entries.len()));
            }
            Ok(ToolCallOutput::text(lines.join("\n")))
        })
    }
}

fn describe(entry: &DirEntry) -> String {
    let path = listable_path(&entry.path);
    match entry.kind {
        DirEntryKind::File => format!("{path} ({})", pluralize(entry.size, "byte")),
        DirEntryKind::Folder => format!("{path}/"),
        DirEntryKind::Link => format!("{path} (link)"),
        DirEntryKind::Other => format!("{path} (pipe, socket or device)"),
    }
}
