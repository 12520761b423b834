//! `grep`: finds text in files, with the line numbers that `read_file` shows.

use std::io::{self, Read};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, Sink, SinkContext, SinkContextKind, SinkMatch};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use unicode_normalization::UnicodeNormalization;

use super::scan::{Findings, Watch, text_stream};
use super::schema::{Whole, spec};
use super::search::Selection;
use super::tool::{Context, Output, Reach, Result, Running, Tool, blocking, one_line, parse};
use crate::core::protocol::ToolSpec;
use crate::sandbox::{AgentPath, EntryKind, LastLink, Operation, Sandbox, SandboxError};
use crate::text::count;

const DEFAULT_RESULTS: usize = 1_000;
const MAX_RESULTS: usize = 10_000;
const MAX_CONTEXT_LINES: usize = 1_000;
const MAX_PATTERN_BYTES: usize = 10_000;
const MAX_COMPILED_BYTES: usize = 10 << 20;
/// A line is held in memory whole. A file with a longer one counts as not searched.
const MAX_LINE_BYTES: usize = 32 << 20;
/// How much of a line is shown.
const EXCERPT_BYTES: usize = 500;
/// How many of the secret files that were passed over are named.
const MAX_NAMED_SECRETS: usize = 5;
/// Stands between lines that do not follow each other.
const GAP: &str = "--\n";
const REGEX_SIGNS: [&str; 9] = ["|", "*", "+", "?", "\\", "^", "$", "[", "{"];

pub(super) struct Grep;

#[derive(Deserialize)]
struct Arguments {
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
    context: Whole,
    output_mode: Option<OutputMode>,
    max_count: Option<Whole>,
}

