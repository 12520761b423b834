//! `read_file`: returns one page of a file of any size.
//!
//! A page always fits in a result, so it is never saved to a file as an oversized result. As in `grep`, only a line
//! feed ends a line.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::deadline::{ReadDeadline, read_error};
use super::file_access::DeclaredFileAccess;
use super::handler::{
    Result, ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, file_path_argument, run_blocking,
};
use super::image;
use super::schema::{SaturatingInteger, built_in_spec};
use super::text_file::{SAMPLE_BYTES, read_sample, text_stream, without_line_ending};
use crate::core::protocol::{ToolArgs, ToolErrorCode, ToolSpec};
use crate::sandbox::{AgentPath, FileOperation, FinalSymlinkPolicy, Sandbox, SandboxError};
use crate::skills::{self, PlaceholderResolver, ResolvedSkillText};
use crate::text::pluralize;

const DEFAULT_LINES: usize = 2_000;
/// The room that is kept free for the note at the end of a page.
const NOTE_BYTES: usize = 200;

#[derive(Clone)]
pub(super) struct ReadFileTool {
    pub max_result_bytes: usize,
    pub sees_images: bool,
    pub placeholders: Arc<PlaceholderResolver>,
}

#[derive(Deserialize)]
struct ReadFileArguments {
    file_path: String,
    #[serde(default)]
    offset: SaturatingInteger,
    limit: Option<SaturatingInteger>,
    #[serde(default)]
    column: SaturatingInteger,
}

impl ToolHandler for ReadFileTool {
    fn spec(&self) -> ToolSpec {
        let limit = format!("Lines to read. Default: {DEFAULT_LINES}");
        let images = if self.sees_images { " Also shows PNG, JPEG, GIF and WebP images." } else { "" };
        built_in_spec(
            "read_file",
            format!("Read a text file. Each line follows its number and a tab, which are not in the file.{images}"),
            &["file_path"],
            json!({
                "file_path": {"type": "string"},
                "offset": {"type": "integer", "minimum": 0, "description": "Lines to skip"},
                "limit": {"type": "integer", "minimum": 1, "description": limit},
                "column": {"type": "integer", "minimum": 0, "description": "Only to continue a line that was cut"},
            }),
        )
    }

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::ReadOnly
    }

    fn file_access(&self, args: &ToolArgs, sandbox: &Sandbox) -> DeclaredFileAccess {
        DeclaredFileAccess::of_file_path(DeclaredFileAccess::Shows, args, sandbox)
    }

    fn hits_interrupt_rule(&self, args: Value, sandbox: &Sandbox) -> Result<bool> {
        Ok(sandbox.leads_to_guarded(
            &file_path_argument(&args, sandbox)?,
            FileOperation::Read,
            FinalSymlinkPolicy::Follow,
        ))
    }

    fn run(&self, args: Value, context: ToolCallContext) -> ToolFuture<'_> {
        let tool = self.clone();
        run_blocking(args, move |args| tool.read(&args, &context))
    }
}

impl ReadFileTool {
    fn read(&self, args: &ReadFileArguments, context: &ToolCallContext) -> Result<ToolCallOutput> {
        let path = context.sandbox.parse_path(&args.file_path)?;
        check_readable(&path, context)?;
        let to_error = |error| read_error(&path, error);
        let (file, size) = context.sandbox.open_named_file(&path)?;
        let deadline = ReadDeadline::start(&context.cancel);
        let mut file = deadline.wrap_reader(file);
        let start = read_sample(&mut file).map_err(to_error)?;
        // A short sample is the whole file. Reading no further saves the reads that would only find its end again.
        let remaining_limit = if start.len() < SAMPLE_BYTES { 0 } else { u64::MAX };
        let content = start.chain(file.take(remaining_limit));
        if let Some(format) = image::detect_format(&start) {
            return if self.sees_images {
                image::read_image(&path, content, size, format)
            } else {
                Ok(ToolCallOutput::text(format!(
                    "{path} is an image of {}, which this model cannot see.",
                    pluralize(size, "byte")
                )))
            };
        }
        let Some(mut text) = text_stream(content).map_err(to_error)? else {
            return Ok(ToolCallOutput::text(format!(
                "{path} is a binary file of {}, and is not shown.",
                pluralize(size, "byte")
            )));
        };
        let room = self.max_result_bytes - NOTE_BYTES;
        let page = if self.placeholders.applies_to(&path) && size <= skills::MAX_SKILL_FILE_BYTES {
            let mut bytes = Vec::new();
            text.read_to_end(&mut bytes).map_err(to_error)?;
            let text = String::from_utf8_lossy(&bytes);
            let resolved = self.placeholders.resolve(&path, &text, &context.sandbox, &context.scope.thread_id);
            read_skill_page(&resolved, args, room)
        } else {
            read_page(text, args, room)
        };
        match page.map_err(to_error)? {
            FilePage::Text(text) => Ok(ToolCallOutput::text(text)),
            FilePage::PastTheEnd { lines: 0 } => Ok(ToolCallOutput::text(format!("{path} is empty."))),
            FilePage::PastTheEnd { lines } => Err(SandboxError::invalid(format!(
                "{path} has only {}; use a smaller offset",
                pluralize(lines, "line")
            ))),
        }
    }
}

