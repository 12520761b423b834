//! `grep`: finds text in files, with the line numbers that `read_file` shows.

use std::io::{self, Read};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{Searcher, SearcherBuilder, sinks};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::glob::Selection;
use super::scan::{Findings, Watch, text_stream};
use super::schema::{Whole, spec};
use super::tool::{Context, Output, Reach, Result, Running, Tool, blocking, one_line, parse};
use crate::protocol::ToolSpec;
use crate::sandbox::{EntryKind, LastLink, Operation, Sandbox, SandboxError};

const DEFAULT_RESULTS: usize = 1_000;
const MAX_RESULTS: usize = 10_000;
const MAX_PATTERN_BYTES: usize = 10_000;
const MAX_COMPILED_BYTES: usize = 10 << 20;
/// A line is held in memory whole. A file with a longer one counts as not searched.
const MAX_LINE_BYTES: usize = 32 << 20;
/// How much of a line is shown.
const EXCERPT_BYTES: usize = 500;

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
    output_mode: OutputMode,
    max_count: Option<Whole>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum OutputMode {
    #[default]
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
                "path": {"type": "string", "description": "A file or folder. Default: /workspace"},
                "glob": {"type": "string", "description": "Only files that match, such as *.py"},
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
        let selection = Selection::new(sandbox, &args.path, &args.glob)?;
        if sandbox.leads_to_guarded(&selection.start, Operation::Read, LastLink::Follow) {
            return Ok(true);
        }
        let mut guarded = Findings::up_to(0);
        selection.search(&Watch::start(&CancellationToken::new()), &mut guarded, |visit, guarded| {
            if visit.kind == EntryKind::File && sandbox.is_guarded(visit.path, Operation::Read) {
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
    let selection = Selection::new(&context.sandbox, &args.path, &args.glob)?;
    context.sandbox.check_approval(&selection.start, Operation::Read)?;
    let searcher = SearcherBuilder::new().bom_sniffing(false).heap_limit(Some(MAX_LINE_BYTES)).build();
    let mut search = Search { matcher: compile(args)?, searcher, mode: args.output_mode };
    let watch = Watch::start(&context.cancel);
    let mut findings = Findings::up_to(args.max_count.map_or(DEFAULT_RESULTS, |most| most.0.min(MAX_RESULTS)));
    selection.search(&watch, &mut findings, |visit, findings| {
        if visit.kind != EntryKind::File {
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
    let looks_like_regex = !args.regex && ["|", ".*", "\\", "^", "(?i)"].iter().any(|sign| args.pattern.contains(sign));
    let hint = if looks_like_regex { " The pattern was taken literally; set regex to true if it is one." } else { "" };
    Ok(findings.report(&format!("No matches.{hint}")))
}

fn compile(args: &Arguments) -> Result<RegexMatcher> {
    if args.pattern.len() > MAX_PATTERN_BYTES {
        return Err(SandboxError::invalid(format!("pattern is longer than {MAX_PATTERN_BYTES} bytes")));
    }
    if args.pattern.contains('\n') {
        return Err(SandboxError::invalid("pattern holds a line break, but grep matches within one line"));
    }
    RegexMatcherBuilder::new()
        .fixed_strings(!args.regex)
        .multi_line(true)
        // In this order, `$` matches before CRLF too, while only the line feed ends a line.
        .crlf(true)
        .line_terminator(Some(b'\n'))
        .size_limit(MAX_COMPILED_BYTES)
        .dfa_size_limit(MAX_COMPILED_BYTES)
        .build(&args.pattern)
        .map_err(|error| SandboxError::invalid(format!("pattern is invalid: {error}")))
}

struct Search {
    matcher: RegexMatcher,
    searcher: Searcher,
    mode: OutputMode,
}

impl Search {
    fn file(&mut self, path: &str, file: impl Read, findings: &mut Findings) -> io::Result<()> {
        let Some(text) = text_stream(file)? else { return Ok(()) };
        let mut lines = 0_u64;
        let sink = sinks::Bytes(|number, line| {
            lines += 1;
            if self.mode == OutputMode::Content {
                findings.push(&format!("{path}:{number}:{}", excerpt(&self.matcher, line)));
            }
            Ok(self.mode != OutputMode::FilesWithMatches && !findings.is_full())
        });
        self.searcher.search_reader(&self.matcher, text, sink)?;
        match self.mode {
            OutputMode::FilesWithMatches if lines > 0 => findings.push(path),
            OutputMode::Count if lines > 0 => findings.push(&format!("{path}:{lines}")),
            _ => {}
        }
        Ok(())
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
