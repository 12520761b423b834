//! `delete`: removes a file, a link or a folder.

use serde::Deserialize;
use serde_json::{Value, json};

use super::diff;
use super::schema::spec;
use super::tool::{Context, Output, Result, Running, Tool, Touched, blocking, one_line, parse};
use crate::protocol::ToolSpec;
use crate::sandbox::{AgentPath, EntryKind, LastLink, Sandbox};

const MAX_PREVIEW_FILES: usize = 200;

pub(super) struct Delete;

#[derive(Deserialize)]
struct Arguments {
    file_path: String,
}

impl Tool for Delete {
    fn spec(&self) -> ToolSpec {
        let description = "Delete a file, or a folder with everything in it.";
        spec("delete", description, &["file_path"], json!({"file_path": {"type": "string"}}))
    }

    fn reads_only(&self) -> bool {
        false
    }

    fn check(&self, args: &Value, sandbox: &Sandbox) -> Result<()> {
        sandbox.check_delete(&sandbox.parse_path(args["file_path"].as_str().unwrap_or_default())?)
    }

    fn preview(&self, args: Value, sandbox: &Sandbox) -> Result<Option<String>> {
        let args: Arguments = parse(args)?;
        let (path, kind) = sandbox.locate(&sandbox.parse_path(&args.file_path)?, LastLink::Keep)?;
        let preview = kind.map(|kind| match kind {
            EntryKind::File => diff::against_file(sandbox, &path, None),
            EntryKind::Folder => preview_folder(sandbox, &path),
            EntryKind::Link => Ok(diff::note(&path, false, "[A link. What it points to stays.]")),
            EntryKind::Other => Ok(diff::note(&path, false, "[A pipe, socket or device.]")),
        });
        preview.transpose()
    }

    fn run(&self, args: Value, context: Context) -> Running<'_> {
        blocking(args, move |args: Arguments| {
            let path = context.sandbox.parse_path(&args.file_path)?;
            Ok(match context.sandbox.delete(&path) {
                Ok(path) => Output::changed(format!("Deleted {path}."), path),
                Err(error) => match context.sandbox.locate(&path, LastLink::Keep) {
                    // Part of it may be gone.
                    Ok((_, Some(EntryKind::Folder))) => Output { touched: Touched::Anything, ..error.into() },
                    _ => error.into(),
                },
            })
        })
    }
}

fn preview_folder(sandbox: &Sandbox, path: &AgentPath) -> Result<String> {
    let files = sandbox.list_files(path, MAX_PREVIEW_FILES + 1)?;
    let mut text = String::from("[A folder, with everything in it.]");
    for file in files.iter().take(MAX_PREVIEW_FILES) {
        text.extend(["\n-", &one_line(&file.path)]);
    }
    if files.len() > MAX_PREVIEW_FILES {
        text += &format!("\n[The list is cut after {MAX_PREVIEW_FILES} files; there are more.]");
    }
    Ok(diff::note(path, false, &text))
}