impl Arguments {
    /// As in ripgrep, a file that `path` names is searched whatever `glob` says.
    fn selection<'a>(&self, sandbox: &'a Sandbox) -> Result<Selection<'a>> {
        let found = sandbox.locate(&sandbox.parse_path(&self.path)?, LastLink::Follow);
        let patterns = if matches!(found, Ok((_, Some(EntryKind::File)))) { "" } else { &self.glob };
        Selection::new(sandbox, &self.path, patterns, self.ignored)
    }

    /// Whoever asks for context wants to see lines.
    fn mode(&self) -> OutputMode {
        self.output_mode.unwrap_or(if self.context.0 > 0 { OutputMode::Content } else { OutputMode::FilesWithMatches })
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OutputMode {
    FilesWithMatches,
    Content,
    Count,
}

impl Tool for Grep {
    fn spec(&self) -> ToolSpec {
        spec(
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

    fn reach(&self) -> Reach {
        Reach::Reads
    }

    /// Goes through the names that the search would. One that runs out of time might have met anything.
    fn meets_guard(&self, args: Value, sandbox: &Sandbox) -> Result<bool> {
        let args: Arguments = parse(args)?;
        let selection = args.selection(sandbox)?;
        if selection.starts().any(|start| sandbox.leads_to_guarded(start, Operation::Read, LastLink::Follow)) {
            return Ok(true);
        }
        if !sandbox.permissions().has_interrupt_rules() {
            return Ok(false);
        }
        let mut guarded = Findings::up_to(0);
        selection.search(&Watch::start(&CancellationToken::new()), &mut guarded, |visit, guarded| {
            if visit.kind == EntryKind::File
                && !sandbox.is_secret(visit.path)
                && sandbox.is_guarded(visit.path, Operation::Read)
            {
                guarded.push(visit.path.as_str());
            }
        })?;
        Ok(guarded.is_full() || guarded.stopped.is_some())
    }

    fn run(&self, args: Value, context: Context) -> Running<'_> {
        blocking(args, move |args| grep(&args, &context))
    }
}

fn grep(args: &Arguments, context: &Context) -> Result<Output> {
    let selection = args.selection(&context.sandbox)?;
    selection.starts().try_for_each(|start| context.sandbox.check_approval(start, Operation::Read))?;
    let mut search = Search::new(args)?;
    let watch = Watch::start(&context.cancel);
    let mut findings = Findings::up_to(args.max_count.map_or(DEFAULT_RESULTS, |most| most.0.min(MAX_RESULTS)));
    let mut links = 0;
    let mut secrets = Vec::new();
    // Only a search that names a secret file has asked for it.
    let is_named = |path: &AgentPath| {
        selection
            .starts()
            .any(|start| context.sandbox.locate(start, LastLink::Follow).is_ok_and(|(real, _)| real == *path))
    };
    let mut files = 0;
    selection.search(&watch, &mut findings, |visit, findings| {
        if visit.kind != EntryKind::File {
            links += usize::from(visit.kind == EntryKind::Link);
            return;
        }
        files += 1;
        if context.sandbox.is_secret(visit.path) && !is_named(visit.path) {
            secrets.push(visit.path.clone());
            return;
        }
        if let Err(refusal) = context.sandbox.check_approval(visit.path, Operation::Read) {
            findings.stopped = Some(refusal);
            return;
        }
        let file = visit.open().map_err(io::Error::other);
        let searched = file.and_then(|(file, _)| search.file(&one_line(visit.path), watch.over(file), findings));
        findings.skipped += usize::from(searched.is_err());
    })?;
    if files == 0 && !args.glob.is_empty() {
        findings.hint("No file matches glob, so nothing was searched. It takes patterns such as *.py,*.js.");
    }
    findings.notes.extend(note_on_secrets(&secrets));
    if search.binary_files > 0 {
        findings.hint(format!("Not searched: {}.", count(search.binary_files, "binary file")));
    }
    if links > 0 {
        findings.hint(format!("Not followed: {}. Name one in path to search it.", count(links, "link")));
    }
    let looks_like_regex = !args.regex && REGEX_SIGNS.iter().any(|sign| args.pattern.contains(sign));
    let hint = if looks_like_regex { " The pattern was taken literally; set regex to true if it is one." } else { "" };
    Ok(findings.report(&format!("No matches.{hint}")))
}

fn note_on_secrets(secrets: &[AgentPath]) -> Option<String> {
    let names: Vec<_> = secrets.iter().take(MAX_NAMED_SECRETS).map(one_line).collect();
    let more = if secrets.len() > names.len() { " and others" } else { "" };
    (!names.is_empty()).then(|| {
        format!(
            "Passed over, as they may hold secrets: {} ({}{more}). Reading one needs a person's approval.",
            count(secrets.len(), "file"),
            names.join(", ")
        )
    })
}

fn compile(args: &Arguments) -> Result<RegexMatcher> {
    if args.pattern.len() > MAX_PATTERN_BYTES {
        return Err(SandboxError::invalid(format!("pattern is longer than {MAX_PATTERN_BYTES} bytes")));
    }
    if args.pattern.contains('\n') {
        return Err(SandboxError::invalid("pattern holds a line break, but grep matches within one line"));
    }
    // An accent may be stored as part of its letter, or after it. In a regular expression that would change a class.
    let mut spellings = vec![args.pattern.clone()];
    if !args.regex && !args.pattern.is_ascii() {
        spellings.extend([args.pattern.nfc().collect(), args.pattern.nfd().collect()]);
    }
    RegexMatcherBuilder::new()
        .case_insensitive(args.ignore_case)
        .fixed_strings(!args.regex)
        .multi_line(true)
        // In this order, `$` matches before CRLF too, while only the line feed ends a line.
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .size_limit(MAX_COMPILED_BYTES)
        .dfa_size_limit(MAX_COMPILED_BYTES)
        .build_many(&spellings)
        .map_err(|error| SandboxError::invalid(format!("pattern is invalid: {error}")))
}

struct Search {
    matcher: RegexMatcher,
    searcher: Searcher,
    mode: OutputMode,
    has_context: bool,
    binary_files: usize,
}

impl Search {
    fn new(args: &Arguments) -> Result<Self> {
        let mode = args.mode();
        let context = if mode == OutputMode::Content { args.context.0.min(MAX_CONTEXT_LINES) } else { 0 };
        let searcher = SearcherBuilder::new()
            .bom_sniffing(false)
            .heap_limit(Some(MAX_LINE_BYTES))
            .before_context(context)
            .after_context(context)
            .build();
        Ok(Self { matcher: compile(args)?, searcher, mode, has_context: context > 0, binary_files: 0 })
    }

    fn file(&mut self, path: &str, file: impl Read, findings: &mut Findings) -> io::Result<()> {
        let Some(text) = text_stream(file)? else {
            self.binary_files += 1;
            return Ok(());
        };
        let leading = if self.has_context && !findings.is_empty() { GAP.into() } else { String::new() };
        let mut sink = FileSink { path, matcher: &self.matcher, mode: self.mode, findings, matches: 0, leading };
        self.searcher.search_reader(&self.matcher, text, &mut sink)?;
        match (self.mode, sink.matches) {
            (OutputMode::Content, _) | (_, 0) => {}
            (OutputMode::FilesWithMatches, _) => findings.push(path),
            (OutputMode::Count, matches) => findings.push(&format!("{path}:{matches}")),
        }
        Ok(())
    }
}

/// Takes the lines that the searcher finds in one file.
struct FileSink<'a> {
    path: &'a str,
    matcher: &'a RegexMatcher,
    mode: OutputMode,
    findings: &'a mut Findings,
    matches: u64,
    /// What goes before the next match. It waits, because there may be no room for that match.
    leading: String,
}

impl FileSink<'_> {
    fn line(&self, number: Option<u64>, separator: char, line: &[u8]) -> String {
        format!("{}{separator}{}{separator}{}", self.path, number.unwrap_or_default(), excerpt(self.matcher, line))
    }
}

