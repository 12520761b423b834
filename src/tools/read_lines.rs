//! Cuts one page of numbered lines out of a text of any size. As in `grep`, only a line feed ends a line.

use std::io::{self, BufRead, Read};

use super::handler::{Result, ToolCallOutput};
use super::text_file::without_line_ending;
use crate::sandbox::{AgentPath, SandboxError};
use crate::text::pluralize;

/// The lines that a call asks for.
#[derive(Clone, Copy)]
pub(super) struct LineRequest {
    /// The number of lines to skip.
    pub offset: usize,
    pub limit: usize,
    /// The number of bytes to skip in the first line.
    pub column: usize,
}

/// The outcome of reading one page of a file.
pub(super) enum FilePage {
    /// A page that ends with a note on how to continue.
    Partial(String),
    Last(String),
    PastTheEnd {
        lines: usize,
    },
}

impl FilePage {
    pub fn into_output(self, path: &AgentPath) -> Result<ToolCallOutput> {
        match self {
            Self::Partial(text) | Self::Last(text) => Ok(ToolCallOutput::text(text)),
            Self::PastTheEnd { lines: 0 } => Ok(ToolCallOutput::text(format!("{path} is empty."))),
            Self::PastTheEnd { lines } => Err(SandboxError::invalid(format!(
                "{path} has only {}; use a smaller offset",
                pluralize(lines, "line")
            ))),
        }
    }
}

/// Reads numbered lines until the call's limit or `bytes` is reached, and adds a note on how to continue.
pub(super) fn read_page(mut text: impl BufRead, request: LineRequest, bytes: usize) -> io::Result<FilePage> {
    let mut lines_read = 0;
    while lines_read < request.offset && text.skip_until(b'\n')? > 0 {
        lines_read += 1;
    }
    if text.fill_buf()?.is_empty() {
        return Ok(FilePage::PastTheEnd { lines: lines_read });
    }
    let column = skip_within_line(&mut text, request.column)?;
    let end = lines_read.saturating_add(request.limit);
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
            return Ok(FilePage::Partial(page));
        }
        lines_read += 1;
        if text.fill_buf()?.is_empty() {
            page.pop();
            return Ok(FilePage::Last(page));
        }
    }
    Ok(FilePage::Partial(page + &format!("[There is more. Continue with offset={lines_read}.]")))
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
