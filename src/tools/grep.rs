//! `grep`: finds text in files, with the line numbers that `read_file` shows.

use std::io::{self, Read};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkContext, SinkContextKind, SinkMatch};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use unicode_normalization::UnicodeNormalization;

use super::deadline::ReadDeadline;
use super::handler::{
    Result, ToolCallContext, ToolCallOutput, ToolEffectScope, ToolFuture, ToolHandler, listable_path, parse_arguments,
    run_blocking,
};
use super::schema::{SaturatingInteger, built_in_spec};
use super::search::{FileSelection, SearchResults};
use super::text_file::{text_stream, without_line_ending};
use crate::core::protocol::ToolSpec;
use crate::sandbox::{AgentPath, DirEntryKind, FileOperation, FinalSymlinkPolicy, Sandbox, SandboxError};
use crate::text::pluralize;

const DEFAULT_RESULTS: usize = 1_000;
const MAX_RESULTS: usize = 10_000;
const MAX_CONTEXT_LINES: usize = 1_000;
const MAX_PATTERN_BYTES: usize = 10_000;
const MAX_COMPILED_BYTES: usize = 10 << 20;
/// A whole line is held in memory. A file that has a longer line is reported as not searched.
const MAX_LINE_BYTES: usize = 32 << 20;
/// The most bytes of a line that are shown.
const EXCERPT_BYTES: usize = 500;
/// The most skipped secret files that the result names.
const MAX_NAMED_SECRETS: usize = 5;
/// Separates lines that are not adjacent in the file.
const GAP_SEPARATOR: &str = "--\n";
/// Characters that suggest that a literal pattern was meant as a regular expression.
const REGEX_SIGNS: [&str; 9] = ["|", "*", "+", "?", "\\", "^", "$", "[", "{"];

pub(super) struct GrepTool;

#[derive(Deserialize)]
struct GrepArguments {
    pattern: String,
    #[serde(default)]
    regex: bool,
    #[serde(default)]
    path: String,
    #[serde(default)]
    glob: String,
    #[serde(default)]
    ignored: bool,
    #[serde(default)]
    ignore_case: bool,
    #[serde(default)]
    context: SaturatingInteger,
    output_mode: Option<GrepOutputMode>,
    max_count: Option<SaturatingInteger>,
}

impl GrepArguments {
    /// Returns the files to search. As in ripgrep, a file that `path` names is searched whatever `glob` says.
    fn selection<'a>(&self, sandbox: &'a Sandbox) -> Result<FileSelection<'a>> {
        let found = sandbox.locate(&sandbox.parse_path(&self.path)?, FinalSymlinkPolicy::Follow);
        let patterns = if matches!(found, Ok((_, Some(DirEntryKind::File)))) { "" } else { &self.glob };
        FileSelection::new(sandbox, &self.path, patterns, self.ignored)
    }

    /// A call that asks for context lines defaults to showing content.
    fn mode(&self) -> GrepOutputMode {
        self.output_mode.unwrap_or(if self.context.0 > 0 {
            GrepOutputMode::Content
        } else {
            GrepOutputMode::FilesWithMatches
        })
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum GrepOutputMode {
    FilesWithMatches,
    Content,
    Count,
}

impl ToolHandler for GrepTool {
    fn spec(&self) -> ToolSpec {
        built_in_spec(
            "grep",
            "Search files for lines with some text. Lists the files, unless output_mode says otherwise.",
            &["pattern"],
            json!({
                "pattern": {"type": "string", "description": "Literal text, unless regex is true"},
                "regex": {"type": "boolean"},
                "ignore_case": {"type": "boolean"},
                "path": {"type": "string", "description": "A file or folder. Default: /workspace"},
                "glob": {"type": "string", "description": "Only files that match, such as *.py,!tests"},
                "ignored": {"type": "boolean", "description": "Also search node_modules and what .gitignore names"},
                "context": {"type": "integer", "minimum": 0, "description": "Lines to show around each match"},
                "output_mode": {"type": "string", "enum": ["files_with_matches", "content", "count"]},
                "max_count": {"type": "integer", "minimum": 1, "description": "The most results in all"},
            }),
        )
    }

    fn effect_scope(&self) -> ToolEffectScope {
        ToolEffectScope::ReadOnly
    }

    /// Walks the paths that the search would walk. If the walk runs out of time, the search might reach any path, so it
    /// needs an approval.
    fn hits_interrupt_rule(&self, args: Value, sandbox: &Sandbox) -> Result<bool> {
        let args: GrepArguments = parse_arguments(args)?;
        let selection = args.selection(sandbox)?;
        if selection
            .starts()
            .any(|start| sandbox.leads_to_guarded(start, FileOperation::Read, FinalSymlinkPolicy::Follow))
        {
            return Ok(true);
        }
        if !sandbox.permissions().has_interrupt_rules() {
            return Ok(false);
        }
        let mut guarded_files = SearchResults::with_limit(0);
        selection.search(
            &ReadDeadline::start(&CancellationToken::new()),
            &mut guarded_files,
            |visit, guarded_files| {
                if visit.kind == DirEntryKind::File
                    && !sandbox.is_secret(visit.path)
                    && sandbox.is_guarded(visit.path, FileOperation::Read)
                {
                    guarded_files.push(visit.path.as_str());
                }
            },
        )?;
        Ok(guarded_files.is_truncated() || guarded_files.stopped.is_some())
    }

    fn run(&self, args: Value, context: ToolCallContext) -> ToolFuture<'_> {
        run_blocking(args, move |args| grep(&args, &context))
    }
}