impl Sink for FileSink<'_> {
    type Error = io::Error;

    fn matched(&mut self, _searcher: &Searcher, found: &SinkMatch<'_>) -> io::Result<bool> {
        self.matches += 1;
        if self.mode == OutputMode::Content {
            let line = self.line(found.line_number(), ':', found.bytes());
            self.findings.push(&(std::mem::take(&mut self.leading) + &line));
        }
        Ok(self.mode != OutputMode::FilesWithMatches && !self.findings.is_full())
    }

    fn context(&mut self, _searcher: &Searcher, context: &SinkContext<'_>) -> io::Result<bool> {
        let line = self.line(context.line_number(), '-', context.bytes()) + "\n";
        match context.kind() {
            SinkContextKind::Before => self.leading += &line,
            _ => self.findings.push_context(&line),
        }
        Ok(true)
    }

    fn context_break(&mut self, _searcher: &Searcher) -> io::Result<bool> {
        self.leading += GAP;
        Ok(true)
    }
}

/// The line, or of a long one the part around the first match, with the `column` at which `read_file` finds it.
fn excerpt(matcher: &RegexMatcher, line: &[u8]) -> String {
    let line = line.strip_suffix(b"\r\n").or_else(|| line.strip_suffix(b"\n")).unwrap_or(line);
    if line.len() <= EXCERPT_BYTES {
        return String::from_utf8_lossy(line).into_owned();
    }
    // A UTF-8 character has at most three continuation bytes.
    let inside = |at: usize| line.get(at).is_some_and(|byte| byte & 0xc0 == 0x80);
    let boundary = |at: usize| (at..at + 3).find(|at| !inside(*at)).unwrap_or(at + 3).min(line.len());
    let found = matcher.find(line).ok().flatten().map_or(0, |found| found.start());
    let start = boundary(found.saturating_sub(EXCERPT_BYTES / 4));
    let part = String::from_utf8_lossy(&line[start..boundary(start + EXCERPT_BYTES)]);
    format!("{part} [from column {start} of a line of {} bytes]", line.len())
}
