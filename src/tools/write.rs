//! `write_file`: creates or replaces a file.
//!
//! `read_file` does not show carriage returns, a byte-order mark or the encoding, so the model cannot reproduce them. A
//! replaced file therefore keeps all three.

use std::collections::{HashMap, VecDeque};

use serde::Deserialize;
use serde_json::{Value, json};

use super::diff;
use super::dry_run::DryRun;
use super::file_access::DeclaredFileAccess;
use super::handler::{
    Result, ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, file_path_argument,
    parse_arguments, run_blocking,
};
use super::schema::built_in_spec;
use super::text_file::{FileEncoding, TextFile};
use crate::core::protocol::{ToolArgs, ToolSpec};
use crate::sandbox::{AgentPath, FileOperation, FinalSymlinkPolicy, Sandbox, SandboxError, WrittenFile, did_you_mean};
use crate::text::look_alike::fold;
use crate::text::pluralize;

pub(super) struct WriteFileTool;

#[derive(Deserialize)]
struct WriteFileArguments {
    file_path: String,
    content: String,
}

impl ToolHandler for WriteFileTool {
    fn spec(&self) -> ToolSpec {
        built_in_spec(
            "write_file",
            "Create a file, with its parent folders, or replace one. To change part of a file, use edit_file.",
            &["file_path", "content"],
            json!({"file_path": {"type": "string"}, "content": {"type": "string"}}),
        )
    }

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::SandboxFiles
    }

    fn check(&self, args: &Value, sandbox: &Sandbox) -> Result<()> {
        sandbox.check_write(&file_path_argument(args, sandbox)?)
    }

    fn file_access(&self, args: &ToolArgs, sandbox: &Sandbox) -> DeclaredFileAccess {
        DeclaredFileAccess::of_file_path(DeclaredFileAccess::Replaces, args, sandbox)
    }

    fn hits_interrupt_rule(&self, args: Value, sandbox: &Sandbox) -> Result<bool> {
        Ok(sandbox.leads_to_guarded(
            &file_path_argument(&args, sandbox)?,
            FileOperation::Write,
            FinalSymlinkPolicy::Follow,
        ))
    }

    fn dry_run(&self, args: Value, sandbox: &Sandbox, dry_run: &mut DryRun) -> Result<()> {
        let args: WriteFileArguments = parse_arguments(args)?;
        let requested = sandbox.parse_path(&args.file_path)?;
        match WritePlan::without_writing(&requested, args.content, sandbox) {
            Ok(plan) => dry_run.record_write(plan.outcome.path, plan.file),
            // An earlier call may delete what is in the way.
            Err(_) if dry_run.has_unknown_paths() => dry_run.abandon(),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn preview(&self, args: Value, sandbox: &Sandbox) -> Result<Option<String>> {
        let args: WriteFileArguments = parse_arguments(args)?;
        let requested = sandbox.parse_path(&args.file_path)?;
        let WritePlan { outcome, file, .. } = WritePlan::without_writing(&requested, args.content, sandbox)?;
        Ok(Some(match outcome {
            WrittenFile { path, created: true } => diff::unified_diff(&path, None, Some(&file.text)),
            WrittenFile { path, .. } => diff::against_file(sandbox, &requested, &path, Some(&file.text)),
        }))
    }

    fn run(&self, args: Value, context: ToolCallContext) -> ToolFuture<'_> {
        run_blocking(args, move |args: WriteFileArguments| {
            let requested = context.sandbox.parse_path(&args.file_path)?;
            let writing = context.sandbox.prepare_write(&requested)?;
            // The model is shown none of the old text, so finding out how the file is saved needs no approval.
            let plan = WritePlan::new(&requested, writing.outcome(), args.content, &context.sandbox.approved())?;
            let bytes = plan.file.encode();
            match writing.apply(&mut bytes.as_slice()) {
                Ok(WrittenFile { path, created }) => {
                    let verb = if created { "Created" } else { "Replaced" };
                    Ok(ToolCallOutput::changed(
                        format!("{verb} {path} ({}).{}", pluralize(bytes.len(), "byte"), plan.note),
                        path,
                    ))
                }
                Err(error) => Ok(ToolCallOutput::partly_failed(error)),
            }
        })
    }
}

