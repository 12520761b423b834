//! `read_file`: one page of a file of any size.
//!
//! A page always fits in a result, so it is never saved as oversized. Only a line feed ends a line, as in `grep`.

use std::io::{self, BufRead, Read};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::image;
use super::scan::{SAMPLE_BYTES, Watch, read_error, sample, text_stream};
use super::schema::{Whole, spec};
use super::tool::{Context, Output, Reach, Result, Running, Tool, blocking, file_path};
use crate::core::protocol::{ToolErrorCode, ToolSpec};
use crate::sandbox::{AgentPath, LastLink, Operation, Sandbox, SandboxError};
use crate::skills::{self, Placeholders, Resolved};
use crate::text::count;

const DEFAULT_LINES: usize = 2_000;
/// Kept free for the note that ends a page.
const NOTE_BYTES: usize = 200;

#[derive(Clone)]
pub(super) struct ReadFile {
    pub result_bytes: usize,
    pub sees_images: bool,
    pub placeholders: Arc<Placeholders>,
}

#[derive(Deserialize)]
struct Arguments {
    file_path: String,
    #[serde(default)]
    offset: Whole,
    limit: Option<Whole>,
    #[serde(default)]
    column: Whole,
}

impl Tool for ReadFile {
    fn spec(&self) -> ToolSpec {
        let limit = format!("Lines to read. Default: {DEFAULT_LINES}");
        let images = if self.sees_images { " Also shows PNG, JPEG, GIF and WebP images." } else { "" };
        spec(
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

    fn reach(&self) -> Reach {
        Reach::Reads
    }

    fn meets_guard(&self, args: Value, sandbox: &Sandbox) -> Result<bool> {
        Ok(sandbox.leads_to_guarded(&file_path(&args, sandbox)?, Operation::Read, LastLink::Follow))
    }

    fn run(&self, args: Value, context: Context) -> Running<'_> {
        let tool = self.clone();
        blocking(args, move |args| tool.read(&args, &context))
    }
}

impl ReadFile {
    fn read(&self, args: &Arguments, context: &Context) -> Result<Output> {
        let path = context.sandbox.parse_path(&args.file_path)?;
        check_readable(&path, context)?;
        let failed = |error| read_error(&path, error);
        let (file, size) = context.sandbox.open_named_file(&path)?;
        let watch = Watch::start(&context.cancel);
        let mut file = watch.over(file);
        let start = sample(&mut file).map_err(failed)?;
        // A short sample was the whole file, which spares the reads that would only find its end again.
        let rest = if start.len() < SAMPLE_BYTES { 0 } else { u64::MAX };
        let whole = start.chain(file.take(rest));
        if let Some(format) = image::format_of(&start) {
            return if self.sees_images {
                image::show(&path, whole, size, format)
            } else {
                Ok(Output::text(format!("{path} is an image of {}, which this model cannot see.", count(size, "byte"))))
            };
        }
        let Some(mut text) = text_stream(whole).map_err(failed)? else {
            return Ok(Output::text(format!("{path} is a binary file of {}, and is not shown.", count(size, "byte"))));
        };
        let room = self.result_bytes - NOTE_BYTES;
        let page = if self.placeholders.applies_to(&path) && size <= skills::MAX_FILE_BYTES {
            let mut bytes = Vec::new();
            text.read_to_end(&mut bytes).map_err(failed)?;
            let text = String::from_utf8_lossy(&bytes);
            skill_page(&self.placeholders.resolve(&path, &text, &context.sandbox, &context.scope.thread_id), args, room)
        } else {
            page(text, args, room)
        };
        match page.map_err(failed)? {
            Page::Text(text) => Ok(Output::text(text)),
            Page::PastTheEnd { lines: 0 } => Ok(Output::text(format!("{path} is empty."))),
            Page::PastTheEnd { lines } => {
                Err(SandboxError::invalid(format!("{path} has only {}; use a smaller offset", count(lines, "line"))))
            }
        }
    }
}

fn check_readable(path: &AgentPath, context: &Context) -> Result<()> {
    let Some(readable) = &context.readable else { return Ok(()) };
    let is_ours = |path: &AgentPath| path.as_str().starts_with("/holdfast/");
    if readable.contains(path.as_str()) || is_ours(path) && is_ours(&context.sandbox.locate(path, LastLink::Follow)?.0)
    {
        return Ok(());
    }
    let message = format!("{path} has not been handed back to you. Have a subagent pass it to download_files.");
    Err(SandboxError::new(ToolErrorCode::PolicyDenied, message))
}

enum Page {
    Text(String),
    PastTheEnd { lines: usize },
}

/// A page of a skill's file, followed by as many of its notes as fit in half of the room.
fn skill_page(file: &Resolved, args: &Arguments, bytes: usize) -> io::Result<Page> {
    let mut notes = String::new();
    for note in file.notes.iter().map(|note| format!("\n[{note}]")) {
        if notes.len() + note.len() <= bytes / 2 {
            notes += &note;
        }
    }
    Ok(match page(file.text.as_bytes(), args, bytes - notes.len())? {
        Page::Text(text) => Page::Text(text + &notes),
        past_the_end => past_the_end,
    })
}

fn page(mut text: impl BufRead, args: &Arguments, bytes: usize) -> io::Result<Page> {
    let mut passed = 0;
    while passed < args.offset.0 && text.skip_until(b'\n')? > 0 {
        passed += 1;
    }
    if text.fill_buf()?.is_empty() {
        return Ok(Page::PastTheEnd { lines: passed });
    }
    let column = skip_within_line(&mut text, args.column.0)?;
    let end = passed.saturating_add(args.limit.map_or(DEFAULT_LINES, |limit| limit.0));
    let mut page = String::new();
    let mut raw = Vec::new();
    while passed < end {
        let label = format!("{}\t", passed + 1);
        let room = bytes.saturating_sub(page.len() + label.len());
        raw.clear();
        // Four bytes more hold the line's end, or the rest of a character that straddles the limit.
        text.by_ref().take(room as u64 + 4).read_until(b'\n', &mut raw)?;
        let line = raw.strip_suffix(b"\r\n").or_else(|| raw.strip_suffix(b"\n")).unwrap_or(&raw);
        let (shown, used) = fit(line, room);
        if !page.is_empty() && (used < line.len() || room == 0) {
            break;
        }
        page.extend([&label, &shown, "\n"]);
        if used < line.len() {
            let number = passed + 1;
            let column = column + used;
            page += &format!(
                "[Line {number} is cut. Continue it with offset={passed}, column={column}, \
                 or skip it with offset={number}.]"
            );
            return Ok(Page::Text(page));
        }
        passed += 1;
        if text.fill_buf()?.is_empty() {
            page.pop();
            return Ok(Page::Text(page));
        }
    }
    Ok(Page::Text(page + &format!("[There is more. Continue with offset={passed}.]")))
}

/// Skips `bytes`, but not past the end of the line. Returns how many that was.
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

/// As much of `line` as makes `room` bytes of text, and how many of its own bytes that took.
fn fit(line: &[u8], room: usize) -> (String, usize) {
    let mut text = String::new();
    let mut used = 0;
    for chunk in line.utf8_chunks() {
        let valid = chunk.valid();
        let invalid = chunk.invalid();
        let taken = valid.floor_char_boundary(room - text.len());
        text.push_str(&valid[..taken]);
        used += taken;
        if taken < valid.len() || invalid.is_empty() || room - text.len() < char::REPLACEMENT_CHARACTER.len_utf8() {
            break;
        }
        text.push(char::REPLACEMENT_CHARACTER);
        used += invalid.len();
    }
    (text, used)
}