fn grep(args: &GrepArguments, context: &ToolCallContext) -> Result<ToolCallOutput> {
    let selection = args.selection(&context.sandbox)?;
    for start in selection.starts() {
        context.sandbox.check_approval(start, FileOperation::Read)?;
    }
    let mut search = GrepSearcher::new(args)?;
    let deadline = ReadDeadline::start(&context.cancel);
    let mut results =
        SearchResults::with_limit(args.max_count.map_or(DEFAULT_RESULTS, |max_count| max_count.0.min(MAX_RESULTS)));
    let mut link_count = 0;
    let mut secrets = Vec::new();
    // A secret file is searched only if the call names that file.
    let is_named = |path: &AgentPath| {
        selection.starts().any(|start| {
            context.sandbox.locate(start, FinalSymlinkPolicy::Follow).is_ok_and(|(resolved, _)| resolved == *path)
        })
    };
    let mut file_count = 0;
    selection.search(&deadline, &mut results, |visit, results| {
        if visit.kind != DirEntryKind::File {
            if visit.kind == DirEntryKind::Link {
                link_count += 1;
            }
            return;
        }
        file_count += 1;
        if context.sandbox.is_secret(visit.path) && !is_named(visit.path) {
            secrets.push(visit.path.clone());
            return;
        }
        if let Err(refusal) = context.sandbox.check_approval(visit.path, FileOperation::Read) {
            results.stopped = Some(refusal);
            return;
        }
        let file = visit.open().map_err(io::Error::other);
        let searched = file
            .and_then(|(file, _)| search.search_file(&listable_path(visit.path), deadline.wrap_reader(file), results));
        if searched.is_err() {
            results.skipped += 1;
        }
    })?;
    if file_count == 0 && !args.glob.is_empty() {
        results.hint("No file matches glob, so nothing was searched. It takes patterns such as *.py,*.js.");
    }
    results.notes.extend(note_on_secrets(&secrets));
    if search.binary_files > 0 {
        results.hint(format!("Not searched: {}.", pluralize(search.binary_files, "binary file")));
    }
    if link_count > 0 {
        results.hint(format!("Not followed: {}. Name one in path to search it.", pluralize(link_count, "link")));
    }
    let looks_like_regex = !args.regex && REGEX_SIGNS.iter().any(|sign| args.pattern.contains(sign));
    let hint = if looks_like_regex { " The pattern was taken literally; set regex to true if it is one." } else { "" };
    Ok(results.report(&format!("No matches.{hint}")))
}

fn note_on_secrets(secrets: &[AgentPath]) -> Option<String> {
    if secrets.is_empty() {
        return None;
    }
    let names: Vec<_> = secrets.iter().take(MAX_NAMED_SECRETS).map(listable_path).collect();
    let more = if secrets.len() > names.len() { " and others" } else { "" };
    Some(format!(
        "Passed over, as they may hold secrets: {} ({}{more}). Reading one needs a person's approval.",
        pluralize(secrets.len(), "file"),
        names.join(", ")
    ))
}

