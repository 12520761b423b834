//! `write_file`: creates or replaces a file.

use serde::Deserialize;
use serde_json::{Value, json};

use super::diff;
use super::schema::spec;
use super::tool::{Context, Output, Result, Running, Tool, blocking, check_write, count, parse};
use crate::protocol::ToolSpec;
use crate::sandbox::{LastLink, Sandbox, Written};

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

    fn reads_only(&self) -> bool {
        false
    }

    fn check(&self, args: &Value, sandbox: &Sandbox) -> Result<()> {
        check_write(args, sandbox)
    }

    fn preview(&self, args: Value, sandbox: &Sandbox) -> Result<Option<String>> {
        let args: Arguments = parse(args)?;
        Ok(Some(match sandbox.locate(&sandbox.parse_path(&args.file_path)?, LastLink::Follow)? {
            (path, None) => diff::unified(&path, None, Some(&args.content)),
            (path, Some(_)) => diff::against_file(sandbox, &path, Some(&args.content))?,
        }))
    }

    fn run(&self, args: Value, context: Context) -> Running<'_> {
        blocking(args, move |args: Arguments| {
            let path = context.sandbox.parse_path(&args.file_path)?;
            let Written { path, created } = context.sandbox.write(&path, &mut args.content.as_bytes())?;
            let verb = if created { "Created" } else { "Replaced" };
            Ok(Output::changed(format!("{verb} {path} ({}).", count(args.content.len(), "byte")), path))
        })
    }
}
