//! `write_file`: creates or replaces a file.

use serde::Deserialize;
use serde_json::{Value, json};

use super::diff;
use super::schema::spec;
use super::tool::{Context, Output, Reach, Result, Running, Tool, blocking, file_path, parse};
use crate::protocol::ToolSpec;
use crate::sandbox::{LastLink, Operation, Sandbox, Written};
use crate::text::count;

pub(super) struct WriteFile;

#[derive(Deserialize)]
struct Arguments {
    file_path: String,
    content: String,
}

impl Tool for WriteFile {
    fn spec(&self) -> ToolSpec {
        spec(
            "write_file",
            "Create a file, with its parent folders, or replace one. To change part of a file, use edit_file.",
            &["file_path", "content"],
            json!({"file_path": {"type": "string"}, "content": {"type": "string"}}),
        )
    }

    fn reach(&self) -> Reach {
        Reach::Files
    }

    fn check(&self, args: &Value, sandbox: &Sandbox) -> Result<()> {
        sandbox.check_write(&file_path(args, sandbox)?)
    }

    fn meets_guard(&self, args: Value, sandbox: &Sandbox) -> Result<bool> {
        Ok(sandbox.leads_to_guarded(&file_path(&args, sandbox)?, Operation::Write, LastLink::Follow))
    }

    fn preview(&self, args: Value, sandbox: &Sandbox) -> Result<Option<String>> {
        let args: Arguments = parse(args)?;
        let asked = sandbox.parse_path(&args.file_path)?;
        Ok(Some(match sandbox.prepare_write(&asked)?.outcome() {
            Written { path, created: true } => diff::unified(&path, None, Some(&args.content)),
            Written { path, .. } => diff::against_file(sandbox, &asked, &path, Some(&args.content)),
        }))
    }

    fn run(&self, args: Value, context: Context) -> Running<'_> {
        blocking(args, move |args: Arguments| {
            let path = context.sandbox.parse_path(&args.file_path)?;
            let written = context.sandbox.prepare_write(&path)?.carry_out(&mut args.content.as_bytes());
            Ok(written.map_or_else(Output::broke_off, |Written { path, created }| {
                let verb = if created { "Created" } else { "Replaced" };
                Output::changed(format!("{verb} {path} ({}).", count(args.content.len(), "byte")), path)
            }))
        })
    }
}
