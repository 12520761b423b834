//! Searches the text of files for `grep`.
//!
//! Any thread may scan a file, which counts its matching lines. The lines themselves are only gathered in the file's
//! turn, since how many of them fit depends on the files before it.

use std::fs::File;
use std::io::{self, Read};

use grep_matcher::Matcher;
use grep_regex::RegexMatcher;
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkContext, SinkContextKind, SinkMatch};
use serde::Deserialize;

use super::results::SearchResults;
use super::visitor::EntryInspector;
use crate::sandbox::{DirEntryKind, WalkEntry};
use crate::tools::deadline::ReadDeadline;
use crate::tools::handler::listable_path;
use crate::tools::text_file::{is_plain_text, text_stream, without_line_ending};

/// A file up to this size is read whole. A larger file is streamed, in a job of its own.
const MAX_SMALL_FILE_BYTES: u64 = 256 << 10;
/// If its lines are wanted, a larger file is not scanned first, because it would be read twice.
const MAX_TWICE_READ_BYTES: u64 = 8 << 20;
/// A whole line is held in memory. A file that has a longer line is reported as not searched.
const MAX_LINE_BYTES: usize = 32 << 20;
/// The most bytes of a line that are shown.
const EXCERPT_BYTES: usize = 500;
/// Separates lines that are not adjacent in the file.
const GAP_SEPARATOR: &str = "--\n";

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::tools) enum GrepOutputMode {
    FilesWithMatches,
    Content,
    Count,
}

/// What is known about the text of a file.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::tools) enum FileScan {
    /// The number of matching lines. It is exact only for [`GrepOutputMode::Count`].
    Matches(u64),
    Binary,
    Unreadable,
    /// The file must be searched in its turn, because its lines are wanted or because reading it needs an approval.
    Deferred,
}

/// What one `grep` call looks for.
pub(in crate::tools) struct TextSearch<'a> {
    pub matcher: RegexMatcher,
    pub mode: GrepOutputMode,
    /// The number of lines to show before and after each matching line.
    pub context_lines: usize,
    pub deadline: ReadDeadline<'a>,
}

/// What one thread uses to scan one file after another.
pub(in crate::tools) struct FileScanner {
    /// Threads that share a matcher would contend for its cache.
    matcher: RegexMatcher,
    searcher: Searcher,
    buffer: Vec<u8>,
}

impl EntryInspector for TextSearch<'_> {
    type Worker = FileScanner;
    type Finding = FileScan;

    fn new_worker(&self) -> FileScanner {
        let searcher = searcher_builder().line_number(false).build();
        FileScanner { matcher: self.matcher.clone(), searcher, buffer: Vec::new() }
    }

    fn inspect(&self, scanner: &mut FileScanner, entry: &WalkEntry<'_>, alone: bool) -> Option<FileScan> {
        if entry.kind != DirEntryKind::File {
            return Some(FileScan::Matches(0));
        }
        let Some(opened) = entry.open_unless_guarded() else { return Some(FileScan::Deferred) };
        let Ok((file, size)) = opened else { return Some(FileScan::Unreadable) };
        let wants_lines = self.mode == GrepOutputMode::Content;
        if wants_lines && size > MAX_TWICE_READ_BYTES {
            return Some(FileScan::Deferred);
        }
        if size > MAX_SMALL_FILE_BYTES && !alone {
            return None;
        }
        Some(match self.scan(scanner, &file, size) {
            Ok(FileScan::Matches(1..)) if wants_lines => FileScan::Deferred,
            scanned => scanned.unwrap_or(FileScan::Unreadable),
        })
    }
}