/// Refuses a supervisor's read of a file that no subagent has handed back.
fn check_readable(path: &AgentPath, context: &ToolCallContext) -> Result<()> {
    let Some(readable) = &context.readable_paths else { return Ok(()) };
    let is_internal = |path: &AgentPath| path.as_str().starts_with("/holdfast/");
    if readable.contains(path.as_str())
        || is_internal(path) && is_internal(&context.sandbox.locate(path, FinalSymlinkPolicy::Follow)?.0)
    {
        return Ok(());
    }
    let message = format!("{path} has not been handed back to you. Have a subagent pass it to download_files.");
    Err(SandboxError::new(ToolErrorCode::PolicyDenied, message))
}

/// The outcome of reading one page of a file.
enum FilePage {
    Text(String),
    PastTheEnd { lines: usize },
}

/// Reads a page of a skill's file, followed by as many of the file's notes as fit in half of `bytes`.
fn read_skill_page(file: &ResolvedSkillText, args: &ReadFileArguments, bytes: usize) -> io::Result<FilePage> {
    let mut notes = String::new();
    for note in file.notes.iter().map(|note| format!("\n[{note}]")) {
        if notes.len() + note.len() <= bytes / 2 {
            notes += &note;
        }
    }
    Ok(match read_page(file.text.as_bytes(), args, bytes - notes.len())? {
        FilePage::Text(text) => FilePage::Text(text + &notes),
        past_the_end => past_the_end,
    })
}

/// Reads numbered lines until the call's limit or `bytes` is reached, and adds a note on how to continue.
fn read_page(mut text: impl BufRead, args: &ReadFileArguments, bytes: usize) -> io::Result<FilePage> {
    let mut lines_read = 0;
    while lines_read < args.offset.0 && text.skip_until(b'\n')? > 0 {
        lines_read += 1;
    }
    if text.fill_buf()?.is_empty() {
        return Ok(FilePage::PastTheEnd { lines: lines_read });
    }
    let column = skip_within_line(&mut text, args.column.0)?;
    let end = lines_read.saturating_add(args.limit.map_or(DEFAULT_LINES, |limit| limit.0));
    let mut page = String::new();
    let mut raw_line = Vec::new();
    while lines_read < end {
        let label = format!("{}\t", lines_read + 1);
        let room = bytes.saturating_sub(page.len() + label.len());
        raw_line.clear();
        // The four extra bytes hold the line ending, or the rest of a character that straddles the limit.
        text.by_ref().take(room as u64 + 4).read_until(b'\n', &mut raw_line)?;
        let line = without_line_ending(&raw_line);
        let (shown, used_bytes) = decode_prefix(line, room);
        if !page.is_empty() && (used_bytes < line.len() || room == 0) {
            break;
        }
        page.extend([&label, &shown, "\n"]);
        if used_bytes < line.len() {
            let number = lines_read + 1;
            let column = column + used_bytes;
            page += &format!(
                "[Line {number} is cut. Continue it with offset={lines_read}, column={column}, \
                 or skip it with offset={number}.]"
            );
            return Ok(FilePage::Text(page));
        }
        lines_read += 1;
        if text.fill_buf()?.is_empty() {
            page.pop();
            return Ok(FilePage::Text(page));
        }
    }
    Ok(FilePage::Text(page + &format!("[There is more. Continue with offset={lines_read}.]")))
}

/// Skips up to `bytes` bytes, but not past the end of the line. Returns the number of bytes skipped.
fn skip_within_line(text: &mut impl BufRead, bytes: usize) -> io::Result<usize> {
    let mut skipped = 0;
    while skipped < bytes {
        let step = text.fill_buf()?.iter().take(bytes - skipped).take_while(|byte| **byte != b'\n').count();
        if step == 0 {
            break;
        }
        text.consume(step);
        skipped += step;
    }
    Ok(skipped)
}

/// Decodes as much of `line` as fits in `room` bytes of text. Returns the text, and the number of bytes of `line` that
/// it covers.
fn decode_prefix(line: &[u8], room: usize) -> (String, usize) {
    let mut text = String::new();
    let mut used_bytes = 0;
    for chunk in line.utf8_chunks() {
        let valid = chunk.valid();
        let invalid = chunk.invalid();
        let taken = valid.floor_char_boundary(room - text.len());
        text.push_str(&valid[..taken]);
        used_bytes += taken;
        if taken < valid.len() || invalid.is_empty() || room - text.len() < char::REPLACEMENT_CHARACTER.len_utf8() {
            break;
        }
        text.push(char::REPLACEMENT_CHARACTER);
        used_bytes += invalid.len();
    }
    (text, used_bytes)
}
