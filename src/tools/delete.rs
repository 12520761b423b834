//! `delete`: removes a file, a link or a folder.

use serde::Deserialize;
use serde_json::{Value, json};

use super::diff;
use super::rehearsal::Rehearsal;
use super::schema::spec;
use super::tool::{Context, Output, Reach, Result, Running, Tool, blocking, file_path, one_line};
use crate::core::protocol::ToolSpec;
use crate::sandbox::{AgentPath, EntryKind, LastLink, Operation, Sandbox};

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

    fn reach(&self) -> Reach {
        Reach::Files
    }

    fn check(&self, args: &Value, sandbox: &Sandbox) -> Result<()> {
        sandbox.check_delete(&file_path(args, sandbox)?)
    }

    fn meets_guard(&self, args: Value, sandbox: &Sandbox) -> Result<bool> {
        let path = file_path(&args, sandbox)?;
        let guarded = sandbox.leads_to_guarded(&path, Operation::Write, LastLink::Keep);
        Ok(guarded || sandbox.prepare_delete(&path)?.holds_guarded)
    }

    fn rehearse(&self, args: Value, sandbox: &Sandbox, rehearsal: &mut Rehearsal) -> Result<()> {
        let asked = file_path(&args, sandbox)?;
        let (path, kind) = sandbox.locate(&asked, LastLink::Keep).unwrap_or((asked.clone(), None));
        if !rehearsal.is_unknown(&path) && !rehearsal.writes_within(&path) {
            sandbox.prepare_delete(&asked).map_err(|error| sandbox.offer_look_alike(&asked, error))?;
        }
        // Without a link, which a folder may hold too, later paths can lead somewhere else.
        if matches!(kind, Some(EntryKind::Link | EntryKind::Folder)) {
            rehearsal.lose_track();
        }
        rehearsal.mark_unknown(path);
        Ok(())
    }

    fn preview(&self, args: Value, sandbox: &Sandbox) -> Result<Option<String>> {
        let asked = file_path(&args, sandbox)?;
        let deleting = sandbox.prepare_delete(&asked)?;
        let path = &deleting.path;
        Ok(Some(match deleting.kind {
            EntryKind::File => diff::against_file(sandbox, &asked, path, None),
            EntryKind::Folder => preview_folder(sandbox, path)?,
            EntryKind::Link => diff::note(path, false, "[A link. What it points to stays.]"),
            EntryKind::Other => diff::note(path, false, "[A pipe, socket or device.]"),
        }))
    }

    fn run(&self, args: Value, context: Context) -> Running<'_> {
        blocking(args, move |args: Arguments| {
            let sandbox = &context.sandbox;
            let asked = sandbox.parse_path(&args.file_path)?;
            let deleted =
                sandbox.prepare_delete(&asked).map_err(|error| sandbox.offer_look_alike(&asked, error))?.carry_out();
            Ok(deleted.map_or_else(Output::broke_off, |path| Output::changed(format!("Deleted {path}."), path)))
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