fn compile_pattern(args: &GrepArguments) -> Result<RegexMatcher> {
    if args.pattern.len() > MAX_PATTERN_BYTES {
        return Err(SandboxError::invalid(format!("pattern is longer than {MAX_PATTERN_BYTES} bytes")));
    }
    if args.pattern.contains('\n') {
        return Err(SandboxError::invalid("pattern holds a line break, but grep matches within one line"));
    }
    // An accent may be stored as part of its letter or after it, so both spellings are searched. A regular expression
    // is left alone, because respelling would change a character class.
    let mut spellings = vec![args.pattern.clone()];
    if !args.regex && !args.pattern.is_ascii() {
        spellings.extend([args.pattern.nfc().collect(), args.pattern.nfd().collect()]);
    }
    RegexMatcherBuilder::new()
        .case_insensitive(args.ignore_case)
        .fixed_strings(!args.regex)
        .multi_line(true)
        // With these two settings in this order, `$` also matches before CRLF, while only a line feed ends a line.
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .size_limit(MAX_COMPILED_BYTES)
        .dfa_size_limit(MAX_COMPILED_BYTES)
        .build_many(&spellings)
        .map_err(|error| SandboxError::invalid(format!("pattern is invalid: {error}")))
}

/// Searches one file after another for the pattern of a `grep` call.
struct GrepSearcher {
    matcher: RegexMatcher,
    searcher: Searcher,
    mode: GrepOutputMode,
    has_context: bool,
    binary_files: usize,
}

impl GrepSearcher {
    fn new(args: &GrepArguments) -> Result<Self> {
        let mode = args.mode();
        let context = if mode == GrepOutputMode::Content { args.context.0.min(MAX_CONTEXT_LINES) } else { 0 };
        let searcher = SearcherBuilder::new()
            .bom_sniffing(false)
            .heap_limit(Some(MAX_LINE_BYTES))
            .before_context(context)
            .after_context(context)
            .build();
        Ok(Self { matcher: compile_pattern(args)?, searcher, mode, has_context: context > 0, binary_files: 0 })
    }

    fn search_file(&mut self, path: &str, file: impl Read, results: &mut SearchResults) -> io::Result<()> {
        let Some(text) = text_stream(file)? else {
            self.binary_files += 1;
            return Ok(());
        };
        let pending_prefix = if self.has_context && !results.is_empty() { GAP_SEPARATOR.into() } else { String::new() };
        let mut sink =
            GrepMatchSink { path, matcher: &self.matcher, mode: self.mode, results, matches: 0, pending_prefix };
        self.searcher.search_reader(&self.matcher, text, &mut sink)?;
        match (self.mode, sink.matches) {
            (GrepOutputMode::Content, _) | (_, 0) => {}
            (GrepOutputMode::FilesWithMatches, _) => results.push(path),
            (GrepOutputMode::Count, matches) => results.push(&format!("{path}:{matches}")),
        }
        Ok(())
    }
}

/// Receives the lines that the searcher finds in one file.
struct GrepMatchSink<'a> {
    path: &'a str,
    matcher: &'a RegexMatcher,
    mode: GrepOutputMode,
    results: &'a mut SearchResults,
    matches: u64,
    /// The separator and context lines that go before the next match. They are held back, because there may be no room
    /// for that match.
    pending_prefix: String,
}

impl GrepMatchSink<'_> {
    fn format_line(&self, number: Option<u64>, separator: char, line: &[u8]) -> String {
        format!("{}{separator}{}{separator}{}", self.path, number.unwrap_or_default(), excerpt(self.matcher, line))
    }
}

impl Sink for GrepMatchSink<'_> {
    type Error = io::Error;

    fn matched(&mut self, _searcher: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        self.matches += 1;
        if self.mode == GrepOutputMode::Content {
            let line = self.format_line(found.line_number(), ':', found.bytes());
            self.results.push(&(std::mem::take(&mut self.pending_prefix) + &line));
        }
        Ok(self.mode != GrepOutputMode::FilesWithMatches && !self.results.is_truncated())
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