/// What a `write_file` call will save.
struct WritePlan {
    outcome: WrittenFile,
    file: TextFile,
    /// Sentences for the model. Each sentence starts with a space.
    note: String,
}

impl WritePlan {
    /// Checks that the write is allowed and plans it, for a preview or a dry run.
    fn without_writing(requested: &AgentPath, content: String, sandbox: &Sandbox) -> Result<Self> {
        Self::new(requested, sandbox.prepare_write(requested)?.outcome(), content, sandbox)
    }

    fn new(requested: &AgentPath, outcome: WrittenFile, content: String, sandbox: &Sandbox) -> Result<Self> {
        if outcome.created {
            return Ok(Self { outcome, note: check_new_name(requested, sandbox)?, file: TextFile::utf8(content) });
        }
        let (file, note) =
            match sandbox.open_file(requested).ok().and_then(|(old_file, _)| TextFile::read_start(old_file)) {
                Some(old) => match_file_format(&old, content, requested)?,
                None => (TextFile::utf8(content), String::new()),
            };
        Ok(Self { outcome, file, note })
    }
}

/// Refuses to create a file or folder whose name looks exactly like the name of a neighbour. A name that differs in
/// letter case may be intended, so this only returns a note about it.
fn check_new_name(requested: &AgentPath, sandbox: &Sandbox) -> Result<String> {
    match sandbox.look_alike(requested) {
        Some(existing) if fold(existing.as_str()) == fold(requested.as_str()) => Err(SandboxError::invalid(format!(
            "Nothing was written, because a name in {requested} only looks like one that exists. {}",
            did_you_mean(&existing)
        ))),
        Some(existing) => {
            Ok(format!(" A name in that path is very like one that was there. {}", did_you_mean(&existing)))
        }
        None => Ok(String::new()),
    }
}

/// Returns `content` with the line endings, the BOM and the encoding of `old`, and a note that tells the model so.
fn match_file_format(old: &TextFile, mut content: String, path: &AgentPath) -> Result<(TextFile, String)> {
    let mut note = String::new();
    if old.has_bom() && content.starts_with('\u{feff}') {
        content.remove(0);
    }
    // Content that has its own CRLF line endings is written as it is.
    if old.text.contains("\r\n") && !content.contains("\r\n") {
        content = with_line_endings_of(&old.text, &content);
        if content.contains("\r\n") {
            note += r" It keeps its CRLF line endings; edit_file can replace \r\n to change them.";
        }
    }
    match old.encoding {
        FileEncoding::Unknown if content.contains(char::REPLACEMENT_CHARACTER) => {
            return Err(SandboxError::invalid(format!(
                "{path} is not UTF-8, and content has \u{fffd} in place of its other characters, which would be lost. \
                 Use edit_file, or convert the file first."
            )));
        }
        FileEncoding::Unknown if !content.is_ascii() => {
            note += " It was in an unknown encoding, and is now UTF-8.";
            return Ok((TextFile::utf8(content), note));
        }
        FileEncoding::Utf16Le | FileEncoding::Utf16Be => note += " It stays UTF-16.",
        _ if old.has_bom() => note += " It keeps its byte-order mark.",
        _ => {}
    }
    Ok((old.with_text(content), note))
}

/// Converts the line endings of `new`. A line that is also in `old` gets the ending that it has there. Any other line
/// gets the ending that most lines of `old` have.
fn with_line_endings_of(old: &str, new: &str) -> String {
    let crlf_lines = old.matches("\r\n").count();
    let all_lines = old.matches('\n').count();
    if crlf_lines == all_lines {
        return new.replace('\n', "\r\n");
    }
    let usual_ending = if 2 * crlf_lines >= all_lines { "\r\n" } else { "\n" };
    let mut endings: HashMap<&str, VecDeque<&str>> = HashMap::new();
    for line in old.split_inclusive('\n') {
        if let Some(text) = line.strip_suffix("\r\n").or_else(|| line.strip_suffix('\n')) {
            endings.entry(text).or_default().push_back(&line[text.len()..]);
        }
    }
    let mut result = String::new();
    for line in new.split_inclusive('\n') {
        match line.strip_suffix('\n') {
            Some(text) => {
                let ending = endings.get_mut(text).and_then(VecDeque::pop_front).unwrap_or(usual_ending);
                result.extend([text, ending]);
            }
            None => result.push_str(line),
        }
    }
    result
}