impl TextSearch<'_> {
    /// Returns a searcher for [`Self::search_in_turn`].
    pub fn searcher(&self) -> Searcher {
        let context = if self.mode == GrepOutputMode::Content { self.context_lines } else { 0 };
        searcher_builder().before_context(context).after_context(context).build()
    }

    /// Searches a file that was deferred. If its lines are wanted, adds them to `results`.
    pub fn search_in_turn(
        &self,
        searcher: &mut Searcher,
        entry: &WalkEntry<'_>,
        results: &mut SearchResults,
    ) -> FileScan {
        let Ok((file, _)) = entry.open() else { return FileScan::Unreadable };
        let file = self.deadline.wrap_reader(file);
        if self.mode != GrepOutputMode::Content {
            return self.count_in_stream(searcher, &self.matcher, file).unwrap_or(FileScan::Unreadable);
        }
        let has_gap = self.context_lines > 0 && !results.is_empty();
        let pending_prefix = if has_gap { GAP_SEPARATOR.into() } else { String::new() };
        let path = &listable_path(entry.path);
        let mut sink = MatchingLineSink { path, matcher: &self.matcher, results, matches: 0, pending_prefix };
        let searched = text_stream(file).and_then(|text| {
            let Some(text) = text else { return Ok(FileScan::Binary) };
            searcher.search_reader(&self.matcher, text, &mut sink)?;
            Ok(FileScan::Matches(sink.matches))
        });
        searched.unwrap_or(FileScan::Unreadable)
    }

    fn scan(&self, scanner: &mut FileScanner, file: &File, size: u64) -> io::Result<FileScan> {
        let FileScanner { matcher, searcher, buffer } = scanner;
        let mut file = self.deadline.wrap_reader(file);
        if size > MAX_SMALL_FILE_BYTES {
            return self.count_in_stream(searcher, matcher, file);
        }
        // With room for one more byte, a read that returns `size` bytes has also found the end of the file.
        let size = size as usize;
        if buffer.len() <= size {
            buffer.resize(size + 1, 0);
        }
        let length = match file.read(buffer) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => 0,
            read => read?,
        };
        let start = &buffer[..length];
        if length != size || !is_plain_text(start) {
            return self.count_in_stream(searcher, matcher, start.chain(file));
        }
        let mut counter = self.counter();
        searcher.search_slice(&*matcher, start, &mut counter)?;
        Ok(FileScan::Matches(counter.matches))
    }

    fn count_in_stream(
        &self,
        searcher: &mut Searcher,
        matcher: &RegexMatcher,
        file: impl Read,
    ) -> io::Result<FileScan> {
        let Some(text) = text_stream(file)? else { return Ok(FileScan::Binary) };
        let mut counter = self.counter();
        searcher.search_reader(matcher, text, &mut counter)?;
        Ok(FileScan::Matches(counter.matches))
    }

    fn counter(&self) -> MatchCounter {
        MatchCounter { matches: 0, counts_all: self.mode == GrepOutputMode::Count }
    }
}

fn searcher_builder() -> SearcherBuilder {
    let mut builder = SearcherBuilder::new();
    builder.bom_sniffing(false).heap_limit(Some(MAX_LINE_BYTES));
    builder
}

/// Counts the matching lines of one file.
struct MatchCounter {
    matches: u64,
    /// Whether to go on after the first match.
    counts_all: bool,
}

impl Sink for MatchCounter {
    type Error = io::Error;

    fn matched(&mut self, _searcher: &Searcher, _found: &SinkMatch<'_>) -> io::Result<bool> {
        self.matches += 1;
        Ok(self.counts_all)
    }
}

/// Receives the lines that the searcher finds in one file.
struct MatchingLineSink<'a> {
    path: &'a str,
    matcher: &'a RegexMatcher,
    results: &'a mut SearchResults,
    matches: u64,
    /// The separator and context lines that go before the next match. They are held back, because there may be no room
    /// for that match.
    pending_prefix: String,
}

impl MatchingLineSink<'_> {
    fn format_line(&self, number: Option<u64>, separator: char, line: &[u8]) -> String {
        format!("{}{separator}{}{separator}{}", self.path, number.unwrap_or_default(), excerpt(self.matcher, line))
    }
}

impl Sink for MatchingLineSink<'_> {
    type Error = io::Error;

    fn matched(&mut self, _searcher: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        self.matches += 1;
        let line = self.format_line(found.line_number(), ':', found.bytes());
        self.results.push(&(std::mem::take(&mut self.pending_prefix) + &line));
        Ok(!self.results.is_truncated())
    }

    fn context(&mut self, _searcher: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        let line = self.format_line(context.line_number(), '-', context.bytes()) + "\n";
        match context.kind() {
            SinkContextKind::Before => self.pending_prefix += &line,
            _ => self.results.push_context(&line),
        }
        Ok(true)
    }

    fn context_break(&mut self, _searcher: &Searcher) -> io::Result<bool> {
        self.pending_prefix += GAP_SEPARATOR;
        Ok(true)
    }
}

/// Returns the line. For a long line, returns the part around the first match, with the `column` at which `read_file`
/// finds that part.
fn excerpt(matcher: &RegexMatcher, line: &[u8]) -> String {
    let line = without_line_ending(line);
    if line.len() <= EXCERPT_BYTES {
        return String::from_utf8_lossy(line).into_owned();
    }
    // A UTF-8 character has at most three continuation bytes.
    let is_continuation_byte = |offset: usize| line.get(offset).is_some_and(|byte| byte & 0xc0 == 0x80);
    let boundary = |offset: usize| {
        (offset..offset + 3).find(|offset| !is_continuation_byte(*offset)).unwrap_or(offset + 3).min(line.len())
    };
    let found = matcher.find(line).ok().flatten().map_or(0, |found| found.start());
    let start = boundary(found.saturating_sub(EXCERPT_BYTES / 4));
    let part = String::from_utf8_lossy(&line[start..boundary(start + EXCERPT_BYTES)]);
    format!("{part} [from column {start} of a line of {} bytes]", line.len())
}
