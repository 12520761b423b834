//! `write_file`: creates or replaces a file.
//!
//! `read_file` shows no carriage returns, byte-order mark or encoding, so a file that is replaced keeps its own.

use std::collections::{HashMap, VecDeque};

use serde::Deserialize;
use serde_json::{Value, json};

use super::diff;
use super::document::{Document, Encoding};
use super::rehearsal::Rehearsal;
use super::schema::spec;
use super::tool::{Context, Output, Reach, Result, Running, Tool, blocking, file_path, parse};
use crate::core::protocol::ToolSpec;
use crate::sandbox::{AgentPath, LastLink, Operation, Sandbox, SandboxError, Written, did_you_mean};
use crate::text::count;
use crate::text::look_alike::fold;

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

    fn rehearse(&self, args: Value, sandbox: &Sandbox, rehearsal: &mut Rehearsal) -> Result<()> {
        let args: Arguments = parse(args)?;
        let asked = sandbox.parse_path(&args.file_path)?;
        match Write::plan(&asked, args.content, sandbox) {
            Ok(write) => rehearsal.record(write.outcome.path, write.document),
            // An earlier call may delete what is in the way.
            Err(_) if rehearsal.has_unknown_paths() => rehearsal.lose_track(),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn preview(&self, args: Value, sandbox: &Sandbox) -> Result<Option<String>> {
        let args: Arguments = parse(args)?;
        let asked = sandbox.parse_path(&args.file_path)?;
        let Write { outcome, document, .. } = Write::plan(&asked, args.content, sandbox)?;
        Ok(Some(match outcome {
            Written { path, created: true } => diff::unified(&path, None, Some(&document.text)),
            Written { path, .. } => diff::against_file(sandbox, &asked, &path, Some(&document.text)),
        }))
    }

    fn run(&self, args: Value, context: Context) -> Running<'_> {
        blocking(args, move |args: Arguments| {
            let asked = context.sandbox.parse_path(&args.file_path)?;
            let writing = context.sandbox.prepare_write(&asked)?;
            // The model is shown none of the old text, so learning how it is saved needs no approval.
            let Write { document, note, .. } = Write::plan(&asked, args.content, &context.sandbox.approved())?;
            let bytes = document.encode();
            Ok(writing.carry_out(&mut bytes.as_slice()).map_or_else(Output::broke_off, |Written { path, created }| {
                let verb = if created { "Created" } else { "Replaced" };
                Output::changed(format!("{verb} {path} ({}).{note}", count(bytes.len(), "byte")), path)
            }))
        })
    }
}

struct Write {
    outcome: Written,
    document: Document,
    /// Sentences for the model, each after a space.
    note: String,
}

impl Write {
    fn plan(asked: &AgentPath, content: String, sandbox: &Sandbox) -> Result<Self> {
        let outcome = sandbox.prepare_write(asked)?.outcome();
        if outcome.created {
            return Ok(Self { outcome, note: check_new_name(asked, sandbox)?, document: Document::plain(content) });
        }
        let (document, note) = match sandbox.open_file(asked).ok().and_then(|(file, _)| Document::read_start(file)) {
            Some(old) => save_like(&old, content, asked)?,
            None => (Document::plain(content), String::new()),
        };
        Ok(Self { outcome, document, note })
    }
}

/// Refuses to make a file or folder whose name nobody could tell from that of its neighbour. A name that differs in
/// letter case may be meant, so it gets only a note.
fn check_new_name(asked: &AgentPath, sandbox: &Sandbox) -> Result<String> {
    match sandbox.look_alike(asked) {
        Some(real) if fold(real.as_str()) == fold(asked.as_str()) => Err(SandboxError::invalid(format!(
            "Nothing was written, because a name in {asked} only looks like one that exists. {}",
            did_you_mean(&real)
        ))),
        Some(real) => Ok(format!(" A name in that path is very like one that was there. {}", did_you_mean(&real))),
        None => Ok(String::new()),
    }
}

/// `content` with the line endings, the BOM and the encoding of `old`, and a note of what that changed.
fn save_like(old: &Document, mut content: String, path: &AgentPath) -> Result<(Document, String)> {
    let mut note = String::new();
    if old.has_bom() && content.starts_with('\u{feff}') {
        content.remove(0);
    }
    // Content that spells out CRLF is taken at its word.
    if old.text.contains("\r\n") && !content.contains("\r\n") {
        content = with_line_endings_of(&old.text, &content);
        if content.contains("\r\n") {
            note += r" It keeps its CRLF line endings; edit_file can replace \r\n to change them.";
        }
    }
    match old.encoding {
        Encoding::Unknown if content.contains(char::REPLACEMENT_CHARACTER) => {
            return Err(SandboxError::invalid(format!(
                "{path} is not UTF-8, and content has \u{fffd} in place of its other characters, which would be lost. \
                 Use edit_file, or convert the file first."
            )));
        }
        Encoding::Unknown if !content.is_ascii() => {
            note += " It was in an unknown encoding, and is now UTF-8.";
            return Ok((Document::plain(content), note));
        }
        Encoding::Utf16Le | Encoding::Utf16Be => note += " It stays UTF-16.",
        _ if old.has_bom() => note += " It keeps its byte-order mark.",
        _ => {}
    }
    Ok((old.with_text(content), note))
}

/// A line that `old` has too ends as it does there. Any other ends as most lines of `old` do.
fn with_line_endings_of(old: &str, new: &str) -> String {
    let crlf_lines = old.matches("\r\n").count();
    let all_lines = old.matches('\n').count();
    if crlf_lines == all_lines {
        return new.replace('\n', "\r\n");
    }
    let usual = if 2 * crlf_lines >= all_lines { "\r\n" } else { "\n" };
    let mut endings: HashMap<&str, VecDeque<&str>> = HashMap::new();
    for line in old.split_inclusive('\n') {
        if let Some(text) = line.strip_suffix("\r\n").or_else(|| line.strip_suffix('\n')) {
            endings.entry(text).or_default().push_back(&line[text.len()..]);
        }
    }
    let mut result = String::new();
    for line in new.split_inclusive('\n') {
        match line.strip_suffix('\n') {
            Some(text) => result.extend([text, endings.get_mut(text).and_then(VecDeque::pop_front).unwrap_or(usual)]),
            None => result.push_str(line),
        }
    }
    result
}
