//! `delete`: removes a file, a link or a folder.

use serde::Deserialize;
use serde_json::{Value, json};

use super::diff::{self, FileAfterChange};
use super::dry_run::DryRun;
use super::file_access::DeclaredFileAccess;
use super::handler::{
    Result, ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, file_path_argument,
    listable_path, run_blocking,
};
use super::schema::built_in_spec;
use crate::core::protocol::{ToolArgs, ToolSpec};
use crate::sandbox::{AgentPath, DirEntryKind, FileOperation, FinalSymlinkPolicy, Sandbox};

const MAX_PREVIEW_FILES: usize = 200;

pub(super) struct DeleteTool;

#[derive(Deserialize)]
struct DeleteArguments {
    file_path: String,
}

impl ToolHandler for DeleteTool {
    fn spec(&self) -> ToolSpec {
        let description = "Delete a file, or a folder with everything in it.";
        built_in_spec("delete", description, &["file_path"], json!({"file_path": {"type": "string"}}))
    }

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::SandboxFiles
    }

    fn check(&self, args: &Value, sandbox: &Sandbox) -> Result<()> {
        sandbox.check_delete(&file_path_argument(args, sandbox)?)
    }

    fn file_access(&self, args: &ToolArgs, sandbox: &Sandbox) -> DeclaredFileAccess {
        DeclaredFileAccess::of_file_path(DeclaredFileAccess::Deletes, args, sandbox)
    }

    fn hits_interrupt_rule(&self, args: Value, sandbox: &Sandbox) -> Result<bool> {
        let path = file_path_argument(&args, sandbox)?;
        let guarded = sandbox.leads_to_guarded(&path, FileOperation::Write, FinalSymlinkPolicy::Keep);
        Ok(guarded || sandbox.prepare_delete(&path)?.contains_guarded)
    }

    fn dry_run(&self, args: Value, sandbox: &Sandbox, dry_run: &mut DryRun) -> Result<()> {
        let requested = file_path_argument(&args, sandbox)?;
        let (path, kind) = sandbox.locate(&requested, FinalSymlinkPolicy::Keep).unwrap_or((requested.clone(), None));
        if !dry_run.is_unknown(&path) && !dry_run.writes_within(&path) {
            sandbox.prepare_delete(&requested).map_err(|error| sandbox.offer_look_alike(&requested, error))?;
        }
        // Once a link is deleted, later paths can resolve differently. A folder may contain links.
        if matches!(kind, Some(DirEntryKind::Link | DirEntryKind::Folder)) {
            dry_run.abandon();
        }
        dry_run.mark_unknown(path);
        Ok(())
    }

    fn preview(&self, args: Value, sandbox: &Sandbox) -> Result<Option<String>> {
        let requested = file_path_argument(&args, sandbox)?;
        let deleting = sandbox.prepare_delete(&requested)?;
        let path = &deleting.path;
        Ok(Some(match deleting.kind {
            DirEntryKind::File => diff::against_file(sandbox, &requested, path, None),
            DirEntryKind::Folder => preview_folder(sandbox, path)?,
            DirEntryKind::Link => diff::note(path, FileAfterChange::Deleted, "[A link. What it points to stays.]"),
            DirEntryKind::Other => diff::note(path, FileAfterChange::Deleted, "[A pipe, socket or device.]"),
        }))
    }

    fn run(&self, args: Value, context: ToolCallContext) -> ToolFuture<'_> {
        run_blocking(args, move |args: DeleteArguments| {
            let sandbox = &context.sandbox;
            let requested = sandbox.parse_path(&args.file_path)?;
            let deleting =
                sandbox.prepare_delete(&requested).map_err(|error| sandbox.offer_look_alike(&requested, error))?;
            match deleting.apply() {
                Ok(path) => Ok(ToolCallOutput::changed(format!("Deleted {path}."), path)),
                Err(error) => Ok(ToolCallOutput::partly_failed(error)),
            }
        })
    }
}

fn preview_folder(sandbox: &Sandbox, path: &AgentPath) -> Result<String> {
    let files = sandbox.list_files(path, MAX_PREVIEW_FILES + 1)?;
    let mut text = String::from("[A folder, with everything in it.]");
    for file in files.iter().take(MAX_PREVIEW_FILES) {
        text.extend(["\n-", &listable_path(&file.path)]);
    }
    if files.len() > MAX_PREVIEW_FILES {
        text += &format!("\n[The list is cut after {MAX_PREVIEW_FILES} files; there are more.]");
    }
    Ok(diff::note(path, FileAfterChange::Deleted, &text))
}
